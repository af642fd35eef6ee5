"""`connect`, and the collections of one store."""

import math
import os
from collections.abc import Iterator
from typing import Self

from lshknn.backend import Backend
from lshknn.collection import Collection
from lshknn.errors import InvalidInput
from lshknn.local import Local
from lshknn.operations.base import check_name
from lshknn.operations.collections import Create, Describe, Drop, ListCollections
from lshknn.remote import Remote
from lshknn.vectors import Metric

TIMEOUT = 60.0


def connect(
    store: str | os.PathLike[str], *, api_key: str | None = None, timeout: float = TIMEOUT, read_only: bool = False
) -> "Database":
    """Open a folder, which is made if need be, or the `http(s)://` URL of a running service.

    `timeout` is how many seconds to wait for the service, or for another writer of the folder.

        with lshknn.connect("./data") as db:
            shop = db.create("shop", dim=384)
    """
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise InvalidInput("timeout must be a positive number of seconds")
    timeout = min(timeout, 1e6)  # SQLite counts milliseconds in 32 bits
    if isinstance(store, str) and store.lower().startswith(("http://", "https://")):
        return Database(Remote(store, api_key=api_key, timeout=timeout, read_only=read_only))
    if api_key is not None:
        raise InvalidInput("api_key is for a service, whose URL starts with http:// or https://")
    return Database(Local(store, timeout=timeout, read_only=read_only))


class Database:
    """A store of collections. It may be shared by threads. Close it, or use it in a `with` block."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._run = backend, backend.run

    def create(
        self, name: str, dim: int, metric: Metric = "cosine", recall: float = 0.98, exist_ok: bool = False
    ) -> Collection:
        """Make a collection. With `exist_ok`, one of this name and the same settings will do."""
        self._run(
            check_name(name), Create.parse({"dim": dim, "metric": metric, "recall": recall, "exist_ok": exist_ok})
        )
        return Collection(name, self._backend)

    def __getitem__(self, name: str) -> Collection:
        self._run(check_name(name), Describe())
        return Collection(name, self._backend)

    def __contains__(self, name: object) -> bool:
        return name in self.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def names(self) -> list[str]:
        return self._run("", ListCollections()).names

    def drop(self, name: str) -> None:
        """Delete a collection and all of its items."""
        self._run(check_name(name), Drop())

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
