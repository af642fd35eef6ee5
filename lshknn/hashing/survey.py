"""Choose the width, bits and spill of `cells`, by playing searches on the sample and pricing the work they need."""

import math
from typing import NamedTuple, get_args

import numpy as np

from lshknn.hashing import kmeans
from lshknn.hashing.base import Prices, chunks, squares
from lshknn.hashing.sketch import NOISE, STEP, Bits
from lshknn.progress import report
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
        # Running sums along the axes give the figures for every width at once.
        self._widths = sorted({min(width, axes.shape[1]) for width in range(16, MAX_WIDTH + 1, 16)})
        self._sums = np.stack(
            [
                self._running_sums(query, points[near], near, axes)
                for query, near in zip(queries, self._near, strict=True)
            ],
            axis=1,
        )

    def spill_loss(self, spill: float) -> float:
        return min(float(np.quantile(self._homes.loss, spill, method="higher")), 1e30) if spill else 0.0

    def cheapest(self, prices: Prices, width: int | None, bits: Bits | None, spill: float | None) -> Plan:
        """The plan of least cost, among those that keep to what is given."""
        whole = min(MAX_WIDTH, -(-self._dim // 16) * 16)
        widths = [width] if width else [*(w for w in WIDTHS if w < whole), whole]
        probing = {share: self._probing(share) for share in ((0.0, 0.25, 0.5) if spill is None else (spill,))}
        plans = []
        for w in widths:
            for b in (bits,) if bits else get_args(Bits):
                reranks, tail_cosine, tail_noise = self._reranking(w, b)
                fixed = w * (self._dim * prices.projection_weight + len(self.centroids) * prices.centroid_dimension)
                # Among more items than the sample has, neighbours lie closer together and are harder to tell apart.
                rerank = reranks * self._growth**0.3 * prices.per_rerank(self._dim)
                per_entry = prices.per_entry(w, b, self._dim)
                for share, (cells, entries) in probing.items():
                    scan = cells * prices.cell + entries * per_entry
                    plans.append(
                        Plan(fixed + scan + rerank, w, b, share, tail_cosine, tail_noise, rerank / (scan + rerank))
                    )
        return min(plans)

    def _scores(self, queries: Floats, points: Floats) -> Floats:
        """Squared distances less |q|², or minus twice the inner products."""
        return np.asarray((0 if self._dot else squares(points)) - 2 * queries @ points.T)

    def _neighbours(self, queries: Floats, points: Floats) -> tuple[np.ndarray, Floats]:
        depth, near, distances = min(NEAR, len(points)), [], []
        for part in chunks(len(queries), len(points), 1 << 24):
            scores = self._scores(queries[part], points)
            top = scores.argpartition(depth - 1, axis=1)[:, :depth]
            near.append(np.take_along_axis(top, np.take_along_axis(scores, top, 1).argsort(axis=1), 1))
            distances.append(np.take_along_axis(scores, near[-1], 1))
        return np.vstack(near), np.vstack(distances)

    def _running_sums(self, query: Floats, points: Floats, rows: np.ndarray, axes: Floats) -> np.ndarray:
        """For each neighbour x in cell c and each width: kept |q − c|² and |x − c|², dropped |q|², |x|² and q·x."""
        q, x = query @ axes, points @ axes
        c = self.centroids[self._homes.first[rows]] @ axes
        starts = [0, *self._widths[:-1]]
        terms = (np.broadcast_to(q if self._dot else q - c, x.shape) ** 2, (x - c) ** 2, q * q + 0 * x, x * x, q * x)
        sums = np.stack([np.add.reduceat(term, starts, axis=1) for term in terms]).cumsum(axis=2, dtype=np.float64)
        for i, total in enumerate((query @ query, squares(points)[:, None], (points @ query)[:, None]), 2):
            sums[i] = total - sums[i]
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
        column = min(width // 16, len(self._widths)) - 1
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
