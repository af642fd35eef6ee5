"""A collection's SQLite file: ids, metadata and the model. Its commit is the commit point of every write.

Each version of an item gets a serial, which never changes and is never used again. The vector file holds the
vectors of the serials that the last compaction kept, then those of all later serials, in order.
"""

import functools
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from lshknn.engines.embedded.sqlite import FORMAT
from lshknn.engines.protocol import WouldBlock
from lshknn.values import now

SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
PRAGMA user_version = {FORMAT};
CREATE TABLE state (version, written, rows, epoch, generation, tuned);
INSERT INTO state VALUES (0, 0, 0, 0, 0, 0);
CREATE TABLE blobs (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE items (serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, metadata BLOB, created INT, updated INT);
CREATE TABLE deaths (number INTEGER PRIMARY KEY, serial INTEGER);
CREATE TRIGGER replaced AFTER UPDATE OF serial ON items BEGIN INSERT INTO deaths (serial) VALUES (old.serial); END;
CREATE TRIGGER deleted AFTER DELETE ON items BEGIN INSERT INTO deaths (serial) VALUES (old.serial); END;
COMMIT;
"""
METADATA_AT_ONCE = 200
HURRIED_BYTES = 1 << 19
Blob = Literal["kept", "hasher", "calibration"]


class State(NamedTuple):
    version: int  # counts commits
    written: int  # the next serial
    rows: int  # vectors in the file, dead ones included
    epoch: int  # the version that began the vector file
    generation: int  # names the hasher; 0 before the first fit
    tuned: int  # the version that set the calibration, or 0


class Record(NamedTuple):
    serial: int
    id: str
    metadata: bytes | None  # JSON
    created: int  # microseconds since 1970
    updated: int


@functools.cache
def metadata_query(count: int, hurried: bool) -> str:
    """Selects the metadata of so many serials as one row, which is faster than a row for each.

    In a hurry, it gives 0 for metadata that is larger than its share, and SQLite does not read that.
    """
    value = f"CASE WHEN length(metadata) > {HURRIED_BYTES // count} THEN 0 ELSE metadata END" if hurried else "metadata"
    return "SELECT " + ", ".join([f"(SELECT {value} FROM items WHERE serial = ?)"] * count)


class Ledger:
    """The queries, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def state(self) -> State:
        return State(*self._db.execute("SELECT * FROM state").fetchone())

    def set_state(self, state: State) -> None:
        self._db.execute(
            "UPDATE state SET (version, written, rows, epoch, generation, tuned) = (?, ?, ?, ?, ?, ?)", state
        )

    def blob(self, name: Blob) -> bytes | None:
        return next((value for (value,) in self._db.execute("SELECT value FROM blobs WHERE name = ?", (name,))), None)

    def set_blob(self, name: Blob, value: bytes | None) -> None:
        self._db.execute("REPLACE INTO blobs VALUES (?, ?)", (name, value))

    def upsert(self, first_serial: int, ids: Sequence[str], metadata: Iterable[bytes | None]) -> None:
        time = now()
        self._db.executemany(
            "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?4)"
            " ON CONFLICT (id) DO UPDATE SET serial = ?1, metadata = ?3, updated = ?4",
            (
                (serial, id, text, time)
                for serial, (id, text) in enumerate(zip(ids, metadata, strict=True), first_serial)
            ),
        )

    def set_metadata(self, metadata: dict[str, bytes | None]) -> None:
        time = now()
        changes = ((text, time, id) for id, text in metadata.items())
        self._db.executemany("UPDATE items SET metadata = ?, updated = ? WHERE id = ?", changes)

    def delete(self, ids: Sequence[str]) -> list[str]:
        """Return the ids not found."""
        return [id for id in ids if not self._db.execute("DELETE FROM items WHERE id = ?", (id,)).rowcount]

    def serial(self, id: str) -> int | None:
        return next(
            (serial for (serial,) in self._db.execute("SELECT serial FROM items WHERE id = ?", (id,)).fetchall()), None
        )

    def records(self, ids: Sequence[str]) -> list[Record]:
        return [Record(*row) for id in ids for row in self._db.execute("SELECT * FROM items WHERE id = ?", (id,))]

    def metadata(self, serials: Sequence[int], hurried: bool) -> list[bytes | None]:
        texts = []
        for start in range(0, len(serials), METADATA_AT_ONCE):
            part = serials[start : start + METADATA_AT_ONCE]
            texts += self._db.execute(metadata_query(len(part), hurried), part).fetchall()[0]
        if 0 in texts:
            raise WouldBlock
        return texts

    def page(self, after: str, limit: int) -> list[Record]:
        return [
            Record(*row)
            for row in self._db.execute("SELECT * FROM items WHERE id > ? ORDER BY id LIMIT ?", (after, limit))
        ]

    def ids_between(self, first: int, end: int) -> list[tuple[int, bytes]]:
        """The serial and UTF-8 id of each live item in a range of serials, in order."""
        query = "SELECT serial, CAST(id AS BLOB) FROM items WHERE serial >= ? AND serial < ? ORDER BY serial"
        return self._db.execute(query, (first, end)).fetchall()

    def deaths(self, known: int) -> list[int]:
        """The serials that died in this epoch, but for the first `known`."""
        return [serial for (serial,) in self._db.execute("SELECT serial FROM deaths WHERE number > ?", (known,))]

    def forget_deaths(self) -> None:
        self._db.execute("DELETE FROM deaths")
