"""One collection's folder: how its commits are made and announced, and how reads stay consistent with them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lshknn.engines.embedded.catch_up import catch_up
from lshknn.engines.embedded.claims import ClaimFile
from lshknn.engines.embedded.files import DROPPED, VERSION, VectorFile, map_signal
from lshknn.engines.embedded.ledger import SCHEMA, Ledger, State
from lshknn.engines.embedded.selecting import Outrun, Selector
from lshknn.engines.embedded.selection import Selection
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.sqlite import SqliteFile
from lshknn.engines.protocol import WouldBlock
from lshknn.errors import NotFound, Unavailable
from lshknn.filters.conditions import Condition
from lshknn.values import Settings

LEDGER = "ledger.sqlite"


@dataclass
class Commit:
    """A write in progress. `state` is what it will commit."""

    ledger: Ledger
    state: State


class Folder:
    def __init__(self, path: Path, settings: Settings, *, timeout: float, read_only: bool) -> None:
        self.path, self.settings, self._timeout, self._read_only = path, settings, timeout, read_only
        self.signal = map_signal(path, read_only=read_only)
        self.sqlite = SqliteFile(path / LEDGER, timeout=timeout, read_only=read_only)
        self.claims = ClaimFile(path, timeout=timeout, read_only=read_only)
        self.snapshot: Snapshot | None = None  # the newest that this process has made
        self.selector = Selector()
        self._catching_up, self._writing = threading.Lock(), threading.Lock()
        if not read_only:
            self._mend_signal()

    @staticmethod
    def create(path: Path, settings: Settings) -> None:
        path.mkdir()
        file = SqliteFile(path / LEDGER, timeout=0, read_only=False, create=True)
        with contextlib.closing(file), file.transaction(begin=None) as db:
            db.executescript(SCHEMA)
        map_signal(path, read_only=False)
        ClaimFile.create(path)
        VectorFile(path, 0, settings.dim).create([])

    def close(self) -> None:
        self.sqlite.close()
        self.claims.close()
        self.snapshot = None

    def current(self, hurried: bool = False) -> Snapshot:
        snapshot = self.snapshot
        if snapshot and snapshot.state.version == self.signal[VERSION]:
            return snapshot
        with self.read(hurried) as (snapshot, _):
            return snapshot

    @contextlib.contextmanager
    def read(self, hurried: bool = False) -> Iterator[tuple[Snapshot, Ledger]]:
        """A transaction, and the snapshot of the very version that it sees."""
        while True:
            with self.transaction("BEGIN", hurried) as ledger:
                version, snapshot = ledger.state().version, self.snapshot
                if not snapshot or snapshot.state.version != version:
                    if hurried:
                        raise WouldBlock
                    snapshot = self.advance(ledger)
                if snapshot:
                    yield snapshot, ledger
                    return

    @contextlib.contextmanager
    def select(
        self, where: Condition | None, hurried: bool = False
    ) -> Iterator[tuple[Snapshot, Ledger, Selection | None]]:
        """As `read`, with the rows that meet the condition, if there is one."""
        while True:
            with self.read(hurried) as (snapshot, ledger):
                try:
                    selection = where and self.selector.select(snapshot, None if hurried else ledger, where, hurried)
                except Outrun:
                    continue
                yield snapshot, ledger, selection
                return

    def advance(self, ledger: Ledger) -> Snapshot | None:
        """Catch up with a transaction. None if that is itself too old: begin another."""
        with self._catching_up:
            state = ledger.state()
            if self.snapshot and self.snapshot.state.version > state.version:
                return None
            try:
                self.snapshot = catch_up(self.snapshot, ledger, self.path, self.settings, self._read_only)
            except FileNotFoundError:
                with self.transaction("BEGIN") as newer:
                    if newer.state().epoch == state.epoch:
                        raise
                return None  # a compaction has just replaced the vector file
            return self.snapshot

    def as_of(self, commit: Commit) -> Snapshot:
        """The snapshot that a write starts from. To be asked for before it changes anything."""
        snapshot = self.advance(commit.ledger)
        assert snapshot  # none is newer than the one writer's
        return snapshot

    @contextlib.contextmanager
    def commit(self) -> Iterator[Commit]:
        # SQLite makes writers poll for their turn. The lock lets those of one process queue instead.
        if not self._writing.acquire(timeout=self._timeout):
            raise Unavailable(f"another write held {self.path} for more than {self._timeout:g} seconds")
        try:
            with self.transaction("BEGIN IMMEDIATE") as ledger:
                state = ledger.state()
                commit = Commit(ledger, state._replace(version=state.version + 1))
                yield commit
                ledger.set_state(commit.state)
                self.signal[VERSION] = commit.state.version
        finally:
            self._writing.release()

    @contextlib.contextmanager
    def transaction(self, begin: str, hurried: bool = False) -> Iterator[Ledger]:
        try:
            with self.sqlite.transaction(begin, hurried) as db:
                yield Ledger(db)
        except Unavailable:
            if self.signal[DROPPED]:
                raise NotFound("the collection has just been dropped") from None
            raise

    def _mend_signal(self) -> None:
        """A writer that died may have announced a version that never came, which would slow every search."""
        with self.transaction("BEGIN") as ledger:
            if ledger.state().version == self.signal[VERSION]:
                return
        with contextlib.suppress(Unavailable), self.sqlite.impatient("BEGIN IMMEDIATE") as db:
            self.signal[VERSION] = Ledger(db).state().version
