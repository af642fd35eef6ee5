"""Choose the width, bits and spill of `cells`, by playing searches on the sample and pricing the work they need."""

import math
from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from lshknn.hashing import kmeans
from lshknn.hashing.base import Indices, Prices, chunks, squares
from lshknn.hashing.sketch import NOISE, STEP, Bits
from lshknn.progress import report
from lshknn.threads import on_all_cores
from lshknn.vectors import Floats, Metric

MAX_WIDTH = 1024
WIDTHS = (16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 512, 640, 768, 1024)
K, NEAR = 10, 500  # the search that is played wants K hits, and looks for rivals among the NEAR nearest


class Plan(NamedTuple):
    cost: float
    width: int
    bits: Bits
    spill: float
    tail_cosine: float
    tail_noise: float
    rerank_share: float


def principal_axes(points: Floats, queries: Floats) -> Floats:
    """dim × at most MAX_WIDTH orthonormal columns, the strongest first. Directions count, so outliers do not rule."""
    rows = np.vstack([points[:16_384], queries])
    rows /= np.maximum(np.sqrt(squares(rows)), 1e-18)[:, None]
    dim = rows.shape[1]
    if dim <= 2 * MAX_WIDTH:
        return np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :MAX_WIDTH].astype(np.float32)
    # Diagonalising takes dim³ steps: do it within a subspace that power iteration finds.
    basis = np.random.default_rng(0).standard_normal((dim, MAX_WIDTH), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.asarray(basis @ principal_axes(rows @ basis, queries[:0, :MAX_WIDTH]))


class Survey:
    """Cells fitted to the sample, and what becomes of a few of its points when they are used as queries."""

    def __init__(self, points: Floats, queries: Floats, axes: Floats, metric: Metric, cells: int, count: int) -> None:
        self._dot, self._dim = metric == "dot", points.shape[1]
        # The queries stay out of the cells, unless there is nothing else.
        points = points[len(queries) :] if len(points) >= 4 * len(queries) + cells else points
        self._growth = max(1, count / len(points))

        energy = np.cumsum(np.square(points[:4096] @ axes, dtype=np.float64).sum(axis=0))
        strong = axes[:, : min(256, 1 + np.searchsorted(energy, 0.97 * energy[-1]))]
        coarse = points @ strong
        self.centroids = kmeans.means(points, kmeans.nearest(coarse, kmeans.kmeans(coarse, cells)))
        report("choosing parameters")
        self._homes = kmeans.two_nearest(coarse, self.centroids @ strong)

        report("choosing parameters", 0.5)
        queries = queries[: max(32, (1 << 25) // (NEAR * axes.shape[1]))]
        self._near, self._distances = self._neighbours(queries, points)
        self._noise = np.random.default_rng(0).standard_normal(self._near.shape)
        self._cell_order = self._scores(queries, self.centroids).argsort(axis=1)
        self._sums = self._running_sums(queries, points, axes)

    def spill_loss(self, spill: float) -> float:
        return min(float(np.quantile(self._homes.loss, spill, method="higher")), 1e30) if spill else 0.0

    def cheapest(self, prices: Prices, width: int | None, bits: Bits | None, spill: float | None) -> Plan:
        """The plan of least cost, among those that keep to what is given."""
        whole = min(MAX_WIDTH, -(-self._dim // 16) * 16)
        widths = [width] if width else [*(w for w in WIDTHS if w < whole), whole]
        probing = {share: self._probing(share) for share in ((0.0, 0.25, 0.5) if spill is None else (spill,))}

        def plans(shape: tuple[int, Bits]) -> Iterator[Plan]:
            (w, b), (reranks, *tail) = shape, self._reranking(*shape)
            fixed = w * (self._dim * prices.projection_weight + len(self.centroids) * prices.centroid_dimension)
            # Among more items than the sample has, neighbours lie closer together and are harder to tell apart.
            rerank = reranks * self._growth**0.3 * prices.per_rerank(self._dim)
            for share, (cells, entries) in probing.items():
                scan = cells * prices.cell + entries * prices.per_entry(w, b, self._dim)
                yield Plan(fixed + scan + rerank, w, b, share, tail[0], tail[1], rerank / (scan + rerank))

        shapes = [(w, b) for w in widths for b in ((bits,) if bits else get_args(Bits))]
        return min(on_all_cores(lambda shape: min(plans(shape)), shapes))

    def _scores(self, queries: Floats, points: Floats) -> Floats:
        """Squared distances less |q|², or minus twice the inner products."""
        return np.asarray((0 if self._dot else squares(points)) - 2 * queries @ points.T)

    def _neighbours(self, queries: Floats, points: Floats) -> tuple[Indices, Floats]:
        depth = min(NEAR, len(points))

        def find(part: slice) -> tuple[Indices, Floats]:
            scores = self._scores(queries[part], points)
            top = scores.argpartition(depth - 1, axis=1)[:, :depth]
            near = np.take_along_axis(top, np.take_along_axis(scores, top, 1).argsort(axis=1), 1)
            return near, np.take_along_axis(scores, near, 1)

        near, distances = zip(*on_all_cores(find, chunks(len(queries), len(points), 1 << 23)), strict=True)
        return np.vstack(near), np.vstack(distances)

    def _running_sums(self, queries: Floats, points: Floats, axes: Floats) -> NDArray[np.float64]:
        """Along the axes, 16 at a time, which gives the figures for every width at once.

        By query q, neighbour x in cell c, and width: kept |q − c|² and |x − c|², and dropped |q|², |x|² and q·x.
        """
        axes = np.pad(axes, ((0, 0), (0, -axes.shape[1] % 16)))
        rows, places = np.unique(self._near, return_inverse=True)
        points, cells, places = points[rows], self._homes.first[rows], places.reshape(self._near.shape)
        q, x, c = ((vectors @ axes).reshape(len(vectors), -1, 16) for vectors in (queries, points, self.centroids))
        residuals, items = squares(x - c[cells]), squares(x)
        sums = np.empty((5, *places.shape, x.shape[1]))

        def add_up(i: int) -> None:
            near = places[i]
            homes, home = np.unique(cells[near], return_inverse=True)
            offsets = squares(q[i]) if self._dot else squares(q[i] - c[homes])[home]
            terms = offsets, residuals[near], squares(q[i]), items[near], np.einsum("nwk,wk->nw", x[near], q[i])
            sums[:, i] = np.cumsum(np.broadcast_arrays(*terms), axis=2, dtype=np.float64)
            sums[4, i] = (points[near] @ queries[i])[:, None] - sums[4, i]

        on_all_cores(add_up, range(len(queries)))
        sums[2], sums[3] = squares(queries)[:, None, None] - sums[2], squares(points)[places, None] - sums[3]
        return sums

    def _probing(self, spill: float) -> tuple[float, float]:
        """The cells and entries that a search scans to meet 95% of its neighbours."""
        first, second, loss = self._homes
        spilled = loss < self.spill_loss(spill)
        ranks, wanted = self._cell_order.argsort(axis=1), self._near[:, : math.ceil(K / self._growth)]
        needed = np.minimum(
            np.take_along_axis(ranks, first[wanted], 1),
            np.take_along_axis(ranks, np.where(spilled, second, first)[wanted], 1),
        )
        # Stopping early where it can, a real search probes about 0.7 of this fixed number.
        cells = 1 + 0.7 * float(np.quantile(needed, 0.96))
        sizes = np.bincount(np.r_[first, second[spilled]], minlength=len(self.centroids)) * self._growth
        return cells, cells * float(sizes[self._cell_order[:, : math.ceil(cells)]].mean())

    def _reranking(self, width: int, bits: int) -> tuple[float, float, float]:
        """How many candidates a search reranks, and the mean and deviation of the cosine of the dropped parts."""
        column = min(width // 16, self._sums.shape[-1]) - 1
        offsets, residuals, query_tails, item_tails, cross = self._sums[..., column]
        tails = np.sqrt(np.maximum(query_tails, 0) * np.maximum(item_tails, 0)) * (width < self._dim)
        cosines = np.clip(cross / np.maximum(tails, 1e-30), -1, 1)[:, :K] * (tails[:, :K] > 0)
        cosine, noise = float(cosines.mean()), float(cosines.std())
        rounding = 2 * NOISE * STEP[bits] * np.sqrt(offsets * residuals / width)
        deviations = np.maximum(rounding + 2 * noise * tails, 1e-30)
        estimates = self._distances + rounding * self._noise + 2 * (cross - cosine * tails) * (width < self._dim)
        excess = (estimates - np.sort(estimates, axis=1)[:, min(K, estimates.shape[1]) - 1, None]) / deviations
        reranks = (excess <= max(0.0, float(np.quantile(excess[:, :K], 0.99)))).sum(axis=1)
        # A query that takes most of the NEAR would have taken many beyond them too.
        return float((reranks * (1 + 4 * (reranks / NEAR) ** 2)).mean()), cosine, noise
