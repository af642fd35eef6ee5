"""A snapshot as fitting and calibration see it, and the commit that makes their result live."""

import secrets
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded import upkeep
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import PRICES, index_for
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.protocol import Sample, Status
from lshknn.hashing.base import Effort, Hasher, Step, lengths
from lshknn.hashing.calibration import Calibration
from lshknn.vectors import Floats, Vectors


@dataclass(frozen=True)
class EmbeddedView:
    folder: Folder
    snapshot: Snapshot
    new_hasher: Hasher | None = None
    new_queries: Vectors | None = None
    prices = PRICES

    @property
    def status(self) -> Status:
        return self.snapshot.status

    def sample(self, size: int, new: bool = False) -> Sample:
        self.folder.current().refuse_damage(but_the_model=True)
        calibration = self.status.calibration
        first = self.snapshot.rows.find([calibration.checked.written if new and calibration else 0])[0]
        live = first + np.flatnonzero(self.snapshot.rows.alive()[first:])
        rows = np.random.default_rng(self.status.written).choice(live, min(size, len(live)), replace=False)
        return Sample(rows.astype(np.int32), self.snapshot.vectors[rows])

    def lengths(self) -> Floats:
        return lengths(self.snapshot.items.vectors)[self.snapshot.rows.alive()]

    def queries(self) -> Vectors | None:
        if self.new_hasher:
            return self.new_queries
        with self.folder.transaction("BEGIN") as ledger:
            data = ledger.blob("queries")
        return self.snapshot.form.from_bytes(data) if data else None

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        return self.snapshot.trial(items, k, effort)

    def next_efforts(self, effort: Effort | None, recall: float, k: int) -> dict[str, Step]:
        assert self.status.hasher
        return self.status.hasher.next_efforts(effort, recall, k, self.status.items, PRICES)

    def rehashed(self, hasher: Hasher, queries: Vectors | None) -> "EmbeddedView":
        (now := self.folder.current()).refuse_damage(but_the_model=True)
        now = replace(now, state=now.state._replace(generation=self.snapshot.state.generation))
        return EmbeddedView(self.folder, now.rehashed(index_for(hasher)), hasher, queries)

    def publish(self, calibration: Calibration, overrules: bool) -> None:
        snapshot, hasher, queries = self.snapshot, self.new_hasher, self.new_queries
        if hasher:  # most of the catching up is done before writers have to wait
            snapshot = snapshot.carried_to(self.folder.current(), is_a_job=True)
            document = hasher.model_dump_json().encode()
        self._verify()
        with self.folder.commit() as commit:
            state = commit.state
            if state.generation != self.snapshot.state.generation and not overrules:
                return
            if hasher:
                snapshot = snapshot.carried_to(self.folder.as_of(commit), is_a_job=False)
                commit.ledger.set_blob("hasher", document)
                commit.ledger.set_blob("queries", b"" if queries is None else snapshot.form.flat(queries).tobytes())
                # Random, so that the checkpoint of a fit that never committed cannot pass for that of the next.
                state = state._replace(generation=1 + secrets.randbits(62))
                # Every process, this one too, switches over by loading the checkpoint, and hashes nothing again.
                saved = replace(snapshot, state=snapshot.state._replace(generation=state.generation))
                self.folder.save_checkpoint(saved)
            commit.ledger.set_blob("calibration", calibration.model_dump_json().encode())
            commit.state = state._replace(tuned=state.version)
        upkeep.tidy(self.folder, sweep=hasher is not None)

    def _verify(self) -> None:
        """Nothing that was learnt or hashed from damaged vectors may be stored."""
        self.folder.current().refuse_damage(but_the_model=True)
        with self.folder.spreading_damage(), self.folder.read() as (snapshot, ledger):
            snapshot.verify_vectors(ledger)
