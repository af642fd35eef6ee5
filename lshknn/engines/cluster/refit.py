"""Switch a collection to a new model while it is searched and written.

The model is announced, so that writers add its entries too. Then the older documents are given them, and one write
of the catalogue makes it live. Until then searches use the old entries, so a fit that dies harms nothing, and
whoever next has the lease goes on from where it was.
"""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any

from lshknn.engines.cluster import bodies, reads
from lshknn.engines.cluster.catalogue import Entry, Generation
from lshknn.engines.cluster.layout import RECORD_FIELDS, record_of
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.writes import Writer, refresh
from lshknn.errors import Conflict, Error, PartialWrite, Unavailable
from lshknn.hashing.calibration import Calibration
from lshknn.progress import report

_NO_MODEL = -1


def switch(state: State, new: Generation, replacing: int | None) -> None:
    """Of two fits that get here at once, the later wins, unless it is only for `replacing` a model that is gone."""
    number = 0

    def reserve(entry: Entry) -> dict[str, Any] | None:
        nonlocal number
        number = 2 + 2 * secrets.randbits(30) + (entry.live + 1) % 2  # in the slot that the live one does not take
        if replacing is not None and set(entry.generations) - {replacing}:
            return None
        return {"generations": (*entry.generations, number), "coming": 0}

    entry = _change(state, reserve)
    try:
        state.catalogue.add_generation(entry, number, new)
        _change(state, lambda entry: {"coming": number} if entry.generations[-1:] == (number,) else None)
        _make_live(state, number, new)
    except (Exception, KeyboardInterrupt):
        with contextlib.suppress(Error):
            _withdraw(state, number)
        raise


def retune(state: State, number: int, calibration: Calibration, measured: int) -> None:
    news = {"calibration": calibration, "measured": measured}
    with contextlib.suppress(Conflict):  # measured on a model that has since been replaced
        _change(state, lambda entry: news if entry.live == number else None)


def is_unfinished(entry: Entry) -> bool:
    return bool(set(entry.generations) - {entry.live})


def resume(state: State) -> None:
    entry = state.entry().entry
    if entry.coming and (coming := state.catalogue.generation(entry, entry.coming)):
        _make_live(state, entry.coming, coming)
    elif is_unfinished(entry):
        # In case the fit that listed the last one is still alive: with another after it, that cannot be announced.
        entry = _change(state, lambda now: None if now.coming else {"generations": (*now.generations, _NO_MODEL)})
        _remove(state, {*entry.generations, _NO_MODEL} - {entry.live})


def give_entries(state: State, number: int) -> None:
    """Write the strays again. One that has changed meanwhile is skipped: its writer has given it the entries."""
    refresh(state)
    for hits in reads.pages(state, {"bool": {"should": bodies.strays(number)}}, RECORD_FIELDS, step="rewriting"):
        entry = state.entry().entry
        if number not in (entry.live, entry.coming):
            raise _overtaken(state)
        write = Writer(state, wait=False)
        write.index([record_of(hit) for hit in hits])
        try:
            write.finish()
        except PartialWrite as error:  # nothing of the user's is at stake
            raise Unavailable(f"the fit of {state.name!r} could not hash all items: {error}") from None
    refresh(state)


def _make_live(state: State, number: int, new: Generation) -> None:
    give_entries(state, number)
    report("rewriting", 1)
    news = {"live": number, "coming": 0, "calibration": new.calibration, "measured": new.measured}
    generations = _change(state, lambda entry: news if entry.coming == number else None).generations
    _remove(state, set(generations[: generations.index(number)]))
    with contextlib.suppress(Conflict):
        give_entries(state, number)  # to what was on its way to the cluster during the announcement


def _change(state: State, changes_to: Callable[[Entry], dict[str, Any] | None]) -> Entry:
    """Return the entry as it was. If there are no changes to make to it, another fit has come between."""
    while True:
        old = state.entry()
        if (changes := changes_to(old.entry)) is None:
            raise _overtaken(state)
        if state.catalogue.replace(old, **changes):
            return old.entry


def _withdraw(state: State, number: int) -> None:
    found = state.catalogue.collection(state.name)
    if not found or found.entry.index != state.index:  # a drop may have missed the document
        state.catalogue.remove_generations(state.index, number)
    elif _change(state, lambda entry: {"coming": 0} if entry.coming == number else {}).live != number:
        _remove(state, {number})


def _remove(state: State, numbers: set[int]) -> None:
    if numbers:
        state.catalogue.remove_generations(state.index, *numbers)
        _change(state, lambda entry: {"generations": tuple(n for n in entry.generations if n not in numbers)})


def _overtaken(state: State) -> Conflict:
    return Conflict(f"another fit of {state.name!r} has taken the place of this one")
