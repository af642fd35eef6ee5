"""How much worse hash functions suit the items than they did at first."""

import math

import numpy as np

from lshknn.hashing.base import Hasher, held_out
from lshknn.hashing.calibration import Fitness
from lshknn.hashing.tokens import collisions
from lshknn.vectors import Vectors

SAMPLE, FEWEST = 8192, 200  # a quarter of the sample is held out, and only that counts


def fitness(hasher: Hasher, sample: Vectors) -> Fitness | None:
    """None if the sample is too small to tell."""
    if len(sample) < FEWEST or len(unseen := sample[:SAMPLE][held_out(sample[:SAMPLE])]) < FEWEST:
        return None
    _, tokens, sketches = hasher.encode(unseen)
    # Of the logarithms, so that a few outliers do not rule.
    error = np.log(1e-6 + sketches.norms + sketches.tails.astype(np.float64) ** 2).mean() if sketches else 0.0
    return Fitness(pairs=len(unseen) * (len(unseen) - 1), collisions=collisions(tokens), log_error=float(error))


def drift(then: Fitness | None, now: Fitness | None) -> float:
    """About the share by which a search's work has grown: 0 for none, 1 for double.

    Items that crowd into a few tokens lengthen the scan. Items far from their centroids lengthen the rerank.
    """
    if not (then and now):
        return 0.0
    # Counts are off by about their root, so each is taken at the end of its range that speaks against drift.
    least = (now.collisions - 3 * math.sqrt(now.collisions)) / now.pairs
    most = (then.collisions + 3 * math.sqrt(then.collisions) + 9) / then.pairs
    return max(least / most, math.exp(min(2 * (now.log_error - then.log_error), 10)), 1) - 1
