"""`lshknn check`: read all of a store, which may be in use, and say what is damaged."""

import contextlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.catalogue import Catalogue, folders_in
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.damage import MEND, Damaged, Finding, collection_in
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.ledger import BLOBS, LEDGER, Ledger
from lshknn.errors import NotFound, Unavailable


@dataclass
class Report:
    collections: dict[str, int] = field(default_factory=dict)  # the items in each that could be opened
    aliases: dict[str, str] = field(default_factory=dict)
    damage: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)  # damage that loses nothing, and that writers undo


def check(root: Path, timeout: float) -> Report:
    report, paths = Report(), folders_in(root)  # before the catalogue, which lists a folder before that is made
    try:
        with contextlib.closing(Catalogue.of(root, timeout=timeout, read_only=True)) as catalogue:
            listing = catalogue.now()
    except Damaged as error:
        report.damage.append(error.finding)
        for path in paths:
            _check_folder(path, timeout, report)
        return report

    report.aliases = listing.aliases
    for path in paths:
        if path.name not in (*listing.folders.values(), *listing.doomed) and path.exists():
            report.damage.append(catalogue.damage(f"it does not list the folder {path.name}"))
    for name, folder in sorted(listing.folders.items()):
        _check_folder(root / folder, timeout, report)
        if report.damage and catalogue.now().folders.get(name) != folder:  # it was dropped meanwhile
            report.damage = [finding for finding in report.damage if finding.file.parent.name != folder]
    return report


def _check_folder(path: Path, timeout: float, report: Report) -> None:
    try:
        with (
            contextlib.suppress(NotFound),
            contextlib.closing(Folder(path, timeout=timeout, read_only=True)) as folder,
            folder.read() as (snapshot, ledger),
        ):
            report.collections[collection_in(path)] = snapshot.status.items
            report.notes += _notes(snapshot)
            for finding in _findings(snapshot, ledger):  # one by one, as the next step may fail outright
                if finding not in report.damage:
                    report.damage.append(finding)
    except Damaged as error:
        report.damage.append(error.finding)
    except Unavailable:
        if (path / LEDGER).exists():  # else it is being dropped
            raise


def _notes(snapshot: Checked) -> Iterator[Finding]:
    if checkpoint.is_damaged(path := checkpoint.path_of(snapshot.folder, snapshot.state)):
        yield Finding(path, "it fails its checksums", "The next writer to open the collection rebuilds it")
    if snapshot.is_scarred and not snapshot.bad_vectors:
        path = VectorFile(snapshot.folder, snapshot.state.epoch).path
        yield Finding(path, "it has been altered, but in no item's vector", "The next write replaces it")


def _findings(snapshot: Checked, ledger: Ledger) -> Iterator[Finding]:
    serials, bad_ids, bad_records = ledger.survey()
    yield from replace(snapshot, bad_vectors=snapshot.find_bad_vectors(ledger), bad_ids=ledger.names(bad_ids)).damage
    if bad_records:
        yield ledger.altered(bad_records)
    if not np.array_equal(serials, live := snapshot.rows.serials[snapshot.rows.alive()]):
        yield ledger.lost(max(1, len(np.setdiff1d(live, serials))))
    for name in BLOBS:
        try:
            ledger.blob(name)
        except Damaged as error:
            yield error.finding
    ledger.verified_deaths(0, 0)
    if not bad_ids and (finding := _sqlite_finding(ledger)):  # bad ids disagree with their index, too
        yield finding


def _sqlite_finding(ledger: Ledger) -> Finding | None:
    """On a temporary copy, as SQLite checks the index of words only under the write lock."""
    with contextlib.closing(sqlite3.connect("", isolation_level=None)) as copy:
        try:
            ledger.db.backup(copy)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot copy {ledger.path} to the temporary folder, to check it: {error}") from error
        if (verdict := copy.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            return Finding(ledger.path, f"SQLite says {verdict!r:.200}", MEND)
        try:
            copy.execute("INSERT INTO words (words) VALUES ('integrity-check')")
        except sqlite3.DatabaseError:
            return ledger.altered_words()
    return None
