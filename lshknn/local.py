"""Run operations on an engine in this process."""

import os
import re
from pathlib import Path

from lshknn.backend import Backend
from lshknn.engines.protocol import Engine, Shortcut
from lshknn.errors import InvalidInput
from lshknn.operations.base import Operation, Reply
from lshknn.operations.search import Search


def _open_engine(store: str | os.PathLike[str], timeout: float, read_only: bool) -> Engine:
    if not isinstance(store, str | os.PathLike) or not str(store) or "\0" in str(store):
        raise InvalidInput("a store is the path of a folder, or the http(s):// URL of an lshknn service")
    # A mistyped address must not quietly become a new, empty folder.
    if isinstance(store, str) and re.match(r"\s*([\w+.-]{2,}:/|[\w.-]+:\d+/?\s*$)", store):
        raise InvalidInput("the store looks like an address: that of a service starts with http:// or https://")
    from lshknn.engines.embedded.store import EmbeddedEngine  # numba is slow to import, and only this engine needs it

    return EmbeddedEngine(Path(store), timeout=timeout, read_only=read_only)


class Local(Backend):
    def __init__(self, store: str | os.PathLike[str], *, timeout: float, read_only: bool) -> None:
        super().__init__(read_only)
        self.engine = _open_engine(store, timeout, read_only)

    def shortcut(self, name: str, search: Search) -> Shortcut | None:
        return search.shortcut(self.engine, name)

    def close(self) -> None:
        super().close()
        self.engine.close()

    def _run(self, name: str, operation: Operation[Reply]) -> Reply:
        return operation.run(self.engine, name)
