"""The three forms that a collection's vectors take, by its metric. Each vector is a row of 32-bit words.

l2, cosine, dot   `dim` floats
hamming           `dim` bits, lowest first, padded with zeros to a multiple of 64
jaccard           the set's positions in rising order, then END; so rows differ in length
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lshknn import limits, vectors
from lshknn.errors import InvalidInput
from lshknn.vectors import WHOLE_FLOAT32, Floats, Metric, Numbers, Vectors, ragged

Words = NDArray[np.uint32]
Starts = NDArray[np.int64]  # where rows of differing lengths start among the words, and where the last ends
Name = Callable[[int], str]  # of the vector at a position, for an error

END = 0xFFFF_FFFF
FIRST_START: Starts = np.zeros(1, np.int64)
HASHED_DIM = 1024  # of the points that stand for sets


class Form(ABC):
    is_dense = False
    dtype: Any = np.uint32

    def __init__(self, dim: int, metric: Metric, width: int) -> None:
        self.dim, self.metric = dim, metric
        self.width = width  # the words in a row; where they differ, a typical number to size batches by
        self.length = width if metric == "jaccard" else dim  # likewise, the numbers that a user gets for one

    @abstractmethod
    def check(self, given: Vectors, name: Name) -> Vectors:
        """The rows for what a user has given. The first that cannot be held is refused."""

    def check_one(self, given: Numbers, name: str = "the vector") -> Numbers:
        return self.check(given[None], lambda _: name)[0]  # type: ignore[no-any-return]

    def read(self, value: Any) -> Numbers:
        """One row, in the fewest steps. Only its numbers may still be wrong, and only if it is dense."""
        return self.check_one(vectors.as_numbers(value))

    @abstractmethod
    def shown(self, rows: Vectors) -> Any:
        """As a user gets them back."""

    @abstractmethod
    def points(self, rows: Vectors) -> Floats:
        """Points that lie near one another where the rows do."""

    def stack(self, rows: Sequence[NDArray[Any]]) -> Vectors:
        """From single rows of any 32-bit type."""
        return np.array(rows).view(self.dtype) if rows else np.empty((0, self.width), self.dtype)

    def flat(self, rows: Vectors) -> Words:
        return np.ascontiguousarray(rows).view(np.uint32).ravel()

    def ends(self, words: Words) -> Starts:
        """Of the rows in some words, if they differ in length."""
        return FIRST_START[:0]

    def rows(self, words: Words, starts: Starts) -> "Vectors | SetRows":
        """The inverse of `flat`, with no copy."""
        return np.asarray(words.view(self.dtype).reshape(-1, self.width))

    def from_bytes(self, data: Any) -> Vectors:
        words = np.frombuffer(data, np.uint32)
        return self.rows(words, np.r_[0, self.ends(words)])[:]


class Dense(Form):
    is_dense, dtype = True, np.float32
    read = staticmethod(vectors.as_vector)

    def check(self, given: Vectors, name: Name) -> Floats:
        return vectors.check(given, self.dim, self.metric, name)

    def shown(self, rows: Vectors) -> Floats:
        return rows

    def points(self, rows: Vectors) -> Floats:
        if self.metric != "cosine":
            return rows
        return np.asarray(rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True), np.float32)


class PackedBits(Form):
    def check(self, given: Vectors, name: Name) -> Vectors:
        rows = np.zeros((len(given), 4 * self.width), np.uint8)
        step = max(1, (1 << 20) // self.dim)
        for start in range(0, len(given), step):
            flags = self._flags(given[start : start + step], functools.partial(_shifted, name, start))
            rows[start : start + step, : -(-self.dim // 8)] = np.packbits(flags, axis=1, bitorder="little")
        return rows.view(np.uint32)

    def shown(self, rows: Vectors) -> list[Numbers]:
        return [np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")) for row in rows]

    def points(self, rows: Vectors) -> Floats:
        return np.unpackbits(rows.view(np.uint8), axis=1, count=self.dim, bitorder="little").astype(np.float32)

    def _flags(self, given: Vectors, name: Name) -> NDArray[np.bool_]:
        if _are_flags(given, self.dim):
            return given.astype(np.bool_)
        for i, row in enumerate(given):
            if row.dtype == np.uint8 and len(row) == -(-self.dim // 8):
                raise InvalidInput(f"{name(i)} looks like packed bytes. {_expected(self.dim)}")
        owners, positions = _positions(given, self.dim, name)
        flags = np.zeros((len(given), self.dim), np.bool_)
        flags[owners, positions] = True
        if np.count_nonzero(flags) < len(positions):  # most likely, they are no positions at all
            i = int((flags.sum(axis=1) < np.bincount(owners, minlength=len(given))).argmax())
            raise InvalidInput(f"{name(i)} has a position twice. {_expected(self.dim)}")
        return flags


class Sets(Form):
    def check(self, given: Vectors, name: Name) -> Vectors:
        owners, positions = _positions(given, self.dim, name)
        keys = np.concatenate([owners << 32 | positions, np.arange(len(given)) << 32 | END])
        keys.sort()
        words = keys[np.diff(keys, prepend=-1) > 0].astype(np.uint32)
        rows = self.from_bytes(words)
        for i, row in enumerate(rows):
            if len(row) == 1:
                raise InvalidInput(f"{name(i)} is an empty set, which has no distance under the jaccard metric")
            if len(row) > limits.SET_SIZE + 1:
                raise InvalidInput(f"{name(i)} has {len(row) - 1:,} positions, over the limit of {limits.SET_SIZE:,}")
            if row[-2] <= 1 and len(given[i]) > 2 and len(given[i]) != self.dim:
                raise InvalidInput(f"{name(i)} has {len(given[i])} zeros and ones. {_expected(self.dim)}")
        return rows

    def shown(self, rows: Vectors) -> list[Numbers]:
        return [row[:-1].astype(np.int64) for row in rows]

    def points(self, rows: Vectors) -> Floats:
        """Each position adds 1 or −1 to one coordinate, so that products are about the sizes of intersections."""
        sizes = np.fromiter(map(len, rows), np.intp, len(rows)) - 1
        words, points = self.flat(rows), np.zeros((len(rows), HASHED_DIM), np.float32)
        hashes, owners = mixed(words[words != END]), np.repeat(np.arange(len(rows)), sizes)
        np.add.at(points, (owners, hashes % HASHED_DIM), (1 - 2.0 * (hashes >> 31)) / np.sqrt(sizes)[owners])
        return points

    def stack(self, rows: Sequence[NDArray[Any]]) -> Vectors:
        return ragged([row.view(np.uint32) for row in rows])

    def flat(self, rows: Vectors) -> Words:
        return np.concatenate([np.empty(0, np.uint32), *rows])

    def ends(self, words: Words) -> Starts:
        step = 1 << 22
        parts = (start + 1 + np.flatnonzero(words[start : start + step] == END) for start in range(0, len(words), step))
        return np.concatenate([FIRST_START[:0], *parts])

    def rows(self, words: Words, starts: Starts) -> "SetRows":
        return SetRows(words, starts)


class SetRows:
    """Rows of differing lengths. Like a matrix, it gives those at a slice or at an array of numbers."""

    def __init__(self, words: Words, starts: Starts) -> None:
        self._words, self._starts = words, starts

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, which: slice | NDArray[np.integer]) -> Vectors:
        bounds = zip(self._starts[:-1][which].tolist(), self._starts[1:][which].tolist(), strict=True)
        return ragged([self._words[start:end] for start, end in bounds])


@functools.cache
def form_of(dim: int, metric: Metric) -> Form:
    if metric == "hamming":
        return PackedBits(dim, metric, 2 * -(-dim // 64))
    return Sets(dim, metric, 128) if metric == "jaccard" else Dense(dim, metric, dim)


def mixed(words: Words) -> Words:
    """A one-to-one scramble, after which every bit depends on all."""
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(words ^ words >> 16)


class _Positions(NamedTuple):
    owners: NDArray[np.int64]  # the vector that each is of
    positions: NDArray[np.int64]


def _are_flags(given: NDArray[Any], dim: int) -> bool:
    """`dim` zeros and ones cannot be distinct positions, as `dim` is at least 3."""
    return given.shape[-1] == dim and given.dtype != object and (given.dtype == bool or _is_binary(given))


def _is_binary(numbers: NDArray[Any]) -> bool:
    return bool(((numbers == 0) | (numbers == 1)).all())


def _positions(given: Vectors, dim: int, name: Name) -> _Positions:
    rows = [np.flatnonzero(row) if len(row) == dim and _are_flags(row, dim) else row for row in given]
    owners = np.repeat(np.arange(len(rows)), list(map(len, rows))).astype(np.int64, copy=False)
    numbers = np.concatenate([np.empty(0), *rows])
    if (is_wrong := ~((numbers >= 0) & (numbers < dim) & (numbers == np.floor(numbers)))).any():
        first = is_wrong.argmax()
        raise InvalidInput(f"{name(owners[first])} holds {numbers[first]:.12g}. {_expected(dim)}")
    for i in np.unique(owners[numbers > WHOLE_FLOAT32]).tolist() if dim > WHOLE_FLOAT32 else ():
        if rows[i].dtype == np.float32:
            raise InvalidInput(f"{name(i)} is float32, which rounds positions above {WHOLE_FLOAT32:,}: give integers")
    return _Positions(owners, numbers.astype(np.int64))


def _expected(dim: int) -> str:
    return (
        f"Expected the positions that are set, whole numbers from 0 to {dim - 1}, or else {dim} zeros and ones;"
        " numpy.unpackbits gives those for packed bytes"
    )


def _shifted(name: Name, start: int, i: int) -> str:
    return name(start + i)
