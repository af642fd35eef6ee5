"""A price feed and a catalogue sync, side by side."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import lshknn
from tests.support import clustered


def test_a_merge_keeps_the_fields_that_it_does_not_name(create):
    shop = create()
    shop.upsert(["a", "b"], [[1, 0], [0, 1]], [{"price": 5, "title": "boot", "specs": {"size": 9}}, {"price": 6}])
    before = shop.get("a")[0]
    patches = [{"title": "clog", "specs": {"wide": True}}, None, {"x": 1, "y": None}, {"z": 2}]
    assert shop.upsert(["a", "b", "c", "c"], [[1, 0], [0, 9], [7, 7], [5, 5]], patches, merge=True).count == 3
    a, b, c = shop.get(["a", "b", "c"])
    assert a.metadata == {"price": 5, "title": "clog", "specs": {"size": 9, "wide": True}}
    assert (a.created == before.created, a.updated > before.updated) == (True, True)
    assert (b.metadata, b.vector.tolist()) == ({"price": 6}, [0, 9])
    assert (c.metadata, c.vector.tolist()) == ({"x": 1, "z": 2}, [5, 5])
    assert shop.search([0, 9], 1, where={"price": 6})[0].distance == 0
    assert shop.search([5, 5], 1, keywords="clog", where={"specs.wide": True}).ids == ["a"]


def test_a_merge_that_would_be_too_large_is_refused_whole(create):
    shop = create()
    shop.upsert("a", [1, 0], {"old": "x" * 600_000})
    with pytest.raises(lshknn.InvalidInput, match=r"item 'a'.*limit"):
        shop.upsert(["b", "a"], [[1, 1], [2, 2]], [{}, {"new": "y" * 600_000}], merge=True)
    assert [(item.id, item.vector.tolist()) for item in shop.scan()] == [("a", [1, 0])]


def test_a_sync_of_unchanged_vectors_leaves_the_calibration_standing(create):
    vectors = clustered(600)
    shop = create(vectors, family="cells")
    vectors[:7] += 1
    shop.upsert(range(600), vectors, [{"sync": 1}] * 600, merge=True)
    assert shop.info().model.calibration.unchecked == 7


def test_a_feed_and_a_sync_do_not_undo_each_other(create):
    vectors = clustered(200)
    shop = create(vectors)

    def feed():
        for price in range(25):
            shop.update(range(200), [{"price": price, f"saw{price}": True}] * 200, wait=False)

    def sync():
        for night in range(8):
            shop.upsert(range(150), vectors[:150] + night % 2, [{"sync": night}] * 150, merge=True)
            shop.delete(where={"sync": {"$ne": night}})

    with ThreadPoolExecutor() as pool:
        for task in [pool.submit(feed), pool.submit(sync)]:
            task.result()
    items = shop.get(range(200))
    assert [item.vector.tolist() for item in items] == (vectors[:150] + 1).tolist()
    expected = {"price": 24, "sync": 7, **{f"saw{price}": True for price in range(25)}}
    assert all(item.metadata == expected for item in items)
