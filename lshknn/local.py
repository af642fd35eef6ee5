"""Run operations on an engine in this process."""

import os
import re
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lshknn.backend import Backend
from lshknn.embedders import Embedders
from lshknn.engines.protocol import Engine, Shortcut
from lshknn.errors import InvalidInput
from lshknn.operations.base import Operation, Reply
from lshknn.operations.search import Search
from lshknn.tuning.keeper import Keeper
from lshknn.tuning.lease import end_background_jobs

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

Store: TypeAlias = "str | os.PathLike[str] | Elasticsearch"
TIMEOUT = 60.0


def is_cluster(store: object) -> bool:
    if isinstance(store, str):
        return bool(re.match(r"\s*(elasticsearch|opensearch)\+https?://", store, re.IGNORECASE))
    return not isinstance(store, os.PathLike)


def is_address(store: str) -> bool:
    return bool(re.match(r"\s*([\w+.-]{2,}:/|[\w.-]+:\d+/?\s*$)", store))


def _open_engine(store: Store, timeout: float, read_only: bool, access: dict[str, str | None]) -> Engine:
    """Each engine is imported only here, as its libraries are slow to import."""
    if is_cluster(store):
        from lshknn.engines.cluster.store import ClusterEngine

        return ClusterEngine(store, timeout=timeout, **access)
    assert isinstance(store, str | os.PathLike)
    if not str(store) or "\0" in str(store):
        raise InvalidInput("a store is the path of a folder, or the URL of a cluster or of an lshknn service")
    # A mistyped address must not quietly become a new, empty folder.
    if isinstance(store, str) and is_address(store):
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
        maintenance: bool = True,
        embedders: Embedders | None = None,
        **access: str | None,
    ) -> None:
        super().__init__(read_only)
        self.engine = _open_engine(store, timeout, read_only, dict.fromkeys(("api_key", "ca", "prefix")) | access)
        self.embedders = embedders or Embedders()
        self._keeper = Keeper(self.engine) if maintenance and not read_only else None
        if self._keeper:
            self._keeper.start()
            weakref.finalize(self, self._keeper.end)

    def shortcut(self, name: str, search: Search) -> Shortcut | None:
        return search.shortcut(self.engine, name)

    def close(self, finish_jobs: bool = True) -> None:
        """A service leaves its jobs unfinished for the next process to take up or undo."""
        super().close()
        try:
            if self._keeper:
                self._keeper.end(finish_jobs)
                self._keeper.join()
            end_background_jobs(self.engine.tables(), finish_jobs)
        except KeyboardInterrupt:
            if finish_jobs:
                self.close(finish_jobs=False)
            raise
        self.engine.close()

    def _run(self, name: str, operation: Operation[Reply]) -> Reply:
        if keeper := self._keeper:
            keeper.start()
        if not (keeper and operation.churns):
            return operation.perform(self.engine, name, self.embedders)
        with keeper.writing():
            reply = operation.perform(self.engine, name, self.embedders)
            keeper.note(*operation.churn(name, reply))
        return reply
