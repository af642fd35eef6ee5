"""A collection as fitting and calibration see it, and the steps that make their result live."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.cluster import refit
from lshknn.engines.cluster.catalogue import Generation
from lshknn.engines.cluster.finders import PRICES, finder_for
from lshknn.engines.cluster.layout import decoded
from lshknn.engines.cluster.state import State, Survey
from lshknn.engines.protocol import Sample, Status
from lshknn.hashing.base import Effort, Hasher, Step, lengths
from lshknn.hashing.calibration import Calibration
from lshknn.vectors import Floats, Vectors, bytes_to_base64

if TYPE_CHECKING:
    from lshknn.engines.cluster.rehearsal import Copy
    from lshknn.engines.embedded.snapshot import Snapshot


class ClusterView:
    """Its status costs two small requests. Anything more first copies the vectors to this machine."""

    prices = PRICES

    def __init__(self, state: State, survey: Survey) -> None:
        self._state, self._survey, self._finder = state, survey, survey.finder
        self.status: Status = survey.status
        self._is_rehashed = False
        self._new_queries: Vectors | None = None
        self._copied: Copy | None = None
        self._rehearsal: Snapshot | None = None

    def sample(self, size: int, new: bool = False) -> Sample:
        return self._copy().sample(size, self._survey.entry.measured if new else 0, self.status.written)

    def lengths(self) -> Floats:
        return lengths(self._copy().snapshot.items.vectors)

    def queries(self) -> Vectors | None:
        entry = self._survey.entry
        if self._is_rehashed or not (entry.calibration and entry.calibration.queries):
            return self._new_queries
        generation = self._state.catalogue.generation(entry, entry.live)
        text = generation and generation.queries
        return self._state.settings.form.from_bytes(decoded(text)) if text else None

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        assert self._finder
        self._rehearsal = self._rehearsal or self._copy().indexed(self._finder)
        return self._rehearsal.trial(items, k, effort)

    def next_efforts(self, effort: Effort | None, recall: float, k: int) -> dict[str, Step]:
        assert self._finder
        return self._finder.next_efforts(effort, recall, k, self.status.items)

    def rehashed(self, hasher: Hasher, queries: Vectors | None) -> "ClusterView":
        view, copy = ClusterView(self._state, self._survey), self._copy()
        view._finder, view._is_rehashed, view._new_queries, view._copied = finder_for(hasher, 0), True, queries, copy
        view.status = self.status._replace(items=len(copy.stored), hasher=hasher, calibration=None)
        return view

    def publish(self, calibration: Calibration, overrules: bool) -> None:
        live, measured, self._rehearsal = self._survey.entry.live, self._copy().time, None
        if self._is_rehashed and self.status.hasher:
            queries = self._new_queries
            text = None if queries is None else bytes_to_base64(self._state.settings.form.flat(queries))
            new = Generation(hasher=self.status.hasher, queries=text, calibration=calibration, measured=measured)
            refit.switch(self._state, new, None if overrules else live)
        else:
            refit.retune(self._state, live, calibration, measured)
        self._state.survey()

    def _copy(self) -> "Copy":
        from lshknn.engines.cluster.rehearsal import Copy  # it needs numba, which is slow to import

        self._copied = self._copied or Copy.of(self._state, self._finder)
        return self._copied
