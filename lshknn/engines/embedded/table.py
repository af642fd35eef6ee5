"""The reads and writes of one collection."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from lshknn import metadata as meta
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import NO_SKIPS, Skips
from lshknn.engines.embedded.ledger import Ledger, Record
from lshknn.engines.embedded.rows import split_ids
from lshknn.engines.embedded.shortcut import shortcut
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.upkeep import tidy
from lshknn.engines.embedded.view import EmbeddedView
from lshknn.engines.protocol import Ask, Found, Shortcut
from lshknn.errors import InvalidInput
from lshknn.metadata import Metadata
from lshknn.values import Item, moment
from lshknn.vectors import Floats


class EmbeddedTable:
    index = None

    def __init__(self, folder: Folder) -> None:
        self.folder, self.settings = folder, folder.settings

    def search(self, queries: Floats, ask: Ask) -> Found:
        if not ask.metadata:
            return _search(self.folder.current(ask.hurried), None, queries, ask, NO_SKIPS)
        with self.folder.read(ask.hurried) as (snapshot, ledger):
            return _search(snapshot, ledger, queries, ask, NO_SKIPS)

    def search_near(self, id: str, ask: Ask) -> Found | None:
        with self.folder.read(ask.hurried) as (snapshot, ledger):
            if (serial := ledger.serial(id)) is None:
                return None
            rows = snapshot.rows.find([serial])
            return _search(snapshot, ledger, snapshot.vectors[rows], ask, rows.astype(np.int32))

    def shortcut(self, ask: Ask) -> Shortcut:
        return shortcut(self.folder, ask)

    def request(self, query: Floats, ask: Ask) -> NoReturn:
        raise InvalidInput("es_query is for a collection in a cluster, and this one is in a folder")

    def get(self, ids: Sequence[str]) -> list[Item]:
        with self.folder.read() as (snapshot, ledger):
            return _items(snapshot, ledger.records(ids))

    def scan(self, after: str | None, limit: int) -> list[Item]:
        with self.folder.read() as (snapshot, ledger):
            return _items(snapshot, ledger.page(after or "", limit))

    def view(self) -> EmbeddedView:
        return EmbeddedView(self.folder, self.folder.current())

    def upsert(
        self, ids: Sequence[str], vectors: Floats, metadata: Sequence[Metadata | None] | None, wait: bool
    ) -> None:
        texts = [meta.dumps(entry) for entry in metadata] if metadata else [None] * len(ids)
        with self.folder.commit() as commit:
            state = commit.state
            VectorFile(self.folder.path, state.epoch, self.settings.dim).append(state.rows, vectors)
            commit.ledger.upsert(state.written, ids, texts)
            commit.state = state._replace(written=state.written + len(ids), rows=state.rows + len(ids))
        tidy(self.folder)

    def update(self, ids: Sequence[str], patches: Sequence[Metadata], wait: bool) -> list[str]:
        with self.folder.commit() as commit:
            texts = {record.id: record.metadata for record in commit.ledger.records(list(set(ids)))}
            commit.ledger.set_metadata(meta.patched(texts, ids, patches))
        tidy(self.folder)
        return [id for id in ids if id not in texts]

    def delete(self, ids: Sequence[str], wait: bool) -> list[str]:
        with self.folder.commit() as commit:
            missing = commit.ledger.delete(ids)
        tidy(self.folder)
        return missing


def _search(snapshot: Snapshot, ledger: Ledger | None, queries: Floats, ask: Ask, skips: Skips) -> Found:
    distances, rows, text = snapshot.nearest(queries, ask, snapshot.effort(ask), skips)
    metadata = None
    if ledger and ask.metadata:
        metadata = meta.loads(ledger.metadata(snapshot.rows.serials[rows.ravel()].tolist(), ask.hurried))
    return Found(distances, split_ids(text), metadata, snapshot.vectors[rows.ravel()] if ask.vectors else None)


def _items(snapshot: Snapshot, records: list[Record]) -> list[Item]:
    vectors = snapshot.vectors[snapshot.rows.find([record.serial for record in records])]
    metadata = meta.loads([record.metadata for record in records])
    return [
        Item(id, vector, entry, moment(created), moment(updated))
        for (_, id, _, created, updated), vector, entry in zip(records, vectors, metadata, strict=True)
    ]
