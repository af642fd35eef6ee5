"""The right to tune a collection, which one process has at a time. It lapses unless that process keeps renewing it.

It saves work, and tells others of the progress. Nothing stored depends on it: the engines switch models atomically.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Self

from lshknn import progress
from lshknn.engines.protocol import Claim, Table
from lshknn.errors import Conflict, Error, NotFound
from lshknn.threads import Background, forks
from lshknn.values import Job

RENEWAL, TERM = 1.0, 10.0  # seconds

log = logging.getLogger("lshknn")


class Stopped(BaseException):
    """The process is shutting down, and leaves the job to another."""


def job_of(table: Table) -> Job | None:
    """The job in progress, or else the last if that failed."""
    return _shown(claim) if (claim := table.claim()) else None


def was_abandoned(table: Table) -> bool:
    """A job was cut off, or an automatic one failed. The failure of a user's is only on show."""
    claim = table.claim()
    return claim is not None and not claim.is_held and (claim.job.automatic or not claim.job.error)


def _shown(claim: Claim) -> Job:
    return claim.job if claim.is_held or claim.job.error else replace(claim.job, error="its process was stopped")


class Lease:
    def __init__(self, table: Table, claim: Claim, before: Claim | None) -> None:
        self.table, self.job, self._id = table, claim.job, claim.id
        self.should_stop: Callable[[], bool] = lambda: False
        self._is_lost, self._ended = False, threading.Event()
        self._users_job = _shown(before) if before and claim.job.automatic and not before.job.automatic else None

    @classmethod
    def for_user(cls, table: Table) -> Self:
        """It displaces an automatic job, and waits for one that a user has asked for."""
        while True:
            other = table.claim()
            if other and other.is_held and not other.job.automatic:
                time.sleep(RENEWAL / 4)
            elif lease := cls._take(table, other, automatic=False):
                return lease

    @classmethod
    def if_free(cls, table: Table, patient: bool = False) -> Self | None:
        """With patience, it waits to see whether a holder is still alive."""
        other = first = table.claim()
        while patient and other and other.is_held and other == first:
            time.sleep(RENEWAL / 4)
            other = table.claim()
        return None if other and other.is_held else cls._take(table, other, automatic=True)

    @classmethod
    def _take(cls, table: Table, other: Claim | None, automatic: bool) -> Self | None:
        job = Job(step="starting", done=0.0, automatic=automatic, started=datetime.now(UTC))
        claim = Claim(id=uuid.uuid4().hex, expires=time.time() + TERM, job=job)
        return cls(table, claim, other) if table.swap_claim(other, claim) else None

    def run(self, work: Callable[[], None], is_watched: bool) -> None:
        """Do the work, and give the lease up. A failure stays on record, unless the caller is there to see it."""
        (renewer := threading.Thread(target=self._renew, daemon=True)).start()
        token, ending = progress.listener.set(self._listen), None
        try:
            work()
            ending = self._users_failure()
        except Stopped:
            ending = self.job  # as if killed, but no other process has to wait out the term
        except Exception as error:
            if not (is_watched or (self.job.automatic and isinstance(error, Conflict))):
                ending = replace(self.job, error=str(error) or type(error).__name__)
            raise
        finally:
            progress.listener.reset(token)
            self._ended.set()
            renewer.join()
            self._store(ending, term=0)

    def run_unwatched(self, work: Callable[[], None]) -> bool:
        """False if it failed."""
        try:
            self.run(work, is_watched=False)
        except (NotFound, Conflict):
            pass  # the collection has been dropped, or another fit has taken over
        except Exception as error:
            log.warning("tuning %r failed: %s", self.table.name, error, exc_info=not isinstance(error, Error))
            return False
        return True

    def run_in_background(self, work: Callable[[], None]) -> None:
        def run() -> None:
            with forks.delayed():
                self.run_unwatched(work)

        for lease, background in _in_background.copy().items():
            if background.has_ended:
                _in_background.pop(lease, None)
        _in_background[self] = Background(run)

    def _users_failure(self) -> Job | None:
        """It stays on show for a day, or whoever follows that fit would take it to have succeeded."""
        if not (job := self._users_job) or datetime.now(UTC) > job.started + timedelta(days=1):
            return None
        calibration = self.table.view().status.calibration
        has_been_finished = calibration and calibration.recipe.asked and calibration.recipe.asked >= job.started
        return None if has_been_finished else job

    def _listen(self, step: str, done: float) -> None:
        forks.give_way()
        self.job = replace(self.job, step=step, done=round(done, 3))
        if self._is_lost:
            raise Conflict(f"another fit of {self.table.name!r} has taken the place of this one")
        if self.should_stop():
            raise Stopped

    def _renew(self) -> None:
        while not self._is_lost and not self._ended.wait(RENEWAL):
            with forks.delayed(is_urgent=True):
                self._store(self.job, TERM)

    def _store(self, job: Job | None, term: float) -> None:
        with contextlib.suppress(Error):  # then it lapses by itself
            if not (stored := self.table.claim()) or stored.id != self._id:
                self._is_lost = True
            else:
                self.table.swap_claim(stored, Claim(id=self._id, expires=time.time() + term, job=job) if job else None)


_in_background: dict[Lease, Background] = {}


def end_background_jobs(tables: Iterable[Table], finish: bool) -> None:
    """Wait for those of some tables to finish, or to stop."""
    for table in tables:
        for lease, background in _in_background.copy().items():
            if lease.table is table:
                lease.should_stop = lambda: not finish
                background.wait()
                _in_background.pop(lease, None)
