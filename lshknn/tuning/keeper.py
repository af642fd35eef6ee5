"""When a process tends the collections that it has open: after its own writes, and on a regular round."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from lshknn.engines.protocol import Engine, Table
from lshknn.errors import Error
from lshknn.progress import following
from lshknn.threads import forks
from lshknn.tuning import care
from lshknn.tuning.lease import Lease

SMALL = 1 << 18  # floats; so few are tended within the write, as that takes a second or two
# In seconds. Work waits for a pause in the writes, as a load in progress would soon outdate it.
LULL, LONGEST_WAIT, ROUND, RETRY = 1.0, 30.0, 5.0, 60.0
REST = 4  # while writes go on, times as long as the last job took passes before the next


@dataclass
class _Ward:
    """What the keeper knows of one collection. Times are those of `time.monotonic`."""

    changed: int = 0  # items, by this process
    next_look: int = 0  # until it has changed so many, nothing can be due because of it
    size: tuple[int, int] = (-1, -1)  # the items and writes that it last saw
    last_change: float = -math.inf
    due_since: float | None = None
    is_owed: bool = False  # this process's writes have made the work due, so it does that before it ends
    job_end: float = -math.inf
    job_length: float = 0.0

    def is_ripe(self, is_writing: bool) -> bool:
        if (due_since := self.due_since) is None:
            return False
        now = time.monotonic()
        if not is_writing and now > self.last_change + LULL:
            return now > self.job_end + min(self.job_length, LONGEST_WAIT)
        return now > max(due_since + LONGEST_WAIT, self.job_end + REST * self.job_length)


class Keeper:
    """Its worker exists only while there is work, and is no daemon: a script's exit waits for what it owes."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._process = engine, 0
        self._ending, self._pays_debts = threading.Event(), True
        self._worker: threading.Thread | None = None

    def start(self) -> None:
        """Begin the rounds, unless they are under way in this process. The child of a fork begins its own."""
        if self._process != os.getpid():
            self._lock, self._worker, self._round_is_due = threading.Lock(), None, False
            self._wards: WeakKeyDictionary[Table, _Ward] = WeakKeyDictionary()
            self._writers: set[int] = set()
            self._process, self._ending = os.getpid(), threading.Event()
            threading.Thread(target=self._call_rounds, name="lshknn rounds", daemon=True).start()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Around a write, which is no lull however long it takes."""
        self._writers.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._writers.discard(thread)

    def note(self, name: str, changed: int) -> None:
        """After a write of so many items, which has succeeded whatever happens here."""
        with contextlib.suppress(Error):
            ward = self._ward(table := self._engine.open(name))
            with self._lock:
                ward.changed, ward.last_change = ward.changed + changed, time.monotonic()
                if ward.changed < ward.next_look or ward.is_owed:
                    return
            if self._look(table, ward) and (ward.size[0] * table.settings.dim > SMALL or self._tend(table, ward)):
                ward.is_owed = True
                self._wake()

    def end(self, pay_debts: bool = True) -> None:
        """Have the worker do what is owed at once, and then go."""
        self._pays_debts = self._pays_debts and pay_debts
        self._ending.set()

    def join(self) -> None:
        if self._process == os.getpid() and (worker := self._worker):
            worker.join()

    def _ward(self, table: Table) -> _Ward:
        return self._wards.get(table) or self._wards.setdefault(table, _Ward())

    def _is_ending(self) -> bool:
        return self._ending.is_set() or not threading.main_thread().is_alive()

    def _call_rounds(self) -> None:
        while not self._ending.wait(ROUND) and not self._is_ending():
            self._round_is_due = True
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            if not (self._worker and self._worker.is_alive()):
                self._worker = threading.Thread(target=self._work, name="lshknn upkeep", daemon=False)
                self._worker.start()

    def _work(self) -> None:
        while True:
            is_last, is_round, self._round_is_due = self._is_ending(), self._round_is_due, False
            for table in self._engine.tables():
                with contextlib.suppress(Error), forks.delayed():
                    self._visit(table, self._ward(table), is_round, is_last)
            with self._lock:
                if is_last or all(self._ward(table).due_since is None for table in self._engine.tables()):
                    self._worker = None
                    return
            self._ending.wait(0.1)

    def _visit(self, table: Table, ward: _Ward, is_round: bool, is_last: bool) -> None:
        if is_last:
            if ward.is_owed and self._pays_debts:
                self._tend(table, ward, patient=True)
        elif is_round or ward.is_ripe(bool(self._writers)):
            self._look(table, ward, thorough=True)
            if ward.is_ripe(bool(self._writers)):
                self._tend(table, ward)

    def _look(self, table: Table, ward: _Ward, thorough: bool = False) -> bool:
        """Whether work is due."""
        now, changed = time.monotonic(), ward.changed
        try:
            view = table.view()
            is_left_over = thorough and (table.is_untidy() or _was_abandoned(table))
        except Error:
            ward.job_end = now + ROUND
            raise
        with self._lock:
            if ward.size not in ((-1, -1), view.status[:2]):
                ward.last_change = now
            ward.size, ward.next_look = view.status[:2], changed + care.changes_until_due(table, view)
            if is_due := is_left_over or ward.changed >= ward.next_look:
                ward.due_since = ward.due_since or now
            else:
                ward.due_since, ward.is_owed = None, False
        return is_due

    def _tend(self, table: Table, ward: _Ward, patient: bool = False) -> bool:
        """Whether work is still due."""
        start = time.monotonic()
        ward.job_end, ward.job_length = start + LULL, 0.0  # if another process is at it, ask again then
        if not (lease := Lease.if_free(table, patient)):
            return True
        lease.should_stop = lambda: self._is_ending() and not (ward.is_owed and self._pays_debts)
        with following(table.name, lambda: lease.job if self._is_ending() else None):
            lease.run_unwatched(functools.partial(care.tend, table))
        has_failed = (claim := table.claim()) is not None and bool(claim.job.error)
        ward.job_end, ward.job_length = time.monotonic() + RETRY * has_failed, time.monotonic() - start
        ward.due_since = None
        return self._look(table, ward)


def _was_abandoned(table: Table) -> bool:
    """A job was cut off, or an automatic one failed. The failure of a user's stays on show."""
    claim = table.claim()
    return claim is not None and not claim.is_held and (claim.job.automatic or not claim.job.error)
