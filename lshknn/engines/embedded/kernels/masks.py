"""Sets of rows as bits, lowest first."""

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import at, at_most, i64, load, long_at, lowest_bit, popcount, splat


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
def bounded(values: Array, more_rows: Array, bound: float, is_lower: bool) -> Array:
    """The rows whose value is at least, or at most, the bound, which NaN never is; and the further ones."""
    words = np.zeros((len(values) + 63) >> 6, np.uint64)
    bits, whole, lanes = words.view(np.uint16), len(values) >> 4, splat(bound)
    for i in range(whole):
        bits[i] = at_most(lanes, load(values, 16 * i)) if is_lower else at_most(load(values, 16 * i), lanes)
    for row in range(16 * whole, len(values)):
        bits[whole] |= (values[row] >= bound if is_lower else values[row] <= bound) << (row & 15)
    for row in more_rows:
        bits[row >> 4] |= 1 << (row & 15)
    return words


@Kernel
def set_count(words: Array) -> int:
    """Of the bits in 64-bit words."""
    count = 0
    for i in range(len(words)):
        count += popcount(long_at(words, i))
    return count


@Kernel
def set_rows(words: Array, count: int) -> Array:
    """The positions of the `count` bits that are set in 32-bit words."""
    rows, found = np.empty(count, np.int32), 0
    for i in range(len(words)):
        word = i64(words[i])
        while word:
            rows[found], found, word = 32 * i + lowest_bit(word), found + 1, word & (word - 1)
    return rows
