"""Checksums. All are CRC-32, which notices any change within 32 bits in a row, and all but 2⁻³² of the others."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np

from lshknn.hashing.base import chunks
from lshknn.vectors import Vectors

# Any bytes followed by their own CRC have this one. A seal starts from it too, so it leaves the CRC as it found it,
# and any number of sealed values can be verified in one call. That is what keeps a search's metadata cheap to verify.
_RESIDUE = 0x2144DF1C


def sealed(data: bytes) -> bytes:
    return data + crc32(data, _RESIDUE).to_bytes(4, "little")


def all_unsealed(values: Sequence[Any]) -> list[bytes] | None:
    """None unless each is as `sealed` made it."""
    try:
        is_sound = crc32(b"".join(values), _RESIDUE) == _RESIDUE and all(values)
    except TypeError:
        return None
    return [value[:-4] for value in values] if is_sound else None


def unsealed(value: Any) -> bytes | None:
    return data[0] if (data := all_unsealed([value])) else None


def row_crcs(rows: Vectors) -> list[int]:
    if rows.dtype == object:
        return list(map(crc32, rows))
    # Python reaches bytes in half of the time that it takes to reach a row of an array.
    whole = np.ascontiguousarray(rows).view(f"V{4 * rows.shape[1]}").ravel()
    return [crc for part in chunks(len(rows), rows.shape[1], 1 << 15) for crc in map(crc32, whole[part].tolist())]
