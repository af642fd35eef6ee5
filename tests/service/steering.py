"""Schemathesis's hooks. Left alone, nearly all of its requests would end at a 404, or a vector of the wrong length."""

import functools
import random

import schemathesis

import lshknn
from tests.support import clustered

DIM, ITEMS = 4, 200


@functools.lru_cache(1)
def restock(url, operation):
    """Once for each operation, as the one before may have dropped or emptied the collection."""
    with lshknn.connect(url) as db:
        for alias in db.aliases():
            db.alias(alias, None)
        for name in db.names():
            db.drop(name)
        shop = db.create("shop", DIM, "l2")
        shop.upsert(range(ITEMS), clustered(ITEMS, DIM), [{"0": i % 7, "title": f"item {i}"} for i in range(ITEMS)])
        shop.fit()


def fitted(value, key=None):
    """With DIM numbers in each vector, and ids that exist."""
    if key in ("id", "_id") and isinstance(value, str | int):
        return len(str(value))
    if key in ("vector", "_aknn_vector") and isinstance(value, str | list):
        return [*(value if isinstance(value, list) else []), *range(1, DIM + 1)][:DIM]
    if isinstance(value, list):
        return [fitted(member, "vector" if key in ("vectors", "sample") else None) for member in value]
    return {name: fitted(member, name) for name, member in value.items()} if isinstance(value, dict) else value


@schemathesis.hook
def before_call(context, case, kwargs):
    restock(case.operation.schema.get_base_url(), case.operation.label)
    chance = random.Random(ascii((case.path_parameters, case.query, case.body)))
    if chance.random() < 0.75:  # the rest stay as they are
        known = {"name": "shop", "id": "7"}
        case.path_parameters = {key: known.get(key, value) for key, value in (case.path_parameters or {}).items()}
        if case.operation.path.endswith("/search") and isinstance(case.body, dict):  # most options exclude some others
            case.body = {"vector": []} | dict(chance.sample(list(case.body.items()), min(2, len(case.body))))
        case.body = fitted(case.body)
