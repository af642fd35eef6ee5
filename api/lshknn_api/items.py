"""The routes that address one item by its id in the path."""

from typing import Any

from starlette.convertors import PathConvertor, register_url_convertor

from lshknn.engines.protocol import Engine, no_item
from lshknn.names import Id
from lshknn.operations.base import Operation, Reply, Route
from lshknn.operations.writes import Delete, Update
from lshknn.values import Item, Written

PATH = "/collections/{name}/items/{id}"


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"  # an id may hold slashes and line breaks


register_url_convertor("any_text", _AnyText())


class OneItem(Operation[Reply]):
    id: Id

    def _write(self, write: Update | Delete, engine: Engine, name: str) -> Written:
        if (written := write.run(engine, name)).not_found:
            raise no_item(self.id, name)
        return written


class GetItem(OneItem[Item]):
    """Read one item."""

    route = Route("GET", PATH, Item)

    def run(self, engine: Engine, name: str) -> Item:
        if not (items := engine.open(name).get([self.id])):
            raise no_item(self.id, name)
        return items[0]


class UpdateItem(OneItem[Written]):
    """Change one item's metadata by a JSON merge patch (RFC 7396)."""

    route = Route("PATCH", PATH, Written, writes=True)

    metadata: dict[str, Any]

    def run(self, engine: Engine, name: str) -> Written:
        return self._write(Update.parse({"ids": self.id, "patches": self.metadata}), engine, name)


class DeleteItem(OneItem[Written]):
    """Delete one item."""

    route = Route("DELETE", PATH, Written, writes=True)

    def run(self, engine: Engine, name: str) -> Written:
        return self._write(Delete.parse({"ids": self.id}), engine, name)

    def churn(self, name: str, reply: Written) -> tuple[str, int]:
        return name, 1


ITEM_OPERATIONS: tuple[type[Operation[Any]], ...] = (GetItem, UpdateItem, DeleteItem)
