"""Posting lists that grow in place while older versions of them are being read."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lshknn.forms import Words
from lshknn.hashing.base import Indices


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line. Pages that are never written take no memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def _ranges(starts: NDArray[Any], lengths: NDArray[Any]) -> Indices:
    """The numbers of all the ranges, one range after the other."""
    ends = np.cumsum(lengths, dtype=np.intp)
    return np.asarray(np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum()))


class Postings(NamedTuple):
    """An entry is a few words: its item's row, then whatever the index keeps with it.

    Each list is a run of blocks, and a block holds 16 entries word by word, or in part byte by byte. Versions share
    `blocks`: `added` writes only where no earlier version looks, and a list that outgrows its run moves to a new one.
    So only the newest version may be added to.
    """

    blocks: Words  # blocks × words × 16
    starts: NDArray[np.int32]  # by list: its first block,
    rooms: NDArray[np.int32]  # the blocks in its run,
    sizes: NDArray[np.int32]  # its entries,
    peaks: Words  # and the largest second word among them
    bytewise: NDArray[np.intp]  # the words, by place, whose bytes are interleaved one by one

    @classmethod
    def empty(cls, lists: int, words: int, bytewise: Iterable[int] = ()) -> Self:
        starts, rooms, sizes = np.zeros((3, lists), np.int32)
        blocks, peaks = aligned((0, words, 16), np.uint32), np.zeros(lists, np.uint32)
        return cls(blocks, starts, rooms, sizes, peaks, np.fromiter(bytewise, np.intp))

    @property
    def used(self) -> int:
        return int((self.starts + self.rooms).max())

    def added(self, parts: list[tuple[NDArray[Any], Words]]) -> "Postings":
        """Each part has the list and the words of some entries. They are taken out of `parts`, to free their memory."""
        counts = [np.bincount(lists, minlength=len(self.sizes)).astype(np.int32) for lists, _ in parts]
        sizes, peaks = self.sizes.copy(), self.peaks.copy()
        grown = self._with_room(sum(counts, sizes))
        for count in counts:
            lists, entries = parts.pop(0)
            touched = np.flatnonzero(count)
            slots = _ranges(16 * grown.starts[touched].astype(np.intp) + sizes[touched], count[touched])
            entries = np.ascontiguousarray(entries)
            ordered = entries[np.argsort(lists, kind="stable")]
            for stored, given in zip(grown._parts(grown.blocks), grown._parts(ordered), strict=True):
                stored[slots >> 4, :, slots & 15] = given
            np.maximum.at(peaks, lists, entries[:, 1])
            sizes += count
        return grown._replace(peaks=peaks)

    def renumbered(self, new_rows: Indices) -> "Postings":
        """A tight copy in which each row becomes new_rows[row]. Entries for which that is negative are dropped."""
        slots = _ranges(16 * self.starts.astype(np.intp), self.sizes)
        rows = new_rows[self.blocks[slots >> 4, 0, slots & 15]]
        slots, lists = slots[rows >= 0], np.repeat(np.arange(len(self.sizes), dtype=np.uint16), self.sizes)[rows >= 0]
        entries = np.empty((len(slots), self.blocks.shape[1]), np.uint32)
        for stored, wanted in zip(self._parts(self.blocks), self._parts(entries), strict=True):
            wanted[:] = stored[slots >> 4, :, slots & 15]
        entries[:, 0] = rows[rows >= 0]
        return self.empty(len(self.sizes), self.blocks.shape[1], self.bytewise).added([(lists, entries)])

    def _parts(self, words: Words) -> list[NDArray[Any]]:
        """Views of blocks or of entries: the words before those that are kept bytewise, their bytes, and the rest."""
        if not len(self.bytewise):
            return [words]
        first, end = self.bytewise[0], self.bytewise[-1] + 1
        middle = words[:, first:end].view(np.uint8).reshape(len(words), 4 * (end - first), *words.shape[2:])
        return [words[:, :first], middle, words[:, end:]]

    def _with_room(self, sizes: NDArray[np.int32]) -> "Postings":
        needed, used, blocks = (sizes + 15) >> 4, self.used, self.blocks
        # A list that has outgrown one run gets some to spare, as it will likely go on growing.
        wanted = np.where(self.sizes > 0, needed + (needed >> 2), needed)
        moving = np.flatnonzero(needed > self.rooms)
        if used + wanted[moving].sum() > len(blocks):  # start afresh, which also reclaims the runs left behind
            moving, used, total = np.arange(len(sizes)), 0, int(wanted.sum())
            blocks = aligned((total + total // 2, *blocks.shape[1:]), np.uint32)
        starts, rooms = self.starts.copy(), self.rooms.copy()
        starts[moving], rooms[moving] = used + np.cumsum(wanted[moving]) - wanted[moving], wanted[moving]
        filled = (self.sizes[moving] + 15) >> 4
        blocks[_ranges(starts[moving], filled)] = self.blocks[_ranges(self.starts[moving], filled)]
        return self._replace(blocks=blocks, starts=starts, rooms=rooms, sizes=sizes)
