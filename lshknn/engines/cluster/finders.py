"""The two ways to find candidates: by the sketches in the nearest cells, or by counting shared tokens.

A finder lays a hasher's entries out for a document, and writes the query that scores the candidates.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lshknn.engines.cluster import scripts
from lshknn.engines.cluster.client import Json
from lshknn.hashing.base import Effort, Entries, Hasher, Prices, Step, TokenHasher, squares
from lshknn.hashing.cells import Cells
from lshknn.hashing.sketch import NOISE
from lshknn.vectors import Floats

MAX_WINDOW = 10_000  # a stock cluster rescores no more
MAX_PROBES = 8192  # well within the terms that a query may have, and the ranks that a character can hold
# An estimate errs in proportion to the distance from the centroid. So among items whose squared distance from the
# query is less than this share of the centroid's, such as many near-duplicates, no fixed window is safe.
CLUMP = 1 / 16
PRICES = Prices(
    projection_weight=0.1,
    centroid_dimension=0.1,
    cell=6000.0,
    entry=330.0,
    entry_dimension=1.5,
    entry_byte=0.1,
    rerank=1500.0,
    rerank_dimension=3.0,
    cells_a_root=6.0,
)
_ZERO, _RANKS = scripts.FIRST_CHARACTER + scripts.PEAK, np.arange(1, MAX_PROBES + 1) + scripts.FIRST_CHARACTER


class Candidates(NamedTuple):
    query: Json  # matches them, and scores the more promising higher
    cells: int
    resolution: float = 0.0  # items nearer than this are too alike for their scores to tell apart


class Probe(NamedTuple):
    members: Json  # the clause that matches the members of the cells
    parameters: Json  # for scripts.estimate
    resolution: float


class Finder(ABC):
    hasher: Hasher

    def __init__(self, generation: int) -> None:
        self.generation, self.slot, self._mark = generation, generation % 2, f"{generation:x}:"

    def terms(self, tokens: list[int]) -> list[str]:
        mark = self._mark
        return [mark + str(token) for token in tokens]

    def lay_out(self, vectors: Floats) -> Iterator[tuple[list[int], bytes]]:
        """The tokens and the sketches of each vector."""
        entries = self.hasher.encode(vectors)
        order = np.argsort(entries.owners, kind="stable")
        sketches = self._sketches(entries)[order]
        tokens, data, size = entries.tokens[order].tolist(), sketches.tobytes(), sketches.shape[1]
        for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(entries.owners)).tolist()]):
            yield tokens[start:end], data[start * size : end * size]

    def _sketches(self, entries: Entries) -> np.ndarray:
        """A row of bytes for each entry."""
        return np.empty((len(entries.tokens), 0), np.uint8)

    @abstractmethod
    def window(self, effort: Effort, k: int) -> int:
        """How many candidates are reranked."""

    @abstractmethod
    def candidates(self, query: Floats, effort: Effort) -> Candidates: ...

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int) -> dict[str, Step]:
        steps = self._steps(effort, recall, k, count)
        return {way: step for way, step in steps.items() if self.window(step.effort, k) <= MAX_WINDOW}

    def _steps(self, effort: Effort | None, recall: float, k: int, count: int) -> dict[str, Step]:
        return self.hasher.next_efforts(effort, recall, k, count)


def finder_for(hasher: Hasher, generation: int) -> Finder:
    if isinstance(hasher, TokenHasher):
        return TokenFinder(hasher, generation)
    assert isinstance(hasher, Cells)
    return SketchFinder(hasher, generation)


class TokenFinder(Finder):
    hasher: TokenHasher

    def __init__(self, hasher: TokenHasher, generation: int) -> None:
        super().__init__(generation)
        self.hasher = hasher

    def window(self, effort: Effort, k: int) -> int:
        return math.ceil(effort.reach * k)

    def candidates(self, query: Floats, effort: Effort) -> Candidates:
        terms = self.terms(self.hasher.query_tokens(query[None])[0].tolist())
        votes = [{"constant_score": {"filter": {"term": {"tokens": term}}}} for term in terms]
        return Candidates(
            {"script_score": {"query": {"bool": {"should": votes}}, "script": {"source": scripts.VOTES}}}, len(terms)
        )


class SketchFinder(Finder):
    """One request cannot stop early, so effort is fixed: it probes `reach` cells, and reranks `margin` × k items."""

    hasher: Cells

    def __init__(self, hasher: Cells, generation: int) -> None:
        super().__init__(generation)
        self.hasher, self.cells, self._weight = hasher, len(hasher.centroids), float(hasher.metric != "dot")
        # The dimensions in the first bit field of each byte of a code, then those in the second, ...
        order = np.arange(hasher.width).reshape(-1, 8 // hasher.bits, 4).transpose(1, 0, 2).ravel()
        self._projection, self._centroids = hasher.projection.take(order, 1), hasher.centroids.take(order, 1)
        self._no_ranks = np.full(self.cells, scripts.FIRST_CHARACTER, "<u2")
        self._half_squares = squares(self._centroids) * np.float32(self._weight / 2)

    def probes(self, effort: Effort) -> int:
        return min(math.ceil(effort.reach), self.cells, MAX_PROBES)

    def probes_needed(self, query: Floats, distance: float, sketches: list[bytes], stretch: float) -> int:
        """By the rule of a careful search, given the distance of the k-th hit so far, and the sketches of all k."""
        placed, _, scores = self._route(query)
        limit = self.hasher.space.score(distance, query, self.hasher.metric)
        inside = int((2 * scores + self._weight * (placed @ placed) <= limit).sum())
        ranks, size = scores.argsort().argsort(), self.hasher.width * self.hasher.bits // 8 + scripts.HEAD_BYTES
        found_at = [ranks[np.frombuffer(sketch, "<u2")[:: size // 2]].min() + 1 for sketch in sketches]
        # Of many hits, the very last would call for far more than the target does.
        last = int(np.quantile(found_at or [0], 0.9, method="higher"))
        return min(math.ceil(stretch * max(inside, last)), self.cells)

    def window(self, effort: Effort, k: int) -> int:
        return math.ceil(effort.margin * k)

    def candidates(self, query: Floats, effort: Effort) -> Candidates:
        clause, parameters, resolution = self.probe(query, self.probes(effort), 0)
        script = {"source": scripts.estimate(self.hasher.bits, self.slot), "params": parameters}
        return Candidates(
            {"script_score": {"query": {"bool": {"filter": clause}}, "script": script}}, self.probes(effort), resolution
        )

    def probe(self, query: Floats, probes: int, margin: float) -> Probe:
        """For estimates that are `margin` deviations too low."""
        hasher, weight = self.hasher, self._weight
        placed, point, scores = self._route(query)
        cells = scores.argpartition(probes - 1)[:probes]
        cells = cells[scores[cells].argsort()]
        ranks = self._no_ranks.copy()
        ranks[cells] = _RANKS[:probes]

        # The query is quantised afresh for each cell, so that its precision keeps step with its distance from there.
        offsets = point - self._centroids[cells] if weight else np.broadcast_to(point, (probes, len(point)))
        steps = np.abs(offsets).max(axis=1, initial=1e-18) / scripts.PEAK
        characters = (offsets / steps[:, None] + (_ZERO + 0.5)).astype(np.uint8)
        lengths, sums = np.vecdot(offsets, offsets).tolist(), characters.sum(axis=1).tolist()
        bases, top = lengths if weight else (2 * scores[cells]).tolist(), (1 << hasher.bits) - 1
        # Three factors of what the projection dropped, then three for each cell.
        tail = math.sqrt(max(float(placed @ placed - point @ point), 0)) if hasher.drops_dimensions else 0.0
        factors = [weight, weight * tail * tail, 2 * (hasher.tail_cosine + margin * hasher.tail_noise) * tail]
        for base, step, total, length in zip(bases, steps.tolist(), sums, lengths, strict=True):
            factors += base, 2 * step, 2 * NOISE * margin * length**0.5 - step * top * (total - _ZERO * len(point))
        parameters = {
            "ranks": ranks.tobytes().decode("utf-16-le"),
            "queries": characters.tobytes().decode(),
            "factors": factors,
        }
        resolution = hasher.space.distance(CLUMP * (lengths[0] + tail * tail), hasher.metric) if weight else 0.0
        return Probe({"terms": {"tokens": self.terms(cells.tolist())}}, parameters, resolution)

    def _route(self, query: Floats) -> tuple[Floats, Floats, Floats]:
        """The query in the model's space, and projected; and half of what each centroid's estimate has of its own."""
        placed = self.hasher.space.queries(query[None], self.hasher.metric)[0]
        point = placed @ self._projection
        return placed, point, self._half_squares - self._centroids @ point

    def _sketches(self, entries: Entries) -> np.ndarray:
        assert entries.sketches is not None
        codes, scales, norms, tails = entries.sketches
        head = np.rec.fromarrays([entries.tokens, norms * self._weight, scales, tails], dtype=scripts.SKETCH_HEAD)
        return np.hstack([np.asarray(head).view(np.uint8).reshape(len(head), -1), codes.astype("<u4").view(np.uint8)])

    def _steps(self, effort: Effort | None, recall: float, k: int, count: int) -> dict[str, Step]:
        if effort is None:
            return {"start": Step(Effort(math.ceil(k * self.cells / count), 1.5))}
        hasher, (reach, margin, _), cells = self.hasher, effort, self.cells
        growth = 1.6 if recall < 0.8 or recall > 0.985 else 1.25  # strides are short only where targets usually lie
        wider, deeper = Effort(math.ceil(reach * growth), margin), Effort(reach, margin * growth)
        members = count * (1 + hasher.spill) / cells
        per_cell = PRICES.cell + members * PRICES.per_entry(hasher.width, hasher.bits, hasher.dim)
        steps = {}
        if reach < min(cells, MAX_PROBES):
            steps["reach"] = Step(wider, (wider.reach - reach) * per_cell)
        if margin * k < count:
            steps["margin"] = Step(deeper, (deeper.margin - margin) * k * PRICES.per_rerank(hasher.dim))
        return steps
