"""The files beside a collection's ledger: its vectors, and the signal that tells other processes of a change."""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lshknn.engines.embedded.sqlite import FORMAT
from lshknn.errors import Unavailable
from lshknn.forms import Words

HEADER_BYTES = 64  # a whole cache line, so that vectors start on one
# The words of the signal, after the format: the newest version; whether the collection is being dropped; how many
# items had been written by the last checkpoint; and how often an alias has been taken from it.
VERSION, DROPPED, SAVED, UNALIASED = 1, 2, 3, 4


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class VectorFile:
    """A header, then rows of little-endian words, as forms.py has them. The ledger says how many words count."""

    def __init__(self, folder: Path, epoch: int, dim: int) -> None:
        self.path = folder / f"vectors-{epoch}"
        self._header = struct.pack("<16sII", b"lshknn vectors", FORMAT, dim).ljust(HEADER_BYTES, b"\0")

    def create(self, parts: Iterable[Words]) -> int:
        """Return how many words it has."""
        try:
            with self.path.open("wb") as file:
                file.write(self._header)
                self._write(file, parts)
                size = file.tell()
        except BaseException:
            self.path.unlink(missing_ok=True)  # on a full disk, it would keep all the room there is
            raise
        sync_folder(self.path.parent)
        return (size - HEADER_BYTES) // 4

    def append(self, count: int, vectors: Words) -> None:
        """Write after the first `count` words, over whatever a write that never committed left there."""
        with self.path.open("r+b") as file:
            start, size = HEADER_BYTES + 4 * count, file.seek(0, os.SEEK_END)
            if size < start:
                raise self._damaged(count)
            # Readers map the spare room too, so that most writes do not cost them a new mapping and its page faults.
            if size < start + vectors.nbytes:
                file.truncate(start + vectors.nbytes + start // 8)
            file.seek(start)
            self._write(file, [vectors])

    def map(self, count: int) -> Words:
        """Every word that the file has room for, which must be at least `count`."""
        with self.path.open("rb") as file:
            room = (os.fstat(file.fileno()).st_size - HEADER_BYTES) // 4
            if file.read(HEADER_BYTES) != self._header or room < count:
                raise self._damaged(count)
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.uint32, room, HEADER_BYTES)

    def _write(self, file: BinaryIO, parts: Iterable[Words]) -> None:
        for part in parts:
            file.write(part.data)
        file.flush()
        os.fsync(file.fileno())

    def _damaged(self, count: int) -> Unavailable:
        return Unavailable(f"{self.path} is damaged: it should hold {4 * count:,} bytes of vectors")


def map_signal(folder: Path, *, read_only: bool) -> memoryview:
    """A few words of shared memory, which spare a search from asking SQLite whether anything changed.

    A writer announces its version before it commits. So a snapshot of the announced version is the newest there
    is, even if the writer dies half-way; any other value only means that the ledger must be asked.
    """
    path, fresh = folder / "signal", struct.pack("=5q", FORMAT, -1, 0, 0, 0)
    if not read_only:
        with path.open("ab") as file:
            file.write(fresh[file.tell() :])
    with path.open("rb" if read_only else "r+b") as file, contextlib.suppress(ValueError):
        access = mmap.ACCESS_READ if read_only else mmap.ACCESS_WRITE
        return memoryview(mmap.mmap(file.fileno(), len(fresh), access=access)).cast("q")
    raise Unavailable(f"{path} is damaged: open the store for writing once to mend it")
