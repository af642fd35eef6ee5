"""Integer dot products of one query with a block of 16 interleaved codes: where a search spends its time.

A line is 16 words, one from each code, so every load serves 16 items and no sum crosses lanes. The code lines
of a block begin at word `start`; those at `ahead` are fetched meanwhile, one for each that is used.
"""

from typing import NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import inline
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
    dot4,
    load,
    minimum,
    prefetch,
    rounded,
    smallest,
    splat,
    store_levels,
    total,
    widen,
    word_at,
)

PEAK = 63  # the largest level of a quantised query


class Levels(NamedTuple):
    """A quantised vector is `step` × its levels."""

    step: np.float32
    sum: np.float32  # of the levels
    square: np.float32  # the squared length of the vector itself


@inline
def quantise(point: Array, origin: Array, start: int, weight: np.float32, peak: int, query: Array) -> Levels:
    """Write point − weight × origin[start:] to `query` as signed bytes, none larger than `peak`."""
    squares = peaks = sums = splat(np.float32(0))
    for j in range(0, len(point), 16):
        values = load(point, j) - load(origin, start + j) * weight
        squares, peaks = squares + values * values, minimum(peaks, 0 - values * values)
    step = max(np.sqrt(-smallest(peaks)), np.float32(1e-18)) / np.float32(peak)
    for j in range(0, len(point), 16):
        levels = rounded((load(point, j) - load(origin, start + j) * weight) * (np.float32(1) / step))
        store_levels(query, j, levels)
        sums = sums + levels
    return Levels(step, total(sums), total(squares))


@inline
def safe_peak(lines: int, bits: int) -> int:
    """The largest level with which no 16-bit sum below overflows. Its rounding stays finer than the codes' own."""
    return min(PEAK, 32_767 // (lines * (4 * 12 if bits == 2 else 2 * 15)))


@inline
def dots2(blocks: Array, start: int, ahead: int, lines: int, query: Array) -> Lanes:
    """Codes of 2 bits. The upper field of each nibble is multiplied where it stands, and divided by 4 once."""
    ones = fours = splat(0)
    for j in range(0, 16 * lines, 16):
        prefetch(blocks, ahead + j)
        low = load(blocks, start + j)
        high = low >> 4
        ones = dot4(dot4(ones, low & 0x03030303, word_at(query, j)), high & 0x03030303, word_at(query, j + 8))
        fours = dot4(dot4(fours, low & 0x0C0C0C0C, word_at(query, j + 4)), high & 0x0C0C0C0C, word_at(query, j + 12))
    return widen(ones) + (widen(fours) >> 2)


@inline
def dots4(blocks: Array, start: int, ahead: int, lines: int, query: Array) -> Lanes:
    """Codes of 4 bits."""
    low = high = splat(0)
    for line in range(lines):
        prefetch(blocks, ahead + 16 * line)
        codes = load(blocks, start + 16 * line)
        low = dot4(low, codes & 0x0F0F0F0F, word_at(query, 8 * line))
        high = dot4(high, codes >> 4 & 0x0F0F0F0F, word_at(query, 8 * line + 4))
    return widen(low) + widen(high)


@inline
def dots7(blocks: Array, start: int, lines: int, query: Array) -> Lanes:
    """Codes of 7 bits, one a byte: two lines × 2 products × 127 × 63 is just below 2^15."""
    dots = splat(0)
    for line in range(0, lines, 2):
        prefetch(blocks, start + 16 * (line + 16))
        prefetch(blocks, start + 16 * (line + 17))
        partial = dot4(splat(0), load(blocks, start + 16 * line), word_at(query, 4 * line))
        dots = dots + widen(dot4(partial, load(blocks, start + 16 * line + 16), word_at(query, 4 * line + 4)))
    return dots
