"""Label a query by the vote of its neighbours, or of some labels' own vectors. The nearer, the more a vote weighs."""

from collections.abc import Callable, Sequence

import numpy as np

from lshknn.engines.protocol import Ask, Found
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import EVERYTHING, Exists, all_of, negated, one_of
from lshknn.filters.pairs import Key, Scalar, key, scalars
from lshknn.hashing.base import Indices, chunks
from lshknn.ranking.measures import Doubles, distances_among
from lshknn.values import Classification, Vote
from lshknn.vectors import Floats, Metric

Ballot = list[Scalar]  # an item's values; it votes for each


def by_neighbours(
    search: Callable[[Indices, Ask], Found], count: int, ask: Ask, field: str, metric: Metric
) -> list[Classification]:
    """`search` takes the positions of some of the `count` queries. Only items that have the field are neighbours."""
    ask, results = ask._replace(metadata=True), dict[int, Classification]()
    labelled = all_of([ask.where or EVERYTHING, Exists(field), negated(one_of(field, [key(None)]))])
    # A filter costs time, and most often every item has a label. So only the queries that met one without take it.
    for is_filtered in (False, True):
        waiting = np.array([i for i in range(count) if i not in results], np.intp)
        for part in (waiting[part] for part in chunks(len(waiting), ask.k, 1 << 14) if len(waiting)):
            found = search(part, ask._replace(where=labelled) if is_filtered else ask)
            values = (scalars(entry, field) for entry in found.metadata or ())
            ballots = [[] if None in ballot else ballot for ballot in values]  # as the filter has it
            if is_filtered and not any(ballots):
                raise InvalidInput(f"field: no item that may vote has a value in {field!r}")
            for row, (i, distances) in enumerate(zip(part.tolist(), found.distances, strict=True)):
                own = ballots[row * len(distances) : (row + 1) * len(distances)]
                if is_filtered or (own and all(own)):
                    results[i] = _count(own, distances, metric)
    return [results[i] for i in range(count)]


def by_labels(queries: Floats, labels: Sequence[str], vectors: Floats, metric: Metric) -> list[Classification]:
    ballots, results = [list[Scalar]([label]) for label in labels], []
    for part in chunks(len(queries), 1, 64):
        distances_from = distances_among([*vectors, *queries[part]], metric)
        for i in range(len(queries[part])):
            results.append(_count(ballots, distances_from(len(labels) + i)[: len(labels)], metric))
    return results


def _count(ballots: list[Ballot], distances: Doubles, metric: Metric) -> Classification:
    """Of labels with equal shares, the one that came first wins."""
    shares: dict[Key, Vote] = {}
    if not (cast := [i for i, ballot in enumerate(ballots) if ballot]):
        return Classification(None, 0.0, [])
    for ballot, weight in zip(filter(None, ballots), _weights(distances[cast], metric).tolist(), strict=True):
        for name, label in {key(label): label for label in ballot if weight}.items():
            shares[name] = Vote(label, min(1.0, weight + (shares[name].confidence if name in shares else 0)))
    votes = sorted(shares.values(), key=lambda vote: -vote.confidence)
    return Classification(votes[0].label, votes[0].confidence, votes)


def _weights(distances: Doubles, metric: Metric) -> Doubles:
    """1 / distance, as shares of the whole. Any at distance 0 take it all."""
    if metric == "dot":  # it has no zero, so the nearest counts as being as far as the others are from it
        distances = distances - distances.min()
        distances += distances.mean()
    weights = 1 / distances if (distances > 0).all() else (distances <= 0).astype(np.float64)
    return np.asarray(weights / weights.sum())
