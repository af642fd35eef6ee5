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

from lshknn import embedders, images, limits
from lshknn.collection import Collection
from lshknn.database import Database
from lshknn.errors import Conflict, InvalidInput, NotFound
from lshknn.files import blueprint
from lshknn.files.records import id_in, is_exported, metadata_in, text_in, vector_in
from lshknn.files.source import CREATED, NO_ITEM, SETTINGS, UPDATED, Chunk, Malformed, Record, Source
from lshknn.forms import Form, form_of
from lshknn.vectors import DENSE_METRICS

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
                if len(chunk.records) == 1 and is_exported(only := chunk.records[0]) and only["id"] == NO_ITEM:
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
        prefers_images = not roles.text or embedders.medium_of(embedder or "") == "image"
        return "images" if roles.image and prefers_images else "texts"

    def _begin(self, chunk: Chunk) -> None:
        settings = next((r[SETTINGS] for r in chunk.records if is_exported(r) and r.get(SETTINGS)), None)
        if not (settings or self._info or "metric" in self.settings) and any(map(is_exported, chunk.records)):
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
        ids = [id_in(record, roles.id) for record in records] if roles.id else range(self.rows + start, self.rows + end)
        columns: dict[str, Any] = {"ids": [f"{self.id_prefix}{id}" for id in ids]}
        others = {roles.id, *roles.vector}
        if all(map(is_exported, records)):
            others |= {CREATED, UPDATED, SETTINGS}
            columns["times"] = None if self.merge else [(record[CREATED], record[UPDATED]) for record in records]
        if self.column != "vectors" or any(not record.keys() <= others for record in records):
            columns["metadata"] = [metadata_in(record, others) for record in records]
        if chunk.vectors is not None:
            columns["vectors"] = chunk.vectors[start:end]
        elif roles.vector:
            columns["vectors"] = [vector_in(record, roles.vector, self._set_form) for record in records]
        elif self.column == "texts":
            columns["texts"] = [text_in(record, roles.text) for record in records]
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
            if is_needed and value:
                raise InvalidInput(f"its {column!r} is a URL: download the images, and give their paths")
            if is_needed:
                raise InvalidInput(f"it has no {column!r}")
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
