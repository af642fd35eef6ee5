"""How large a request is, and its reply would be: checked against the limits before the memory is spent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException

from lshknn import limits
from lshknn.errors import InvalidInput
from lshknn.forms import Form
from lshknn.operations.base import Operation
from lshknn.operations.batches import SearchBatch
from lshknn.operations.classifying import ClassifyBatch
from lshknn.operations.media import Embed
from lshknn.operations.reads import Get, Scan
from lshknn.operations.search import Search, SearchMany


def _check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise HTTPException(413, f"{what.format(f'over {limit:,}')}: send it in batches")


def _count(marks: bytes, part: bytes) -> int:
    if len(part) < 1 << 14:  # above that, numpy's greater speed makes up for its slower start
        return sum(map(part.count, marks))
    return sum(int(np.count_nonzero(np.frombuffer(part, np.uint8) == mark)) for mark in marks)


class BodySize:
    """Parsed JSON can take 25 times its bytes, so its punctuation is counted as it arrives, in strings too."""

    def __init__(self, declared: int) -> None:
        _check(declared, limits.BODY_BYTES, "the body is {} bytes")
        self._bytes = self._values = self._containers = 0
        self._is_ascii = True

    def add(self, part: bytes) -> int:
        """Return about how many bytes the body so far will take, in all the forms that it passes through."""
        self._bytes += len(part)
        self._values += _count(b",:", part)
        self._containers += _count(b"[{", part)
        self._is_ascii &= part.isascii()  # one emoji makes Python keep the whole text at four bytes a character
        _check(self._bytes, limits.BODY_BYTES, "the body is {} bytes")
        _check(self._values, limits.BODY_VALUES, "the body has {} JSON values (a vector in base64 is one)")
        _check(self._containers, limits.BODY_CONTAINERS, "the body has {} arrays and objects")
        return (4 if self._is_ascii else 8) * self._bytes + 40 * self._values + 300 * self._containers


def check_batch(arguments: dict[str, Any]) -> None:
    for value in arguments.values():
        if isinstance(value, list):
            _check(len(value), limits.BATCH, "the batch has {} entries")


class ReplySize(NamedTuple):
    """At most. How much metadata the hits have is known only once they are read."""

    hits: int = 0
    vectors: int = 0

    @staticmethod
    def of(operation: Operation[Any]) -> "ReplySize":
        match operation:
            case Search(k=k, include=include):
                return ReplySize(k, k * ("vector" in include))
            case SearchMany(queries=queries):
                return ReplySize(*map(sum, zip(*map(ReplySize.of, queries), strict=True)))
            case SearchBatch(vectors=vectors, k=k):
                return ReplySize(len(vectors) * k)
            case ClassifyBatch():
                return ReplySize(operation.votes)
            case Get(ids=ids):
                return ReplySize(len(ids), len(ids))
            case Scan(limit=limit):
                return ReplySize(limit, limit)
            case Embed(texts=texts, images=images):
                return ReplySize(0, len(texts or images or ()))
        return ReplySize()

    def checked_bytes(self, form: Callable[[], Form]) -> int:
        """About how many it takes to build."""
        numbers = self.vectors and self.vectors * form().length
        for amount, limit, what in (self.hits, limits.REPLY_HITS, "hits"), (numbers, limits.REPLY_NUMBERS, "numbers"):
            if amount > limit:
                raise InvalidInput(f"the reply could hold {amount:,} {what}, over {limit:,}: split the batch")
        return 200 * self.hits + 40 * numbers
