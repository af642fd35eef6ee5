"""An item's metadata: any JSON object. Checked at the door, stored as JSON text, changed by merge patches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import PydanticSerializationError, from_json, to_json

from lshknn import limits
from lshknn.errors import InvalidInput

Metadata = dict[str, Any]

_LARGEST_INTEGER = 10**1000
_OBJECTS, _ARRAYS = (dict, Mapping), (list, tuple)  # dict is named as it is much quicker to test for


def checked(value: Any, id: str) -> Metadata:
    """A copy of the metadata of item `id` in plain JSON types, or an error that names the field at fault."""
    try:
        if not isinstance(value, _OBJECTS):
            raise InvalidInput(f"expected an object, not {type(value).__name__}")
        plain: Metadata = _plain(value, ())
        if (size := len(to_json(plain))) > limits.METADATA_BYTES:
            raise InvalidInput(f"it takes {size:,} bytes as JSON, and the limit is {limits.METADATA_BYTES:,}")
    except InvalidInput as error:
        raise InvalidInput(f"metadata of item {id!r}: {error}") from None
    except PydanticSerializationError:
        raise InvalidInput(f"metadata of item {id!r}: it holds text that is not valid Unicode") from None
    return plain


def _plain(value: Any, path: tuple[str, ...]) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None or (kind is float and math.isfinite(value)):
        return value
    if kind is int and abs(value) < _LARGEST_INTEGER:
        return value
    if isinstance(value, _ARRAYS + _OBJECTS):
        if len(path) >= limits.METADATA_DEPTH:
            raise InvalidInput(f"it is nested more than {limits.METADATA_DEPTH} deep")
        if 2 * len(value) > limits.METADATA_BYTES:  # not worth copying first
            raise InvalidInput(f"it takes more bytes as JSON than the limit, {limits.METADATA_BYTES:,}")
        if isinstance(value, _ARRAYS):
            return [_plain(member, (*path, str(i))) for i, member in enumerate(value)]
        plain = {}
        for key, member in value.items():
            if not isinstance(key, str):
                raise InvalidInput(f"the keys of {'.'.join(path) or 'metadata'!r} must be strings")
            plain[key] = member if type(member) is str else _plain(member, (*path, key))
        return plain
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU" and value.dtype != np.longdouble:
        return _plain(value.tolist(), path)
    found = {float: f"{value}" if kind is float else "", int: "too large a number"}.get(kind) or f"a {kind.__name__}"
    raise InvalidInput(f"{'.'.join(path)!r} is {found}, which JSON cannot hold: use None, a number or a string")


def merged(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch (RFC 7396): objects merge, null removes a field, and anything else replaces it."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


class Change(NamedTuple):
    old: Metadata
    new: Metadata
    text: bytes | None  # the new, as `dumps` gives it


def patched(texts: Mapping[str, bytes | None], ids: Sequence[str], patches: Sequence[Metadata]) -> dict[str, Change]:
    """What those of the patches that are for some items make of their stored metadata, in order. Both are by id."""
    old = dict(zip(texts, loads(list(texts.values())), strict=True))
    new = old.copy()
    for id, patch in zip(ids, patches, strict=True):
        if id in new:
            new[id] = merged(new[id], patch)
    changes = {id: Change(old[id], entry, dumps(entry)) for id, entry in new.items()}
    for id, change in changes.items():
        if len(change.text or b"") > limits.METADATA_BYTES:  # its parts were checked, so only its size can be wrong
            checked(change.new, id)
    return changes


def at(value: Any, path: str) -> Iterator[Any]:
    """The values at a dotted path, which may lead through lists."""
    if isinstance(value, list):
        for member in value:
            yield from at(member, path)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key == path:
                yield member
            elif path.startswith(f"{key}."):
                yield from at(member, path[len(key) + 1 :])


def trimmed(value: Any, paths: Sequence[str]) -> Any:
    """Only what is at or under these dotted paths, nested as it was."""
    if isinstance(value, list):
        return [kept for member in value if isinstance(member, dict | list) and (kept := trimmed(member, paths))]
    result = {}
    for key, member in value.items():
        if any(key == path or key.startswith(f"{path}.") for path in paths):
            result[key] = member
        elif isinstance(member, dict | list):
            inner = [path[len(key) + 1 :] for path in paths if path.startswith(f"{key}.")]
            if inner and (kept := trimmed(member, inner)):
                result[key] = kept
    return result


def dumps(metadata: Metadata | None) -> bytes | None:
    return to_json(metadata) if metadata else None


def loads(texts: Sequence[bytes | None]) -> list[Metadata]:
    """Parse what `dumps` gave, many in one call."""
    parsed: list[Metadata] = from_json(b"[%b]" % b",".join([text or b"{}" for text in texts]))
    return parsed
