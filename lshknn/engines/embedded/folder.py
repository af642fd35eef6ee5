"""One collection's folder: how its commits are made and announced, and how reads stay consistent with them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.catch_up import catch_up
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.claims import ClaimFile
from lshknn.engines.embedded.damage import Damaged, Finding
from lshknn.engines.embedded.files import VectorFile, sync
from lshknn.engines.embedded.ledger import LEDGER, Ledger, State
from lshknn.engines.embedded.selecting import Outrun, Selector
from lshknn.engines.embedded.selection import Selection
from lshknn.engines.embedded.signals import COMMITTED, DROPPED, SAVED, VERSION, YES, map_signal, witness, witnessed
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.sqlite import Disturbed, SqliteFile, refuse_newer, unavailable
from lshknn.engines.protocol import WouldBlock
from lshknn.errors import NotFound, Unavailable
from lshknn.filters.conditions import Condition
from lshknn.values import Settings


@dataclass
class Commit:
    """A write in progress. `state` is what it will commit."""

    ledger: Ledger
    state: State


class Folder:
    def __init__(self, path: Path, *, timeout: float, read_only: bool) -> None:
        self.path, self._timeout, self._read_only = path, timeout, read_only
        refuse_newer(path / LEDGER)
        if not path.is_dir():
            raise Damaged(Finding(path / LEDGER, "its folder is missing"))
        try:
            self.signal = map_signal(path, read_only=read_only)
        except OSError as error:
            raise unavailable(path, error) from error
        self.sqlite = SqliteFile(path / LEDGER, timeout=timeout, read_only=read_only)
        self.claims = ClaimFile(path, timeout=timeout, read_only=read_only)
        self.snapshot: Checked | None = None  # the newest that this process has made
        self.selector = Selector()
        self._catching_up, self._writing = threading.Lock(), threading.Lock()
        committed = witnessed(self.signal)
        with self.transaction("BEGIN") as ledger:
            state, self.settings = ledger.state(), Settings.model_validate_json(ledger.blob("settings"))
        if state.version < committed:  # SQLite silently ignores its log from the first damaged page on
            fault = f"it or its log has lost the last {committed - state.version:,} commits"
            raise Damaged(Finding(self.sqlite.path, fault, "Restore it, or accept that with `lshknn check --mend`"))
        if not read_only:
            self._mend_signal(state)

    @staticmethod
    def create(path: Path, settings: Settings) -> None:
        path.mkdir()
        _, crc = VectorFile(path, 0).create(settings.dim, [])
        file = SqliteFile(path / LEDGER, timeout=0, read_only=False, create=True)
        with contextlib.closing(file), file.transaction(begin=None) as db:
            Ledger(db, file.path).begin(State(0, 0, 0, 0, 0, 0, 0, crc), settings.model_dump_json().encode())
        map_signal(path, read_only=False)
        sync(path)

    def close(self) -> None:
        self.sqlite.close()
        self.claims.close()
        self.snapshot = None

    def current(self, hurried: bool = False) -> Checked:
        snapshot = self.snapshot
        if snapshot and snapshot.state.version == self.signal[VERSION]:
            return snapshot
        with self.read(hurried) as (snapshot, _):
            return snapshot

    @contextlib.contextmanager
    def read(self, hurried: bool = False) -> Iterator[tuple[Checked, Ledger]]:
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
    ) -> Iterator[tuple[Checked, Ledger, Selection | None]]:
        """As `read`, with the rows that meet the condition, if there is one. It refuses a damaged snapshot."""
        while True:
            with self.read(hurried) as (snapshot, ledger):
                snapshot.refuse_damage()
                try:
                    selection = where and self.selector.select(snapshot, None if hurried else ledger, where, hurried)
                except Outrun:
                    continue
                yield snapshot, ledger, selection
                return

    def advance(self, ledger: Ledger) -> Checked | None:
        """Catch up with a transaction. None if that is itself too old: begin another."""
        with self._catching_up:
            state = ledger.state()
            if self.snapshot and self.snapshot.state.version > state.version:
                return None
            try:
                self.snapshot, is_unsaved = catch_up(self.snapshot, ledger, self.settings.form)
            except FileNotFoundError:
                with self.transaction("BEGIN") as newer:
                    if newer.state().epoch == state.epoch:
                        raise Damaged(Finding(VectorFile(self.path, state.epoch).path, "it is missing")) from None
                return None  # a compaction has just replaced the vector file
            if is_unsaved and not self._read_only:
                self.save_checkpoint(self.snapshot)
            return self.snapshot

    def save_checkpoint(self, snapshot: Snapshot) -> None:
        self.signal[SAVED] = snapshot.state.written
        checkpoint.save(self.path, snapshot)

    def doubt(self) -> None:
        """Have every process verify the collection anew, so that none goes on serving what one has found damaged."""
        with self.commit() as commit:
            commit.state = commit.state._replace(doubted=commit.state.version)

    @contextlib.contextmanager
    def spreading_damage(self) -> Iterator[None]:
        """Around work that may find what no process knew."""
        try:
            yield
        except Damaged:
            with contextlib.suppress(Unavailable):
                self.doubt()
            raise

    def as_of(self, commit: Commit) -> Checked:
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
            self.signal[COMMITTED] = witness(commit.state.version)
        finally:
            self._writing.release()

    @contextlib.contextmanager
    def transaction(self, begin: str, hurried: bool = False) -> Iterator[Ledger]:
        try:
            with self.sqlite.transaction(begin, hurried) as db:
                yield Ledger(db, self.sqlite.path)
        except Unavailable as error:
            if self.signal[DROPPED] == YES:
                raise NotFound("the collection has just been dropped") from None
            if isinstance(error, Disturbed):
                self.snapshot, self.selector = None, Selector()
            raise

    def _mend_signal(self, state: State) -> None:
        """A writer that died may have announced a version that never came, which would slow every search."""
        if not 0 <= self.signal[SAVED] <= state.written:
            self.signal[SAVED] = 0
        if state.version != self.signal[VERSION]:
            with contextlib.suppress(Unavailable), self.sqlite.impatient("BEGIN IMMEDIATE") as db:
                self.signal[VERSION] = Ledger(db, self.sqlite.path).state().version
