"""Work that is spread over threads, and work in the background."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
_NAME, _WORKER = "lshknn upkeep", "lshknn worker"


def in_parallel(work: Callable[[Part], Result], parts: Sequence[Part], workers: int) -> list[Result]:
    if workers < 2 or len(parts) < 2:
        return list(map(work, parts))
    pool, results = ThreadPoolExecutor(workers, _WORKER), list[Callable[[], Result]]()
    try:
        for part in parts:
            try:
                results.append(pool.submit(work, part).result)
            except RuntimeError:  # the program has ended, and waits only for its background work
                results.append(functools.partial(work, part))
        return [result() for result in results]
    finally:
        pool.shutdown(cancel_futures=True)


def on_all_cores(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """For numpy's work, of which BLAS would spread only the products. Within such work, it keeps to one core."""
    if len(parts) < 2 or threading.current_thread().name.startswith(_WORKER):
        return list(map(work, parts))
    with blas.alone():
        return in_parallel(work, parts, CORES)


class _Blas:
    """For work that spreads over the cores itself. BLAS has one number of threads for the whole process."""

    def __init__(self) -> None:
        self._lock, self._limit = threading.Lock(), contextlib.ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_owner)

    def _forget_owner(self) -> None:
        """Its thread is not in the child, and so would never lift the limit."""
        self._lock = threading.Lock()
        self._limit.close()

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """BLAS works in the thread that calls it, while the first of any who overlap is within.

        Only the thread that has set a limit can lift it: threadpoolctl ignores all others.
        """
        if not (lock := self._lock).acquire(blocking=False):
            yield
            return
        try:
            with self._limit:
                self._limit.enter_context(self._libraries.limit(limits=1))
                yield
        finally:
            lock.release()


blas = _Blas()


class Background:
    """Work in a thread that a program's exit waits for."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._ended = threading.Event()  # a `join` that Ctrl+C interrupts would make the thread seem to have ended
        self._process = os.getpid()

        def run() -> None:
            try:
                work()
            finally:
                self._ended.set()

        threading.Thread(target=run, name=_NAME, daemon=False).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def wait(self) -> None:
        if self._process == os.getpid():
            self._ended.wait()


def program_has_ended() -> bool:
    """Only background work keeps it from exiting."""
    if threading.main_thread().is_alive():
        return False
    return all(thread.daemon or thread.name == _NAME or not thread.is_alive() for thread in threading.enumerate())


class _Forks:
    """A child inherits the locks of threads that it does not have. So a fork waits until ours hold none."""

    def __init__(self) -> None:
        self.preparations: list[Callable[[], None]] = []  # run before a fork, once those threads stand still
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._halt, after_in_parent=self._resume, after_in_child=self._reset)

    @contextlib.contextmanager
    def delayed(self, is_urgent: bool = False) -> Iterator[None]:
        """Around background work. What is brief and urgent may start while a fork still waits for other work."""
        self._enter(is_urgent)
        try:
            yield
        finally:
            self._leave()

    def give_way(self) -> None:
        """Within `delayed`, where no lock is held."""
        if self._waiting and threading.get_ident() in self._busy:
            self._leave()
            self._enter(False)

    def _enter(self, is_urgent: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting or (is_urgent and self._busy))
            self._busy.add(threading.get_ident())

    def _leave(self) -> None:
        with self._changed:
            self._busy.discard(threading.get_ident())
            self._changed.notify_all()

    def _halt(self) -> None:
        with self._changed:
            self._waiting += 1
            while self._busy and threading.get_ident() not in self._busy:
                with contextlib.suppress(KeyboardInterrupt):  # Python would ignore it, and fork all the same
                    self._changed.wait()
        for prepare in self.preparations:
            prepare()

    def _resume(self) -> None:
        with self._changed:
            self._waiting -= 1
            self._changed.notify_all()

    def _reset(self) -> None:
        self._changed, self._busy, self._waiting = threading.Condition(), set[int](), 0


forks = _Forks()
