"""A collection's lease. It has a file of its own, so that renewing it never waits for a long write.

Nothing stored depends on it, so a file that is missing or damaged holds no claim, and the next claim makes it anew.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from lshknn.engines.embedded.damage import Damaged, NewerFormat
from lshknn.engines.embedded.seals import sealed, unsealed
from lshknn.engines.embedded.sqlite import SqliteFile
from lshknn.engines.protocol import Claim
from lshknn.errors import Unavailable


class ClaimFile(SqliteFile):
    def __init__(self, folder: Path, *, timeout: float, read_only: bool) -> None:
        super().__init__(folder / "lease.sqlite", timeout=timeout, read_only=read_only, create=True)

    def read(self) -> Claim | None:
        if not os.path.lexists(self.path):
            self.close_idle()
            return None
        with contextlib.suppress(Damaged, NewerFormat), self.transaction() as db:  # the ledger has the real format
            return _claim(db)
        return None

    def swap(self, old: Claim | None, new: Claim | None) -> bool:
        try:
            return self._swap(old, new)
        except Unavailable as error:  # which has closed any connection to a file that is gone
            if isinstance(error, Damaged | NewerFormat):
                with contextlib.suppress(OSError):
                    os.truncate(self.path, 0)  # in place, as other processes have it open
            elif getattr(error.__cause__, "sqlite_errorcode", 0) != sqlite3.SQLITE_READONLY_DBMOVED:
                raise
        return self._swap(old, new)

    def _swap(self, old: Claim | None, new: Claim | None) -> bool:
        with self.transaction("BEGIN IMMEDIATE") as db:
            db.execute("CREATE TABLE IF NOT EXISTS lease (claim BLOB)")
            if is_unchanged := _claim(db) == old:
                db.execute("DELETE FROM lease")
                db.execute("INSERT INTO lease VALUES (?)", (new and sealed(new.model_dump_json().encode()),))
            return is_unchanged


def _claim(db: sqlite3.Connection) -> Claim | None:
    text = unsealed(db.execute("SELECT max(claim) FROM lease").fetchone()[0])
    return Claim.model_validate_json(text) if text else None
