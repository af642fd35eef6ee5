"""When a collection is tended: within the write if it is small, and otherwise in the background, after a lull."""

import logging
import threading
import time
from weakref import WeakKeyDictionary

from lshknn.engines.protocol import Engine, Table
from lshknn.errors import Error, NotFound
from lshknn.tuning import watch

SMALL = 1 << 18  # floats; measuring so few takes a second or two
LULL, LONGEST_WAIT = 1.0, 60.0  # seconds without a write, and the longest that such a lull is waited for
REST = 4  # times as long as the last job took passes before the next, so that tending is a small share of the load

log = logging.getLogger("lshknn")


class _Keeper:
    def __init__(self) -> None:
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._is_due = False
        self._changed = self._enough = 0  # changes since the last look at the status, and how many call for the next
        self._last_write = self._rested_at = 0.0

    def note(self, table: Table, changed: int) -> None:
        with self._lock:
            self._changed, self._last_write = self._changed + changed, time.monotonic()
            if self._changed <= self._enough or (self._is_due and self._is_working()):
                return
            changed, self._changed = self._changed, 0
        status = table.view().status
        is_due, is_small = watch.is_due(status, changed), status.items * table.settings.dim <= SMALL
        with self._lock:
            self._enough = watch.changes_between_checks(status) // (2 if is_due else 8)
            self._is_due |= is_due
            if not is_due or self._is_working():
                return
            # Not a daemon: a script that loads and exits must not leave its collection uncalibrated.
            self._thread = thread = threading.Thread(target=self._work, args=(table, is_small), daemon=False)
            thread.start()
        if is_small:
            thread.join()

    def settle(self) -> None:
        self._hurry.set()
        if (thread := self._thread) and thread.is_alive():
            thread.join()

    def _is_working(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def _work(self, table: Table, at_once: bool) -> None:
        while True:
            if not at_once:
                self._wait_for_lull()
            start, self._is_due = time.monotonic(), False
            try:
                watch.tend(table.view())
            except NotFound:
                pass
            except Error as error:
                log.warning("recalibration failed: %s", error)
            self._rested_at = time.monotonic() + REST * (time.monotonic() - start) * (not at_once)
            with self._lock:
                if not self._is_due:
                    self._thread = None
                    return
            at_once = False

    def _wait_for_lull(self) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        while threading.main_thread().is_alive() and not self._hurry.wait(0.1):
            if time.monotonic() > max(self._rested_at, min(self._last_write + LULL, deadline)):
                return


_keepers: WeakKeyDictionary[Engine, WeakKeyDictionary[Table, _Keeper]] = WeakKeyDictionary()


def keep_calibrated(engine: Engine, table: Table, changed: int) -> None:
    """After a write of so many items, which has succeeded whatever happens here."""
    keepers = _keepers.setdefault(engine, WeakKeyDictionary())
    try:
        (keepers.get(table) or keepers.setdefault(table, _Keeper())).note(table, changed)
    except Error as error:
        log.warning("recalibration failed: %s", error)


def settle(engine: Engine) -> None:
    """Do now whatever is waiting, as the engine is about to close."""
    for keeper in list(_keepers.get(engine, {}).values()):
        keeper.settle()
