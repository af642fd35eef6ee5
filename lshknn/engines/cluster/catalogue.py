"""The index that lists the collections and aliases, and holds the models and leases."""

import contextlib
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from lshknn.engines.cluster.client import Client
from lshknn.engines.protocol import Claim
from lshknn.errors import NotFound, Unavailable, explain
from lshknn.hashing.base import Document
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.model import AnyHasher
from lshknn.values import Settings

Stored = TypeVar("Stored", bound=BaseModel)

FORMAT = 1  # of the documents, and of the indices that they name
_DEFINITION = {
    "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-2"},
    "mappings": {"dynamic": False, "properties": {field: {"type": "keyword"} for field in ("name", "alias")}},
}
_PAGE = 1000


class Entry(Document):
    """One collection. Each model that it is given is a generation, with a random number."""

    format: Literal[1] = 1
    name: str
    index: str  # the alias of its items' index; a later collection of this name gets another
    settings: Settings
    generations: tuple[int, ...] = ()  # oldest first; each is listed before its document is made, until that is gone
    live: int = 0  # the generation that searches use, or 0
    coming: int = 0  # the one that a fit is adding to the items, or 0
    calibration: Calibration | None = None
    measured: int = 0  # when the items were read for its last check, in microseconds since 1970


class Alias(Document):
    """It has the id that a collection of its name would have, so there can never be both."""

    format: Literal[1] = 1
    alias: str
    collection: str


class Generation(Document):
    """A model, with all that any process needs to make it live."""

    format: Literal[1] = 1
    hasher: AnyHasher
    queries: str | None  # base64 of their rows, as forms.py has them
    calibration: Calibration
    measured: int


class Versioned(NamedTuple, Generic[Stored]):
    entry: Stored
    condition: str  # the parameters with which a write succeeds only if the document is still this one


class Catalogue:
    def __init__(self, client: Client, prefix: str) -> None:
        self._client, self._index = client, f"{prefix}-catalogue"

    def names(self) -> list[str]:
        return [hit["sort"][0] for hit in self._list("name")]

    def aliases(self) -> dict[str, str]:
        return {hit["sort"][0]: hit["_source"]["collection"] for hit in self._list("alias")}

    def find(self, name: str) -> Versioned[Entry] | Versioned[Alias] | None:
        document = self._get(f"reading the settings of {name!r}", f"collection:{name}")
        return document and _versioned(Alias if "alias" in document["_source"] else Entry, document)

    def collection(self, name: str) -> Versioned[Entry] | None:
        found: Any = self.find(name)
        return found if found and isinstance(found.entry, Entry) else None

    def put(self, name: str, new: Entry | Alias, old: Versioned[Any] | None) -> bool:
        """False if the name no longer stands for `old`."""
        if not old:
            self._client.create_index(f"creating {name!r}", self._index, _DEFINITION)
        if self._swap(f"storing the settings of {name!r}", f"collection:{name}", old, new, refresh=True):
            return True
        found = self.find(name)  # the conflict may be with this very write, if its first reply was lost
        return found is not None and found.entry == new

    def replace(self, old: Versioned[Entry], **changes: Any) -> bool:
        return self.put(old.entry.name, old.entry.model_copy(update=changes), old)

    def remove_alias(self, old: Versioned[Any]) -> bool:
        return self._swap("removing an alias", f"collection:{old.entry.alias}", old, None, refresh=True)

    def remove(self, old: Versioned[Entry]) -> None:
        entry, doing = old.entry, f"dropping {old.entry.name!r}"
        self.remove_generations(entry.index, *entry.generations)
        self._client.call(doing, "DELETE", self._path(f"lease:{entry.index}"), accept=[404])
        if not self._swap(doing, f"collection:{entry.name}", old, None, refresh=True):
            newer = self.collection(entry.name)
            if newer and newer.entry.index == entry.index:
                self.remove(newer)

    def generation(self, entry: Entry, number: int) -> Generation | None:
        """None if a fit has removed it since the entry was read."""
        document = self._get(f"reading the model of {entry.name!r}", f"model:{entry.index}:{number}")
        return document and _versioned(Generation, document).entry

    def add_generation(self, entry: Entry, number: int, generation: Generation) -> None:
        path = self._path(f"model:{entry.index}:{number}")
        self._client.call(f"storing the model of {entry.name!r}", "PUT", path, generation.model_dump(mode="json"))

    def remove_generations(self, index: str, *numbers: int) -> None:
        for number in numbers:
            self._client.call("removing a model", "DELETE", self._path(f"model:{index}:{number}"), accept=[404])

    def claim(self, index: str) -> Versioned[Claim] | None:
        document = self._get("reading a lease", f"lease:{index}")
        return document and _versioned(Claim, document)

    def swap_claim(self, index: str, old: Claim | None, new: Claim | None) -> bool:
        if ((found := self.claim(index)) and found.entry) != old:
            return False
        if self._swap("storing a lease", f"lease:{index}", found, new, refresh=False):
            return True
        return ((found := self.claim(index)) and found.entry) == new  # as in `put`

    def _list(self, field: str) -> list[Any]:
        hits: list[Any] = []
        body = {"size": _PAGE, "_source": ["collection"], "query": {"exists": {"field": field}}, "sort": [field]}
        with contextlib.suppress(NotFound):
            while len(hits) % _PAGE == 0:
                after = {"search_after": hits[-1]["sort"]} if hits else {}
                if not (page := self._client.search("listing collections", self._index, [body | after])[0]["hits"]):
                    break
                hits += page
        return hits

    def _get(self, doing: str, id: str) -> Any:
        reply = self._client.call(doing, "GET", self._path(id), accept=[404], has="_source")
        return reply.body if reply.status == 200 else None

    def _swap(self, doing: str, id: str, old: Versioned[Any] | None, new: BaseModel | None, refresh: bool) -> bool:
        target = f"{self._path(id)}?refresh={str(refresh).lower()}&{old.condition if old else 'op_type=create'}"
        if new is None:
            return self._client.call(doing, "DELETE", target, accept=[404, 409]).status != 409
        return self._client.call(doing, "PUT", target, new.model_dump(mode="json"), accept=[409]).status != 409

    def _path(self, id: str) -> str:
        return f"/{self._index}/_doc/{quote(id, safe='')}"


def _versioned(kind: type[Stored], document: Any) -> Versioned[Stored]:
    where, source = f"{document['_id']!r} in {document['_index']}", document["_source"]
    if isinstance(found := source.get("format"), int) and found > FORMAT:
        raise Unavailable(f"{where} has format {found}, but this lshknn reads up to {FORMAT}: upgrade it")
    try:
        condition = f"if_seq_no={document['_seq_no']}&if_primary_term={document['_primary_term']}"
        return Versioned(kind.model_validate(source), condition)
    except ValidationError as error:
        raise Unavailable(f"{where} is damaged: {explain(error)}") from None
