"""The cluster's search, played on a local copy of the vectors by the embedded engine's kernels.

A calibration tries about 100,000 searches, and 2,000 exact ones. In the cluster they would take many minutes, and
take them from the shop's own searches.
"""

import mmap
import tempfile
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.cluster import reads
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import Finder, SketchFinder
from lshknn.engines.cluster.layout import decoded
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.writes import refresh
from lshknn.engines.embedded.indexes import Course, Index, Searcher, SketchIndex, index_for
from lshknn.engines.embedded.kernels.rerank import Items
from lshknn.engines.embedded.postings import Postings
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.protocol import Sample
from lshknn.errors import Unavailable
from lshknn.forms import Words
from lshknn.hashing.base import Effort, Indices
from lshknn.values import now


class Copy(NamedTuple):
    """All vectors of a collection, in a temporary file that has no name."""

    time: int  # every item stored by then is here
    snapshot: Snapshot
    stored: NDArray[np.int64]  # when each was
    by_lot: Indices  # the rows in an order that is random, yet the same however the cluster has arranged them
    hashed: tuple[Finder, Postings] | None  # the live model's entries, if every document had them

    @classmethod
    def of(cls, state: State, finder: Finder | None) -> Self:
        time, numbers = now(), [np.empty((0, 2), np.int64)]
        entries = _Entries(finder) if isinstance(finder, SketchFinder) else None
        fields = ["vector", "stored", "lot", *(entries.fields if entries else ())]
        refresh(state)
        try:
            with tempfile.TemporaryFile() as file:
                for hits in reads.pages(state, {"match_all": {}}, fields, step="reading"):
                    documents = [hit["fields"] for hit in hits]
                    file.write(b"".join([decoded(document["vector"][0]) for document in documents]))
                    numbers.append(np.array([document["stored"] + document["lot"] for document in documents]))
                    if entries and not entries.add(documents):
                        entries = None
                file.flush()
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
        except OSError as error:
            raise Unavailable(f"a fit copies the vectors to {tempfile.gettempdir()}, which failed: {error}") from None
        stored, lots = np.concatenate(numbers).T
        snapshot = Snapshot.of(np.frombuffer(data, np.uint32), state.settings.form)
        return cls(time, snapshot, stored, lots.argsort(), entries.finished() if entries else None)

    def sample(self, size: int, after: int, seed: int) -> Sample:
        rows = self.by_lot[self.stored[self.by_lot] > after]
        rows = np.random.default_rng(seed).choice(rows, min(size, len(rows)), replace=False)
        return Sample(rows.astype(np.int32), self.snapshot.vectors[rows])

    def indexed(self, finder: Finder) -> Snapshot:
        index: Index = _FixedEffort(finder) if isinstance(finder, SketchFinder) else index_for(finder.hasher)
        if self.hashed and self.hashed[0] is finder:
            return replace(self.snapshot, index=index, postings=self.hashed[1])
        return self.snapshot.rehashed(index, self.by_lot)


class _Entries:
    """Collects the entries that documents hold, for the rows of a copy."""

    def __init__(self, finder: SketchFinder) -> None:
        self.fields = f"sketch{finder.slot}", f"generation{finder.slot}"
        self._finder, self._index, self._rows = finder, _FixedEffort(finder), 0
        self._parts: list[tuple[NDArray[np.uint16], Words]] = []

    def add(self, documents: list[Json]) -> bool:
        """False if one is a stray."""
        sketch, generation = self.fields
        if any(document[generation][0] != self._finder.generation for document in documents):
            return False
        entries = self._finder.entries([decoded(document[sketch][0]) for document in documents])
        self._parts.append(self._index.lay_out(entries, self._rows + np.arange(len(documents))))
        self._rows += len(documents)
        return True

    def finished(self) -> tuple[Finder, Postings]:
        return self._finder, self._index.no_postings().added(self._parts)


class _FixedEffort(SketchIndex):
    def __init__(self, finder: SketchFinder) -> None:
        super().__init__(finder.hasher)
        self._finder = finder

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course, probes: int = 0) -> Searcher:
        window, probes = self._finder.window(course.effort, course.k), self._finder.probes(course.effort)
        return super().searcher(items, postings, batch, course._replace(effort=Effort(0, 0), candidates=window), probes)
