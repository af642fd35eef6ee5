"""Parquet and .npy, whose vectors come as blocks."""

import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lshknn.errors import InvalidInput
from lshknn.files import documents
from lshknn.files.source import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    CREATED,
    SETTINGS,
    Chunk,
    Reading,
    Record,
    Roles,
    Source,
    check_distinct,
)

_PLAIN = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_boolean)


def items_beside(path: Path) -> Path:
    """A file with the ids and metadata of an array's rows, a line each."""
    return path.with_name(path.name + ".jsonl")


def read_npy(path: Path, reading: Reading) -> Source:
    def mapped() -> Any:
        """Anew for each chunk, as the pages of a mapping count as this process's memory for as long as it lasts."""
        return np.lib.format.open_memmap(path, "r")

    try:
        shape, kind = mapped().shape, mapped().dtype
    except ValueError as error:
        raise InvalidInput(f"it is no .npy file of numbers, or is cut short: {error}") from None
    if len(shape) != 2 or not all(shape) or kind.kind not in "fiub":
        raise InvalidInput(f"expected a row of numbers for each item, not an array of {kind} with shape {shape}")
    step, beside, columns = max(1, CHUNK_BYTES // (4 * shape[1])), items_beside(path), dict[str, Any]()

    def records() -> Iterator[Record]:
        try:
            for chunk in documents.lines(beside, reading, documents.json_record):
                yield from chunk.records
        except InvalidInput as error:
            raise InvalidInput(f"in {beside.name}, {error}") from None

    if beside.exists():
        count = 0
        for record in records():
            columns, count = columns | record, count + 1
        if count != shape[0]:
            raise InvalidInput(f"it has {shape[0]:,} rows, but {beside.name} has {count:,}")

    def chunks() -> Iterator[Chunk]:
        others = records() if beside.exists() else None
        for start in range(0, shape[0], step):
            rows = range(start, min(start + step, shape[0]))
            about = [next(others) for _ in rows] if others else [{}] * len(rows)
            yield Chunk(about, rows, rows.stop / shape[0], np.array(mapped()[start : rows.stop]))

    return Source("row", Roles.among([*columns, "vector"], reading), chunks())


def read_parquet(path: Path, reading: Reading) -> Source:
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(f"it is no Parquet file, or is damaged: {error}") from None
    names = file.schema_arrow.names
    check_distinct(names)
    roles, count = Roles.among(names, reading), file.metadata.num_rows
    texts = ["metadata", SETTINGS] if {"metadata", CREATED, SETTINGS} <= set(names) else []  # an export's JSON

    def chunks() -> Iterator[Chunk]:
        start, numbers = 0, sum(file.metadata.row_group(0).column(i).num_values for i in range(len(file.schema)))
        step = min(2 * CHUNK_ROWS, max(64, CHUNK_BYTES // 4 * file.metadata.row_group(0).num_rows // max(numbers, 1)))
        try:
            with file:
                for batch in file.iter_batches(32 if roles.image else step, columns=names, use_threads=False):
                    vectors = _block([batch[name] for name in roles.vector])
                    others = [name for name in names if vectors is None or name not in roles.vector]
                    records: list[Record] = [{} for _ in range(len(batch))]
                    for name in others:
                        for record, value in zip(records, _values(batch[name], name in texts), strict=True):
                            if value is not None:
                                record[name] = value
                    yield Chunk(records, range(start, start := start + len(batch)), start / count, vectors)
        except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            raise InvalidInput(f"it cannot be read from row {start} on: {error}") from None

    return Source("row", roles, chunks() if count else iter(()))


def _block(columns: list[Any]) -> Any:
    """None unless they make a whole matrix. Row by row, any fault is then found and named."""
    if len(columns) != 1 or not hasattr(column := columns[0], "value_lengths") or column.null_count:
        return None
    lengths, numbers = pc.min_max(column.value_lengths()), column.flatten()
    if (
        lengths["min"] != lengths["max"]
        or numbers.null_count
        or not len(numbers)
        or not pa.types.is_primitive(numbers.type)
    ):
        return None
    return numbers.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def _values(column: Any, is_json: bool) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_float32(column.type):  # 19.99 must not become 19.989999771118164
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    if is_json:
        return [value and documents.json_record(value) for value in values]
    return values if any(is_kind(column.type) for is_kind in _PLAIN) else list(map(_as_json, values))


def _as_json(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {str(key): _as_json(member) for key, member in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else str(value) if isinstance(value, UUID) else value
