"""The values that the items have at one path, by row, so that a condition is a few array operations.

A column is read from the ledger when a filter first names its path, and then follows the writes.
"""

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from lshknn import metadata as meta
from lshknn.engines.embedded.kernels.masks import among, bounded
from lshknn.engines.embedded.ledger import Ledger
from lshknn.engines.embedded.rows import extended
from lshknn.engines.embedded.selection import Bits, packed
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.filters import pairs
from lshknn.filters.conditions import Among, Bound, Leaf
from lshknn.filters.pairs import TIMES, Key, Point

Kind = Literal["key", "number", "date", "existence"]
Flags = NDArray[np.bool_]
ITEMS_AT_ONCE = 1024


def kind_of(leaf: Leaf) -> Kind:
    if isinstance(leaf, Bound):
        return leaf.kind
    return "key" if isinstance(leaf, Among) else "existence"


class Column:
    """It changes in place, so it serves the newest version that it has seen, and whoever holds its lock.

    Keys are numbered from 1. Each row has one slot, which is all that most need; further values, and integers that
    a double cannot hold, are listed apart.
    """

    def __init__(self, path: str, kind: Kind) -> None:
        self._path, self._kind, self.lock = path, kind, threading.Lock()
        self._blank = np.float64("nan") if kind in ("number", "date") else np.int32(0)
        self._reset()

    def _reset(self) -> None:
        self.version, self._epoch, self._written = -1, -1, 0
        self._serials = np.empty(0, np.int64)
        self._codes: dict[Key, int] = {}
        self._slots: NDArray[Any] = np.empty(0, self._blank.dtype)
        self._values: NDArray[Any] = self._slots.copy()
        self._rows, self._remainders = np.empty(0, np.int32), np.empty(0, np.int16)

    @property
    def bytes(self) -> int:
        return self._slots.nbytes + 16 * len(self._rows) + 100 * len(self._codes)

    def advance(self, snapshot: Snapshot, ledger: Ledger) -> None:
        state, rows = snapshot.state, snapshot.rows
        if len(self._codes) > 2 * (len(self._slots) + len(self._rows)) + 1000:  # most are of values long gone
            self._reset()
        try:
            if state.epoch != self._epoch:
                self._renumber(rows.serials)
            edited = ledger.edited(self.version) if self._written else []
            if edited := [serial for serial in edited if serial < self._written]:
                self._clear(rows.find(edited))
            self._slots = extended(self._slots, np.full(state.rows - len(self._slots), self._blank))
            # An item has no pair at a path unless its JSON holds each part of that, which is quick to see.
            field, needle = TIMES.get(self._path, "metadata"), to_json(max(self._path.split("."), key=len))[1:-1]
            first = rows.find([self._written])[0]
            wanted = np.r_[np.array(sorted(edited), np.int64), rows.serials[first:][rows.alive()[first:]]]
            for start in range(0, len(wanted), ITEMS_AT_ONCE):
                serials, contents = ledger.contents(field, needle, wanted[start : start + ITEMS_AT_ONCE].tolist())
                if serials:
                    self._add(rows.find(serials), contents)
        except BaseException:
            self._reset()
            raise
        self.version, self._epoch, self._written = state.version, state.epoch, state.written
        self._serials = rows.serials

    def bits(self, leaf: Leaf) -> Bits:
        """For each row, whether it meets the condition. Dead rows may seem to."""
        slots, values = self._slots, self._values
        if isinstance(leaf, Bound):
            (nearest, remainder), rows = leaf.point, self._rows
            beyond, within = (operator.gt, operator.ge) if leaf.is_lower else (operator.lt, operator.le)
            if len(rows):
                rows = rows[beyond(values, nearest) | ((values == nearest) & within(self._remainders, remainder))]
            if not within(0, remainder):  # a slot that holds just `nearest` falls short
                nearest = math.nextafter(nearest, math.inf if leaf.is_lower else -math.inf)
                nearest = math.nan if nearest == leaf.point[0] else nearest
            return np.asarray(bounded.run(slots, rows, nearest, leaf.is_lower))
        codes = [code for code in map(self._codes.get, leaf.keys) if code] if isinstance(leaf, Among) else [1]
        if len(codes) == 1 and not len(values):
            return packed(slots == codes[0])
        wanted = np.zeros(len(self._codes) + 2, np.uint8)
        wanted[codes] = 1
        return np.asarray(among.run(slots, self._rows, values, wanted))

    def _renumber(self, serials: NDArray[np.int64]) -> None:
        """After a compaction, which keeps the order of the rows that it keeps."""
        kept = np.isin(self._serials, serials, assume_unique=True)
        self._keep_others(kept[self._rows])
        self._slots, self._rows = self._slots[kept], (np.cumsum(kept, dtype=np.int32) - 1)[self._rows]

    def _clear(self, rows: NDArray[np.intp]) -> None:
        self._slots[rows] = self._blank
        if (stale := np.isin(self._rows, rows)).any():
            self._keep_others(~stale)

    def _keep_others(self, which: Flags) -> None:
        self._rows, self._values, self._remainders = self._rows[which], self._values[which], self._remainders[which]

    def _add(self, rows: NDArray[np.intp], contents: list[Any]) -> None:
        if self._path in TIMES:
            self._slots[rows] = contents
            return
        points_of = self._reader()
        found = [(i, *point) for i, metadata in enumerate(meta.loads(contents)) for point in points_of(metadata)]
        owners, values, remainders = np.array(found, np.float64).reshape(-1, 3).T
        rows, is_first = rows[owners.astype(np.intp)], (np.diff(owners, prepend=-1) > 0) & (remainders == 0)
        self._slots[rows[is_first]] = values[is_first]
        self._rows = extended(self._rows, rows[~is_first])
        self._values = extended(self._values, values[~is_first])
        self._remainders = extended(self._remainders, remainders[~is_first])

    def _reader(self) -> Callable[[meta.Metadata], list[Point]]:
        path, codes, scalars, point = self._path, self._codes, pairs.scalars, pairs.point
        readers: dict[Kind, Callable[[Any], list[Any]]] = {
            "existence": lambda item: [(1, 0)] * pairs.exists(item, path),
            "number": lambda item: [point(v) for v in scalars(item, path) if type(v) in (int, float)],  # type: ignore[arg-type]
            "date": lambda item: [point(t) for t in map(pairs.instant, scalars(item, path)) if t is not None],
            "key": lambda item: [(codes.setdefault(pairs.key(v), len(codes) + 1), 0) for v in scalars(item, path)],
        }
        return readers[self._kind]
