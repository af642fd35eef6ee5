"""Run operations on an engine in this process."""

import os
import re
from pathlib import Path

from lshknn.engines.protocol import Engine
from lshknn.errors import InvalidInput
from lshknn.operations.base import Operation, Reply


def open_engine(store: str | os.PathLike[str], *, timeout: float, read_only: bool) -> Engine:
    if not isinstance(store, str | os.PathLike) or not str(store) or "\0" in str(store):
        raise InvalidInput("a store is the path of a folder, or the http(s):// URL of an lshknn service")
    if isinstance(store, str) and (scheme := re.match(r"([\w+.-]+)://", store)):
        raise InvalidInput(f"no engine opens {scheme[1]}:// URLs")
    from lshknn.engines.embedded.store import EmbeddedEngine  # numba is slow to import, and only this engine needs it

    return EmbeddedEngine(Path(store), timeout=timeout, read_only=read_only)


class Local:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def run(self, name: str, operation: Operation[Reply]) -> Reply:
        return operation.run(self._engine, name)

    def close(self) -> None:
        self._engine.close()
