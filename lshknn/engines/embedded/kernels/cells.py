"""Search by cells: probe the nearest, shortlist their members by sketch, and rerank the shortlist.

hashing/cells.py states when a search stops, and what it reranks.
"""

from typing import Any

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Box, Kernel, borrow, inline, outline
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query, is_valid, skip_of
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.routing import BLUR, LENGTH, TAIL, Queue, Router, route, routing_space, take_cell
from lshknn.engines.embedded.kernels.scan import AHEAD, Lists, Probe, new_run, scan
from lshknn.engines.embedded.kernels.shortlist import clear, limit, new_shortlist, prune, settle
from lshknn.engines.embedded.kernels.simd import at, f32, i64, prefetch


@inline
def _fetch(array: Array, start: Any, words: int) -> None:
    for j in range(start, start + words, 16):
        prefetch(array, j)


@outline
def _search(box: Box, queries: Array, skips: Array, patience: int, distances: Array, rows: Array) -> None:
    items, router, lists, _, probes, reach, margin, stretch, routed, run, short = borrow(box)
    (cells, width), lines, is_dot = lists.centroids.shape, lists.blocks.shape[1], items.metric == DOT
    together = len(routed.squares)
    for number in range(len(queries)):
        i = number % together
        if i == 0:
            route(router, queries[number : number + together], items.metric, f32(-2 * reach if is_dot else 1), routed)
        query, best = (
            Query(routed.vectors[i], routed.squares[i], skip_of(skips, number)),
            Best(distances[number], rows[number]),
        )
        if not is_valid(query, items.metric):
            continue
        queue, probe = Queue(routed.scores[i], routed.minima[i]), Probe(routed.points[i], routed.facts[i, TAIL], margin)
        cell, nearest = take_cell(queue)
        _fetch(lists.blocks, i64(at(lists.starts, cell)) * 16 * lines, AHEAD * 16)
        clear(short)
        count, unspent, current, fruitful = 0, patience, nearest, 0
        offset = routed.facts[i, LENGTH] ** 2  # from a cell's score to its centroid's estimate
        for rank in range(1, (probes or cells) + 1):
            following, score = take_cell(queue)
            _fetch(lists.centroids, following * width, width)
            before = limit(short)
            count, unspent = scan(items, lists, cell, following, rank, probe, run, short, count, unspent, query, best)
            if limit(short) < before or (current + offset <= limit(short) and not is_dot):
                fruitful = rank
            gap = (score - nearest - routed.facts[i, BLUR]) * np.sqrt(np.sqrt(f32(rank + 1)))
            is_too_far = score > limit(short) if is_dot else gap > reach * max(limit(short), 0)
            if unspent < 0 or (is_too_far and rank >= stretch * fruitful and not probes):
                break
            cell, current = following, score
        settle(items, short, prune(short, count), unspent, query, best)


@Kernel
def prepare(
    items: Items,
    router: Router,
    lists: Lists,
    batch: int,
    k: int,
    depth: int,
    probes: int,
    effort: tuple[float, float, float],
) -> tuple[Box, Array]:
    """Set up searches for the k nearest of the candidates within the margin of the best `depth` estimates.

    They probe so many cells, or if that is 0, as far as the effort says. The box holds working memory, sized for calls
    of `batch` queries, so it serves one thread at a time. Their tally comes with it.
    """
    memory = routing_space(router, batch), new_run(lists.centroids.shape[1]), new_shortlist(depth)
    reach, margin, stretch = effort
    return Box((items, router, lists, k, probes, reach, f32(margin), stretch) + memory), memory[2].tally  # noqa: RUF005


@Kernel
def search_cells(box: Box, queries: Array, skips: Array, patience: int) -> Results:
    """A query that is not valid, or would read more than `patience` words, is left short of hits."""
    items, _, _, k = box.contents[:4]
    distances, rows = unfilled(len(queries), k)
    _search(box, queries, skips, patience, distances, rows)
    return with_ids(items, distances, rows)
