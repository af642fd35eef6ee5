"""Where a connection's operations run: on an engine in this process, or in a service."""

from abc import ABC, abstractmethod
from typing import NoReturn

from lshknn.engines.protocol import Shortcut
from lshknn.errors import InvalidInput, Unauthorized, Unavailable
from lshknn.operations.base import Operation, Reply
from lshknn.operations.search import Search


class Backend(ABC):
    def __init__(self, read_only: bool) -> None:
        self._read_only, self._closed = read_only, False

    def run(self, name: str, operation: Operation[Reply]) -> Reply:
        if self._closed:
            raise Unavailable("this connection has been closed")
        if self._read_only and operation.route.writes:
            raise Unauthorized("this connection is read-only")
        return self._run(name, operation)

    def shortcut(self, name: str, search: Search) -> Shortcut | None:
        return None

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a connection cannot be pickled: call lshknn.connect in the other process")

    def close(self) -> None:
        self._closed = True

    @abstractmethod
    def _run(self, name: str, operation: Operation[Reply]) -> Reply: ...
