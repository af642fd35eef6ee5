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
_CODES = re.compile(r"(sku|isbn|gtin|code|phone|version)$|(^|[\W_])(ean|ean13|upc|mpn|asin|zip)($|[\W_])", re.I)
_DAMAGE = re.compile(r"(?P<rounded>\d([.,]\d{1,5})?E\+1[1-9])|#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|#{3,})")
MOSTLY = 0.8


class Column:
    def __init__(self, name: str, reading: Reading, given: str | None, is_text: bool) -> None:
        self.name, self._given, self._decimal = name, given, reading.decimal
        is_text = not given and (is_text or bool(_CODES.search(name)))
        barred = {"point", "comma"} - {reading.decimal} if reading.decimal else set()
        barred |= {"dmy", "mdy"} - {reading.dates} if reading.dates else set()
        self._tried = [way for way, (kind, _) in _WAYS.items() if not is_text and given in (None, kind)]
        self.ways = [way for way in self._tried if way not in barred]  # those that have read every cell so far
        self._cells, self._fitting = 0, Counter[str]()
        self._misfit: dict[str, str] = {}  # for each type, the cell that ruled it out
        self._doubt = self._with_comma = ""  # the first cell that two ways read differently, and that has a comma
        self._currencies = set[str]()
        self._is_all_digits = self._is_all_no = self._has_no_point = True

    def see(self, text: str, line: int) -> None:
        if not self._given and (damage := _DAMAGE.fullmatch(text)):
            raise InvalidInput(
                f"{self._where(text, line)} is a long number that a spreadsheet has cut short: format the column as"
                " text there, and save the file again"
                if damage["rounded"]
                else f"{self._where(text, line)} is a spreadsheet's error: mend it, or pass {self._as_text_flag}"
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
            self._has_no_point &= "." not in text
            self._with_comma = self._with_comma or ("," in text and self._where(text, line)) or ""
        self._is_all_digits &= text.isdigit()
        self._is_all_no &= text == "NO"
        if self._cells == 200:  # spare the rest of a long file the ways that are out of the question
            self._tried = [way for way in self._tried if self._fitting[_WAYS[way][0]] > 100]

    def settle(self, habits: set[str], separator: str) -> tuple[str, Reader]:
        """The type, and how to read a cell. `habits` are the ways that other columns leave no doubt about."""
        if not self.ways or (not self._given and (self._is_all_no or not self._cells)):  # NO is also Norway
            return self._as_text()
        kind, ways, currencies = _WAYS[self.ways[0]][0], self.ways, self._currencies - {""}
        if kind == "number" and separator == "," and not (currencies or self._decimal):
            if self._with_comma and self._has_no_point:
                raise InvalidInput(f"{self._with_comma} could be a number or a list: {self._advice(kind)}")
            if "comma" not in habits:  # where the decimal mark is a comma, programs separate with another
                habits = habits | {"point"}
        if len(ways) > 1 and self._doubt and len(ways := [way for way in ways if way in habits]) != 1:
            raise InvalidInput(f"{self._doubt}: {self._advice(kind)}")
        if len(currencies) > 1:
            raise InvalidInput(
                f"{self.name!r} mixes {' and '.join(sorted(currencies))}: {self._as_text_flag} keeps both"
            )
        read = _WAYS[ways[0]][1]
        return kind, lambda text: None if text.lower() in _BLANKS else read(text)

    def _as_text(self) -> tuple[str, Reader]:
        """Unless it plainly should have another type: one slip must not make every filter on it miss."""
        enough = max(2, min(MOSTLY * self._cells, self._cells - 1))
        for kind, misfit in self._misfit.items():
            if kind == self._given:
                raise InvalidInput(f"{misfit} is no {kind}, or is written in another way than those above it")
            if kind != "json" and self._fitting[kind] >= enough and not (self._is_all_digits or self._is_all_no):
                raise InvalidInput(
                    f"{misfit} is no {kind} like the others in its column: mend it, or pass {self._as_text_flag}"
                )
        return "text", str

    def _where(self, text: str, line: int) -> str:
        return f"line {line}: {text!r:.60} in {self.name!r}"

    def _advice(self, kind: str) -> str:
        flags = "--decimal point or --decimal comma" if kind == "number" else "--dates dmy or --dates mdy"
        return f"pass {flags}, or {self._as_text_flag}"

    @property
    def _as_text_flag(self) -> str:
        return f"--type {self.name + '=text'!r}"


def settle(columns: list[Column], separator: str) -> list[tuple[str, Reader]]:
    sure = {column.ways[0]: column.name for column in columns if len(column.ways) == 1}
    if "point" in sure and "comma" in sure:
        raise InvalidInput(
            f"{sure['point']!r} has decimal points and {sure['comma']!r} has decimal commas:"
            " mend one, or keep it as it is with --type NAME=text"
        )
    return [column.settle(set(sure), separator) for column in columns]
