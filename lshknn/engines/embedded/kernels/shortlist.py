"""The candidates of one search: every item whose bound is within the `depth`-th least estimate so far."""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline
from lshknn.engines.embedded.kernels.rerank import Array, Best, Items, Query, is_live, rerank
from lshknn.engines.embedded.kernels.results import RERANKED
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
    at,
    at_most,
    f32,
    i64,
    inserted,
    load,
    lowest_bit,
    put,
    splat,
    store,
)

FAR = 3e38  # finite, so that it stays a number when multiplied by zero


class Shortlist(NamedTuple):
    depth: int
    least: Array  # float32, depth rounded up to 16: the least estimates so far, in rising order
    rows: Array  # int32: the candidates
    bounds: Array  # float32: their estimates less the margin
    seen: Array  # int32, a power of two: a hash set of the rows admitted, so that a spilled item counts once
    lanes: Array  # float32, 32: the estimates and the bounds of the block in hand
    tally: Array  # int64, 3: of all the searches that have used this


@allocating
def new_shortlist(depth: int) -> Shortlist:
    room = 256
    while room < 16 * depth:
        room *= 2
    least, seen = np.empty((depth + 15) & -16, f32), np.empty(4 * room, np.int32)
    return Shortlist(
        depth, least, np.empty(room, np.int32), np.empty(room, f32), seen, np.empty(32, f32), np.zeros(3, np.int64)
    )


@inline
def clear(short: Shortlist) -> None:
    short.least[:], short.seen[:] = FAR, -1


@inline
def limit(short: Shortlist) -> Any:
    return at(short.least, short.depth - 1)


@inline
def _admit(short: Shortlist, count: int, row: int, estimate: Any, bound: Any) -> int:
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


@inline
def admit(
    items: Items,
    short: Shortlist,
    count: int,
    blocks: Array,
    start: int,
    size: int,
    estimates: Lanes,
    bounds: Lanes,
    query: Query,
) -> int:
    """Add to the `count` candidates those that may count of the first `size` entries of the block at `start`."""
    store(short.lanes, 0, estimates)
    store(short.lanes, 16, bounds)
    mask = at_most(bounds, limit(short)) & ((1 << min(size, 16)) - 1)
    while mask:
        lane, mask = lowest_bit(mask), mask & (mask - 1)
        row = i64(at(blocks, start + lane))
        if is_live(items, row) and row != query.skip:
            count = _admit(short, count, row, at(short.lanes, lane), at(short.lanes, 16 + lane))
    return count


@inline
def make_room(items: Items, short: Shortlist, count: int, patience: int, query: Query, best: Best) -> tuple[int, int]:
    """For one more block. Return the number of candidates, and the patience left: negative if it did not suffice."""
    if count > len(short.rows) - 16:
        count = prune(short, count)
        if count > len(short.rows) // 2:  # too many are too close to call: settle them now
            return 0, settle(items, short, count, patience, query, best)
    return count, patience


@inline
def settle(items: Items, short: Shortlist, count: int, patience: int, query: Query, best: Best) -> int:
    """Rerank the candidates, and return the patience left. If that does not suffice, the query is left with no hits."""
    patience -= count * len(query.vector)
    if patience < 0:
        best.distances[:] = np.inf
    else:
        short.tally[RERANKED] += count
        rerank(items, short.rows, count, query, best)
    return patience
