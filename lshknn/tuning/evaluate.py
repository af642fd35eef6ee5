"""Real searches, one at a time, against exact ones. Nothing here relies on the calibration."""

import functools
import math
import time

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.protocol import Ask, Found, Table
from lshknn.errors import InvalidInput
from lshknn.hashing.base import held_out
from lshknn.values import Evaluation, Hits, Measurement
from lshknn.vectors import Vectors, as_vectors

TARGETS = (0.8, 0.9, 0.95, 0.98)
EXACT_TIMINGS = 10
Z = 1.96


def evaluate(table: Table, queries: Vectors | None, ask: Ask, most: int) -> Evaluation:
    ids: list[str] = []
    if queries is None:
        ids, queries = _stored_queries(table, most)
    else:
        queries = queries[np.random.default_rng().permutation(len(queries))[:most]]
    truth = table.search(queries, ask._replace(k=ask.k + bool(ids), recall=1.0, threads=None))
    width, farthest = truth.distances.shape[1], []
    for i, distances in enumerate(truth.distances):
        others = [d for d, id in zip(distances, truth.ids[i * width :][:width], strict=True) if not ids or id != ids[i]]
        farthest.append(others[: ask.k])
    if not farthest or not all(farthest):
        raise InvalidInput("there is nothing to measure: it takes a query, and an item that the query could find")

    shortcut, as_given = functools.cache(table.shortcut), table.settings.form.shown(queries)

    def search(i: int, target: float) -> tuple[float, float]:
        """The recall, in which distance decides so that ties are no misses, and the milliseconds."""
        one = ask._replace(recall=target)
        found: Hits | Found | None
        repeat, start = shortcut(one), time.perf_counter()
        if ids:
            found = table.search_near(ids[i], one)
        else:
            found = repeat(as_given[i], ask.where) or table.search(queries[i : i + 1], one)
        took, kth = 1000 * (time.perf_counter() - start), farthest[i][-1]
        hits = int((np.ravel(found.distances) <= kth + 1e-9 * abs(kth)).sum()) if found else 0
        return min(1.0, hits / len(farthest[i])), took

    def measure(target: float) -> Measurement:
        search(0, target)  # the first of a kind is slower
        recalls, times = np.array([search(i, target) for i in range(len(queries))]).T
        return Measurement(target, float(recalls.mean()), *_interval(recalls), *np.percentile(times, [50, 99]).tolist())

    is_hashed = table.view().status.hasher is not None
    curve = {target: measure(target) for target in sorted({*TARGETS * is_hashed, ask.recall})}
    exact_ms = float(np.median([search(i, 1.0)[1] for i in range(min(EXACT_TIMINGS, len(queries)))]))
    return Evaluation(
        **vars(curve[ask.recall]), k=ask.k, queries=len(queries), exact_ms=exact_ms, curve=[*curve.values()]
    )


def _stored_queries(table: Table, most: int) -> tuple[list[str], Vectors]:
    """Items that no fit has learnt from, as those that one has would flatter it. Of a tiny collection, any."""
    items = table.get(table.some_ids(4 * most))
    vectors = table.settings.form.check(as_vectors([item.vector for item in items]), str)
    unseen = np.flatnonzero(held_out(vectors))
    rows = (unseen if len(unseen) >= min(most, 25) else np.arange(len(items)))[:most]
    return [items[row].id for row in rows], vectors[rows]


def _interval(recalls: NDArray[np.float64]) -> tuple[float, float]:
    """Wilson's, for as many independent trials as would give this spread: the misses of one query come together."""
    mean, variance, count = float(recalls.mean()), float(recalls.var()), len(recalls)
    trials = count * mean * (1 - mean) / variance if variance > 1e-12 else count
    shift = Z * Z / trials
    middle, half = (mean + shift / 2) / (1 + shift), math.sqrt(shift * mean * (1 - mean) + shift**2 / 4) / (1 + shift)
    return min(mean, max(0.0, middle - half)), max(mean, min(1.0, middle + half))
