"""Measure what effort buys what recall, with stored items as queries and exact search as the truth."""

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.protocol import Found, View
from lshknn.hashing.base import held_out
from lshknn.hashing.calibration import Calibration, Ladder, Rung
from lshknn.vectors import Floats

QUERIES = {1: 2000, 10: 1000, 100: 300, 1000: 60}  # by k: one hit says less about a query's recall than many do
FEWEST_QUERIES = 50
STANDARD_ERRORS = 2  # how far below the measured recall a rung is placed
TOP = 0.998  # so few queries cannot vouch for more; higher targets get exact search


def calibrate(view: View) -> Calibration:
    count, written, _, _ = view.status
    ids, vectors = view.sample(4 * max(QUERIES.values()))
    chosen = held_out(vectors)
    queries, own_ids = vectors[chosen], np.array(ids, object)[chosen]
    ladders: list[Ladder] = []
    truth = np.empty((0, max(QUERIES)))
    for k in sorted(QUERIES, reverse=True):  # deepest first, as each exact answer serves every smaller k too
        if k < count and len(queries) >= FEWEST_QUERIES:
            new, used = slice(len(truth), QUERIES[k]), slice(QUERIES[k])
            truth = np.vstack([truth[:, :k], _others(view.trial(queries[new], k + 1, None), own_ids[new])])
            ladders.insert(0, _climb(view, queries[used], own_ids[used], truth))
    return Calibration(count=max(count, 1), written=written, ladders=ladders)


def _climb(view: View, queries: Floats, own_ids: NDArray[np.object_], truth: NDArray[np.float64]) -> Ladder:
    """Raise the effort step by step, each time in the way that has lately bought the most recall for its cost."""
    (count, _, hasher, _), k = view.status, truth.shape[1]
    assert hasher is not None
    rungs: list[Rung] = []
    effort, recall, gains = None, 0.0, dict[str, float]()
    while recall < TOP and (steps := hasher.next_efforts(effort, recall, k, count)):
        way = max(steps, key=lambda name: gains.get(name, 1) / steps[name].cost)
        effort = steps[way].effort
        # Distance decides, so that of several equally near items any will do.
        recalls = (_others(view.trial(queries, k + 1, effort), own_ids) <= truth[:, -1:]).mean(axis=1)
        gain, recall = max(float(recalls.mean()) - recall, 0), float(recalls.mean())
        gains[way] = 0.7 * gain + 0.3 * gains.get(way, 1e-3)  # smoothed, so that one barren step shuts no way out
        # Even a sample with no miss at all leaves room for some: hence the last term.
        bound = recall - STANDARD_ERRORS * float(recalls.std()) / len(recalls) ** 0.5 - 1 / (len(recalls) * k**0.5)
        if not rungs or bound > rungs[-1].recall:
            rungs.append(Rung(recall=bound, reach=effort.reach, margin=effort.margin))
    return Ladder(k=k, rungs=rungs)


def _others(found: Found, own_ids: NDArray[np.object_]) -> NDArray[np.float64]:
    """The distances without that of the query's own item, or without the farthest where it is not among the hits."""
    own = np.array(found.ids, object).reshape(found.distances.shape) == own_ids[:, None]
    return np.sort(np.where(own, np.inf, found.distances), axis=1)[:, :-1]
