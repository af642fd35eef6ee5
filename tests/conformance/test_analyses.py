import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

import lshknn
from lshknn import InvalidInput, NotFound, Unauthorized, Vote
from tests.support import baskets, brute_force, clustered, recall_of


def blobs(sizes, dim=8):
    rng, kinds = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    return (10 * np.eye(dim)[kinds] + rng.standard_normal((len(kinds), dim))).astype(np.float32), kinds


def test_classify_is_the_distance_weighted_vote(create):
    vectors, queries = clustered(600), clustered(50, seed=1)
    kinds, shop = (vectors[:, 0] * 3).astype(int) % 4, create(dim=24)
    shop.upsert(range(600), vectors, [{"a": {"kind": int(kind)}} for kind in kinds])
    shares = KNeighborsClassifier(7, weights="distance").fit(vectors, kinds).predict_proba(queries)
    results = shop.classify_batch(queries, "a.kind", 7)
    assert [result.label for result in results] == shares.argmax(axis=1).tolist()
    for result, expected in zip(results, shares, strict=True):
        assert {v.label: v.confidence for v in result.votes} == pytest.approx(
            {i: s for i, s in enumerate(expected) if s}, rel=1e-4
        )
    assert shop.classify(queries[0], "a.kind", 7) == results[0]


def test_only_items_with_a_value_vote(create):
    shop = create(dim=1)
    metadata = [{"tag": "own"}, {}, {"tag": None}, {"tag": [True, 1]}, {"tag": 1.0}, {"tag": "far", "ok": True}]
    shop.upsert(range(6), [[0], [0.1], [0.2], [1], [3], [50]], metadata)
    assert shop.classify(id=0, field="tag", k=2).votes == [Vote(1, pytest.approx(1)), Vote(True, pytest.approx(0.75))]
    assert shop.classify([0], "tag").votes == [Vote("own", 1)]
    assert shop.classify([0], "tag", where={"ok": True}).label == "far"
    with pytest.raises(InvalidInput, match="no item that may vote has a value in 'tga'"):
        shop.classify([0], "tga")
    with pytest.raises(InvalidInput, match="without an embedder"):
        shop.classify([0], labels=["a", "b"])
    with pytest.raises(NotFound):
        shop.classify(id="none", field="tag")
    shop.update(3, {"tag": {"not": "a value"}})
    assert shop.classify([1.1], "tag", 2).votes == [Vote("own", 1)]


def test_under_dot_the_larger_product_weighs_more(create):
    shop = create(dim=1, metric="dot")
    shop.upsert(range(3), [[5], [1], [-2]], [{"kind": kind} for kind in "abc"])
    assert [vote.label for vote in shop.classify([1], "kind").votes] == ["a", "b", "c"]


def test_cluster_finds_groups_with_sizes_and_typical_items(create):
    vectors, kinds = blobs([50, 300, 20, 120])
    shop = create(vectors)
    clusters = shop.cluster(4, typical=2)
    assert [(c.number, c.size) for c in clusters] == [(0, 300), (1, 120), (2, 50), (3, 20)]
    members = np.flatnonzero(kinds == 1)
    nearest = members[brute_force(vectors[members], vectors[members].mean(axis=0), "l2").argsort()[:2]]
    assert clusters[0].typical == list(map(str, nearest)) and shop.count({"group": {"$exists": True}}) == 0
    assert shop.cluster(4, typical=2, field="group.number") == clusters
    assert [shop.count({"group.number": n}) for n in range(4)] == [300, 120, 50, 20]
    assert sum(c.size for c in shop.cluster(2, where={"group.number": 1})) == 120


def test_cluster_is_as_tight_as_scikit_learns(create):
    vectors = clustered(2000)
    shop = create(vectors)
    shop.cluster(25, field="c")
    numbers = np.array([item.metadata["c"] for item in shop.get(range(2000))])
    loss = sum(((vectors[numbers == n] - vectors[numbers == n].mean(axis=0)) ** 2).sum() for n in range(25))
    assert loss < 1.02 * KMeans(25, n_init=3, random_state=0).fit(vectors).inertia_


def test_cluster_tells_near_groups_apart_beside_far_ones(create):
    vectors, kinds = blobs([60, 50, 40, 30, 20, 10])
    vectors[:, 7] += 1e5 * (kinds // 2)
    shop = create(vectors)
    shop.cluster(6, field="c")
    assert [item.metadata["c"] for item in shop.get(range(210))] == kinds.tolist()


def test_cluster_of_too_few_or_equal_items(create, store):
    shop = create([[1, 2]] * 5)
    assert [cluster.size for cluster in shop.cluster(3)] == [5]
    with pytest.raises(InvalidInput, match="6 clusters need as many items, and there are 5"):
        shop.cluster(6)
    with lshknn.connect(store, read_only=True) as db, pytest.raises(Unauthorized):
        assert db[shop.name].cluster(1)
        db[shop.name].cluster(1, field="c")


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_sets_have_clusters_and_duplicates(db, metric):
    shop, rng = db.create("sets", 300, metric), np.random.default_rng(0)
    sets = [100 * (i % 3 % 2) + rng.choice(40, 20, replace=False) for i in range(90)]
    shop.upsert([*range(90), "copy"], [*sets, sets[7]])
    assert [cluster.size for cluster in shop.cluster(2)] == [60, 31]
    assert shop.duplicates(0) == [["7", "copy"]]


@pytest.mark.parametrize("family", [None, "cells"])
def test_duplicates_are_chains_of_near_items(create, family):
    vectors = clustered(1200)
    step = np.eye(24, dtype=np.float32)[0] * 0.09
    vectors[1:4], vectors[10:160], vectors[500] = vectors[0] + step * np.c_[1:4], vectors[9], vectors[700] + step
    shop = create(vectors, family=family)
    shop.update([1], [{"gone": True}])
    assert shop.duplicates(0.1) == [sorted(map(str, range(9, 160))), ["0", "1", "2", "3"], ["500", "700"]]
    assert shop.duplicates(0.1, where={"gone": None})[1:] == [["2", "3"], ["500", "700"]]
    assert create().duplicates(1) == []


def test_neighbors_leave_each_item_out_and_meet_the_target(create):
    vectors = clustered(2200)
    vectors[:8] = vectors[0]
    found = dict(create(vectors, family="cells").neighbors(5, recall=0.9))
    assert list(found) == sorted(map(str, range(2200)))
    assert all(len(hits) == 5 and id not in hits.ids for id, hits in found.items())
    rows = range(8, 400)
    with_own = recall_of([[i, *found[str(i)].ids] for i in rows], vectors, vectors[rows], "l2")
    assert (6 * with_own - 1) / 5 >= 0.89 and found["3"].distances == [0] * 5


def test_neighbors_of_sets_under_a_filter(db):
    shop, sets = db.create("sets", 200, "jaccard"), baskets(40)
    shop.upsert(range(40), sets, [{"odd": bool(i % 2)} for i in range(40)])
    found = dict(shop.neighbors(50, where={"odd": True}))
    assert len(found) == 20 and found["1"].distances == sorted(brute_force(sets[3::2], sets[1], "jaccard"))


def test_neighbors_go_to_files(create, tmp_path):
    shop = create(dim=1)
    shop.upsert(["007", "=1+1", "c"], [[0], [1], [3]])
    assert [shop.save_neighbors(tmp_path / name, 2) for name in ("n.csv", "n.JSONL", "n.parquet")] == [3, 3, 3]
    lines = (tmp_path / "n.JSONL").read_text().splitlines()
    assert json.loads(lines[0]) == {"id": "007", "neighbors": ["=1+1", "c"], "distances": [1, 3]}
    assert pq.read_table(tmp_path / "n.parquet").to_pylist()[1] == {
        "id": "007",
        "rank": 2,
        "neighbor": "c",
        "distance": 3,
    }
    rows = list(csv.reader((tmp_path / "n.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 7 and rows[1] == ["007", "1", '"=1+1"', "1.0"]
    with pytest.raises(InvalidInput, match="less than or equal"):
        shop.save_neighbors(tmp_path / "bad.csv", 10**6)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_map_keeps_groups_apart(create, tmp_path):
    (vectors, kinds), shop = blobs([300, 300, 300]), create(dim=8)
    shop.upsert(range(900), vectors, [{"kind": f"${kind}^$"} for kind in kinds])
    for wrong, cause in (
        ({"color": "none"}, "has a value"),
        ({"plot": tmp_path / "no/map.png"}, "folder"),
        ({"where": {"kind": 1}}, "at least 5"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            shop.map(**wrong)
    layout = shop.map("kind", sample=400, plot=tmp_path / "map.png")
    assert (len(set(layout.ids)), layout.total) == (400, 900)
    assert layout.labels == [f"${kinds[int(id)]}^$" for id in layout.ids]
    assert KNeighborsClassifier(20).fit(layout.points, layout.labels).score(layout.points, layout.labels) == 1
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
