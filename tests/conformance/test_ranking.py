from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import lshknn
from tests.support import METRICS, brute_force, clustered, recall_of


@pytest.fixture
def line(create):
    """Item i lies at distance i from the origin."""

    def line(*metadata):
        shop = create()
        shop.upsert(range(len(metadata)), [[i, 0] for i in range(len(metadata))], metadata)
        return shop

    return line


def numbers(hits):
    return [int(id) for id in hits.ids]


def test_a_radius_is_inclusive(line):
    shop = line(*[{"odd": i % 2} for i in range(5)])
    assert numbers(shop.search([0, 0], radius=2)) == [0, 1, 2]
    assert numbers(shop.search(id=2, k=3, radius=1)) == [1, 3]
    lims, distances, ids = shop.range_search([[0, 0], [9, 9], [3, 0]], 2, where={"odd": 1})
    assert (lims.tolist(), distances.tolist(), ids.tolist()) == ([0, 1, 1, 3], [1, 0, 2], ["1", "3", "1"])
    assert [len(part) for part in shop.range_search([], 1)] == [1, 0, 0]


@pytest.mark.parametrize("metric", METRICS)
def test_a_range_search_finds_everything_however_many(create, metric):
    vectors, queries = clustered(12_000), clustered(30, seed=1)
    shop, truth = create(vectors, metric, "cells"), np.array([brute_force(vectors, query, metric) for query in queries])
    for share, count in ((0.0003, 30), (0.01, 30), (0.95, 2)):
        radius = np.quantile(truth, share)
        for effort, least in (({}, 0.965), ({"exact": True}, 1)):
            lims, distances, ids = shop.range_search(queries[:count], radius, **effort)
            owners = np.repeat(np.arange(count), np.diff(lims))
            assert distances == pytest.approx(truth[owners, ids.astype(int)])
            assert (distances <= radius).all() and (np.diff(distances)[np.diff(owners) == 0] >= 0).all()
            assert len(set(zip(owners, ids, strict=True))) == len(ids) >= least * (truth[:count] <= radius).sum()
    assert np.diff(lims).max() > 10_000


def test_like_and_unlike_blend_into_one_query_and_are_left_out(line, create):
    shop, users = line(*[{}] * 10), create([[7.1, 0]])
    for arguments, centre, left_out in [
        ({"like": [2, 5, {"vector": [2.3, 0]}]}, 3.1, {2, 5}),
        ({"like": [{"id": 0, "weight": 9}, 9]}, 0.9, {0, 9}),
        ({"like": 4, "unlike": [{"id": 3, "weight": 2.2}]}, 6.2, {3, 4}),
        ({"id": 1, "like": np.array([[5.4, 0]])}, 3.2, {1}),
        ({"vector": [5, 0], "unlike": [[6.2, 0], 6]}, 3.9, {6}),
        ({"like": [{"id": 0, "collection": users.name}]}, 7.1, set()),
    ]:
        hits, expected = shop.search(k=9, **arguments), sorted(set(range(10)) - left_out, key=lambda i: abs(i - centre))
        assert numbers(hits) == expected[:9]
        assert hits.distances == pytest.approx([abs(i - centre) for i in expected[:9]], abs=1e-6)


def test_under_cosine_a_long_vector_weighs_no_more(create):
    shop = create([[100, 0], [0, 1], [1, 1], [9, 1]], "cosine")
    assert shop.search(like=[0, 1], k=1) == [lshknn.Hit("2", pytest.approx(0), {})]


def test_examples_that_are_gone_are_skipped_and_reported(line):
    shop = line({}, {}, {})
    hits = shop.search(like=["gone", 0], unlike=["lost"])
    assert (hits.ids, hits.missing, shop.search(like=0).missing) == (["1", "2"], ["gone", "lost"], ())
    with pytest.raises(lshknn.NotFound, match=r"none of the items.*'gone'"):
        shop.search(like=["gone"])


def test_a_blend_of_unrelated_items_meets_the_recall_target(create):
    vectors = clustered(6000)
    shop, baskets = create(vectors, family="cells"), np.arange(300).reshape(100, 3)
    found = shop.search_many({"like": vectors[basket], "recall": 0.95} for basket in baskets)
    assert recall_of([hits.ids for hits in found], vectors, vectors[baskets].mean(axis=1), "l2") >= 0.93


def test_group_by_gives_k_distinct_values_however_large_the_groups(line):
    shop = line(
        *[{"p": "big"}] * 500, {}, {"p": 1}, {"p": 1.0}, {"p": None}, *[{"p": [True, "big2"]}] * 300, {"p": "1"}
    )
    assert numbers(shop.search([0, 0], 6, group_by="p", include=[])) == [0, 500, 501, 503, 504, 804]
    assert numbers(shop.search([0, 0], 99, group_by="p", where={"p": {"$ne": None}})) == [0, 501, 504, 804]
    assert numbers(shop.search(id=0, k=2, group_by="p")) == [500, 501]
    assert numbers(shop.search(like=[499, 502], k=2, group_by="p")) == [500, 503]
    assert numbers(shop.search([0, 0], 9, group_by="p", radius=501)) == [0, 500, 501]


@pytest.mark.parametrize(
    "shape",
    [{}, {"group_by": "p"}, {"diversity": 0.5}, {"keywords": "w3", "boost": [{"field": "p", "weight": 0.3}]}],
    ids=["plain", "grouped", "diverse", "scored"],
)
def test_pages_neither_repeat_nor_skip(create, family, shape):
    vectors, shop = clustered(1500), create(dim=24)
    shop.upsert(range(1500), vectors, [{"p": i % 400, "text": f"w{i % 9}"} for i in range(1500)])
    if family:
        shop.fit(family=family)
    options = {"vector": vectors[0], "depth": 45, "recall": 0.5, **shape}
    pages = [shop.search(k=10, offset=offset, **options) for offset in range(0, 60, 10)]
    assert [*map(len, pages)] == [10, 10, 10, 10, 5, 0]
    assert [hit for page in pages for hit in page] == list(shop.search(k=45, offset=0, **options))
    assert len({id for page in pages for id in page.ids}) == 45


@pytest.mark.parametrize("metric", METRICS)
def test_diversity_is_maximal_marginal_relevance(create, metric):
    vectors, (query,) = clustered(100), clustered(1, seed=1)
    distances = brute_force(vectors, query, metric)
    picked = [distances.argmin()]
    while len(picked) < 8:
        gains = 0.6 * np.min([brute_force(vectors, vectors[i], metric) for i in picked], axis=0) - 0.4 * distances
        gains[picked] = -np.inf
        picked.append(gains.argmax())
    hits = create(vectors, metric).search(query, 8, diversity=0.6)
    assert numbers(hits) == picked != distances.argsort()[:8].tolist()
    assert hits.distances == pytest.approx(distances[picked])
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].vector is None


def test_a_boost_adds_a_fields_weight_to_nearness(line):
    shop = line({"sold": 10}, {"sold": "many"}, {"sold": 20}, {"sold": [0, 50]}, {"sold": 30})
    hits = shop.search([0, 0], 3, boost=[{"field": "sold", "weight": 2}], include=[])
    assert [(hit.id, hit.distance, hit.score) for hit in hits] == [("3", 3, 2.25), ("0", 0, 1), ("2", 2, 1)]
    assert numbers(shop.search([4, 0], boost=[{"field": "sold", "weight": -3}])) == [0, 2, 4, 3, 1]
    assert numbers(shop.search([0, 0], 2, depth=2, boost=[{"field": "sold", "weight": 9}])) == [0, 1]
    assert shop.search([0, 0])[0].score is None
    assert numbers(line({"sold": "2024-01-01"}, {}).search([0, 0], boost=[{"field": "sold", "weight": 1}])) == [0, 1]


def test_a_boost_by_recency_halves_with_each_half_life(line):
    shop = line(*({"added": (datetime.now(UTC) - timedelta(days)).isoformat()} for days in (700, 7, 0)))
    hits = shop.search([0, 0], boost=[{"field": "added", "weight": 4, "half_life": "1w"}])
    assert (numbers(hits), [hit.score for hit in hits]) == ([2, 1, 0], pytest.approx([4, 2.5, 1], rel=0.05))
    assert shop.search([0, 0], boost=[{"field": "_created", "weight": 4, "half_life": 3600}])[2].score > 3.7
    with pytest.raises(lshknn.InvalidInput, match="'added' holds dates, so it needs a half_life"):
        shop.search([0, 0], boost=[{"field": "added", "weight": 1}])


def test_keywords_are_fused_by_reciprocal_rank(line):
    titles = ["plain hat", "a red hat, and more", *["plain shoe"] * 300, "red shoe", "red wool"]
    shop = line(*({"title": title, "n": i} for i, title in enumerate(titles)))
    hits = shop.search([0, 0], 4, keywords="RED wool", where={"n": {"$ne": 302}})
    assert [(hit.id, hit.distance) for hit in hits] == [("1", 1), ("0", 0), ("303", 303), ("2", 2)]
    assert [hit.score for hit in hits] == pytest.approx([2 / 62, 1 / 61, 1 / 61, 1 / 63])
    assert numbers(shop.search(id=303, k=3, keywords="wool", radius=2)) == [302, 301]
    assert numbers(shop.search([0, 0], 2, keywords="?")) == [0, 1]


def test_of_equal_keyword_matches_the_nearer_win_and_a_radius_comes_before_the_cut(line):
    shop = line(
        *({"title": "red shoe" if i < 1500 else "a long red shoe" if i == 1595 else "hat"} for i in range(1600))
    )
    assert numbers(shop.search([1400.2, 0], 4, keywords="shoe")) == [1400, 1401, 1399, 1402]
    assert numbers(shop.search([1599, 0], 2, keywords="shoe", radius=10)) == [1595, 1599]


def test_keywords_match_words_in_any_string_as_it_is_now(line):
    texts = ["Crème-Brûlée", {"deep": ["STRASSE"]}, "红色的鞋子", "किताब", "old", "old", "old", "NEAR(a OR b"]
    shop = line({}, *({"text": text} for text in texts))
    shop.update(5, {"text": "new"})
    shop.upsert(6, [6, 0])
    shop.delete(7)
    for words, expected in [
        ("brulee", 1),
        ("straße", 2),
        ("鞋子", 3),
        ("किताब", 4),
        ("कि", None),
        ("new", 5),
        ("old", None),
        ("text", None),
        ('"* OR near(', 8),
    ]:
        found = numbers(shop.search([0, 0], 2, keywords=words, depth=2))
        assert found == ([0, 1] if expected is None else [1, 0] if expected == 1 else [0, expected]), words


def test_fields_trims_the_metadata(line):
    shop = line({"a": 1, "b": {"c": [{"d": 2, "e": 3}, 4], "f": 5}, "g.h": 6, "ab": 7})
    assert shop.search([0, 0], fields=["a", "b.c.d", "g", "x"])[0].metadata == {
        "a": 1,
        "b": {"c": [{"d": 2}]},
        "g.h": 6,
    }
    assert shop.search([0, 0], fields=[], group_by="a")[0].metadata == {}


def test_search_many_answers_each_in_order_or_names_the_one_at_fault(line):
    shop = line(*({"n": i} for i in range(5)))
    queries = [{"id": 0, "k": 1}, {"vector": [9, 0], "where": {"n": {"$lt": 2}}, "include": []}, {"like": [1, "x"]}]
    results = shop.search_many(queries)
    assert results == [shop.search(**query) for query in queries]
    assert ([hits.missing for hits in results], shop.search_many([])) == ([(), (), ["x"]], [])
    with pytest.raises(lshknn.NotFound, match=r"queries\[1\]: there is no item 'x'"):
        shop.search_many([{"id": 0}, {"id": "x"}])
    with pytest.raises(lshknn.InvalidInput, match=r"queries\[1\]: the vector holds NaN"):
        shop.search_many([{"vector": [0, 0], "k": 1}, {"vector": [0, float("nan")], "k": 1}])
    with pytest.raises(lshknn.InvalidInput, match=r"queries\[0\]\.kk: unknown field"):
        shop.search_many([{"id": 0, "kk": 1}])


def test_explain_shows_the_work(create, family):
    vectors = clustered(3000)
    shop = create(vectors, family=family)
    hits = shop.search(vectors[0], candidates=30, explain=True)
    assert (hits, shop.search(vectors[0]).explain) == (shop.search(vectors[0], candidates=30), None)
    work = hits.explain
    assert (work.plan, work.cells_probed > 0, work.took_ms > 0) == ([family or "exact"], bool(family), True)
    assert work.candidates_reranked == (30 if family else 3000) <= work.candidates_scanned


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vector": None, "unlike": [0]}, "unlike needs one"),
        ({"vector": None, "keywords": "red"}, "one of vector, id, text and image, or some items in like"),
        ({"like": [{"id": 0, "vector": [1, 1]}]}, r"like\[0\]: give either"),
        ({"like": [{"id": 0, "weight": -1}]}, r"like\[0\].weight"),
        ({"like": [[1, 2, 3]]}, r"like\[0\] has 3 dimensions"),
        ({"like": [{"id": 0, "collection": "../x"}]}, "not a collection name"),
        ({"like": [0.5, 0.5]}, "put a lone vector in a list"),
        ({"diversity": 0.5, "k": 501}, "at most 500"),
        ({"depth": 50}, "depth has no meaning without"),
        ({"offset": 0, "depth": 5}, r"depth \(5\) must be at least k"),
        ({"offset": -1}, "offset: "),
        ({"diversity": 0.5, "candidates": 50}, "at least depth"),
        ({"diversity": 2}, "diversity: "),
        ({"radius": -1}, "none is below 0"),
        ({"fields": ["a"], "include": []}, "fields has no meaning"),
        ({"group_by": "_created"}, "group_by takes a field"),
        ({"boost": [{"field": "a"}]}, r"boost\[0\].weight"),
        ({"boost": [{"field": "_updated", "weight": 1}]}, "needs a half_life"),
        ({"boost": [{"field": "a", "weight": 1, "half_life": "soon"}]}, 'as in "7d"'),
        ({"keywords": " ".join(map(str, range(101)))}, "at most 100 words"),
    ],
)
def test_a_combination_with_no_meaning_is_refused_by_name(create, arguments, cause):
    with pytest.raises(lshknn.InvalidInput, match=cause):
        create([[1, 1]]).search(**{"vector": [1, 1], **arguments})
