"""Transactions on one SQLite file, for any number of threads, and the translation of storage errors."""

import contextlib
import errno
import os
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lshknn.engines.embedded.damage import MEND, Damaged, Finding, NewerFormat
from lshknn.engines.protocol import WouldBlock
from lshknn.errors import Unavailable
from lshknn.threads import forks

FORMAT = 1  # of the whole store; kept as each file's user_version
STORAGE_ERRORS = sqlite3.Error, OSError, UnicodeDecodeError  # the last if SQLite quotes a damaged schema
# No query of ours is wrong or breaks a constraint, unless the file is not what we made it.
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT
_DENIALS = sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN


class Disturbed(Unavailable):
    """A file that was being read without locks has changed, so nothing that the transaction read can be trusted."""


def unavailable(path: Path, error: Exception) -> Unavailable:
    hint = ""
    if _code(error) in _DENIALS or getattr(error, "errno", 0) in (errno.EROFS, errno.EACCES):
        hint = " (it may be read-only: a connection with read_only=True needs no write permission)"
    elif _code(error) == sqlite3.SQLITE_IOERR:
        hint = " (the disk may be full, or failing)"
    return Unavailable(f"cannot use {path}: {error}{hint}")


def check_format(path: Path, found: int) -> None:
    if found > FORMAT:
        raise NewerFormat(f"{path} has format {found}, but this lshknn reads up to {FORMAT}: upgrade it")


def refuse_newer(path: Path) -> None:
    """Without changing a byte, as an ordinary connection may: it recovers a journal, and makes or empties a log."""
    with (
        contextlib.suppress(*STORAGE_ERRORS),
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as db,
    ):
        check_format(path, db.execute("PRAGMA user_version").fetchone()[0])


def _code(error: Exception) -> int | None:
    """SQLite's primary result code. Text that cannot be decoded counts as corrupt."""
    if isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError):
        return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)) & 0xFF
    return None


class _Connection(sqlite3.Connection):
    frozen_at: int | None = None  # if it takes no locks: when its file had last been changed


class SqliteFile:
    remedy = MEND  # for damage

    def __init__(self, path: Path, *, timeout: float, read_only: bool, create: bool = False) -> None:
        self.path, self._timeout, self._read_only = path, timeout, read_only
        # A reader asks for write access too, and does without if it must. It then can undo what a killed writer left.
        self._mode = "rwc" if create and not read_only else "rw"
        self._idle: list[_Connection] = []
        self._closed = False
        _open_files.add(self)

    @contextlib.contextmanager
    def transaction(self, begin: str | None = "BEGIN", hurried: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit on leaving, or roll back on an error. `BEGIN IMMEDIATE` waits to be the one writer."""
        try:
            db = self._take(hurried, only_reads=begin == "BEGIN")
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
                if db.frozen_at is not None and db.frozen_at != self.path.stat().st_mtime_ns:
                    raise Disturbed(f"{self.path} was written while it was being read without locks: try again")
        except STORAGE_ERRORS as error:
            if _code(error) in (*_DAMAGE, *_DENIALS):
                self.close_idle()  # they may outlive the cause, such as a file that was read-only when it was opened
            if _code(error) in _DAMAGE:
                raise Damaged(self.damage(f"SQLite says {str(error)!r:.200}")) from error
            if self._mode == "rw" and not os.path.lexists(self.path) and os.access(self.path.parent, os.X_OK):
                raise Damaged(Finding(self.path, "it is missing")) from error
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
            row: Sequence[Any] = db.execute(query, parameters).fetchall()[0]
            return row if db.frozen_at is None or db.frozen_at == self._at_rest_since() else None
        except STORAGE_ERRORS:
            return None
        finally:
            self._idle.append(db)

    def damage(self, fault: str) -> Finding:
        return Finding(self.path, fault, self.remedy)

    def close_idle(self) -> None:
        while True:
            try:  # no module can be relied on here, as the interpreter may be shutting down
                self._idle.pop().close()
            except IndexError:
                return

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    __del__ = close

    def _take(self, hurried: bool, only_reads: bool) -> _Connection:
        with contextlib.suppress(IndexError):
            while (db := self._idle.pop()).frozen_at is not None:
                if only_reads and db.frozen_at == self._at_rest_since():
                    break
                db.close()
            return db
        if hurried:  # connecting may wait for another process
            raise WouldBlock
        try:
            return self._connect(f"mode={self._mode}")
        except sqlite3.OperationalError as error:
            # Even a reader must make the log's shared memory, which a read-only folder or a full disk forbids.
            # It can do without, and without locks, for as long as nobody writes.
            is_hindered = only_reads and _code(error) in (*_DENIALS, sqlite3.SQLITE_IOERR)
            if not is_hindered or (since := self._at_rest_since()) is None:
                raise
        db = self._connect("mode=ro&immutable=1")
        db.frozen_at = since
        return db

    def _connect(self, options: str) -> _Connection:
        uri = f"{self.path.as_uri()}?{options}"
        db = sqlite3.connect(
            uri, timeout=self._timeout, uri=True, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        try:
            check_format(self.path, db.execute("PRAGMA user_version").fetchone()[0])
            db.executescript(
                f"PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA query_only = {self._read_only};"
                "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 4194304"
            )
        except BaseException:
            db.close()
            raise
        return db

    def _at_rest_since(self) -> int | None:
        """When the file was last changed. None if a log or a journal has more to say than the file alone."""
        for suffix in ("-wal", "-journal"):
            with contextlib.suppress(FileNotFoundError):
                if os.stat(f"{self.path}{suffix}").st_size:  # noqa: PTH116
                    return None
        return self.path.stat().st_mtime_ns


def _before_fork() -> None:
    """A child that inherits a connection believes it holds the parent's locks, and can corrupt the file."""
    for file in list(_open_files):
        file.close_idle()


_open_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
forks.preparations.append(_before_fork)
