import json

import numpy as np
import pytest

import lshknn
from tests.support import METRICS, clustered, recall_of


def varied(count, metric, seed=0, dim=48):
    """Under `dot`, with lengths that span orders of magnitude."""
    lengths = np.random.default_rng(seed).lognormal(0, float(metric == "dot"), (count, 1))
    return (clustered(count, dim, seed) * lengths).astype(np.float32)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("family", ["cells", "hyperplanes"])
def test_recall_meets_its_target_on_unseen_queries(create, family, metric):
    vectors, queries = varied(6000, metric), varied(1000, metric, seed=1)
    shop = create(vectors, metric, family)
    for k, count in ((1, 1000), (3, 600), (10, 300), (50, 200), (150, 100)):
        for target in (0.8, 0.95):
            found = shop.search_batch(queries[:count], k, recall=target)
            assert recall_of(found.ids, vectors, queries[:count], metric) >= target - 0.015, (k, target)
    # A low target saves work: this was no exact search in disguise.
    assert recall_of(shop.search_batch(queries[:200], recall=0.6).ids, vectors, queries[:200], metric) < 0.995


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "given", [{"width": 32, "bits": 2, "spill": 0}, {"width": 256, "bits": 4, "spill": 1, "cells": 9}]
)
def test_given_parameters_are_kept_and_still_meet_the_target(create, metric, given):
    vectors, queries = varied(3000, metric), varied(300, metric, seed=1)
    shop = create(vectors, metric, "cells", **given)
    assert given.items() <= shop.info().model.parameters.items()
    assert recall_of(shop.search_batch(queries).ids, vectors, queries, metric) >= 0.97


def test_a_fit_from_a_sample_meets_the_target_as_items_arrive_and_go(create):
    shop, vectors, queries = create(dim=24), clustered(8000), clustered(300, seed=1)
    assert not shop.fit(clustered(400, seed=2)).model.calibrated
    for end in (10, 300, 1000, 3000, 8000):
        shop.upsert(range(shop.count(), end), vectors[shop.count() : end])
        assert recall_of(shop.search_batch(queries).ids, vectors[:end], queries, "l2") >= 0.97
    shop.delete(range(500, 8000))
    assert recall_of(shop.search_batch(queries).ids, vectors[:500], queries, "l2") >= 0.97


@pytest.mark.parametrize(
    ("metric", "count", "scale", "shift"),
    [("dot", 20, 1, 3), ("dot", 200, 1, 3), ("dot", 1500, 1, 50), ("l2", 1500, 0.2, 0)],
)
def test_the_target_holds_for_items_of_a_new_kind_before_any_check(create, metric, count, scale, shift):
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 4000, 24)), rng.normal(size=(2, count, 24)) * scale + shift
    shop = create(old[0], metric, "cells")
    shop.upsert(range(4000, 4000 + count), new[0])
    assert shop.info().model.calibrated == (metric != "dot")
    vectors, queries = np.vstack([old[0], new[0]]), np.vstack([old[1], new[1]])[::5]
    assert recall_of(shop.search_batch(queries).ids, vectors, queries, metric) >= 0.97


def test_an_item_unlike_any_in_the_fit_finds_itself(create):
    vectors = np.pad(clustered(2000, 48), ((0, 0), (0, 48)))
    shop = create(vectors, family="cells", width=32)
    novel = vectors[:50] + np.pad(3 * clustered(50, 48, seed=1), ((0, 0), (48, 0)))
    shop.upsert([f"new{i}" for i in range(50)], novel)
    assert shop.search_batch(novel, 1, recall=0.8).distances.max() == 0


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_the_members_of_a_new_clump_of_near_duplicates_are_told_apart(create, metric):
    vectors = np.vstack([clustered(6000), 5 + 0.01 * clustered(150, seed=1)])
    shop = create(vectors[:6000], metric, "cells")
    shop.upsert(range(6000, 6150), vectors[6000:])  # too few to prompt a calibration
    assert recall_of(shop.search_batch(vectors[6000:], 3).ids, vectors, vectors[6000:], metric) > 0.98


def test_more_candidates_find_more(create):
    vectors, queries = clustered(3000), clustered(100, seed=1)
    for family in ("cells", "hyperplanes"):
        shop = create(vectors, family=family, bits=2 if family == "cells" else 6)
        few, many = (recall_of(shop.search_batch(queries, candidates=n).ids, vectors, queries, "l2") for n in (10, 500))
        assert few < 0.93 < 0.98 < many


@pytest.mark.parametrize("family", ["cells", "hyperplanes"])
def test_a_model_document_carries_the_hash_functions_to_another_collection(create, family):
    vectors, queries = clustered(1500), clustered(50, seed=1)
    first, second = create(vectors, family=family), create(vectors)
    document = json.loads(json.dumps(first.model()))
    assert (document["format"], document["hasher"]["family"]) == (1, family)
    installed = second.set_model(document).model
    assert installed.parameters == first.info().model.parameters
    assert installed.fixed == sorted(installed.parameters)
    assert second.model()["hasher"] == document["hasher"]
    assert second.search_batch(queries, recall=0.6).ids.tolist() == first.search_batch(queries, recall=0.6).ids.tolist()


def test_a_wrong_model_document_is_refused(create):
    shop = create(clustered(300), family="cells")
    good = shop.model()
    hasher = good["hasher"]
    for wrong, cause in [
        ({**good, "format": 2}, "format"),
        ({**good, "hasher": {**hasher, "dim": 25}}, "must be dim"),
        ({**good, "hasher": {**hasher, "metric": "dot"}}, "the model is for 24 dimensions under dot"),
        ({**good, "hasher": {**hasher, "centroids": {**hasher["centroids"], "shape": [3, 3]}}}, "3 × 3 numbers"),
        ({**good, "hasher": {**hasher, "projection": {"shape": [], "data": "AAAAAA=="}}}, "shape"),
    ]:
        with pytest.raises(lshknn.InvalidInput, match=cause):
            shop.set_model(wrong)
    assert shop.model() == good
    with pytest.raises(lshknn.NotFound, match="fit it first"):
        create().model()


@pytest.mark.parametrize("count", [2, 3, 17, 70])
@pytest.mark.parametrize("family", ["cells", "hyperplanes"])
def test_a_tiny_collection_can_be_fitted(create, family, count):
    vectors = clustered(count)
    assert create(vectors, family=family).search_batch(vectors, 1).ids.ravel().tolist() == [*map(str, range(count))]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sample": [[1, 2]]}, "at least 2 vectors"),
        ({"family": "graph"}, "family"),
        ({"tables": 4}, "tables: unknown field.*takes width, cells, bits, spill"),
        ({"width": 20}, "multiple of 16"),
        ({"cells": 4}, "4 cells need at least as many"),
        ({"family": "hyperplanes", "bits": 25}, "bits"),
    ],
)
def test_a_bad_fit_is_refused_by_name(create, arguments, cause):
    with pytest.raises(lshknn.InvalidInput, match=cause):
        create([[1, 2], [3, 4]]).fit(**arguments)
