"""Each kernel against a plain numpy twin. Run as a program, as numba fixes its CPU when it is imported."""

import itertools
import sys

import numpy as np

from lshknn.engines.embedded.indexes import NO_SKIPS, PRICES, Course, index_for
from lshknn.engines.embedded.kernels import dots, simd
from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.scan import TWIN_CELLS
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.protocol import Ask
from lshknn.forms import form_of
from lshknn.hashing.base import Effort
from lshknn.hashing.cells import Cells, CellsParameters
from lshknn.hashing.hyperplanes import Hyperplanes, HyperplanesParameters
from lshknn.hashing.ivf import IvfPq, IvfPqParameters
from lshknn.hashing.sketch import NOISE, pack
from tests.support import METRICS, brute_force, clustered


def block_dots(block, bits, point):
    """The products with the levels less their middle, and then the step."""
    out, query, origin = np.empty(17, np.float32), np.empty(8 * len(point), np.int8), np.zeros_like(point)
    if bits == 2:
        levels = dots.prepare2(point, origin, 0, np.float32(1), query)
        simd.store(out, 0, simd.floats(dots.dots2(block, 0, 0, len(block), query)) - levels.middle)
    else:
        levels = dots.prepare4(point, origin, 0, np.float32(1), query)
        simd.store(out, 0, simd.floats(dots.dots4(block, 0, 0, len(block), query)) - levels.middle)
    out[16] = levels.step
    return out


def check_dots():
    """Exactly equal, at the largest levels too, where a narrow sum would overflow."""
    kernel, rng = Kernel(block_dots, cache=False), np.random.default_rng(0)
    for bits, width in itertools.product((2, 4), range(16, 1025, 16)):
        levels = rng.integers(1 << bits, size=(16, width), dtype=np.uint8)
        levels[0], levels[1] = (1 << bits) - 1, 0
        if bits == 2:  # four dimensions a byte, interleaved byte by byte
            block = (levels.reshape(16, -1, 4) << np.arange(0, 8, 2)).sum(axis=2).astype(np.uint8).T
            block = np.ascontiguousarray(block).reshape(-1, 64).view(np.uint32)
        else:
            block = np.ascontiguousarray(pack(levels, bits).T)
        for point in np.float32([rng.standard_normal(width), np.ones(width), -np.ones(width), np.eye(width)[3]]):
            *found, step = kernel.run(block, bits, point)
            rounded = np.rint(point * (np.float32(1) / step))
            assert found == ((levels - ((1 << bits) - 1) / 2) @ rounded).tolist()
            assert np.linalg.norm(rounded * step - point) < 0.15 * np.linalg.norm(point)


def check_routing():
    """A centroid's product with itself is the largest that there is. Were it to overflow, its cell would come last."""
    for dim in (16, 48, 1024):
        vectors, form = np.random.default_rng(0).standard_normal((40, dim), np.float32), form_of(dim, "l2")
        hasher = Cells.fit(vectors, form, 40, CellsParameters(width=dim, cells=40, spill=0), PRICES)
        snapshot = Snapshot.of(form.flat(vectors), form).rehashed(index_for(hasher))
        search = snapshot.index.searcher(snapshot.items, snapshot.postings, 40, Course(1, 1, Effort(0, 3)), probes=1)
        assert search(vectors, NO_SKIPS, 1 << 30)[1].ravel().tolist() == list(range(40))


def cells_twin(hasher, vectors, query, k, reach, margin):
    """The rows that a search should rerank, in float64 and with no rounding of the query or the router."""
    owners, cells, (codes, scales, norms, tails) = hasher.encode(vectors)
    fields = codes.view(np.uint8).reshape(len(codes), -1, 1, 4) >> np.arange(0, 8, hasher.bits)[:, None]
    top, weight = (1 << hasher.bits) - 1, hasher.metric != "dot"
    residuals = ((fields & top).reshape(len(codes), -1) - top / 2) * scales[:, None]
    placed = hasher.space.queries(query[None], hasher.metric)[0].astype(np.float64)
    point = placed @ hasher.projection
    tail = np.sqrt(max(placed @ placed - point @ point, 0)) * hasher.drops_dimensions
    offsets = point - weight * hasher.centroids
    scores = (offsets**2).sum(1) if weight else -2 * hasher.centroids @ point
    kept = scores[cells] + weight * norms - 2 * (offsets[cells] * residuals).sum(1)
    estimates = kept + weight * (tails**2 + tail**2) - 2 * hasher.tail_cosine * tail * tails
    leeway = 2 * margin * NOISE * scales * np.linalg.norm(offsets, axis=1)[cells]
    bounds = estimates - leeway - 2 * margin * hasher.tail_noise * tail * tails
    if weight and margin and hasher.drops_dimensions:
        near = np.isin(cells, np.argsort(scores)[:TWIN_CELLS])
        bounds = np.where(near, np.minimum(bounds, 8 * (kept - leeway)), bounds)
    if not weight:
        scores -= 2 * reach * np.sqrt([(norms + tails**2)[cells == c].max(initial=0) for c in range(len(scores))])
    probed, limit = np.zeros(len(cells), bool), np.inf
    for rank, cell in enumerate(np.argsort(scores), 1):
        gap = (scores[cell] - scores.min() - 0.07 * (point @ point) / hasher.width**0.5) * rank**0.25
        if gap > reach * max(limit, 0) if weight else scores[cell] > limit:
            break
        probed |= cells == cell
        limit = np.sort(estimates[probed])[k - 1] if probed.sum() >= k else np.inf
    return owners[probed & (bounds <= limit)]


def ivfpq_twin(hasher, vectors, query, probes):
    """The members of the nearest cells, in the order of their decoded sketches."""
    _, cells, (codes, *_) = hasher.encode(vectors)
    parts = len(hasher.codebooks)
    decoded = hasher.codebooks[np.arange(parts), codes.view(np.uint8)[:, :parts]].reshape(vectors.shape)
    point, metric = hasher.space.queries(query[None], hasher.metric)[0], "dot" if hasher.metric == "dot" else "l2"
    members = np.flatnonzero(np.isin(cells, brute_force(hasher.centroids, point, metric).argsort()[:probes]))
    return members[brute_force((hasher.centroids[cells] + decoded)[members], point, metric).argsort()]


def check_searches(metric):
    vectors, queries, k = clustered(2000, dim=75), clustered(150, dim=75, seed=1), 10
    form = form_of(75, metric)
    snapshot = Snapshot.of(form.flat(vectors), form)
    truth = np.array([brute_force(vectors, query, metric) for query in queries])

    for count in (1, 150):
        distances, found, _ = snapshot.nearest(queries[:count], Ask(k), None)
        assert found.tolist() == truth[:count].argsort()[:, :k].tolist()
        np.testing.assert_allclose(distances, np.sort(truth[:count])[:, :k], rtol=1e-12)

    for width, bits, margin in ((32, 4, 0.3), (80, 2, 0.0), (48, 2, 0.5)):
        hasher = Cells.fit(vectors, form, 2000, CellsParameters(width=width, bits=bits, spill=0, cells=37), PRICES)
        found, same, recall = (
            snapshot.rehashed(index_for(hasher)).nearest(queries, Ask(k), Effort(0.2, margin))[1],
            [],
            [],
        )
        for query, row_distances, rows_found in zip(queries, truth, found, strict=True):
            reranked = cells_twin(hasher, vectors, query, k, 0.2, margin)
            same.append(np.isin(rows_found, reranked[row_distances[reranked].argsort()[:k]]).mean())
            recall.append(np.isin(rows_found, row_distances.argsort()[:k]).mean())
        # The kernel rounds, more coarsely for 2 bits, so near calls may differ. The effort is low, so the twin must
        # miss what the kernel does.
        most = min(0.04 if bits == 2 else 0.02, (1 - np.mean(recall)) / 3)
        assert 1 - np.mean(same) < most, (metric, width, np.mean(same), np.mean(recall))

    hasher = Hyperplanes.fit(vectors, form, 2000, HyperplanesParameters(tables=40, bits=3), PRICES)
    found = snapshot.rehashed(index_for(hasher)).nearest(queries, Ask(k), Effort(1, 0))[1]
    votes = (hasher.encode(vectors).tokens.reshape(2000, 40) == hasher.query_tokens(queries)[:, None]).sum(axis=2)
    assert np.sort(np.take_along_axis(votes, found, 1)).tolist() == np.sort(votes)[:, -k:].tolist()

    hasher = IvfPq.fit(vectors, form, 2000, IvfPqParameters(nlist=37, m=15, bits=6), PRICES)
    found = snapshot.rehashed(index_for(hasher)).nearest(queries, Ask(k), Effort(4, 1))[1]
    assert (
        np.mean([np.isin(rows, ivfpq_twin(hasher, vectors, q, 4)[:k]) for q, rows in zip(queries, found, strict=True)])
        > 0.998
    )


def print_assembly():
    """Compile without running, which any CPU can do."""
    kernel = Kernel(block_dots, cache=False)
    kernel.compile(np.zeros((2, 16), np.uint32), 2, np.zeros(32, np.float32))
    print(*kernel.dispatcher.inspect_asm().values())


if __name__ == "__main__":
    assert sys.argv[1] == simd.INSTRUCTIONS
    if sys.argv[2:] == ["assembly"]:
        print_assembly()
    else:
        check_dots()
        check_routing()
        for name in METRICS:
            check_searches(name)
