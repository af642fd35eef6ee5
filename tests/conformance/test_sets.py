"""hamming and jaccard."""

import uuid

import numpy as np
import pytest

from lshknn import InvalidInput
from tests.support import SET_METRICS, baskets, brute_force, recall_of

DIMS = {"hamming": 200, "jaccard": 2**31}
FAMILIES = {"hamming": "bits", "jaccard": "minhash"}


@pytest.fixture(params=SET_METRICS)
def metric(request):
    return request.param


@pytest.fixture
def filled(db, metric):
    def filled(count, dim=DIMS[metric]):
        shop, sets = db.create(uuid.uuid4().hex, dim, metric), baskets(count, dim)
        shop.upsert(range(count), sets, [{"n": i % 7, "text": f"w{i % 3}"} for i in range(count)])
        return shop, sets

    return filled


def truth(sets, query, metric, among=None):
    distances = brute_force(sets, query, metric)
    return sorted((distances[i], str(i)) for i in (range(len(sets)) if among is None else among))


def pairs(hits):
    return list(zip(hits.distances, hits.ids, strict=True))


@pytest.mark.parametrize("dim", [5, 64, 100, 256, 300, 1024])
def test_exact_search_orders_by_distance_then_id(filled, metric, dim):
    (shop, sets), queries = filled(300, dim), baskets(12, dim, seed=1)
    batch = shop.search_batch(queries, 7)
    for query, ids in zip(queries, batch.ids, strict=True):
        assert pairs(shop.search(query, 7)) == truth(sets, query, metric)[:7]
        assert ids.tolist() == [id for _, id in truth(sets, query, metric)[:7]]
    for where, among in (({"n": 3}, range(3, 300, 7)), ({"n": 3, "text": "w0"}, range(3, 300, 21))):
        assert pairs(shop.search(queries[0], 7, where=where)) == truth(sets, queries[0], metric, among)[:7]


def test_positions_come_back_whole_and_in_order(db):
    shop = db.create("sets", 2**31, "jaccard")
    shop.upsert(["a", "b", "c"], [[2**31 - 1, 0, 2**24 + 1, 0], {2**24, 5}, np.array([2**31 - 1], np.uint32)])
    expected = [[0, 2**24 + 1, 2**31 - 1], [5, 2**24], [2**31 - 1]]
    assert [item.vector.tolist() for item in shop.get(["a", "b", "c"])] == expected
    assert [item.vector.tolist() for item in shop.scan()] == expected and shop.get("a")[0].vector.dtype == np.int64
    for _ in range(2):  # the second takes a shortcut
        assert pairs(shop.search([2**24 + 1], 2, exact=True)) == [(2 / 3, "a"), (1, "b")]
    assert shop.search([5], 1, include=["vector"])[0].vector.tolist() == [5, 2**24]


def test_flags_mean_the_same_as_positions(db, metric):
    shop, flags = db.create("bits", 70, metric), np.random.default_rng(0).random((3, 70)) < 0.5
    shop.upsert(["a", "b", "c"], flags)
    shop.upsert(["d", "e"], [flags[0].astype(int).tolist(), np.flatnonzero(flags[0])])
    assert shop.get("a")[0].vector.tolist() == np.flatnonzero(flags[0]).tolist()
    assert pairs(shop.search(flags[0], 3)) == [(0, "a"), (0, "d"), (0, "e")]


def test_only_hamming_takes_an_empty_set(db):
    shop = db.create("bits", 64, "hamming")
    shop.upsert("none", [])
    shop.upsert("all", list(range(64)))
    assert pairs(shop.search([], 2)) == [(0, "none"), (64, "all")] and shop.get("none")[0].vector.tolist() == []
    assert pairs(shop.search(like="none")) == [(64, "all")]
    with pytest.raises(InvalidInput, match="item 'b' is an empty set"):
        db.create("sets", 64, "jaccard").upsert(["a", "b"], [[1], []])


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        ([64], "holds 64"),
        ([-1], "holds -1"),
        ([1.5], "holds 1.5"),
        ([np.nan], "holds nan"),
        ([0, 1] * 31, "64 zeros and ones"),
    ],
)
def test_what_is_no_set_is_refused_whole(db, metric, vector, cause):
    shop = db.create("sets", 64, metric)
    with pytest.raises(InvalidInput, match=f"item 'b' .*{cause}"):
        shop.upsert(["a", "b"], [[1], vector])
    assert shop.count() == 0


def test_a_radius_includes_the_share_that_it_names(db):
    shop = db.create("sets", 2**31, "jaccard")
    shop.upsert(["ten", "seven", "huge"], [range(10), range(7), range(5, 60_005)])
    assert shop.duplicates(0.3) == [["seven", "ten"]]
    assert pairs(shop.search(id="huge")) == [(60_000 / 60_005, "ten"), (60_003 / 60_005, "seven")]


def test_packed_bytes_and_too_many_bits_are_refused(db):
    with pytest.raises(InvalidInput, match=r"packed bytes.*unpackbits"):
        db.create("bits", 256, "hamming").search(np.arange(32, dtype=np.uint8))
    with pytest.raises(InvalidInput, match="at most 16384"):
        db.create("wide", 2**20, "hamming")


def test_the_default_family_meets_the_target(filled, metric):
    (shop, sets), queries = filled(2500), baskets(100, DIMS[metric], seed=1)
    assert shop.fit().model.family == FAMILIES[metric]
    assert recall_of(shop.search_batch(queries).ids, sets, queries, metric) >= 0.96
    info = shop.fit(queries=queries[40:], tables=64)
    assert info.model.family == FAMILIES[metric] and info.model.calibrated and info.model.calibration.queries == 60
    assert recall_of(shop.search_batch(queries, recall=0.9).ids, sets, queries, metric) >= 0.88
    assert recall_of(shop.search_batch(queries, candidates=100).ids, sets, queries, metric) >= 0.9
    hits = shop.search(queries[0], candidates=50, explain=True)
    assert hits.explain.plan == [FAMILIES[metric]] and set(pairs(hits)) <= set(truth(sets, queries[0], metric))
    shop.upsert("new", queries[1])
    assert shop.search(queries[1], 1, candidates=10).ids == ["new"]
    assert shop.evaluate(queries[:30], recall=0.9).recall > 0.85 and shop.evaluate(sample=30).recall > 0.9
    assert shop.set_model(shop.model()).model.parameters == info.model.parameters
    with pytest.raises(InvalidInput, match=f"takes {FAMILIES[metric]}, flat"):
        shop.fit(family="cells")


def test_sets_survive_replacement_and_deletion(filled, metric):
    shop, _ = filled(600)
    shop.fit()
    sets = baskets(600, DIMS[metric], seed=2)
    shop.upsert(range(600), sets, merge=True)
    shop.upsert(range(600), sets, merge=True)
    shop.delete(range(300, 600))
    assert {item.id: item.vector.tolist() for item in shop.scan()} == {str(i): sets[i] for i in range(300)}
    assert pairs(shop.search(id=5, exact=True)) == [p for p in truth(sets[:300], sets[5], metric) if p[1] != "5"][:10]


def test_ranges_and_shelves(filled, metric):
    shop, sets = filled(300)
    radius, expected = truth(sets, sets[0], metric)[20][0], truth(sets, sets[0], metric)
    lims, distances, ids = shop.range_search(sets[:2], radius)
    assert list(zip(distances, ids, strict=True))[: lims[1]] == [pair for pair in expected if pair[0] <= radius]
    assert len({hit.metadata["n"] for hit in shop.search(sets[0], 7, group_by="n")}) == 7
    assert shop.search(sets[0], 5, keywords="w0")[0].id == "0"

    def spread(hits):
        return sum(brute_force([sets[int(id)] for id in hits.ids], sets[int(id)], metric).sum() for id in hits.ids)

    assert spread(shop.search(sets[0], 5, diversity=0.9)) > spread(shop.search(sets[0], 5))


def test_a_taste_is_the_positions_that_most_examples_have(db, metric):
    shop = db.create("sets", 20, metric)
    shop.upsert(list("abcxy"), [[1, 2, 3], [1, 2, 4], [1, 3, 5], [1, 2, 3], [1, 2]])
    assert pairs(shop.search(like=["a", "b", "c"], k=1)) == [(0, "x")]
    assert pairs(shop.search(like="a", unlike=[[3, 9]], k=1, where={"n": None}))[0][1] == "x"
