"""The work that the analyses spare themselves, which only a folder lets a test count."""

import numpy as np
import pytest

import lshknn
from lshknn.analysis import clusters, duplicates
from lshknn.engines.embedded.table import EmbeddedTable


@pytest.fixture
def create(tmp_path):
    with lshknn.connect(tmp_path, maintenance=False) as db:

        def create(vectors, metric="l2"):
            (shop := db.create("shop", vectors.shape[1], metric)).upsert(range(len(vectors)), vectors)
            return shop

        yield create


@pytest.mark.parametrize(("sample", "passes"), [(100, 1), (99, 2)])
def test_cluster_reads_the_vectors_again_only_if_the_sample_lacks_some(create, monkeypatch, sample, passes):
    shop, read, calls = create(np.r_[:70, 1000:1030][:, None]), EmbeddedTable.vectors, []
    monkeypatch.setattr(clusters, "SAMPLE", sample)
    monkeypatch.setattr(EmbeddedTable, "vectors", lambda *given: calls.append(1) or read(*given))
    assert [cluster.size for cluster in shop.cluster(2)] == [70, 30]
    assert len(calls) == passes


def test_hundreds_of_clusters_are_found_among_far_groups(create):
    vectors = np.random.default_rng(0).normal(size=(900, 4)) + 1e5 * (np.arange(900) % 3)[:, None]
    assert len(create(vectors).cluster(300)) == 300


@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.01), ("cosine", 1e-5)])
def test_a_clump_of_duplicates_is_not_searched_from_each_member(create, monkeypatch, metric, radius):
    vectors = 1 + 1e-3 * np.random.default_rng(0).normal(size=(600, 8))
    search, queries = duplicates.pairs_in_range, []
    monkeypatch.setattr(duplicates, "BATCH", 10)
    monkeypatch.setattr(duplicates, "pairs_in_range", lambda *given: queries.extend(given[1]) or search(*given))
    assert create(vectors, metric).duplicates(radius) == [sorted(map(str, range(600)))]
    assert len(queries) == 10


@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.01), ("cosine", 5e-5)])
def test_clumps_that_touch_only_at_their_edges_are_one_group(create, monkeypatch, metric, radius):
    """Both radii are an angle of 0.01. The last two items are the only link between the clumps."""
    clump = np.linspace(0, 0.0005, 100)
    angles = np.r_[clump, 0.027 - clump, 0.009, 0.018]
    monkeypatch.setattr(duplicates, "BATCH", 10)
    shop = create(np.column_stack([np.cos(angles), np.sin(angles)]), metric)
    assert shop.duplicates(radius) == [sorted(map(str, range(202)))]
