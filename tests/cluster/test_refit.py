"""Connections do not coordinate, so any may write or search with a model that another has replaced."""

import math

import numpy as np
import pytest

import lshknn
from lshknn.engines.cluster import bodies, state
from lshknn.engines.protocol import Sample
from lshknn.hashing.base import Effort
from lshknn.hashing.cells import Cells
from lshknn.tuning import lease
from tests.support import clustered, eventually, recall_of

QUERIES = clustered(100, seed=1)


def strays(db):
    return db._backend.engine.open("shop")._state.survey().strays


@pytest.mark.parametrize("refits", [1, 2])
def test_a_searcher_with_an_old_model_finds_a_new_item_at_once(shop, other, monkeypatch, refits):
    monkeypatch.setattr(state, "FRESH_SECONDS", math.inf)
    shop.search(QUERIES[0])
    for _ in range(refits):
        other["shop"].fit(family="hyperplanes")
    other["shop"].upsert("new", QUERIES[0])
    assert shop.search(QUERIES[0], 1).ids == ["new"]


def test_a_write_that_a_whole_fit_overtakes_is_found_and_later_mended(server, prefix, proxy, db, shop, other, vectors):
    proxy.tamper("_bulk", lambda request: other["shop"].fit(cells=20) and proxy.forward(request), times=1)
    shop.upsert(range(1200, 1210), QUERIES[:10])
    assert strays(db) == 10
    for connection in (db, other):
        found = connection["shop"].search_batch(QUERIES)
        assert found.ids[:10, 0].tolist() == [*map(str, range(1200, 1210))]
        assert recall_of(found.ids, [*vectors, *QUERIES[:10]], QUERIES, "l2") > 0.96
        assert "1200" not in connection["shop"].search(id=1200).ids
    with lshknn.connect(f"opensearch+{server}", prefix=prefix) as tending:
        tending["shop"].count()
        eventually(lambda: strays(db) == 0)


def test_writes_during_a_fit_are_kept_and_searches_keep_to_the_old_model(proxy, db, shop, other, vectors):
    before = other["shop"].search_batch(QUERIES, recall=0.7).ids.tolist()

    def meanwhile(request):
        other["shop"].upsert(range(5), vectors[:5], [{"v": 2}] * 5)
        other["shop"].update(5, {"v": 2})
        reply = proxy.forward(request)
        assert strays(other) == 0
        seen.append(other["shop"].search_batch(QUERIES, recall=0.7).ids.tolist())
        other["shop"].delete(6)
        return reply

    seen = []
    proxy.tamper("_bulk", meanwhile, times=1)
    assert shop.fit(family="hyperplanes").count == 1199
    assert seen == [before]
    assert [item.metadata for item in shop.get(range(7))] == [{"v": 2}] * 6
    assert strays(db) == 0


@pytest.mark.usefixtures("impatient")
def test_a_fit_that_fails_half_way_leaves_the_old_model(proxy, prefix, shop, vectors, raw):
    model, passes = shop.model(), iter([True])
    proxy.tamper("_bulk", lambda request: proxy.forward(request) if next(passes, False) else None)
    with pytest.raises(lshknn.Unavailable, match="fit"):
        shop.fit(family="hyperplanes")
    assert shop.model() == model
    assert recall_of(shop.search_batch(QUERIES).ids, vectors, QUERIES, "l2") > 0.96
    raw("POST", f"/{prefix}-catalogue/_refresh")
    assert raw("GET", f"/{prefix}-catalogue/_count")["count"] == 2  # the entry and one model


def test_a_fit_whose_lease_has_lapsed_gives_way_to_the_next(proxy, db, shop, other, vectors, monkeypatch):
    monkeypatch.setattr(lease, "TERM", 0)
    proxy.tamper("_bulk", lambda request: other["shop"].fit(cells=20) and proxy.forward(request), times=1)
    with pytest.raises(lshknn.Conflict, match="another fit"):
        shop.fit(family="hyperplanes")
    assert shop.info().model.parameters["cells"] <= 20
    assert recall_of(shop.search_batch(QUERIES).ids, vectors, QUERIES, "l2") > 0.96


@pytest.mark.parametrize(("metric", "bits"), [("l2", 2), ("cosine", 4), ("dot", 4)])
def test_a_calibration_rehearses_the_clusters_search_without_hashing_again(other, vectors, monkeypatch, metric, bits):
    shop = other.create("shop", 24, metric)
    shop.fit(vectors, width=16, bits=bits, spill=0.5)
    shop.upsert(range(len(vectors)), vectors)
    table, effort = other._backend.engine.open("shop"), Effort(4, 1.2)
    finder = table._state.survey().finder
    monkeypatch.setattr(Cells, "encode", None)
    rehearsed = table.view().trial(Sample.of(QUERIES), 10, effort)
    requests = [bodies.reranked(q, 10, [], finder, finder.candidates(q, effort), 12, alarm=False) for q in QUERIES]
    replies = table._state.client.search("searching", table.index, requests)
    found = np.array([[hit["fields"]["distance"][0] for hit in hits["hits"]] for hits in replies])
    assert np.isclose(found, rehearsed).mean() > 0.9
