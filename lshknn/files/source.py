"""What every reader gives, and which of a file's columns is for what."""

import fnmatch
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from numpy.typing import NDArray

from lshknn.errors import InvalidInput

CHUNK_ROWS, CHUNK_BYTES = 8192, 8 << 20
CREATED, UPDATED, SETTINGS = "_created", "_updated", "_collection"  # the columns that an export adds
NO_ITEM = ""  # the id of the one row that carries the settings of an empty collection
_USUAL = {
    "id": ("id", "_id", "sku", "__index_level_0__"),
    "vector": ("vector", "embedding"),
    "text": ("text",),
    "image": ("image",),
}

Record = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """What the user has said about a file."""

    id: str | None = None
    vector: Sequence[str] = ()
    text: Sequence[str] = ()
    image: str | None = None
    encoding: str = "utf-8-sig"
    types: Mapping[str, str] = field(default_factory=dict)  # by column
    decimal: str | None = None  # "point" or "comma"
    dates: str | None = None  # "dmy" or "mdy"
    skip_bad_rows: bool = False


class Malformed(Record):
    """In place of a line that cannot be read, so that the rows after it keep their numbers."""

    def __init__(self, fault: str) -> None:
        self.fault = fault


def malformed(line: int, fault: str, reading: Reading) -> Malformed:
    if not reading.skip_bad_rows:
        raise InvalidInput(f"line {line}: {fault}")
    return Malformed(fault)


class Roles(NamedTuple):
    """Columns, as the file spells them."""

    id: str | None
    vector: list[str]  # one that holds the vectors, or one for each dimension
    text: list[str]
    image: str | None

    @classmethod
    def among(cls, columns: Iterable[str], reading: Reading) -> "Roles":
        names = list(columns)

        def usual(role: str) -> list[str]:
            return next((found for name in _USUAL[role] if (found := _matching(name, names))), [])[:1]

        id = [named(reading.id, names)] if reading.id else usual("id")
        vector = [name for pattern in reading.vector for name in _by_pattern(pattern, names)]
        text, image = [named(name, names) for name in reading.text], reading.image and named(reading.image, names)
        if not (vector or text or image or (vector := usual("vector"))):
            text, image = usual("text"), "".join(usual("image"))
            if not (text or image):
                raise InvalidInput(f"name what to compare with --text, --image or --vector. {_listing(names)}")
        return cls(id[0] if id else None, vector, text, image or None)


class Chunk(NamedTuple):
    records: list[Record]
    places: Sequence[int | str]  # where each is in the file
    done: float  # the share of the file that has been read
    vectors: NDArray[Any] | None = None  # where they come as a block, and are not in the records


class Source(NamedTuple):
    unit: str  # what the places count
    roles: Roles
    chunks: Iterator[Chunk]
    types: Mapping[str, str] = {}  # of the columns, where the reader had to work them out
    ids_are_places: bool = False  # as they are if there is no column for them


def named(name: str, names: list[str]) -> str:
    if len(found := _matching(name, names)) != 1:
        raise InvalidInput(f"there is {'more than one' if found else 'no'} column {name!r}. {_listing(names)}")
    return found[0]


def check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInput(f"it has the column {repeated[0]!r} twice: rename one")


def _matching(name: str, names: list[str]) -> list[str]:
    return [name] if name in names else [other for other in names if other.casefold() == name.strip().casefold()]


def _by_pattern(pattern: str, names: list[str]) -> list[str]:
    """In the order of their numbers, which an export may not have kept: 2 comes before 10."""
    found = fnmatch.filter(names, pattern) or [named(pattern, names)]
    return sorted(found, key=lambda name: [int(part) for part in re.findall(r"[0-9]{1,9}", name)])


def _listing(names: list[str]) -> str:
    return f"The columns are {', '.join(f'{name!r:.40}' for name in names[:30])}{', ...' * (len(names) > 30)}"


def opened(path: Path, reading: Reading) -> TextIO:
    return path.open(encoding=reading.encoding)


def chunked(rows: Iterable[tuple[int, Record]], path: Path, position: Callable[[], int]) -> Iterator[Chunk]:
    """From the place and the record of each row. `position` says how many bytes have been read."""
    records: list[Record] = []
    places: list[int] = []
    size, start = max(path.stat().st_size, 1), 0
    for place, record in rows:
        records.append(record)
        places.append(place)
        if len(records) == CHUNK_ROWS or (len(records) % 16 == 0 and position() > start + CHUNK_BYTES):
            yield Chunk(records, places, (start := position()) / size)
            records, places = [], []
    if records:
        yield Chunk(records, places, 1.0)


def of_records(unit: str, chunks: Iterator[Chunk], reading: Reading) -> Source:
    """For a file without a header, whose first rows show its columns."""
    if not (first := next(chunks, None)):
        raise InvalidInput("it holds no items")
    roles = Roles.among(dict.fromkeys(name for record in first.records for name in record), reading)
    return Source(unit, roles, itertools.chain([first], chunks))
