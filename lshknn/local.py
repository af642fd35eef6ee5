"""Run operations on an engine in this process."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lshknn.backend import Backend
from lshknn.engines.protocol import Engine, Shortcut
from lshknn.errors import InvalidInput
from lshknn.operations.base import Operation, Reply
from lshknn.operations.search import Search
from lshknn.tuning.keeper import settle

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

Store: TypeAlias = "str | os.PathLike[str] | Elasticsearch"
TIMEOUT = 60.0


def is_cluster(store: object) -> bool:
    if isinstance(store, str):
        return bool(re.match(r"\s*(elasticsearch|opensearch)\+https?://", store, re.IGNORECASE))
    return not isinstance(store, os.PathLike)


def _open_engine(store: Store, timeout: float, read_only: bool, access: dict[str, str | None]) -> Engine:
    """Each engine is imported only here, as its libraries are slow to import."""
    if is_cluster(store):
        from lshknn.engines.cluster.store import ClusterEngine

        return ClusterEngine(store, timeout=timeout, **access)
    assert isinstance(store, str | os.PathLike)
    if not str(store) or "\0" in str(store):
        raise InvalidInput("a store is the path of a folder, or the URL of a cluster or of an lshknn service")
    # A mistyped address must not quietly become a new, empty folder.
    if isinstance(store, str) and re.match(r"\s*([\w+.-]{2,}:/|[\w.-]+:\d+/?\s*$)", store):
        raise InvalidInput(
            "the store looks like an address: that of a cluster starts with elasticsearch+http(s):// or"
            " opensearch+http(s)://, and that of an lshknn service with http(s)://"
        )
    if given := [name for name, value in access.items() if value is not None]:
        raise InvalidInput(f"{given[0]} is for a URL, and the store is a folder")
    from lshknn.engines.embedded.store import EmbeddedEngine

    return EmbeddedEngine(Path(store), timeout=timeout, read_only=read_only)


class Local(Backend):
    def __init__(
        self,
        store: Store,
        *,
        timeout: float = TIMEOUT,
        read_only: bool = False,
        api_key: str | None = None,
        ca: str | None = None,
        prefix: str | None = None,
    ) -> None:
        super().__init__(read_only)
        self.engine = _open_engine(store, timeout, read_only, {"api_key": api_key, "ca": ca, "prefix": prefix})

    def shortcut(self, name: str, search: Search) -> Shortcut | None:
        return search.shortcut(self.engine, name)

    def close(self) -> None:
        super().close()
        settle(self.engine)
        self.engine.close()

    def _run(self, name: str, operation: Operation[Reply]) -> Reply:
        return operation.perform(self.engine, name)
