"""Which kernel an exact search takes, and the calls of BLAS between those of products.py."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from lshknn.engines.embedded.indexes import Searcher, Skips, typed
from lshknn.engines.embedded.kernels.exact import search_all, search_rows
from lshknn.engines.embedded.kernels.products import place_items, place_queries, sieve
from lshknn.engines.embedded.kernels.rerank import HAMMING, Items
from lshknn.engines.embedded.kernels.results import Results, id_text
from lshknn.engines.embedded.selection import Selection
from lshknn.vectors import Vectors

FEW_QUERIES = 8  # fewer are not worth BLAS
BATCH = 1024  # queries; enough that placing the items costs little beside multiplying them
DOTS = 1 << 19  # at once


def searcher(items: Items, selection: Selection | None, k: int, ceiling: float = math.inf) -> Searcher:
    """For few queries."""
    if selection and 8 * selection.count < len(items.id_starts):
        kernel = search_rows.bound(items, selection.rows, k)
    else:
        kernel = search_all.bound(selection.items if selection else items, k, ceiling)
    return kernel if items.metric < HAMMING else lambda queries, *rest: kernel(typed(queries), *rest)


def nearest(
    items: Items, selection: Selection | None, queries: Vectors, skips: Skips, k: int, ceiling: float = math.inf
) -> Results:
    """Hits beyond the ceiling may be missing."""
    if len(queries) < FEW_QUERIES or items.metric >= HAMMING:
        return searcher(items, selection, k, ceiling)(queries, skips, sys.maxsize)
    items = selection.items if selection else items
    batch, points, centre, distances, rows = place_queries.run(queries, items.metric, k, skips, ceiling)
    size, row = min(DOTS // len(queries), DOTS // queries.shape[1]) // 64 * 64 or 64, 0
    dots = np.empty(len(queries) * size, np.float32)
    with _blas.alone():
        while count := len((chunk := place_items.run(items, row, centre, size)).rows):
            sieve.run(
                items,
                batch,
                chunk,
                np.matmul(points, chunk.points.T, out=dots[: len(queries) * count].reshape(-1, count)),
            )
            row = int(chunk.rows[-1]) + 1
    return distances, rows, id_text.run(items, rows if rows.min() >= 0 else rows[:0])


class _Blas:
    """Searches spread over the cores themselves, as `threads` allows. BLAS has one such setting for the process."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """BLAS works in the thread that calls it."""
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


_blas = _Blas()
