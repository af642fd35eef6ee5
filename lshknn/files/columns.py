"""The type of each column of a CSV file: the one way to read all its cells. If there are two, the user must say."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from lshknn.errors import InvalidInput
from lshknn.files import spellings
from lshknn.files.source import Reading

Reader = Callable[[str], Any]

_WAYS: dict[str, tuple[str, Reader]] = {  # the type that each gives, in order of preference
    **{mark: ("number", functools.partial(spellings.number, mark)) for mark in ("point", "comma")},
    **{order: ("date", functools.partial(spellings.date, order)) for order in ("dmy", "mdy")},
    "boolean": ("boolean", spellings.truth),
    "json": ("json", spellings.structure),
}
_BLANKS = {"n/a", "#n/a", "na", "nan", "null", "none", "-", "–", "—", "\\n"}  # in a column of text, they are text
# Whether a code happens to start with a zero differs from one day's file to the next, and its type must not.
_CODES = re.compile(r"(^|[\W_])(sku|ean|ean13|upc|gtin|isbn|mpn|asin|barcode|zip|postcode|code|phone|version)$", re.I)
_ROUNDED = re.compile(r"\d[.,]\d+E\+1\d")
MOSTLY = 0.8


class Column:
    def __init__(self, name: str, reading: Reading, given: str | None, is_id: bool) -> None:
        self.name, self._given, self._is_code = name, given, is_id or (not given and bool(_CODES.search(name)))
        barred = {"point", "comma"} - {reading.decimal} if reading.decimal else set()
        barred |= {"dmy", "mdy"} - {reading.dates} if reading.dates else set()
        ways = [way for way, (kind, _) in _WAYS.items() if way not in barred and given in (None, kind)]
        self._tried = [] if self._is_code else ways
        self.ways = self._tried.copy()  # those that have read every cell so far
        self._cells, self._fitting = 0, Counter[str]()
        self._misfit: dict[str, str] = {}  # for each type, the cell that ruled it out
        self._doubt, self._currencies, self._has_codes = "", set[str](), False

    def see(self, text: str, line: int) -> None:
        if self._is_code and _ROUNDED.fullmatch(text):
            raise InvalidInput(
                f"{self._where(text, line)} is a long number that a spreadsheet has cut short:"
                " format the column as text there, and save the file again"
            )
        if not self._tried or text.lower() in _BLANKS:
            return
        values = {way: value for way in self._tried if (value := _WAYS[way][1](text)) is not None}
        self._cells += 1
        for kind in {_WAYS[way][0] for way in values}:
            self._fitting[kind] += 1
        if lost := [way for way in self.ways if way not in values]:
            self._misfit |= {_WAYS[way][0]: self._where(text, line) for way in lost}
            self.ways = [way for way in self.ways if way in values]
        if len(self.ways) > 1 and not self._doubt and values[self.ways[0]] != values[self.ways[1]]:
            self._doubt = f"{self._where(text, line)} could be {values[self.ways[0]]} or {values[self.ways[1]]}"
        if "point" in values or "comma" in values:
            self._currencies.add(spellings.amount(text)[1])
        self._has_codes |= text[0] == "0" and text.isdigit() and len(text) > 1
        if self._cells == 200:  # spare the rest of a long file the ways that are out of the question
            self._tried = [way for way in self._tried if self._fitting[_WAYS[way][0]] > 100]

    def settle(self, habits: set[str]) -> tuple[str, Reader]:
        """The type, and how to read a cell. `habits` are the ways that other columns leave no doubt about."""
        if not self.ways or not self._cells:
            return self._as_text()
        kind, ways = _WAYS[self.ways[0]][0], self.ways
        if len(ways) > 1 and self._doubt and len(ways := [way for way in ways if way in habits]) != 1:
            flag = "--decimal point or --decimal comma" if kind == "number" else "--dates dmy or --dates mdy"
            raise InvalidInput(f"{self._doubt}: pass {flag}, or {self._as_typed('text')}")
        if len(currencies := self._currencies - {""}) > 1:
            raise InvalidInput(
                f"{self.name!r} mixes {' and '.join(sorted(currencies))}: {self._as_typed('text')} keeps both"
            )
        read = _WAYS[ways[0]][1]
        return kind, lambda text: None if text.lower() in _BLANKS else read(text)

    def _as_text(self) -> tuple[str, Reader]:
        """Unless it plainly should have another type: one slip must not make every filter on it miss."""
        for kind, misfit in self._misfit.items():
            if kind == self._given:
                raise InvalidInput(f"{misfit} is no {kind}, or is written in another way than those above it")
            if kind != "json" and self._fitting[kind] >= MOSTLY * self._cells and not self._has_codes:
                raise InvalidInput(
                    f"{misfit} is no {kind} like the others in its column: mend it, or pass {self._as_typed('text')}"
                )
        return self._given or "text", str if self._given in (None, "text") else lambda _: None

    def _where(self, text: str, line: int) -> str:
        return f"line {line}: {text!r:.60} in {self.name!r}"

    def _as_typed(self, kind: str) -> str:
        return f"--type {f'{self.name}={kind}'!r}"


def settle(columns: list[Column], separator: str) -> list[tuple[str, Reader]]:
    sure = {column.ways[0]: column.name for column in columns if len(column.ways) == 1}
    if "point" in sure and "comma" in sure:
        raise InvalidInput(
            f"{sure['point']!r} has decimal points and {sure['comma']!r} has decimal commas:"
            " mend one, or keep it as it is with --type NAME=text"
        )
    habits = set(sure)
    if separator == "," and "comma" not in habits:  # where the decimal mark is a comma, programs separate with another
        habits.add("point")
    return [column.settle(habits) for column in columns]
