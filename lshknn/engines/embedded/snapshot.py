"""One committed version of a collection, in memory. It never changes, so searches read it without locks."""

import functools
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded import exact
from lshknn.engines.embedded.indexes import NO_SKIPS, PRICES, Course, Index, Searcher, Skips, typed
from lshknn.engines.embedded.kernels.exact import distances_of
from lshknn.engines.embedded.kernels.rerank import METRICS, Items
from lshknn.engines.embedded.kernels.results import Results, ids_of
from lshknn.engines.embedded.ledger import State
from lshknn.engines.embedded.postings import Postings
from lshknn.engines.embedded.rows import Rows
from lshknn.engines.embedded.selection import Bits, Selection, packed
from lshknn.engines.protocol import Ask, Sample, Status, WouldBlock
from lshknn.filters.conditions import Condition
from lshknn.forms import Form, SetRows, Starts, Words
from lshknn.hashing.base import Effort, Indices, chunks
from lshknn.hashing.calibration import Calibration
from lshknn.progress import reporting
from lshknn.threads import CORES, in_parallel, on_all_cores
from lshknn.vectors import Vectors

PATIENCE = 1 << 21  # the 32-bit words that a hurried search may read: about a millisecond's worth
RANGE_DEPTH = 1024  # a query with more hits than this is measured against every item, with no screen


def patience_for(hurried: bool) -> int:
    return PATIENCE if hurried else sys.maxsize


@dataclass(frozen=True)
class Snapshot:
    state: State
    form: Form
    words: Words  # the mapped file, with room for rows to come
    starts: Starts
    rows: Rows
    deaths: int  # dead rows
    index: Index | None = None
    postings: Postings | None = None
    calibration: Calibration | None = None
    has_giants: bool = False
    idle: dict[Ask, list[Searcher]] = field(default_factory=dict, init=False)  # kept for the next such search
    selections: dict[Condition, Selection] = field(default_factory=dict, init=False)  # likewise
    masks: dict[Condition, Bits] = field(default_factory=dict, init=False)  # and those of their parts
    _efforts: dict[object, Effort | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, words: Words, form: Form) -> "Snapshot":
        """Of bare vectors, which have no ids and belong to no store."""
        starts = np.r_[0, form.ends(words)]
        count = len(form.rows(words, starts))
        rows = Rows.empty().extended(np.arange(count), [b""] * count)
        return cls(State(0, count, count, len(words), 0, 0, 0), form, words, starts, rows, 0)

    @functools.cached_property
    def status(self) -> Status:
        hasher = self.index.hasher if self.index else None
        return Status(self.state.rows - self.deaths, self.state.written, hasher, self.calibration, self.has_giants)

    @functools.cached_property
    def vectors(self) -> Vectors | SetRows:
        return self.form.rows(self.words[: self.state.words], self.starts)

    @functools.cached_property
    def items(self) -> Items:
        rows, width = self.rows, 1 if isinstance(self.vectors, SetRows) else self.form.width
        vectors = self.words[: self.state.words].view(np.float32).reshape(-1, width)
        metric = METRICS[self.form.metric]
        return Items(vectors, rows.live, rows.id_text, rows.id_starts, self.starts, metric, all_live=not self.deaths)

    @functools.cached_property
    def everything(self) -> Selection:
        return Selection(self.items, packed(self.rows.alive()))

    @functools.cached_property
    def _scan_cost(self) -> float:
        """Of all the postings."""
        assert self.index and self.postings
        return self.index.scan_cost(self.postings)

    def indexed(self, rows: Indices, is_a_job: bool = False) -> "Snapshot":
        """With entries for these rows added to the postings."""
        if not ((index := self.index) and self.postings and len(rows)):
            return self

        def lay_out(part: Indices) -> tuple[NDArray[np.uint16], Words]:
            return index.lay_out(index.hasher.encode(self.vectors[part]), part)

        parts = [rows[part] for part in chunks(len(rows), max(256, self.form.width), 1 << 20)]
        rounds = [parts[some] for some in chunks(len(parts), 1, 4 * CORES)]  # a job can pause or stop between them
        steps = reporting("hashing", rounds) if is_a_job else rounds
        laid_out = [entries for step in steps for entries in on_all_cores(lay_out, step)]
        return replace(self, postings=self.postings.added(laid_out))

    def rehashed(self, index: Index, order: Indices | None = None) -> "Snapshot":
        bare = replace(self, index=index, postings=index.no_postings(), calibration=None)
        return bare.indexed(np.flatnonzero(self.rows.alive()) if order is None else order, is_a_job=True)

    def carried_to(self, newer: "Snapshot", is_a_job: bool) -> "Snapshot":
        """The items of a later version under this one's index, which hashes only what has been written since."""
        assert self.postings
        postings, serials = self.postings, newer.rows.serials
        if newer.state.epoch != self.state.epoch:  # a compaction has renumbered the rows
            kept = np.isin(self.rows.serials, serials, assume_unique=True)
            postings = postings.renumbered(np.where(kept, np.cumsum(kept) - 1, -1))
        new_rows = np.arange(newer.rows.find([self.state.written])[0], newer.state.rows)
        return replace(newer, index=self.index, postings=postings, calibration=None).indexed(new_rows, is_a_job)

    def effort(self, ask: Ask, selection: Selection | None = None) -> Effort | None:
        """None where the search must be exact, or is faster so, as few items are selected."""
        if (key := ask.kind) not in self._efforts:
            if len(self._efforts) > 1000:
                return self.status.effort(ask)
            self._efforts[key] = self.status.effort(ask)
        if (effort := self._efforts[key]) and selection:
            exact_cost = selection.count * PRICES.per_rerank(self.form.width) / 2  # its rows come in order
            # About the share of the postings that careful searches have been seen to read.
            share = min(1, 0.02 + 0.015 * self.status.items / max(selection.count, 1))
            if exact_cost < self._scan_cost * share:
                return None
        return effort

    def searcher(self, batch: int, ask: Ask, effort: Effort | None, selection: Selection | None) -> Searcher:
        if effort is None:
            return exact.searcher(self.items, selection, ask.k)
        assert self.index and self.postings
        course = Course(ask.k, ask.steering_k, effort, ask.candidates, ask.explanation)
        return self.index.searcher(selection.items if selection else self.items, self.postings, batch, course)

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        """See View.trial."""
        return self.nearest(items.vectors, Ask(k), effort, items.keys, complete=False)[0]

    def nearest(
        self,
        queries: Vectors,
        ask: Ask,
        effort: Effort | None,
        skips: Skips = NO_SKIPS,
        selection: Selection | None = None,
        complete: bool = True,
    ) -> Results:
        """The k nearest selected items of each query, or all there are, by hashing at the given effort, or exactly.

        Unless it must be complete, places that hashing leaves empty stay so, and ids may be missing.
        """
        count, available = len(queries), selection.count if selection else self.status.items
        if (k := min(ask.k, available - bool(len(skips)))) < ask.k:
            ask = ask._replace(k=k)
        if k == 0 or count == 0:
            return np.empty((count, k)), np.empty((count, k), np.int32), []

        def search(part: slice) -> Results:
            return self._nearest(queries[part], ask, effort, skips[part], selection, complete)

        parts, workers = self._shares(count, ask.threads, is_exact=effort is None)
        if len(found := in_parallel(search, parts, workers)) == 1:
            return found[0]
        distances, rows, ids = zip(*found, strict=True)
        return np.concatenate(distances), np.concatenate(rows), functools.reduce(operator.iadd, ids)

    def within(
        self, queries: Vectors, radius: float, selection: Selection | None, threads: int | None
    ) -> Iterator[tuple[Indices, NDArray[np.float64], NDArray[np.int32]]]:
        """The query, distance and row of all pairs in range, exactly, some at a time."""

        def search(part: slice) -> Results:
            return exact.nearest(self.items, selection, queries[part], NO_SKIPS, RANGE_DEPTH, radius)

        parts, workers = self._shares(len(queries), threads, is_exact=True)
        for group in (parts[start : start + workers] for start in range(0, len(parts) * bool(len(queries)), workers)):
            for part, (distances, rows, _) in zip(group, in_parallel(search, group, workers), strict=True):
                is_full = distances[:, -1] <= radius
                owners, places = np.nonzero((distances <= radius) & ~is_full[:, None])
                yield part.start + owners, distances[owners, places], rows[owners, places]
                for i in part.start + np.flatnonzero(is_full):
                    chosen = (selection or self.everything).rows
                    found = distances_of.run(self.items, chosen, typed(queries[i : i + 1]))
                    yield np.full((is_in := found <= radius).sum(), i), found[is_in], chosen[is_in]

    def _shares(self, queries: int, threads: int | None, is_exact: bool) -> tuple[list[slice], int]:
        """The queries of each call of a kernel, and how many threads are worth starting."""
        workers = max(1, min(threads or CORES, CORES, queries // (4 if is_exact else 16)))
        most = exact.BATCH if is_exact and self.form.is_dense else 512
        return chunks(queries, 1, min(most, -(-queries // workers))), workers

    def _nearest(
        self,
        queries: Vectors,
        ask: Ask,
        effort: Effort | None,
        skips: Skips,
        selection: Selection | None,
        complete: bool,
    ) -> Results:
        if effort is None:
            return self._exactly(queries, ask, skips, selection)
        searcher = self.searcher(len(queries), ask, effort, selection)
        distances, rows, ids = searcher(queries, skips, patience_for(ask.hurried))
        if complete and not ids:  # hashing left some queries short of k hits
            short = np.flatnonzero(distances[:, -1] == np.inf)
            distances[short], rows[short], _ = self._exactly(queries[short], ask, skips[short[: len(skips)]], selection)
            ids = ids_of.run(self.items, rows)
        return distances, rows, ids

    def _exactly(self, queries: Vectors, ask: Ask, skips: Skips, selection: Selection | None) -> Results:
        if ask.hurried:  # only ever one query, which is as good a guess as any at the length of a set
            rows, length = selection.count if selection else self.state.rows, len(queries[0])
            if rows * (max(length, self.state.words // self.state.rows) + 32 * self.form.is_dense) > PATIENCE:
                raise WouldBlock
        if ask.explanation:
            measured = selection.count if selection else self.status.items
            ask.explanation.add("exact", 0, measured, measured)
        return exact.nearest(self.items, selection, queries, skips, ask.k)
