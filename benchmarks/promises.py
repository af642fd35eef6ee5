"""What lshknn says of itself: how fast it builds and opens, and that it meets its recall targets."""

import os
import subprocess
import sys

from benchmarks.curves import timed
from lshknn.engines.embedded.kernels.simd import INSTRUCTIONS

TARGETS, KS = (0.9, 0.95, 0.99), (1, 10, 100)
OPEN = "import lshknn, sys; lshknn.connect(sys.argv[1])[sys.argv[2]].search([1.0] * int(sys.argv[3]))"
BATCH = """
import lshknn, numpy, sys, timeit
shop, queries = lshknn.connect(sys.argv[1])[sys.argv[2]], numpy.load(sys.argv[3])["queries"]
print(min(timeit.repeat(lambda: shop.search_batch(queries, recall=0.95, threads=1), number=1, repeat=20)))
"""
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}


def build(db, data):
    """Load durably, fit and calibrate, with no settings."""
    shop = db.create(data.name, data.base.shape[1], data.metric)
    shop.upsert(range(len(data.base)), data.base)
    shop.fit()
    return shop


def batch_seconds(store, data, variables):
    """In a process of its own, as numba fixes its CPU when it is imported."""
    command = [sys.executable, "-c", BATCH, store, data.name, store.with_name(f"{data.name}.npz")]
    return float(subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE).stdout)


def measure(db, store, data):
    if data.name in db:
        db.drop(data.name)
    shop, build_seconds = timed(lambda: build(db, data))
    command = [sys.executable, "-c", OPEN, store, data.name, str(data.base.shape[1])]
    recalls = [(t, k, data.recall(shop.search_batch(data.queries, k, recall=t).ids, k)) for t in TARGETS for k in KS]
    turns = [[timed(lambda n=n: shop.search_batch(data.queries, threads=n))[1] for n in (1, 2)] for _ in range(9)]
    one, two = map(min, zip(*turns, strict=True))
    return {
        "shape": data.base.shape,
        "metric": data.metric,
        "model": shop.info().model.parameters,
        "build": build_seconds,
        "open": timed(lambda: subprocess.run(command, check=True))[1],
        "two threads": one / two,
        "avx2": INSTRUCTIONS == "vnni" and batch_seconds(store, data, {}) / batch_seconds(store, data, AVX2),
        "recalls": recalls,
    }


def load_kernels(db):
    """Have the kernels compiled before anything is timed, as they are on a user's second run."""
    shop = db.create("warm-up", 2, "l2", exist_ok=True)
    shop.upsert(range(400), [[i % 20, i // 20] for i in range(400)])
    shop.fit()
    db.drop("warm-up")
