"""A collection's lease. It has a file of its own, so that renewing it never waits for a long write."""

import contextlib
import sqlite3
from pathlib import Path

from lshknn.engines.embedded.sqlite import FORMAT, SqliteFile
from lshknn.engines.protocol import Claim


class ClaimFile(SqliteFile):
    def __init__(self, folder: Path, *, timeout: float, read_only: bool, create: bool = False) -> None:
        super().__init__(folder / "lease.sqlite", timeout=timeout, read_only=read_only, create=create)

    @classmethod
    def create(cls, folder: Path) -> None:
        file = cls(folder, timeout=0, read_only=False, create=True)
        with contextlib.closing(file), file.transaction(begin=None) as db:
            db.executescript(
                f"BEGIN; PRAGMA user_version = {FORMAT};"
                "CREATE TABLE lease (claim TEXT); INSERT INTO lease VALUES (NULL); COMMIT"
            )

    def read(self) -> Claim | None:
        with self.transaction() as db:
            return _claim(db)

    def swap(self, old: Claim | None, new: Claim | None) -> bool:
        with self.transaction("BEGIN IMMEDIATE") as db:
            if is_unchanged := _claim(db) == old:
                db.execute("UPDATE lease SET claim = ?", (new and new.model_dump_json(),))
            return is_unchanged


def _claim(db: sqlite3.Connection) -> Claim | None:
    (text,) = db.execute("SELECT claim FROM lease").fetchone()
    return Claim.model_validate_json(text) if text else None
