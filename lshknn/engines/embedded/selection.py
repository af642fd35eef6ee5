"""Some of a snapshot's live rows."""

import functools

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.kernels.masks import set_rows
from lshknn.engines.embedded.kernels.rerank import Items

Bits = NDArray[np.uint64]  # one a row, lowest first; those past the last row are clear


def packed(flags: NDArray[np.bool_]) -> Bits:
    words = np.zeros((len(flags) + 63) >> 6, np.uint64)
    words.view(np.uint8)[: (len(flags) + 7) >> 3] = np.packbits(flags, bitorder="little")
    return words


class Selection:
    def __init__(self, items: Items, bits: Bits) -> None:
        self._all, self.bits = items, bits

    @functools.cached_property
    def items(self) -> Items:
        """To the kernels, all other rows are dead."""
        return self._all._replace(live=self.bits.view(np.uint8))

    @functools.cached_property
    def count(self) -> int:
        return int(np.bitwise_count(self.bits).sum())

    @functools.cached_property
    def rows(self) -> NDArray[np.int32]:
        return np.asarray(set_rows.run(self.bits.view(np.uint32), self.count))

    def holds(self, rows: NDArray[np.integer]) -> NDArray[np.bool_]:
        return np.asarray(self.items.live[rows >> 3] >> (rows & 7) & 1, np.bool_)
