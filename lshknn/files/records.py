"""The parts of an item in a record, as people and programs write them."""

import contextlib
import re
from typing import Any

from pydantic_core import from_json

from lshknn.errors import InvalidInput
from lshknn.files.source import CREATED, UPDATED, Record
from lshknn.forms import Form
from lshknn.names import as_id
from lshknn.vectors import Numbers, as_numbers


def needed(record: Record, column: str) -> Any:
    if (value := record.get(column)) is None or value == "":
        raise InvalidInput(f"it has no {column!r}")
    return value


def id_in(record: Record, column: str) -> str:
    id = needed(record, column)
    # pandas makes floats of a column of integers that has a gap.
    return as_id(int(id) if isinstance(id, float) and id.is_integer() and abs(id) < 2**53 else id)


def is_exported(record: Record) -> bool:
    return CREATED in record and UPDATED in record and "id" in record


def metadata_in(record: Record, others: set[str | None]) -> Record:
    metadata = {name: value for name, value in record.items() if name not in others}
    if isinstance(inner := metadata.get("metadata"), dict) and not inner.keys() & metadata.keys() - {"metadata"}:
        del metadata["metadata"]
        return metadata | inner
    return metadata


def text_in(record: Record, columns: list[str]) -> str:
    values = (value for column in columns if (value := record.get(column)) is not None)
    parts = (" ".join(map(str, value)) if isinstance(value, list) else str(value) for value in values)
    if not (text := "\n".join(filter(None, map(str.strip, parts)))):
        raise InvalidInput(f"it has no text in {' or '.join(map(repr, columns))}")
    return text


def vector_in(record: Record, columns: list[str], set_form: Form | None) -> Numbers:
    value = [needed(record, column) for column in columns]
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
