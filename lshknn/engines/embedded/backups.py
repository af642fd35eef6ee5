"""`lshknn backup` and `restore`. A backup is itself a store, so both are one copy, made beside any writers."""

import contextlib
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

from lshknn.engines.embedded import checkpoint
from lshknn.engines.embedded.audit import Report, check
from lshknn.engines.embedded.catalogue import CATALOGUE, Catalogue, Listing, store_at
from lshknn.engines.embedded.damage import Damaged
from lshknn.engines.embedded.files import VectorFile, sync
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.ledger import LEDGER
from lshknn.engines.embedded.signals import SAVED, VERSION, map_signal
from lshknn.engines.embedded.sqlite import unavailable
from lshknn.errors import Conflict, Error, InvalidInput, Unavailable
from lshknn.hashing.base import chunks

ATTEMPTS = 5  # each is spoilt only by the drop of a collection


def copy_store(source: Path, target: Path, timeout: float) -> Report:
    source, target = store_at(source), store_at(target)
    if target.is_relative_to(source):
        raise InvalidInput(f"{target} is within {source}: a copy goes to a folder outside it")
    with contextlib.closing(Catalogue.of(source, timeout=timeout, read_only=True)) as catalogue:
        for _ in range(ATTEMPTS):
            listing = catalogue.now()
            try:
                with _drafting(target) as draft:
                    draft.chmod(source.stat().st_mode | 0o700)  # a private store has private copies
                    return _copy(listing, source, draft, timeout)
            except OSError as error:
                raise unavailable(target, error) from error
            except Error:
                if listing.folders.items() <= catalogue.now().folders.items():
                    raise
    raise Unavailable(f"a collection of {source} was dropped during each of {ATTEMPTS} attempts to copy it")


def _copy(listing: Listing, source: Path, draft: Path, timeout: float) -> Report:
    for name in listing.folders.values():
        with contextlib.closing(Folder(source / name, timeout=timeout, read_only=True)) as folder:
            _copy_folder(folder, draft / name)
    with contextlib.closing(Catalogue(draft, timeout=timeout, read_only=False)) as catalogue:
        catalogue.begin(listing.model_copy(update={"doomed": []}))
    for finding in (report := check(draft, timeout)).damage:  # pages are copied as they are, damage and all
        raise Damaged(finding._replace(file=source / finding.file.relative_to(draft)))
    return Report(report.collections, report.aliases)


def _copy_folder(folder: Folder, path: Path) -> None:
    """The transaction holds the ledger at one commit, and the snapshot keeps that commit's vector file mapped."""
    path.mkdir()
    with folder.read() as (snapshot, ledger):
        snapshot.refuse_damage()
        try:
            with contextlib.closing(sqlite3.connect(path / LEDGER)) as copy:
                ledger.db.backup(copy)
        except sqlite3.OperationalError as error:
            raise unavailable(path, error) from error
    state, words = snapshot.state, snapshot.words[: snapshot.state.words]
    VectorFile(path, state.epoch).create(snapshot.form.dim, (words[part] for part in chunks(len(words), 1)))
    checkpoint.save(path, snapshot)
    signal = map_signal(path, read_only=False)
    signal[VERSION], signal[SAVED] = state.version, state.written


@contextlib.contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    """A folder whose contents become the target's, durably, if the block ends well."""
    exists = target.exists()  # then it may be a mount point, which cannot be replaced
    _refuse_occupied(target, None)
    new_parents = [parent for parent in target.parents if not parent.exists()]
    draft = (target if exists else target.parent) / f".{target.name}.partial-{uuid.uuid4().hex[:8]}"
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            sync(path)
        _refuse_occupied(target, draft)
        if exists:  # the catalogue goes last, as folders without one are no store
            for path in sorted(draft.iterdir(), key=lambda path: path.name == CATALOGUE):
                sync(target)
                path.rename(target / path.name)
            draft.rmdir()
        else:
            draft.rename(target)
        for path in (target, *new_parents):
            sync(path if exists else path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _refuse_occupied(target: Path, draft: Path | None) -> None:
    for path in sorted(target.iterdir()) if target.exists() else ():
        if path != draft and path.name != "lost+found":
            raise Conflict(
                f"{target} already holds {path.name}, and nothing is overwritten: give a new or empty folder"
            )
