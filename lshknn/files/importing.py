"""From the chunks of a file to the items of a collection."""

import contextlib
import os
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from lshknn import embedders, images, limits
from lshknn.collection import Collection
from lshknn.database import Database
from lshknn.errors import Conflict, InvalidInput, NotFound
from lshknn.files import blueprint, formats
from lshknn.files.source import CREATED, NO_ITEM, SETTINGS, UPDATED, Chunk, Malformed, Reading, Record, Source
from lshknn.forms import Form, form_of
from lshknn.names import as_id
from lshknn.vectors import DENSE_METRICS, Numbers, Vectors, as_numbers, as_vectors

THUMBNAIL = "_thumbnail"
ROWS_AT_ONCE = {"vectors": limits.BATCH, "texts": 2048, "images": 16}


@dataclass
class Import:
    """Rows are written in order, each under an id that the file decides. So running one again does no harm."""

    db: Database
    name: str
    source: Source
    folder: Path  # that the paths of images start from
    settings: dict[str, Any] = field(default_factory=dict)  # those that the user has asked for
    id_prefix: str = ""
    merge: bool = False
    replace: bool = False
    thumbnails: bool = True
    on_bad_row: Callable[[str], None] | None = None  # without it, one ends the import

    def __post_init__(self) -> None:
        self.rows = self.written = 0
        self.shop: Collection | None = None
        with contextlib.suppress(NotFound):
            self.shop = self.db[self.name]
        self.was_there, self._info = self.shop is not None, self.shop.info() if self.shop else None
        self._blueprint, self._unshown = blueprint.Blueprint(), set[str]()
        self._set_form: Form | None = None
        self.column = self._column_to_write()
        self.ids_are_places = self.source.ids_are_places or not self.source.roles.id

    def run(self, on_progress: Callable[[float], None]) -> None:
        done, step = 0.0, ROWS_AT_ONCE[self.column]
        for chunk in self.source.chunks:
            if not self.rows:
                self._begin(chunk)
                if len(chunk.records) == 1 and _is_exported(only := chunk.records[0]) and only["id"] == NO_ITEM:
                    continue
            for start in range(0, len(chunk.records), step):
                end = min(start + step, len(chunk.records))
                self._write(chunk, start, end)
                on_progress(done + (chunk.done - done) * end / len(chunk.records))
            done, self.rows = chunk.done, self.rows + len(chunk.records)
        if not self.shop:
            raise InvalidInput("it holds no items" + " that could be stored" * bool(self.rows))
        if not self.was_there:
            self._blueprint.fit(self.shop)

    def _column_to_write(self) -> str:
        """Of text and images, the embedder decides which is compared. The other is only shown."""
        roles, embedder = self.source.roles, self.settings.get("embedder") or (self._info and self._info.embedder)
        if roles.vector:
            return "vectors"
        return (
            "images" if roles.image and (not roles.text or embedders.medium_of(embedder or "") == "image") else "texts"
        )

    def _begin(self, chunk: Chunk) -> None:
        settings = next((r[SETTINGS] for r in chunk.records if _is_exported(r) and r.get(SETTINGS)), None)
        if not (settings or self._info or "metric" in self.settings) and any(map(_is_exported, chunk.records)):
            raise InvalidInput(f"it is an export without the row that has {SETTINGS!r} near its top: pass --metric")
        self._blueprint = blueprint.parse(settings, self.settings)
        known = vars(self._info) if self._info else self._blueprint.settings
        if (metric := known.get("metric", "l2")) not in DENSE_METRICS:
            if metric == "hamming" and "dim" not in known:
                raise InvalidInput("under hamming, pass the number of bits as --dim")
            self._set_form = form_of(known.get("dim", limits.SET_DIM), metric)
        if self._info:
            self._blueprint.check(self._info)
            if self.shop and self.ids_are_places and not self.replace:
                self._check_same_file(self.shop, chunk)
        elif self.column != "vectors":
            self.shop = self._blueprint.create(self.db, self.name, embedder=self.column.removesuffix("s"))
        elif dim := self._set_form.dim if self._set_form else known.get("dim"):
            self.shop = self._blueprint.create(self.db, self.name, dim=dim)
        elif lengths := [len(row["vectors"][0]) for row in self._first_rows(chunk)]:
            self.shop = self._blueprint.create(self.db, self.name, dim=statistics.mode(lengths))

    def _first_rows(self, chunk: Chunk) -> Iterator[dict[str, Any]]:
        for row in range(min(100, len(chunk.records))):
            with contextlib.suppress(InvalidInput):  # a bad one is named when its turn comes
                yield self._columns(chunk, row, row + 1, with_pictures=False)

    def _check_same_file(self, shop: Collection, chunk: Chunk) -> None:
        rows, info = {row["ids"][0]: row for row in self._first_rows(chunk)}, shop.info()
        form = form_of(info.dim, info.metric)
        for item in shop.get(rows.keys()):
            row = rows[item.id]
            if not (
                np.array_equal(form.read(item.vector), form.read(row["vectors"][0]))
                if self.column == "vectors"
                else all(item.metadata.get(name, value) == value for name, value in row["metadata"][0].items())
                and item.metadata.keys() & row["metadata"][0].keys()
            ):
                raise Conflict(
                    f"the file's ids are its row numbers, and {self.name!r} has another item {item.id!r}: name the"
                    " ids' column with --id, add these beside the others with --id-prefix, or pass --replace"
                )

    def _write(self, chunk: Chunk, start: int, end: int) -> None:
        """A refusal names no row, so the rows are halved until it does."""
        try:
            columns = self._columns(chunk, start, end)
            self.shop = self.shop or self._blueprint.create(self.db, self.name, dim=len(columns["vectors"][0]))
            self.shop.upsert(**columns, merge=self.merge)
            self.written += end - start
        except InvalidInput as error:
            if end - start > 1:
                self._write(chunk, start, (start + end) // 2)
                self._write(chunk, (start + end) // 2, end)
            elif self.on_bad_row:
                self.on_bad_row(f"{self.source.unit} {chunk.places[start]}: {error}")
            else:
                raise InvalidInput(f"{self.source.unit} {chunk.places[start]}: {error}") from None

    def _columns(self, chunk: Chunk, start: int, end: int, with_pictures: bool = True) -> dict[str, Any]:
        """The arguments of `upsert`."""
        roles, records = self.source.roles, chunk.records[start:end]
        if faults := [record.fault for record in records if isinstance(record, Malformed)]:
            raise InvalidInput(faults[0])
        ids = [_id(record, roles.id) for record in records] if roles.id else range(self.rows + start, self.rows + end)
        columns: dict[str, Any] = {"ids": [f"{self.id_prefix}{id}" for id in ids]}
        others = {roles.id, *roles.vector}
        if all(map(_is_exported, records)):
            others |= {CREATED, UPDATED, SETTINGS}
            columns["times"] = None if self.merge else [(record[CREATED], record[UPDATED]) for record in records]
        if self.column != "vectors" or any(not record.keys() <= others for record in records):
            columns["metadata"] = [_metadata(record, others) for record in records]
        if chunk.vectors is not None:
            columns["vectors"] = chunk.vectors[start:end]
        elif roles.vector:
            columns["vectors"] = [_vector(record, roles.vector, self._set_form) for record in records]
        elif self.column == "texts":
            columns["texts"] = [_text(record, roles.text) for record in records]
        if roles.image and with_pictures:
            pictures = [self._picture(metadata, roles.image) for metadata in columns.get("metadata", ())]
            columns |= {"images": pictures} if self.column == "images" else {}
        return columns

    def _picture(self, metadata: Record, column: str) -> bytes | Path | None:
        """The image of a row, whose metadata gets a thumbnail, as a service never opens a file."""
        is_needed, value = self.column == "images", metadata.get(column)
        if isinstance(value, dict):  # as Hugging Face's data sets store one
            value = value.get("bytes") or value.get("path")
        if not value or (isinstance(value, str) and re.match(r"https?://", value, re.I)):
            if is_needed:
                raise InvalidInput(
                    f"its {column!r} is a URL: download the images, and give their paths"
                    if value
                    else f"it has no {column!r}"
                )
            return None
        if isinstance(value, str) and not value.startswith("data:"):
            image: bytes | Path = self.folder / (
                value if os.path.lexists(self.folder / value) else value.replace("\\", "/")
            )
        else:
            image = images.as_image(value)
            del metadata[column]
        try:
            if self.thumbnails:
                metadata[THUMBNAIL] = images.data_url(images.decoded(image, "the image", images.THUMBNAIL_SIDE))
        except InvalidInput:
            if is_needed:
                raise
            self._unshown.add(str(value)[:1000])
        return image

    @property
    def unshown(self) -> int:
        """How many of the images that are only for show could not be read."""
        return len(self._unshown)


def queries_in(path: Path, shop: Collection) -> Vectors:
    """Of a file of vectors or text, or a folder of images."""
    with formats.naming(path):
        source, parts = formats.read(path, None, Reading()), []
        roles, info = source.roles, shop.info()
        set_form = None if info.metric in DENSE_METRICS else form_of(info.dim, info.metric)
        for records, _, _, vectors in source.chunks:
            if roles.vector:
                parts.append(
                    as_vectors([_vector(r, roles.vector, set_form) for r in records] if vectors is None else vectors)
                )
            elif roles.text:
                parts.append(shop.embed([_text(record, roles.text) for record in records]))
            else:
                folder = path if path.is_dir() else path.parent
                parts.append(shop.embed(images=[folder / str(_needed(record, str(roles.image))) for record in records]))
        return as_vectors([row for part in parts for row in part])


def _needed(record: Record, column: str) -> Any:
    if (value := record.get(column)) is None or value == "":
        raise InvalidInput(f"it has no {column!r}")
    return value


def _id(record: Record, column: str) -> str:
    id = _needed(record, column)
    # pandas makes floats of a column of integers that has a gap.
    return as_id(int(id) if isinstance(id, float) and id.is_integer() and abs(id) < 2**53 else id)


def _is_exported(record: Record) -> bool:
    return CREATED in record and UPDATED in record and "id" in record


def _metadata(record: Record, others: set[str | None]) -> Record:
    metadata = {name: value for name, value in record.items() if name not in others}
    if isinstance(inner := metadata.get("metadata"), dict) and not inner.keys() & metadata.keys() - {"metadata"}:
        del metadata["metadata"]
        return metadata | inner
    return metadata


def _text(record: Record, columns: list[str]) -> str:
    values = (value for column in columns if (value := record.get(column)) is not None)
    parts = (" ".join(map(str, value)) if isinstance(value, list) else str(value) for value in values)
    if not (text := "\n".join(filter(None, map(str.strip, parts)))):
        raise InvalidInput(f"it has no text in {' or '.join(map(repr, columns))}")
    return text


def _vector(record: Record, columns: list[str], set_form: Form | None) -> Numbers:
    value = [_needed(record, column) for column in columns]
    if len(value) > 1 or not isinstance(text := value[0], str):
        return as_numbers(value if len(value) > 1 else value[0])
    if set_form:
        return _positions(text.strip(), set_form)
    if len(text) > 8 and re.fullmatch(r"[A-Za-z0-9+/]+=*", text):
        return as_numbers(text)
    with contextlib.suppress(ValueError):
        return as_numbers(from_json(text))
    # As numpy prints one, or a database, or a person. Of commas and other separators both, the commas are decimal.
    inner = re.sub(r"np\.float\d+\((.*?)\)", r"\1", text).strip("[](){} ")
    separator = next(
        (mark for mark in (";", "|", ", ") if mark in inner), None if " " in inner or "\n" in inner else ","
    )
    try:
        return as_numbers(
            [float(part if separator == ", " else part.replace(",", ".")) for part in inner.split(separator)]
        )
    except ValueError:
        cut = ", and was printed with its middle left out" * ("..." in text)
        raise InvalidInput(f"{text!r:.60} in {columns[0]!r} is no list of numbers{cut}") from None


def _positions(text: str, form: Form) -> Numbers:
    """Whole numbers between any separators. Under `hamming`, also all the bits as the digits of one number."""
    if form.metric == "hamming":
        if len(text) == form.dim and not text.strip("01"):
            return as_numbers(list(map(int, text)))
        if 4 * len(digits := text.lower().removeprefix("0x")) == form.dim >= 16 and re.fullmatch("[0-9a-f]+", digits):
            return as_numbers(list(map(int, f"{int(digits, 16):0{form.dim}b}")))
    parts = re.findall(r"[^\s,;|]+", text.strip("[](){}"))
    if not all(re.fullmatch(r"(0|[1-9][0-9]{0,9})(\.0)?", part) for part in parts):
        bits = f", nor {form.dim} bits in binary or hexadecimal digits" * (form.metric == "hamming")
        raise InvalidInput(f"{text!r:.60} is no list of positions, which are whole numbers{bits}")
    return as_numbers(list(map(float, parts)))
