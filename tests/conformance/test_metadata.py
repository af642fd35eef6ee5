import functools
import json
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lshknn

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)


def test_any_json_object_comes_back_unchanged(create):
    shop = create()

    @settings(max_examples=60)
    @given(st.dictionaries(st.text(), values, max_size=4))
    def round_trip(metadata):
        metadata = {**metadata, "big": 2**70, "whole": 1.0, "none": None}
        shop.upsert("a", [1, 1], metadata)
        assert (
            json.dumps(shop.get("a")[0].metadata) == json.dumps(shop.search([1, 1])[0].metadata) == json.dumps(metadata)
        )

    round_trip()


def test_numpy_values_are_stored_as_plain_ones(create):
    shop = create()
    shop.upsert("a", [1, 1], {"n": np.int64(3), "f": np.float64(0.5), "b": np.True_, "a": np.arange(2), "t": (1, 2)})
    assert json.dumps(shop.get("a")[0].metadata) == '{"n": 3, "f": 0.5, "b": true, "a": [0, 1], "t": [1, 2]}'


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"a": {"price": float("nan")}}, "'a.price' is nan"),
        ({"added": [date(2020, 1, 1)]}, "'added.0' is a date"),
        ({"a": {1: 2}}, "keys of 'a' must be strings"),
        ({"a": "\ud800"}, "not valid Unicode"),
        ({"a": "x" * (1 << 20)}, "the limit is 1,048,576"),
        (functools.reduce(lambda inner, _: {"a": inner}, range(5000), {}), "nested more than 32 deep"),
    ],
    ids=range(6),
)
def test_what_json_cannot_hold_is_refused_by_name(create, metadata, cause):
    with pytest.raises(lshknn.InvalidInput, match=f"item 'sku'.*{cause}"):
        create().upsert("sku", [1, 1], metadata)
