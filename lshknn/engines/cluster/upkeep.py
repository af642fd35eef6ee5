"""What a collection's index can be left in need of: the rest of a fit, entries for strays, and room given back."""

from lshknn.engines.cluster import refit
from lshknn.engines.cluster.state import State
from lshknn.errors import Unauthorized
from lshknn.progress import report

FEWEST_DEAD = 1000


def is_untidy(state: State) -> bool:
    survey = state.recent_survey()
    return bool(refit.is_unfinished(survey.entry) or survey.strays) or _is_bloated(state)


def tidy(state: State) -> None:
    refit.resume(state)
    if (survey := state.survey()).strays:
        refit.give_entries(state, survey.entry.live)
    if _is_bloated(state):
        report("compacting")
        for action in ("_flush", "_forcemerge?only_expunge_deletes=true", "_refresh", "_flush"):
            state.client.call(f"compacting {state.name!r}", "POST", f"/{state.index}/{action}")


def _is_bloated(state: State) -> bool:
    """Merges alone give no room back once writes stop, as a dead document is kept until the next flush."""
    try:
        reply = state.client.call(f"measuring {state.name!r}", "GET", f"/{state.index}/_stats/docs", has="_all")
    except Unauthorized:
        return False
    documents = reply.body["_all"]["primaries"].get("docs", {})
    return bool(documents.get("deleted", 0) > max(FEWEST_DEAD, documents.get("count", 0) / 2))
