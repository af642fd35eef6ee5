"""CSV and TSV. A first pass checks every row and finds the columns' types, so a misfit stops it before any write."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pydantic_core import from_json, to_json

from lshknn import limits
from lshknn.errors import InvalidInput
from lshknn.files import columns
from lshknn.files.source import (
    CREATED,
    SETTINGS,
    UPDATED,
    Chunk,
    Malformed,
    Reading,
    Record,
    Roles,
    Source,
    check_distinct,
    chunked,
    malformed,
    named,
    opened,
)

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
EXPORTED = ["id", "vector", CREATED, UPDATED, SETTINGS]  # the first columns of an export
_FORCED_TEXT = re.compile(r'="([^"]*)"|\'([\d.,+-]+)')  # how programs keep a spreadsheet from dropping zeros


class Header(NamedTuple):
    separator: str
    row: int
    cells: list[str]
    roles: Roles


def read(path: Path, reading: Reading) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), 16 * limits.METADATA_BYTES))
    header = _header(path, reading)
    names, roles = _names(header.cells), header.roles
    check_distinct(names)
    if names[: len(EXPORTED)] == EXPORTED and header.separator in ",\t":
        return Source("line", roles, _chunks(path, reading, header, lambda cells: _exported(names, cells)))
    given = {named(name, names): kind for name, kind in reading.types.items()}
    given |= dict.fromkeys(roles.vector, "number" if len(roles.vector) > 1 else "text")
    typed = [columns.Column(name, reading, given.get(name), name in (roles.id, *roles.text)) for name in names]
    with opened(path, reading) as file:
        for line, cells in _rows(file, header, reading):
            for column, text in zip(typed, cells, strict=False):  # a malformed row has none
                if text:
                    column.see(text, line)
    kinds, readers = zip(*columns.settle(typed, header.separator), strict=True)

    def record(cells: list[str]) -> Record:
        values = ((name, read(text)) for name, read, text in zip(names, readers, cells, strict=True) if text)
        return {name: value for name, value in values if value is not None}

    types = {name: kind for name, kind in zip(names, kinds, strict=True) if name not in (roles.id, *roles.vector)}
    return Source("line", roles, _chunks(path, reading, header, record), types)


def to_cell(value: Any) -> str:
    """For an export. A cell is JSON, or else plain text. No spreadsheet takes either for a formula."""
    if isinstance(value, str) and re.fullmatch(r"\w[^\x00-\x1f]*(?<!\s)", value) and _from_cell(value) is value:
        return value
    return to_json(value).decode()


def _from_cell(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return from_json(text.lower() if text in ("TRUE", "FALSE") else text, allow_inf_nan=False)
    return text


def _exported(names: list[str], cells: list[str]) -> Record:
    values = [(name, _from_cell(text)) for name, text in zip(names, cells, strict=True) if text]
    record = {name: value for name, value in values if name in EXPORTED}
    fields = ((name, value) for name, value in values if name not in EXPORTED)
    return record | {"metadata": {_from_cell(name) if name[0] == '"' else name: value for name, value in fields}}


def _names(cells: list[str]) -> list[str]:
    return [cell or f"column {number}" for number, cell in enumerate(cells, 1)]


def _header(path: Path, reading: Reading) -> Header:
    """The first row that has the columns which are wanted, under whichever separator cuts it into the most."""
    found, faults = list[Header](), list[tuple[int, int, str]]()
    for separator in sorted(SEPARATORS, key=lambda mark: (mark == "\t") != (path.suffix.lower() != ".csv")):
        with opened(path, reading) as file, contextlib.suppress(csv.Error):
            for row, cells in enumerate(itertools.islice(_reader(file, separator, strict=False), HEADER_WITHIN)):
                cells = _trimmed(cells, 0)
                try:
                    found.append(Header(separator, row, cells, Roles.among(_names(cells), reading)))
                    break
                except InvalidInput as error:
                    faults += [(-row, sum(map(bool, cells)), str(error))] * (sum(map(bool, cells)) > 1 or not faults)
    if not found:
        if any("\\x00" in fault for _, _, fault in faults):
            raise UnicodeError
        raise InvalidInput(max(faults)[2] if path.stat().st_size and faults else "it holds no items")
    return max(found, key=lambda header: (len(header.cells) > 1, -header.row, len(header.cells)))


def _reader(file: TextIO, separator: str, strict: bool) -> Any:
    return csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)


def _trimmed(cells: list[str], width: int) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return [
        found[1] or found[2] or "" if cell.startswith(("=", "'")) and (found := _FORCED_TEXT.fullmatch(cell)) else cell
        for cell in cells
    ]


def _rows(file: TextIO, header: Header, reading: Reading) -> Iterator[tuple[int, list[str] | Malformed]]:
    """The line and the cells of each row below the header, but for empty rows and repeats of the header."""
    above = _reader(file, header.separator, strict=False)
    next(itertools.islice(above, header.row, None))
    rows, width, line = _reader(file, header.separator, strict=True), len(header.cells), above.line_num + 1
    try:
        for cells in rows:
            if any(cells := _trimmed(cells, width)) and cells != header.cells:
                if header.separator == "\t" and any(
                    "\n" in cell and cell.count("\t") >= width - 1 > 0 for cell in cells
                ):
                    raise csv.Error("it makes one cell of several rows")
                yield line, cells if len(cells) == width else malformed(line, _miscount(cells, header), reading)
            line = above.line_num + rows.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"line {line}: a quotation mark is out of place ({error}); within a value, write two"
        ) from None


def _miscount(cells: list[str], header: Header) -> str:
    width = len(header.cells)
    hint = f"a value with {header.separator!r} in it needs quotes" if len(cells) > width else "one is missing"
    return f"it has {len(cells)} cells, and the header has {width}: {hint}"


def _chunks(path: Path, reading: Reading, header: Header, record: Callable[[list[str]], Record]) -> Iterator[Chunk]:
    with opened(path, reading) as file:
        rows = _rows(file, header, reading)
        records = ((line, cells if isinstance(cells, Malformed) else record(cells)) for line, cells in rows)
        yield from chunked(records, path, file.buffer.tell)
