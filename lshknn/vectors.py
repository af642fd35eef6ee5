"""Vectors at the door: from lists, arrays or base64 to checked float32, and back to JSON."""

import array
import base64
import binascii
from collections.abc import Callable, Iterator, ValuesView
from numbers import Number
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, WithJsonSchema

from lshknn import limits
from lshknn.errors import InvalidInput

Metric = Literal["l2", "cosine", "dot"]
Floats = NDArray[np.float32]

_FLOAT32 = np.dtype(np.float32)
_MAX_SQUARE = limits.NORM**2


def to_base64(values: NDArray[Any]) -> str:
    return base64.b64encode(values.astype("<f4", copy=False).tobytes()).decode()


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray) and np.ma.getmaskarray(value).any():
        raise InvalidInput("some values are masked")
    try:
        # array.array is faster than numpy here, and takes neither text nor None for a number.
        return np.asarray(array.array("d", value) if isinstance(value, list | tuple) else value)
    except OverflowError:
        raise InvalidInput("a number is too large for float32") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"expected a flat list of numbers ({error})") from None


def _floats(value: Any) -> Floats:
    if isinstance(value, str):
        try:
            return np.frombuffer(binascii.a2b_base64(value, strict_mode=True), "<f4")
        except ValueError:
            raise InvalidInput(f"{value!r:.40} is no vector: as text, one is base64 of little-endian float32") from None
    numbers = _array(value)
    if numbers.dtype == object and numbers.ndim == 1:
        return _floats(numbers.tolist())
    if numbers.dtype.kind not in "fiub":
        raise InvalidInput(
            f"expected a list or an array of numbers, not {getattr(value, 'dtype', type(value).__name__)}"
        )
    with np.errstate(over="ignore"):  # what overflows becomes infinite, which `check` names
        return numbers.astype(np.float32, copy=False)


def as_vector(value: Any) -> Floats:
    vector = value if type(value) is np.ndarray and value.dtype == _FLOAT32 else _floats(value)
    if vector.ndim != 1:
        raise InvalidInput(f"expected one vector, not an array of shape {vector.shape}")
    return vector


def as_matrix(value: Any, name: Callable[[int], str] = "vector {}".format) -> Floats:
    """One row a vector. `name` says which row is at fault."""
    if isinstance(value, Iterator | ValuesView):
        value = list(value)
    elif hasattr(value, "__array__") and (table := _array(value)).ndim and table.dtype == object:
        value = table.tolist()  # such as a data frame's column of arrays
    if not isinstance(value, list | tuple):
        matrix = _floats(value)
        if matrix.ndim != 2 and matrix.shape != (0,):
            raise InvalidInput(f"expected a list of vectors, not an array of shape {matrix.shape}")
        return matrix if matrix.ndim == 2 else matrix.reshape(0, 0)
    if value and isinstance(value[0], Number):
        raise InvalidInput("expected a list of vectors, not a list of numbers")
    rows = []
    for i, row in enumerate(value):
        try:
            rows.append(as_vector(row))
        except InvalidInput as error:
            raise InvalidInput(f"{name(i)}: {error}") from None
        if len(rows[i]) != len(rows[0]):
            raise InvalidInput(
                f"lengths differ: {name(0)} has {len(rows[0])} dimensions, and {name(i)} has {len(rows[i])} dimensions"
            )
    return np.array(rows) if rows else np.empty((0, 0), np.float32)


def check(vectors: Floats, dim: int, metric: Metric, name: Callable[[int], str]) -> Floats:
    """Return the rows as one contiguous block, or refuse the first that a collection of this kind cannot hold."""
    if not len(vectors):
        return np.empty((0, dim), np.float32)
    if vectors.shape[1] != dim:
        raise InvalidInput(f"{name(0)} has {vectors.shape[1]} dimensions, but the collection has {dim}")
    vectors = np.ascontiguousarray(vectors)
    squares = np.einsum("ij,ij->i", vectors, vectors)
    for i in np.flatnonzero(~((squares > 0) & (squares <= _MAX_SQUARE))).tolist():
        if not np.isfinite(vectors[i]).all():
            raise InvalidInput(f"{name(i)} holds NaN, infinity or a number too large for float32")
        if squares[i] > 0:
            raise InvalidInput(f"{name(i)} is longer than {limits.NORM:g}: its distances would overflow float32")
        if metric == "cosine" and not vectors[i].any():
            raise InvalidInput(f"{name(i)} is all zeros, which has no direction under the cosine metric")
    return vectors


def check_one(vector: Floats, dim: int, metric: Metric, name: str = "the vector") -> Floats:
    return check(vector[None], dim, metric, lambda _: name)[0]  # type: ignore[no-any-return]


def _to_json(vector: Floats, info: SerializationInfo) -> Any:
    return to_base64(vector) if info.context == "base64" else vector.tolist()


VECTOR_SCHEMA = {
    "description": "An array of numbers, or base64 of little-endian float32.",
    "anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "string", "contentEncoding": "base64"}],
}
MATRIX_JSON = (
    PlainSerializer(lambda matrix: [to_base64(row) for row in matrix]),
    WithJsonSchema({"type": "array", "items": VECTOR_SCHEMA}),
)
Vector = Annotated[Floats, PlainValidator(as_vector), PlainSerializer(_to_json), WithJsonSchema(VECTOR_SCHEMA)]
Matrix = Annotated[Floats, PlainValidator(lambda value: as_matrix(value)), *MATRIX_JSON]
