"""Recall against speed: a curve is a list of such pairs, from which a speed is read."""

import math
import time

import numpy as np

K, LEVEL = 10, 0.95


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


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
