"""A saved copy of what a snapshot derives from the ledger and the vectors, so that opening need not derive it.

It is only ever a short cut. One that is missing, damaged (each member has a CRC) or of another format is ignored.
"""

import contextlib
import logging
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.ledger import State
from lshknn.engines.embedded.postings import Postings, aligned
from lshknn.engines.embedded.rows import Rows
from lshknn.engines.embedded.snapshot import Snapshot

FORMAT = 2
WORTH_ROWS = 2000  # fewer are derived about as fast as a checkpoint is read
log = logging.getLogger("lshknn")


class Checkpoint(NamedTuple):
    state: State
    deaths: int
    rows: Rows
    postings: Postings | None


def path_of(folder: Path, state: State) -> Path:
    return folder / f"checkpoint-{state.epoch}-{state.generation}"


def save(folder: Path, snapshot: Snapshot) -> None:
    arrays = {"header": np.array([FORMAT, snapshot.deaths, *snapshot.state]), **snapshot.rows._asdict()}
    if postings := snapshot.postings:
        arrays |= postings._replace(blocks=postings.blocks[: postings.used])._asdict()
    draft = folder / f"checkpoint-{uuid.uuid4().hex}"
    try:
        with draft.open("wb") as file:
            np.savez(file, **arrays)
        draft.replace(path_of(folder, snapshot.state))
    except OSError as error:
        log.info("no checkpoint was saved in %s: %s", folder, error)
        with contextlib.suppress(OSError):
            draft.unlink()


def load(folder: Path, state: State) -> Checkpoint | None:
    """The checkpoint from which `state` can be reached, if there is one."""
    try:
        with zipfile.ZipFile(path_of(folder, state)) as archive:
            version, deaths, *fields = _array(archive, "header").tolist()
            if version != FORMAT or (saved := State(*fields)).version > state.version:
                return None
            rows, postings = Rows(*(_array(archive, name) for name in Rows._fields)), None
            if state.generation:
                postings = Postings(*(_array(archive, name) for name in Postings._fields))
                blocks = aligned((len(postings.blocks) * 3 // 2, *postings.blocks.shape[1:]), np.uint32)
                blocks[: len(postings.blocks)] = postings.blocks
                postings = postings._replace(blocks=blocks)
            return Checkpoint(saved, deaths, rows, postings)
    except Exception as error:  # damage shows as any of a dozen errors of zipfile and numpy
        log.debug("no checkpoint was read in %s: %s", folder, error)
        return None


def is_damaged(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is not None
    except Exception as error:
        return not isinstance(error, FileNotFoundError)


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member)
        if member.read(1):  # the CRC is verified only at the end, which a damaged shape may stop short of
            raise ValueError(f"{name} is longer than it says")
    return array
