"""How stored data that has been altered or lost is reported."""

from pathlib import Path
from typing import NamedTuple

from lshknn.errors import Unavailable

RESTORE = "Restore it from a backup"
REWRITE = "Write those items again, or delete them"
REFIT = "Fit the collection again"
MEND = "Run `lshknn check --mend`, or restore it from a backup"
IDS_SHOWN = 10


def collection_in(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


class Finding(NamedTuple):
    file: Path
    fault: str
    remedy: str = RESTORE
    ids: tuple[str, ...] = ()

    @property
    def collection(self) -> str | None:
        return None if self.file.stem == "catalogue" else collection_in(self.file.parent)

    def __str__(self) -> str:
        owner = f"collection {self.collection!r}: " if self.collection else ""
        items = ", ".join(f"{id!r:.80}" for id in self.ids[:IDS_SHOWN])
        if len(self.ids) > IDS_SHOWN:
            items += f" and {len(self.ids) - IDS_SHOWN:,} more, which `lshknn check --json` lists"
        return f"{owner}{self.file} is damaged: {self.fault}{items and ' '}{items}. {self.remedy}"


class Damaged(Unavailable):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class NewerFormat(Unavailable):
    """A later version of lshknn wrote the file."""


def altered_ids(ledger: Path, ids: dict[int, str]) -> Finding:
    remedy = f"Run `lshknn check --mend`. If that does not help, {REWRITE.lower()}"
    return Finding(ledger, "it has altered ids:", remedy, tuple(ids.values()))
