import base64

import numpy as np
import pytest

import lshknn
from tests.support import METRICS, brute_force, clustered, recall_of


@pytest.mark.parametrize("metric", METRICS)
def test_get_returns_what_was_stored_as_float32(create, metric):
    vectors = np.array([[0.1, -0.0, 1e-42], [3e18, 1 / 3, 7]])
    for item, vector in zip(create(vectors, metric).get([0, 1]), vectors, strict=True):
        assert item.vector.tobytes() == vector.astype(np.float32).tobytes()


def test_a_vector_may_come_in_any_usual_form(create):
    vectors = np.rint(10 * clustered(600))
    shop, vector = create(np.asfortranarray(vectors), family="cells"), vectors[7]
    text, strided = base64.b64encode(vector.tobytes()).decode(), np.repeat(vector, 2)[::2]
    forms = [vector, vector.tolist(), tuple(vector), text, strided, *map(vector.astype, ("i2", "f2", "f8", ">f4", "O"))]
    assert [shop.search(form, 1) for form in forms] == [[lshknn.Hit("7", 0.0, {})]] * len(forms)


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (np.nan, "NaN"),
        (-np.inf, "infinity"),
        (1e39, "too large for float32"),
        (1e19, "would overflow"),
        (0, "all zeros"),
    ],
)
def test_a_bad_vector_is_refused_at_every_door(create, family, first, cause):
    vectors, bad = clustered(600), [first] + [0] * 23
    shop = create(vectors, "cosine", family)
    shop.search(vectors[0])  # so that the next search like it takes any shortcut
    doors = (shop.search, lambda v: shop.upsert("x", v), lambda v: shop.search_batch([v]), lambda v: shop.fit([v, v]))
    for door in doors:
        with pytest.raises(lshknn.InvalidInput, match=cause):
            door(bad)
        with pytest.raises(lshknn.InvalidInput, match="23 dimensions, but the collection has 24"):
            door(vectors[0, 1:])


@pytest.mark.parametrize(
    "vector", ["not base64", "AAA=", [[1, 2]], np.ones((1, 2)), {"a": 1}, 5, [1j, 2], [10**400, 1], b"12"]
)
def test_what_is_no_vector_is_refused(create, vector):
    with pytest.raises(lshknn.InvalidInput, match="vector: "):
        create().search(vector)


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_a_zero_vector_is_fine_but_under_cosine(create, family, metric):
    vectors = clustered(600)
    vectors[0] = 0
    shop = create(vectors, metric, family)
    expected = np.sort(brute_force(vectors, vectors[0], metric))[:1]
    assert (
        shop.search(vectors[0], 1).distances
        == shop.search_batch(vectors[[0] * 5], 1).distances[4].tolist()
        == [*expected]
    )


AWKWARD = {
    "duplicates": lambda x: x[np.arange(len(x)) % 30],
    "all the same": lambda x: x * 0 + 1,
    "constant columns": lambda x: np.where(np.arange(24) % 3, 5, x),
    "huge offset": lambda x: x + 1e5,
    "tiny scale": lambda x: x * 1e-30,
    "huge scale": lambda x: x * 1e17,
    "one wild outlier": lambda x: np.vstack([x[:-1] * 1e-6, x[-1:] * 1e17]),
    "tight and far apart": lambda x: x + 1e4 * x[np.arange(len(x)) % 5],
    "one dimension": lambda x: x[:, :1],
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data_works(create, family, kind, metric):
    data = AWKWARD[kind](clustered(1700)).astype(np.float32)
    queries, vectors = data[:200], data[200:]
    shop = create(vectors, metric, family)
    found = shop.search_batch(queries)
    assert recall_of(found.ids, vectors, queries, metric) >= (0.965 if family else 0.999)
    expected = brute_force(vectors, queries[0], metric)[found.ids[0].astype(int)]
    assert found.distances[0] == pytest.approx(expected, rel=1e-9, abs=1e-14 * (metric == "cosine"))
