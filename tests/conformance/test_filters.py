import functools
from datetime import UTC, date, datetime, timedelta
from random import Random

import numpy as np
import pytest

import lshknn
from tests.reference import messy_metadata, passes, random_filter
from tests.support import METRICS, brute_force, clustered, recall_of


def ids_of(shop, where):
    return [item.id for item in shop.scan(where)]


def test_random_filters_agree_with_the_reference_as_items_change(create):
    random, shop, items, telling = Random(0), create(dim=24), {}, 0
    vectors, repeated = clustered(600), [random_filter(random) for _ in range(10)]
    for round in range(8):
        ids = [str(i) for i in random.sample(range(600), 300)]
        items |= {id: messy_metadata(random) for id in ids}
        shop.upsert(ids, vectors[[*map(int, ids)]], [items[id] for id in ids])
        if round == 2:
            shop.fit()
        for step, where in enumerate([*repeated, *(random_filter(random) for _ in range(30))]):
            if step % 10 == 5:
                changed = random.sample(sorted(items), 20)
                shop.update(changed, [messy_metadata(random) for _ in changed])
                items |= {item.id: item.metadata for item in shop.get(changed)}
            expected = sorted(id for id, metadata in items.items() if passes(metadata, where))
            telling += 0 < len(expected) < len(items)
            assert shop.count(where) == len(expected), where
            assert sorted(shop.search(vectors[0], 600, where=where, include=[]).ids) == expected
            assert len(set(shop.search(vectors[0], 5, where=where).ids) & set(expected)) == min(5, len(expected))
            if step % 10 == 0:
                assert ids_of(shop, where) == expected
        if 0 < len(expected) < len(items):
            assert shop.delete(where=where) == lshknn.Written(len(expected), [])
            items = {id: metadata for id, metadata in items.items() if id not in expected}
    assert telling > 120


def test_a_repeated_filter_sees_each_write(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    shop.update(range(1000), [{"stock": 1}] * 1000)
    for change, nearest in [
        (lambda: None, "0"),
        (lambda: shop.upsert("twin", vectors[0] + 1e-3, {"stock": 2}) and shop.update(0, {"stock": 0}), "twin"),
        (lambda: shop.update(0, {"stock": 5}), "0"),
        (lambda: shop.upsert(0, vectors[0]), "twin"),
    ]:
        change()
        for include in ([], [], [], ["metadata"], ["metadata"]):
            assert shop.search(vectors[0], 1, where={"stock": {"$gt": 0}}, include=include).ids == [nearest]
    assert shop.search(vectors[0], 1, where={"stock": 1}).ids != shop.search(vectors[0], 1, where={"stock": True}).ids


@pytest.mark.parametrize("metric", METRICS)
def test_a_filter_costs_neither_recall_nor_hits(create, metric):
    vectors, queries = clustered(20_000, 32), clustered(3000, 32, seed=1)
    anchor = brute_force(vectors, queries[0], metric)
    queries = queries[np.argsort(brute_force(queries, queries[0], metric))[:60]]
    columns = {"lot": np.random.default_rng(0).random(20_000), "far": 1 - anchor.argsort().argsort() / 20_000}
    shop = create(dim=32, metric=metric)
    shop.upsert(range(20_000), vectors, [{"lot": a, "far": b} for a, b in zip(*columns.values(), strict=True)])
    shop.fit()
    for name, column in columns.items():
        for share, k, target in [(0.001, 10, 0.9), (0.1, 1, 0.9), (0.3, 10, 0.98), (0.9, 50, 0.95), (0.99, 10, 0.95)]:
            rows = np.flatnonzero(column < share)
            found = shop.search_batch(queries, k, where={name: {"$lt": share}}, recall=target).ids.astype(int)
            assert np.isin(found, rows).all()
            assert recall_of(rows.searchsorted(found), vectors[rows], queries, metric) >= target - 0.02, (name, share)
    explained = [shop.search(queries[0], where={"lot": {"$lt": share}}, explain=True).explain for share in (0.001, 0.9)]
    assert (explained[0].plan[-1], explained[0].matches) == ("exact", (columns["lot"] < 0.001).sum())
    assert set(explained[1].plan) == {"cells"}
    assert explained[1].candidates_scanned < 10_000


def test_an_item_that_fails_the_filter_can_be_searched_by(create):
    shop = create([[0, 0], [1, 0], [2, 0], [3, 0]])
    shop.update([1, 2], [{"ok": True}] * 2)
    assert shop.search(id=0, where={"ok": True}).ids == ["1", "2"]
    assert shop.search(id=1, where={"ok": True}).ids == ["2"]
    assert shop.search(id=1, where={"ok": 7}) == []


def test_dates_and_the_stores_own_times(create):
    shop, start = create(), datetime.now(UTC)
    ages = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}
    shop.upsert(
        list(ages),
        [[1, 1]] * 3,
        [{"added": (start - age).isoformat(), "_created": "2000-01-01"} for age in ages.values()],
    )
    shop.update("week", {"x": 1})
    (day,) = shop.get("day")
    for where, expected in [
        ({"added": {"$gte": "now-2d"}}, ["day", "hour"]),
        ({"added": {"$lt": "now-90m", "$gt": date(2001, 1, 1)}}, ["day", "week"]),
        ({"added": {"$gte": start - ages["hour"]}}, ["hour"]),
        ({"added": {"$gt": np.datetime64(start.replace(tzinfo=None) - ages["hour"])}}, []),
        ({"_created": {"$gt": "now-1h", "$lte": "now"}}, ["day", "hour", "week"]),
        ({"_created": day.created}, ["day", "hour", "week"]),
        ({"_created": {"$lt": "2001-01-01"}}, []),
        ({"_updated": {"$gt": day.updated}}, ["week"]),
        ({"_updated": {"$lt": "now+999999999w", "$exists": True}}, ["day", "hour", "week"]),
    ]:
        assert ids_of(shop, where) == expected, where


def test_now_moves_on(create):
    shop, where = create(), {"until": {"$lt": "now"}}
    end = datetime.now(UTC) + timedelta(seconds=1)
    shop.upsert("a", [1, 1], {"until": end.isoformat()})
    while datetime.now(UTC) < end:
        shop.search([1, 1], 1, where=where)
    assert shop.search([1, 1], 1, where=where).ids == ["a"]


def test_thousands_of_attribute_names_and_values_work(create):
    shop = create(dim=24)
    shop.upsert(range(3000), clustered(3000), [{f"n{i}": i, f"s{i}": "x", "all": [i, str(i)]} for i in range(3000)])
    assert ids_of(shop, {"$or": [{f"n{i}": {"$gte": 0}, f"s{i}": "x"} for i in range(100, 228)]}) == [
        *map(str, range(100, 228))
    ]
    assert shop.count({"all": {"$in": np.arange(2000, 50_000)}}) == 1000
    assert shop.count({"all": {"$nin": {str(i) for i in range(2000, 50_000)}}}) == 2000
    assert len(ids_of(shop, {"all": {"$lt": 2500}})) == 2500


def test_the_deepest_filter_works(create):
    shop = create([[1, 1]], family=None)
    where = functools.reduce(
        lambda inner, i: {"$or": [inner, {"a": i}], "b": {"$nin": [i]}}, range(8), {"c": {"$in": [None, 1]}}
    )
    assert shop.search([1, 1], where=where).ids == ["0"]


@pytest.mark.parametrize("where", [{}, {"$and": [{}]}, {"$or": [{"a": 1}, {}]}, {"a": {"$nin": []}}])
def test_a_delete_with_no_condition_is_refused(create, where):
    shop = create([[1, 1]])
    with pytest.raises(lshknn.InvalidInput, match="no condition"):
        shop.delete(where=where)
    assert shop.count(where) == 1


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("price < 5", "a filter is an object"),
        ({"price": {"$lessthan": 5}}, r"'price': '\$lessthan' is not one of the operators"),
        ({"price": {"$lt": "50"}}, r"'price': \$lt takes a number or a date"),
        ({"price": {"$lt": True}}, r"\$lt takes a number or a date"),
        ({"price": {"$lt": float("nan")}}, "cannot hold nan"),
        ({"price": {"gte": 5}}, "'gte' is not one of the operators"),
        ({"price": {}}, "expected an object with some of the operators"),
        ({"added": {"$gt": "now-2y"}}, "not 'now-2y'"),
        ({"added": datetime(2020, 1, 1)}, r"\$gte and \$lte"),
        ({"_created": {"$gt": 5}}, "takes a date"),
        ({"tags": ["a"]}, r"use \$in or \$all"),
        ({"tags": {"$in": "ab"}}, "takes a list"),
        ({"specs": {"colour": "red"}}, r"'specs\.colour'"),
        ({"a": {"$exists": 1}}, "true or false"),
        ({"a": "\ud800"}, "not valid Unicode"),
        ({"a" * 257: 1}, "at most 256 characters"),
        ({"$nor": [{}]}, "neither a field nor"),
        ({"$or": []}, "one or more filters"),
        ({"$or": [{"a": i} for i in range(257)]}, "at most 256 conditions"),
        ({"a": {"$in": range(10**9)}}, "at most 60,000 values"),
        (functools.reduce(lambda inner, _: {"$not": inner}, range(5000), {}), "at most 8 deep"),
    ],
    ids=range(21),
)
def test_a_bad_filter_is_refused_by_name(create, where, cause):
    shop = create([[1, 1]])
    for use in (shop.count, lambda where: shop.search([1, 1], where=where), lambda where: shop.delete(where=where)):
        with pytest.raises(lshknn.InvalidInput, match=f"where: .*{cause}"):
            use(where)
