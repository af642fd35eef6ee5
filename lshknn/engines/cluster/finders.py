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
from lshknn.hashing.cells import TWIN_CELLS, Cells
from lshknn.hashing.ivf import Ivf, IvfPq
from lshknn.hashing.probing import MAX_PROBES
from lshknn.hashing.sketch import NOISE, Sketches
from lshknn.hashing.tokens import TokenHasher
from lshknn.vectors import Floats, Numbers, Vectors, bytes_to_base64

MAX_WINDOW = 10_000  # a stock cluster rescores no more
# An estimate errs in proportion to the distance from the centroid. So among items whose squared distance from the
# query is less than this share of the centroid's, such as many near-duplicates, no fixed window is safe.
CLUMP = 1 / 16
PRICES = Prices(
    projection_weight=0.1,
    centroid_dimension=0.1,
    cell=1500.0,
    entry=170.0,
    entry_dimension=0.8,
    entry_byte=0.1,
    rerank=1100.0,
    rerank_dimension=1.8,
    vote=300.0,
    bit_row=400.0,
    bit_word=4.0,
    cells_a_root=10.0,
)
TABLE_PEAK = 2000  # the levels of an `ivfpq` table, which then take two bytes each in UTF-8
_RANKS = np.arange(1, MAX_PROBES + 1) + scripts.FIRST_CHARACTER


class Candidates(NamedTuple):
    query: Json  # matches them, and scores the more promising higher
    cells: int
    resolution: float = 0.0  # items nearer than this are too alike for their scores to tell apart


class Route(NamedTuple):
    """A query among the cells."""

    query: Floats
    square: float  # of its length in the model's space
    point: Floats  # its projection
    scores: Floats  # by cell: half of what the centroid's estimate has of its own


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
        return [f"{mark}{token}" for token in tokens]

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
        scores = self._lengths - 2 * np.vecdot(self.hasher.centroids, point)
        cells = _least(scores, self.probes(effort))
        members = {"terms": {"tokens": self.terms(cells.tolist())}}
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
        self._axes, self._centroids = hasher.projection.T.take(order, 0), hasher.centroids.take(order, 1)
        self._sketch = np.dtype([*scripts.SKETCH_HEAD, ("code", "<u4", (hasher.width * hasher.bits // 32,))])
        self._half_squares = squares(self._centroids) * np.float32(self._weight / 2)

    def probes(self, effort: Effort) -> int:
        return min(probing.probes(effort, self.cells), MAX_PROBES)

    def route(self, query: Floats) -> Route:
        placed = self.hasher.space.queries(query[None], self.hasher.metric)[0]
        # BLAS would spread a matrix product over threads. Among concurrent searches, that takes many times as long.
        point = np.vecdot(self._axes, placed)
        return Route(query, float(placed.dot(placed)), point, self._half_squares - np.vecdot(self._centroids, point))

    def probes_needed(self, route: Route, distance: float, sketches: list[bytes], stretch: float) -> int:
        """By the rule of a careful search, given the distance of the k-th hit so far, and the sketches of all k."""
        scores, limit = route.scores, self.hasher.space.score(distance, route.query, self.hasher.metric)
        inside = int(np.count_nonzero(2 * scores + self._weight * route.square <= limit))
        cells = (memoryview(sketch).cast("H")[:: self._sketch.itemsize // 2] for sketch in sketches)
        nearest = sorted(min(map(scores.item, homes)) for homes in cells)
        # Of many hits, the very last would call for far more than the target does.
        last = int(np.count_nonzero(scores <= nearest[math.ceil(0.9 * (len(nearest) - 1))])) if nearest else 0
        return min(math.ceil(stretch * max(inside, last)), self.cells)

    def window(self, effort: Effort, k: int) -> int:
        return probing.window(effort, k)

    def candidates(self, query: Floats, effort: Effort) -> Candidates:
        members, parameters, resolution = self.probe(self.route(query), probes := self.probes(effort), 0)
        script = {"source": scripts.estimate(self.hasher.bits, self.slot), "params": parameters}
        return Candidates({"script_score": {"query": members, "script": script}}, probes, resolution)

    def probe(self, route: Route, probes: int, margin: float) -> Probe:
        """For estimates that are `margin` deviations too low."""
        hasher, weight, (_, square, point, scores) = self.hasher, self._weight, route
        cells, kept = _least(scores, probes), float(point.dot(point))
        offsets = self._centroids.take(cells, 0) - point if weight else point[None]
        lengths = np.vecdot(offsets, offsets)
        tail = math.sqrt(max(square - kept, 0)) if hasher.drops_dimensions else 0.0
        step = max(math.sqrt(kept), 1e-18) / scripts.PEAK

        # Three factors of what the projection dropped, where the cells that may hold twins end, and twice the step.
        # Then for each cell, nearest first: its number, its centroid's part of the estimate, and its margin.
        first, overlap = scripts.SHARED_FACTORS, 2 * (hasher.tail_cosine + margin * hasher.tail_noise) * tail
        factors = np.zeros(first + 3 * probes, np.float32)
        factors[:first] = weight, weight * tail * tail, overlap, weight * (first + 3 * TWIN_CELLS), 2 * step
        factors[first::3], factors[first + 1 :: 3] = cells, lengths if weight else 2 * scores[cells]
        if margin:
            factors[first + 2 :: 3] = 2 * NOISE * margin * np.sqrt(lengths)
        levels = (point / step).astype(np.int32)
        parameters = {"levels": bytes_to_base64(levels), "factors": bytes_to_base64(factors), "cells": self.cells}
        resolution = hasher.space.distance(CLUMP * (lengths.item(0) + tail * tail), hasher.metric) if weight else 0.0
        return Probe({"terms": {"tokens": self.terms(cells.tolist())}}, parameters, resolution)

    def entries(self, sketches: list[bytes]) -> Entries:
        """The reverse of `lay_out`, which takes far less time than hashing again. Under `dot` the norms are lost."""
        rows = np.frombuffer(b"".join(sketches), self._sketch)
        owners = np.repeat(np.arange(len(sketches)), [len(sketch) // rows.itemsize for sketch in sketches])
        cells, biases, scales, tails, codes = (rows[name].copy() for name in self._sketch.names or ())
        norms = np.maximum(biases - self._crossings(cells, codes, scales), 0).astype(np.float32) * self._weight
        return Entries(owners, cells.astype(np.uint32), Sketches(codes, scales, norms, tails))

    def _sketches(self, entries: Entries) -> np.ndarray:
        assert entries.sketches is not None
        cells, (codes, scales, norms, tails) = entries.tokens, entries.sketches
        # |q − c − r|² = |q − c|² + (|r|² + 2 c·r) − 2 q·r. With the middle term stored, one product serves all cells.
        biases = (norms + self._crossings(cells, codes, scales)) * self._weight
        rows = np.rec.fromarrays([cells, biases, scales, tails, codes], dtype=self._sketch)
        return np.asarray(rows).view(np.uint8).reshape(len(rows), -1)

    def _crossings(self, cells: np.ndarray, codes: np.ndarray, scales: Floats) -> np.ndarray:
        """2 c·r, as a sketch estimates it."""
        code, top = np.ascontiguousarray(codes, "<u4").view(np.uint8), (1 << self.hasher.bits) - 1
        levels = np.hstack([code >> shift & top for shift in range(0, 8, self.hasher.bits)])
        return np.asarray(2 * scales * np.vecdot(levels - top / 2, self._centroids[cells]))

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
