import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import lshknn
from lshknn import Written
from tests.support import clustered


@pytest.mark.parametrize("wait", [True, False])
def test_the_next_search_of_another_connection_sees_a_write(store, create, family, wait):
    shop = create(clustered(1500), family=family)
    with lshknn.connect(store) as db:
        reader = db[shop.name]
        count = 20 if wait else 2
        for i, vector in enumerate(clustered(count, seed=1) * np.geomspace(0.1, 100, count)[:, None]):
            reader.search(vector, 1)
            assert shop.upsert(f"new{i}", vector, {"n": i}, wait=wait) == Written(1, [])
            deadline = time.monotonic() + 30
            while not wait and reader.search(vector, 1).ids != [f"new{i}"] and time.monotonic() < deadline:
                time.sleep(0.05)
            assert reader.search(vector, 1) == [lshknn.Hit(f"new{i}", 0.0, {"n": i})]


@pytest.mark.parametrize(
    ("ids", "vectors", "metadata", "cause"),
    [
        (["a", "b"], [[5, 5], [1, 2, 3]], None, "item 'b' has 3 dimensions"),
        (["a", "b"], [[5, 5], [1, np.nan]], None, "item 'b' holds NaN"),
        (["a", "b"], [[5, 5], [1, "2"]], None, "item 'b': expected a flat list of numbers"),
        (["a", "b"], [[5, 5], None], None, "item 'b': expected a list or an array of numbers"),
        (["a", "b"], [[5, 5]], None, "vectors: expected 2, one for each id, not 1"),
        (["a", "b"], [[5, 5], [1, 2]], [{}], "metadata: expected 2"),
        (["a", "b"], [[5, 5], [1, 2]], {"x": 1, "y": 2}, "metadata: expected a list"),
        (["a", "b"], [[5, 5], [1, 2]], [{}, [1]], "item 'b': expected an object"),
        (["a", ""], [[5, 5], [1, 2]], None, "entry 1: an id takes 1 to 512 bytes"),
        (["a", "é" * 257], [[5, 5], [1, 2]], None, "takes 514"),
        (["a", "\ud800"], [[5, 5], [1, 2]], None, "not valid Unicode"),
        (["a", 1.0], [[5, 5], [1, 2]], None, "not float"),
        (["a", True], [[5, 5], [1, 2]], None, "not bool"),
        (["a", None], [[5, 5], [1, 2]], None, "not NoneType"),
        (np.array([["a"], ["b"]]), [[5, 5], [1, 2]], None, "one column of ids"),
        (["a", "b"], [5, 5], None, "a list of vectors, not a list of numbers"),
        (["a", "b"], np.ma.masked_equal([[5, 5], [1, 2]], 2), None, "masked"),
        ({"a", "b"}, [[5, 5], [1, 2]], None, "a set has no order"),
    ],
)
def test_a_batch_with_one_bad_item_is_refused_whole(create, ids, vectors, metadata, cause):
    shop = create()
    shop.upsert("a", [0, 0])
    before = list(shop.scan())
    with pytest.raises(lshknn.InvalidInput, match=cause):
        shop.upsert(ids, vectors, metadata)
    assert list(shop.scan()) == before


def test_columns_may_be_any_iterable(create):
    shop, by_id = create(), {"a": [1, 2], "b": [3, 4]}
    shop.upsert(by_id.keys(), by_id.values(), ({"n": n} for n in range(2)))
    shop.upsert(np.array(["c"]), np.array([[5, 6]], object))
    assert [(item.vector[1], item.metadata) for item in shop.scan()] == [(2, {"n": 0}), (4, {"n": 1}), (6, {})]


def test_the_integer_7_is_the_id_7(create):
    shop = create()
    shop.upsert([7, np.int64(8), "007"], [[1, 1], [2, 2], [3, 3]])
    shop.upsert("7", [4, 4])
    assert [(item.id, item.vector[0]) for item in shop.get(np.array([8, 7]))] == [("8", 2), ("7", 4)]
    assert shop.search(id=7).ids == ["007", "8"]
    assert shop.delete(7) == Written(1, [])


def test_a_bare_id_is_one_id(create):
    shop = create()
    shop.upsert(["ab", "a", "b"], [[1, 1], [2, 2], [3, 3]])
    assert shop.upsert("ab", [[4, 4]], [{"x": 1}]) == shop.update("ab", {"y": 2}) == Written(1, [])
    assert [item.metadata for item in shop.get("ab")] == [{"x": 1, "y": 2}]
    assert shop.delete("ab") == Written(1, [])
    assert shop.count() == 2


def test_any_text_is_an_id(create):
    ids = [
        "a/b",
        "..",
        "a b?#%2F",
        "line\nbreak",
        "nul\0inside",
        "nul\0other",
        "🙂",
        "'; DROP TABLE items; --",
        "x" * 512,
    ]
    shop = create()
    shop.upsert(ids, [[1, 1]] * len(ids))
    assert [item.id for item in shop.get(ids)] == ids
    assert shop.search([1, 1]).ids == [item.id for item in shop.scan()] == sorted(ids)


def test_the_last_upsert_wins_and_no_older_version_takes_up_a_result(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    for round in range(5):
        assert shop.upsert(["x", "x"], [vectors[0], vectors[0] + 1e-3], [{"old": True}, {"round": round}]).count == 1
    shop.upsert(0, vectors[0] + 100)
    hits = shop.search(vectors[0], k=5)
    assert (hits[0].id, hits[0].metadata) == ("x", {"round": 4})
    assert hits[0].distance == pytest.approx(1e-3 * 24**0.5, rel=1e-3)
    assert len(set(hits.ids) - {"0"}) == 5
    assert shop.count() == 1001


def test_a_deleted_item_is_never_returned(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    assert shop.delete([*range(0, 1000, 4), 0, "nobody"]) == Written(250, ["nobody"])
    assert all(int(id) % 4 for id in shop.search_batch(vectors, 20).ids.ravel())
    assert [item.id for item in shop.get([0, 1])] == ["1"]
    assert shop.count() == len(list(shop.scan())) == 750


def test_empty_writes_do_nothing(create):
    shop = create([[1, 1]])
    assert shop.delete([]) == shop.upsert([], []) == shop.update([], []) == Written(0, [])
    with pytest.raises(lshknn.InvalidInput, match="one of ids and where"):
        shop.delete(None)
    assert shop.count() == 1


def test_update_is_a_json_merge_patch(create):
    shop = create()
    shop.upsert("a", [1, 1], {"keep": None, "drop": 1, "list": [1, 2], "nest": {"x": 1, "y": 2}, "flat": 3})
    first = {"drop": None, "list": [None], "nest": {"x": None, "z": 3}, "flat": {"p": None, "q": 1}}
    assert shop.update(["a", "b", "a"], [first, {}, {"new": 1}]) == Written(1, ["b"])
    expected = {"keep": None, "list": [None], "nest": {"y": 2, "z": 3}, "flat": {"q": 1}, "new": 1}
    assert shop.get("a")[0].metadata == shop.search([0, 0])[0].metadata == expected


def test_an_update_that_outgrows_the_limit_changes_nothing(create):
    shop = create()
    shop.upsert(["a", "b"], [[1, 1], [2, 2]], [{}, {"text": "x" * 600_000}])
    with pytest.raises(lshknn.InvalidInput, match=r"item 'b'.*limit"):
        shop.update(["a", "b"], [{"x": 1}, {"more": "x" * 600_000}])
    assert shop.get("a")[0].metadata == {}


def test_an_upsert_replaces_metadata_and_keeps_the_time_of_creation(create):
    shop = create()
    shop.upsert("a", [1, 1], {"x": 1})
    (first,) = shop.get("a")
    shop.upsert(["a", "b"], [[2, 2], [3, 3]])
    (second,) = shop.get("a")
    shop.update("a", {"y": 1})
    (third,) = shop.get("a")
    assert second.metadata == {}
    assert abs(first.created - datetime.now(UTC)) < timedelta(minutes=5)
    assert third.created == first.created == first.updated < second.updated < third.updated


def test_a_scan_sees_each_lasting_item_once_though_others_come_and_go(create):
    shop, seen = create(clustered(2500, dim=2)), []
    for item in shop.scan():
        seen.append(item.id)
        if len(seen) == 10:
            shop.delete(range(2000, 2500))
            shop.upsert(range(2000), clustered(2000, dim=2, seed=1))
    assert [id for id in seen if int(id) < 2000] == sorted(map(str, range(2000)))


def test_a_scan_of_few_matches_gives_each_once_in_order_across_pages(create):
    shop, ids = create(dim=1), [f"{'aé🙂z'[i % 4]}{i}" for i in range(6000)]
    shop.upsert(ids, [[1]] * 6000, [{"rare": i % 5 == 0} for i in range(6000)])
    assert [item.id for item in shop.scan({"rare": True})] == sorted(ids[::5])
