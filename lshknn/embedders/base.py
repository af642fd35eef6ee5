"""What an embedder provides, and the checked way to call one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from lshknn import images
from lshknn.errors import Error, InvalidInput, Unavailable
from lshknn.vectors import Floats, as_matrix

Medium = Literal["text", "image"]

IMAGES_AT_ONCE = 16


@runtime_checkable
class Embedder(Protocol):
    @property
    def medium(self) -> Medium: ...

    @property
    def dim(self) -> int: ...

    def embed(self, inputs: Sequence[Any], as_queries: bool) -> ArrayLike:
        """A row for each string, or for each upright RGB image of Pillow's. Several threads may call it at once."""


class BadInput(InvalidInput):
    """An embedder's refusal of the input at one position."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


def embed(embedder: Embedder, inputs: Sequence[Any], as_queries: bool, name: Callable[[int], str]) -> Floats:
    """From strings, or from images as they are in files. `name` says which is at fault."""
    is_text = embedder.medium == "text"
    step, parts = max(len(inputs), 1) if is_text else IMAGES_AT_ONCE, [np.empty((0, embedder.dim), np.float32)]
    for start in range(0, len(inputs), step):
        part = inputs[start : start + step]
        if not is_text:
            part = [images.decoded(image, name(i)) for i, image in enumerate(part, start)]
        try:
            with failing_as("the embedder failed"):
                parts.append(as_matrix(embedder.embed(part, as_queries)))
        except BadInput as error:
            raise InvalidInput(f"{name(start + error.position)}: {error}") from None
        if parts[-1].shape != (len(part), embedder.dim):
            raise Unavailable(f"the embedder gave {parts[-1].shape} numbers, not {(len(part), embedder.dim)}")
    return np.concatenate(parts)


@contextlib.contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Around the calls of libraries that have errors of every kind."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Unavailable(f"{what}: {type(error).__name__}: {str(error)[:500]}") from error
