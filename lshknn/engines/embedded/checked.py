"""A snapshot that knows what is damaged in it. It serves no search until that has been mended."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

import numpy as np

from lshknn.engines.embedded.damage import REWRITE, Damaged, Finding, altered_ids
from lshknn.engines.embedded.files import VectorFile
from lshknn.engines.embedded.ledger import LEDGER, Ledger
from lshknn.engines.embedded.seals import row_crcs
from lshknn.engines.embedded.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class Checked(Snapshot):
    folder: Path
    header_crc: int  # of the vector file
    is_scarred: bool = False  # the vector file fails its CRC, if only where no item lives; a compaction ends that
    bad_vectors: dict[int, str] = field(default_factory=dict)  # the ids of live items, by serial
    bad_ids: dict[int, str] = field(default_factory=dict)
    bad_model: Finding | None = None

    @functools.cached_property
    def damage(self) -> list[Finding]:
        """That of the items first."""
        findings = [self.altered_vectors(self.bad_vectors)] if self.bad_vectors else []
        if self.bad_ids:
            findings.append(altered_ids(self.folder / LEDGER, self.bad_ids))
        return findings + ([self.bad_model] if self.bad_model else [])

    def refuse_damage(self, but_the_model: bool = False) -> None:
        if self.damage and not (but_the_model and self.damage == [self.bad_model]):
            raise Damaged(self.damage[0])

    def altered_vectors(self, ids: dict[int, str]) -> Finding:
        path = VectorFile(self.folder, self.state.epoch).path
        return Finding(path, "it has altered or lost the vectors of the items", REWRITE, tuple(ids.values()))

    def verify_vectors(self, ledger: Ledger) -> None:
        """Read them all again, as they may have been altered under this process."""
        is_intact = crc32(self.words[: self.state.words].data, self.header_crc) == self.state.crc
        if not is_intact and (ids := self.find_bad_vectors(ledger)):
            raise Damaged(self.altered_vectors(ids))

    def find_bad_vectors(self, ledger: Ledger) -> dict[int, str]:
        """Item by item, which takes some ten times as long as the CRC of the file."""
        bad = []
        for part in ledger.vector_crcs():
            rows = np.minimum(self.rows.find([serial for serial, _ in part]), self.state.rows - 1)
            bad += [
                serial for (serial, crc), found in zip(part, row_crcs(self.vectors[rows]), strict=True) if crc != found
            ]
        return ledger.names(bad)
