"""The steps of a search with a shape, in their order: gather, fuse, boost, group, diversify, and cut a page."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from lshknn import limits
from lshknn.engines.protocol import Ask, Found, Table
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import EVERYTHING, Condition, all_of, negated, one_of
from lshknn.filters.pairs import TIMES, Key
from lshknn.filters.syntax import FieldPath
from lshknn.filters.words import words
from lshknn.ranking.diversity import diversified
from lshknn.ranking.groups import groups_of, leaders
from lshknn.ranking.scores import Boost, boosted, fused
from lshknn.values import Hit, Hits, Item
from lshknn.vectors import Numbers

DEPTH = 200
HITS_A_GROUP = 4  # a first guess


def _few_words(text: str) -> str:
    if len(set(words(text))) > limits.KEYWORDS:
        raise InvalidInput(f"at most {limits.KEYWORDS} words are possible")
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, Mapping) else value


class Shape(BaseModel):
    radius: float | None = Field(None, description="The greatest distance of a hit.")
    offset: int | None = Field(None, ge=0, description="Where this page starts in a ranking that is `depth` deep.")
    depth: int | None = Field(
        None, ge=1, le=limits.K, description=f"How many are paged through or reordered; {DEPTH} by default, or k."
    )
    group_by: FieldPath | None = Field(None, description="At most one hit for each value of this field.")
    diversity: float | None = Field(None, ge=0, le=1, description="How much unlike each other the hits should be.")
    boost: (
        Annotated[list[Boost], Field(max_length=limits.BOOSTS), BeforeValidator(_as_list, list[Boost] | Boost)] | None
    ) = None
    keywords: Annotated[str, Field(max_length=10_000), AfterValidator(_few_words)] | None = Field(
        None, description="Words to look for in the metadata's strings. Items that have them rank higher."
    )

    @property
    def is_shaped(self) -> bool:
        return self.radius is not None or self.group_by is not None or self.is_pooled

    @property
    def is_pooled(self) -> bool:
        return self.offset is not None or bool(self.diversity or self.boost or self.keywords)

    def pool_size(self, k: int) -> int:
        return self.depth or max(DEPTH, k) if self.is_pooled else k

    def check_shape(self, k: int, candidates: int | None) -> None:
        if self.depth and all(option is None for option in (self.offset, self.diversity, self.boost, self.keywords)):
            raise InvalidInput("depth has no meaning without offset, diversity, boost or keywords")
        if self.depth and self.depth < k:
            raise InvalidInput(f"depth ({self.depth}) must be at least k ({k})")
        if candidates and self.is_pooled and candidates < self.pool_size(k):
            raise InvalidInput(f"candidates ({candidates}) must be at least depth ({self.pool_size(k)})")
        if self.diversity and min((self.offset or 0) + k, self.pool_size(k)) > limits.DIVERSE_HITS:
            raise InvalidInput(f"with diversity, offset + k may be at most {limits.DIVERSE_HITS}")
        if self.group_by in TIMES:
            raise InvalidInput(f"group_by takes a field of the metadata, not {self.group_by}")


def shelf(table: Table, query: Numbers, ask: Ask, shape: Shape, left_out: list[Item]) -> list[Hit]:
    """The hits may carry more than was asked for."""
    k, path, size = ask.k, shape.group_by, shape.pool_size(ask.k)
    ids, radius = {item.id for item in left_out}, math.inf if shape.radius is None else shape.radius
    ask = ask._replace(
        metadata=ask.metadata or path is not None or bool(shape.boost),
        vectors=ask.vectors or bool(shape.diversity),
        paged=shape.offset is not None,
    )

    def fetch(count: int, where: Condition | None, search: Callable[[Ask], Found]) -> list[Hit]:
        more = count + len(ids)
        found = search(ask._replace(k=more, where=where, candidates=ask.candidates and max(ask.candidates, more)))
        hits = Hits(found.ids, found.distances, found.metadata, found.vectors)
        return [hit for hit in hits if hit.id not in ids and hit.distance <= radius][:count]

    def nearest(count: int, where: Condition | None) -> list[Hit]:
        return fetch(count, where, lambda ask: table.search(table.settings.form.stack([query]), ask))

    if path is None:
        hits, closed = nearest(size, ask.where), set[Key]()
    else:
        closed = {group for item in left_out for group in groups_of(item.metadata, path)}
        hits = _enough_groups(nearest, ask.where, path, closed, k if shape.offset is None else size, size)
    if shape.keywords:
        terms = list(dict.fromkeys(words(shape.keywords)))
        hits = fused(
            hits, fetch(size, ask.where, lambda ask: table.matching(query, terms, radius, ask)) if terms else []
        )
    if shape.boost:
        hits = boosted(table, hits, shape.boost)
    if path is not None:
        hits = leaders(hits, path, closed)[0]
    start = shape.offset or 0
    end = min(start + k, size)
    if shape.diversity and hits:
        hits = diversified(hits, end, shape.diversity, table.settings.metric)
    return hits[start:end]


def _enough_groups(
    nearest: Callable[[int, Condition | None], list[Hit]],
    where: Condition | None,
    path: str,
    closed: set[Key],
    groups: int,
    size: int,
) -> list[Hit]:
    """At least `size` hits, of so many groups. Further searches filter out the groups in hand, however large."""
    pool: dict[str, Hit] = {}
    count, narrowed = max(size, min(HITS_A_GROUP * groups, limits.K)), where
    while True:
        found = nearest(count, narrowed)
        pool |= {hit.id: hit for hit in found}
        hits = sorted(pool.values(), key=lambda hit: (hit.distance, hit.id))
        first, taken = leaders(hits, path, closed)
        if len(first) >= groups or len(found) < count:
            return hits
        alone = sum(not groups_of(hit.metadata, path) for hit in first)  # these will come again
        count = min(alone + HITS_A_GROUP * (groups - len(first)), limits.K)
        narrowed = all_of([where or EVERYTHING, negated(one_of(path, taken))])
