"""Switch a collection to a new model while it is searched and written.

The model is announced, so that writers add its entries too. Then the older documents are given them, and one write
of the catalogue makes it live. Until then searches use the old entries, so a fit that dies harms nothing.
"""

import contextlib
import secrets
from typing import Any

from lshknn.engines.cluster import bodies, reads
from lshknn.engines.cluster.catalogue import Entry
from lshknn.engines.cluster.layout import RECORD_FIELDS, record_of
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.writes import Writer, refresh
from lshknn.errors import Conflict, Error, NotFound, PartialWrite, Unavailable
from lshknn.hashing.base import Hasher


def switch(state: State, hasher: Hasher, tuning: dict[str, Any]) -> None:
    """Of two fits that get here at once, one wins, and the other raises Conflict."""
    catalogue, entry = state.catalogue, state.entry().entry
    generation = 2 + 2 * secrets.randbits(30) + (entry.live + 1) % 2  # in the slot that the live one does not take
    try:
        catalogue.add_model(entry, generation, hasher)
        catalogue.remove_models(entry.index, _change(state, {"live": entry.live}, coming=generation).coming)
        _give_entries(state, generation)
        _change(state, {"coming": generation}, live=generation, coming=0, **tuning)
    except BaseException:
        with contextlib.suppress(Error):
            _withdraw(state, generation)
        raise
    catalogue.remove_models(entry.index, entry.live)
    with contextlib.suppress(Conflict):
        _give_entries(state, generation)  # to what was on its way to the cluster during the announcement


def retune(state: State, generation: int, tuning: dict[str, Any]) -> None:
    with contextlib.suppress(Conflict):  # measured on a model that has since been replaced
        _change(state, {"live": generation}, **tuning)
        _give_entries(state, generation)


def _change(state: State, expected: dict[str, int], **changes: Any) -> Entry:
    """Change the entry, if these of its fields are as expected. Return it as it was."""
    while True:
        old = state.entry()
        if any(getattr(old.entry, field) != value for field, value in expected.items()):
            raise _overtaken(state)
        if state.catalogue.replace(old, **changes):
            return old.entry


def _withdraw(state: State, generation: int) -> None:
    with contextlib.suppress(Conflict, NotFound):
        _change(state, {"coming": generation}, coming=0)
    found = state.catalogue.find(state.name)
    if not (found and found.entry.index == state.index and found.entry.live == generation):
        state.catalogue.remove_models(state.index, generation)


def _give_entries(state: State, generation: int) -> None:
    """Write the strays again. One that has changed meanwhile is skipped: its writer has given it the entries."""
    refresh(state)
    for hits in reads.pages(state, {"bool": {"should": bodies.strays(generation)}}, RECORD_FIELDS):
        entry = state.entry().entry
        if generation not in (entry.live, entry.coming):
            raise _overtaken(state)
        write = Writer(state, wait=False)
        write.index([record_of(hit) for hit in hits])
        try:
            write.finish()
        except PartialWrite as error:  # nothing of the user's is at stake
            raise Unavailable(f"the fit of {state.name!r} could not hash all items: {error}") from None
    refresh(state)


def _overtaken(state: State) -> Conflict:
    return Conflict(f"another fit of {state.name!r} has taken the place of this one")
