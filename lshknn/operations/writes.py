"""Operations that change items. Each is checked whole before anything is written."""

import os
from collections.abc import Iterable, Mapping, Set
from datetime import datetime
from numbers import Number
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from lshknn import metadata as meta
from lshknn import vectors
from lshknn.embedders import Embedders
from lshknn.embedders.base import Medium
from lshknn.engines.protocol import Engine
from lshknn.errors import InvalidInput
from lshknn.filters.pairs import microseconds
from lshknn.filters.syntax import Where, condition_of
from lshknn.images import IMAGE_SCHEMA
from lshknn.mapping import check_values
from lshknn.metadata import Metadata
from lshknn.names import ID_SCHEMA, Ids, as_id, is_bare
from lshknn.operations.base import Operation, Route
from lshknn.operations.media import Images, Texts, vectors_of
from lshknn.values import Settings, Written
from lshknn.vectors import MATRIX_JSON, VECTOR_SCHEMA, Vectors

_OBJECT = {"type": "object"}


def _ids(info: ValidationInfo) -> list[str]:
    """The ids that a column belongs to. Faults in the other columns are reported by id, so these come first."""
    if "ids" not in info.data:
        raise InvalidInput("not checked, as the ids are at fault")
    return list(info.data["ids"])


def _one_each(count: int, ids: list[str]) -> None:
    if count != len(ids):
        raise InvalidInput(f"expected {len(ids)}, one for each id, not {count}")


def _vector_column(value: Any, info: ValidationInfo) -> Vectors:
    ids = _ids(info)
    matrix = vectors.as_vectors(value, lambda i: f"the vector of item {ids[i]!r}" if i < len(ids) else f"vector {i}")
    _one_each(len(matrix), ids)
    return matrix


def _object_column(value: Any, info: ValidationInfo) -> list[Metadata]:
    ids = _ids(info)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidInput("expected a list, with an object for each id")
    if getattr(value, "ndim", 1) != 1:
        raise InvalidInput('expected a list, with an object for each id: of a data frame, pass .to_dict("records")')
    entries = list(value)
    _one_each(len(entries), ids)
    return [{} if entry is None else meta.checked(entry, id) for id, entry in zip(ids, entries, strict=True)]


Objects = Annotated[
    list[Metadata],
    PlainValidator(_object_column),
    WithJsonSchema({"type": "array", "items": {"anyOf": [_OBJECT, {"type": "null"}]}}),
]


class Write(Operation[Written]):
    wait: bool = Field(True, description="If false, the write may take about a second to become searchable.")


def _or_item_by_item(schema: dict[str, Any], kind: type["ColumnWrite"]) -> None:
    fields = {field: field_schema for field, (_, field_schema) in kind.columns.items()}
    required = [field for field, (column, _) in kind.columns.items() if column in schema["required"]]
    item = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    options = schema["properties"].keys() - {column for column, _ in kind.columns.values()}
    properties = {
        "items": {"type": "array", "items": item},
        **{key: schema["properties"][key] for key in sorted(options)},
    }
    by_column = {key: schema.pop(key) for key in ("type", "properties", "required", "additionalProperties")}
    by_item = {**by_column, "properties": properties, "required": ["items"]}
    schema["anyOf"] = [{"title": "Item by item", **by_item}, {"title": "Column by column", **by_column}]


class ColumnWrite(Write, json_schema_extra=_or_item_by_item):
    """Takes a list for each field, as Python passes them, or the same as `items`, one object an item."""

    columns: ClassVar[dict[str, tuple[str, dict[str, Any]]]]  # an item's field → its column, and its schema

    ids: Ids

    @model_validator(mode="before")
    @classmethod
    def _to_columns(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        names = [column for column, _ in cls.columns.values()]
        if "items" not in body:
            if "ids" not in body:
                raise InvalidInput(f"give `items`, a list of objects, or the lists {', '.join(names)}")
            if isinstance(body.get("ids"), set | frozenset):
                raise InvalidInput("ids: a set has no order, so it cannot be matched with the other lists")
            if "ids" in body and is_bare(body["ids"]):  # a bare id may come with bare values
                return body | {name: [body[name]] for name in names[1:] if _is_one_value(body.get(name))}
            return body
        items = body["items"]
        if not isinstance(items, list) or any(name in body for name in names):
            raise InvalidInput(f"give either `items`, a list of objects, or the lists {', '.join(names)}")
        required = {field for field, (column, _) in cls.columns.items() if cls.model_fields[column].is_required()}
        for i, item in enumerate(items):
            if not isinstance(item, dict):
                raise InvalidInput(f"items[{i}]: expected an object")
            if not i and "vector" in cls.columns:  # what the first item is compared by, all are
                required.add(next((field for field in ("text", "image") if item.get(field) is not None), "vector"))
            if not required <= item.keys() <= cls.columns.keys():
                field = min(item.keys() - cls.columns.keys() or required - item.keys())
                raise InvalidInput(f"items[{i}]: {'unknown' if field in item else 'missing'} field {field!r:.60}")
            try:
                as_id(item["id"])
            except InvalidInput as error:
                raise InvalidInput(f"items[{i}].id: {error}") from None
        given = {field for item in items for field, value in item.items() if value is not None} | required
        given |= cls.columns.keys() & ({"vector"} if not items else set())
        columns = {cls.columns[field][0]: [item.get(field) for item in items] for field in given}
        return {key: value for key, value in body.items() if key != "items"} | columns


def _is_one_value(value: Any) -> bool:
    """An object, a vector, a text or an image, as against a list of them."""
    if isinstance(value, list | tuple):
        return not value or isinstance(value[0], Number | np.bool_)
    return isinstance(value, str | bytes | os.PathLike | Mapping | Set | range) or getattr(value, "ndim", None) == 1


def _check_mapped(settings: Settings, ids: list[str], objects: list[Metadata] | None) -> None:
    if settings.mapping and objects:
        for id, entry in zip(ids, objects, strict=True):
            check_values(entry, settings.mapping, id)


class Upsert(ColumnWrite):
    """Add items, or replace those with the same id. Of an id given twice, the last wins."""

    route = Route("POST", "/collections/{name}/items", Written, writes=True)
    columns: ClassVar = {
        "id": ("ids", ID_SCHEMA),
        "vector": ("vectors", VECTOR_SCHEMA),
        "text": ("texts", {"type": "string"}),
        "image": ("images", IMAGE_SCHEMA),
        "metadata": ("metadata", _OBJECT),
        "times": ("times", {"type": "array", "items": {"type": "string", "format": "date-time"}}),
    }

    vectors: Annotated[Vectors, PlainValidator(_vector_column), *MATRIX_JSON] | None = None
    texts: Texts | None = None
    images: Images | None = None
    metadata: Objects | None = None
    times: list[tuple[datetime, datetime]] | None = Field(None, description="Created and updated, to restore items.")
    merge: bool = Field(False, description="Merge the metadata into what an item has, as an update does.")

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if sum(column is not None for column in (self.vectors, self.texts, self.images)) != 1:
            raise InvalidInput("give one of vectors, texts and images, the same for all items")
        if self.merge and self.times is not None:
            raise InvalidInput("times are for restoring items whole, and cannot go with merge")
        for name in ("texts", "images", "times"):
            if (column := getattr(self, name)) is not None and len(column) != len(self.ids):
                raise InvalidInput(f"{name}: expected {len(self.ids)}, one for each id, not {len(column)}")
        return self

    @property
    def is_slow(self) -> bool:
        return self.vectors is None

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        if self.vectors is not None:
            return self, name
        table, inputs = engine.open(name), self.texts or self.images or []
        medium: Medium = "image" if self.texts is None else "text"
        matrix = vectors_of(table, embedders, medium, inputs, False, lambda i: f"the {medium} of item {self.ids[i]!r}")
        return self.model_copy(update={"vectors": matrix}), table.name

    def run(self, engine: Engine, name: str) -> Written:
        assert self.vectors is not None
        table, ids, metadata = engine.open(name), self.ids, self.metadata
        settings = table.settings
        times = [(microseconds(created), microseconds(updated)) for created, updated in self.times or ()]
        matrix = settings.form.check(self.vectors, lambda i: f"the vector of item {ids[i]!r}")
        _check_mapped(settings, ids, metadata)
        if self.merge and ids:
            table.merge(ids, matrix, metadata or [{}] * len(ids), self.wait)
            return Written(len(set(ids)), [])
        if len(set(ids)) < len(ids):
            last = list({id: i for i, id in enumerate(ids)}.values())
            ids, matrix, metadata = [ids[i] for i in last], matrix[last], metadata and [metadata[i] for i in last]
            times = times and [times[i] for i in last]
        if ids:
            table.upsert(ids, matrix, metadata, times, self.wait)
        return Written(len(ids), [])

    def churn(self, name: str, reply: Written) -> tuple[str, int]:
        return name, reply.count


class Update(ColumnWrite):
    """Change the metadata of items by JSON merge patches (RFC 7396)."""

    route = Route("PATCH", "/collections/{name}/items", Written, writes=True)
    columns: ClassVar = {"id": ("ids", ID_SCHEMA), "metadata": ("patches", _OBJECT)}

    patches: Objects

    def run(self, engine: Engine, name: str) -> Written:
        table = engine.open(name)
        _check_mapped(table.settings, self.ids, self.patches)
        missing = list(dict.fromkeys(table.update(self.ids, self.patches, self.wait))) if self.ids else []
        return Written(len(set(self.ids)) - len(missing), missing)


class Delete(Write):
    """Delete items by id, or all that match a filter."""

    route = Route("POST", "/collections/{name}/delete", Written, writes=True)

    ids: Ids | None = None
    where: Where | None = None

    def run(self, engine: Engine, name: str) -> Written:
        if (self.ids is None) == (self.where is None):
            raise InvalidInput("give one of ids and where")
        table, ids = engine.open(name), list(dict.fromkeys(self.ids or ()))
        if self.where is None:
            missing = table.delete(ids, self.wait) if ids else []
            return Written(len(ids) - len(missing), missing)
        if (condition := condition_of(self.where)) is None:
            raise InvalidInput("where: it has no condition, and would delete every item; for that, drop the collection")
        return Written(table.delete_where(condition, self.wait), [])

    def churn(self, name: str, reply: Written) -> tuple[str, int]:
        return name, reply.count
