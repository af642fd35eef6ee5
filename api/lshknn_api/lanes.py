"""Each kind of work has its own threads and its own bounded queue, so that a glut of one leaves the others alone."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lshknn import limits
from lshknn.operations.base import Operation, Route
from lshknn.operations.search import Search, SearchMany
from lshknn_api import metrics
from lshknn_api.bodies import LARGE
from lshknn_api.problems import overloaded
from lshknn_api.sizes import ReplySize

Result = TypeVar("Result")

MANY_HITS = 1000


class Lane:
    def __init__(self, name: str, threads: int, queue: int) -> None:
        self._name, self._places = name, threads + queue
        self._turns, self._threads = asyncio.Semaphore(threads), ThreadPoolExecutor(threads, f"lshknn {name}")
        self._waiting, self._running = (metrics.IN_LANE.labels(name, state) for state in ("waiting", "running"))

    async def run(self, work: Callable[[], Result]) -> Result:
        if not self._places:
            raise overloaded(f"its queue of {self._name} requests is full")
        self._places -= 1
        try:
            await self._take_turn()
            try:
                with self._running.track_inprogress():
                    context = contextvars.copy_context()
                    return await asyncio.get_running_loop().run_in_executor(self._threads, context.run, work)
            finally:
                self._turns.release()
        finally:
            self._places += 1

    async def _take_turn(self) -> None:
        if not self._turns.locked():  # no wait, so no timer
            await self._turns.acquire()
            return
        try:
            with self._waiting.track_inprogress():
                async with asyncio.timeout(limits.QUEUE_SECONDS):
                    await self._turns.acquire()
        except TimeoutError:
            raise overloaded(f"this waited {limits.QUEUE_SECONDS} seconds among its {self._name} requests") from None


class Lanes:
    def __init__(self) -> None:
        self._lanes = {name: Lane(name, *sizes) for name, sizes in limits.LANES.items()}

    def choose(self, route: Route, body_size: int, operation: Operation[Any] | None = None) -> Lane:
        """Without an operation: the lane in which to parse it."""
        if operation.is_slow if operation else route.slow:
            return self._lanes["slow"]
        if route.writes:
            return self._lanes["bulk" if body_size > LARGE else "write"]
        return self._lanes["costly" if body_size > LARGE or (operation and _is_costly(operation)) else "read"]


def _is_costly(operation: Operation[Any]) -> bool:
    """It runs a model, reads every item, or builds a long reply."""
    searches = operation.queries if isinstance(operation, SearchMany) else [operation]
    return ReplySize.of(operation).hits >= MANY_HITS or any(
        isinstance(search, Search) and (search.exact or search.text or search.image) for search in searches
    )
