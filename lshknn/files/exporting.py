"""A whole collection to a file, or to another store: ids, vectors, metadata, times and settings."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json, to_json

from lshknn.collection import Collection, Where
from lshknn.database import Database
from lshknn.errors import InvalidInput
from lshknn.files.arrays import items_beside
from lshknn.files.blueprint import Blueprint
from lshknn.files.drafts import replacing, table_in
from lshknn.files.source import CREATED, NO_ITEM, SETTINGS, UPDATED, Record
from lshknn.files.tables import EXPORTED, to_cell
from lshknn.forms import Form, form_of
from lshknn.values import EPOCH, Item

PAGE_FLOATS = 1 << 20

Pages = Iterator[list[Record]]


def export(shop: Collection, path: Path, format: str, where: Where | None, on_progress: Callable[[float], None]) -> int:
    """The file appears whole, or not at all. Return how many items it has."""
    info, count = shop.info(), 0
    form = form_of(info.dim, info.metric)

    def pages() -> Pages:
        nonlocal count
        settings = {SETTINGS: Blueprint.of(info).model_dump()}
        for items in _pages(shop, form, where, on_progress):
            records = list(map(_record, items))
            records[0] |= {} if count else settings
            count += len(records)
            yield records
        if not (count or where):
            blank = np.zeros(form.dim if form.is_dense else 0, np.float32)
            yield [_record(Item(NO_ITEM, blank, {}, EPOCH, EPOCH)) | settings]

    WRITERS[format](path, pages(), form)
    return count


def copy(shop: Collection, db: Database, name: str, on_progress: Callable[[float], None]) -> int:
    """Into a new collection, or over the items of one that an earlier copy has begun."""
    info, count = shop.info(), 0
    blueprint, is_new = Blueprint.of(info), name not in db
    target = blueprint.create(db, name) if is_new else db[name]
    blueprint.check(target.info())
    for items in _pages(shop, form_of(info.dim, info.metric), None, on_progress):
        ids, vectors, metadata = zip(*((item.id, item.vector, item.metadata) for item in items), strict=True)
        count += target.upsert(ids, vectors, metadata, times=[(item.created, item.updated) for item in items]).count
    blueprint.fit(target)
    return count


def _pages(
    shop: Collection, form: Form, where: Where | None, on_progress: Callable[[float], None]
) -> Iterator[list[Item]]:
    items, total, done = shop.scan(where), shop.count(where), 0
    while page := list(itertools.islice(items, min(5000, PAGE_FLOATS // form.width))):
        yield page
        on_progress((done := done + len(page)) / max(total, done))


def _record(i: Item) -> Record:
    return {"id": i.id, "vector": i.vector, "metadata": i.metadata, CREATED: i.created, UPDATED: i.updated}


def _json(record: Record) -> bytes:
    return to_json(record, fallback=lambda vector: vector.tolist())


def _write_json_lines(path: Path, pages: Pages, form: Form) -> None:
    with replacing(path) as file:
        file.writelines(_json(record) + b"\n" for page in pages for record in page)


def _write_json(path: Path, pages: Pages, form: Form) -> None:
    with replacing(path) as file:
        file.write(b"[")
        file.writelines(
            b",\n"[not i :] + _json(record) for i, record in enumerate(itertools.chain.from_iterable(pages))
        )
        file.write(b"\n]\n")


def _write_table(separator: str, path: Path, pages: Pages, form: Form) -> None:
    """A column for each field. They are known only at the end, so the rows wait in a temporary file."""
    fields: dict[str, None] = {}
    with replacing(path) as file, tempfile.TemporaryFile(dir=path.parent) as waiting:
        for record in itertools.chain.from_iterable(pages):
            fields |= dict.fromkeys(record["metadata"])
            own = {name: to_cell(value) for name, value in from_json(_json(record)).items() if name in EXPORTED}
            waiting.write(to_json([own, {name: to_cell(value) for name, value in record["metadata"].items()}]) + b"\n")
        waiting.seek(0)
        with table_in(file, separator) as rows:
            rows.writerow(
                [*EXPORTED, *(to_json(name).decode() if name in EXPORTED else to_cell(name) for name in fields)]
            )
            for own, metadata in map(from_json, waiting):
                rows.writerow([*map(own.get, EXPORTED), *map(metadata.get, fields)])


def _write_parquet(path: Path, pages: Pages, form: Form) -> None:
    time, texts = pa.timestamp("us", "UTC"), ("metadata", SETTINGS)
    vector = pa.list_(pa.float32(), form.dim) if form.is_dense else pa.list_(pa.int64())
    kinds = {"id": pa.string(), "vector": vector, CREATED: time, UPDATED: time}
    schema = pa.schema(kinds | dict.fromkeys(texts, pa.string()))
    with replacing(path) as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for page in pages:
            columns: dict[str, Any] = {name: [record.get(name) for record in page] for name in schema.names}
            if form.is_dense:
                columns["vector"] = pa.FixedSizeListArray.from_arrays(np.concatenate(columns["vector"]), form.dim)
            columns |= {name: [to_json(value).decode() if value else None for value in columns[name]] for name in texts}
            writer.write_table(pa.table(columns, schema))


def _write_npy(path: Path, pages: Pages, form: Form) -> None:
    if not form.is_dense:
        raise InvalidInput(f"the vectors of a {form.metric} collection differ in length: use another format than npy")

    def write_header(count: int) -> None:
        """numpy pads it, so that the count can grow in place."""
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, form.dim)})

    with replacing(path) as file, replacing(items_beside(path)) as others:
        write_header(count := 0)
        for record in itertools.chain.from_iterable(pages):
            file.write(record.pop("vector").astype("<f4").tobytes())
            others.write(_json(record) + b"\n")
            count += 1
        write_header(count)


WRITERS: dict[str, Callable[[Path, Pages, Form], None]] = {
    "csv": functools.partial(_write_table, ","),
    "tsv": functools.partial(_write_table, "\t"),
    "jsonl": _write_json_lines,
    "json": _write_json,
    "parquet": _write_parquet,
    "npy": _write_npy,
}
