"""Everything within a radius: ever deeper searches, until the last hit lies outside."""

import numpy as np

from lshknn import limits
from lshknn.engines.protocol import Ask, Table
from lshknn.errors import InvalidInput
from lshknn.hashing.base import chunks
from lshknn.values import Ranges
from lshknn.vectors import Floats

DEPTHS = (10, 100, 1000)  # no deeper search is calibrated, so what holds more is scanned exactly


def in_range(table: Table, queries: Floats, radius: float, ask: Ask) -> Ranges:
    found: list[tuple[np.ndarray, list[str]]] = [(np.empty(0), [])] * len(queries)
    waiting, total = np.arange(len(queries)), 0

    def keep(i: int, distances: np.ndarray, ids: list[str]) -> None:
        nonlocal total
        found[i], total = (distances, ids), total + len(ids)
        if total > limits.BATCH_HITS:
            raise InvalidInput(f"over {limits.BATCH_HITS:,} hits are in range: lower the radius, or split the batch")

    for k in DEPTHS:
        unfinished = []
        for part in (waiting[part] for part in chunks(len(waiting), k)):
            distances, ids, *_ = table.search(queries[part], ask._replace(k=k))
            counts, width = (distances <= radius).sum(axis=1), distances.shape[1]
            unfinished.append(part[counts == k])
            for j in np.flatnonzero((counts > 0) & (counts < k)).tolist():
                keep(part[j], distances[j, : counts[j]].copy(), ids[j * width : j * width + counts[j]])
        waiting = np.concatenate(unfinished)
    for i in waiting.tolist():
        pairs = sorted(table.within(queries[i], radius, ask.where))
        keep(i, np.array([distance for distance, _ in pairs]), [id for _, id in pairs])
    return Ranges(
        np.cumsum([0, *(len(ids) for _, ids in found)]),
        np.concatenate([np.empty(0), *(distances for distances, _ in found)]),
        np.fromiter((id for _, ids in found for id in ids), object, total),
    )
