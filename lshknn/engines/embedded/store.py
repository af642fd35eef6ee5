"""A folder of collections. A catalogue maps each name to a folder whose own name is never used again."""

import contextlib
import shutil
import threading
import uuid
from pathlib import Path

import numpy as np

from lshknn.engines.embedded.catalogue import Catalogue, Listing, store_at
from lshknn.engines.embedded.exact import FEW_QUERIES
from lshknn.engines.embedded.files import sync
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import NO_SKIPS, PRICES, index_for
from lshknn.engines.embedded.kernels.exact import distances_of, search_rows
from lshknn.engines.embedded.kernels.masks import among, bounded
from lshknn.engines.embedded.ledger import LEDGER
from lshknn.engines.embedded.signals import DROPPED, UNALIASED, YES, map_signal
from lshknn.engines.embedded.snapshot import Snapshot
from lshknn.engines.embedded.sqlite import refuse_newer
from lshknn.engines.embedded.table import EmbeddedTable
from lshknn.engines.protocol import Ask, Table, WouldBlock, check_unaliased, is_a_collection, no_alias, no_collection
from lshknn.errors import NotFound, Unavailable
from lshknn.forms import form_of
from lshknn.hashing.base import Effort
from lshknn.hashing.model import FAMILIES
from lshknn.values import Settings


class EmbeddedEngine:
    def __init__(self, root: Path, *, timeout: float, read_only: bool) -> None:
        self._root, self._timeout, self._read_only = store_at(root), timeout, read_only
        self._tables: dict[str, EmbeddedTable] = {}
        self._aliased: dict[str, tuple[EmbeddedTable, int]] = {}  # with its signal's UNALIASED, as it then was
        self._opening = threading.Lock()
        self._catalogue = Catalogue.of(self._root, timeout=timeout, read_only=read_only)
        if self._catalogue.now().doomed and not read_only:
            self._remove_doomed()

    def create(self, name: str, settings: Settings) -> bool:
        folder = f"{name}-{uuid.uuid4().hex[:12]}"
        try:
            while True:
                # The folder is doomed until it is whole, so that whoever opens the store after a crash removes it.
                with self._catalogue.change() as listing:
                    if name in listing.folders or name in listing.aliases:
                        return False
                    if folder not in listing.doomed:  # on a later round, another process has struck it off
                        listing.doomed.append(folder)
                        continue
                    Folder.create(self._root / folder, settings)
                    sync(self._root)
                    listing.doomed.remove(folder)
                    listing.folders[name] = folder
                    return True
        finally:
            self._remove_doomed(folder)

    def open(self, name: str, hurried: bool = False) -> EmbeddedTable:
        table = self._tables.get(name)
        if table and not table.folder.signal[DROPPED]:
            return table
        if known := self._aliased.get(name):
            signal = known[0].folder.signal
            if signal[UNALIASED] == known[1] and not signal[DROPPED]:
                return known[0]
        if hurried:
            raise WouldBlock
        # While this transaction lasts, no drop can commit, and so none can remove the folder.
        with self._opening, self._catalogue.read() as listing:
            alias, name = name, listing.aliases.get(name, name)
            self._aliased.pop(alias, None)
            self._close_unlisted(listing)
            if name not in listing.folders:
                raise no_collection(name)
            if name not in self._tables:
                folder = Folder(self._root / listing.folders[name], timeout=self._timeout, read_only=self._read_only)
                self._tables[name] = EmbeddedTable(name, folder)
            table = self._tables[name]
            if alias != name:
                self._aliased[alias] = table, table.folder.signal[UNALIASED]
        if table.folder.signal[DROPPED] and not self._read_only:  # a drop is under way, or one failed
            with self._catalogue.change() as listing:
                table.folder.signal[DROPPED] = 0 if listing.folders.get(name) == table.folder.path.name else YES
        return table

    def tables(self) -> list[Table]:
        return [table for table in self._tables.copy().values() if not table.folder.signal[DROPPED]]

    def aliases(self) -> dict[str, str]:
        return dict(sorted(self._catalogue.now().aliases.items()))

    def alias(self, name: str, collection: str | None) -> None:
        # Exclusive, so that a reader which sees the signal change cannot read the catalogue before the commit.
        with self._catalogue.change("BEGIN EXCLUSIVE") as listing:
            aliases, before = listing.aliases, listing.aliases.get(name)
            if collection is None:
                if not aliases.pop(name, None):
                    raise no_alias(name)
            elif name in listing.folders:
                raise is_a_collection(name)
            elif (collection := aliases.get(collection, collection)) not in listing.folders:
                raise no_collection(collection)
            else:
                aliases[name] = collection
            if before:
                with contextlib.suppress(FileNotFoundError):
                    signal = map_signal(self._root / listing.folders[before], read_only=False)
                    signal[UNALIASED] = (signal[UNALIASED] + 1) % 2**63

    def revalidate(self, name: str) -> float:
        return 0.0  # `open` sees a drop or a new alias at once

    def names(self) -> list[str]:
        with self._opening, self._catalogue.read() as listing:
            self._close_unlisted(listing)
            return sorted(listing.folders)

    def drop(self, name: str) -> None:
        with self._catalogue.change() as listing:
            if name in listing.folders:
                refuse_newer(self._root / listing.folders[name] / LEDGER)
            check_unaliased(name, listing.aliases)
            if not (folder := listing.folders.pop(name, None)):
                raise no_collection(name)
            listing.doomed.append(folder)
            with contextlib.suppress(FileNotFoundError):
                map_signal(self._root / folder, read_only=False)[DROPPED] = YES
        with self._opening, self._catalogue.read() as listing:
            self._close_unlisted(listing)
        self._remove_doomed(folder)

    def warm_up(self) -> None:
        """Compile or load every kernel, then open every collection."""
        vectors, form = np.eye(FEW_QUERIES, dtype=np.float32), form_of(FEW_QUERIES, "l2")
        snapshot = Snapshot.of(form.flat(vectors), form)
        for count in (1, len(vectors)):
            snapshot.nearest(vectors[:count], Ask(1, threads=1), None)
        search_rows.run(snapshot.items, snapshot.everything.rows, 1, vectors, NO_SKIPS, 0)
        distances_of.run(snapshot.items, snapshot.everything.rows, vectors)
        bounded.run(np.zeros(1), np.zeros(1, np.int32), 0.0, True)
        among.run(*[np.zeros(1, np.int32)] * 3, np.zeros(1, np.uint8))
        for family in map(FAMILIES.__getitem__, ("cells", "hyperplanes", "ivf")):  # one for each kind of index
            index = index_for(family.fit(vectors, form, len(vectors), family.takes(), PRICES))
            snapshot.rehashed(index).nearest(vectors, Ask(1), Effort(1.0, 1.0))
        for name in self.names():
            with contextlib.suppress(NotFound, Unavailable):  # a damaged one reports that when it is used
                self.open(name).view()

    def close(self) -> None:
        with self._opening:
            self._aliased.clear()
            while self._tables:
                self._tables.popitem()[1].folder.close()
        self._catalogue.close()

    def _close_unlisted(self, listing: Listing) -> None:
        for name, table in list(self._tables.items()):
            if listing.folders.get(name) != table.folder.path.name:
                self._tables.pop(name).folder.close()

    def _remove_doomed(self, only: str | None = None) -> None:
        """Under the lock that a folder is made under. What cannot be removed now is left for the next to open."""
        with contextlib.suppress(Unavailable):
            if only and only not in self._catalogue.now().doomed:
                return
            with self._catalogue.change() as listing:
                for folder in [folder for folder in listing.doomed if only in (None, folder)]:
                    shutil.rmtree(path := self._root / folder, ignore_errors=True)
                    if not path.exists():
                        sync(self._root)  # or a power cut could bring back a folder that is no longer listed
                        listing.doomed.remove(folder)
