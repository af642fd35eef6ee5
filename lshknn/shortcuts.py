"""The Shortcuts of the searches that have been made, so that repeating one with another vector or filter is quick."""

import pickle
from collections.abc import Hashable
from typing import Any

from lshknn.engines.protocol import Shortcut
from lshknn.filters import syntax
from lshknn.filters.conditions import Condition
from lshknn.values import Hits

MOST = 1000
LONGEST_FILTER = 10_000  # bytes, of one that is kept


class Shortcuts:
    """A `kind` is whatever tells one search from another, but for its vector and filter."""

    def __init__(self) -> None:
        self._shortcuts: dict[Hashable, Shortcut] = {}
        self._conditions: dict[bytes, Condition] = {}

    def search(self, kind: Hashable, vector: Any, where: Any) -> Hits | None:
        """None for what is new, or wrong: the general path deals with that."""
        try:
            shortcut = self._shortcuts[kind, where is None]
            condition = None if where is None else self._condition(where)
        except Exception:  # pickle raises whatever the object does
            return None
        return shortcut(vector, condition)

    def keep(self, kind: Hashable, where: Any, shortcut: Shortcut | None) -> None:
        if shortcut:
            _put(self._shortcuts, (kind, where is None), shortcut)

    def _condition(self, where: Any) -> Condition:
        # Unlike ==, these bytes tell 1 from True. They are never read back.
        if not (condition := self._conditions.get(text := pickle.dumps(where))):
            filter = syntax.parse(where)
            condition = filter.condition
            if not filter.is_relative and len(text) <= LONGEST_FILTER:
                _put(self._conditions, text, condition)
        return condition


def _put(cache: dict[Any, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= MOST:
        cache.clear()
    cache[key] = value
