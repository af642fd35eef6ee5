"""The ways to find candidates: by the sketches in the nearest cells, or by counting shared tokens.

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
from lshknn.hashing import probing
from lshknn.hashing.base import Effort, Entries, Hasher, Indices, Prices, Step, squares
from lshknn.hashing.cells import Cells
from lshknn.hashing.ivf import Ivf, IvfPq
from lshknn.hashing.probing import MAX_PROBES
from lshknn.hashing.sketch import NOISE
from lshknn.hashing.tokens import TokenHasher
from lshknn.vectors import Floats, Numbers, Vectors, bytes_to_base64

MAX_WINDOW = 10_000  # a stock cluster rescores no more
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
    vote=300.0,
    bit_row=400.0,
    bit_word=4.0,
    cells_a_root=6.0,
)
TABLE_PEAK = 2000  # the levels of an `ivfpq` table, which then take two bytes each in UTF-8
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
    def __init__(self, hasher: Hasher, generation: int) -> None:
        self.hasher = hasher
        self.generation, self.slot, self._mark = generation, generation % 2, f"{generation:x}:"

    def terms(self, tokens: list[int]) -> list[str]:
        mark = self._mark
        return [mark + str(token) for token in tokens]

    def lay_out(self, vectors: Vectors) -> Iterator[tuple[list[int], bytes]]:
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
    def candidates(self, query: Numbers, effort: Effort) -> Candidates: ...

    def probes(self, effort: Effort) -> int:
        """How many cells are searched."""
        return 0

    def exact_score(self, query: Numbers, **more: object) -> Json:
        """The script that scores by exact distance."""
        parameters = {"query": bytes_to_base64(query), "shift": 0.0, "unit": 1.0, **more}
        if self.hasher.metric == "dot":
            wide = query.astype(np.float64)
            parameters |= {"shift": float(wide @ self.hasher.centre), "unit": 1 / (float(np.linalg.norm(wide)) or 1)}
        return {"source": scripts.rerank(self.hasher.metric), "params": parameters}

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int) -> dict[str, Step]:
        steps = self._steps(effort, recall, k, count)
        return {way: step for way, step in steps.items() if self.window(step.effort, k) <= MAX_WINDOW}

    def _steps(self, effort: Effort | None, recall: float, k: int, count: int) -> dict[str, Step]:
        return self.hasher.next_efforts(effort, recall, k, count, PRICES)


def finder_for(hasher: Hasher, generation: int) -> Finder:
    if isinstance(hasher, Cells):
        return SketchFinder(hasher, generation)
    if isinstance(hasher, IvfPq):
        return IvfPqFinder(hasher, generation)
    return IvfFinder(hasher, generation) if isinstance(hasher, Ivf) else TokenFinder(hasher, generation)


class TokenFinder(Finder):
    def window(self, effort: Effort, k: int) -> int:
        return math.ceil(effort.reach * k)

    def candidates(self, query: Numbers, effort: Effort) -> Candidates:
        assert isinstance(self.hasher, TokenHasher)
        terms = self.terms(self.hasher.query_tokens(query[None])[0].tolist())
        votes = [{"constant_score": {"filter": {"term": {"tokens": term}}}} for term in terms]
        return Candidates(
            {"script_score": {"query": {"bool": {"should": votes}}, "script": {"source": scripts.VOTES}}}, len(terms)
        )


class IvfFinder(Finder):
    """It scores every member exactly. The window only mends the order of those that a score cannot tell apart."""

    hasher: Ivf

    def __init__(self, hasher: Ivf, generation: int) -> None:
        super().__init__(hasher, generation)
        self._lengths = squares(hasher.centroids) * (hasher.metric != "dot")

    def probes(self, effort: Effort) -> int:
        return probing.probes(effort, len(self._lengths))

    def window(self, effort: Effort, k: int) -> int:
        return probing.window(effort, k)

    def candidates(self, query: Floats, effort: Effort) -> Candidates:
        point = self.hasher.space.queries(query[None], self.hasher.metric)[0]
        scores = self._lengths - 2 * (self.hasher.centroids @ point)
        cells = _least(scores, self.probes(effort))
        members = {"bool": {"filter": {"terms": {"tokens": self.terms(cells.tolist())}}}}
        script = self._script(query, point, cells, scores[cells])
        return Candidates({"script_score": {"query": members, "script": script}}, len(cells))

    def _script(self, query: Floats, point: Floats, cells: Indices, scores: Floats) -> Json:
        return self.exact_score(query)


class IvfPqFinder(IvfFinder):
    hasher: IvfPq

    def _script(self, query: Floats, point: Floats, cells: Indices, scores: Floats) -> Json:
        """The tables travel as one text. What that adds to each is the same for all items."""
        books = self.hasher.codebooks
        tables = -2 * np.vecdot(books, point.reshape(len(books), 1, -1))
        tables -= tables.min(axis=1, keepdims=True)
        step = max(float(tables.max()), 1e-30) / TABLE_PEAK
        text = (tables / step + (scripts.FIRST_CHARACTER + 0.5)).astype("<u2").tobytes().decode("utf-16-le")
        bases = (scores.astype(np.float64) - scores[0] - step * scripts.FIRST_CHARACTER * len(books)).tolist()
        parameters = {"table": text, "step": step, "bases": bases, "ranks": _ranks(cells, len(self._lengths))}
        return {"source": scripts.look_up(self.slot), "params": parameters}

    def _sketches(self, entries: Entries) -> np.ndarray:
        assert entries.sketches is not None
        codes, scales, *_ = entries.sketches
        columns = entries.tokens.astype("<u2")[:, None], scales.astype("<f4")[:, None], codes
        return np.hstack([column.view(np.uint8) for column in columns])[:, : 6 + len(self.hasher.codebooks)]


class SketchFinder(Finder):
    """One request cannot stop early, so its effort is that of hashing/probing.py."""

    hasher: Cells

    def __init__(self, hasher: Cells, generation: int) -> None:
        super().__init__(hasher, generation)
        self.cells, self._weight = len(hasher.centroids), float(hasher.metric != "dot")
        # The dimensions in the first bit field of each byte of a code, then those in the second, ...
        order = np.arange(hasher.width).reshape(-1, 8 // hasher.bits, 4).transpose(1, 0, 2).ravel()
        self._projection, self._centroids = hasher.projection.take(order, 1), hasher.centroids.take(order, 1)
        self._half_squares = squares(self._centroids) * np.float32(self._weight / 2)

    def probes(self, effort: Effort) -> int:
        return min(probing.probes(effort, self.cells), MAX_PROBES)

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
        return probing.window(effort, k)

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
        cells = _least(scores, probes)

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
            "ranks": _ranks(cells, self.cells),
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
        hasher = self.hasher
        members = count * (1 + hasher.spill) / self.cells
        per_cell = PRICES.cell + members * PRICES.per_entry(hasher.width, hasher.bits, hasher.dim)
        return probing.steps(effort, recall, k, count, self.cells, per_cell, PRICES.per_rerank(hasher.dim))


def _least(scores: Floats, count: int) -> Indices:
    cells = scores.argpartition(count - 1)[:count]
    return cells[scores[cells].argsort()]


def _ranks(probed: Indices, cells: int) -> str:
    """A character for each cell, which gives its place among those probed."""
    ranks = np.full(cells, scripts.FIRST_CHARACTER, "<u2")
    ranks[probed] = _RANKS[: len(probed)]
    return ranks.tobytes().decode("utf-16-le")
