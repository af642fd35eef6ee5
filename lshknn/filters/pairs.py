"""Metadata as filters see it: (dotted path, scalar) pairs, and the keys by which scalars compare."""

import functools
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from lshknn import limits
from lshknn.metadata import Metadata, at
from lshknn.values import EPOCH

Scalar = str | bool | int | float | None
# A number or an instant: the nearest double, and what an integer differs from it by. Points order as numbers do.
Point = tuple[float, int]
Key = str | Point

TIMES = {"_created": "created", "_updated": "updated"}  # the reserved paths, and the fields of an item that they name
MOST_REMAINDER = 32_000  # enough for 64 bits
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:[Zz]|[+-]\d\d:?\d\d)?)?", re.ASCII)
_MICROSECOND = timedelta(microseconds=1)


def pairs(value: Any, path: str | None = None) -> Iterator[tuple[str, Scalar]]:
    """A list gives one pair an element. Paths are cut off just past the longest that a filter may name."""
    if isinstance(value, dict):
        for key, member in value.items():
            inner = (key if path is None else f"{path}.{key}")[: limits.PATH + 1]
            if isinstance(member, dict | list):
                yield from pairs(member, inner)
            else:
                yield inner, member
    elif isinstance(value, list):
        for member in value:
            yield from pairs(member, path)
    else:
        yield path or "", value


def scalars(metadata: Metadata, path: str) -> list[Scalar]:
    """Those of the pairs at a path."""
    held = list(at(metadata, path)) if "." in path else metadata.get(path, [])
    if isinstance(held, dict | list):
        return [value for found, value in pairs(held, path) if found == path] if held else []
    return [held]


def exists(metadata: Metadata, path: str) -> bool:
    head = path.partition(".")[0]
    near = {key: member for key, member in metadata.items() if key.startswith(head)}
    return any(path in enclosing(found) for found, _ in pairs(near))


@functools.lru_cache(4096)
def enclosing(path: str) -> tuple[str, ...]:
    """The paths that exist if this one does: itself, and each that it lies under."""
    return *(path[: dot.start()] for dot in re.finditer(r"\.", path)), path


def key(value: Scalar) -> Key:
    """Equal for scalars that are equal: 1 is 1.0, but neither True nor "1". Numbers give points, all else terms."""
    if type(value) is int and -(2**53) <= value <= 2**53:
        return float(value), 0
    if isinstance(value, str):
        return f"s{value}"
    return "n" if value is None else "ft"[value] if isinstance(value, bool) else point(value)


def point(number: float) -> Point:
    if isinstance(number, float):
        return number + 0.0, 0  # no negative zero
    try:
        nearest = float(number)
    except OverflowError:
        return (math.inf if number > 0 else -math.inf), 0
    return nearest, max(-MOST_REMAINDER, min(MOST_REMAINDER, number - int(nearest)))


def instant(value: Any) -> int | None:
    """In microseconds since 1970, if the value is a date in RFC 3339 or YYYY-MM-DD. It is in UTC unless it says."""
    if not (isinstance(value, str) and _DATE.fullmatch(value)):
        return None
    try:
        return microseconds(datetime.fromisoformat(value.upper()))
    except ValueError:
        return None


def microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // _MICROSECOND
