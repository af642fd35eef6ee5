"""A collection's SQLite file: ids, metadata and the model. Its commit is the commit point of every write.

Each version of an item gets a serial, which never changes and is never used again. The vector file holds the
vectors of the serials that the last compaction kept, then those of all later serials, in order.
"""

import contextlib
import functools
import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from lshknn.engines.embedded.sqlite import FORMAT
from lshknn.engines.protocol import WouldBlock
from lshknn.values import Times, now

SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
PRAGMA user_version = {FORMAT};
CREATE TABLE state (version, written, rows, words, epoch, generation, tuned);
INSERT INTO state VALUES (0, 0, 0, 0, 0, 0, 0);
CREATE TABLE blobs (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE items (serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, metadata BLOB, created INT, updated INT);
CREATE TABLE deaths (number INTEGER PRIMARY KEY, serial INTEGER);
CREATE TABLE edits (serial INTEGER PRIMARY KEY, version INTEGER);  -- the last that changed the metadata alone
CREATE INDEX edits_by_version ON edits (version);
CREATE VIRTUAL TABLE words USING fts5(text, tokenize = ascii);  -- by serial
CREATE TRIGGER replaced AFTER UPDATE OF serial ON items BEGIN INSERT INTO deaths (serial) VALUES (old.serial); END;
CREATE TRIGGER deleted AFTER DELETE ON items BEGIN INSERT INTO deaths (serial) VALUES (old.serial); END;
COMMIT;
"""
METADATA_AT_ONCE = 200
HURRIED_BYTES = 1 << 19
Blob = Literal["kept", "hasher", "queries", "calibration"]


class State(NamedTuple):
    version: int  # counts commits
    written: int  # the next serial
    rows: int  # vectors in the file, dead ones included
    words: int  # that those take, of 32 bits each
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
        self._db.execute(f"UPDATE state SET ({', '.join(State._fields)}) = (?, ?, ?, ?, ?, ?, ?)", state)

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

    def set_times(self, first_serial: int, times: Times) -> None:
        changes = ((*both, serial) for serial, both in enumerate(times, first_serial))
        self._db.executemany("UPDATE items SET created = ?, updated = ? WHERE serial = ?", changes)

    def set_metadata(self, metadata: dict[int, bytes | None], version: int) -> None:
        time = now()
        changes = ((text, time, serial) for serial, text in metadata.items())
        self._db.executemany("UPDATE items SET metadata = ?, updated = ? WHERE serial = ?", changes)
        self._db.executemany("REPLACE INTO edits VALUES (?, ?)", ((serial, version) for serial in metadata))

    def set_words(self, words: Iterable[tuple[int, str]]) -> None:
        self._db.executemany("REPLACE INTO words (rowid, text) VALUES (?, ?)", words)

    def forget_words(self, known_deaths: int) -> None:
        """Of the serials that have died since."""
        self._db.execute(
            "DELETE FROM words WHERE rowid IN (SELECT serial FROM deaths WHERE number > ?)", (known_deaths,)
        )

    def death_count(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(number), 0) FROM deaths").fetchone()[0])

    def delete(self, ids: Sequence[str]) -> list[str]:
        """Return the ids not found."""
        return [id for id in ids if not self._db.execute("DELETE FROM items WHERE id = ?", (id,)).rowcount]

    def matching(self, words: Sequence[str]) -> Generator[list[tuple[int, float]]]:
        """The serials and ranks of the items that have any of the words, least rank first, some at a time."""
        query = "SELECT rowid, bm25(words) AS value FROM words WHERE words MATCH ? ORDER BY value"
        return self._parts(query, " OR ".join(f'"{word}"' for word in words))  # no word holds a quotation mark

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

    def ids_after(self, after: str) -> Generator[list[tuple[int, str]]]:
        """Serials and ids in order of id, some at a time."""
        return self._parts("SELECT serial, id FROM items WHERE id > ? ORDER BY id", after)

    def edited(self, known_version: int) -> list[int]:
        query = "SELECT serial FROM edits INDEXED BY edits_by_version CROSS JOIN items USING (serial) WHERE version > ?"
        return [serial for (serial,) in self._db.execute(query, (known_version,))]

    def contents(
        self, field: str, needle: bytes, serials: list[int], first: int
    ) -> Iterator[tuple[list[int], list[Any]]]:
        """Serials and one field, of these items and of all from `first` on. Of metadata, only what holds `needle`."""
        query = (
            f"SELECT serial, {field} FROM items WHERE {'instr(metadata, ?1)' if field == 'metadata' else '?1 NOT NULL'}"
        )
        searches = [(" AND serial >= ?2", first), (" AND serial IN (SELECT value FROM json_each(?2))", str(serials))]
        for condition, parameter in searches[: 1 + bool(serials)]:
            for rows in self._parts(query + condition, needle or b'"', parameter):
                yield [serial for serial, _ in rows], [content for _, content in rows]

    def ids_between(self, first: int, end: int) -> list[tuple[int, bytes]]:
        """The serial and UTF-8 id of each live item in a range of serials, in order."""
        query = "SELECT serial, CAST(id AS BLOB) FROM items WHERE serial >= ? AND serial < ? ORDER BY serial"
        return self._db.execute(query, (first, end)).fetchall()

    def deaths(self, known: int) -> list[int]:
        """The serials that died in this epoch, but for the first `known`."""
        return [serial for (serial,) in self._db.execute("SELECT serial FROM deaths WHERE number > ?", (known,))]

    def forget_deaths(self) -> None:
        self._db.execute("DELETE FROM edits WHERE serial IN (SELECT serial FROM deaths)")
        self._db.execute("DELETE FROM deaths")
        self._db.execute("INSERT INTO words (words) VALUES ('optimize')")  # until then, a delete only adds to it

    def _parts(self, query: str, *parameters: Any) -> Generator[list[Any]]:
        """A cursor that is left open would keep its version of the file, even after the transaction."""
        with contextlib.closing(self._db.execute(query, parameters)) as cursor:
            while rows := cursor.fetchmany(1024):
                yield rows
