"""Sets of rows as bits, lowest first."""

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import at, i64, lowest_bit


@Kernel
def among(codes: Array, more_rows: Array, more_codes: Array, wanted: Array) -> Array:
    """The rows that have a wanted code, as their own or as one of the further ones."""
    words = np.zeros((len(codes) + 63) >> 6, np.uint64)
    bits, whole = words.view(np.uint8), len(codes) >> 3
    for i in range(whole):
        byte = 0
        for j in range(8):
            byte |= at(wanted, i64(at(codes, 8 * i + j))) << j
        bits[i] = byte
    for row in range(8 * whole, len(codes)):
        bits[whole] |= wanted[codes[row]] << (row & 7)
    for i in range(len(more_rows)):
        bits[more_rows[i] >> 3] |= wanted[more_codes[i]] << (more_rows[i] & 7)
    return words


@Kernel
def set_rows(words: Array, count: int) -> Array:
    """The positions of the `count` bits that are set in 32-bit words."""
    rows, found = np.empty(count, np.int32), 0
    for i in range(len(words)):
        word = i64(words[i])
        while word:
            rows[found], found, word = 32 * i + lowest_bit(word), found + 1, word & (word - 1)
    return rows
