"""One collection on disk: the order in which a write touches its files, and how reads stay consistent with them."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lshknn import metadata as meta
from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.catch_up import catch_up
from lshknn.engines.embedded.files import DROPPED, VERSION, Signal, VectorFile
from lshknn.engines.embedded.indexes import NO_SKIPS, Skips
from lshknn.engines.embedded.ledger import METADATA_AT_ONCE, SCHEMA, Ledger, Record, State, metadata_query
from lshknn.engines.embedded.rows import split_ids
from lshknn.engines.embedded.snapshot import Snapshot, patience_for
from lshknn.engines.embedded.sqlite import SqliteFile
from lshknn.engines.protocol import Ask, Found, Sample, Shortcut, Status, WouldBlock
from lshknn.errors import NotFound, Unavailable
from lshknn.hashing.base import Effort, Hasher, chunks
from lshknn.hashing.calibration import Calibration
from lshknn.metadata import Metadata
from lshknn.values import Hits, Item, Settings
from lshknn.vectors import Floats

HURRIED_METADATA_BYTES = 1 << 18
_1970 = datetime(1970, 1, 1, tzinfo=UTC)
log = logging.getLogger("lshknn")


@dataclass
class _Commit:
    """A write in progress. `state` is what it will commit."""

    ledger: Ledger
    state: State


class EmbeddedTable:
    def __init__(self, folder: Path, settings: Settings, *, timeout: float, read_only: bool) -> None:
        self.folder, self.settings, self._timeout = folder, settings, timeout
        self.signal = Signal(folder, read_only=read_only).words
        self._file = SqliteFile(folder / "ledger.sqlite", timeout=timeout, read_only=read_only)
        self._snapshot: Snapshot | None = None
        self._catching_up, self._writing = threading.Lock(), threading.Lock()
        self._unsaved = 0  # rows that this process has written since it last saved a checkpoint

    @staticmethod
    def create(folder: Path, settings: Settings) -> None:
        folder.mkdir()
        file = SqliteFile(folder / "ledger.sqlite", timeout=0, read_only=False, create=True)
        with contextlib.closing(file), file.transaction(begin=None) as db:
            db.executescript(SCHEMA)
        Signal(folder, read_only=False).words[VERSION] = 0
        VectorFile(folder, 0, settings.dim).create([])

    def close(self) -> None:
        self._file.close()
        self._snapshot = None

    # Reads

    def search(self, queries: Floats, ask: Ask) -> Found:
        if not ask.metadata:
            return self._search(self._current(ask.hurried), None, queries, ask)
        with self._read(ask.hurried) as (snapshot, ledger):
            return self._search(snapshot, ledger, queries, ask)

    def search_near(self, id: str, ask: Ask) -> Found | None:
        with self._read(ask.hurried) as (snapshot, ledger):
            if (serial := ledger.serial(id)) is None:
                return None
            rows = snapshot.rows.find([serial])
            return self._search(snapshot, ledger, snapshot.vectors[rows], ask, rows.astype(np.int32))

    def shortcut(self, ask: Ask) -> Shortcut:
        signal, shape, patience = self.signal, (self.settings.dim,), patience_for(ask.hurried)

        def search(vector: Floats) -> Hits | None:
            snapshot = self._snapshot
            if not snapshot or snapshot.state.version != signal[VERSION] or signal[DROPPED]:
                return None
            if vector.shape != shape or vector.strides != (4,):
                return None
            try:
                idle = snapshot.idle[ask]
                searcher = idle.pop()
            except LookupError:
                effort = snapshot.effort(ask.candidates or ask.k, ask.recall)
                if not (effort and snapshot.index and snapshot.index.checks_queries):
                    return None
                if len(snapshot.idle) > 100 or ask.k > min(METADATA_AT_ONCE, snapshot.status.items):
                    return None
                idle, searcher = snapshot.idle.setdefault(ask, []), snapshot.searcher(1, ask.k, effort, ask.candidates)
            distances, rows, text = searcher(vector[None], NO_SKIPS, patience)
            idle.append(searcher)
            if not (ids := split_ids(text)):
                return None
            if not ask.metadata:
                return Hits(ids, distances.tolist()[0])
            texts = self._file.row(metadata_query(len(ids)), snapshot.rows.serials.take(rows).tolist()[0])
            if not texts or snapshot.state.version != signal[VERSION]:
                return None  # a write may have come between the two reads
            return Hits(ids, distances.tolist()[0], _parsed(texts, ask))

        return search

    def get(self, ids: Sequence[str]) -> list[Item]:
        with self._read() as (snapshot, ledger):
            records = ledger.records(ids)
        return _items(snapshot, [records[id] for id in ids if id in records])

    def scan(self, after: str | None, limit: int) -> list[Item]:
        with self._read() as (snapshot, ledger):
            return _items(snapshot, ledger.page(after or "", limit))

    def view(self) -> "EmbeddedView":
        return EmbeddedView(self, self._current())

    def _search(
        self, snapshot: Snapshot, ledger: Ledger | None, queries: Floats, ask: Ask, skips: Skips = NO_SKIPS
    ) -> Found:
        distances, rows, text = snapshot.nearest(
            queries, ask, snapshot.effort(ask.candidates or ask.k, ask.recall), skips
        )
        metadata = None
        if ledger and ask.metadata:
            serials = snapshot.rows.serials[rows.ravel()].tolist()
            metadata = _parsed(ledger.metadata(serials), ask)
        return Found(distances, split_ids(text), metadata, snapshot.vectors[rows.ravel()] if ask.vectors else None)

    def _current(self, hurried: bool = False) -> Snapshot:
        snapshot = self._snapshot
        if snapshot and snapshot.state.version == self.signal[VERSION]:
            return snapshot
        with self._read(hurried) as (snapshot, _):
            return snapshot

    @contextlib.contextmanager
    def _read(self, hurried: bool = False) -> Iterator[tuple[Snapshot, Ledger]]:
        """A transaction, and the snapshot of the very version that it sees."""
        while True:
            with self._transaction("BEGIN") as ledger:
                version, snapshot = ledger.state().version, self._snapshot
                if not snapshot or snapshot.state.version != version:
                    if hurried:
                        raise WouldBlock
                    snapshot = self._advance(ledger)
                if snapshot:
                    yield snapshot, ledger
                    return

    def _advance(self, ledger: Ledger) -> Snapshot | None:
        """Catch up with a transaction. None if that is itself too old: begin another."""
        with self._catching_up:
            state = ledger.state()
            if self._snapshot and self._snapshot.state.version > state.version:
                return None
            try:
                self._snapshot = catch_up(self._snapshot, ledger, self.folder, self.settings)
            except FileNotFoundError:
                with self._transaction("BEGIN") as newer:
                    if newer.state().epoch == state.epoch:
                        raise
                return None  # a compaction has just replaced the vector file
            return self._snapshot

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Ledger]:
        try:
            with self._file.transaction(begin) as db:
                yield Ledger(db)
        except Unavailable:
            if self.signal[DROPPED]:
                raise NotFound("the collection has just been dropped") from None
            raise

    # Writes

    def upsert(self, ids: Sequence[str], vectors: Floats, metadata: Sequence[Metadata | None] | None) -> None:
        texts = [meta.dumps(entry) for entry in metadata] if metadata else [None] * len(ids)
        with self._commit() as commit:
            state = commit.state
            VectorFile(self.folder, state.epoch, self.settings.dim).append(state.rows, vectors)
            commit.ledger.upsert(state.written, ids, texts)
            commit.state = state._replace(written=state.written + len(ids), rows=state.rows + len(ids))
        self._unsaved += len(ids)
        self._tidy()

    def update(self, ids: Sequence[str], patches: Sequence[Metadata]) -> list[str]:
        with self._commit() as commit:
            texts = {id: record.metadata for id, record in commit.ledger.records(ids).items()}
            for id, patch in zip(ids, patches, strict=True):
                if id in texts:
                    texts[id] = meta.dumps(meta.checked(meta.merged(meta.loads([texts[id]])[0], patch), id))
            commit.ledger.set_metadata(texts)
        self._tidy()
        return [id for id in ids if id not in texts]

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._commit() as commit:
            missing = commit.ledger.delete(ids)
        self._tidy()
        return missing

    def publish(self, snapshot: Snapshot, rehashed: bool, calibration: Calibration) -> None:
        with self._commit() as commit:
            state = commit.state
            if rehashed and snapshot.index:
                commit.ledger.set_blob("hasher", snapshot.index.hasher.model_dump_json().encode())
                state = state._replace(generation=state.version)
                # Every process, this one too, switches over by loading the checkpoint, and hashes nothing again.
                checkpoint.save(self.folder, replace(snapshot, state=snapshot.state._replace(generation=state.version)))
            elif state.generation != snapshot.state.generation:
                return  # measured on a hasher that has since been replaced
            commit.ledger.set_blob("calibration", calibration.model_dump_json().encode())
            commit.state = state._replace(tuned=state.version)
        self._tidy(sweep=rehashed)

    @contextlib.contextmanager
    def _commit(self) -> Iterator[_Commit]:
        # SQLite makes writers poll for their turn. The lock lets those of one process queue instead.
        if not self._writing.acquire(timeout=self._timeout):
            raise Unavailable(f"another write held {self.folder} for more than {self._timeout:g} seconds")
        try:
            with self._transaction("BEGIN IMMEDIATE") as ledger:
                state = ledger.state()
                commit = _Commit(ledger, state._replace(version=state.version + 1))
                yield commit
                ledger.set_state(commit.state)
                self.signal[VERSION] = commit.state.version
        finally:
            self._writing.release()

    # Upkeep

    def _tidy(self, sweep: bool = False) -> None:
        """After a commit. The write has succeeded whatever happens here, and the next one tries again."""
        try:
            snapshot = self._current()
            if _worth_compacting(snapshot):
                self._compact()
                sweep = True
            elif self._unsaved > min(max(5_000, snapshot.state.rows // 10), 50_000):
                self._unsaved = 0
                checkpoint.save(self.folder, snapshot)
                sweep = True
            if sweep:
                self._sweep()
        except Unavailable as error:
            log.warning("upkeep after a write failed: %s", error)

    def _compact(self) -> None:
        """Copy the live vectors to a new file, and switch to it in a commit. Readers keep the old one mapped."""
        with self._commit() as commit:
            old = self._advance(commit.ledger)
            if not old or not _worth_compacting(old):
                return
            alive = old.rows.alive()
            kept, rows, dim = np.flatnonzero(alive), old.rows.compacted(), self.settings.dim
            commit.state = state = commit.state._replace(rows=len(kept), epoch=commit.state.version)
            VectorFile(self.folder, state.epoch, dim).create(old.vectors[kept[part]] for part in chunks(len(kept), dim))
            commit.ledger.set_blob("kept", rows.serials.astype("<i8").tobytes())
            commit.ledger.forget_deaths()
            postings = old.postings and old.postings.renumbered(np.where(alive, np.cumsum(alive) - 1, -1))
            checkpoint.save(self.folder, replace(old, state=state, rows=rows, deaths=0, postings=postings))
        self._current()

    def _sweep(self) -> None:
        """Remove the files that no new reader needs, a crashed writer's too, and empty SQLite's log."""
        with self._transaction("BEGIN IMMEDIATE") as ledger:
            state = ledger.state()
            needed = {VectorFile(self.folder, state.epoch, 0).path, checkpoint.path_of(self.folder, state)}
            for path in {*self.folder.glob("vectors-*"), *self.folder.glob("checkpoint-*")} - needed:
                with contextlib.suppress(OSError):
                    path.unlink()
        file = SqliteFile(self._file.path, timeout=0.1, read_only=False)  # do not wait long for readers
        with contextlib.closing(file), file.transaction(begin=None) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@dataclass(frozen=True)
class EmbeddedView:
    table: EmbeddedTable
    snapshot: Snapshot
    is_rehashed: bool = False

    @property
    def status(self) -> Status:
        return self.snapshot.status

    def sample(self, size: int) -> Sample:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.snapshot.rows.alive()))[:size]
        return Sample(rows.astype(np.int32), self.snapshot.vectors[rows])

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        return self.snapshot.nearest(items.vectors, Ask(k), effort, items.keys)[0]

    def rehashed(self, hasher: Hasher) -> "EmbeddedView":
        return EmbeddedView(self.table, self.snapshot.rehashed(hasher), True)

    def publish(self, calibration: Calibration) -> None:
        self.table.publish(self.snapshot, self.is_rehashed, calibration)


def _worth_compacting(snapshot: Snapshot) -> bool:
    return snapshot.deaths > max(256, snapshot.status.items // 2)


def _parsed(texts: Sequence[bytes | None], ask: Ask) -> list[Metadata]:
    if ask.hurried and sum(map(len, filter(None, texts))) > HURRIED_METADATA_BYTES:
        raise WouldBlock
    return meta.loads(texts)


def _items(snapshot: Snapshot, records: list[Record]) -> list[Item]:
    vectors = snapshot.vectors[snapshot.rows.find([record.serial for record in records])]
    metadata = meta.loads([record.metadata for record in records])
    return [
        Item(
            record.id,
            vector,
            entry,
            *(_1970 + timedelta(microseconds=time) for time in (record.created, record.updated)),
        )
        for record, vector, entry in zip(records, vectors, metadata, strict=True)
    ]
