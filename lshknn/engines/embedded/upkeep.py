"""What follows a write: compaction, a new checkpoint, and the removal of old files."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.ledger import State
from lshknn.engines.embedded.signals import SAVED
from lshknn.errors import Unavailable
from lshknn.hashing.base import chunks

log = logging.getLogger("lshknn")


def tidy(folder: Folder, sweep: bool = False) -> None:
    """The write has succeeded whatever happens here, and the next one tries again."""
    try:
        if (snapshot := folder.current()).damage:  # it stays where it is, and known, until it is mended
            return
        if _worth_compacting(snapshot):
            _sweep(folder)  # an attempt that crashed may hold the room that this one needs
            try:
                with folder.spreading_damage():
                    _compact(folder)
            finally:
                _sweep(folder)
        # A fixed share of the rows, so that all checkpoints together cost a fixed multiple of the last.
        elif snapshot.state.written - folder.signal[SAVED] > max(checkpoint.WORTH_ROWS, snapshot.state.rows // 10):
            folder.save_checkpoint(snapshot)
            _sweep(folder)
        elif sweep:
            _sweep(folder)
    except Unavailable as error:
        log.warning("upkeep after a write failed: %s", error)


def _worth_compacting(snapshot: Checked) -> bool:
    return not snapshot.damage and (snapshot.is_scarred or snapshot.deaths > max(256, snapshot.status.items // 2))


def _compact(folder: Folder) -> None:
    """Copy the live vectors to a new file, and switch to it in a commit. Readers keep the old one mapped."""
    with folder.commit() as commit:
        if not _worth_compacting(old := folder.as_of(commit)):
            return
        alive = old.rows.alive()
        kept, rows, form, epoch = np.flatnonzero(alive), old.rows.compacted(), old.form, commit.state.version
        parts = (form.flat(old.vectors[kept[part]]) for part in chunks(len(kept), form.width))
        words, crc = VectorFile(folder.path, epoch).create(form.dim, parts)
        old.verify_vectors(commit.ledger)  # or the new CRC would vouch for whatever was copied
        commit.state = state = commit.state._replace(rows=len(kept), words=words, epoch=epoch, crc=crc, deaths_crc=0)
        commit.ledger.set_blob("kept", rows.serials.astype("<i8").tobytes())
        commit.ledger.forget_deaths()
        postings = old.postings and old.postings.renumbered(np.where(alive, np.cumsum(alive) - 1, -1))
        folder.save_checkpoint(replace(old, state=state, rows=rows, deaths=0, postings=postings))
    folder.current()


def litter(folder: Folder, state: State) -> set[Path]:
    """The files that no new reader needs, a crashed writer's too."""
    path = folder.path
    needed = {VectorFile(path, state.epoch).path, checkpoint.path_of(path, state)}
    return {*path.glob("vectors-*"), *path.glob("checkpoint-*")} - needed


def _sweep(folder: Folder) -> None:
    """Remove the litter, and empty SQLite's log."""
    with folder.transaction("BEGIN IMMEDIATE") as ledger:
        for file in litter(folder, ledger.state()):
            with contextlib.suppress(OSError):
                file.unlink()
    with folder.sqlite.impatient(begin=None) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
