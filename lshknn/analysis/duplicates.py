"""Groups in which every item is within a radius of another: the connected parts of the graph of such pairs."""

import hashlib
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
        for pairs in pairs_in_range(table, vectors[fresh], radius, ask):
            owners = [ids[fresh[i]] for i in pairs.queries.tolist()]
            groups.join([pair for pair in zip(owners, pairs.ids, strict=True) if pair[0] != pair[1]])
    return sorted(map(sorted, groups.members()), key=lambda group: (-len(group), group[0]))


class _Groups:
    """Union-find, for many pairs at a time. It knows only the ids that have been in a pair."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parents = np.empty(0, np.intp)  # each at most its own number

    def join(self, pairs: list[tuple[str, str]]) -> None:
        numbers = self._numbers
        ends = np.array([numbers.setdefault(id, len(numbers)) for pair in pairs for id in pair], np.intp).reshape(-1, 2)
        if len(numbers) > len(self._parents):
            self._parents = np.r_[self._parents, np.arange(len(self._parents), 2 * len(numbers))]
        while len(ends := self._roots(ends)):
            ends = ends[ends[:, 0] != ends[:, 1]]
            np.minimum.at(self._parents, ends.max(axis=1), ends.min(axis=1))

    def members(self) -> list[list[str]]:
        groups = defaultdict[int, list[str]](list)
        for id, root in zip(self._numbers, self._roots(np.arange(len(self._numbers))).tolist(), strict=True):
            groups[root].append(id)
        return list(groups.values())

    def _roots(self, numbers: Indices) -> Indices:
        parents = self._parents
        while ((further := parents[parents[numbers]]) != parents[numbers]).any():
            parents[numbers] = further  # which also shortens the way for the next time
        return parents[numbers]
