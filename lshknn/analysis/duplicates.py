"""Groups in which every item is within a radius of another: the connected parts of the graph of such pairs."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lshknn.engines.protocol import Ask, Table
from lshknn.hashing.base import Indices, chunks
from lshknn.ranking.ranges import pairs_in_range
from lshknn.vectors import Vectors

BATCH = 512  # searches, between two chances to settle a clump


def duplicates(table: Table, radius: float, ask: Ask) -> list[list[str]]:
    """The largest group first, each in order of id.

    The pairs in a clump are as many as its size squared. So each time that pairs have cost as much as a look at all
    items would, one such look settles the clump of the most crowded item. At worst that doubles the work.
    """
    groups, settled, count, work = _Groups(), set[str](), table.count(ask.where), 0
    for ids, vectors in _unsettled(table, ask, settled):
        owners, others = groups.numbers(ids), np.full(len(ids), -1)
        for pairs in pairs_in_range(table, vectors, radius, ask):
            groups.join(np.array([owners[pairs.queries], groups.numbers(pairs.ids)]))
            others += np.bincount(pairs.queries, minlength=len(ids))
        work += others.sum()
        if work > count and table.settings.metric != "dot":
            crowded, work = others.argmax(), 0
            settled.update(_enclosed(table, groups, owners[crowded], vectors[[crowded]], radius, ask))
    return sorted(map(sorted, groups.members()), key=lambda group: (-len(group), group[0]))


def _unsettled(table: Table, ask: Ask, settled: set[str]) -> Iterator[tuple[list[str], Vectors]]:
    """The items to search from. A search finds all copies of its vector, so they need none. Under `dot` it may not."""
    searched = set[bytes]()
    for ids, vectors in table.vectors(ask.where):
        for part in chunks(len(ids), 1, BATCH):
            fresh = []
            for i in range(len(ids))[part]:
                digest = hashlib.blake2b(vectors[i], digest_size=16).digest()
                if ids[i] not in settled and (digest not in searched or table.settings.metric == "dot"):
                    searched.add(digest)
                    fresh.append(i)
            if fresh:
                yield [ids[i] for i in fresh], vectors[fresh]


def _enclosed(table: Table, groups: "_Groups", owner: int, vector: Vectors, radius: float, ask: Ask) -> list[str]:
    """The ids around an item whose own searches, by the triangle inequality, could find nothing outside its group."""
    power = 2 if table.settings.metric == "cosine" else 1  # of cosine distances, it is the roots that obey it
    reach, ids, found = 2**power * radius, list[str](), [np.empty(0)]
    for pairs in table.within(vector, reach, ask):
        ids += pairs.ids
        found.append(pairs.distances.clip(0))
    distances = np.concatenate(found)
    gap = distances[groups.roots(groups.numbers(ids)) != groups.roots(np.array([owner]))].min(initial=reach)
    farthest = (distances ** (1 / power) + radius ** (1 / power)) ** power
    return list(itertools.compress(ids, farthest * (1 + 1e-9) < gap))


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
        while (ends := self.roots(ends)).size:
            ends = ends[:, ends[0] != ends[1]]
            np.minimum.at(self._parents, ends.max(axis=0), ends.min(axis=0))

    def members(self) -> list[list[str]]:
        groups = defaultdict[int, list[str]](list)
        for id, root in zip(self._numbers, self.roots(np.arange(len(self._numbers))).tolist(), strict=True):
            groups[root].append(id)
        return [group for group in groups.values() if len(group) > 1]

    def roots(self, numbers: Indices) -> Indices:
        parents = self._parents
        while ((further := parents[parents[numbers]]) != parents[numbers]).any():
            parents[numbers] = further  # which also shortens the way for the next time
        return parents[numbers]
