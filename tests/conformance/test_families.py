"""flat, ivf and ivfpq."""

import itertools

import faiss
import numpy as np
import pytest

from lshknn import InvalidInput
from tests.support import METRICS, brute_force, clustered, recall_of

VECTORS, QUERIES = clustered(3000), clustered(120, seed=1)


def numbers(ids):
    return np.asarray(ids).astype(int)


def test_flat_gives_the_neighbours_and_ranges_of_faiss(create):
    shop, peer = create(VECTORS, family="flat"), faiss.IndexFlatL2(24)
    peer.add(VECTORS)
    squares, rows = peer.search(QUERIES, 10)
    found = shop.search_batch(QUERIES, 10)
    assert numbers(found.ids).tolist() == rows.tolist()
    np.testing.assert_allclose(found.distances**2, squares, rtol=1e-4)
    assert numbers(shop.search(QUERIES[0], explain=True).ids).tolist() == rows[0].tolist()
    for queries, radius in ((QUERIES[:40], 2.0), (QUERIES[:3], 2.0), (QUERIES[:9], 4.2)):
        (lims, _, rows), ranges = peer.range_search(queries, radius**2), shop.range_search(queries, radius)
        assert ranges.lims.tolist() == lims.tolist() and lims[-1] > len(queries)
        for start, end in itertools.pairwise(lims):
            assert set(numbers(ranges.ids[start:end])) == set(rows[start:end])
            assert (np.diff(ranges.distances[start:end]) >= 0).all()


def test_flat_needs_no_items_and_stays_exact(create):
    shop = create(dim=24)
    assert shop.fit(family="flat").model.family == "flat"
    shop.upsert(range(3000), VECTORS)
    assert shop.search(QUERIES[0], explain=True).explain.plan == ["exact"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("change", [lambda x: x, lambda x: x + 1e5, lambda x: x * 1e-24, lambda x: x * 1e17])
def test_exact_batches_are_right_at_any_offset_and_scale(create, metric, change):
    vectors, queries = change(VECTORS[:700]), change(QUERIES[:20])
    shop, truth = create(vectors, metric), np.sort([brute_force(vectors, query, metric) for query in queries])[:, :5]
    for part in (slice(1), slice(None)):
        found = shop.search_batch(queries[part], 5, exact=True, threads=1).distances
        np.testing.assert_allclose(found, truth[part], rtol=1e-9, atol=1e-15 * (metric == "cosine"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("family", ["ivf", "ivfpq"])
def test_a_recall_target_needs_no_parameters(create, family, metric):
    shop = create(VECTORS, metric, family)
    for target in (0.8, 0.95):
        assert recall_of(shop.search_batch(QUERIES, recall=target).ids, VECTORS, QUERIES, metric) >= target - 0.02
    hits = shop.search(QUERIES[0], recall=0.9, explain=True)
    assert hits.explain.plan == [family] and hits.explain.candidates_scanned < len(VECTORS) / 2
    assert hits.distances == pytest.approx(brute_force(VECTORS, QUERIES[0], metric)[numbers(hits.ids)])


@pytest.mark.parametrize("metric", METRICS)
def test_ivf_gives_the_nearest_members_of_just_nprobe_cells(create, metric):
    shop = create(VECTORS, metric, "ivf", nlist=20)
    assert shop.info().model.parameters == {"nlist": 20}
    assert shop.search(QUERIES[0], nprobe=3, explain=True).explain.cells_probed == 3
    recalls = [recall_of(shop.search_batch(QUERIES, nprobe=n).ids, VECTORS, QUERIES, metric) for n in (1, 3, 20, 999)]
    assert recalls[0] < recalls[1] <= recalls[2] == recalls[3] == 1


@pytest.mark.parametrize("nprobe", [1, 4])
def test_ivf_and_ivfpq_have_the_recall_of_faiss(create, nprobe):
    flat, coded = faiss.index_factory(24, "IVF32,Flat"), faiss.index_factory(24, "IVF32,PQ6x5,RFlat")
    coded.k_factor, queries = 3, clustered(400, seed=2)
    for peer, family, parameters in ((flat, "ivf", {}), (coded, "ivfpq", {"m": 6, "bits": 5})):
        peer.train(VECTORS)
        peer.add(VECTORS)
        faiss.extract_index_ivf(peer).nprobe = nprobe
        shop = create(VECTORS, family=family, nlist=32, **parameters)
        assert shop.info().model.parameters == {"nlist": 32, **parameters}
        ours = shop.search_batch(queries, nprobe=nprobe, candidates=30 if parameters else None).ids
        assert (
            recall_of(ours, VECTORS, queries, "l2")
            > recall_of(peer.search(queries, 10)[1], VECTORS, queries, "l2") - 0.02
        )


@pytest.mark.parametrize("family", ["ivf", "ivfpq"])
def test_nprobe_works_from_a_sample_with_filters_and_after_writes(create, family):
    shop = create(dim=24)
    shop.fit(VECTORS, family=family, nlist=30)
    shop.upsert(range(3000), VECTORS, [{"n": i % 100} for i in range(3000)])
    shop.delete(1)
    assert shop.search(VECTORS[0], 1, nprobe=1).ids == ["0"] and "1" not in shop.search(VECTORS[1], nprobe=5).ids
    for where, count in (({"n": 7}, 10), ({"n": {"$gt": 9}}, 10), ({"n": -1}, 0)):
        for effort in ({"nprobe": 1}, {}):
            hits = shop.search(QUERIES[0], where=where, **effort)
            assert len(hits) == count and all(hit.metadata["n"] >= 7 for hit in hits)


@pytest.mark.parametrize("family", ["flat", "ivf", "ivfpq"])
def test_a_model_document_moves_to_another_collection(create, family):
    model = create(VECTORS[:500], family=family).model()
    other = create(VECTORS[500:1000])
    assert other.set_model(model).model.family == family and other.model()["hasher"] == model["hasher"]


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"family": "ivf", "nlist": 101}, "nlist of at most 100"),
        ({"family": "ivfpq", "m": 5}, "1, 2, 3, 4, 6, 8, 12, 24 would do"),
        ({"family": "ivfpq", "bits": 8}, "bits of at most 6"),
        ({"family": "ivfpq", "bits": 12}, "less than or equal to 8"),
        ({"family": "ivf", "nprobe": 4}, "nprobe is given to a search"),
        ({"family": "flat", "nlist": 4}, "takes no parameters"),
        ({"family": "minhash"}, "which takes cells, hyperplanes, ivf, ivfpq, flat"),
    ],
)
def test_impossible_parameters_are_told_what_would_work(create, parameters, advice):
    shop = create(VECTORS[:100])
    with pytest.raises(InvalidInput, match=advice):
        shop.fit(**parameters)
    assert shop.info().model is None


def test_the_advice_does_work(create):
    shop = create(VECTORS[:100], family="ivfpq", nlist=100, m=24, bits=6)
    assert shop.info().model.parameters == {"nlist": 100, "m": 24, "bits": 6}
    assert shop.search(VECTORS[5], 1, nprobe=1).ids == ["5"]


def test_nprobe_is_never_ignored(create):
    shop = create(VECTORS[:300])
    with pytest.raises(InvalidInput, match="nprobe needs a model"):
        shop.search(QUERIES[0], nprobe=2)
    shop.fit()
    with pytest.raises(InvalidInput, match="family is `cells`"):
        shop.search_batch(QUERIES, nprobe=2)
    with pytest.raises(InvalidInput, match="only one of recall, exact and nprobe"):
        shop.search(QUERIES[0], nprobe=2, recall=0.9)
