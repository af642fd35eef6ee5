"""A collection's vector file."""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from zlib import crc32

import numpy as np

from lshknn.engines.embedded.sqlite import FORMAT, check_format
from lshknn.forms import Words

HEADER_BYTES = 64  # a whole cache line, so that vectors start on one
_HEADER, _MAGIC = struct.Struct("<16sII"), b"lshknn vectors\0\0"


def sync(path: Path) -> None:
    """Make a file durable, or the names in a folder."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class VectorFile:
    """A header, then rows of little-endian words, as forms.py has them.

    The ledger says how many words count, and has the CRC of the file up to there.
    """

    def __init__(self, folder: Path, epoch: int) -> None:
        self.path = folder / f"vectors-{epoch}"

    def create(self, dim: int, parts: Iterable[Words]) -> tuple[int, int]:
        """Return how many words it has, and its CRC."""
        header = _HEADER.pack(_MAGIC, FORMAT, dim).ljust(HEADER_BYTES, b"\0")
        count, crc = 0, crc32(header)
        try:
            with self.path.open("wb") as file:
                file.write(header)
                for part in parts:
                    file.write(part.data)
                    count, crc = count + len(part), crc32(part.data, crc)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            with contextlib.suppress(OSError):
                self.path.unlink()  # on a full disk, it would keep all the room there is
            raise
        sync(self.path.parent)
        return count, crc

    def append(self, count: int, vectors: Words) -> bool:
        """Write after the first `count` words, over whatever a write that never committed left there.

        False if some of those words had been cut off. They are now zeros.
        """
        start, size = HEADER_BYTES + 4 * count, self.path.stat().st_size
        try:
            with self.path.open("r+b") as file:
                # Readers map the spare room too, so that most writes do not cost them a new mapping and its faults.
                if size < start + vectors.nbytes:
                    file.truncate(start + vectors.nbytes + start // 8)
                file.seek(start)
                file.write(vectors.data)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):  # a full disk needs the room back, and no reader looks there
                os.truncate(self.path, min(start, size))
            raise
        return size >= start

    def map(self, count: int) -> tuple[int, Words]:
        """The CRC of the header, and every word that the file has room for. Zeros fill a short one up to `count`."""
        with self.path.open("rb") as file:
            header, room = file.read(HEADER_BYTES), (os.fstat(file.fileno()).st_size - HEADER_BYTES) // 4
            if header.startswith(_MAGIC) and room >= 0:
                check_format(self.path, _HEADER.unpack_from(header)[1])
            if room < count:
                file.readinto((words := np.zeros(count, np.uint32)).data)
                return crc32(header), words
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return crc32(header), np.frombuffer(mapping, np.uint32, room, HEADER_BYTES)
