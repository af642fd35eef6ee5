"""`lshknn check --mend`: rebuild what can be rebuilt from the rest of a store. It never changes a sound item."""

import contextlib
from pathlib import Path

from lshknn import metadata as meta
from lshknn.engines.embedded.audit import check
from lshknn.engines.embedded.catalogue import Catalogue, Listing, folders_in
from lshknn.engines.embedded.damage import Damaged, collection_in
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.ledger import ID_INDEX, LEDGER, WORDS, Ledger
from lshknn.engines.embedded.seals import unsealed
from lshknn.engines.embedded.signals import COMMITTED, DROPPED, YES, map_signal
from lshknn.engines.embedded.sqlite import unavailable
from lshknn.filters.words import words_in


def mend(root: Path, timeout: float) -> list[str]:
    """Return what was done."""
    files, done = {finding.file for finding in check(root, timeout).damage}, []
    try:
        with contextlib.closing(Catalogue(root, timeout=timeout, read_only=False)) as catalogue:
            if catalogue.path in files:
                done.append(_list_anew(catalogue))
            paths = [root / folder for folder in catalogue.now().folders.values()]
        for path in filter(Path.is_dir, paths):
            if is_damaged := path / LEDGER in files:
                map_signal(path, read_only=False)[COMMITTED] = 0  # commits that are lost stay lost
                for file in path.glob("checkpoint-*"):  # it may tell of those, or hide an altered id
                    file.unlink(missing_ok=True)
            with (
                contextlib.suppress(Damaged),  # the check that follows tells of it
                contextlib.closing(Folder(path, timeout=timeout, read_only=False)) as folder,
            ):
                if is_damaged:
                    with folder.commit() as commit:
                        _index_ids(commit.ledger)
                        _index_words(commit.ledger)
                    done.append(f"Rebuilt the indexes of {collection_in(path)!r}, as of its last whole commit.")
                folder.doubt()
    except OSError as error:
        raise unavailable(root, error) from error
    return done


def _list_anew(catalogue: Catalogue) -> str:
    paths = folders_in(catalogue.path.parent)
    try:
        with catalogue.change() as listing:
            _add(listing, paths)
    except Damaged:
        _add(listing := Listing(), paths)
        catalogue.rebuild(listing)
        return "Listed the collections anew. Any aliases are lost: set them again."
    return "Listed the folders that the catalogue had lost, where their names were free."


def _add(listing: Listing, paths: list[Path]) -> None:
    for path in paths:
        if path.name in (*listing.folders.values(), *listing.doomed):
            continue
        if map_signal(path, read_only=True)[DROPPED] == YES:
            listing.doomed.append(path.name)
        elif (name := collection_in(path)) not in listing.aliases:
            listing.folders.setdefault(name, path.name)


def _index_ids(ledger: Ledger) -> None:
    """An id that is altered in the table takes the spelling that the index has."""
    names = ledger.names(ledger.survey()[1])
    ledger.db.execute("DROP INDEX items_by_id")
    ledger.db.executemany("UPDATE items SET id = ?2 WHERE serial = ?1", names.items())
    ledger.db.execute(ID_INDEX)


def _index_words(ledger: Ledger) -> None:
    ledger.db.execute("DROP TABLE words")
    ledger.db.execute(WORDS)
    for part in ledger.parts("SELECT serial, metadata FROM items"):
        texts = {serial: text for serial, value in part if (text := unsealed(value))}
        words = map(words_in, meta.loads(list(texts.values())))
        ledger.set_words(entry for entry in zip(texts, words, strict=True) if entry[1])
