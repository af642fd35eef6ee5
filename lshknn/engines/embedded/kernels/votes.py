"""Search by shared tokens: rerank the items that have the most tokens in common with the query."""

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.rerank import Array, Best, Items, Query, is_live, read_query, rerank, skip_of
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.simd import i64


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
    votes, voted = np.zeros(len(items.vectors), np.uint16), np.empty(len(items.vectors) + 1, np.int32)
    scanned = reranked = 0
    for i in range(len(queries)):
        query, best = Query(vector, read_query(queries, i, vector), skip_of(skips, i)), Best(distances[i], rows[i])
        count = 0
        for table in range(tables):
            for entry in range(sizes[i, table]):
                block, lane = starts[i, table] + (entry >> 4), entry & 15
                if blocks[block, 1, lane] == tokens[i, table]:
                    row = blocks[block, 0, lane]
                    voted[count] = row
                    count += votes[row] == 0
                    votes[row] += 1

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
