"""One hit for each value of a field. An item with several values takes them all; one with none stands alone."""

from collections.abc import Iterable

from lshknn.filters.pairs import Key, key, scalars
from lshknn.metadata import Metadata
from lshknn.values import Hit


def groups_of(metadata: Metadata | None, path: str) -> set[Key]:
    return {key(value) for value in scalars(metadata or {}, path) if value is not None}


def leaders(hits: Iterable[Hit], path: str, closed: set[Key]) -> tuple[list[Hit], set[Key]]:
    """The first hit of each group that is not closed, and the groups that are closed after them."""
    first, closed = [], set(closed)
    for hit in hits:
        if closed.isdisjoint(groups := groups_of(hit.metadata, path)):
            first.append(hit)
            closed |= groups
    return first, closed
