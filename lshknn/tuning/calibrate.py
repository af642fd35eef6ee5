"""Measure what effort buys what recall, with stored items as queries and exact search as the truth."""

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.protocol import Found, View
from lshknn.hashing.base import Effort, held_out
from lshknn.hashing.calibration import Calibration, Ladder, Rung
from lshknn.vectors import Floats

QUERIES = {1: 3000, 10: 1000, 100: 400, 1000: 100}  # by k: one hit says less about a query's recall than many do
FEWEST_QUERIES = 50
STANDARD_ERRORS = 2  # how far below the measured recall a rung is placed
TOP = 0.998  # so few queries cannot vouch for more; higher targets get exact search


def calibrate(view: View) -> Calibration:
    count, written, _, _ = view.status
    ids, vectors = view.sample(4 * max(QUERIES.values()))
    chosen = held_out(vectors)
    queries, own_ids = vectors[chosen], np.array(ids, object)[chosen]
    ladders = [
        _climb(view, queries[:size], own_ids[:size], k)
        for k, size in QUERIES.items()
        if k < count and len(queries) >= FEWEST_QUERIES
    ]
    return Calibration(count=max(count, 1), written=written, ladders=ladders)


def _climb(view: View, queries: Floats, own_ids: NDArray[np.object_], k: int) -> Ladder:
    count, _, hasher, _ = view.status
    assert hasher is not None
    kth_nearest = _others(view.trial(queries, k + 1, None), own_ids)[:, -1:]
    rungs: list[Rung] = []
    effort: Effort | None = None
    recall = 0.0
    while recall < TOP and (effort := hasher.next_effort(effort, recall, k, count)):
        # Judged by distance, so that of several equally near items any will do.
        recalls = (_others(view.trial(queries, k + 1, effort), own_ids) <= kth_nearest).mean(axis=1)
        recall = float(recalls.mean())
        # Even a sample with no miss at all leaves room for some: hence the last term.
        bound = recall - STANDARD_ERRORS * float(recalls.std()) / len(recalls) ** 0.5 - 1 / (len(recalls) * k**0.5)
        if not rungs or bound > rungs[-1].recall:
            rungs.append(Rung(recall=bound, reach=effort.reach, margin=effort.margin))
    return Ladder(k=k, rungs=rungs)


def _others(found: Found, own_ids: NDArray[np.object_]) -> NDArray[np.float64]:
    """The distances without that of the query's own item, or without the farthest where it is not among the hits."""
    own = np.array(found.ids, object).reshape(found.distances.shape) == own_ids[:, None]
    return np.sort(np.where(own, np.inf, found.distances), axis=1)[:, :-1]
