"""`connect`, and the collections of one store."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from lshknn.backend import Backend
from lshknn.collection import Collection
from lshknn.embedders import Embedders
from lshknn.embedders.base import Embedder
from lshknn.errors import InvalidInput
from lshknn.local import TIMEOUT, Local, Store
from lshknn.names import check_name
from lshknn.operations.collections import Create, Describe, Drop, ListAliases, ListCollections, RemoveAlias, SetAlias
from lshknn.vectors import Metric


def connect(
    store: Store,
    *,
    api_key: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    prefix: str | None = None,
    timeout: float = TIMEOUT,
    read_only: bool = False,
    maintenance: bool = True,
    embedders: Mapping[str, Embedder] | None = None,
) -> "Database":
    """Open a folder, which is made if need be, a cluster, or a running service.

        lshknn.connect("./data")
        lshknn.connect("elasticsearch+https://user:password@one:9200,two:9200", ca="http_ca.crt")
        lshknn.connect(Elasticsearch(cloud_id=..., api_key=...))
        lshknn.connect("http://host:8000", api_key=...)

    `ca` is a file of certificates to trust instead of the system's. `prefix` starts the names of a cluster's indices.
    `timeout` is how many seconds to wait for an answer, or for another writer of the folder.
    Without `maintenance`, this connection leaves the fitting and checking of collections to other processes.
    `embedders` are your own, by the names that `create` is to take.
    """
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise InvalidInput("timeout must be a positive number of seconds")
    if not isinstance(api_key, str | None):
        raise InvalidInput("api_key must be a string: of an Elasticsearch key, its `encoded` form")
    timeout, ca = min(timeout, 1e6), None if ca is None else str(ca)  # SQLite counts milliseconds in 32 bits
    if isinstance(store, str) and store.lower().startswith(("http://", "https://")):
        if embedders:
            raise InvalidInput("a service embeds with what its operator offers, so it cannot use your own embedders")
        if prefix is not None:
            raise InvalidInput("prefix is for a cluster, whose URL starts with elasticsearch+ or opensearch+")
        from lshknn.remote import Remote  # a folder need not wait for urllib3

        return Database(Remote(store, api_key=api_key, ca=ca, timeout=timeout, read_only=read_only))
    access = {"api_key": api_key, "ca": ca, "prefix": prefix}
    if not isinstance(embedders, Mapping | None):
        raise InvalidInput("embedders must be a dictionary, by name")
    own = Embedders(embedders or {})
    return Database(
        Local(store, timeout=timeout, read_only=read_only, maintenance=maintenance, embedders=own, **access)
    )


class Database:
    """A store of collections. It may be shared by threads. Close it, or use it in a `with` block."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._run = backend, backend.run

    def create(
        self,
        name: str,
        dim: int | None = None,
        metric: Metric = "cosine",
        recall: float = 0.98,
        exist_ok: bool = False,
        *,
        embedder: str | None = None,
        load_embedder: bool = True,
        shards: int = 1,
        replicas: int | None = None,
        mapping: Mapping[str, Any] | None = None,
    ) -> Collection:
        """Make a collection. With `exist_ok`, one of this name and the same settings will do.

        With an `embedder`, such as "text" or "image", items and queries may be text or images, and `dim` is its own.
        The last three take effect in a cluster. `mapping` names metadata fields for it to index natively too.
        """
        settings = {"dim": dim, "metric": metric, "recall": recall, "embedder": embedder}
        in_a_cluster = {"shards": shards, "replicas": replicas, "mapping": mapping}
        options = {"load_embedder": load_embedder, "exist_ok": exist_ok}
        self._run(check_name(name), Create.parse({**settings, **in_a_cluster, **options}))
        return Collection(name, self._backend)

    def __getitem__(self, name: str) -> Collection:
        self._run(check_name(name), Describe())
        return Collection(name, self._backend)

    def __contains__(self, name: object) -> bool:
        return name in self.names() or name in list(self.aliases())

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def names(self) -> list[str]:
        return self._run("", ListCollections()).names

    def drop(self, name: str) -> None:
        """Delete a collection and all of its items."""
        self._run(check_name(name), Drop())

    def alias(self, name: str, collection: str | None) -> None:
        """Let a name stand for a collection, or for none. Once this returns, every handle in every process follows.

        db.alias("live", "shop-v2")
        """
        self._run(check_name(name), RemoveAlias() if collection is None else SetAlias.parse({"collection": collection}))

    def aliases(self) -> dict[str, str]:
        return self._run("", ListAliases()).aliases

    def close(self) -> None:
        """It first finishes any fit that this connection's writes have made due."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
