"""Measure what effort buys what recall, with stored items as queries and exact search as the truth."""

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.protocol import Sample, View
from lshknn.hashing.base import Effort, held_out
from lshknn.hashing.calibration import Calibration, Ladder, Rung

# By k. One hit says less about a query's recall than many do.
QUERIES = {1: 2000, 3: 1000, 10: 1000, 30: 400, 100: 250, 300: 100, 1000: 50}
FEWEST_QUERIES = 50
STANDARD_ERRORS = 3  # how far below the measured recall a rung is placed
TOP = 0.998  # so few queries cannot vouch for more; higher targets get exact search


def calibrate(view: View) -> Calibration:
    count, written, _, _ = view.status
    sample = view.sample(4 * max(QUERIES.values()))
    queries = sample.part(held_out(sample.vectors))
    ladders: list[Ladder] = []
    truth = np.empty((0, max(QUERIES)))
    for k in sorted(QUERIES, reverse=True):  # deepest first, as each exact answer serves every smaller k too
        # A k with no ladder gets exact search, which is as fast where k is much of the collection.
        if 8 * k < count and len(queries.keys) >= FEWEST_QUERIES:
            truth = np.vstack([truth[:, :k], view.trial(queries.part(slice(len(truth), QUERIES[k])), k, None)])
            ladders.insert(0, _climb(view, queries.part(slice(len(truth))), truth))
    return Calibration(count=max(count, 1), written=written, ladders=ladders)


def recalls(view: View, queries: Sample, effort: Effort, truth: NDArray[np.float64]) -> NDArray[np.float64]:
    """The recall of each query. Distance decides, so that of several equally near items any will do."""
    return np.asarray((view.trial(queries, truth.shape[1], effort) <= truth[:, -1:]).mean(axis=1))


def _climb(view: View, queries: Sample, truth: NDArray[np.float64]) -> Ladder:
    """Raise the effort step by step, each time in the way that has lately bought the most recall for its cost."""
    k = truth.shape[1]
    rungs: list[Rung] = []
    effort, recall, gains = None, 0.0, dict[str, float]()
    while recall < TOP and (steps := view.next_efforts(effort, recall, k)):
        way = max(steps, key=lambda name: gains.get(name, 1) / steps[name].cost)
        effort = steps[way].effort
        found = recalls(view, queries, effort, truth)
        gain, recall = max(float(found.mean()) - recall, 0), float(found.mean())
        gains[way] = 0.7 * gain + 0.3 * gains.get(way, 1e-3)  # smoothed, so that one barren step shuts no way out
        # Even a sample with no miss at all leaves room for some: hence the last term.
        bound = recall - STANDARD_ERRORS * float(found.std()) / len(found) ** 0.5 - 1 / (len(found) * k**0.5)
        if not rungs or bound > rungs[-1].recall:
            rungs.append(Rung(recall=bound, reach=effort.reach, margin=effort.margin))
    return Ladder(k=k, rungs=rungs)
