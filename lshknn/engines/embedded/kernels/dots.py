"""Integer dot products of one query with a block of 16 interleaved codes: where a search spends its time.

A line is 64 bytes, four from each code, so every load serves 16 items. The lines of a block begin at word `start`;
those at `ahead` are fetched meanwhile, one for each that is used.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import inline
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
    add_quarters,
    dot4,
    f32,
    ints,
    load,
    look_up,
    magnitudes,
    minimum,
    prefetch,
    rounded,
    smallest,
    splat,
    store,
    store_levels,
    sums_of_four,
    total,
    widen,
    word_at,
)

PEAK = 63  # the largest level of a query that `dot4` multiplies
NIBBLES, EVEN_BYTES = 0x0F0F0F0F, 0x00FF00FF
# For each of the four 2-bit fields of a byte: where its multiple lies among those of four dimensions, by nibble.
_FIELDS = np.array([np.tile(4 * f + (np.arange(16) >> 2 * (f % 2) & 3), 4) for f in range(4)], np.uint8).view(np.int32)


class Levels(NamedTuple):
    """The product of a vector with the levels of a code is about step × (their integer dot product − middle)."""

    step: np.float32
    middle: np.float32  # what a code would give whose levels are all in the middle of their range
    square: np.float32  # the squared length of the vector itself


@inline
def _offset(point: Array, origin: Array, start: int, weight: Any, j: int) -> Lanes:
    return load(point, j) - load(origin, start + j) * weight


@inline
def quantise(point: Array, origin: Array, start: int, weight: Any, peak: int, longest: Any, query: Array) -> Levels:
    """Write point − weight × origin[start:] as signed bytes: none above `peak`, and about `longest` long at most.

    `middle` is their sum.
    """
    squares = peaks = sums = splat(f32(0))
    for j in range(0, len(point), 16):
        values = _offset(point, origin, start, weight, j)
        squares, peaks = squares + values * values, minimum(peaks, 0 - values * values)
    square = total(squares)
    step = np.sqrt(max(-smallest(peaks) / f32(peak * peak), square / (longest * longest), f32(1e-36)))
    for j in range(0, len(point), 16):
        levels = rounded(_offset(point, origin, start, weight, j) * (f32(1) / step))
        store_levels(query, j, levels)
        sums = sums + levels
    return Levels(step, total(sums), square)


@inline
def prepare4(point: Array, origin: Array, start: int, weight: Any, query: Array) -> Levels:
    """For `dots4`, in which no 16-bit sum may overflow. The rounding stays finer than the codes' own."""
    peak = min(PEAK, 32_767 // (len(point) // 4 * 15))
    step, middle, square = quantise(point, origin, start, weight, peak, f32(np.inf), query)
    return Levels(step, middle * f32(7.5), square)


@inline
def dots4(blocks: Array, start: int, ahead: int, lines: int, query: Array) -> Lanes:
    """Codes of 4 bits, interleaved word by word."""
    low = high = splat(0)
    for line in range(0, lines, 2):
        for j in range(line, line + 2):
            prefetch(blocks, ahead + 16 * j)
            codes = load(blocks, start + 16 * j)
            low = dot4(low, codes & NIBBLES, word_at(query, 8 * j))
            high = dot4(high, codes >> 4 & NIBBLES, word_at(query, 8 * j + 4))
    return widen(low) + widen(high)


@inline
def prepare2(point: Array, origin: Array, start: int, weight: Any, tables: Array) -> Levels:
    """For `dots2`: what each nibble of a code adds, by its value. Byte b of word w is for dimensions 16w + 4b on.

    Under a negative level the field counts from the top, so that no entry is negative.
    """
    squares = most = sums = splat(f32(0))
    for first in range(0, len(point), 64):
        sizes = splat(f32(0))
        for j in range(first, min(first + 64, len(point)), 16):
            values = _offset(point, origin, start, weight, j)
            squares, sizes = squares + values * values, sizes - magnitudes(values)
        most = minimum(most, sums_of_four(sizes))
    step = max(-smallest(most), f32(1e-18)) / f32(77)  # a byte sums 16 dimensions: 3 × (77 + 16 × ½) = 255
    for j in range(0, len(point), 16):
        levels = rounded(_offset(point, origin, start, weight, j) * (f32(1) / step))
        multiples = ints(levels) * 0x03020100 - ints(minimum(levels, f32(0))) * 0x03030303
        store(tables, 8 * j, look_up(multiples, load(_FIELDS, 0)) + look_up(multiples, load(_FIELDS, 16)))
        store(tables, 8 * j + 64, look_up(multiples, load(_FIELDS, 32)) + look_up(multiples, load(_FIELDS, 48)))
        sums = sums + magnitudes(levels)
    return Levels(step, total(sums) * f32(1.5), total(squares))


@inline
def _line2(blocks: Array, start: int, ahead: int, line: int, tables: Array) -> Lanes:
    prefetch(blocks, ahead + 16 * line)
    codes = load(blocks, start + 16 * line)
    low = look_up(load(tables, 128 * line), codes & NIBBLES)
    return low + look_up(load(tables, 128 * line + 64), codes >> 4 & NIBBLES)


@inline
def dots2(blocks: Array, start: int, ahead: int, lines: int, tables: Array) -> Lanes:
    """Codes of 2 bits, interleaved byte by byte. Four lines are summed in bytes, and those sums in 16 bits."""
    even = odd = splat(0)
    for first in range(0, lines & -4, 4):
        sums = splat(0)
        for line in range(first, first + 4):
            sums = sums + _line2(blocks, start, ahead, line, tables)
        even, odd = even + (sums & EVEN_BYTES), odd + (sums >> 8 & EVEN_BYTES)
    if lines & 3:
        sums = splat(0)
        for line in range(lines & -4, lines):
            sums = sums + _line2(blocks, start, ahead, line, tables)
        even, odd = even + (sums & EVEN_BYTES), odd + (sums >> 8 & EVEN_BYTES)
    return add_quarters(even, odd)
