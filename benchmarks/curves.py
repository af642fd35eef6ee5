"""Recall against speed: measure the points of a curve, and read a speed off it."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

K, LEVEL = 10, 0.95
ENOUGH = 0.993  # a sweep ends at this recall


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


@dataclass
class Point:
    run: Callable  # answers all the queries
    recall: float
    seconds: float

    def retime(self):
        self.seconds = min(self.seconds, timed(self.run)[1])


def sweep(runs: Iterable[Callable], data) -> list[Point]:
    """Measure runs of rising effort, and keep those that no other beats by much in both recall and speed."""
    points = []
    for run in runs:
        found, seconds = timed(run)
        points.append(Point(run, data.recall(found), seconds))
        points[-1].retime()
        if points[-1].recall >= ENOUGH:
            break
    return [p for p in points if not any(o.recall > p.recall and o.seconds < p.seconds / 1.15 for o in points)]


def front(curve):
    """The (recall, speed) pairs that no other beats in both, in rising order of recall."""
    best = []
    for recall, speed in sorted(map(tuple, curve), reverse=True):
        if not best or speed > best[-1][1]:
            best.append((recall, speed))
    return best[::-1]


def speed_at(curve, level=LEVEL) -> float:
    """Interpolate log speed over log miss rate. A curve that ends below the level is credited with its last speed."""
    recalls, speeds = np.array(front(curve)).T
    return math.exp(np.interp(-math.log(1.0001 - level), -np.log(1.0001 - recalls), np.log(speeds)))
