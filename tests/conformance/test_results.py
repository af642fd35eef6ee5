import numpy as np
import pytest

import lshknn
from tests.support import METRICS, brute_force, clustered


@pytest.mark.parametrize(("metric", "distance"), [("l2", 20**0.5), ("cosine", 0.4), ("dot", -3)])
def test_each_metric_has_its_stated_distance(create, metric, distance):
    assert create([[3, 4]], metric).search([1, 0]).distances == [pytest.approx(distance, rel=1e-12)]


@pytest.mark.parametrize("metric", METRICS)
def test_distances_are_exact_and_ordered_whichever_path_found_the_item(create, family, metric):
    vectors, queries = clustered(1500, dim=37), clustered(20, dim=37, seed=1)
    shop = create(vectors, metric, family)
    for effort in ({}, {"recall": 0.5}, {"exact": True}, {"candidates": 30}):
        batch = shop.search_batch(queries, 7, **effort)
        for query, ids, distances in zip(queries, *batch, strict=True):
            hits = shop.search(query, 7, **effort)
            assert (hits.ids, hits.distances) == (ids.tolist(), distances.tolist())
            assert hits.distances == pytest.approx(brute_force(vectors, query, metric)[ids.astype(int)], rel=1e-10)
            assert hits.distances == sorted(hits.distances)
            assert len(set(hits.ids)) == 7


@pytest.mark.parametrize("metric", METRICS)
def test_exact_search_gives_the_true_answer(create, family, metric):
    vectors, queries = clustered(1500), clustered(40, seed=1)
    found = create(vectors, metric, family).search_batch(queries, 25, exact=family is not None)
    assert found.ids.astype(int).tolist() == [brute_force(vectors, q, metric).argsort()[:25].tolist() for q in queries]


def test_ties_are_ordered_by_id_and_under_exact_the_least_ids_make_the_cut(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    twins = ["b", "é", "10", "9", "B", "ab", "a", "\uffff", "🙂"]
    shop.upsert(twins, [vectors[0]] * len(twins))
    ordered = sorted([*twins, "0"])
    assert shop.search(vectors[0], 10).ids == ordered
    assert shop.search(vectors[0], 4, exact=True).ids == ordered[:4]
    assert shop.search_batch([vectors[0]] * 20, 4, exact=True).ids.tolist() == [ordered[:4]] * 20


@pytest.mark.parametrize("k", [1, 150, 899, 900, 10_000])
def test_k_hits_come_back_whenever_k_items_exist(create, family, k):
    vectors = clustered(1200)
    shop = create(vectors, family=family)
    shop.delete(brute_force(vectors, vectors[0], "l2").argsort()[:300])  # all that is near the query
    for query in (vectors[0], vectors[0] * -1e6):
        assert len(set(shop.search(query, k, recall=0.1).ids)) == min(k, 900)


def test_a_search_by_id_leaves_that_item_out_but_not_its_twin(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    shop.upsert("twin", vectors[5], {"x": 1})
    hits = shop.search(id=5, k=3, include=["metadata", "vector"])
    assert hits[0] == lshknn.Hit("twin", 0.0, {"x": 1}, vectors[5])
    assert len(hits) == 3
    assert "5" not in hits.ids
    with pytest.raises(lshknn.NotFound, match="'nobody'"):
        shop.search(id="nobody")


def test_under_dot_an_item_that_is_not_its_own_nearest_still_gets_k_others(create):
    assert create([[1, 0], [2, 0], [3, 0], [4, 0]], "dot").search(id=0, k=2).ids == ["3", "2"]


def test_include_chooses_what_a_hit_carries(create, family):
    vectors = clustered(1000)
    shop = create(vectors, family=family)
    shop.update(3, {"x": 1})
    for _ in range(2):  # a repeated search may take another path
        assert shop.search(vectors[3], 1) == [lshknn.Hit("3", 0.0, {"x": 1})]
        assert shop.search(vectors[3], 1, include=[]) == [lshknn.Hit("3", 0.0)]
        assert shop.search(vectors[3], 1, include=["vector"]) == [lshknn.Hit("3", 0.0, None, vectors[3])]


def test_hits_are_a_sequence(create):
    hits = create([[0, 0], [0, 1], [0, 2]]).search([0, 0])
    assert [hit.id for hit in reversed(hits)] == ["2", "1", "0"]
    assert hits[1:] == [lshknn.Hit("1", 1.0, {}), hits[-1]]


def test_a_batch_is_padded_with_none_and_infinity(create):
    shop = create()
    assert shop.search([0, 0]) == []
    assert shop.search_batch([[0, 0]], 2).ids.tolist() == [[None, None]]
    shop.upsert("a", [3, 4])
    found = shop.search_batch([[0, 0], [3, 4]], 2)
    assert found.ids.tolist() == [["a", None], ["a", None]]
    assert found.distances.tolist() == [[5, np.inf], [0, np.inf]]
    assert [part.shape for part in shop.search_batch(np.empty((0, 2)), 3)] == [(0, 3), (0, 3)]


def test_a_batch_gives_the_same_on_any_number_of_threads(create, family):
    shop, queries = create(clustered(1000), family=family), clustered(2100, seed=1)
    assert shop.search_batch(queries, threads=1).ids.tolist() == shop.search_batch(queries).ids.tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"k": 0}, "k: "),
        ({"k": 10_001}, "k: "),
        ({"k": [1]}, "k: "),
        ({"recall": 1.5}, "recall: "),
        ({"recall": float("nan")}, "recall: "),
        ({"recall": 0.9, "exact": True}, "only one of"),
        ({"candidates": 5}, "at least k"),
        ({"include": ["price"]}, r"include\[0\]"),
        ({"include": "metadata"}, "include: "),
        ({"id": "0"}, "one of vector, id, text"),
        ({"vector": None}, "one of vector, id, text"),
    ],
)
def test_a_bad_search_is_refused_by_name(create, arguments, cause):
    with pytest.raises(lshknn.InvalidInput, match=cause):
        create([[1, 1]]).search(**{"vector": [1, 1], **arguments})
