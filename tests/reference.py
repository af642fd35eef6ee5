"""Filters as the docs state them, in plain Python, and random metadata and filters to try them on."""

import operator
import re
from datetime import UTC, datetime

ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
NUMBERS = [0, -0.0, 1, 1.0, -1, 2.5, 1e-300, -1e300, 2**53, 2**53 + 1, float(2**53), 2**63 - 1, 2**63 - 2, -(2**63)]
DATES = ["2024-02-29", "2024-02-29T00:00:00Z", "2024-02-29T01:00:00+01:00", "2024-02-28 23:59:59.999999", "0001-01-01"]
DATES += ["9999-12-31T23:59:59.999998Z", "9999-12-31T23:59:59.999999z"]
OTHERS = ["", "1", "a", "A", "t", "é\0", "x" * 40_000, "x" * 40_000 + "y", "2023-02-29", True, False, None]
KEYS = ["a", "b", "a.b", "", 'q"é\\', "ab", "$x"]
PATHS = ["a", "b", "a.b", "b.a", "a.b.a", "", ".a", "a.", 'q"é\\', "ab", "a.$x", "none"]


def flattened(value, path=()):
    if isinstance(value, dict):
        return [pair for key, member in value.items() for pair in flattened(member, (*path, key))]
    if isinstance(value, list):
        return [pair for member in value for pair in flattened(member, path)]
    return [(".".join(path), value)]


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_date(value):
    try:
        moment = datetime.fromisoformat(value.upper()) if re.match(r"\d{4}-", value) else None
    except (ValueError, TypeError):
        return None
    return moment and (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(2000, 1, 1, tzinfo=UTC),)


def holds(pairs, path, name, operand):
    values = [value for found, value in pairs if found == path]
    match name:
        case "$exists":
            return operand == any(found == path or found.startswith(path + ".") for found, _ in pairs)
        case "$eq" if operand is None:
            return None in values or holds(pairs, path, "$exists", False)
        case "$eq":
            return any(value == operand and is_number(value) == is_number(operand) for value in values)
        case "$ne":
            return not holds(pairs, path, "$eq", operand)
        case "$in":
            return any(holds(pairs, path, "$eq", value) for value in operand)
        case "$nin":
            return not holds(pairs, path, "$in", operand)
        case "$all":
            return bool(operand) and all(holds(pairs, path, "$eq", value) for value in operand)
        case "$not":
            return not all(holds(pairs, path, *entry) for entry in operand.items())
    if is_number(operand):
        return any(ORDERS[name](value, operand) for value in values if is_number(value))
    return any(ORDERS[name](date, as_date(operand)) for date in map(as_date, values) if date)


def passes(metadata, where):
    def member(name, value):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(metadata, part) for part in value)
        if name == "$not":
            return not passes(metadata, value)
        operators = value if isinstance(value, dict) else {"$eq": value}
        return all(holds(flattened(metadata), name, *entry) for entry in operators.items())

    return all(member(*entry) for entry in where.items())


def scalar(random):
    return random.choice(random.choice([NUMBERS, DATES, OTHERS]))


def messy_metadata(random, depth=0):
    def value(depth):
        kind = random.random() + 0.2 * depth
        if kind < 0.25:
            return messy_metadata(random, depth + 1)
        return [value(depth + 1) for _ in range(random.randrange(4))] if kind < 0.5 else scalar(random)

    return {key: value(depth) for key in random.sample(KEYS, random.randrange(5))}


def random_filter(random, depth=0):
    def operand(name):
        if name in ORDERS:
            return random.choice(NUMBERS + DATES)
        if name in ("$in", "$nin", "$all"):
            return [scalar(random) for _ in range(random.randrange(3 if name == "$all" else 30))]
        return {"$exists": lambda _: random.random() < 0.5, "$not": operators}.get(name, scalar)(random)

    def operators(random):
        names = random.sample(
            [*ORDERS, "$eq", "$ne", "$in", "$nin", "$all", "$exists", "$not"], random.choice([1, 1, 2])
        )
        return {name: operand(name) for name in names}

    if depth < 2 and random.random() < 0.35:
        parts = [random_filter(random, depth + 1) for _ in range(random.randint(1, 3))]
        return random.choice([{"$and": parts}, {"$or": parts}, {"$not": parts[0]}])
    paths = random.sample(PATHS, random.choice([1, 1, 1, 2]))
    return {path: scalar(random) if random.random() < 0.2 else operators(random) for path in paths}
