"""Transactions on one SQLite file, for any number of threads, and the translation of storage errors."""

import contextlib
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lshknn.engines.protocol import WouldBlock
from lshknn.errors import Unavailable
from lshknn.threads import forks

FORMAT = 1  # of the whole store; kept as each file's user_version
STORAGE_ERRORS = sqlite3.Error, OSError


def unavailable(path: Path, error: Exception) -> Unavailable:
    hint = " (readers too need write permission, for SQLite's shared memory)" if "readonly" in str(error) else ""
    return Unavailable(f"cannot use {path}: {error}{hint}")


class SqliteFile:
    def __init__(self, path: Path, *, timeout: float, read_only: bool, create: bool = False) -> None:
        self.path, self._timeout = path, timeout
        self._uri = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc' if create else 'rw'}"
        self._idle: list[sqlite3.Connection] = []
        self._closed = False
        _open_files.add(self)

    @contextlib.contextmanager
    def transaction(self, begin: str | None = "BEGIN", hurried: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit on leaving, or roll back on an error. `BEGIN IMMEDIATE` waits to be the one writer."""
        try:
            db = self._take(hurried)
            try:
                if begin:
                    db.execute(begin)
                yield db
                db.commit()
            finally:
                db.rollback()
                self._idle.append(db)
                if self._closed:
                    self.close_idle()
        except STORAGE_ERRORS as error:
            raise unavailable(self.path.parent, error) from error

    @contextlib.contextmanager
    def impatient(self, begin: str | None) -> Iterator[sqlite3.Connection]:
        """A transaction for work that is not worth waiting for."""
        with (
            contextlib.closing(SqliteFile(self.path, timeout=0.1, read_only=False)) as file,
            file.transaction(begin) as db,
        ):
            yield db

    def row(self, query: str, parameters: Sequence[Any]) -> Sequence[Any] | None:
        """The one row of a query, in the fewest steps. None if that takes a new connection, or fails."""
        try:
            db = self._idle.pop()
        except IndexError:
            return None
        try:
            return db.execute(query, parameters).fetchall()[0]  # type: ignore[no-any-return]
        except sqlite3.Error:
            return None
        finally:
            self._idle.append(db)

    def close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    __del__ = close

    def _take(self, hurried: bool) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            if hurried:  # connecting may wait for another process
                raise WouldBlock from None
            db = sqlite3.connect(
                self._uri, timeout=self._timeout, uri=True, isolation_level=None, check_same_thread=False
            )
        try:
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise Unavailable(f"{self.path} has format {found}, but this lshknn reads up to {FORMAT}: upgrade it")
            db.executescript(
                "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;"
                "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 4194304"
            )
        except BaseException:
            db.close()
            raise
        return db


def _before_fork() -> None:
    """A child that inherits a connection believes it holds the parent's locks, and can corrupt the file."""
    for file in list(_open_files):
        file.close_idle()


_open_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
forks.preparations.append(_before_fork)
