"""The candidates of one search: every item whose bound is within the `depth`-th least estimate so far."""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline
from lshknn.engines.embedded.kernels.rerank import Array
from lshknn.engines.embedded.kernels.simd import at, f32, inserted, load, put, splat, store

FAR = 3e38  # finite, so that it stays a number when multiplied by zero


class Shortlist(NamedTuple):
    depth: int
    least: Array  # float32, depth rounded up to 16: the least estimates so far, in rising order
    rows: Array  # int32: the candidates
    bounds: Array  # float32: their estimates less the margin
    seen: Array  # int32, a power of two: a hash set of the rows admitted, so that a spilled item counts once


@allocating
def new_shortlist(depth: int) -> Shortlist:
    room = 256
    while room < 16 * depth:
        room *= 2
    least, seen = np.empty((depth + 15) & -16, f32), np.empty(4 * room, np.int32)
    return Shortlist(depth, least, np.empty(room, np.int32), np.empty(room, f32), seen)


@inline
def clear(short: Shortlist) -> None:
    short.least[:], short.seen[:] = FAR, -1


@inline
def limit(short: Shortlist) -> Any:
    return at(short.least, short.depth - 1)


@inline
def admit(short: Shortlist, count: int, row: int, estimate: Any, bound: Any) -> int:
    """Add a row to the `count` candidates, and return their number."""
    slot, last = row & (len(short.seen) - 1), (row + 8) & (len(short.seen) - 1)
    # A crowded table forgets, which at worst leaves the search short of hits, and so makes it exact.
    while at(short.seen, slot) >= 0 and slot != last:
        if at(short.seen, slot) == row:
            return count
        slot = (slot + 1) & (len(short.seen) - 1)
    put(short.seen, slot, row)
    put(short.rows, count, row)
    put(short.bounds, count, bound)
    before = splat(f32(-np.inf))
    for j in range(0, len(short.least), 16):
        values = load(short.least, j)
        store(short.least, j, inserted(before, values, estimate))
        before = values
    return count + 1


@inline
def prune(short: Shortlist, count: int) -> int:
    """Drop the candidates that the limit has passed since they were admitted."""
    kept, most = 0, limit(short)
    for i in range(count):
        row, bound = at(short.rows, i), at(short.bounds, i)
        put(short.rows, kept, row)
        put(short.bounds, kept, bound)
        kept += bound <= most
    return kept
