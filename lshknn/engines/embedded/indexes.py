"""The ways to find candidates: by the sketches in the nearest cells, or by counting shared tokens.

An index lays a hasher's entries out as posting words, and sets its kernel up to search a version of them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.kernels import cells, ivf
from lshknn.engines.embedded.kernels.compiler import Kernel
from lshknn.engines.embedded.kernels.rerank import Items
from lshknn.engines.embedded.kernels.results import Results
from lshknn.engines.embedded.kernels.routing import MIDDLE, UNIT, Router, longest
from lshknn.engines.embedded.kernels.scan import Lists
from lshknn.engines.embedded.kernels.votes import search_votes
from lshknn.engines.embedded.postings import Postings, aligned
from lshknn.engines.protocol import WouldBlock
from lshknn.forms import END, Words
from lshknn.hashing import probing
from lshknn.hashing.base import Effort, Entries, Hasher, Prices, squares
from lshknn.hashing.cells import Cells
from lshknn.hashing.ivf import Ivf, IvfPq
from lshknn.hashing.sketch import bfloat16
from lshknn.hashing.tokens import TokenHasher
from lshknn.values import Explanation
from lshknn.vectors import Floats, Vectors

Skips = NDArray[np.int32]  # for each query, a row to leave out
NO_SKIPS: Skips = np.empty(0, np.int32)
# Takes queries, and the most words that each may read. It serves one thread at a time.
Searcher = Callable[[Vectors, Skips, int], Results]

PRICES = Prices(
    projection_weight=0.02,
    centroid_dimension=0.011,
    cell=160.0,
    entry=0.6,
    entry_dimension=0.001,
    entry_byte=0.023,
    rerank=110.0,
    rerank_dimension=0.27,
    vote=3.0,
    bit_row=0.0,
    bit_word=0.15,
    cells_a_root=3.5,
)


class Course(NamedTuple):
    """What a searcher is to do."""

    k: int
    depth: int  # the Ask's steering_k
    effort: Effort
    candidates: int | None = None  # rerank exactly so many
    explanation: Explanation | None = None


class Index(Protocol):
    checks_queries: bool  # its searchers may be given invalid queries, and leave those short of hits

    @property
    def hasher(self) -> Hasher: ...

    def no_postings(self) -> Postings: ...

    def lay_out(self, entries: Entries, rows: NDArray[Any]) -> tuple[NDArray[np.uint16], Words]:
        """The list and the words of each entry."""

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course) -> Searcher:
        """For calls of about `batch` queries."""

    def scan_cost(self, postings: Postings) -> float:
        """In the nanoseconds of PRICES, of a careful search that must read them all."""


def index_for(hasher: Hasher) -> Index:
    if isinstance(hasher, Cells):
        return SketchIndex(hasher)
    return IvfIndex(hasher) if isinstance(hasher, Ivf) else TokenIndex(hasher)


def typed(queries: Vectors) -> Floats:
    """As kernels take them: one matrix, with sets padded by END."""
    if queries.dtype != object:
        return queries.view(np.float32)
    padded = np.full((len(queries), max(map(len, queries))), END, np.uint32)
    for row, words in zip(padded, queries, strict=True):
        row[: len(words)] = words
    return padded.view(np.float32)


def _explaining(
    kernel: Kernel, box: Any, tally: NDArray[Any], family: str, explanation: Explanation | None
) -> Searcher:
    if explanation is None:
        return kernel.bound(box)

    def search(queries: Floats, skips: Skips, patience: int) -> Results:
        results: Results = kernel.run(box, queries, skips, patience)
        explanation.add(family, *tally.tolist())
        return results

    return search


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype)
    copy[:] = array
    return copy


class SketchIndex:
    checks_queries = True

    def __init__(self, hasher: Cells) -> None:
        self.hasher = hasher
        # A byte of a 2-bit code holds every fourth of 16 dimensions, and the kernel wants those side by side.
        order = np.arange(hasher.width).reshape(-1, 4, 4).swapaxes(1, 2 if hasher.bits == 2 else 1).ravel()
        self._centroids = _aligned_copy(hasher.centroids[:, order])
        weights = np.pad(hasher.projection[:, order], ((0, -hasher.dim % 16), (0, -hasher.width % 32)))
        projection = (
            np.rint(weights * UNIT).astype(np.int16).reshape(len(weights) // 2, 2, -1, 32).transpose(2, 0, 3, 1)
        )
        padded = np.pad(self._centroids, ((0, -len(hasher.centroids) % 32), (0, 0)))
        lengths = squares(padded)
        units = np.maximum(np.abs(padded).max(axis=1) / (MIDDLE - 1), np.sqrt(lengths) / longest(hasher.width))
        levels = (np.rint(padded / np.maximum(units, np.float32(1e-18))[:, None]) + MIDDLE).astype(np.uint8, order="C")
        codes = levels.view(np.uint32).reshape(-1, 32, hasher.width // 4).transpose(0, 2, 1)
        arrays = map(_aligned_copy, (projection, codes, units, lengths))
        self._router = Router(hasher.space.mean, hasher.space.gain, len(hasher.centroids), *arrays)

    def no_postings(self) -> Postings:
        hasher, end = self.hasher, 2 + self.hasher.width * self.hasher.bits // 32
        return Postings.empty(
            len(hasher.centroids), end + hasher.drops_dimensions, range(2, end if hasher.bits == 2 else 0)
        )

    def lay_out(self, entries: Entries, rows: NDArray[Any]) -> tuple[NDArray[np.uint16], Words]:
        assert entries.sketches is not None
        codes, scales, norms, tails = entries.sketches
        words = [
            rows[entries.owners].astype(np.uint32),
            bfloat16(norms + tails * tails) | bfloat16(scales) >> 16,
            codes,
        ]
        if self.hasher.drops_dimensions:
            words.append(bfloat16(tails))
        return entries.tokens.astype(np.uint16), np.column_stack(words)

    def scan_cost(self, postings: Postings) -> float:
        hasher = self.hasher
        per_entry = PRICES.per_entry(hasher.width, hasher.bits, hasher.dim)
        return len(postings.sizes) * PRICES.cell + int(postings.sizes.sum()) * per_entry

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course, probes: int = 0) -> Searcher:
        """With `probes`, it probes just so many cells."""
        hasher, router, (k, depth, (reach, margin, stretch), candidates, explanation) = (
            self.hasher,
            self._router,
            course,
        )
        lists = Lists(
            postings.blocks,
            postings.starts,
            postings.sizes,
            self._centroids,
            hasher.bits,
            hasher.tail_cosine,
            hasher.tail_noise,
        )
        if hasher.metric == "dot":  # positive floats order as their bits do, so a list's peak is its longest residual
            radii = np.sqrt(postings.peaks.view(np.float32))
            router = router._replace(lengths=np.pad(radii, (0, -len(radii) % 32)))
        effort = float(reach), 0.0 if candidates else float(margin), float(stretch)
        box, tally = cells.prepare.run(items, router, lists, batch, k, candidates or depth, probes, effort)
        return _explaining(cells.search_cells, box, tally, hasher.family, explanation)


class IvfIndex:
    checks_queries = True

    def __init__(self, hasher: Ivf) -> None:
        self.hasher = hasher
        centroids = np.pad(hasher.centroids, ((0, -len(hasher.centroids) % 32), (0, -hasher.dim % 16)))
        lengths = squares(centroids) * (hasher.metric != "dot")
        lengths[len(hasher.centroids) :] = np.inf
        books = hasher.codebooks if isinstance(hasher, IvfPq) else np.empty((0, 32, 1), np.float32)
        books = np.pad(books, ((0, 0), (0, -books.shape[1] % 32), (0, 0)))
        self._model = tuple(map(_aligned_copy, (centroids, self._columns(centroids), lengths, self._columns(books))))

    def no_postings(self) -> Postings:
        return Postings.empty(len(self.hasher.centroids), 2 + self.hasher.sketch_words)

    def lay_out(self, entries: Entries, rows: NDArray[Any]) -> tuple[NDArray[np.uint16], Words]:
        assert entries.sketches is not None
        codes, scales, *_ = entries.sketches
        return entries.tokens.astype(np.uint16), np.column_stack(
            [rows.astype(np.uint32), scales.view(np.uint32), codes]
        )

    def scan_cost(self, postings: Postings) -> float:
        return int(postings.sizes.sum()) * PRICES.per_entry(4 * self.hasher.sketch_words, 8, 0)

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course) -> Searcher:
        hasher, (k, _, effort, candidates, explanation) = self.hasher, course
        depth = (candidates or probing.window(effort, k)) if isinstance(hasher, IvfPq) else k
        model = ivf.Lists(
            hasher.space.mean, hasher.space.gain, *self._model, postings.blocks, postings.starts, postings.sizes
        )  # type: ignore[call-arg]
        box, tally = ivf.prepare.run(items, model, k, max(k, depth), probing.probes(effort, len(hasher.centroids)))
        return _explaining(ivf.search_ivf, box, tally, hasher.family, explanation)

    @staticmethod
    def _columns(vectors: Floats) -> Floats:
        """Times −2, and interleaved 32 at a time."""
        *outer, count, dim = vectors.shape
        return np.asarray(-2 * vectors.reshape(*outer, count // 32, 32, dim).swapaxes(-1, -2))


class TokenIndex:
    """Possible tokens far outnumber items, so they are hashed into lists."""

    checks_queries = False

    def __init__(self, hasher: Hasher) -> None:
        self.hasher = hasher

    def no_postings(self) -> Postings:
        return Postings.empty(1 << 16, 2)

    def lay_out(self, entries: Entries, rows: NDArray[Any]) -> tuple[NDArray[np.uint16], Words]:
        return self._lists(entries.tokens), np.column_stack([rows[entries.owners].astype(np.uint32), entries.tokens])

    def scan_cost(self, postings: Postings) -> float:
        return math.inf  # no effort is known to make it careful

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course) -> Searcher:
        hasher, (k, _, effort, candidates, explanation) = self.hasher, course
        assert isinstance(hasher, TokenHasher)

        def search(queries: Vectors, skips: Skips, patience: int) -> Results:
            tokens, queries = hasher.query_tokens(queries), typed(queries)
            lists, depth = self._lists(tokens), candidates or math.ceil(effort.reach * k)
            starts, sizes = postings.starts[lists], postings.sizes[lists]
            if 8 * int(sizes.sum()) + depth * queries.size > patience:
                raise WouldBlock
            found = search_votes.run(items, postings.blocks, starts, sizes, tokens, queries, skips, k, depth)
            if explanation:
                explanation.add(hasher.family, tokens.size, *found[1:])
            return found[0]  # type: ignore[no-any-return]

        return search

    @staticmethod
    def _lists(tokens: Words) -> NDArray[np.uint16]:
        return (tokens * np.uint32(0x9E3779B1) >> 16).astype(np.uint16)
