"""Some of a snapshot's live rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.kernels.masks import set_count, set_rows
from lshknn.engines.embedded.kernels.rerank import Items

Bits = NDArray[np.uint64]  # one a row, lowest first; those past the last row are clear


def packed(flags: NDArray[np.bool_]) -> Bits:
    words = np.zeros((len(flags) + 63) >> 6, np.uint64)
    words.view(np.uint8)[: (len(flags) + 7) >> 3] = np.packbits(flags, bitorder="little")
    return words


class Selection:
    def __init__(self, items: Items, bits: Bits) -> None:
        self.bits, self.count = bits, int(set_count.run(bits))
        self.items = items._replace(live=bits.view(np.uint8), all_live=False)  # to the kernels, other rows are dead
        self.idle: dict[Any, list[Any]] = {}  # as Snapshot.idle
        self._rows: NDArray[np.int32] | None = None

    @property
    def rows(self) -> NDArray[np.int32]:
        if (rows := self._rows) is None:
            rows = np.asarray(set_rows.run(self.bits.view(np.uint32), self.count))
            self._rows = rows if rows.nbytes <= self.bits.nbytes else None  # many selections are kept
        return rows

    def holds(self, rows: NDArray[np.integer]) -> NDArray[np.bool_]:
        return np.asarray(self.items.live[rows >> 3] >> (rows & 7) & 1, np.bool_)
