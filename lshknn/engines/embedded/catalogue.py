"""The list of a store's collections and aliases: one sealed document in an SQLite file, which lends it locks."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from lshknn.engines.embedded.damage import Damaged
from lshknn.engines.embedded.files import sync
from lshknn.engines.embedded.ledger import LEDGER
from lshknn.engines.embedded.seals import sealed, unsealed
from lshknn.engines.embedded.sqlite import FORMAT, SqliteFile, refuse_newer, unavailable
from lshknn.errors import InvalidInput, NotFound

CATALOGUE = "catalogue.sqlite"


class Listing(BaseModel):
    folders: dict[str, str] = {}  # by collection
    aliases: dict[str, str] = {}
    doomed: list[str] = []  # the folders of dropped collections, and of those whose making may have been cut off


def folders_in(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"[!.]*-*/{LEDGER}"))


def store_at(given: Path) -> Path:
    try:
        if (root := given.expanduser().resolve()).is_file():
            raise InvalidInput(f"{given} is a file, and a store is a folder")
    except (OSError, RuntimeError) as error:
        raise unavailable(given, error) from error
    return root


class Catalogue(SqliteFile):
    remedy = "Restore the store from a backup, or run `lshknn check --mend`, which lists the collections anew"

    def __init__(self, root: Path, *, timeout: float, read_only: bool) -> None:
        super().__init__(root / CATALOGUE, timeout=timeout, read_only=read_only, create=True)
        refuse_newer(self.path)

    @classmethod
    def of(cls, root: Path, *, timeout: float, read_only: bool) -> "Catalogue":
        """A writer makes a store where there is none."""
        catalogue = cls(root, timeout=timeout, read_only=read_only)
        try:
            # Folders first: if another process is making the store now, its catalogue comes before any of them.
            has_folders, is_blank = bool(folders_in(root)), catalogue._is_blank()
            if is_blank and has_folders:
                raise Damaged(catalogue.damage("it is missing or empty"))
            if is_blank and read_only:
                raise NotFound(f"there is no store in {root}")
            if is_blank:
                root.mkdir(parents=True, exist_ok=True)
                catalogue.begin(Listing())
        except OSError as error:
            raise unavailable(root, error) from error
        return catalogue

    def begin(self, listing: Listing) -> None:
        """Fill a blank file, unless another process has just done so."""
        with self.transaction("BEGIN IMMEDIATE") as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                db.execute("CREATE TABLE catalogue AS SELECT ? AS listing", (_sealed(listing),))
                db.execute(f"PRAGMA user_version = {FORMAT}")
                with contextlib.suppress(PermissionError):
                    sync(self.path.parent.parent)

    def rebuild(self, listing: Listing) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.truncate(self.path, 0)  # in place, as other processes have it open
        self.begin(listing)

    @contextlib.contextmanager
    def read(self) -> Iterator[Listing]:
        """No change commits until the block ends."""
        with self.transaction() as db:
            yield self._listing(db)

    def now(self) -> Listing:
        with self.read() as listing:
            return listing

    @contextlib.contextmanager
    def change(self, begin: str = "BEGIN IMMEDIATE") -> Iterator[Listing]:
        with self.transaction(begin) as db:
            before = _sealed(listing := self._listing(db))
            yield listing
            if (after := _sealed(listing)) != before:
                db.execute("UPDATE catalogue SET listing = ?", (after,))

    def _is_blank(self) -> bool:
        if not self.path.exists():
            return True
        with self.transaction() as db:
            return not db.execute("PRAGMA page_count").fetchone()[0]

    def _listing(self, db: sqlite3.Connection) -> Listing:
        if (text := unsealed(db.execute("SELECT max(listing) FROM catalogue").fetchone()[0])) is None:
            raise Damaged(self.damage("its list of collections and aliases has been altered"))
        return Listing.model_validate_json(text)


def _sealed(listing: Listing) -> bytes:
    return sealed(listing.model_dump_json().encode())
