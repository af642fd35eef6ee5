"""Bring a snapshot up to the ledger's version. Opening a collection, and seeing a write from any process, are this."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.indexes import index_for
from lshknn.engines.embedded.ledger import Ledger, State
from lshknn.engines.embedded.rows import Rows, extended
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.errors import Unavailable, explain
from lshknn.forms import FIRST_START
from lshknn.hashing.base import chunks, lengths
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.model import AnyHasher
from lshknn.values import Settings

_HASHER: TypeAdapter[AnyHasher] = TypeAdapter(AnyHasher)


def catch_up(old: Snapshot | None, ledger: Ledger, folder: Path, settings: Settings, read_only: bool) -> Snapshot:
    state = ledger.state()
    if old and old.state == state:
        return old
    checkpoint_was_lost = False
    try:
        calibration = old.calibration if old and old.state.tuned == state.tuned else _calibration(ledger)
        if not old or (old.state.epoch, old.state.generation) != (state.epoch, state.generation):
            old = _starting_point(ledger, state, folder, settings)
            checkpoint_was_lost = old.state.rows == 0 and state.rows > checkpoint.WORTH_ROWS
    except ValidationError as error:
        raise Unavailable(f"the model in {folder} is damaged: {explain(error)}") from None

    words, known = old.words, int(old.starts[-1])
    if len(words) < state.words:
        words = VectorFile(folder, state.epoch, settings.dim).map(state.words)
    starts = extended(old.starts, known + old.form.ends(words[known : state.words]))
    # The file begins with the serials that its compaction kept, and goes on with consecutive ones.
    kept = np.frombuffer(b"" if old.state.rows else ledger.blob("kept") or b"", "<i8")
    serials = np.r_[kept, np.arange(state.written - (state.rows - old.state.rows - len(kept)), state.written)]
    rows = old.rows
    for part in chunks(len(serials), 1, 1 << 16) if len(serials) else ():
        ids = dict(ledger.ids_between(int(serials[part][0]), int(serials[part][-1]) + 1))
        rows = rows.extended(serials[part], [ids.get(serial, b"") for serial in serials[part].tolist()])
    if deaths := ledger.deaths(old.deaths):
        rows = rows.without(deaths)
    new = replace(
        old,
        state=state,
        words=words,
        starts=starts,
        rows=rows,
        deaths=old.deaths + len(deaths),
        calibration=calibration,
        has_giants=False,
    )
    new = new.indexed(np.arange(old.state.rows, state.rows))
    if calibration and calibration.giant is not None:
        is_same = calibration is old.calibration
        first = old.state.rows if is_same else rows.find([calibration.checked.written])[0]
        is_giant = lengths(new.vectors[first:]) > calibration.giant
        new = replace(new, has_giants=(is_same and old.has_giants) or bool(is_giant.any()))
    if checkpoint_was_lost and not read_only:
        checkpoint.save(folder, new)
    return new


def _calibration(ledger: Ledger) -> Calibration | None:
    text = ledger.blob("calibration")
    return Calibration.model_validate_json(text) if text else None


def _starting_point(ledger: Ledger, state: State, folder: Path, settings: Settings) -> Snapshot:
    """The checkpoint for this vector file and hasher, or else a snapshot of no rows."""
    stored = settings.form, VectorFile(folder, state.epoch, settings.dim).map(state.words), FIRST_START
    index = index_for(_HASHER.validate_json(ledger.blob("hasher") or b"")) if state.generation else None
    if saved := checkpoint.load(folder, state):
        return Snapshot(saved.state, *stored, saved.rows, saved.deaths, index, saved.postings)
    postings = index.no_postings() if index else None
    return Snapshot(state._replace(rows=0, words=0), *stored, Rows.empty(), 0, index, postings)
