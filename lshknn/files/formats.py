"""Which reader a file gets."""

import contextlib
import itertools
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from lshknn import images
from lshknn.errors import InvalidInput
from lshknn.files import arrays, documents, tables
from lshknn.files.source import Chunk, Reading, Roles, Source

READERS: dict[str, Callable[[Path, Reading], Source]] = {
    "csv": tables.read,
    "tsv": tables.read,
    "jsonl": documents.read_json_lines,
    "json": documents.read_json,
    "parquet": arrays.read_parquet,
    "npy": arrays.read_npy,
    "txt": documents.read_text,
}
_OTHER_SUFFIXES = {"tab": "tsv", "ndjson": "jsonl", "pq": "parquet"}
_WORKBOOKS = ("xlsx", "xls", "ods", "numbers")
_PHOTOS = {*images.SUFFIXES, ".heic", ".heif"}  # those two are refused by name, not passed over


def format_of(path: Path, given: str | None, formats: Collection[str]) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if (format := given or _OTHER_SUFFIXES.get(suffix, suffix)) not in formats:
        hint = "A spreadsheet saves as CSV, and opens that" if format in _WORKBOOKS else "--format names another"
        raise InvalidInput(f"the formats are {', '.join(formats)}, and not {format!r}. {hint}")
    return format


def read(path: Path, format: str | None, reading: Reading) -> Source:
    if path.is_dir():
        return _read_folder(path, reading)
    if path.exists() and not path.is_file():
        raise InvalidInput("it must be a file, as some formats are read twice")
    # Spreadsheets save tab-separated tables as .txt. Lines of text have no columns to name.
    has_columns = reading.id or reading.text or reading.vector or reading.image
    format = format_of(path, format, READERS)
    reader = READERS["tsv" if format == "txt" and has_columns else format]
    if reader is not tables.read and (reading.types or reading.decimal or reading.dates):
        raise InvalidInput(f"--type, --decimal and --dates are for CSV, as {format} has types of its own")
    return reader(path, reading)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Around all reading and writing of a file."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    except UnicodeError as error:
        raise InvalidInput(
            f"{path}: it is not text in {getattr(error, 'encoding', 'that encoding')}: save it as UTF-8,"
            " or pass --encoding, such as cp1252 for Excel's plain CSV and utf-16 for its Unicode text"
        ) from None
    except OSError as error:
        raise InvalidInput(f"{error.filename or path}: {error.strerror or error}") from None


def _read_folder(folder: Path, reading: Reading) -> Source:
    def fail(error: OSError) -> None:
        raise error

    def paths() -> Iterator[Path]:
        visited = set[Path]()
        for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
            if (real := Path(parent).resolve()) in visited:  # by a link
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            found = (Path(parent, name).relative_to(folder) for name in sorted(files) if not name.startswith("."))
            yield from (path for path in found if path.suffix.lower() in _PHOTOS)

    def chunks() -> Iterator[Chunk]:
        remaining, done = paths(), 0
        while part := list(itertools.islice(remaining, 256)):
            names, done = [path.as_posix() for path in part], done + len(part)
            folders = [{"folder": path.parent.as_posix()} if path.parent.name else {} for path in part]
            yield Chunk([{"id": n, "image": n, **f} for n, f in zip(names, folders, strict=True)], names, done / count)

    if not (count := sum(1 for _ in paths())):
        raise InvalidInput(f"it holds no images ({', '.join(sorted(images.SUFFIXES))})")
    return Source("file", Roles.among(["id", "image", "folder"], reading), chunks())
