"""Data to search, the slow and obvious answers, and a real server."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import urllib3
from click.testing import CliRunner
from PIL import Image

from lshknn.cli import main

LSHKNN = os.environ.get("LSHKNN_TEST_COMMAND") or Path(sys.executable).with_name("lshknn")
METRICS, SET_METRICS = ("l2", "cosine", "dot"), ("hamming", "jaccard")


def clustered(count, dim=24, seed=0):
    """Overlapping clusters with a falling spectrum, as embeddings have. Every seed draws from one distribution."""
    shape = np.random.default_rng(dim)
    centres, mixing = shape.standard_normal((40, dim)), np.linalg.qr(shape.standard_normal((dim, dim)))[0]
    rng = np.random.default_rng([seed, count])
    points = centres[rng.integers(40, size=count)] + 0.8 * rng.standard_normal((count, dim))
    return ((points / np.arange(1, dim + 1) ** 0.4) @ mixing).astype(np.float32)


def baskets(count, dim=200, seed=0):
    """Sets of positions, of varied sizes: most members come from one of a few themes."""
    themes = np.random.default_rng(dim).integers(dim, size=(40, 30))
    rng = np.random.default_rng([seed, count])
    picks = (themes[rng.integers(40)][rng.random(30) < rng.uniform(0.4, 0.9)] for _ in range(count))
    return [np.unique([*pick, *rng.integers(dim, size=rng.integers(1, 5))]).tolist() for pick in picks]


def brute_force(vectors, query, metric):
    """The distance from the query to each vector."""
    if metric in SET_METRICS:
        sets, wanted = [set(np.asarray(vector).tolist()) for vector in vectors], set(np.asarray(query).tolist())
        return np.array([len(s ^ wanted) if metric == "hamming" else len(s ^ wanted) / len(s | wanted) for s in sets])
    x, q = np.asarray(vectors, np.float32).astype(np.float64), np.asarray(query, np.float32).astype(np.float64)
    if metric == "l2":
        return np.linalg.norm(x - q, axis=1)
    return -(x @ q) if metric == "dot" else 1 - x @ q / np.linalg.norm(x, axis=1) / np.linalg.norm(q)


def recall_of(found_ids, vectors, queries, metric):
    """For items whose ids are their positions. Judged by distance, so that ties are no misses."""
    shares = []
    for ids, query in zip(found_ids, queries, strict=True):
        distances = brute_force(vectors, query, metric)
        kth = np.partition(distances, len(ids) - 1)[len(ids) - 1]
        shares.append((distances[list({int(id) for id in ids})] <= kth + 1e-12 * abs(kth)).sum() / len(ids))
    return np.mean(shares)


def command(*arguments, **options):
    """Run one in this process. Return what it printed, or with --json the value."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    if result.exit_code:
        raise Refused(result.stderr)
    return json.loads(result.stdout) if "--json" in arguments else result.output


class Refused(Exception):
    pass


def photos(folder):
    """Real ones, which scikit-learn and matplotlib ship, cut into halves that do not overlap."""
    folder.mkdir(parents=True)
    sources = [files("sklearn.datasets") / f"images/{name}.jpg" for name in ("china", "flower")]
    for number, source in enumerate([*sources, files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg"]):
        with Image.open(source) as photo:
            width, height = photo.size
            halves = (0, 0, width // 2, height), (width // 2, 0, width, height)
            for side, box in zip("ab", halves if width > height else [None], strict=False):
                photo.crop(box).save(folder / f"{number}{side}.JPG")
    return sorted(folder.iterdir())


def disk_use(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@contextlib.contextmanager
def running(*arguments, **options):
    """Run an `lshknn` command that serves. Yield its URL once it is ready, and what it has printed."""
    with subprocess.Popen([LSHKNN, *arguments, "--port", "0"], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            printed = ""
            while not (serving := re.search(r"Serving .* at (\S+)", printed)):
                printed += (line := process.stdout.readline())
                assert line, f"the server stopped after printing {printed!r}"
            wait_until_ready(serving[1])
            yield serving[1], printed
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def wait_until_ready(url):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            if urllib3.request("GET", f"{url}/ready", retries=False).status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError(f"{url} never became ready")


def eventually(condition, seconds=120):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)
    return result
