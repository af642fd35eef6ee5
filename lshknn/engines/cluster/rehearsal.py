"""The cluster's search, played on a local copy of the vectors by the embedded engine's kernels.

A calibration tries about 100,000 searches, and 2,000 exact ones. In the cluster they would take many minutes, and
take them from the shop's own searches.
"""

import mmap
import tempfile
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.cluster import reads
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
from lshknn.hashing.base import Effort, Indices
from lshknn.values import now


class Copy(NamedTuple):
    """All vectors of a collection, in a temporary file that has no name."""

    time: int  # every item stored by then is here
    snapshot: Snapshot
    stored: NDArray[np.int64]  # when each was
    by_lot: Indices  # the rows in an order that is random, yet the same however the cluster has arranged them

    @classmethod
    def of(cls, state: State) -> Self:
        time, numbers = now(), [np.empty((0, 2), np.int64)]
        refresh(state)
        try:
            with tempfile.TemporaryFile() as file:
                for hits in reads.pages(state, {"match_all": {}}, ["vector", "stored", "lot"], step="reading"):
                    file.writelines(decoded(hit["fields"]["vector"][0]) for hit in hits)
                    numbers.append(np.array([hit["fields"]["stored"] + hit["fields"]["lot"] for hit in hits]))
                file.flush()
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
        except OSError as error:
            raise Unavailable(f"a fit copies the vectors to {tempfile.gettempdir()}, which failed: {error}") from None
        stored, lots = np.concatenate(numbers).T
        return cls(time, Snapshot.of(np.frombuffer(data, np.uint32), state.settings.form), stored, lots.argsort())

    def sample(self, size: int, after: int, seed: int) -> Sample:
        rows = self.by_lot[self.stored[self.by_lot] > after]
        rows = np.random.default_rng(seed).choice(rows, min(size, len(rows)), replace=False)
        return Sample(rows.astype(np.int32), self.snapshot.vectors[rows])

    def indexed(self, finder: Finder) -> Snapshot:
        index: Index = _FixedEffort(finder) if isinstance(finder, SketchFinder) else index_for(finder.hasher)
        return self.snapshot.rehashed(index, self.by_lot)


class _FixedEffort(SketchIndex):
    def __init__(self, finder: SketchFinder) -> None:
        super().__init__(finder.hasher)
        self._finder = finder

    def searcher(self, items: Items, postings: Postings, batch: int, course: Course, probes: int = 0) -> Searcher:
        window, probes = self._finder.window(course.effort, course.k), self._finder.probes(course.effort)
        return super().searcher(items, postings, batch, course._replace(effort=Effort(0, 0), candidates=window), probes)
