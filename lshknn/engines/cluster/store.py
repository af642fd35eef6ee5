"""The collections under one prefix of a cluster."""

import contextlib
import re
import time
import uuid

from lshknn.engines.cluster import address, layout
from lshknn.engines.cluster.catalogue import Catalogue, Entry
from lshknn.engines.cluster.client import Client
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.table import ClusterTable
from lshknn.engines.cluster.transports import Nodes, OwnClient, Transport
from lshknn.engines.protocol import WouldBlock, no_collection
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
        self._last_stale = 0.0

    def create(self, name: str, settings: Settings) -> bool:
        if self._catalogue.find(name):
            return False
        entry = Entry(name=name, index=f"{self._prefix}-{name.lower()}-{uuid.uuid4().hex[:12]}", settings=settings)
        self._client.create_index(
            f"creating {name!r}", f"{entry.index}-items", layout.definition(entry.index, settings)
        )
        if added := self._catalogue.add(entry):
            self._tables[name] = ClusterTable(State(self._client, self._catalogue, entry))
        else:
            self._delete_index(entry)
        return added

    def open(self, name: str, hurried: bool = False) -> ClusterTable:
        if hurried:
            raise WouldBlock
        if not (table := self._tables.get(name)):
            if not (found := self._catalogue.find(name)):
                raise no_collection(name)
            table = self._tables.setdefault(name, ClusterTable(State(self._client, self._catalogue, found.entry)))
        return table

    def revalidate(self, name: str) -> float:
        if table := self._tables.get(name):
            with contextlib.suppress(Error):
                if not (found := self._catalogue.find(name)) or found.entry.index != table.index:
                    self._tables.pop(name, None)
                    self._last_stale = time.monotonic()
        return self._last_stale

    def names(self) -> list[str]:
        return self._catalogue.names()

    def drop(self, name: str) -> None:
        """The entry goes last, so that a drop which is cut short can be repeated."""
        self._tables.pop(name, None)
        if not (found := self._catalogue.find(name)):
            raise no_collection(name)
        self._delete_index(found.entry)
        self._catalogue.remove(found)

    def warm_up(self) -> None:
        for name in self.names():
            with contextlib.suppress(NotFound, Unavailable):  # a damaged one reports that when it is used
                self.open(name).view()

    def close(self) -> None:
        self._client.close()

    def _delete_index(self, entry: Entry) -> None:
        self._client.call(f"dropping {entry.name!r}", "DELETE", f"/{entry.index}-items", accept=[404])
