"""Operations that search for many vectors alike, and give arrays."""

import math

import numpy as np
from pydantic import Field

from lshknn import limits
from lshknn.engines.protocol import Ask, Engine
from lshknn.errors import InvalidInput
from lshknn.filters.syntax import Where, condition_of
from lshknn.operations.base import Route
from lshknn.operations.replies import NeighborsJson, RangesJson
from lshknn.operations.search import Nearest, Searching, check_radius
from lshknn.ranking.ranges import in_range
from lshknn.values import Neighbors, Ranges
from lshknn.vectors import Matrix


class SearchBatch(Nearest[Neighbors]):
    """Find the ids and distances of the items nearest to each of many vectors, on all cores."""

    route = Route("POST", "/collections/{name}/search/batch", NeighborsJson, slow=True, timed=True)

    vectors: Matrix
    where: Where | None = None
    threads: int | None = Field(None, ge=1, description="The most cores to use.")

    def run(self, engine: Engine, name: str) -> Neighbors:
        table, count, k = engine.open(name), len(self.vectors), self.k
        if count * k > limits.BATCH_HITS:
            raise InvalidInput(f"{count:,} queries × k = {k:,} is over {limits.BATCH_HITS:,} hits: split the batch")
        queries = table.settings.form.check(self.vectors, "vector {}".format)
        ask = Ask(*self._effort(table.settings), threads=self.threads, where=condition_of(self.where))
        found = table.search(queries, ask)
        ids, distances = np.fromiter(found.ids, object, len(found.ids)).reshape(found.distances.shape), found.distances
        if (missing := k - distances.shape[1]) > 0:
            ids = np.hstack([ids, np.full((count, missing), None)])
            distances = np.hstack([distances, np.full((count, missing), math.inf)])
        return Neighbors(ids, distances)


class RangeSearch(Searching[Ranges]):
    """Find all items within a distance of each of many vectors, however many those are."""

    route = Route("POST", "/collections/{name}/search/range", RangesJson, slow=True, timed=True)

    vectors: Matrix
    radius: float = Field(description="The greatest distance of a hit.")
    where: Where | None = None
    threads: int | None = Field(None, ge=1, description="The most cores to use.")

    def run(self, engine: Engine, name: str) -> Ranges:
        table = engine.open(name)
        check_radius(self.radius, table.settings)
        queries = table.settings.form.check(self.vectors, "vector {}".format)
        ask = Ask(1, self._recall(table.settings), threads=self.threads, where=condition_of(self.where))
        return in_range(table, queries, self.radius, ask)
