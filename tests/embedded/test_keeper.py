"""A large collection is recalibrated in the background, and that is never left undone."""

import subprocess
import sys
import time

import pytest

import lshknn
from lshknn.tuning import keeper
from tests.support import clustered


def calibrated_on(shop):
    return shop.model()["calibration"]["count"]


@pytest.fixture
def store(tmp_path):
    with lshknn.connect(tmp_path) as db:
        shop = db.create("shop", 24)
        shop.upsert(range(300), clustered(300))
        shop.fit()
    return tmp_path


@pytest.mark.parametrize("lull", [0.1, 1000])
def test_it_waits_for_a_lull_or_for_close(store, monkeypatch, lull):
    for name, value in {"SMALL": 0, "LULL": lull, "LONGEST_WAIT": 1000}.items():
        monkeypatch.setattr(keeper, name, value)
    with lshknn.connect(store, read_only=True) as reader:
        with lshknn.connect(store) as db:
            db["shop"].upsert(range(2000), clustered(2000))
            deadline = time.monotonic() + (60 if lull < 1 else 0.5)
            while time.monotonic() < deadline and calibrated_on(reader["shop"]) == 300:
                time.sleep(0.05)
            assert calibrated_on(reader["shop"]) == (2000 if lull < 1 else 300)
        assert calibrated_on(reader["shop"]) == 2000


def test_a_script_that_exits_without_closing_still_does_it(store):
    program = (
        "import lshknn, numpy, sys; from lshknn.tuning import keeper; keeper.SMALL, keeper.LULL = 0, 1000;"
        "lshknn.connect(sys.argv[1])['shop'].upsert(range(2000), numpy.random.default_rng(0).normal(size=(2000, 24)))"
    )
    assert subprocess.run([sys.executable, "-c", program, store], capture_output=True, check=True).stderr == b""
    with lshknn.connect(store) as db:
        assert calibrated_on(db["shop"]) == 2000
