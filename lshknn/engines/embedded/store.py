"""A folder of collections. A catalogue maps each name to a folder whose own name is never used again."""

import contextlib
import shutil
import threading
import uuid
from pathlib import Path

import numpy as np

from lshknn.engines.embedded.files import DROPPED, Signal, sync_folder
from lshknn.engines.embedded.kernels.results import id_text
from lshknn.engines.embedded.ledger import State
from lshknn.engines.embedded.rows import Rows
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.sqlite import FORMAT, SqliteFile, storage_errors
from lshknn.engines.embedded.table import EmbeddedTable
from lshknn.engines.protocol import Ask, WouldBlock
from lshknn.errors import NotFound, Unavailable
from lshknn.hashing.base import Effort
from lshknn.hashing.model import FAMILIES
from lshknn.values import Settings


class EmbeddedEngine:
    def __init__(self, root: Path, *, timeout: float, read_only: bool) -> None:
        self._timeout, self._read_only = timeout, read_only
        self._tables: dict[str, EmbeddedTable] = {}
        self._opening = threading.Lock()
        with storage_errors(root):
            self._root = root.expanduser().resolve()
            if not read_only:
                self._root.mkdir(parents=True, exist_ok=True)
            elif not (self._root / "catalogue.sqlite").exists():
                raise NotFound(f"there is no store in {self._root}")
        self._catalogue = SqliteFile(self._root / "catalogue.sqlite", timeout=timeout, read_only=read_only, create=True)
        with self._catalogue.transaction() as db:
            is_new = not db.execute("PRAGMA user_version").fetchone()[0]
        if is_new:
            with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
                db.execute("CREATE TABLE IF NOT EXISTS collections (name TEXT PRIMARY KEY, folder TEXT, settings TEXT)")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                with contextlib.suppress(PermissionError):
                    sync_folder(self._root.parent)

    def create(self, name: str, settings: Settings) -> bool:
        folder = f"{name}-{uuid.uuid4().hex[:12]}"
        with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
            entry = (name, folder, settings.model_dump_json())
            if not db.execute("INSERT OR IGNORE INTO collections VALUES (?, ?, ?)", entry).rowcount:
                return False
            EmbeddedTable.create(self._root / folder, settings)
            sync_folder(self._root)
        return True

    def open(self, name: str, hurried: bool = False) -> EmbeddedTable:
        table = self._tables.get(name)
        if table and not table.signal[DROPPED]:
            return table
        if hurried:
            raise WouldBlock
        with self._opening, self._catalogue.transaction() as db:
            entry = db.execute("SELECT folder, settings FROM collections WHERE name = ?", (name,)).fetchone()
            if (table := self._tables.get(name)) and (not entry or table.folder.name != entry[0]):
                self._tables.pop(name).close()
            if not entry:
                raise NotFound(f"there is no collection named {name!r}")
            if name not in self._tables:
                folder, settings = self._root / entry[0], Settings.model_validate_json(entry[1])
                self._tables[name] = EmbeddedTable(folder, settings, timeout=self._timeout, read_only=self._read_only)
            return self._tables[name]

    def names(self) -> list[str]:
        with self._catalogue.transaction() as db:
            return [name for (name,) in db.execute("SELECT name FROM collections ORDER BY name")]

    def drop(self, name: str) -> None:
        with self._catalogue.transaction("BEGIN IMMEDIATE") as db:
            entry = db.execute("SELECT folder FROM collections WHERE name = ?", (name,)).fetchone()
            if not entry:
                raise NotFound(f"there is no collection named {name!r}")
            db.execute("DELETE FROM collections WHERE name = ?", (name,))
            with contextlib.suppress(FileNotFoundError):
                Signal(self._root / entry[0], read_only=False).words[DROPPED] = 1
        with contextlib.suppress(NotFound):
            self.open(name)  # lets go of the dropped table
        shutil.rmtree(self._root / entry[0], ignore_errors=True)

    def warm_up(self) -> None:
        """Compile or load every kernel, then open every collection."""
        vectors = np.eye(2, dtype=np.float32)
        rows = Rows.empty().extended(np.arange(2), [b"a", b"b"])
        snapshot = Snapshot(State(0, 2, 2, 0, 0, 0), "l2", vectors, rows, 0)
        id_text.run(snapshot.items, snapshot.nearest(vectors, Ask(1), None)[1])
        for family, parameters in FAMILIES.values():
            snapshot.rehashed(family.fit(vectors, "l2", 2, parameters())).nearest(vectors, Ask(1), Effort(1.0, 1.0))
        for name in self.names():
            with contextlib.suppress(NotFound, Unavailable):  # a damaged one reports that when it is used
                self.open(name).view()

    def close(self) -> None:
        with self._opening:
            while self._tables:
                self._tables.popitem()[1].close()
        self._catalogue.close()
