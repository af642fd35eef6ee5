"""Operations that go through all items, or all that match a filter."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lshknn import limits, values
from lshknn.analysis.clusters import cluster
from lshknn.analysis.duplicates import duplicates
from lshknn.analysis.maps import FEWEST, map_of
from lshknn.engines.protocol import Ask, Engine
from lshknn.errors import InvalidInput
from lshknn.filters.pairs import TIMES
from lshknn.filters.syntax import FieldPath, Where, condition_of
from lshknn.hashing.base import chunks
from lshknn.names import Id
from lshknn.operations.base import Operation, Route
from lshknn.operations.search import Nearest, Searching, check_radius
from lshknn.operations.writes import Update
from lshknn.vectors import as_vectors

PAGE_HITS = 200_000


def _is_in_metadata(path: str) -> str:
    if path in TIMES:
        raise InvalidInput(f"expected a field of the metadata, not {path}")
    return path


MetadataPath = Annotated[FieldPath, AfterValidator(_is_in_metadata)]


@dataclass
class Clusters:
    clusters: list[values.Cluster]


@dataclass
class Groups:
    groups: list[list[str]]


@dataclass
class NeighborsPage:
    """For each of `ids`, a row of the next two."""

    ids: list[str]
    neighbors: list[list[str]]
    distances: list[list[float]]
    cursor: str | None  # these two as in a page of a scan
    collection: str


class Cluster(Operation[Clusters]):
    """Divide the items into groups by k-means. There may be fewer than `count`, if many items are the same."""

    route = Route("POST", "/collections/{name}/cluster", Clusters, slow=True)

    count: int = Field(ge=1, le=limits.GROUPS)
    typical: int = Field(5, ge=0, le=100, description="How many ids to give for each.")
    where: Where | None = None

    def run(self, engine: Engine, name: str) -> Clusters:
        return Clusters(cluster(engine.open(name), condition_of(self.where), self.count, self.typical)[0])


class WriteClusters(Cluster):
    """Divide the items into groups by k-means, and write each item's number to a field of its metadata."""

    route = Route("POST", "/collections/{name}/cluster/write", Clusters, writes=True, slow=True)

    field: MetadataPath

    def run(self, engine: Engine, name: str) -> Clusters:
        table, keys = engine.open(name), self.field.split(".")[::-1]
        clusters, ids, numbers = cluster(table, condition_of(self.where), self.count, self.typical)
        patches: list[Any] = [functools.reduce(lambda inner, key: {key: inner}, keys, c.number) for c in clusters]  # type: ignore[arg-type,return-value]
        for part in chunks(len(ids), 1, 5000):
            Update.parse({"ids": ids[part], "patches": [patches[n] for n in numbers[part]]}).run(engine, table.name)
        return Clusters(clusters)


class Duplicates(Searching[Groups]):
    """Find the groups in which each item is within a radius of another."""

    route = Route("POST", "/collections/{name}/duplicates", Groups, slow=True)

    radius: float
    where: Where | None = None

    def run(self, engine: Engine, name: str) -> Groups:
        table = engine.open(name)
        check_radius(self.radius, table.settings)
        ask = Ask(1, self._recall(table.settings), where=condition_of(self.where))
        return Groups(duplicates(table, self.radius, ask))


class Neighbors(Nearest[NeighborsPage]):
    """Find the k nearest others of every item, a page at a time, in order of id."""

    route = Route("POST", "/collections/{name}/neighbors", NeighborsPage, slow=True)

    cursor: Id | None = Field(None, description="From the page before.")
    where: Where | None = Field(None, description="For the items and their neighbours alike.")

    def run(self, engine: Engine, name: str) -> NeighborsPage:
        table, where, k = engine.open(name), condition_of(self.where), self.k
        _, recall, candidates, nprobe = self._effort(table.settings)
        size = min(2048, PAGE_HITS // k)
        items = table.scan(self.cursor, size + 1, where)
        page = NeighborsPage([], [], [], items[size - 1].id if len(items) > size else None, table.name)
        queries = table.settings.form.check(as_vectors([item.vector for item in items[:size]]), str)
        # An item finds itself, which is no merit: the others must meet the target by themselves.
        ask = Ask(k + 1, 1 - (1 - recall) * k / (k + 1), candidates and candidates + 1, nprobe, where=where)
        found = table.search(queries, ask)
        for i, (item, distances) in enumerate(zip(items, found.distances.tolist(), strict=False)):
            ids = found.ids[i * len(distances) : (i + 1) * len(distances)]
            if item.id in ids:
                del distances[own := ids.index(item.id)], ids[own]
            page.ids.append(item.id)
            page.neighbors.append(ids[:k])
            page.distances.append(distances[:k])
        return page


class Map(Operation[values.Map]):
    """Lay the items, or a sample of them, out on a plane with UMAP. It takes ten seconds or more."""

    route = Route("POST", "/collections/{name}/map", values.Map, slow=True)

    color: MetadataPath | None = Field(None, description="Label each item with its value of this field.")
    clusters: int | None = Field(None, ge=1, le=limits.GROUPS, description="Or else with one of so many clusters.")
    where: Where | None = None
    sample: int = Field(10_000, ge=FEWEST, le=limits.MAPPED, description="The most items to show.")

    def run(self, engine: Engine, name: str) -> values.Map:
        if self.color is not None and self.clusters:
            raise InvalidInput("give only one of color and clusters")
        return map_of(engine.open(name), condition_of(self.where), self.sample, self.color, self.clusters)
