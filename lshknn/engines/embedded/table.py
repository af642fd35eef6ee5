"""The reads and writes of one collection."""

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NoReturn
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from lshknn import metadata as meta
from lshknn.engines.embedded import upkeep
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.damage import MEND, Damaged, Finding
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.folder import Commit, Folder
from lshknn.engines.embedded.indexes import NO_SKIPS, Skips, typed
from lshknn.engines.embedded.kernels.exact import distances_of
from lshknn.engines.embedded.kernels.results import Results, ids_of
from lshknn.engines.embedded.ledger import Ledger, Record, serials_crc
from lshknn.engines.embedded.seals import row_crcs
from lshknn.engines.embedded.selection import Selection
from lshknn.engines.embedded.shortcut import shortcut
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.view import EmbeddedView
from lshknn.engines.protocol import Ask, Claim, Found, Pairs, Shortcut, WouldBlock
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import Condition
from lshknn.filters.words import strings, words_in
from lshknn.hashing.base import chunks
from lshknn.metadata import Metadata
from lshknn.values import Item, Times, stored_items
from lshknn.vectors import Numbers, Vectors


class EmbeddedTable:
    index, searches_at_once = None, 1

    def __init__(self, name: str, folder: Folder) -> None:
        self.name, self.folder, self.settings = name, folder, folder.settings

    def search(self, queries: Vectors, ask: Ask) -> Found:
        if not ask.metadata:  # then a transaction is needed only to bring something up to date
            snapshot, where = self.folder.current(ask.hurried), ask.where
            snapshot.refuse_damage()
            try:
                selection = None if where is None else self.folder.selector.select(snapshot, None, where, ask.hurried)
            except WouldBlock:
                snapshot, selection = self._selected(where, ask.hurried)
            return _search(snapshot, None, selection, queries, ask, NO_SKIPS)
        with self.folder.select(ask.where, ask.hurried) as (snapshot, ledger, selection):
            return _search(snapshot, ledger, selection, queries, ask, NO_SKIPS)

    def search_near(self, id: str, ask: Ask) -> Found | None:
        with self.folder.select(ask.where, ask.hurried) as (snapshot, ledger, selection):
            if (serial := ledger.serial(id)) is None:
                return None
            rows = snapshot.rows.find([serial]).astype(np.int32)
            skips = rows[selection.holds(rows)] if selection else rows
            return _search(snapshot, ledger, selection, snapshot.vectors[rows], ask, skips)

    def is_exact(self, ask: Ask) -> bool:
        snapshot, selection = self._selected(ask.where)
        return snapshot.effort(ask, selection) is None

    def within(self, queries: Vectors, radius: float, ask: Ask) -> Iterator[Pairs]:
        snapshot, selection = self._selected(ask.where)
        for owners, distances, rows in snapshot.within(queries, radius, selection, ask.threads):
            yield Pairs(owners, distances, _ids(snapshot, rows))

    def matching(self, query: Numbers, words: Sequence[str], radius: float, ask: Ask) -> Found:
        with self.folder.select(ask.where) as (snapshot, ledger, selection):
            best, scanned, measured = list[tuple[float, float, str, int]](), 0, 0
            with contextlib.closing(ledger.matching(words)) as parts:
                for part in parts:
                    if len(best) == ask.k and part[0][1] > best[-1][0]:  # not even a tie is left
                        break
                    serials, ranks = map(np.array, zip(*part, strict=True))
                    rows = snapshot.rows.find(serials).astype(np.int32)
                    if (snapshot.rows.serials.take(rows, mode="clip") != serials).any():
                        raise Damaged(ledger.altered_words())
                    passing = np.flatnonzero((selection or snapshot.everything).holds(rows))
                    distances = distances_of.run(snapshot.items, rows[passing], typed(query[None]))
                    found = (
                        ranks[passing].tolist(),
                        distances.tolist(),
                        _ids(snapshot, rows[passing]),
                        rows[passing].tolist(),
                    )
                    best = sorted(best + [entry for entry in zip(*found, strict=True) if entry[1] <= radius])[: ask.k]
                    scanned, measured = scanned + len(rows), measured + len(passing)
            if ask.explanation:
                ask.explanation.add("keywords", 0, scanned, measured)
            rows = np.array([[entry[3] for entry in best]], np.int32)
            results = np.array([[entry[1] for entry in best]]), rows, [entry[2] for entry in best]
            return _found(snapshot, ledger, results, ask)

    def shortcut(self, ask: Ask) -> Shortcut:
        return shortcut(self.folder, ask)

    def request(self, query: Numbers, ask: Ask) -> NoReturn:
        raise InvalidInput("es_query is for a collection in a cluster, and this one is in a folder")

    def count(self, where: Condition | None) -> int:
        if where is None:
            return self.folder.current().status.items
        snapshot, selection = self._selected(where)
        return (selection or snapshot.everything).count

    def get(self, ids: Sequence[str]) -> list[Item]:
        with self.folder.read() as (snapshot, ledger):
            return _items(snapshot, ledger.records(ids))

    def scan(self, after: str | None, limit: int, where: Condition | None) -> list[Item]:
        with self.folder.select(where) as (snapshot, ledger, selection):
            ids = _page(snapshot, ledger, selection or snapshot.everything, after or "", limit)
            if len(records := ledger.records(ids)) < len(ids):
                raise Damaged(Finding(ledger.path, "its index of ids is out of order", MEND))
            return _items(snapshot, records)

    def vectors(self, where: Condition | None) -> Iterator[tuple[list[str], Vectors]]:
        snapshot, selection = self._selected(where)
        rows = (selection or snapshot.everything).rows
        for part in chunks(len(rows), max(256, snapshot.form.width)) if len(rows) else ():
            yield _ids(snapshot, rows[part]), snapshot.vectors[rows[part]]

    def some_ids(self, size: int) -> list[str]:
        (snapshot := self.folder.current()).refuse_damage()
        rows = snapshot.everything.rows
        return _ids(snapshot, np.random.default_rng().choice(rows, min(size, len(rows)), replace=False))

    def view(self) -> EmbeddedView:
        return EmbeddedView(self.folder, self.folder.current())

    def claim(self) -> Claim | None:
        return self.folder.claims.read()

    def swap_claim(self, old: Claim | None, new: Claim | None) -> bool:
        return self.folder.claims.swap(old, new)

    def is_untidy(self) -> bool:
        snapshot = self.folder.current()
        return not snapshot.damage and (snapshot.is_scarred or bool(upkeep.litter(self.folder, snapshot.state)))

    def tidy(self, is_at_leisure: bool) -> None:
        self.folder.current().refuse_damage()  # so no automatic fit takes the place of a damaged model unseen
        upkeep.tidy(self.folder, sweep=self.is_untidy())

    def upsert(
        self, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None] | None, times: Times, wait: bool
    ) -> None:
        texts = [meta.dumps(entry) for entry in metadata] if metadata else [None] * len(ids)
        words = [words_in(entry) for entry in metadata or ()]
        with self._writing() as commit:
            first = commit.state.written
            self._store(commit, ids, vectors, texts, words)
            commit.ledger.set_times(first, times)

    def merge(self, ids: Sequence[str], vectors: Vectors, patches: Sequence[Metadata], wait: bool) -> None:
        last = {id: i for i, id in enumerate(ids)}
        with self._writing() as commit:
            snapshot, records = self.folder.as_of(commit), commit.ledger.records(list(last))
            changes = meta.patched(dict.fromkeys(last) | {r.id: r.metadata for r in records}, ids, patches)
            stored = snapshot.vectors[snapshot.rows.find([record.serial for record in records])]
            unmoved = [
                record
                for record, row, crc in zip(records, stored, row_crcs(stored), strict=True)
                if crc == record.vector_crc and row.tobytes() == vectors[last[record.id]].tobytes()
            ]
            _edit(commit, unmoved, changes)
            for record in unmoved:
                del last[record.id]
            if last:
                texts, words = [changes[id].text for id in last], [words_in(changes[id].new) for id in last]
                self._store(commit, list(last), vectors[list(last.values())], texts, words)

    def update(self, ids: Sequence[str], patches: Sequence[Metadata], wait: bool) -> list[str]:
        with self._writing() as commit:
            records = commit.ledger.records(sorted(set(ids)))
            changes = meta.patched({record.id: record.metadata for record in records}, ids, patches)
            _edit(commit, records, changes)
        return [id for id in ids if id not in changes]

    def delete(self, ids: Sequence[str], wait: bool) -> list[str]:
        with self._writing() as commit:
            return commit.ledger.delete(ids)

    def delete_where(self, where: Condition, wait: bool) -> int:
        self.count(where)  # reads any column that is new, before other writers have to wait
        with self._writing() as commit:
            snapshot = self.folder.as_of(commit)
            rows = self.folder.selector.select(snapshot, commit.ledger, where, hurried=False).rows
            commit.ledger.delete(_ids(snapshot, rows))
        return len(rows)

    def _selected(self, where: Condition | None, hurried: bool = False) -> tuple[Checked, Selection | None]:
        """For what reads nothing from the ledger, and so can outlast the transaction."""
        with self.folder.select(where, hurried) as (snapshot, _, selection):
            return snapshot, selection

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Commit]:
        with self.folder.commit() as commit:
            deaths = commit.ledger.death_count()
            yield commit
            commit.ledger.forget_words(deaths)
            crc = serials_crc(commit.ledger.deaths(deaths), commit.state.deaths_crc)
            commit.state = commit.state._replace(deaths_crc=crc)
        upkeep.tidy(self.folder)

    def _store(
        self, commit: Commit, ids: Sequence[str], vectors: Vectors, texts: Sequence[bytes | None], words: Sequence[str]
    ) -> None:
        state, flat = commit.state, self.settings.form.flat(vectors)
        if not VectorFile(self.folder.path, state.epoch).append(state.words, flat):
            state = state._replace(doubted=state.version)
        sizes = map(len, vectors) if vectors.dtype == object else itertools.repeat(0)
        commit.ledger.upsert(state.written, ids, row_crcs(vectors), sizes, texts)
        commit.ledger.set_words(entry for entry in enumerate(words, state.written) if entry[1])
        commit.state = state._replace(
            written=state.written + len(ids),
            rows=state.rows + len(ids),
            words=state.words + len(flat),
            crc=crc32(flat.data, state.crc),
        )


def _edit(commit: Commit, records: list[Record], changes: dict[str, meta.Change]) -> None:
    by_serial = {record.serial: changes[record.id] for record in sorted(records)}
    commit.ledger.set_metadata({serial: change.text for serial, change in by_serial.items()}, commit.state.version)
    reworded = ((serial, new) for serial, (old, new, _) in by_serial.items() if strings(old) != strings(new))
    commit.ledger.set_words((serial, words_in(new)) for serial, new in reworded)


def _search(
    snapshot: Snapshot, ledger: Ledger | None, selection: Selection | None, queries: Vectors, ask: Ask, skips: Skips
) -> Found:
    if ask.explanation and selection and not ask.explanation.plan:
        ask.explanation.matches = selection.count
    return _found(
        snapshot, ledger, snapshot.nearest(queries, ask, snapshot.effort(ask, selection), skips, selection), ask
    )


def _found(snapshot: Snapshot, ledger: Ledger | None, results: Results, ask: Ask) -> Found:
    (distances, rows, ids), metadata = results, None
    if ledger and ask.metadata:
        metadata = meta.loads(ledger.metadata(snapshot.rows.serials[rows.ravel()].tolist(), ask.hurried))
    vectors = snapshot.form.shown(snapshot.vectors[rows.ravel()]) if ask.vectors else None
    return Found(distances, ids, metadata, vectors)


def _ids(snapshot: Snapshot, rows: NDArray[np.int32]) -> list[str]:
    ids: list[str] = ids_of.run(snapshot.items, rows[None])
    return ids


def _page(snapshot: Snapshot, ledger: Ledger, selection: Selection, after: str, limit: int) -> list[str]:
    """The first so many ids after one. Few matches are sorted, as a walk through the index would mostly pass others."""
    if 4 * selection.count < snapshot.status.items and selection.count**2 < 8 * limit * snapshot.status.items:
        return heapq.nsmallest(limit, (id for id in _ids(snapshot, selection.rows) if id > after))
    ids: list[str] = []
    with contextlib.closing(ledger.ids_after(after)) as parts:
        while len(ids) < min(limit, selection.count) and (part := next(parts, None)):
            rows = snapshot.rows.find([serial for serial, _ in part])
            ids += [part[i][1] for i in np.flatnonzero(selection.holds(rows))]
    return ids[:limit]


def _items(snapshot: Checked, records: list[Record]) -> list[Item]:
    rows = snapshot.vectors[snapshot.rows.find([record.serial for record in records])]
    if bad := {r.serial: r.id for r, crc in zip(records, row_crcs(rows), strict=True) if crc != r.vector_crc}:
        raise Damaged(snapshot.altered_vectors(bad))
    vectors = snapshot.form.shown(rows)
    return stored_items([(r.id, v, r.metadata, r.created, r.updated) for r, v in zip(records, vectors, strict=True)])
