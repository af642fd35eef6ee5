"""A collection as fitting and calibration see it, and the steps that make their result live."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.cluster import refit
from lshknn.engines.cluster.finders import PRICES, Finder, finder_for
from lshknn.engines.cluster.state import State, Survey
from lshknn.engines.protocol import Sample, Status
from lshknn.hashing.base import Effort, Hasher, Step
from lshknn.hashing.calibration import Calibration

if TYPE_CHECKING:
    from lshknn.engines.cluster.rehearsal import Copy
    from lshknn.engines.embedded.snapshot import Snapshot


class ClusterView:
    """Its status costs two small requests. Anything more first copies the vectors to this machine."""

    prices = PRICES

    def __init__(self, state: State, survey: Survey, new: Finder | None = None) -> None:
        self._state, self._survey, self._new, self._finder = state, survey, new, new or survey.finder
        self.status: Status = survey.status

    def sample(self, size: int, new: bool = False) -> Sample:
        return self._copy.sample(size, self._survey.entry.measured if new else 0, self.status.written)

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        return self._rehearsal.trial(items, k, effort)

    def next_efforts(self, effort: Effort | None, recall: float, k: int) -> dict[str, Step]:
        assert self._finder
        return self._finder.next_efforts(effort, recall, k, self.status.items)

    def rehashed(self, hasher: Hasher) -> "ClusterView":
        view = ClusterView(self._state, self._survey, finder_for(hasher, 0))
        view._copy = self._copy
        view.status = self.status._replace(items=len(self._copy.vectors), hasher=hasher, calibration=None)
        return view

    def publish(self, calibration: Calibration) -> None:
        tuning = {"calibration": calibration, "measured": self._copy.time}
        if self._new:
            refit.switch(self._state, self._new.hasher, tuning)
        else:
            refit.retune(self._state, self._survey.entry.live, tuning)
        self._state.survey()

    @functools.cached_property
    def _copy(self) -> "Copy":
        from lshknn.engines.cluster.rehearsal import Copy  # it needs numba, which is slow to import

        return Copy.of(self._state)

    @functools.cached_property
    def _rehearsal(self) -> "Snapshot":
        assert self._finder
        return self._copy.indexed(self._finder)
