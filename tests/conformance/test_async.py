import asyncio
import inspect
import threading

import pytest

import lshknn
from lshknn.backend import Backend


def test_every_method_has_a_twin_with_the_same_arguments():
    for plain, twin in ((lshknn.Collection, lshknn.AsyncCollection), (lshknn.Database, lshknn.AsyncDatabase)):
        for name in (name for name in vars(plain) if not name.startswith("_")):
            method = getattr(twin, name)
            assert inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
            assert inspect.signature(method).parameters == inspect.signature(getattr(plain, name)).parameters


@pytest.mark.usefixtures("db")
def test_coroutines_give_what_the_plain_methods_do(store):
    async def main():
        async with lshknn.connect_async(store, maintenance=False) as db:
            shop = await db.create("shop", 1, "l2")
            await shop.upsert(range(1200), [[i] for i in range(1200)])
            found = await asyncio.gather(*(db["shop"].search([i], 1) for i in range(50)))
            assert [hits.ids for hits in found] == [[str(i)] for i in range(50)]
            assert len([item async for item in shop.scan()]) == 1200
            with pytest.raises(lshknn.NotFound):
                await db["other"]
            with pytest.raises(lshknn.InvalidInput, match="dimensions"):
                await shop.search([1, 2])
        with pytest.raises(lshknn.Unavailable, match="closed"):
            await shop.count()

    asyncio.run(main())


def test_writes_that_wait_hold_up_neither_the_loop_nor_searches(tmp_path, monkeypatch):
    released, run = threading.Event(), Backend.run

    def held(self, name, operation):
        assert not operation.churns or released.wait(60)
        return run(self, name, operation)

    monkeypatch.setattr(Backend, "run", held)

    async def main():
        db = await lshknn.connect_async(tmp_path)
        shop = await db.create("shop", 1)
        writes = asyncio.gather(*(shop.upsert(i, [1]) for i in range(50)))
        await asyncio.sleep(0.1)
        assert await shop.search([1]) == []
        released.set()
        await writes
        assert await shop.count() == 50
        await db.close()

    asyncio.run(main())
