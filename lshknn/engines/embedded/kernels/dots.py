"""Integer dot products of one query with a block of 16 interleaved codes: where a search spends its time.

A line is 16 words, one from each code, so every load serves 16 items and no sum crosses lanes.
"""

from typing import NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import inline
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
    at,
    dot4,
    load,
    minimum,
    prefetch,
    rounded,
    smallest,
    splat,
    store_bytes,
    total,
    widen,
)

PEAK = 63  # the query's largest level; it keeps the 16-bit sums of `dot4` from overflowing
LINES_A_SUM = 8  # 8 lines × 2 fields × 2 products × 12 × 63, or 8 × 2 × 15 × 63, is below 2^15
AHEAD = 16 * 24  # how far in front of the scan memory is fetched, in words


class Levels(NamedTuple):
    """A quantised vector is `step` × its levels."""

    step: np.float32
    sum: np.float32  # of the levels
    square: np.float32  # the squared length of the vector itself


@inline
def quantise(point: Array, origin: Array, start: int, weight: np.float32, words: Array) -> Levels:
    """Write point − weight × origin[start:] to `words` as signed bytes."""
    squares = peaks = sums = splat(np.float32(0))
    for j in range(0, len(point), 16):
        values = load(point, j) - load(origin, start + j) * weight
        squares, peaks = squares + values * values, minimum(peaks, 0 - values * values)
    step = max(np.sqrt(-smallest(peaks)), np.float32(1e-18)) / np.float32(PEAK)
    for j in range(0, len(point), 16):
        levels = rounded((load(point, j) - load(origin, start + j) * weight) * (np.float32(1) / step))
        store_bytes(words, j >> 2, levels)
        sums = sums + levels
    return Levels(step, total(sums), total(squares))


@inline
def dots2(blocks: Array, start: int, lines: int, words: Array) -> Lanes:
    """Codes of 2 bits. The upper field of each nibble is multiplied where it stands, and divided by 4 once."""
    dots = splat(0)
    for first in range(0, lines, LINES_A_SUM):
        ones = fours = splat(0)
        for line in range(first, min(first + LINES_A_SUM, lines)):
            prefetch(blocks, start + 16 * line + AHEAD)
            low = load(blocks, start + 16 * line)
            high = low >> 4
            ones = dot4(dot4(ones, low & 0x03030303, at(words, 4 * line)), high & 0x03030303, at(words, 4 * line + 2))
            fours = dot4(fours, low & 0x0C0C0C0C, at(words, 4 * line + 1))
            fours = dot4(fours, high & 0x0C0C0C0C, at(words, 4 * line + 3))
        dots = dots + widen(ones) + (widen(fours) >> 2)
    return dots


@inline
def dots4(blocks: Array, start: int, lines: int, words: Array) -> Lanes:
    """Codes of 4 bits."""
    dots = splat(0)
    for first in range(0, lines, LINES_A_SUM):
        low = high = splat(0)
        for line in range(first, min(first + LINES_A_SUM, lines)):
            prefetch(blocks, start + 16 * line + AHEAD)
            codes = load(blocks, start + 16 * line)
            low = dot4(low, codes & 0x0F0F0F0F, at(words, 2 * line))
            high = dot4(high, codes >> 4 & 0x0F0F0F0F, at(words, 2 * line + 1))
        dots = dots + widen(low) + widen(high)
    return dots


@inline
def dots7(blocks: Array, start: int, lines: int, words: Array) -> Lanes:
    """Codes of 7 bits, one a byte: two lines × 2 products × 127 × 63 is just below 2^15."""
    dots = splat(0)
    for line in range(0, lines, 2):
        partial = dot4(splat(0), load(blocks, start + 16 * line), at(words, line))
        dots = dots + widen(dot4(partial, load(blocks, start + 16 * line + 16), at(words, line + 1)))
    return dots
