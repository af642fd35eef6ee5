"""From a condition to the rows that meet it. The bits of each part are kept for as long as its snapshot is."""

import functools
import operator

import numpy as np

from lshknn.engines.embedded.columns import Column, Kind, kind_of
from lshknn.engines.embedded.ledger import Ledger
from lshknn.engines.embedded.selection import Bits, Selection
from lshknn.engines.embedded.snapshot import PATIENCE, Snapshot
from lshknn.engines.protocol import WouldBlock
from lshknn.filters.conditions import Condition, Group, Leaf, Not

COLUMN_BYTES, COLUMN_BYTES_A_ROW = 64 << 20, 256  # kept for the columns that were used last
SELECTIONS_KEPT = 256


class Outrun(Exception):
    """A column has moved on past the snapshot. Take a newer one."""


class Selector:
    def __init__(self) -> None:
        self._columns: dict[tuple[str, Kind], Column] = {}
        self._used: dict[tuple[str, Kind], int] = {}
        self._clock = 0

    def select(self, snapshot: Snapshot, ledger: Ledger | None, where: Condition, hurried: bool) -> Selection:
        """Without a ledger, it raises WouldBlock where it would need one."""
        if selection := (kept := snapshot.selections).get(where):
            return selection
        every, budget = snapshot.everything.bits, PATIENCE
        if len(kept) > SELECTIONS_KEPT:
            kept.clear()

        def bits(condition: Condition) -> Bits:
            nonlocal budget
            if isinstance(condition, Not):
                return ~bits(condition.part)
            if isinstance(condition, Group):
                if not condition.parts:
                    return every if condition.needs_all else np.zeros_like(every)
                return functools.reduce(
                    operator.and_ if condition.needs_all else operator.or_, map(bits, condition.parts)
                )
            if (found := snapshot.masks.get(condition)) is None:
                if hurried and (budget := budget - snapshot.state.rows) < 0:
                    raise WouldBlock
                if len(snapshot.masks) > SELECTIONS_KEPT:
                    snapshot.masks.clear()
                found = snapshot.masks[condition] = self._evaluate(snapshot, ledger, condition)
            return found

        return kept.setdefault(where, Selection(snapshot.items, bits(where) & every))

    def _evaluate(self, snapshot: Snapshot, ledger: Ledger | None, leaf: Leaf) -> Bits:
        name = leaf.path, kind_of(leaf)
        column = self._columns.get(name) or self._columns.setdefault(name, Column(*name))
        self._used[name] = self._clock = self._clock + 1
        if not column.lock.acquire(blocking=ledger is not None):
            raise WouldBlock
        try:
            if column.version != snapshot.state.version:
                if ledger is None:
                    raise WouldBlock
                if column.version > snapshot.state.version:
                    raise Outrun
                is_new = column.version < 0
                column.advance(snapshot, ledger)
                if is_new:
                    self._make_room(COLUMN_BYTES + COLUMN_BYTES_A_ROW * snapshot.state.rows)
            return column.bits(leaf)
        finally:
            column.lock.release()

    def _make_room(self, room: int) -> None:
        newest_first = sorted(self._columns.copy().items(), key=lambda entry: -self._used.get(entry[0], self._clock))
        for name, column in newest_first[1:]:
            if (room := room - column.bytes - 10_000) < 0:
                self._columns.pop(name, None)
                self._used.pop(name, None)
