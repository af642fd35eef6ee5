"""A snapshot as fitting and calibration see it, and the commit that makes their result live."""

import secrets
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded import upkeep
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import PRICES
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.protocol import Sample, Status
from lshknn.hashing.base import Effort, Hasher, Step
from lshknn.hashing.calibration import Calibration


@dataclass(frozen=True)
class EmbeddedView:
    folder: Folder
    snapshot: Snapshot
    new_hasher: Hasher | None = None
    prices = PRICES

    @property
    def status(self) -> Status:
        return self.snapshot.status

    def sample(self, size: int, new: bool = False) -> Sample:
        calibration = self.status.calibration
        first = self.snapshot.rows.find([calibration.written if new and calibration else 0])[0]
        live = first + np.flatnonzero(self.snapshot.rows.alive()[first:])
        rows = np.random.default_rng(self.status.written).choice(live, min(size, len(live)), replace=False)
        return Sample(rows.astype(np.int32), self.snapshot.vectors[rows])

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        return self.snapshot.trial(items, k, effort)

    def next_efforts(self, effort: Effort | None, recall: float, k: int) -> dict[str, Step]:
        assert self.status.hasher
        return self.status.hasher.next_efforts(effort, recall, k, self.status.items)

    def rehashed(self, hasher: Hasher) -> "EmbeddedView":
        return EmbeddedView(self.folder, self.folder.current().rehashed(hasher), hasher)

    def publish(self, calibration: Calibration) -> None:
        snapshot, hasher = self.snapshot, self.new_hasher
        if hasher and (current := self.folder.current()).state.epoch != snapshot.state.epoch:
            snapshot = current.rehashed(hasher)  # a compaction has renumbered the rows meanwhile
        with self.folder.commit() as commit:
            state = commit.state
            if hasher:
                commit.ledger.set_blob("hasher", hasher.model_dump_json().encode())
                # Random, so that the checkpoint of a fit that never committed cannot pass for that of the next.
                state = state._replace(generation=1 + secrets.randbits(62))
                # Every process, this one too, switches over by loading the checkpoint, and hashes nothing again.
                saved = replace(snapshot, state=snapshot.state._replace(generation=state.generation))
                upkeep.save_checkpoint(self.folder, saved)
            elif state.generation != snapshot.state.generation:
                return  # measured on a hasher that has since been replaced
            commit.ledger.set_blob("calibration", calibration.model_dump_json().encode())
            commit.state = state._replace(tuned=state.version)
        upkeep.tidy(self.folder, sweep=hasher is not None)
