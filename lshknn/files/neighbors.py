"""Every item's neighbours to a file: a line an item in JSON Lines, and a row a pair in the other formats."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from lshknn.errors import InvalidInput
from lshknn.files.drafts import replacing, table_in
from lshknn.files.tables import to_cell
from lshknn.progress import bars
from lshknn.values import Hits

Graph = Iterator[tuple[str, Hits]]
COLUMNS = {"id": pa.string(), "rank": pa.int32(), "neighbor": pa.string(), "distance": pa.float64()}


def save(path: Path, graph: Graph, expected: int) -> int:
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise InvalidInput(f"{path}: its name must end in one of {', '.join(_WRITERS)}")
    count = itertools.count()
    with bars() as shown, replacing(path) as file:
        tracked = shown.track(graph, expected, description="finding neighbours")
        write(file, (entry for entry, _ in zip(tracked, count, strict=False)))
    return next(count)


def _pairs(graph: Graph) -> Iterator[tuple[Any, ...]]:
    for id, hits in graph:
        yield from zip(itertools.repeat(id), itertools.count(1), hits.ids, hits.distances)


def _write_lines(file: BinaryIO, graph: Graph) -> None:
    file.writelines(to_json({"id": id, "neighbors": h.ids, "distances": h.distances}) + b"\n" for id, h in graph)


def _write_table(separator: str, file: BinaryIO, graph: Graph) -> None:
    with table_in(file, separator) as rows:
        rows.writerow(COLUMNS)
        rows.writerows((_cell(id), rank, _cell(other), distance) for id, rank, other, distance in _pairs(graph))


def _cell(id: str) -> str:
    """Most ids stay as they are, digits too, so that the file joins with the catalogue. None may be a formula."""
    return id if id[0].isalnum() else to_cell(id)


def _write_parquet(file: BinaryIO, graph: Graph) -> None:
    pairs, schema = _pairs(graph), pa.schema(COLUMNS)
    with pq.ParquetWriter(file, schema) as writer:
        while page := list(itertools.islice(pairs, 100_000)):
            writer.write_table(pa.table(list(zip(*page, strict=True)), schema=schema))


_WRITERS: dict[str, Callable[[BinaryIO, Graph], None]] = {
    ".csv": functools.partial(_write_table, ","),
    ".tsv": functools.partial(_write_table, "\t"),
    ".jsonl": _write_lines,
    ".parquet": _write_parquet,
}
