"""Collections that tune themselves."""

import threading

import numpy as np
import pytest

import lshknn
from tests.support import clustered, eventually, recall_of, running


@pytest.fixture(scope="module")
def tending_service(tmp_path_factory):
    with running("serve", "--store", tmp_path_factory.mktemp("tended")) as (url, _):
        yield url


@pytest.fixture
def db(store, request):
    is_served = str(store).startswith("http")
    with lshknn.connect(request.getfixturevalue("tending_service") if is_served else store) as db:
        yield db
        for name in db.names():
            db.drop(name)


def settled(shop):
    def model():
        info = shop.info()
        return not info.job and info.model and info.model.calibration.unchecked < 0.03 * info.count + 16 and info.model

    return eventually(model)


def test_a_collection_fits_itself_and_again_as_it_grows_and_shrinks(create):
    shop, vectors, queries = create(dim=24), clustered(14_000), clustered(300, seed=1)
    shop.upsert(range(500), vectors[:500])
    assert shop.info().model is None
    for start, end, fitted_for in ((500, 4000, 4000), (4000, 7000, 4000), (7000, 14_000, 14_000)):
        shop.upsert(range(start, end), vectors[start:end])
        assert recall_of(shop.search_batch(queries).ids, vectors[:end], queries, "l2") >= 0.97
        model = settled(shop)
        assert (model.calibrated, model.fitted_for, model.calibration.items, model.fixed) == (True, fitted_for, end, [])
    assert shop.search(queries[0], explain=True).explain.plan == ["cells"]
    shop.delete(range(700, 14_000))
    assert settled(shop).calibration.items == 700
    assert recall_of(shop.search_batch(queries).ids, vectors[:700], queries, "l2") >= 0.97


@pytest.mark.parametrize(("metric", "scale", "shift"), [("l2", 1, 5), ("cosine", 0.1, 1), ("dot", 1, 3)])
def test_items_of_a_new_kind_bring_a_refit_and_those_of_the_same_kind_do_not(create, metric, scale, shift):
    vectors = clustered(6500)
    shop = create(vectors[:4000], metric)
    shop.upsert(range(4000, 5000), vectors[4000:5000])
    model = settled(shop)
    assert (model.fitted_for, model.drift < 0.15) == (4000, True)
    vectors[5000:] = scale * vectors[5000:] + shift
    shop.upsert(range(5000, 6500), vectors[5000:])
    assert settled(shop).fitted_for == 6500
    queries = np.vstack([clustered(230, seed=1), scale * clustered(70, seed=2) + shift])
    assert recall_of(shop.search_batch(queries).ids, vectors, queries, metric) >= 0.97


@pytest.mark.parametrize(("family", "given"), [("cells", {"bits": 2, "width": 32}), ("hyperplanes", {"tables": 9})])
def test_a_refit_keeps_the_family_the_parameters_and_the_queries_that_the_user_chose(create, family, given):
    shop = create(clustered(900), family=family, queries=clustered(80, seed=1), **given)
    shop.upsert(range(4000), clustered(4000))
    model = settled(shop)
    assert (model.fitted_for, model.family, model.fixed) == (4000, family, sorted(given))
    assert given.items() <= model.parameters.items()
    assert model.calibration.queries == 80


def test_one_giant_under_dot_brings_a_calibration(create):
    shop = create(clustered(900), "dot", "cells")
    shop.upsert("giant", 9 * clustered(1)[0])
    assert eventually(lambda: (model := shop.info().model).calibrated and model).calibration.items == 901


def test_an_installed_model_is_not_replaced_for_mere_growth(create):
    document, shop = create(clustered(900), family="cells").model(), create(dim=24)
    shop.set_model(document)
    shop.upsert(range(4000), clustered(4000))
    assert settled(shop).calibrated
    assert shop.model()["hasher"] == document["hasher"]


def test_calibrating_on_real_queries_meets_the_target_for_them(create):
    """They lean on the directions in which the items vary least, which the sketches drop."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3500, 64)) * np.r_[[1] * 12, [0.1] * 52]
    queries = rng.normal(size=(1400, 64)) * np.r_[[0.1] * 12, [1] * 52]
    shop = create(vectors, "dot", "cells", width=32)
    assert recall_of(shop.search_batch(queries[1000:]).ids, vectors, queries[1000:], "dot") < 0.9
    assert shop.evaluate(queries[1000:]).high < 0.95
    shop.fit(width=32, queries=queries[:1000])
    assert recall_of(shop.search_batch(queries[1000:]).ids, vectors, queries[1000:], "dot") >= 0.97
    with pytest.raises(lshknn.InvalidInput, match="at least 50"):
        shop.fit(queries=queries[:5])
    with pytest.raises(lshknn.InvalidInput, match="query 0 has 3 dimensions"):
        shop.fit(queries=queries[:, :3])


def test_a_fit_that_is_not_waited_for_can_be_followed_and_shows_its_failure(create):
    shop = create(clustered(900))
    job = shop.fit(family="hyperplanes", wait=False).job
    assert (job.automatic, job.error) == (False, None)
    eventually(lambda: not shop.info().job)
    assert shop.info().model.family == "hyperplanes"
    shop.fit(cells=5000, wait=False)
    assert "5000 cells need" in eventually(lambda: shop.info().job.error)
    assert shop.fit().job is None


def test_fits_that_are_asked_for_at_once_all_succeed(create):
    shop, results = create(clustered(600)), []
    threads = [threading.Thread(target=lambda: results.append(shop.fit().model.calibrated)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 3


@pytest.mark.parametrize("where", [None, {"odd": True}])
def test_evaluate_agrees_with_brute_force(create, where, tmp_path):
    vectors, queries = clustered(3000), clustered(150, seed=1)
    shop = create(dim=24)
    shop.upsert(range(3000), vectors, [{"odd": i % 2 == 1} for i in range(3000)])
    shop.fit()
    report = shop.evaluate(queries, k=5, where=where, recall=0.7, plot=tmp_path / "recall.png")
    found = [shop.search(query, 5, where=where, recall=0.7).ids for query in queries]
    vectors[::2] += 1000 * bool(where)
    assert report.recall == pytest.approx(recall_of(found, vectors, queries, "l2"))
    assert (report.k, report.queries, report.target) == (5, 150, 0.7)
    assert report.low < report.recall <= report.high <= 1
    assert 0 < report.p50_ms <= report.p99_ms
    assert [point.target for point in report.curve] == [0.7, 0.8, 0.9, 0.95, 0.98]
    assert (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_leaves_a_stored_query_out_of_its_own_hits(create):
    shop = create(clustered(900), family="cells")
    assert 0.5 < shop.evaluate(k=1, recall=0.6, sample=200).recall < 0.97  # it would always find itself
    assert create(clustered(5)).evaluate().recall == 1
    for lonely in (create(), create([[1, 2]])):
        with pytest.raises(lshknn.InvalidInput, match="nothing to measure"):
            lonely.evaluate()
