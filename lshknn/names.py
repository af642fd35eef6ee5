"""The names of collections, the ids of items and API keys, checked at the door."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from lshknn import limits
from lshknn.errors import InvalidInput

NAME_PATTERN = "^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(
            f"{name!r:.120} is not a collection name: use 1 to 100 letters, digits, '_', '-' or '.',"
            " starting with a letter or digit"
        )
    return name


def name_like(text: str) -> str:
    if not text.isascii() or not (name := re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")[:100]):
        raise InvalidInput(f"{text!r:.120} cannot be a collection's name: give one in ASCII letters after the path")
    return name


def check_key(key: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise InvalidInput("an API key is made of printable ASCII characters")
    return key


def as_id(value: Any) -> str:
    if type(value) is int and value.bit_length() <= 64:  # the test for an Integral takes thrice as long as this
        return str(value)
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
Name = Annotated[str, PlainValidator(check_name), WithJsonSchema({"type": "string", "pattern": NAME_PATTERN})]
