import numpy as np
import pytest

import lshknn
from tests.support import METRICS, brute_force

MAPPING = {
    "brand": "keyword",
    "specs.weight": {"type": "float"},
    "title": {"type": "text", "fields": {"raw": "keyword"}},
}


@pytest.mark.parametrize("metric", METRICS)
def test_es_query_combines_with_clauses_on_mapped_fields(db, vectors, raw, metric):
    shop = db.create("shop", 24, metric, mapping=MAPPING)
    metadata = [{"brand": "ab"[i % 2], "specs": {"weight": i, "": 0}, "title": "Red Shoe", "x": i} for i in range(1200)]
    shop.upsert(range(1200), vectors, metadata)
    shop.update(7, {"brand": "a"})
    shop.fit()
    distances = brute_force(vectors, vectors[7], metric)
    clauses = [
        {"term": {"metadata.brand": "a"}},
        {"range": {"metadata.specs.weight": {"lt": 1000}}},
        {"match": {"metadata.title": "shoe"}},
    ]
    expected = [i for i in np.argsort(distances).tolist() if i < 1000 and (i % 2 == 0 or i == 7)][:5]
    for effort in ({"candidates": 200}, {"exact": True}):
        body = shop.es_query(vectors[7], 5, **effort)
        assert ("rescore" in body) == ("candidates" in effort)
        body["query"]["bool"]["filter"] += clauses
        hits = raw("POST", f"/{shop.info().index}/_search", body)["hits"]["hits"]
        assert [int(hit["_id"]) for hit in hits] == expected
        assert [hit["fields"]["distance"][0] for hit in hits] == pytest.approx(distances[expected], abs=1e-12)
        assert hits[0]["_source"]["metadata"]["brand"] == "a"
    assert shop.get(3)[0].metadata == metadata[3]


def test_shards_and_replicas_are_settings_of_a_collection(db, raw):
    info = db.create("shop", 2, shards=3, replicas=0).info()
    (settings,) = (index["settings"]["index"] for index in raw("GET", f"/{info.index}/_settings").values())
    assert (info.shards, info.replicas, settings["number_of_shards"], settings["number_of_replicas"]) == (
        3,
        0,
        "3",
        "0",
    )
    with pytest.raises(lshknn.Conflict, match="shards=3, replicas=0"):
        db.create("shop", 2, exist_ok=True)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"a": "semantic_text"}, "'a' needs one of the types"),
        ({"a": {"type": "long", "script": "1"}}, "option 'script'"),
        ({"a": {"type": "text", "fields": {"b": {"type": "text", "copy_to": "id"}}}}, "option 'copy_to'"),
        ({"a": {"type": "text", "analyzer": "klingon"}}, "klingon"),
    ],
)
def test_a_bad_mapping_is_refused_by_name(db, mapping, cause):
    with pytest.raises(lshknn.InvalidInput, match=cause):
        db.create("shop", 2, mapping=mapping)
    assert db.names() == []


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("float", [1, "2.5", "", None, [[3]]], ["n/a", "nan", True, 1e39, {"a": 1}]),
        ("byte", [-128, 127, 1.5], [128, 10**400]),
        ("boolean", [True, "false"], [1, "yes"]),
        ("date", ["2025-01-31", "2025-01-31T10:00:00.5+01:00", 1700000000000], ["2025-01-01 10:00:00", "31/01/2025"]),
        ("keyword", ["a", 1, True], [[{"a": 1}]]),
    ],
)
def test_a_value_that_does_not_suit_its_mapping_refuses_the_batch_whole(db, kind, good, bad):
    shop = db.create("shop", 1, mapping={"a": kind})
    shop.upsert(range(len(good)), [[1]] * len(good), [{"a": value} for value in good])
    for value in bad:
        with pytest.raises(lshknn.InvalidInput, match=f"item 'y': 'a' is mapped as {kind}"):
            shop.upsert(["x", "y"], [[1], [1]], [{}, {"a": value}])
        with pytest.raises(lshknn.InvalidInput, match="is mapped as"):
            shop.update(0, {"a": value})
    assert [item.metadata["a"] for item in shop.scan()] == good


def test_a_folder_takes_the_same_settings_but_has_no_es_query(tmp_path):
    with lshknn.connect(tmp_path) as db:
        shop = db.create("shop", 2, shards=3, mapping={"a": "long"})
        assert shop.info().mapping == {"a": {"type": "long"}}
        with pytest.raises(lshknn.InvalidInput, match="in a cluster"):
            shop.es_query([1, 2])
