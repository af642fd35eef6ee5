"""From a filter as users write it, in MongoDB's spelling, to a condition."""

import math
import re
from collections.abc import KeysView, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from lshknn import limits
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import EVERYTHING, NOTHING, Bound, Condition, Exists, all_of, any_of, negated, one_of
from lshknn.filters.pairs import TIMES, Scalar, instant, key, point
from lshknn.values import now

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
SPAN = r"(\d{1,9}(?:\.\d{1,9})?)([smhdw])"
_RELATIVE = re.compile(rf"now(?:([+-]){SPAN})?", re.ASCII)
_BOUNDS = {"$gt": (True, 1), "$gte": (True, 0), "$lt": (False, -1), "$lte": (False, 0)}  # lower?, and the step to it
_OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $all $exists $not"


@dataclass(frozen=True)
class Filter:
    source: Any  # in plain JSON types
    condition: Condition
    is_relative: bool  # it says "now", so it means something else each time that it is parsed


def parse(source: Any) -> Filter:
    parser = _Parser()
    plain = parser.plain(source, 0)
    return Filter(plain, parser.filter(plain, 0), parser.is_relative)


def checked_path(path: Any) -> str:
    if not isinstance(path, str) or len(path) > limits.PATH:
        raise InvalidInput(f"a field is named by a string of at most {limits.PATH} characters, not {path!r:.60}")
    return _valid(path)


def _valid(text: str) -> str:
    try:
        return text if text.isascii() else text.encode().decode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{text!r:.60} is not valid Unicode") from None


class _Parser:
    def __init__(self) -> None:
        self.is_relative, self._values, self._conditions = False, 0, 0

    def plain(self, value: Any, depth: int) -> Any:
        self._values += 1
        if self._values > limits.FILTER_VALUES:
            raise InvalidInput(f"a filter may hold at most {limits.FILTER_VALUES:,} values")
        kind = type(value)
        if kind is bool or value is None or (kind is float and math.isfinite(value)):
            return value
        if kind is int and value.bit_length() < 4000:
            return value
        if isinstance(value, str):
            return _valid(str.__str__(value))
        if depth > 2 * limits.FILTER_DEPTH + 3:
            raise _too_deep()
        if kind is dict or isinstance(value, Mapping):
            return {checked_path(name): self.plain(member, depth + 1) for name, member in value.items()}
        if isinstance(value, list | tuple) and len(value) < 1000 and _is_simple(value):
            self._values += len(value)
            return list(value)
        if isinstance(value, list | tuple | set | frozenset | range | KeysView):
            return [self.plain(member, depth + 1) for member in value]
        if isinstance(value, date):
            return _Moment(value.isoformat()) if isinstance(value, datetime) else value.isoformat()
        if isinstance(value, np.datetime64):
            return _Moment(np.datetime_as_string(value, "us"))
        if hasattr(value, "tolist"):
            return self.plain(value.tolist(), depth + 1)
        raise InvalidInput(f"a filter cannot hold {value if kind is float else f'this {kind.__name__}'}")

    def filter(self, source: Any, depth: int) -> Condition:
        if not isinstance(source, dict):
            raise InvalidInput(f'a filter is an object, such as {{"price": {{"$lt": 50}}}}, not {source!r:.60}')
        if depth > limits.FILTER_DEPTH:
            raise _too_deep()
        return all_of([self._member(name, value, depth) for name, value in source.items()])

    def _member(self, name: str, value: Any, depth: int) -> Condition:
        if name in ("$and", "$or"):
            if not (isinstance(value, list) and value):
                raise InvalidInput(f"{name} takes a list of one or more filters")
            return (all_of if name == "$and" else any_of)([self.filter(part, depth + 1) for part in value])
        if name == "$not":
            return negated(self.filter(value, depth + 1))
        if name.startswith("$"):
            raise InvalidInput(f"{name!r:.60} is neither a field nor one of $and, $or and $not")
        try:
            return self._field(name, value if isinstance(value, dict) else {"$eq": value}, depth)
        except InvalidInput as error:
            raise InvalidInput(f"{name!r:.60}: {error}") from None

    def _field(self, path: str, operators: Any, depth: int) -> Condition:
        if not (isinstance(operators, dict) and operators):
            raise InvalidInput(f"expected an object with some of the operators {_OPERATORS}")
        if depth > limits.FILTER_DEPTH:
            raise _too_deep()
        return all_of([self._operator(path, name, operand, depth) for name, operand in operators.items()])

    def _operator(self, path: str, name: str, operand: Any, depth: int) -> Condition:
        if name in _BOUNDS:
            return self._bound(path, name, operand)
        if name in ("$eq", "$ne"):
            found = self._among(path, [operand])
            return found if name == "$eq" else negated(found)
        if name in ("$in", "$nin", "$all"):
            if not isinstance(operand, list):
                raise InvalidInput(f"{name} takes a list, not {operand!r:.60}")
            if name == "$all":
                return all_of([self._among(path, [value]) for value in operand]) if operand else NOTHING
            return self._among(path, operand) if name == "$in" else negated(self._among(path, operand))
        if name == "$exists":
            if not isinstance(operand, bool):
                raise InvalidInput(f"$exists takes true or false, not {operand!r:.60}")
            self._count()
            found = EVERYTHING if path in TIMES else Exists(path)
            return found if operand else negated(found)
        if name == "$not":
            return negated(self._field(path, operand, depth + 1))
        if name.startswith("$") or f"${name}" in _OPERATORS.split():
            raise InvalidInput(f"{name!r:.60} is not one of the operators {_OPERATORS}")
        raise InvalidInput(f"a field within it is named by a dotted path, as in {f'{path}.{name}'!r:.120}")

    def _among(self, path: str, values: list[Scalar]) -> Condition:
        if path in TIMES:
            return any_of([all_of([self._bound(path, side, time) for side in ("$gte", "$lte")]) for time in values])
        self._count()
        for kind in set(map(type, values)):
            if kind is list or kind is dict:
                raise InvalidInput(
                    "only scalars can be equal: use $in or $all for a list, and dotted paths for an object"
                )
            if kind is _Moment:
                raise InvalidInput("a time can be spelled in many ways: compare it with $gte and $lte")
        found = one_of(path, map(key, values))
        return any_of([found, negated(Exists(path))]) if None in values else found

    def _bound(self, path: str, name: str, operand: Any) -> Condition:
        self._count()
        is_number = isinstance(operand, int | float) and not isinstance(operand, bool) and path not in TIMES
        if (value := operand if is_number else self._time(operand)) is None:
            takes = "a date" if path in TIMES else "a number or a date"
            raise InvalidInput(f'{name} takes {takes} ("2027-01-31", RFC 3339 or "now-2d"), not {operand!r:.60}')
        (is_lower, step), (nearest, remainder) = _BOUNDS[name], point(value)
        return Bound(path, "number" if is_number else "date", is_lower, (nearest, remainder + step))

    def _time(self, operand: Any) -> int | None:
        if not (isinstance(operand, str) and (relative := _RELATIVE.fullmatch(operand))):
            return instant(operand)
        self.is_relative, (sign, amount, unit) = True, relative.groups()
        return now() + (round(float(sign + amount) * SECONDS[unit] * 1e6) if sign else 0)

    def _count(self) -> None:
        self._conditions += 1
        if self._conditions > limits.FILTER_CONDITIONS:
            raise InvalidInput(f"a filter may have at most {limits.FILTER_CONDITIONS} conditions; a list in $in is one")


def _is_simple(values: Sequence[Any]) -> bool:
    """Ordinary integers alone, or ASCII strings alone, which need no look one by one."""
    kinds = set(map(type, values))
    return "".join(values).isascii() if kinds == {str} else kinds == {int} and max(map(abs, values)) < 2**64


class _Moment(str):
    """The text of what was given as a time."""


def _too_deep() -> InvalidInput:
    return InvalidInput(f"$and, $or and $not may be nested at most {limits.FILTER_DEPTH} deep")


Where = Annotated[
    Filter,
    PlainValidator(parse),
    PlainSerializer(lambda filter: filter.source),
    WithJsonSchema({"type": "object", "description": 'As in MongoDB: {"brand": "acme", "price": {"$lt": 50}}.'}),
]
FieldPath = Annotated[str, PlainValidator(checked_path), WithJsonSchema({"type": "string", "maxLength": limits.PATH})]


def condition_of(filter: Filter | None) -> Condition | None:
    return None if filter is None or filter.condition == EVERYTHING else filter.condition
