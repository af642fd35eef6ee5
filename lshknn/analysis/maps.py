"""A sample of the items on a plane, where neighbours stay near one another."""

import functools
import importlib.util
import io
import subprocess
import sys
from pathlib import Path

import numpy as np

from lshknn.analysis.clusters import Means
from lshknn.analysis.sampling import draw
from lshknn.engines.protocol import Ask, Table
from lshknn.errors import InvalidInput, Unavailable
from lshknn.extras import needs
from lshknn.filters.conditions import Condition
from lshknn.filters.pairs import Scalar, scalars
from lshknn.forms import Form, form_of
from lshknn.hashing.base import chunks
from lshknn.hashing.space import Space
from lshknn.hashing.survey import principal_axes
from lshknn.values import Map
from lshknn.vectors import Floats, Vectors

NEIGHBOURS, FEWEST = 15, 5
LONGEST_LABEL = 100


def map_of(table: Table, where: Condition | None, size: int, color: str | None, clusters: int | None) -> Map:
    with needs("map"):
        if not importlib.util.find_spec("umap"):
            raise ModuleNotFoundError(name="umap-learn")
    (ids, vectors, total), form = draw(table, where, size), table.settings.form
    if len(ids) < FEWEST:
        raise InvalidInput(f"a map needs at least {FEWEST} items, not {len(ids)}")
    labels: list[Scalar] | None = None
    if clusters:
        labels = Means.fit(form, vectors, min(clusters, len(ids))).assign([(ids, vectors)])[1].tolist()
    elif color:
        labels = _values(table, ids, color)
    return Map(ids, _layout(form, vectors).astype(np.float64).round(3).tolist(), labels, total)


def _values(table: Table, ids: list[str], field: str) -> list[Scalar]:
    """Each item's first."""
    found: dict[str, Scalar] = {}
    for part in chunks(len(ids), 1, 500):
        found |= {item.id: value for item in table.get(ids[part]) for value in scalars(item.metadata, field)[:1]}
    if all(value is None for value in found.values()):
        raise InvalidInput(f"color: none of the items has a value in {field!r}")
    return [value[:LONGEST_LABEL] if isinstance(value := found.get(id), str) else value for id in ids]


def _layout(form: Form, vectors: Vectors) -> Floats:
    from lshknn.engines.embedded.snapshot import Snapshot  # it needs numba, which is slow to import

    form = form_of(form.dim, "l2") if form.metric == "dot" else form  # UMAP needs true distances
    rows = np.arange(len(vectors), dtype=np.int32)
    distances, others, _ = Snapshot.of(form.flat(vectors), form).nearest(vectors, Ask(NEIGHBOURS - 1), None, rows)
    graph = np.column_stack([rows, others]), np.pad(distances / (distances.mean() or 1), ((0, 0), (1, 0)))
    sent = io.BytesIO()
    np.savez(sent, *graph, _first_guess(form, vectors))
    return _umap(sent.getvalue())


@functools.lru_cache(2)  # the same items are often drawn again in other colours
def _umap(arrays: bytes) -> Floats:
    command = [sys.executable, "-P", str(Path(__file__).with_name("umap_process.py"))]
    done = subprocess.run(command, input=arrays, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(f"UMAP failed: {cause or f'it ended with status {done.returncode}'}")
    return np.frombuffer(done.stdout, np.float32).reshape(-1, 2)


def _first_guess(form: Form, vectors: Vectors) -> Floats:
    """The two principal axes, which give the map its large-scale order."""
    some = form.points(vectors[:2048])
    space = Space.fit(some, "l2")
    placed = space.items(some, "l2")
    axes = principal_axes(placed, placed[:0])[:, :2]
    parts = [space.items(form.points(vectors[part]), "l2") @ axes for part in chunks(len(vectors), len(axes))]
    guess = np.pad(np.concatenate(parts).clip(-3, 3), ((0, 0), (0, 2 - axes.shape[1])))
    return np.asarray(guess + np.random.default_rng(0).normal(0, 0.001, guess.shape), np.float32)
