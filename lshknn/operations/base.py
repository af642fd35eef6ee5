"""An operation is one call of the public interface: its checked arguments, its HTTP route, and what it does."""

import functools
import time
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from lshknn.embedders import Embedders
from lshknn.engines.protocol import Engine
from lshknn.errors import InvalidInput, NotFound, explain

Reply = TypeVar("Reply")

BASE64_PREFERENCE = "vectors=base64"  # the Prefer header that asks for vectors in a reply as base64
_NO_EMBEDDERS = Embedders(only_these=True)


class Route(NamedTuple):
    method: str
    path: str  # `{name}` stands for the collection
    reply: Any  # the type of the reply, as pydantic writes and reads it
    writes: bool = False
    slow: bool = False  # it may take minutes, so a client sets no limit on its wait
    timed: bool = False  # its reply says how long it took
    query: tuple[str, ...] = ()  # the query parameters that it takes; those that are no field have no effect


class Operation(BaseModel, Generic[Reply]):
    """A Python call and an HTTP body make the same object. A local store runs it; the HTTP client sends it."""

    # Each builds its validator when it is first used, as a command needs two or three of the thirty.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    route: ClassVar[Route]

    @classmethod
    def parse(cls, arguments: Any) -> Self:
        if not isinstance(arguments, Mapping):
            raise InvalidInput(f"expected a dictionary, not {type(arguments).__name__}")
        try:
            operation: Self = cls.__pydantic_validator__.validate_python(arguments)
        except ValidationError as error:
            raise explain(error) from None
        return operation

    def perform(self, engine: Engine, name: str, embedders: Embedders | None = None) -> Reply:
        """Run it, and once more if it failed on a collection that the name no longer stands for."""
        start = time.monotonic()
        try:
            ready, target = self.embedded(engine, name, embedders or _NO_EMBEDDERS)
            return ready.run(engine, target)
        except (InvalidInput, NotFound):
            if engine.revalidate(name) < start:
                raise
        ready, target = self.embedded(engine, name, embedders or _NO_EMBEDDERS)
        return ready.run(engine, target)

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        """With vectors for its text or images; and the collection that they are for, as an alias may move meanwhile."""
        return self, name

    @property
    def is_slow(self) -> bool:
        return self.route.slow

    def run(self, engine: Engine, name: str) -> Reply:
        raise NotImplementedError

    def churn(self, name: str, reply: Reply) -> tuple[str, int]:
        """The collection in which it has stored or deleted vectors, and at most how many."""
        raise NotImplementedError

    @property
    def churns(self) -> bool:
        return type(self).churn is not Operation.churn


@functools.cache
def reply_adapter(kind: type[Operation[Any]]) -> TypeAdapter[Any]:
    return TypeAdapter(kind.route.reply)
