"""The collections under one prefix of a cluster."""

import contextlib
import re
import time
import uuid

from lshknn.engines.cluster import address, layout, state
from lshknn.engines.cluster.catalogue import Alias, Catalogue, Entry
from lshknn.engines.cluster.client import Client
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.table import ClusterTable
from lshknn.engines.cluster.transports import Nodes, OwnClient, Transport
from lshknn.engines.protocol import Table, WouldBlock, check_unaliased, is_a_collection, no_alias, no_collection
from lshknn.errors import Error, InvalidInput, NotFound, Unavailable
from lshknn.values import Settings

PREFIX = "lshknn"


class ClusterEngine:
    """It sends nothing until it is used, so it may start before its cluster does."""

    def __init__(self, store: object, *, timeout: float, api_key: str | None, ca: str | None, prefix: str | None):
        transport: Transport
        if isinstance(store, str):
            nodes, prefix = address.parse(store, api_key, ca, prefix)
            transport = Nodes(nodes)
        else:
            transport = OwnClient(store)
            if api_key is not None or ca is not None:
                raise InvalidInput("an Elasticsearch client brings its own credentials and CA: set them there")
        # With no "-" in a prefix, the indices of one are never under another.
        self._prefix = PREFIX if prefix is None else prefix
        if not isinstance(self._prefix, str) or not re.fullmatch("[a-z0-9][a-z0-9_]{0,63}", self._prefix):
            raise InvalidInput("a prefix is 1 to 64 lower-case letters, digits and '_', starting with no '_'")
        self._client = Client(transport, timeout)
        self._catalogue = Catalogue(self._client, self._prefix)
        self._tables: dict[str, ClusterTable] = {}
        self._aliased: dict[str, tuple[float, ClusterTable]] = {}  # with the `time.monotonic` until which it holds
        self._last_stale = 0.0

    def create(self, name: str, settings: Settings) -> bool:
        if not self._catalogue.find(name):
            index = f"{self._prefix}-{name.lower()}-{uuid.uuid4().hex[:12]}"
            entry = Entry(name=name, index=index, settings=settings)
            self._client.create_index(f"creating {name!r}", f"{index}-items", layout.definition(index, settings))
            if self._catalogue.put(name, entry, None):
                self._tables[name] = ClusterTable(State(self._client, self._catalogue, entry))
                return True
            self._delete_index(entry)
        return False

    def open(self, name: str, hurried: bool = False) -> ClusterTable:
        if hurried:
            raise WouldBlock
        if table := self._tables.get(name):
            return table
        start, (until, known) = time.monotonic(), self._aliased.get(name, (0.0, None))
        if known and start < until:
            return known
        if not (found := self._catalogue.find(name)):
            raise no_collection(name)
        if isinstance(found.entry, Entry):
            return self._table(found.entry)
        if not (target := self._catalogue.collection(found.entry.collection)):
            raise no_collection(found.entry.collection)
        self._aliased[name] = start + state.FRESH_SECONDS, (table := self._table(target.entry))
        return table

    def tables(self) -> list[Table]:
        return list(self._tables.copy().values())

    def aliases(self) -> dict[str, str]:
        return self._catalogue.aliases()

    def alias(self, name: str, collection: str | None) -> None:
        while True:
            old = self._catalogue.find(name)
            is_alias = old is not None and isinstance(old.entry, Alias)
            if collection is None:
                if not (old and is_alias):
                    raise no_alias(name)
                if self._catalogue.remove_alias(old):
                    break
            elif old and not is_alias:
                raise is_a_collection(name)
            elif not self._catalogue.collection(target := self._target(collection) or collection):
                raise no_collection(target)
            elif self._catalogue.put(name, Alias(alias=name, collection=target), old):
                break
        if old:  # until no process can still be going by what it read before
            time.sleep(state.FRESH_SECONDS)

    def revalidate(self, name: str) -> float:
        if table := self._tables.get(name):
            with contextlib.suppress(Error):
                if not (found := self._catalogue.collection(name)) or found.entry.index != table.index:
                    self._tables.pop(name, None)
                    self._last_stale = time.monotonic()
        return self._last_stale

    def names(self) -> list[str]:
        return self._catalogue.names()

    def drop(self, name: str) -> None:
        """The entry goes last, so that a drop which is cut short can be repeated."""
        check_unaliased(name, self.aliases())
        self._tables.pop(name, None)
        if not (found := self._catalogue.collection(name)):
            raise no_collection(name)
        self._delete_index(found.entry)
        self._catalogue.remove(found)

    def warm_up(self) -> None:
        for name in self.names():
            with contextlib.suppress(NotFound, Unavailable):  # a damaged one reports that when it is used
                self.open(name).view()

    def close(self) -> None:
        self._client.close()

    def _table(self, entry: Entry) -> ClusterTable:
        if not (table := self._tables.get(entry.name)) or table.index != entry.index:
            table = self._tables[entry.name] = ClusterTable(State(self._client, self._catalogue, entry))
        return table

    def _target(self, name: str) -> str | None:
        found = self._catalogue.find(name)
        return found.entry.collection if found and isinstance(found.entry, Alias) else None

    def _delete_index(self, entry: Entry) -> None:
        self._client.call(f"dropping {entry.name!r}", "DELETE", f"/{entry.index}-items", accept=[404])
