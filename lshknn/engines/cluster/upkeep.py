"""What a collection's index can be left in need of: the rest of a fit, entries for strays, and room given back."""

import contextlib

from lshknn.engines.cluster import refit
from lshknn.engines.cluster.state import State
from lshknn.errors import Unauthorized, Unavailable
from lshknn.progress import report

FEWEST_DEAD = 1000


def is_untidy(state: State) -> bool:
    survey = state.recent_survey()
    return bool(refit.is_unfinished(survey.entry) or survey.strays) or _is_bloated(state)


def tidy(state: State, is_at_leisure: bool) -> None:
    refit.resume(state)
    if (survey := state.survey()).strays:
        refit.give_entries(state, survey.entry.live)
    if is_at_leisure and _is_bloated(state):
        report("compacting")
        with contextlib.suppress(Unavailable):  # a merge that outlasts the time-out goes on in the cluster
            for action in ("_flush", "_forcemerge?only_expunge_deletes=true"):
                state.client.call(f"compacting {state.name!r}", "POST", f"/{state.index}/{action}")


def _is_bloated(state: State) -> bool:
    """Once writes stop, merges give no room back, as a dead document is kept until half a minute after a flush."""
    try:
        reply = state.client.call(f"measuring {state.name!r}", "GET", f"/{state.index}/_stats/docs", has="_all")
    except Unauthorized:
        return False
    documents = reply.body["_all"]["primaries"].get("docs", {})
    return bool(documents.get("deleted", 0) > max(FEWEST_DEAD, documents.get("count", 0) / 2))
