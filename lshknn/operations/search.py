"""Operations that search for one query, or a few."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from lshknn import limits
from lshknn import metadata as meta
from lshknn.embedders import Embedders
from lshknn.embedders.base import Medium
from lshknn.engines.protocol import Ask, Engine, Shortcut, Table, WouldBlock, no_item
from lshknn.errors import Error, InvalidInput
from lshknn.filters.conditions import EVERYTHING, Condition
from lshknn.filters.syntax import FieldPath, Where, condition_of
from lshknn.hashing.probing import MAX_CELLS
from lshknn.images import Image
from lshknn.names import Id
from lshknn.operations.base import Operation, Reply, Route
from lshknn.operations.media import Text, vectors_of
from lshknn.operations.replies import HitsJson, ManyJson
from lshknn.ranking.shelf import Shape, shelf
from lshknn.ranking.taste import Example, Examples, Taste, taste
from lshknn.threads import in_parallel
from lshknn.values import Explanation, Hits, Settings
from lshknn.vectors import Vector

HURRIED_HITS, HURRIED_FLOATS = 200, 20_000  # past these, making the reply takes too long for an event loop


class Searching(Operation[Reply]):
    recall: float | None = Field(None, gt=0, le=1, description="The recall target; by default, the collection's.")
    exact: bool = Field(False, description="Find the true answer, by comparing with every item.")

    def _recall(self, settings: Settings, fixed: str | None = None) -> float:
        if (self.recall is not None) + self.exact + bool(fixed) > 1:
            raise InvalidInput(f"give only one of recall, exact and {fixed or 'candidates'}")
        return 1.0 if self.exact else self.recall or settings.recall


class Nearest(Searching[Reply]):
    k: int = Field(10, ge=1, le=limits.K, description="How many hits a query gets.")
    candidates: int | None = Field(None, ge=1, le=limits.K, description="Rerank exactly this many items.")
    nprobe: int | None = Field(None, ge=1, le=MAX_CELLS, description="For `ivf` and `ivfpq`: the cells to probe.")

    def _effort(self, settings: Settings) -> tuple[int, float, int | None, int | None]:
        """The first members of an Ask."""
        recall = self._recall(settings, "nprobe" if self.nprobe else "candidates" if self.candidates else None)
        if self.candidates and self.candidates < self.k:
            raise InvalidInput(f"candidates ({self.candidates}) must be at least k ({self.k})")
        return self.k, recall, self.candidates, self.nprobe


def check_radius(radius: float | None, settings: Settings) -> None:
    if radius is not None and radius < 0 and settings.metric != "dot":
        raise InvalidInput(f"radius: it is a distance, and under {settings.metric} none is below 0")


Fields = Annotated[
    list[FieldPath],
    Field(max_length=limits.FILTER_CONDITIONS),
    BeforeValidator(lambda v: [v] if isinstance(v, str) else v, list[FieldPath] | FieldPath),
]


class Search(Nearest[Hits], Shape):
    """Find the items nearest to a vector, a text, an image, a stored item, or a blend. Those items are left out."""

    route = Route("POST", "/collections/{name}/search", HitsJson, timed=True)

    vector: Vector | None = None
    id: Id | None = None
    text: Text | None = None
    image: Image | None = None
    like: Examples | None = Field(None, description="Ids or vectors to be near. `vector` or `id` counts as one more.")
    unlike: Examples | None = Field(None, description="Ids or vectors to move away from.")
    where: Where | None = None
    include: tuple[Literal["metadata", "vector"], ...] = Field(("metadata",), description="What hits carry.")
    fields: Fields | None = Field(None, description="Only these fields of the metadata.")
    explain: bool = False

    @property
    def _is_plain(self) -> bool:
        """The engine's answer is the whole reply."""
        return not (self._is_unusual or self.explain or self.is_shaped) and self.fields is None

    @property
    def _is_unusual(self) -> bool:
        """The query may be unlike any item: a few words are unlike a description, and a snapshot unlike a packshot."""
        return bool(self.like or self.unlike or self.text) or self.image is not None

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        if self.text is None and self.image is None:
            return self, name
        if sum(query is not None for query in (self.vector, self.id, self.text, self.image)) > 1:
            raise InvalidInput("give only one of vector, id, text and image")
        table = engine.open(name)
        medium: Medium = "image" if self.text is None else "text"
        (vector,) = vectors_of(table, embedders, medium, [self.text or self.image], True, lambda _: f"the {medium}")
        return self.model_copy(update={"vector": vector}), table.name

    def shortcut(self, engine: Engine, name: str, hurried: bool = False) -> Shortcut | None:
        """A faster way to repeat this search with other vectors and filters, if there is one."""
        if self.vector is None or "vector" in self.include or not self._is_plain:
            return None
        table = engine.open(name, hurried)
        ask = self._ask(table.settings, hurried)
        repeat = table.shortcut(ask._replace(where=EVERYTHING if self.where else None))  # it gets a filter each time

        def through_alias(vector: Any, where: Condition | None) -> Hits | None:
            try:
                is_unmoved = engine.open(name, hurried) is table
            except (WouldBlock, Error):
                return None
            return repeat(vector, where) if is_unmoved else None

        return repeat if name == table.name else through_alias

    def run(self, engine: Engine, name: str, hurried: bool = False) -> Hits:
        """A hurried search takes about a millisecond at most, or else raises WouldBlock."""
        if hurried and not self._is_plain:
            raise WouldBlock
        table = engine.open(name, hurried)
        settings = table.settings
        ask = self._ask(settings, hurried)
        if not self._is_plain:
            return self._shelf(engine, name, table, ask)
        if hurried and (
            (ask.candidates or ask.k) > HURRIED_HITS
            or ask.vectors * ask.k * min(settings.dim, limits.DIM) > HURRIED_FLOATS
        ):
            raise WouldBlock
        if self.vector is not None:
            found = table.search(settings.form.check(self.vector[None], lambda _: "the vector"), ask)
        elif not (found := table.search_near(str(self.id), ask)):  # type: ignore[assignment]
            raise no_item(self.id, name)
        return Hits(found.ids, found.distances, found.metadata, found.vectors)

    def _ask(self, settings: Settings, hurried: bool) -> Ask:
        given, include = (self.vector is not None) + (self.id is not None), self.include
        if given > 1 or not (given or self.like):
            raise InvalidInput(
                "give one of vector, id, text and image, or some items in like"
                + "; unlike needs one" * bool(self.unlike)
            )
        if self.fields is not None and "metadata" not in include:
            raise InvalidInput('fields has no meaning unless include has "metadata"')
        self.check_shape(self.k, self.candidates)
        check_radius(self.radius, settings)
        where = condition_of(self.where)
        return Ask(*self._effort(settings), "metadata" in include, "vector" in include, 1, hurried, where)

    def _shelf(self, engine: Engine, name: str, table: Table, ask: Ask) -> Hits:
        start, explanation = time.perf_counter(), Explanation() if self.explain else None
        query, left_out, missing = self._query(engine, name, table)
        ask = ask._replace(unusual=self._is_unusual, explanation=explanation)
        found = shelf(table, query, ask, self, left_out)
        metadata = [hit.metadata if self.fields is None else meta.trimmed(hit.metadata, self.fields) for hit in found]
        hits = Hits(
            [hit.id for hit in found],
            [hit.distance for hit in found],
            metadata if ask.metadata else None,
            [hit.vector for hit in found] if ask.vectors else None,
            [hit.score for hit in found] if found and found[0].score is not None else None,
        )
        hits.missing, hits.explain = missing or hits.missing, explanation
        if explanation:
            explanation.took_ms = 1000 * (time.perf_counter() - start)
        return hits

    def _query(self, engine: Engine, name: str, table: Table) -> Taste:
        settings, like, items = table.settings, self.like or [], []
        if self.id is not None and not (items := table.get([self.id])):
            raise no_item(self.id, name)
        if (vector := items[0].vector if items else self.vector) is not None:
            row = settings.form.check_one(vector)
            if not (like or self.unlike):
                return Taste(row, items, [])
            like = [*like, Example(vector=vector)]
        query, own_items, missing = taste(engine, table, like, self.unlike or [])
        return Taste(query, items + own_items, missing)


class SearchMany(Operation[list[Hits]]):
    """Do several searches of any kind in one call. If one fails, the call does."""

    route = Route("POST", "/collections/{name}/search/many", ManyJson, timed=True)

    queries: list[Search] = Field(max_length=limits.SEARCHES)

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        name = engine.open(name).name
        queries = self._each(lambda query: query.embedded(engine, name, embedders)[0], 1)
        return self.model_copy(update={"queries": queries}), name

    def run(self, engine: Engine, name: str) -> list[Hits]:
        def answer(query: Search) -> Hits:
            shortcut = query.shortcut(engine, name)
            return (shortcut and shortcut(query.vector, condition_of(query.where))) or query.run(engine, name)

        return self._each(answer, engine.open(name).searches_at_once)

    def _each(self, work: Callable[[Search], Reply], workers: int) -> list[Reply]:
        def one(i: int) -> Reply:
            try:
                return work(self.queries[i])
            except Error as error:
                raise type(error)(f"queries[{i}]: {error}") from None

        return in_parallel(one, range(len(self.queries)), workers)


class EsQuery(Nearest[dict[str, Any]]):
    """Write a search as the body of a cluster's own `_search` request, to be combined with other clauses."""

    route = Route("POST", "/collections/{name}/es_query", dict[str, Any])

    vector: Vector

    def run(self, engine: Engine, name: str) -> dict[str, Any]:
        table = engine.open(name)
        query = table.settings.form.check_one(self.vector)
        return table.request(query, Ask(*self._effort(table.settings)))
