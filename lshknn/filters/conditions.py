"""A filter once it is parsed: the few kinds of condition that an engine must evaluate."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from lshknn.filters.pairs import Key, Point


class Among(NamedTuple):
    """Some pair at the path has one of these keys."""

    path: str
    keys: frozenset[Key]


class Bound(NamedTuple):
    """Some number or date at the path is at least, or at most, this. A reserved path holds one date."""

    path: str
    kind: Literal["number", "date"]
    is_lower: bool
    point: Point


class Exists(NamedTuple):
    """Some pair is at or under the path."""

    path: str


class Not(NamedTuple):
    part: "Condition"


class Group(NamedTuple):
    needs_all: bool
    parts: tuple["Condition", ...]


Leaf = Among | Bound | Exists
Condition = Leaf | Not | Group  # tuples, yet no two of different kinds are ever equal
EVERYTHING, NOTHING = Group(True, ()), Group(False, ())


def all_of(parts: Iterable[Condition]) -> Condition:
    return _group(True, parts)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _group(False, parts)


def negated(part: Condition) -> Condition:
    if isinstance(part, Group) and not part.parts:
        return Group(not part.needs_all, ())
    return part.part if isinstance(part, Not) else Not(part)


def one_of(path: str, keys: Iterable[Key]) -> Condition:
    return Among(path, unique) if (unique := frozenset(keys)) else NOTHING


def _group(needs_all: bool, parts: Iterable[Condition]) -> Condition:
    """Flat, and with constants folded, so that a filter with no real condition is EVERYTHING."""
    flat: list[Condition] = []
    for part in parts:
        flat += part.parts if isinstance(part, Group) and part.needs_all == needs_all else [part]
    if (decisive := Group(not needs_all, ())) in flat:
        return decisive
    return flat[0] if len(flat) == 1 else Group(needs_all, tuple(flat))
