"""Files that appear whole, or not at all."""

import contextlib
import csv
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lshknn.errors import InvalidInput


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"cannot write in {path.parent.absolute()}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def table_in(file: BinaryIO, separator: str) -> Iterator[Any]:
    """A CSV writer. Excel needs the byte order mark. With all cells quoted, no other separator makes one a formula."""
    with open(file.fileno(), "w", encoding="utf-8-sig", newline="", closefd=False) as text:
        yield csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
