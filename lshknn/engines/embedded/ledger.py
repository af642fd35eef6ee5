"""A collection's SQLite file: ids, metadata and the model. Its commit is the commit point of every write.

Each version of an item gets a serial, which never changes and is never used again. The vector file holds the
vectors of the serials that the last compaction kept, then those of all later serials, in order.

SQLite keeps no checksums, so each value here has its own, and is verified whenever it is read.
"""

import contextlib
import functools
import itertools
import sqlite3
import struct
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args
from zlib import crc32

import numpy as np

from lshknn.engines.embedded.damage import MEND, REFIT, RESTORE, REWRITE, Damaged, Finding, altered_ids
from lshknn.engines.embedded.seals import all_unsealed, sealed, unsealed
from lshknn.engines.embedded.sqlite import FORMAT
from lshknn.engines.protocol import WouldBlock
from lshknn.values import Times, now

LEDGER = "ledger.sqlite"
ID_INDEX = "CREATE UNIQUE INDEX items_by_id ON items (id)"
WORDS = "CREATE VIRTUAL TABLE words USING fts5(text, tokenize = ascii)"  # by serial
_DEATH = "BEGIN INSERT INTO deaths (serial, size) VALUES (old.serial, old.size); END"
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
PRAGMA user_version = {FORMAT};
CREATE TABLE state (value BLOB);
INSERT INTO state VALUES (NULL);
CREATE TABLE blobs (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE items (
    serial INTEGER PRIMARY KEY, id TEXT NOT NULL, id_crc INT, vector_crc INT, size INT,
    created INT, updated INT, time_sum INT, metadata BLOB
);
{ID_INDEX};
CREATE TABLE deaths (number INTEGER PRIMARY KEY, serial INTEGER, size INT);
CREATE TABLE edits (serial INTEGER PRIMARY KEY, version INTEGER);
CREATE INDEX edits_by_version ON edits (version);
{WORDS};
CREATE TRIGGER replaced AFTER UPDATE OF serial ON items {_DEATH};
CREATE TRIGGER deleted AFTER DELETE ON items {_DEATH};
"""
# `id_crc` starts from the serial, so it ties the two together. `size` is the words in a set's row, which place the
# rows should the file be damaged. `edits` has the last version that changed an item's metadata alone.
# The times have a plain sum as their check, since SQL must keep it up where an upsert keeps the time of creation.
_MODULUS = 2**31 - 1
TIMES_ARE_SOUND = f"time_sum IS (created + updated) % {_MODULUS}"
ID_BYTES = "coalesce(CAST(id AS BLOB), x'')"
METADATA_AT_ONCE = 200
HURRIED_BYTES = 1 << 19
Blob = Literal["settings", "kept", "hasher", "queries", "calibration"]
BLOBS: tuple[Blob, ...] = get_args(Blob)


class State(NamedTuple):
    version: int  # counts commits
    written: int  # the next serial
    rows: int  # vectors in the file, dead ones included
    words: int  # that those take, of 32 bits each
    epoch: int  # the version that began the vector file
    generation: int  # names the hasher; 0 before the first fit
    tuned: int  # the version that set the calibration, or 0
    crc: int = 0  # of the vector file, up to `words`
    deaths_crc: int = 0  # of the serials that have died in this epoch
    doubted: int = 0  # the last version that asked every process to verify the collection anew


_STATE = struct.Struct(f"<{len(State._fields)}q")


class Record(NamedTuple):
    serial: int
    id: str
    vector_crc: int
    created: int  # microseconds since 1970
    updated: int
    metadata: bytes | None  # JSON


def serials_crc(serials: Sequence[int], crc: int) -> int:
    return crc32(np.array(serials, "<i8").data, crc)


@functools.cache
def metadata_query(count: int, hurried: bool) -> str:
    """Selects the metadata of so many serials as one row, which is faster than a row for each.

    In a hurry, it gives 0 for metadata that is larger than its share, and SQLite does not read that.
    """
    value = f"CASE WHEN length(metadata) > {HURRIED_BYTES // count} THEN 0 ELSE metadata END" if hurried else "metadata"
    return "SELECT " + ", ".join([f"(SELECT {value} FROM items WHERE serial = ?)"] * count)


class Ledger:
    """The queries, within one transaction."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path

    def begin(self, state: State, settings: bytes) -> None:
        self.db.executescript(SCHEMA)
        self.set_state(state)
        for name in BLOBS:
            self.set_blob(name, settings if name == "settings" else b"")

    def state(self) -> State:
        if (data := unsealed(self.db.execute("SELECT max(value) FROM state").fetchone()[0])) is None:
            raise Damaged(Finding(self.path, "its record of the last commit has been altered"))
        return State(*_STATE.unpack(data))

    def set_state(self, state: State) -> None:
        self.db.execute("UPDATE state SET value = ?", (sealed(_STATE.pack(*state)),))

    def blob(self, name: Blob) -> bytes:
        (value,) = self.db.execute("SELECT max(value) FROM blobs WHERE name = ?", (name,)).fetchone()
        if (data := unsealed(value)) is not None:
            return data
        part = {"settings": "record of the settings", "kept": "record of the last compaction"}.get(name, "model")
        raise Damaged(Finding(self.path, f"its {part} has been altered", REFIT if part == "model" else RESTORE))

    def set_blob(self, name: Blob, value: bytes) -> None:
        self.db.execute("REPLACE INTO blobs VALUES (?, ?)", (name, sealed(value)))

    def upsert(
        self, first: int, ids: Sequence[str], crcs: list[int], sizes: Iterable[int], metadata: Iterable[bytes | None]
    ) -> None:
        time, serials = now(), range(first, first + len(ids))
        created = f"CASE WHEN {TIMES_ARE_SOUND} THEN created ELSE ?6 END"
        blank = bytearray(sealed(b""))  # sqlite3 binds a bytearray at once, but first seeks an adapter for bytes
        texts = [bytearray(sealed(text)) if text else blank for text in metadata]
        self.db.executemany(
            f"INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 2 * ?6 % {_MODULUS}, ?7) ON CONFLICT (id) DO UPDATE"
            " SET serial = ?1, id_crc = ?3, vector_crc = ?4, size = ?5, metadata = ?7,"
            f" created = {created}, updated = ?6, time_sum = ({created} + ?6) % {_MODULUS}",
            zip(serials, ids, map(crc32, map(str.encode, ids), serials), crcs, sizes, itertools.repeat(time), texts),
        )

    def set_times(self, first_serial: int, times: Times) -> None:
        self.db.executemany(
            f"UPDATE items SET created = ?1, updated = ?2, time_sum = (?1 + ?2) % {_MODULUS} WHERE serial = ?3",
            ((*both, serial) for serial, both in enumerate(times, first_serial)),
        )

    def set_metadata(self, metadata: dict[int, bytes | None], version: int) -> None:
        """Of items whose records have just been read, and so verified."""
        time = now()
        self.db.executemany(
            f"UPDATE items SET metadata = ?1, updated = ?2, time_sum = (created + ?2) % {_MODULUS} WHERE serial = ?3",
            ((sealed(text or b""), time, serial) for serial, text in metadata.items()),
        )
        self.db.executemany("REPLACE INTO edits VALUES (?, ?)", ((serial, version) for serial in metadata))

    def set_words(self, words: Iterable[tuple[int, str]]) -> None:
        self.db.executemany("REPLACE INTO words (rowid, text) VALUES (?, ?)", words)

    def forget_words(self, known_deaths: int) -> None:
        """Of the serials that have died since."""
        self.db.execute(
            "DELETE FROM words WHERE rowid IN (SELECT serial FROM deaths WHERE number > ?)", (known_deaths,)
        )

    def death_count(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(number), 0) FROM deaths").fetchone()[0])

    def delete(self, ids: Sequence[str]) -> list[str]:
        """Return the ids not found."""
        return [id for id in ids if not self.db.execute("DELETE FROM items WHERE id = ?", (id,)).rowcount]

    def serial(self, id: str) -> int | None:
        for serial, crc in self.db.execute("SELECT serial, id_crc FROM items WHERE id = ?", (id,)).fetchall():
            if crc != crc32(id.encode(), serial):
                raise Damaged(self.altered([serial]))
            return int(serial)
        return None

    def matching(self, words: Sequence[str]) -> Generator[list[tuple[int, float]]]:
        """The serials and ranks of the items that have any of the words, least rank first, some at a time."""
        query = "SELECT rowid, bm25(words) AS value FROM words WHERE words MATCH ? ORDER BY value"
        return self.parts(query, " OR ".join(f'"{word}"' for word in words))  # no word holds a quotation mark

    def records(self, ids: Sequence[str]) -> list[Record]:
        query = (
            f"SELECT serial, vector_crc, created, updated, metadata, id_crc, {TIMES_ARE_SOUND} FROM items WHERE id = ?"
        )
        records, altered = [], []
        for id in ids:
            for serial, crc, created, updated, value, id_crc, is_sound in self.db.execute(query, (id,)).fetchall():
                if not is_sound or (text := unsealed(value)) is None or id_crc != crc32(id.encode(), serial):
                    altered.append(serial)
                else:
                    records.append(Record(serial, id, crc, created, updated, text or None))
        if altered:
            raise Damaged(self.altered(altered))
        return records

    def metadata(self, serials: Sequence[int], hurried: bool) -> list[bytes]:
        values = []
        for start in range(0, len(serials), METADATA_AT_ONCE):
            part = serials[start : start + METADATA_AT_ONCE]
            values += self.db.execute(metadata_query(len(part), hurried), part).fetchall()[0]
        if (texts := all_unsealed(values)) is None and hurried:
            raise WouldBlock
        return self._unsealed(serials, values) if texts is None else texts

    def ids_after(self, after: str) -> Generator[list[tuple[int, str]]]:
        """Serials and ids in order of id, some at a time."""
        query = f"SELECT serial, {ID_BYTES}, id_crc FROM items WHERE id > ? ORDER BY id"
        with contextlib.closing(self.parts(query, after)) as parts:
            for rows in parts:
                if altered := [serial for serial, id, crc in rows if crc32(id, serial) != crc]:
                    raise Damaged(altered_ids(self.path, self.names(altered)))
                yield [(serial, id.decode()) for serial, id, _ in rows]

    def edited(self, known_version: int) -> list[int]:
        query = "SELECT serial FROM edits INDEXED BY edits_by_version CROSS JOIN items USING (serial) WHERE version > ?"
        return [serial for (serial,) in self.db.execute(query, (known_version,))]

    def contents(self, field: str, needle: bytes, serials: list[int]) -> tuple[list[int], list[Any]]:
        """Serials and one field, of live items in rising order. Of metadata, only what holds `needle`."""
        value = field if field == "metadata" else f"CASE WHEN {TIMES_ARE_SOUND} THEN {field} END"
        query = f"SELECT serial, {value} FROM items WHERE serial"
        if serials[-1] - serials[0] < 4 * len(serials):
            rows = self.db.execute(f"{query} BETWEEN ? AND ?", (serials[0], serials[-1]))
        else:
            rows = self.db.execute(f"{query} IN (SELECT value FROM json_each(?))", (str(serials),))
        by_serial = dict(rows.fetchall())
        values = list(map(by_serial.get, serials))
        if field != "metadata":
            if None in values:
                raise Damaged(self.altered([serial for serial in serials if by_serial.get(serial) is None]))
            return serials, values
        # SQLite could look for the needle itself, but would pass over an item in which just that is damaged.
        texts = self._unsealed(serials, values)
        has_it = [text.find(needle) >= 0 for text in texts]
        return list(itertools.compress(serials, has_it)), list(itertools.compress(texts, has_it))

    def ids_between(self, first: int, end: int) -> tuple[dict[int, bytes], list[int]]:
        """The UTF-8 id of each live item in a range of serials, and the serials of those that have been altered."""
        query = f"SELECT serial, {ID_BYTES}, id_crc FROM items WHERE serial >= ? AND serial < ?"
        ids, altered = {}, []
        for serial, id, crc in self.db.execute(query, (first, end)):
            if crc32(id, serial) == crc:
                ids[serial] = id
            else:
                altered.append(serial)
        return ids, altered

    def names(self, serials: Iterable[int]) -> dict[int, str]:
        """The ids of damaged items, as far as they are known. The index has a second copy of each."""
        query = f"SELECT {ID_BYTES}, id_crc FROM items WHERE serial = ?"
        rows = {serial: row for serial in serials for row in self.db.execute(query, (serial,)).fetchall()}
        ids = {serial: id for serial, (id, _) in rows.items()}
        if unsound := {serial for serial, (id, crc) in rows.items() if crc32(id, serial) != crc}:
            for part in self.parts(f"SELECT serial, {ID_BYTES} FROM items INDEXED BY items_by_id ORDER BY id"):
                ids |= {serial: id for serial, id in part if serial in unsound}
        return {serial: id.decode(errors="replace") for serial, id in ids.items()}

    def altered(self, serials: Sequence[int]) -> Finding:
        if len(names := self.names(serials)) < len(set(serials)):
            return self.lost(len(set(serials)) - len(names))
        return Finding(self.path, "it has altered records of the items", REWRITE, tuple(names.values()))

    def altered_words(self) -> Finding:
        return Finding(self.path, "its index of words has been altered", MEND)

    def lost(self, count: int) -> Finding:
        return Finding(self.path, f"it has lost the records of {count:,} items")

    def survey(self) -> tuple[list[int], list[int], list[int]]:
        """The serials of all items, of those whose ids are altered, and of those whose metadata or times are."""
        serials, bad_ids, bad_records = list[int](), list[int](), list[int]()
        for rows in self.parts(f"SELECT serial, {ID_BYTES}, id_crc, {TIMES_ARE_SOUND}, metadata FROM items"):
            serials += [row[0] for row in rows]
            bad_ids += [serial for serial, id, crc, _, _ in rows if crc32(id, serial) != crc]
            bad_records += [serial for serial, _, _, is_sound, value in rows if not is_sound or unsealed(value) is None]
        return serials, bad_ids, bad_records

    def vector_crcs(self) -> Generator[list[tuple[int, Any]]]:
        return self.parts("SELECT serial, vector_crc FROM items")

    def sizes(self) -> list[Any]:
        """Of all the rows in the vector file."""
        query = "SELECT serial, size FROM items UNION ALL SELECT serial, size FROM deaths ORDER BY serial"
        return [size for _, size in self.db.execute(query)]

    def deaths(self, known: int) -> list[int]:
        """The serials that died in this epoch, but for the first `known`."""
        query = "SELECT coalesce(CAST(serial AS INT), -1) FROM deaths WHERE number > ?"
        return [serial for (serial,) in self.db.execute(query, (known,))]

    def verified_deaths(self, known: int, known_crc: int) -> list[int]:
        if serials_crc(deaths := self.deaths(known), known_crc) != self.state().deaths_crc:
            raise Damaged(Finding(self.path, "its list of deleted items has been altered"))
        return deaths

    def forget_deaths(self) -> None:
        self.db.execute("DELETE FROM edits WHERE serial IN (SELECT serial FROM deaths)")
        self.db.execute("DELETE FROM deaths")
        self.db.execute("INSERT INTO words (words) VALUES ('optimize')")  # until then, a delete only adds to it

    def parts(self, query: str, *parameters: Any) -> Generator[list[Any]]:
        """A cursor that is left open would keep its version of the file, even after the transaction."""
        with contextlib.closing(self.db.execute(query, parameters)) as cursor:
            while rows := cursor.fetchmany(1024):
                yield rows

    def _unsealed(self, serials: Sequence[int], values: list[Any]) -> list[bytes]:
        if (texts := all_unsealed(values)) is None:
            raise Damaged(
                self.altered([s for s, value in zip(serials, values, strict=True) if unsealed(value) is None])
            )
        return texts
