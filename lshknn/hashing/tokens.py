"""What the families without cells share. Their candidates are the items that share the most tokens with the query.

Effort. `reach` × k items are reranked. `margin` is unused.
"""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lshknn.forms import Words, mixed
from lshknn.hashing.base import Effort, Entries, Hasher, Prices, Step
from lshknn.vectors import Vectors

MAX_TABLES, MAX_BITS = 256, 24  # so that a table and a bucket of it fit one 32-bit token
SAMPLE = 16_384
VOTES = 5  # that a tenth neighbour should expect: enough that few get none


class TokenHasher(Hasher):
    most_reranked: ClassVar[float] = 1 / 32  # of the items; beyond that, exact search is about as cheap

    @classmethod
    def sample_size(cls, count: int, parameters: Any, prices: Prices) -> int:
        return SAMPLE

    @abstractmethod
    def query_tokens(self, queries: Vectors) -> Words:
        """For each query, a token of each table."""

    def item_tokens(self, vectors: Vectors) -> Words:
        return self.query_tokens(vectors)

    def encode(self, vectors: Vectors) -> Entries:
        tokens = self.item_tokens(vectors)
        return Entries(np.repeat(np.arange(len(vectors)), tokens.shape[1]), tokens.ravel(), None)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        reach = 2 * effort.reach if effort else 1.0
        return {"reach": Step(Effort(reach, 0.0))} if reach * k <= count * self.most_reranked else {}


def tokens_of(buckets: NDArray[np.integer]) -> Words:
    """From vectors × tables."""
    return (buckets.astype(np.int64) | np.arange(buckets.shape[1]) << MAX_BITS).astype(np.uint32)


def buckets_of(bands: Words) -> Words:
    """From vectors × tables × the values that must all agree."""
    hashes = bands[:, :, 0]
    for row in range(1, bands.shape[2]):
        hashes = hashes * np.uint32(0x9E3779B1) + bands[:, :, row]
    return np.asarray(mixed(hashes) >> (32 - MAX_BITS))


def collisions(tokens: Words) -> int:
    """How many ordered pairs of them are equal."""
    sizes = np.unique(tokens, return_counts=True)[1]
    return int(sizes @ (sizes - 1))


def longest_band(signatures: NDArray[np.generic], tables: int, most: int) -> int:
    """The most hash values that a token can join, given single values for a sample: vectors × functions.

    Longer bands make for shorter lists. A pair that agrees on a share p of the values gets tables × p^length votes.
    """
    shares = [np.sort((signatures == one).mean(axis=1))[-11:][0] for one in signatures[:100]]
    share = min(max(float(np.quantile(shares, 0.4)), 1e-3), 0.99)
    return min(most, max(1, math.floor(math.log(VOTES / tables) / math.log(share))))
