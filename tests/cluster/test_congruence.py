"""The same random requests get the same exact answers from both engines."""

import numpy as np
import pytest

import lshknn
from tests.support import METRICS


@pytest.mark.parametrize("metric", METRICS)
def test_both_engines_agree(other, tmp_path, metric):
    rng = np.random.default_rng(METRICS.index(metric))

    def vectors(count):
        return rng.normal(size=(count, 19)) * 10.0 ** rng.integers(-2, 3, (count, 1))

    def request(step):
        ids = rng.integers(2000, size=rng.integers(1, 300)).tolist()
        metadata, k = [{"n": int(n), str(n % 3): [None, {"x": 0.5}]} for n in rng.integers(9, size=len(ids))], len(ids)
        if step in (20, 50):
            return "fit", {"family": "cells" if step == 20 else "hyperplanes"}
        return [
            ("upsert", {"ids": ids, "vectors": vectors(k), "metadata": metadata}),
            ("update", {"ids": ids, "patches": metadata}),
            ("delete", {"ids": ids[::4]}),
            ("get", {"ids": ids}),
            ("search", {"vector": vectors(1)[0], "k": k, "exact": True, "include": ["metadata", "vector"]}),
            ("search", {"id": ids[0], "k": k, "exact": True}),
            ("search_batch", {"vectors": vectors(5), "k": k, "exact": True}),
        ][rng.integers(7) * (step > 3)]

    def answer(shop, method, arguments):
        """What must be equal, and the distances."""
        try:
            reply = getattr(shop, method)(**arguments)
        except lshknn.NotFound as error:
            return str(error), []
        match method:
            case "search":
                return [(hit.id, hit.metadata, np.asarray(hit.vector).tolist()) for hit in reply], reply.distances
            case "search_batch":
                return reply.ids.tolist(), reply.distances
            case "get":
                return [(item.id, item.metadata, item.vector.tolist()) for item in reply], []
        return reply.count if method == "fit" else reply, []

    with lshknn.connect(tmp_path) as db:
        shops = db.create("shop", 19, metric), other.create("shop", 19, metric, shards=2)
        for step in range(80):
            call = request(step)
            (expected, distances), (found, found_distances) = (answer(shop, *call) for shop in shops)
            assert found == expected
            assert np.asarray(found_distances) == pytest.approx(np.asarray(distances), rel=1e-9)
