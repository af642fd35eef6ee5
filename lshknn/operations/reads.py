"""Operations that read items without searching."""

from dataclasses import dataclass

from pydantic import Field

from lshknn import limits
from lshknn.engines.protocol import Engine
from lshknn.filters.syntax import Where, condition_of
from lshknn.names import Id, Ids
from lshknn.operations.base import Operation, Route
from lshknn.values import Item


@dataclass
class Items:
    items: list[Item]


@dataclass
class Page:
    items: list[Item]
    cursor: str | None  # None on the last page
    collection: str  # to ask for the next page, as an alias may move meanwhile


@dataclass
class Counted:
    count: int


class Get(Operation[Items]):
    """Read items by id, each once, in the order asked for. Unknown ids are left out."""

    route = Route("POST", "/collections/{name}/get", Items)

    ids: Ids

    def run(self, engine: Engine, name: str) -> Items:
        return Items(engine.open(name).get(list(dict.fromkeys(self.ids))))


class Count(Operation[Counted]):
    """Count the items, or those that match a filter."""

    route = Route("POST", "/collections/{name}/count", Counted)

    where: Where | None = None

    def run(self, engine: Engine, name: str) -> Counted:
        return Counted(engine.open(name).count(condition_of(self.where)))


class Scan(Operation[Page]):
    """Read all items, a page at a time, in order of id. An item that exists throughout is seen exactly once."""

    route = Route("POST", "/collections/{name}/scan", Page)

    cursor: Id | None = Field(None, description="From the page before.")
    limit: int = Field(1000, ge=1, le=limits.PAGE)
    where: Where | None = None

    def run(self, engine: Engine, name: str) -> Page:
        items = (table := engine.open(name)).scan(self.cursor, self.limit + 1, condition_of(self.where))
        return Page(items[: self.limit], items[self.limit - 1].id if len(items) > self.limit else None, table.name)
