"""A few words of shared memory, which spare a search from asking SQLite whether anything changed.

A writer announces its version before it commits. So a snapshot of the announced version is the newest there is, even
if the writer dies half-way; any other value only means that the ledger must be asked.
"""

import contextlib
import mmap
import struct
from pathlib import Path
from zlib import crc32

from lshknn.engines.embedded.sqlite import FORMAT

# The words, after the format: the newest version; whether the collection is being dropped; how many items had been
# written by the last checkpoint; how often an alias has been taken from it; and a version known to have been committed.
VERSION, DROPPED, SAVED, UNALIASED, COMMITTED = 1, 2, 3, 4, 5
YES, UNKNOWN = 1, 2  # for DROPPED


def map_signal(folder: Path, *, read_only: bool) -> memoryview:
    path, fresh = folder / "signal", _words(dropped=0)
    if not read_only:
        with path.open("ab") as file:
            file.write(fresh[file.tell() :])
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb" if read_only else "r+b") as file:
        access = mmap.ACCESS_READ if read_only else mmap.ACCESS_WRITE
        return memoryview(mmap.mmap(file.fileno(), len(fresh), access=access)).cast("q")
    # A reader cannot mend it. These words make it ask the catalogue and the ledger each time.
    return memoryview(bytearray(_words(dropped=UNKNOWN))).cast("q")


def witness(version: int) -> int:
    """The word for COMMITTED. It has a checksum, so that a damaged signal does not accuse a sound ledger."""
    return version << 24 | crc32(version.to_bytes(8, "little", signed=True)) >> 8


def witnessed(signal: memoryview) -> int:
    word: int = signal[COMMITTED]
    return word >> 24 if word == witness(word >> 24) else 0


def _words(dropped: int) -> bytes:
    return struct.pack("=6q", FORMAT, -1, dropped, 0, 0, 0)
