"""Measure what effort buys what recall, with stored items and the user's own queries, against exact search."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.protocol import Sample, View
from lshknn.hashing.base import Effort, chunks, held_out
from lshknn.hashing.calibration import Calibration, Ladder, Mark, Recipe, Rung
from lshknn.progress import report
from lshknn.tuning import drift

# By k. One hit says less about a query's recall than many do.
QUERIES = {1: 2000, 3: 1000, 10: 1000, 30: 400, 100: 250, 300: 100, 1000: 50}
FEWEST_QUERIES, MOST_QUERIES = 50, max(QUERIES.values())
STANDARD_ERRORS = 3  # how far below the measured recall a rung is placed
TOP = 0.998  # so few queries cannot vouch for more; higher targets get exact search
# Unless a step displaces candidates, it seldom loses a hit. So a query that has all is tried only every so many steps.
RETRIAL = 4


class Exam(NamedTuple):
    """Queries of one kind, and the distances of the true nearest for the first so many."""

    queries: Sample
    truth: NDArray[np.float64]

    def deepened(self, view: View, k: int, pause: Callable[[], None]) -> "Exam":
        """For a smaller k, which takes more queries."""
        rest, truths = self.queries.part(slice(len(self.truth), QUERIES[k])), [self.truth[:, :k]]
        for part in chunks(len(rest.vectors), min(view.status.items, 1 << 20), 1 << 28):
            pause()
            truths.append(view.trial(rest.part(part), k, None))
        return Exam(self.queries, np.vstack(truths))


def calibrate(view: View, recipe: Recipe) -> Calibration:
    count, written, hasher, *_ = view.status
    assert hasher
    sample, own = view.sample(drift.SAMPLE), view.queries()
    kinds = [sample.part(held_out(sample.vectors)), *([] if own is None else [Sample.of(own)])]
    exams = [Exam(queries, np.empty((0, max(QUERIES)))) for queries in kinds]
    ladders: list[Ladder] = []

    def pause() -> None:
        report("calibrating", len(ladders) / len(QUERIES))

    for k in sorted(QUERIES, reverse=True):  # deepest first, as each exact answer serves every smaller k too
        # A k with no ladder gets exact search, which is as fast where k is much of the collection.
        if 8 * k < count and len(kinds[0].vectors) >= FEWEST_QUERIES and view.next_efforts(None, 0, k):
            exams = [exam.deepened(view, k, pause) for exam in exams]
            ladders.insert(0, _climb(view, exams, k, pause))
    fitness = drift.fitness(hasher, sample.vectors)
    return Calibration(
        count=max(count, 1),
        written=written,
        ladders=ladders,
        queries=0 if own is None else len(own),
        checked=Mark(count=count, written=written),
        giant=giant_length(view),
        drift=drift.drift(recipe.baseline, fitness),
        recipe=recipe.model_copy(update={"baseline": recipe.baseline or fitness}),
    )


def giant_length(view: View) -> float | None:
    """Beyond the tenth longest, so that items like the rest rarely pass it, and a few outliers do not raise it."""
    if not view.status.hasher or view.status.hasher.metric != "dot" or not len(lengths := view.lengths()):
        return None
    return 1.1 * float(np.sort(lengths)[-10:][0])


def recalls(view: View, queries: Sample, effort: Effort, truth: NDArray[np.float64]) -> NDArray[np.float64]:
    """The recall of each query. Distance decides, so that of several equally near items any will do."""
    return np.asarray((view.trial(queries, truth.shape[1], effort) <= truth[:, -1:]).mean(axis=1))


def _climb(view: View, exams: list[Exam], k: int, pause: Callable[[], None]) -> Ladder:
    """Raise the effort step by step, each time in the way that has lately bought the most recall for its cost.

    The hardest kind of query counts, so a search by id meets the target as well as one of the user's own kind.
    """
    rungs: list[Rung] = []
    effort, recall, gains = None, 0.0, dict[str, float]()
    results, turns = [np.zeros(len(exam.truth)) for exam in exams], itertools.cycle(range(RETRIAL))
    while recall < TOP and (steps := view.next_efforts(effort, recall, k)):
        pause()
        way = max(steps, key=lambda name: gains.get(name, 1) / steps[name].cost)
        effort, turn = steps[way].effort, next(turns)
        for found, (queries, truth) in zip(results, exams, strict=True):
            is_their_turn = (np.arange(len(found)) % RETRIAL == turn) | steps[way].displaces
            if len(due := np.flatnonzero((found < 1) | is_their_turn)):
                found[due] = recalls(view, queries.part(due), effort, truth[due])
        reached = min(float(found.mean()) for found in results)
        gain, recall = max(reached - recall, 0), reached
        gains[way] = 0.7 * gain + 0.3 * gains.get(way, 1e-3)  # smoothed, so that one barren step shuts no way out
        if (bound := min(_at_least(found, k) for found in results)) > (rungs[-1].recall if rungs else -np.inf):
            rungs.append(Rung(recall=bound, reach=effort.reach, margin=effort.margin))
    return Ladder(k=k, rungs=rungs)


def _at_least(found: NDArray[np.float64], k: int) -> float:
    # Even a sample with no miss at all leaves room for some: hence the last term.
    return float(found.mean() - STANDARD_ERRORS * found.std() / len(found) ** 0.5 - 1 / (len(found) * k**0.5))
