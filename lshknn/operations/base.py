"""An operation is one call of the public interface: its checked arguments, its HTTP route, and what it does."""

import functools
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PlainValidator, TypeAdapter, ValidationError, WithJsonSchema

from lshknn import limits
from lshknn.engines.protocol import Engine
from lshknn.errors import InvalidInput, NotFound, explain

Reply = TypeVar("Reply")

NAME_PATTERN = "^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
BASE64_PREFERENCE = "vectors=base64"  # the Prefer header that asks for vectors in a reply as base64


class Route(NamedTuple):
    method: str
    path: str  # `{name}` stands for the collection
    reply: Any  # the type of the reply, as pydantic writes and reads it
    writes: bool = False
    slow: bool = False  # it may take minutes, so a client sets no limit on its wait
    query: tuple[str, ...] = ()  # the query parameters that it takes; those that are no field have no effect


class Operation(BaseModel, Generic[Reply]):
    """A Python call and an HTTP body make the same object. A local store runs it; the HTTP client sends it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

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

    def perform(self, engine: Engine, name: str) -> Reply:
        """Run it, and once more if it failed on a collection that the name no longer stands for."""
        try:
            return self.run(engine, name)
        except (InvalidInput, NotFound):
            if not engine.was_stale(name):
                raise
        return self.run(engine, name)

    def run(self, engine: Engine, name: str) -> Reply:
        raise NotImplementedError


@functools.cache
def reply_adapter(kind: type[Operation[Any]]) -> TypeAdapter[Any]:
    return TypeAdapter(kind.route.reply)


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(
            f"{name!r:.120} is not a collection name: use 1 to 100 letters, digits, '_', '-' or '.',"
            " starting with a letter or digit"
        )
    return name


def as_id(value: Any) -> str:
    if type(value) is not str:
        if isinstance(value, str):
            value = str.__str__(value)
        elif isinstance(value, numbers.Integral) and not isinstance(value, bool) and abs(int(value)) < 10**500:
            value = str(int(value))
        else:
            raise InvalidInput(f"an id is a string or an integer, not {type(value).__name__}")
    try:
        size = len(value) if value.isascii() else len(value.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"the id {value!r:.60} is not valid Unicode") from None
    if not 0 < size <= limits.ID_BYTES:
        raise InvalidInput(f"an id takes 1 to {limits.ID_BYTES} bytes, and {value!r:.60} takes {size}")
    return str(value)


def is_bare(ids: Any) -> bool:
    return isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0


def as_ids(value: Any) -> list[str]:
    """A bare id is one id."""
    if getattr(value, "ndim", 1) > 1:  # iterating over a data frame would give its column names
        raise InvalidInput(f"expected one column of ids, not a table of shape {value.shape}")
    ids = []
    for i, entry in enumerate([value] if is_bare(value) else value.tolist() if hasattr(value, "tolist") else value):
        try:
            ids.append(as_id(entry))
        except InvalidInput as error:
            raise InvalidInput(f"entry {i}: {error}") from None
    return ids


ID_SCHEMA = {
    "description": 'The integer 7 is the id "7".',
    "anyOf": [{"type": "string", "minLength": 1, "maxLength": limits.ID_BYTES}, {"type": "integer"}],
}
IDS_SCHEMA = {"anyOf": [{"type": "array", "items": ID_SCHEMA}, ID_SCHEMA]}
Id = Annotated[Any, PlainValidator(as_id), WithJsonSchema(ID_SCHEMA)]
Ids = Annotated[list[str], PlainValidator(as_ids), WithJsonSchema(IDS_SCHEMA)]
