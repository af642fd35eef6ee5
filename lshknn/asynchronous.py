"""`connect_async`: the same methods as coroutines, for asyncio and trio. Each runs its plain twin in a thread."""

import functools
import itertools
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio import CancelScope, CapacityLimiter
from anyio.to_thread import run_sync

from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.names import check_name

Arguments = ParamSpec("Arguments")
Plain = TypeVar("Plain")
Result = TypeVar("Result")

READERS, WRITERS = 32, 8  # threads of their own, so that neither waits for the other, or for the application's


class _Twin(Generic[Plain]):
    """It is usable at once. Awaiting it reports any fault of opening now, not in the first call."""

    def __init__(self, open: Callable[[], Plain], limiters: tuple[CapacityLimiter, CapacityLimiter]) -> None:
        self._open, self._limiters, self._opening = open, limiters, threading.Lock()
        self._opened: Plain | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._call(lambda _: None).__await__()
        return self

    def _plain(self) -> Plain:
        with self._opening:
            if self._opened is None:
                self._opened = self._open()
            return self._opened

    async def _call(self, work: Callable[[Plain], Result], writes: bool = False) -> Result:
        """If the caller is cancelled, the work still runs to its end."""
        return await run_sync(lambda: work(self._plain()), abandon_on_cancel=True, limiter=self._limiters[writes])


def _twin(
    method: Callable[Concatenate[Plain, Arguments], Result], writes: bool = False
) -> Callable[Concatenate[_Twin[Plain], Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(method)
    async def call(self: _Twin[Plain], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await self._call(lambda plain: method(plain, *args, **kwargs), writes)

    return call


def _streaming(
    method: Callable[Concatenate[Plain, Arguments], Iterator[Result]],
) -> Callable[Concatenate[_Twin[Plain], Arguments], AsyncIterator[Result]]:
    @functools.wraps(method)
    async def call(self: _Twin[Plain], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> AsyncIterator[Result]:
        results = await self._call(lambda plain: method(plain, *args, **kwargs))
        while page := await self._call(lambda _: list(itertools.islice(results, 1000))):
            for result in page:
                yield result

    return call


class AsyncCollection(_Twin[Collection]):
    """As `Collection`."""

    def __init__(self, name: str, open: Callable[[], Collection], database: "AsyncDatabase") -> None:
        super().__init__(open, database._limiters)
        self.name = name

    upsert = _twin(Collection.upsert, writes=True)
    update = _twin(Collection.update, writes=True)
    delete = _twin(Collection.delete, writes=True)
    fit = _twin(Collection.fit, writes=True)
    set_model = _twin(Collection.set_model, writes=True)
    embed = _twin(Collection.embed)
    get = _twin(Collection.get)
    count = _twin(Collection.count)
    info = _twin(Collection.info)
    model = _twin(Collection.model)
    evaluate = _twin(Collection.evaluate)
    search = _twin(Collection.search)
    search_many = _twin(Collection.search_many)
    search_batch = _twin(Collection.search_batch)
    range_search = _twin(Collection.range_search)
    es_query = _twin(Collection.es_query)

    classify = _twin(Collection.classify)
    classify_batch = _twin(Collection.classify_batch)
    cluster = _twin(Collection.cluster, writes=True)
    duplicates = _twin(Collection.duplicates)
    save_neighbors = _twin(Collection.save_neighbors)
    map = _twin(Collection.map)
    scan = _streaming(Collection.scan)
    neighbors = _streaming(Collection.neighbors)


def _creating(
    create: Callable[Concatenate[Database, Arguments], Collection],
) -> Callable[Concatenate["AsyncDatabase", Arguments], Awaitable[AsyncCollection]]:
    @functools.wraps(create)
    async def call(self: "AsyncDatabase", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> AsyncCollection:
        made = await self._call(lambda plain: create(plain, *args, **kwargs), writes=True)
        return AsyncCollection(made.name, lambda: made, self)

    return call


class AsyncDatabase(_Twin[Database]):
    """As `Database`. Close it, or use it in an `async with` block."""

    create = _creating(Database.create)
    drop = _twin(Database.drop, writes=True)
    alias = _twin(Database.alias, writes=True)
    close = _twin(Database.close, writes=True)
    names = _twin(Database.names)
    aliases = _twin(Database.aliases)

    def __getitem__(self, name: str) -> AsyncCollection:
        return AsyncCollection(check_name(name), lambda: self._plain()[name], self)

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *_: object) -> None:
        with CancelScope(shield=True):
            await self.close()


def _connecting(open: Callable[Arguments, Database]) -> Callable[Arguments, AsyncDatabase]:
    def connect_async(*args: Arguments.args, **kwargs: Arguments.kwargs) -> AsyncDatabase:
        """As `connect`.

        async with lshknn.connect_async("./data") as db:
            hits = await db["shop"].search(id="sku-1")
        """
        limiters = CapacityLimiter(READERS), CapacityLimiter(WRITERS)
        return AsyncDatabase(functools.partial(open, *args, **kwargs), limiters)

    return connect_async


connect_async = _connecting(connect)
