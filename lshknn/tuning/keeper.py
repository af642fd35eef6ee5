"""When a process tends the collections that it has open: after its own writes, and on a regular round.

A process that has changed a collection owes it: before it ends, it sees to it that nothing is due.
"""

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
from lshknn.errors import Error, NotFound
from lshknn.progress import following
from lshknn.threads import Background, forks, program_has_ended
from lshknn.tuning import care
from lshknn.tuning.lease import Lease, end_background_jobs, log, was_abandoned

SMALL = 1 << 18  # floats; so few are tended within the write, as that takes a second or two
# In seconds. Work waits for a pause in the writes, as a load in progress would soon outdate it.
LULL, LONGEST_WAIT, ROUND, RETRY = 1.0, 30.0, 5.0, 60.0
REST = 4  # while writes go on, times as long as the last job took passes before the next
LAST_JOBS = 3  # at most, as other processes may keep making more due


@dataclass
class _Ward:
    """What the keeper knows of one collection. Times are those of `time.monotonic`."""

    changed: int = 0  # items, by this process
    settled: int = 0  # of those changes, how many had been made when nothing was last seen to be due
    next_look: int = 0  # until there are so many, they cannot by themselves have made anything due
    size: tuple[int, int] | None = None  # the items and writes that were last seen
    last_change: float = -math.inf
    due_since: float | None = None
    not_before: float = -math.inf
    rested_at: float = -math.inf

    @property
    def is_owed(self) -> bool:
        return self.changed > self.settled


class Keeper:
    """Its worker exists only while something is due or owed, and a program's exit waits for it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._process = engine, 0
        self._ending, self._pays_debts = threading.Event(), True

    def start(self) -> None:
        """Begin the rounds, unless they are under way in this process. The child of a fork begins its own."""
        if self._process != os.getpid():
            self._lock, self._ending, self._round_is_due = threading.Lock(), threading.Event(), False
            self._worker: Background | None = None
            self._wards: WeakKeyDictionary[Table, _Ward] = WeakKeyDictionary()
            self._writers: set[int] = set()
            self._process = os.getpid()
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
        with contextlib.suppress(Error), self._visiting(table := self._engine.open(name)) as ward:
            with self._lock:
                ward.changed, ward.last_change = ward.changed + changed, time.monotonic()
            self._wake()
            is_time = ward.changed >= ward.next_look and ward.due_since is None
            if is_time and self._look(table, ward) and ward.size and ward.size[0] * table.settings.form.width <= SMALL:
                self._tend(table, ward)

    def end(self, pay_debts: bool = True) -> None:
        """Have the worker do what is owed at once, and then go."""
        self._pays_debts = self._pays_debts and pay_debts
        self._ending.set()

    def join(self) -> None:
        if self._process == os.getpid() and (worker := self._worker):
            worker.wait()

    def _is_ending(self) -> bool:
        return self._ending.is_set() or program_has_ended()

    def _call_rounds(self) -> None:
        while not self._ending.wait(ROUND) and not self._is_ending():
            self._round_is_due = True
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            if not self._worker or self._worker.has_ended:
                self._worker = Background(self._work)

    def _work(self) -> None:
        while not self._is_ending():
            is_round, self._round_is_due = self._round_is_due, False
            for table in self._engine.tables():
                with forks.delayed(), self._visiting(table) as ward:
                    if (is_round and time.monotonic() > ward.not_before) or self._is_ripe(ward):
                        self._look(table, ward, thorough=is_round or ward.due_since is not None)
                    if ward.due_since is not None and self._is_ripe(ward):
                        self._tend(table, ward)
            with self._lock:
                wards = filter(None, map(self._wards.get, self._engine.tables()))
                if not any(ward.is_owed or ward.due_since for ward in wards):
                    self._worker = None
                    return
            self._ending.wait(0.1)
        for table in self._engine.tables():
            end_background_jobs([table], self._pays_debts)
            with forks.delayed(), self._visiting(table) as ward:
                for _ in range(LAST_JOBS if ward.is_owed and self._pays_debts and self._look(table, ward) else 0):
                    if not (self._tend(table, ward, patient=True) and ward.due_since and self._pays_debts):
                        break

    @contextlib.contextmanager
    def _visiting(self, table: Table) -> Iterator[_Ward]:
        ward = self._wards.get(table) or self._wards.setdefault(table, _Ward())
        try:
            yield ward
        except NotFound:
            self._engine.revalidate(table.name)
            ward.settled, ward.due_since = ward.changed, None
        except Error as error:
            ward.not_before = time.monotonic() + RETRY
            log.warning("tuning %r failed: %s", table.name, error)

    def _is_ripe(self, ward: _Ward) -> bool:
        """It is time for the work that is due, or else for a look at what this process has written."""
        if (now := time.monotonic()) < ward.not_before or not (ward.due_since or ward.is_owed):
            return False
        if not self._writers and now > ward.last_change + LULL:
            return True
        return now > max((ward.due_since or now) + LONGEST_WAIT, ward.rested_at)

    def _look(self, table: Table, ward: _Ward, thorough: bool = False) -> bool:
        """Whether work is due."""
        now, changed = time.monotonic(), ward.changed
        status = table.view().status
        allowance, size = care.changes_until_due(status), status[:2]
        is_due = not allowance or (thorough and (table.is_untidy() or was_abandoned(table)))
        with self._lock:
            if ward.size not in (None, size) and changed == ward.settled:  # another process is writing
                ward.last_change = now
            ward.size, ward.next_look = size, changed + allowance
            ward.due_since = (ward.due_since or now) if is_due else None
            if not allowance:
                return True
            ward.settled = max(ward.settled, changed)
        return is_due

    def _tend(self, table: Table, ward: _Ward, patient: bool = False) -> bool:
        """False if another job is in progress, or this one fails."""
        start = time.monotonic()
        if not (lease := Lease.if_free(table, patient)):
            ward.not_before = max(ward.not_before, start + LULL)
            return False
        lease.should_stop = lambda: self._is_ending() and not (ward.is_owed and self._pays_debts)
        with following(table.name, lambda: lease.job if self._is_ending() else None):
            has_succeeded = lease.run_unwatched(functools.partial(care.tend, table))
        length = (now := time.monotonic()) - start
        # So that even with a pause after each write, a large collection is tended at most half of the time.
        ward.not_before = now + (min(length, LONGEST_WAIT) if has_succeeded else RETRY)
        ward.rested_at, ward.due_since = now + REST * length, None
        self._look(table, ward)
        return has_succeeded
