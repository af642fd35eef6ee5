"""Metadata as two fields, however many names it has, and conditions as clauses on those.

A string, boolean, null or existence is a term of its path and value. A number or date is a 128-bit point, which the
`ip` type indexes: 48 bits of hash of its path and kind, 64 of sortable double, and 16 of remainder.
"""

import functools
import hashlib
import math
import struct

from lshknn import limits
from lshknn.engines.cluster.client import Json
from lshknn.filters.conditions import Among, Bound, Condition, Exists, Group, Not
from lshknn.filters.pairs import TIMES, Point, enclosing, instant, key, pairs, point
from lshknn.metadata import Metadata

LONGEST_TERM = 100  # characters; longer ones are hashed
EXISTS = "e"  # no key of a value
_DOUBLE, _POINT, _SIGN = struct.Struct(">d"), struct.Struct(">6sQH"), 1 << 63


def fields(metadata: Metadata) -> Json:
    terms, points, paths = [], [], set[str]()
    for path, value in pairs(metadata):
        paths.update(enclosing(path))
        if len(path) > limits.PATH:
            continue
        if not isinstance(found := key(value), str):
            points.append(_address(path, "number", found))
            continue
        terms.append(_term(path, found))
        if (time := instant(value)) is not None:
            points.append(_address(path, "date", point(time)))
    terms += [_term(path, EXISTS) for path in sorted(paths)]
    return {"terms": list(dict.fromkeys(terms)), "points": list(dict.fromkeys(points))}


def clauses(condition: Condition | None) -> list[Json]:
    """For the `filter` of a bool query."""
    return [] if condition is None else [_clause(condition)]


def _clause(condition: Condition) -> Json:
    match condition:
        case Group(False, ()):
            return {"match_none": {}}
        case Group(needs_all, parts):
            return {"bool": {"filter" if needs_all else "should": list(map(_clause, parts))}}
        case Not(part):
            return {"bool": {"must_not": _clause(part)}}
        case Exists(path):
            return {"term": {"terms": _term(path, EXISTS)}}
        case Among(path, keys):
            terms = sorted(_term(path, key) for key in keys if isinstance(key, str))
            points = sorted(_address(path, "number", key) for key in keys if not isinstance(key, str))
            either = [{"terms": {field: values}} for field, values in (("terms", terms), ("points", points)) if values]
            return either[0] if len(either) == 1 else {"bool": {"should": either}}
        case Bound(path, _, is_lower, (nearest, remainder)) if path in TIMES:
            time = max(-(1 << 62), min(1 << 62, int(nearest) + remainder))
            return {"range": {TIMES[path]: {"gte" if is_lower else "lte": time}}}
        case Bound(path, kind, is_lower, bound):
            low, high = (bound, (math.inf, 32_767)) if is_lower else ((-math.inf, -32_767), bound)
            return {"range": {"points": {"gte": _address(path, kind, low), "lte": _address(path, kind, high)}}}
    raise AssertionError(condition)


def _term(path: str, value: str) -> str:
    term = f"{len(path)}:{path}{value}"
    return term if len(term) <= LONGEST_TERM else f"#{hashlib.sha256(term.encode()).hexdigest()}"


@functools.lru_cache(4096)
def _hash(path: str, kind: str) -> bytes:
    return hashlib.sha256(f"{kind}:{path}".encode()).digest()[:6]


def _address(path: str, kind: str, point: Point) -> str:
    bits = int.from_bytes(_DOUBLE.pack(point[0]))
    sortable = bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN)
    return _POINT.pack(_hash(path, kind), sortable, point[1] + 32_768).hex(":", 2)
