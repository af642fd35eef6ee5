"""Bring a snapshot up to the ledger's version. Opening a collection, and seeing a write from any process, are this.

All that it reads is verified before anything is derived from it.
"""

from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from pydantic import TypeAdapter

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.damage import Damaged, Finding
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.indexes import index_for
from lshknn.engines.embedded.ledger import Ledger, State
from lshknn.engines.embedded.rows import Rows, extended
from lshknn.forms import FIRST_START, Form, SetRows
from lshknn.hashing.base import Indices, chunks, lengths
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.model import AnyHasher
from lshknn.threads import in_parallel

_HASHER: TypeAdapter[AnyHasher] = TypeAdapter(AnyHasher)


def catch_up(old: Checked | None, ledger: Ledger, form: Form) -> tuple[Checked, bool]:
    """The snapshot, and whether it should replace a checkpoint that was lost."""
    state, folder = ledger.state(), ledger.path.parent
    if old and old.state == state:
        return old, False
    if old and _lineage(old.state) == _lineage(state):
        is_new, was_lost, words = False, False, old.words
        if len(words) < state.words:
            _, words = VectorFile(folder, state.epoch).map(state.words)
        is_intact = crc32(words[old.state.words : state.words].data, old.state.crc) == state.crc
    else:
        old, is_intact, was_lost = _starting_point(ledger, state, folder, form)
        is_new, words = True, old.words

    new = _with_items(replace(old, words=words), ledger, state)
    if is_intact:
        known = int(old.starts[-1])
        ends = known + form.ends(words[known : state.words])
        new = replace(new, starts=extended(old.starts, ends))
    else:
        new = _examined(new, ledger)
    if is_new or old.state.tuned != state.tuned:
        new = _with_calibration(new, ledger)

    fresh = _sound_rows(new, old.state.rows)
    new = replace(new, postings=new.indexed(fresh).postings, has_giants=False)
    if (calibration := new.calibration) and calibration.giant is not None:
        is_same = calibration is old.calibration
        first = old.state.rows if is_same else new.rows.find([calibration.checked.written])[0]
        may_have = new.is_scarred or (is_same and old.has_giants)  # damaged rows cannot be measured
        new = replace(new, has_giants=may_have or bool((lengths(new.vectors[first:]) > calibration.giant).any()))
    return new, was_lost and not new.damage


def _lineage(state: State) -> tuple[int, ...]:
    return state.epoch, state.generation, state.doubted


def _starting_point(ledger: Ledger, state: State, folder: Path, form: Form) -> tuple[Checked, bool, bool]:
    """The checkpoint for this vector file and hasher, or else a snapshot of no rows.

    With it, whether the vector file is intact, and whether a checkpoint that was worth having is lost.
    """
    header_crc, words = VectorFile(folder, state.epoch).map(state.words)
    blank = state._replace(rows=0, words=0, deaths_crc=0)
    start = Checked(blank, form, words, FIRST_START, Rows.empty(), 0, folder=folder, header_crc=header_crc)
    try:
        model = ledger.blob("hasher")
    except Damaged as error:
        model, start = b"", replace(start, bad_model=error.finding)

    def load() -> Any:
        return index_for(_HASHER.validate_json(model)) if model else None, checkpoint.load(folder, state)

    def verify() -> Any:
        return crc32(words[: state.words].data, header_crc) == state.crc

    is_intact, (index, saved) = in_parallel(lambda task: task(), [verify, load], 1 + (state.words > 1 << 20))
    if saved:
        postings = saved.postings if index else None
        start = replace(start, state=saved.state, rows=saved.rows, deaths=saved.deaths, index=index, postings=postings)
        return start, is_intact, False
    was_lost = state.rows > checkpoint.WORTH_ROWS or checkpoint.path_of(folder, state).exists()
    return replace(start, index=index, postings=index.no_postings() if index else None), is_intact, was_lost


def _with_items(old: Checked, ledger: Ledger, state: State) -> Checked:
    # The file begins with the serials that its compaction kept, and goes on with consecutive ones.
    kept = np.frombuffer(b"" if old.state.rows else ledger.blob("kept"), "<i8")
    serials = np.r_[kept, np.arange(state.written - (state.rows - old.state.rows - len(kept)), state.written)]
    deaths = ledger.verified_deaths(old.deaths, old.state.deaths_crc)
    rows, bad_ids, bad_vectors, found = old.rows, old.bad_ids, old.bad_vectors, 0
    for part in chunks(len(serials), 1, 1 << 16) if len(serials) else ():
        ids, altered = ledger.ids_between(int(serials[part][0]), int(serials[part][-1]) + 1)
        rows = rows.extended(serials[part], list(map(ids.get, serials[part].tolist(), repeat(b""))))
        bad_ids, found = bad_ids | ledger.names(altered), found + len(ids) + len(altered)
    if deaths:
        rows = rows.without(deaths)
    if len(serials) and (missing := len(serials) - int(np.count_nonzero(np.array(deaths) >= serials[0])) - found):
        raise Damaged(ledger.lost(abs(missing)))
    if bad_ids or bad_vectors:  # an item that has been written again or deleted is mended
        dead = set(deaths)
        bad_ids, bad_vectors = ({s: id for s, id in bad.items() if s not in dead} for bad in (bad_ids, bad_vectors))
    return replace(
        old, state=state, rows=rows, deaths=old.deaths + len(deaths), bad_ids=bad_ids, bad_vectors=bad_vectors
    )


def _examined(new: Checked, ledger: Ledger) -> Checked:
    """The vector file fails its CRC. Find out which items that concerns."""
    header_crc, words = VectorFile(new.folder, new.state.epoch).map(new.state.words)  # it may have been replaced
    new = replace(new, words=words, header_crc=header_crc, is_scarred=True)
    if isinstance(new.vectors, SetRows):  # the marks that end their rows cannot be trusted
        sizes = [size for size in ledger.sizes() if isinstance(size, int) and size > 0]
        if (len(sizes), sum(sizes)) != (new.state.rows, new.state.words):
            raise Damaged(Finding(ledger.path, "it has altered the sizes of sets, and the vector file is damaged too"))
        new = replace(new, starts=np.cumsum([0, *sizes]))
    return replace(new, bad_vectors=new.find_bad_vectors(ledger))


def _with_calibration(new: Checked, ledger: Ledger) -> Checked:
    try:
        text = ledger.blob("calibration")
    except Damaged as error:
        return replace(new, calibration=None, bad_model=error.finding)
    return replace(new, calibration=Calibration.model_validate_json(text) if text and new.index else None)


def _sound_rows(new: Checked, first: int) -> Indices:
    """Those from `first` on that are safe to hash."""
    rows = np.arange(first, new.state.rows)
    if new.is_scarred:
        return rows[new.rows.alive()[first:] & ~np.isin(new.rows.serials[first:], list(new.bad_vectors))]
    return rows
