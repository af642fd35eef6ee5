"""Everything within a radius: ever deeper searches, until the last hit lies outside."""

from collections.abc import Iterator

import numpy as np

from lshknn import limits
from lshknn.engines.protocol import Ask, Pairs, Table
from lshknn.errors import InvalidInput
from lshknn.hashing.base import chunks
from lshknn.values import Ranges
from lshknn.vectors import Vectors

DEPTHS = (10, 100, 1000)  # no deeper search is calibrated, so what holds more is scanned exactly


def pairs_in_range(table: Table, queries: Vectors, radius: float, ask: Ask) -> Iterator[Pairs]:
    waiting = np.arange(len(queries))
    for k in DEPTHS:
        if table.is_exact(ask._replace(k=k)):
            break
        unfinished = []
        for part in (waiting[part] for part in chunks(len(waiting), k)):
            distances, ids, *_ = table.search(queries[part], ask._replace(k=k))
            is_full = (distances <= radius).sum(axis=1) == k
            unfinished.append(part[is_full])
            hits = np.flatnonzero((distances <= radius) & ~is_full[:, None])
            yield Pairs(part[hits // distances.shape[1]], distances.ravel()[hits], [ids[i] for i in hits.tolist()])
        waiting = np.concatenate(unfinished)
    for pairs in table.within(queries if len(waiting) == len(queries) else queries[waiting], radius, ask):
        yield pairs._replace(queries=waiting[pairs.queries])


def in_range(table: Table, queries: Vectors, radius: float, ask: Ask) -> Ranges:
    owners, distances, ids = [np.empty(0, np.intp)], [np.empty(0)], list[str]()
    for pairs in pairs_in_range(table, queries, radius, ask):
        owners.append(pairs.queries)
        distances.append(pairs.distances)
        ids += pairs.ids
        if len(ids) > limits.BATCH_HITS:
            raise InvalidInput(f"over {limits.BATCH_HITS:,} hits are in range: lower the radius, or split the batch")
    keys = np.concatenate(distances), np.concatenate(owners)
    order = np.lexsort(keys)
    is_tied = (np.diff(keys[0][order]) == 0) & (np.diff(keys[1][order]) == 0)
    for start, end in np.flatnonzero(np.diff(is_tied, prepend=False, append=False)).reshape(-1, 2).tolist():
        order[start : end + 1] = sorted(order[start : end + 1].tolist(), key=ids.__getitem__)
    lims = keys[1][order].searchsorted(np.arange(len(queries) + 1))
    return Ranges(lims, keys[0][order], np.fromiter(ids, object, len(ids))[order])
