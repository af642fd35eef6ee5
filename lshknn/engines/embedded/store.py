"""A folder of collections. A catalogue maps each name to a folder whose own name is never used again."""

import contextlib
import shutil
import sqlite3
import threading
import uuid
from pathlib import Path

import numpy as np

from lshknn.engines.embedded.exact import FEW_QUERIES
from lshknn.engines.embedded.files import DROPPED, UNALIASED, map_signal, sync_folder
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import NO_SKIPS, PRICES, index_for
from lshknn.engines.embedded.kernels.exact import distances_of, search_rows
from lshknn.engines.embedded.kernels.masks import among, bounded
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.sqlite import FORMAT, SqliteFile, unavailable
from lshknn.engines.embedded.table import EmbeddedTable
from lshknn.engines.protocol import Ask, Table, WouldBlock, check_unaliased, is_a_collection, no_alias, no_collection
from lshknn.errors import InvalidInput, NotFound, Unavailable
from lshknn.forms import form_of
from lshknn.hashing.base import Effort
from lshknn.hashing.model import FAMILIES
from lshknn.values import Settings

CATALOGUE = "catalogue.sqlite"


class EmbeddedEngine:
    def __init__(self, root: Path, *, timeout: float, read_only: bool) -> None:
        self._timeout, self._read_only = timeout, read_only
        self._tables: dict[str, EmbeddedTable] = {}
        self._aliased: dict[str, tuple[EmbeddedTable, int]] = {}  # with its signal's UNALIASED, as it then was
        self._opening = threading.Lock()
        try:
            self._root = root.expanduser().resolve()
            if self._root.is_file():
                raise InvalidInput(f"{root} is a file, and a store is a folder")
            if not read_only:
                self._root.mkdir(parents=True, exist_ok=True)
            elif not (self._root / CATALOGUE).exists():
                raise NotFound(f"there is no store in {self._root}")
        except (OSError, RuntimeError) as error:
            raise unavailable(root, error) from error
        self._catalogue = SqliteFile(self._root / CATALOGUE, timeout=timeout, read_only=read_only, create=True)
        with self._catalogue.transaction() as db:
            is_new = not db.execute("PRAGMA user_version").fetchone()[0]
        if is_new:
            with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
                # A dropped collection keeps its row, without a name, until its folder is gone.
                db.execute("CREATE TABLE IF NOT EXISTS collections (name TEXT UNIQUE, folder TEXT, settings TEXT)")
                db.execute("CREATE TABLE IF NOT EXISTS aliases (name TEXT PRIMARY KEY, collection TEXT)")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                with contextlib.suppress(PermissionError):
                    sync_folder(self._root.parent)
        if not read_only:
            self._finish_drops()

    def create(self, name: str, settings: Settings) -> bool:
        folder = f"{name}-{uuid.uuid4().hex[:12]}"
        with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
            if name in _aliases(db):
                return False
            entry = (name, folder, settings.model_dump_json())
            if not db.execute("INSERT OR IGNORE INTO collections VALUES (?, ?, ?)", entry).rowcount:
                return False
            Folder.create(self._root / folder, settings)
            sync_folder(self._root)
        return True

    def open(self, name: str, hurried: bool = False) -> EmbeddedTable:
        table = self._tables.get(name)
        if table and not table.folder.signal[DROPPED]:
            return table
        if (known := self._aliased.get(name)) and known[0].folder.signal[UNALIASED] == known[1]:
            return known[0]
        if hurried:
            raise WouldBlock
        # While this transaction lasts, no drop can commit, and so none can remove the folder.
        with self._opening, self._catalogue.transaction() as db:
            alias, name = name, _aliases(db).get(name, name)
            self._aliased.pop(alias, None)
            if name not in (entries := self._close_unlisted(db)):
                raise no_collection(name)
            if name not in self._tables:
                path, settings = entries[name]
                folder = Folder(
                    path, Settings.model_validate_json(settings), timeout=self._timeout, read_only=self._read_only
                )
                self._tables[name] = EmbeddedTable(name, folder)
            table = self._tables[name]
            if alias != name:
                self._aliased[alias] = table, table.folder.signal[UNALIASED]
        if table.folder.signal[DROPPED] and not self._read_only:  # a drop is under way, or one failed
            with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
                query = "SELECT count(*) FROM collections WHERE name = ? AND folder = ?"
                table.folder.signal[DROPPED] = not db.execute(query, (name, table.folder.path.name)).fetchone()[0]
        return table

    def tables(self) -> list[Table]:
        return [table for table in self._tables.copy().values() if not table.folder.signal[DROPPED]]

    def aliases(self) -> dict[str, str]:
        with self._catalogue.transaction() as db:
            return _aliases(db)

    def alias(self, name: str, collection: str | None) -> None:
        # Exclusive, so that a reader which sees the signal change cannot read the catalogue before the commit.
        with self._catalogue.transaction("BEGIN EXCLUSIVE") as db:
            aliases, folders = _aliases(db), dict(db.execute("SELECT name, folder FROM collections"))
            if collection is None:
                if not db.execute("DELETE FROM aliases WHERE name = ?", (name,)).rowcount:
                    raise no_alias(name)
            elif name in folders:
                raise is_a_collection(name)
            elif (collection := aliases.get(collection, collection)) not in folders:
                raise no_collection(collection)
            else:
                db.execute("REPLACE INTO aliases VALUES (?, ?)", (name, collection))
            if name in aliases:
                map_signal(self._root / folders[aliases[name]], read_only=False)[UNALIASED] += 1

    def revalidate(self, name: str) -> float:
        return 0.0  # `open` sees a drop or a new alias at once

    def names(self) -> list[str]:
        with self._opening, self._catalogue.transaction() as db:
            return sorted(self._close_unlisted(db))

    def drop(self, name: str) -> None:
        with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
            check_unaliased(name, _aliases(db))
            if not (entry := db.execute("SELECT folder FROM collections WHERE name = ?", (name,)).fetchone()):
                raise no_collection(name)
            db.execute("UPDATE collections SET name = NULL WHERE name = ?", (name,))
            with contextlib.suppress(FileNotFoundError):
                map_signal(self._root / entry[0], read_only=False)[DROPPED] = 1
        with self._opening, self._catalogue.transaction() as db:
            self._close_unlisted(db)
        self._finish_drops()

    def warm_up(self) -> None:
        """Compile or load every kernel, then open every collection."""
        vectors, form = np.eye(FEW_QUERIES, dtype=np.float32), form_of(FEW_QUERIES, "l2")
        snapshot = Snapshot.of(form.flat(vectors), form)
        for count in (1, len(vectors)):
            snapshot.nearest(vectors[:count], Ask(1, threads=1), None)
        search_rows.run(snapshot.items, snapshot.everything.rows, 1, vectors, NO_SKIPS, 0)
        distances_of.run(snapshot.items, snapshot.everything.rows, vectors)
        bounded.run(np.zeros(1), np.zeros(1, np.int32), 0.0, True)
        among.run(*[np.zeros(1, np.int32)] * 3, np.zeros(1, np.uint8))
        for family in map(FAMILIES.__getitem__, ("cells", "hyperplanes", "ivf")):  # one for each kind of index
            index = index_for(family.fit(vectors, form, len(vectors), family.takes(), PRICES))
            snapshot.rehashed(index).nearest(vectors, Ask(1), Effort(1.0, 1.0))
        for name in self.names():
            with contextlib.suppress(NotFound, Unavailable):  # a damaged one reports that when it is used
                self.open(name).view()

    def close(self) -> None:
        with self._opening:
            self._aliased.clear()
            while self._tables:
                self._tables.popitem()[1].folder.close()
        self._catalogue.close()

    def _close_unlisted(self, db: sqlite3.Connection) -> dict[str, tuple[Path, str]]:
        """Close the tables that have been dropped. Return the folder and settings of each collection that is left."""
        rows = db.execute("SELECT * FROM collections WHERE name NOT NULL")
        entries = {name: (self._root / folder, settings) for name, folder, settings in rows}
        for name, table in list(self._tables.items()):
            if name not in entries or entries[name][0] != table.folder.path:
                self._tables.pop(name).folder.close()
        return entries

    def _finish_drops(self) -> None:
        with self._catalogue.transaction() as db:
            folders = db.execute("SELECT folder FROM collections WHERE name IS NULL").fetchall()
        for (folder,) in folders:
            shutil.rmtree(path := self._root / folder, ignore_errors=True)
            if not path.exists():
                with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
                    db.execute("DELETE FROM collections WHERE folder = ?", (folder,))


def _aliases(db: sqlite3.Connection) -> dict[str, str]:
    return dict(db.execute("SELECT * FROM aliases ORDER BY name"))
