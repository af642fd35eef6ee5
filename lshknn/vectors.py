"""Vectors at the door: from lists, arrays or base64 to arrays of numbers, and back to JSON.

The door does not know the collection, so it rounds nothing: the numbers may be positions that float32 cannot hold.
"""

import array
from collections.abc import Callable, Iterator, Sequence, ValuesView
from numbers import Number
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, WithJsonSchema

from lshknn import limits
from lshknn.errors import InvalidInput

Metric = Literal["l2", "cosine", "dot", "hamming", "jaccard"]
DENSE_METRICS: tuple[Metric, ...] = ("l2", "cosine", "dot")
Floats = NDArray[np.float32]
Numbers = NDArray[Any]  # one vector
Vectors = NDArray[Any]  # a matrix, or where lengths may differ, an array of arrays

WHOLE_FLOAT32 = 1 << 24  # float32 holds every whole number up to this

_BYTES = "uint8:"  # how the Python client sends those, as they may be packed bits, which must be refused
_FLOAT32, _SENT = np.dtype(np.float32), np.dtype("<f4")
_MAX_SQUARE = limits.NORM**2


def to_base64(values: NDArray[Any]) -> str:
    return bytes_to_base64(_float32(values).astype(_SENT, copy=False))


def bytes_to_base64(values: NDArray[Any]) -> str:
    return pybase64.b64encode_as_string(values.tobytes())


def ragged(rows: Sequence[Numbers]) -> Vectors:
    return np.fromiter(rows, object, len(rows))


def _float32(numbers: NDArray[Any]) -> Floats:
    if numbers.dtype == _FLOAT32:
        return numbers
    with np.errstate(over="ignore"):  # what overflows becomes infinite, which `check` names
        return numbers.astype(np.float32)


def _array(value: Any) -> NDArray[Any]:
    # numpy imports `ma` on its first use, and slowly.
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray) and np.ma.getmaskarray(value).any():
        raise InvalidInput("some values are masked")
    try:
        # array.array is faster than numpy here, and takes neither text nor None for a number.
        return np.asarray(array.array("d", value) if isinstance(value, list | tuple | set | frozenset) else value)
    except OverflowError:
        raise InvalidInput("a number is too large for float32") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"expected a flat list of numbers ({error})") from None


def _numbers(value: Any) -> NDArray[Any]:
    if isinstance(value, str):
        try:
            if value.startswith(_BYTES):
                return np.frombuffer(pybase64.b64decode(value.removeprefix(_BYTES), validate=True), np.uint8)
            return np.frombuffer(pybase64.b64decode(value, validate=True), _SENT)
        except ValueError:
            raise InvalidInput(f"{value!r:.40} is no vector: as text, one is base64 of little-endian float32") from None
    if hasattr(value, "tolil"):
        raise InvalidInput("of a sparse matrix, pass .toarray(), or for sets .tolil().rows")
    numbers = _array(value)
    if numbers.dtype == object and numbers.ndim == 1:
        return _numbers(numbers.tolist())
    if numbers.dtype.kind not in "fiub":
        raise InvalidInput(
            f"expected a list or an array of numbers, not {getattr(value, 'dtype', type(value).__name__)}"
        )
    return numbers


def as_numbers(value: Any) -> Numbers:
    vector = _numbers(value)
    if vector.ndim != 1:
        raise InvalidInput(f"expected one vector, not an array of shape {vector.shape}")
    return vector


def as_vector(value: Any) -> Floats:
    is_ready = type(value) is np.ndarray and value.dtype == _FLOAT32 and value.ndim == 1
    return value if is_ready else _float32(as_numbers(value))


def as_vectors(value: Any, name: Callable[[int], str] = "vector {}".format) -> Vectors:
    """`name` says which one is at fault."""
    if isinstance(value, Iterator | ValuesView):
        value = list(value)
    elif hasattr(value, "__array__") and (table := _array(value)).ndim and table.dtype == object:
        value = table.tolist()  # such as a data frame's column of arrays
    if not isinstance(value, list | tuple):
        matrix = _numbers(value)
        if matrix.ndim != 2 and matrix.shape != (0,):
            raise InvalidInput(f"expected a list of vectors, not an array of shape {matrix.shape}")
        return matrix if matrix.ndim == 2 else matrix.reshape(0, 0)
    if value and isinstance(value[0], Number):
        raise InvalidInput("expected a list of vectors, not a list of numbers")
    rows = []
    for i, row in enumerate(value):
        try:
            rows.append(as_numbers(row))
        except InvalidInput as error:
            raise InvalidInput(f"{name(i)}: {error}") from None
    if len(set(map(len, rows))) > 1:
        return ragged(rows)
    return np.array(rows) if rows else np.empty((0, 0), np.float32)


def as_matrix(value: Any) -> Floats:
    if (rows := as_vectors(value)).dtype == object:
        raise InvalidInput(f"the lengths of the vectors differ, from {min(map(len, rows))} to {max(map(len, rows))}")
    return _float32(rows)


def check(vectors: Vectors, dim: int, metric: Metric, name: Callable[[int], str]) -> Floats:
    """Return the rows as one contiguous block, or refuse the first that a dense collection cannot hold."""
    if not len(vectors):
        return np.empty((0, dim), np.float32)
    if vectors.shape[1:] != (dim,):
        i = next(i for i, row in enumerate(vectors) if len(row) != dim)
        raise InvalidInput(f"{name(i)} has {len(vectors[i])} dimensions, but the collection has {dim}")
    vectors = np.ascontiguousarray(_float32(vectors))
    squares = np.einsum("ij,ij->i", vectors, vectors)
    for i in np.flatnonzero(~((squares > 0) & (squares <= _MAX_SQUARE))).tolist():
        if not np.isfinite(vectors[i]).all():
            raise InvalidInput(f"{name(i)} holds NaN, infinity or a number too large for float32")
        if squares[i] > 0:
            raise InvalidInput(f"{name(i)} is longer than {limits.NORM:g}: its distances would overflow float32")
        if metric == "cosine" and not vectors[i].any():
            raise InvalidInput(f"{name(i)} is all zeros, which has no direction under the cosine metric")
    return vectors


def _sent(vector: Numbers) -> str | list[float]:
    if vector.dtype == np.uint8:
        return _BYTES + bytes_to_base64(vector)
    may_be_positions = vector.dtype != _FLOAT32 and WHOLE_FLOAT32 < float(vector.max(initial=0)) < 2.0**63
    return vector.tolist() if may_be_positions else to_base64(vector)


def _to_json(vector: Numbers, info: SerializationInfo) -> Any:
    return _sent(vector) if info.context == "base64" else vector.tolist()


def _stored_to_json(vector: Numbers, info: SerializationInfo) -> Any:
    return to_base64(vector) if info.context == "base64" and vector.dtype == _FLOAT32 else vector.tolist()


def _stored_from_json(value: Any) -> Numbers:
    is_positions = isinstance(value, list) and all(type(number) is int for number in value)
    return np.array(value, np.int64) if is_positions else as_vector(value)


VECTOR_SCHEMA = {
    "description": "An array of numbers, or base64 of little-endian float32. For sets, the positions that are set.",
    "anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "string", "contentEncoding": "base64"}],
}
MATRIX_JSON = (
    PlainSerializer(lambda matrix: list(map(_sent, matrix))),
    WithJsonSchema({"type": "array", "items": VECTOR_SCHEMA}),
)
Vector = Annotated[Numbers, PlainValidator(as_numbers), PlainSerializer(_to_json), WithJsonSchema(VECTOR_SCHEMA)]
Matrix = Annotated[Vectors, PlainValidator(lambda value: as_vectors(value)), *MATRIX_JSON]
StoredVector = Annotated[  # in a reply: float32, or positions as int64
    Numbers, PlainValidator(_stored_from_json), PlainSerializer(_stored_to_json), WithJsonSchema(VECTOR_SCHEMA)
]
