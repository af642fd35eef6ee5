"""A program written for the ElastiK Nearest Neighbors plugin, on each engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

import lshknn
from tests.support import brute_force, clustered, recall_of, running

VECTORS = clustered(1500)
SOURCE = {"_aknn_description": "Shoes", "_aknn_nb_tables": 32, "_aknn_nb_bits_per_table": 6, "_aknn_nb_dimensions": 24}
MODEL = {
    "_index": "aknn_models",
    "_type": "aknn_model",
    "_id": "shoes",
    "_source": SOURCE,
    "_aknn_vector_sample": VECTORS[: 2 * 32 * 6].tolist(),
}


def batch(rows, index="photos", uri="aknn_models/aknn_model/shoes", dim=24):
    docs = [{"_id": str(i), "_source": {"_aknn_vector": VECTORS[i, :dim].tolist(), "url": f"/{i}.jpg"}} for i in rows]
    return {"_index": index, "_type": "photo", "_aknn_uri": uri, "_aknn_docs": docs}


@pytest.fixture(scope="module", params=["embedded", "cluster"])
def url(request, tmp_path_factory):
    store = request.getfixturevalue("cluster") if request.param == "cluster" else tmp_path_factory.mktemp("aknn")
    with running("serve", "--store", store) as (url, _), lshknn.connect(url) as db:
        assert call(url, "/_aknn_create", MODEL).keys() == {"took"}
        with ThreadPoolExecutor(3) as pool:  # each finds the index missing
            replies = pool.map(lambda i: call(url, "/_aknn_index", batch(range(i, 1500, 3))), range(3))
            assert [reply["size"] for reply in replies] == [500] * 3
        yield url
        for name in db:
            db.drop(name)


def call(url, path, body=None, status=200):
    reply = urllib3.request("POST" if body else "GET", url + path, json=body, timeout=120)
    assert reply.status == status, reply.data
    return reply.json()


def test_a_search_gives_the_item_and_its_neighbours_with_distances_as_scores(url):
    assert call(url, "/photos/photo/_count") == {"count": 1500}
    reply = call(url, "/photos/photo/7/_aknn_search?pretty")
    hits = reply["hits"].pop("hits")
    assert reply | {"took": 0} == {"took": 0, "timed_out": False, "hits": {"max_score": 0, "total": 10}}
    assert hits[0] == {"_id": "7", "_index": "photos", "_type": "photo", "_score": 0, "_source": {"url": "/7.jpg"}}
    distances = brute_force(VECTORS, VECTORS[7], "l2")[[int(hit["_id"]) for hit in hits]]
    assert [hit["_score"] for hit in hits] == pytest.approx(sorted(distances))


def test_k1_is_the_candidates_and_k2_the_results(url):
    def found(k1, k2):
        replies = (call(url, f"/photos/photo/{i}/_aknn_search?k1={k1}&k2={k2}") for i in range(30))
        return [[hit["_id"] for hit in reply["hits"]["hits"]] for reply in replies]

    with lshknn.connect(url) as db:
        assert db["photos"].info().model.parameters == {"tables": 32, "bits": 6}
        db["photos"].set_model(db["photos"].model())  # so that no calibration is still waiting
    assert recall_of(found(20, 20), VECTORS, VECTORS[:30], "l2") < 0.9
    assert recall_of(found(500, 20), VECTORS, VECTORS[:30], "l2") > 0.98
    assert found(1, 10) == [[str(i)] for i in range(30)]


def test_what_is_wrong_is_named_and_makes_no_index(url):
    for path, body, status, cause in [
        ("/_aknn_index", batch([1], "new", "a/b/c"), 404, "no model at 'a/b/c'"),
        ("/_aknn_index", batch([1], uri="zz"), 404, "no model at 'zz'"),
        ("/_aknn_create", MODEL | {"_aknn_vector_sample": VECTORS[:3].tolist()}, 422, "384 vectors, not 3"),
        ("/_aknn_index", batch([1], "new", dim=23), 422, "item '1' has 23 dimensions"),
        ("/_aknn_index", batch([1], "a b"), 422, "_index: 'a b' is not a collection name"),
        ("/_aknn_index", batch([]) | {"_aknn_docs": [{"_id": 1, "_source": {}}]}, 422, "[0]._source._aknn_vector"),
        ("/_aknn_create", MODEL | {"_source": SOURCE | {"_aknn_nb_dimensions": 3}}, 422, "_aknn_vector_sample[0]"),
        ("/photos/photo/nobody/_aknn_search", None, 404, "no item 'nobody'"),
        ("/photos/photo/1/_aknn_search?k1=many", None, 422, "k1: "),
        ("/photos/photo/1/_aknn_search?k3=1", None, 422, "'k3' is unknown"),
        ("/new/photo/_count", None, 404, "'new'"),
    ]:
        assert cause in call(url, path, body, status)["detail"]
