"""The index that lists the collections, and holds their models."""

import contextlib
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from lshknn.engines.cluster.client import Client
from lshknn.errors import NotFound, Unavailable, explain
from lshknn.hashing.base import Document, Hasher
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.model import Model
from lshknn.values import Settings

Stored = TypeVar("Stored", bound=BaseModel)

FORMAT = 1  # of the entries, and of the indices that they name
_DEFINITION = {
    "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-2"},
    "mappings": {"dynamic": False, "properties": {"name": {"type": "keyword"}}},
}
_PAGE = 1000


class Entry(Document):
    """One collection. Each model that it is given is a generation, with a random number."""

    format: Literal[1] = 1
    name: str
    index: str  # the alias of its items' index; a later collection of this name gets another
    settings: Settings
    live: int = 0  # the generation that searches use, or 0
    coming: int = 0  # the one that a fit is adding to the items, or 0
    calibration: Calibration | None = None
    measured: int = 0  # when the calibration's items were read, in microseconds since 1970


class Versioned(NamedTuple):
    entry: Entry
    condition: str  # the parameters with which a write succeeds only if the entry is still this one


class Catalogue:
    def __init__(self, client: Client, prefix: str) -> None:
        self._client, self._index = client, f"{prefix}-catalogue"

    def names(self) -> list[str]:
        names: list[str] = []
        body = {"size": _PAGE, "_source": False, "query": {"exists": {"field": "name"}}, "sort": ["name"]}
        with contextlib.suppress(NotFound):
            while len(names) % _PAGE == 0:
                after = {"search_after": names[-1:]} if names else {}
                if not (hits := self._client.search("listing collections", self._index, [body | after])[0]["hits"]):
                    break
                names += [hit["sort"][0] for hit in hits]
        return names

    def find(self, name: str) -> Versioned | None:
        if not (document := self._get(f"reading the settings of {name!r}", f"collection:{name}")):
            return None
        condition = f"if_seq_no={document['_seq_no']}&if_primary_term={document['_primary_term']}"
        return Versioned(_parsed(Entry, document), condition)

    def add(self, entry: Entry) -> bool:
        """False if the name is taken."""
        self._client.create_index(f"creating {entry.name!r}", self._index, _DEFINITION)
        return self._put(entry, "op_type=create")

    def replace(self, old: Versioned, **changes: Any) -> bool:
        """False if the entry has changed since it was read."""
        return self._put(old.entry.model_copy(update=changes), old.condition)

    def remove(self, old: Versioned) -> None:
        entry = old.entry
        self.remove_models(entry.index, entry.live, entry.coming)
        target = f"{self._path(f'collection:{entry.name}')}?refresh=true&{old.condition}"
        status = self._client.call(f"dropping {entry.name!r}", "DELETE", target, accept=[404, 409]).status
        if status == 409 and (newer := self.find(entry.name)) and newer.entry.index == entry.index:
            self.remove(newer)

    def hasher(self, entry: Entry, generation: int) -> Hasher | None:
        """None if a fit has removed it since the entry was read."""
        document = self._get(f"reading the model of {entry.name!r}", f"model:{entry.index}:{generation}")
        return _parsed(Model, document).hasher if document else None

    def add_model(self, entry: Entry, generation: int, hasher: Hasher) -> None:
        document = Model.model_validate({"format": 1, "hasher": hasher}).model_dump(mode="json")
        path = self._path(f"model:{entry.index}:{generation}")
        self._client.call(f"storing the model of {entry.name!r}", "PUT", path, document)

    def remove_models(self, index: str, *generations: int) -> None:
        for generation in filter(None, generations):
            self._client.call("removing a model", "DELETE", self._path(f"model:{index}:{generation}"), accept=[404])

    def _get(self, doing: str, id: str) -> Any:
        reply = self._client.call(doing, "GET", self._path(id), accept=[404], has="_source")
        return reply.body if reply.status == 200 else None

    def _put(self, entry: Entry, condition: str) -> bool:
        target = f"{self._path(f'collection:{entry.name}')}?refresh=true&{condition}"
        doing, document = f"storing the settings of {entry.name!r}", entry.model_dump(mode="json")
        if self._client.call(doing, "PUT", target, document, accept=[409]).status != 409:
            return True
        found = self.find(entry.name)  # the conflict may be with this very write, if its first reply was lost
        return found is not None and found.entry == entry

    def _path(self, id: str) -> str:
        return f"/{self._index}/_doc/{quote(id, safe='')}"


def _parsed(kind: type[Stored], document: Any) -> Stored:
    where, source = f"{document['_id']!r} in {document['_index']}", document["_source"]
    if isinstance(found := source.get("format"), int) and found > FORMAT:
        raise Unavailable(f"{where} has format {found}, but this lshknn reads up to {FORMAT}: upgrade it")
    try:
        return kind.model_validate(source)
    except ValidationError as error:
        raise Unavailable(f"{where} is damaged: {explain(error)}") from None
