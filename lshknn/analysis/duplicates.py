"""Groups in which every item is within a radius of another: the connected parts of the graph of such pairs."""

import hashlib
import itertools
from collections import defaultdict

import numpy as np

from lshknn.engines.protocol import Ask, Table
from lshknn.hashing.base import Indices
from lshknn.ranking.ranges import pairs_in_range


def duplicates(table: Table, radius: float, ask: Ask) -> list[list[str]]:
    """The largest group first, each in order of id."""
    groups, searched = _Groups(), set[bytes]()
    for ids, vectors in table.vectors(ask.where):
        # A search finds all copies of its vector, so they need none of their own. Under `dot` it may not.
        fresh = []
        for i, row in enumerate(vectors):
            digest = hashlib.blake2b(row, digest_size=16).digest()
            if digest not in searched or table.settings.metric == "dot":
                searched.add(digest)
                fresh.append(i)
        owners = groups.numbers([ids[i] for i in fresh])
        for pairs in pairs_in_range(table, vectors[fresh], radius, ask):
            groups.join(np.array([owners[pairs.queries], groups.numbers(pairs.ids)]))
    return sorted(map(sorted, groups.members()), key=lambda group: (-len(group), group[0]))


class _Groups:
    """Union-find, for many pairs at a time."""

    def __init__(self) -> None:
        self._numbers = defaultdict[str, int](itertools.count().__next__)
        self._parents = np.empty(0, np.intp)  # each at most its own number

    def numbers(self, ids: list[str]) -> Indices:
        numbers = np.fromiter(map(self._numbers.__getitem__, ids), np.intp, len(ids))
        if len(self._numbers) > len(self._parents):
            self._parents = np.r_[self._parents, np.arange(len(self._parents), 2 * len(self._numbers))]
        return numbers

    def join(self, ends: Indices) -> None:
        """2 × pairs."""
        while (ends := self._roots(ends)).size:
            ends = ends[:, ends[0] != ends[1]]
            np.minimum.at(self._parents, ends.max(axis=0), ends.min(axis=0))

    def members(self) -> list[list[str]]:
        groups = defaultdict[int, list[str]](list)
        for id, root in zip(self._numbers, self._roots(np.arange(len(self._numbers))).tolist(), strict=True):
            groups[root].append(id)
        return [group for group in groups.values() if len(group) > 1]

    def _roots(self, numbers: Indices) -> Indices:
        parents = self._parents
        while ((further := parents[parents[numbers]]) != parents[numbers]).any():
            parents[numbers] = further  # which also shortens the way for the next time
        return parents[numbers]
