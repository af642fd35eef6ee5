"""What memory holds about each row of the vector file: its serial, its id, and whether it is live."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.kernels.rerank import ID_END
from lshknn.hashing.base import Indices


def extended(array: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
    """Append in amortised constant time, into room past the end of `array`, where no reader of it looks."""
    size, buffer = len(array) + len(more), array.base
    if not isinstance(buffer, _Roomy) or len(buffer) < size:
        buffer = _Roomy((size + size // 2,), array.dtype)
        buffer[: len(array)] = array
    buffer[len(array) : size] = more
    return np.ndarray((size,), array.dtype, buffer)


class _Roomy(np.ndarray[Any, Any]):
    """Marks a buffer as one that `extended` made, and so may write to."""


class Rows(NamedTuple):
    """Immutable to its readers, though later versions share its memory. Only the newest may be extended."""

    serials: NDArray[np.int64]  # rising
    id_text: NDArray[np.uint8]  # these three as in kernels.rerank.Items; bits past the last row are set
    id_starts: NDArray[np.int64]
    live: NDArray[np.uint8]

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.uint8), np.zeros(1, np.int64), np.empty(0, np.uint8))

    def extended(self, serials: NDArray[np.int64], ids: Sequence[bytes]) -> "Rows":
        text = np.frombuffer(bytes([ID_END]).join([*ids, b""]), np.uint8)
        return self._extended(serials, text)

    def without(self, serials: Sequence[int]) -> "Rows":
        live, rows = self.live.copy(), self.find(serials)
        np.bitwise_and.at(live, rows >> 3, ~(1 << (rows & 7)).astype(np.uint8))
        return self._replace(live=live)

    def compacted(self) -> "Rows":
        alive = self.alive()
        return self.empty()._extended(self.serials[alive], self.id_text[np.repeat(alive, np.diff(self.id_starts))])

    def find(self, serials: Sequence[int] | NDArray[np.int64]) -> Indices:
        return self.serials.searchsorted(np.asarray(serials, np.int64))

    def alive(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.live, count=len(self.serials), bitorder="little").view(np.bool_)

    def _extended(self, serials: NDArray[np.int64], text: NDArray[np.uint8]) -> "Rows":
        ends = len(self.id_text) + 1 + np.flatnonzero(text == ID_END)
        set_bits = np.full((len(self.serials) + len(serials) + 7) // 8 - len(self.live), 0xFF, np.uint8)
        columns: Any = zip(self, (serials, text, ends, set_bits), strict=True)
        return Rows(*(extended(old, more) for old, more in columns))
