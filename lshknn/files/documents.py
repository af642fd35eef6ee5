"""JSON, JSON Lines, and lines of text."""

import itertools
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import ijson
from pydantic_core import from_json

from lshknn.errors import InvalidInput
from lshknn.files.source import Chunk, Reading, Record, Source, chunked, malformed, of_records, opened

LISTS = ("items", "data", "products", "list_of_embeddings")  # under which an object may hold the items


def read_text(path: Path, reading: Reading) -> Source:
    with opened(path, reading) as file:
        if file.readline().strip().count("\t") == file.readline().strip().count("\t") > 0:
            raise InvalidInput("it looks like a table: name its columns with --text and --id, or pass --format tsv")
    return of_records("line", lines(path, reading, lambda text: {"text": text}), reading)


def read_json_lines(path: Path, reading: Reading) -> Source:
    return of_records("line", lines(path, reading, json_record), reading)


def read_json(path: Path, reading: Reading) -> Source:
    sys.set_int_max_str_digits(0)  # ijson crashes the process on an integer past that limit
    source = of_records("entry", _entries(path, reading, _prefix(path, reading)), reading)
    first = next(source.chunks)
    chunks = itertools.chain([first], source.chunks)
    if source.roles.id or not {"embedding", "index"} <= first.records[0].keys() <= {"object", "embedding", "index"}:
        return source._replace(chunks=chunks)
    # The reply of an embeddings service, in which `index` says which input a vector is for.
    bare = (chunk._replace(records=[record | {"object": None} for record in chunk.records]) for chunk in chunks)
    return source._replace(
        roles=source.roles._replace(id="index"), chunks=map(_without_nulls, bare), ids_are_places=True
    )


def json_record(text: str) -> Record:
    try:
        record = _record(from_json(text))
        # Python writes NaN for what pandas has no value for.
        return {name: value for name, value in record.items() if value == value} if "NaN" in text else record
    except InvalidInput:
        raise
    except ValueError as error:
        raise InvalidInput(f"it is not JSON: {str(error).replace(' line 1 ', ' ')}") from None


def lines(path: Path, reading: Reading, record: Callable[[str], Record]) -> Iterator[Chunk]:
    def rows() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(file, 1):
            if "\0" in line:
                raise InvalidInput(f"line {number}: it is not text; if the file is in UTF-16, pass --encoding utf-16")
            try:
                if text := line.strip():
                    yield number, record(text)
            except InvalidInput as error:
                yield number, malformed(number, str(error), reading)

    with opened(path, reading) as file:
        yield from chunked(rows(), path, file.buffer.tell)


def _record(value: Any) -> Record:
    if not isinstance(value, dict | list | str):
        raise InvalidInput(f"expected an object, a vector or a text, not {value!r:.40}")
    return value if isinstance(value, dict) else {"vector" if isinstance(value, list) else "text": value}


def _without_nulls(chunk: Chunk) -> Chunk:
    return chunk._replace(records=[{k: v for k, v in record.items() if v is not None} for record in chunk.records])


def _prefix(path: Path, reading: Reading) -> str:
    """Where the list of items is, as ijson names places."""
    keys: list[str] = []
    with opened(path, reading) as file:
        try:
            for prefix, event, value in ijson.parse(_as_utf8(file)):
                if (
                    prefix in ("item", *(f"{key}.item" for key in LISTS))
                    and "columns" not in keys
                    and "item" not in keys
                ):
                    return str(prefix)
                keys += [value] * (event == "map_key" and not prefix and len(keys) < 10)
        except ijson.JSONError as error:
            raise _not_json(error, "") from None
    raise InvalidInput(
        f"it holds no items, in a list or under {' or '.join(LISTS)}"
        + f"; it has {keys}. From pandas, save with orient='records'" * bool(keys)
    )


def _entries(path: Path, reading: Reading, prefix: str) -> Iterator[Chunk]:
    def rows() -> Iterator[tuple[int, Record]]:
        number = 0
        try:
            for number, value in enumerate(ijson.items(_as_utf8(file), prefix), 1):
                yield number, _record(_with_floats(value))
        except ijson.JSONError as error:
            raise _not_json(error, f" after entry {number}") from None
        except RecursionError:
            raise InvalidInput(f"entry {number}: it is nested too deep") from None
        except InvalidInput as error:
            raise InvalidInput(f"entry {number}: {error}") from None

    with opened(path, reading) as file:
        yield from chunked(rows(), path, file.buffer.tell)


def _as_utf8(file: TextIO) -> Any:
    return SimpleNamespace(read=lambda size: file.read(size).encode())


def _with_floats(value: Any) -> Any:
    """ijson can give floats itself, but then refuses integers of more than 63 bits."""
    if isinstance(value, list):
        return [float(member) if type(member) is Decimal else _with_floats(member) for member in value]
    if isinstance(value, dict):
        return {key: _with_floats(member) for key, member in value.items()}
    return float(value) if isinstance(value, Decimal) else value


def _not_json(error: Exception, where: str) -> InvalidInput:
    hint = "; if each line is an item, pass --format jsonl" * ("trailing" in str(error))
    hint += "; JSON has null, but no NaN" * ("NaN" in str(error))
    return InvalidInput(f"it is not JSON{where}: {str(error).splitlines()[0]}{hint}")
