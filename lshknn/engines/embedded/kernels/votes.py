"""Search by shared tokens: rerank the items that have the most tokens in common with the query."""

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.rerank import (
    Array,
    Best,
    Items,
    Query,
    is_live,
    read_query,
    rerank,
    row_count,
    skip_of,
)
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.simd import at, equal, i64, load, lowest_bit, prefetch, put


@Kernel
def search_votes(
    items: Items,
    blocks: Array,
    starts: Array,
    sizes: Array,
    tokens: Array,
    queries: Array,
    skips: Array,
    k: int,
    depth: int,
) -> tuple[Results, int, int]:
    """`tokens` is queries × tables; `starts` and `sizes`, of that shape too, locate the list that holds each token.

    The two lines of a block are rows and tokens: several tokens share one list. Also returns how many items
    got a vote, and how many were reranked.
    """
    tables = tokens.shape[1]
    distances, rows = unfilled(len(queries), k)
    vector, tally = np.empty(queries.shape[1]), np.empty(tables + 1, np.int64)
    votes, voted = np.zeros(row_count(items), np.uint16), np.empty(row_count(items) + 1, np.int32)
    scanned = reranked = 0
    for i in range(len(queries)):
        query, best = (
            Query(vector, read_query(queries, i, items.metric, vector), skip_of(skips, i)),
            Best(distances[i], rows[i]),
        )
        count = 0
        for table in range(tables):
            first, size, token = 32 * i64(starts[i, table]), sizes[i, table], tokens[i, table]
            for j in range(0, 128 if table + 1 < tables else 0, 16):
                prefetch(blocks, 32 * i64(starts[i, table + 1]) + j)
            for entry in range(0, size, 16):
                prefetch(blocks, first + 2 * entry + 128)
                prefetch(blocks, first + 2 * entry + 144)
                mask = equal(load(blocks, first + 2 * entry + 16), token) & ((1 << min(size - entry, 16)) - 1)
                while mask:
                    row, mask = i64(at(blocks, first + 2 * entry + lowest_bit(mask))), mask & (mask - 1)
                    put(voted, count, row)
                    count += at(votes, row) == 0
                    put(votes, row, at(votes, row) + 1)

        # Find the fewest votes that make the cut, and how many of the items with just that many do.
        tally[:] = 0
        for j in range(count):
            votes[voted[j]] *= is_live(items, i64(voted[j])) and voted[j] != query.skip
            tally[votes[voted[j]]] += 1
        cut, places = tables, i64(depth)
        while cut > 1 and tally[cut] < places:
            cut, places = cut - 1, places - tally[cut]
        chosen = 0
        for j in range(count):
            row, score = voted[j], votes[voted[j]]
            if score > cut or (score == cut and places > 0):
                voted[chosen], chosen, places = row, chosen + 1, places - (score == cut)
            votes[row] = 0

        rerank(items, voted, chosen, query, best)
        scanned, reranked = scanned + count, reranked + chosen
    return with_ids(items, distances, rows), scanned, reranked
