"""Rankings that are not by distance alone. Each sets the `score` of its hits."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lshknn.engines.protocol import Table
from lshknn.errors import InvalidInput
from lshknn.filters.pairs import TIMES, Scalar, instant, key, microseconds, scalars
from lshknn.filters.syntax import SECONDS, SPAN, FieldPath
from lshknn.ranking.measures import Doubles
from lshknn.values import Hit, now

RANK_OFFSET = 60  # the usual constant of reciprocal rank fusion (Cormack et al., 2009)
TICKS = 16  # a half-life; ages are counted from the next tick, so that pages asked for one after another agree


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value.total_seconds() if isinstance(value, timedelta) else value
    if not (span := re.fullmatch(SPAN, value, re.ASCII)):
        raise InvalidInput(f'expected seconds, or a number and one of s, m, h, d and w, as in "7d", not {value!r:.40}')
    return float(span[1]) * SECONDS[span[2]]


class Boost(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    field: FieldPath
    weight: float = Field(ge=-1e9, le=1e9, description="At 1, it counts as much as nearness. Below 0, less is better.")
    half_life: Annotated[float, Field(ge=1e-3, le=1e12), BeforeValidator(_seconds, float | str)] | None = Field(
        None, description='Makes it a boost by recency, of a date: seconds, or as in "7d".'
    )

    @model_validator(mode="after")
    def _times_decay(self) -> Self:
        if self.field in TIMES and self.half_life is None:
            raise InvalidInput(f"a boost by {self.field} needs a half_life")
        return self


def fused(nearest: list[Hit], matching: list[Hit]) -> list[Hit]:
    """By reciprocal rank."""
    hits = {hit.id: hit for hit in (*matching, *nearest)}
    for ranking in (nearest, matching):
        for rank, hit in enumerate(ranking, 1):
            hits[hit.id].score = (hits[hit.id].score or 0) + 1 / (RANK_OFFSET + rank)
    return _ordered(list(hits.values()))


def boosted(table: Table, hits: list[Hit], boosts: Sequence[Boost]) -> list[Hit]:
    scores = relevance(hits) + sum(boost.weight * _strengths(table, hits, boost) for boost in boosts)
    for hit, score in zip(hits, scores.tolist(), strict=True):
        hit.score = score
    return _ordered(hits)


def relevance(hits: list[Hit]) -> Doubles:
    """From 0 for the worst of these to 1 for the best: by score if they have one, or else by distance."""
    return _spread(np.array([-hit.distance if hit.score is None else hit.score for hit in hits]))


def _strengths(table: Table, hits: list[Hit], boost: Boost) -> Doubles:
    """From 0 to 1. An item without the field is never favoured, whichever way the weight points."""
    values = _values(table, hits, boost)
    if boost.half_life is None:
        strengths = _spread(np.clip(values, -1e300, 1e300))
    else:
        half_life = boost.half_life * 1e6
        tick = math.ceil(now() * TICKS / half_life) * half_life / TICKS
        strengths = np.exp2(np.minimum(values - tick, 0) / half_life)
    return np.nan_to_num(strengths, nan=float(boost.weight < 0))


def _values(table: Table, hits: list[Hit], boost: Boost) -> Doubles:
    """Each hit's greatest number, or latest date, at the field. NaN where it has none."""
    if name := TIMES.get(boost.field):
        times = {item.id: microseconds(getattr(item, name)) for item in table.get([hit.id for hit in hits])}
        return np.array([times.get(hit.id) for hit in hits], np.float64)
    found = [scalars(hit.metadata or {}, boost.field) for hit in hits]
    read, other = (_numbers, _dates) if boost.half_life is None else (_dates, _numbers)
    wanted = list(map(read, found))
    if found and not any(wanted) and all(map(other, found)):  # a mistake in the request, not a few dirty values
        holds = "dates, so it needs a half_life" if boost.half_life is None else "numbers, and half_life is for dates"
        raise InvalidInput(f"boost: {boost.field!r} holds {holds}")
    return np.array([max(values) if values else math.nan for values in wanted], np.float64)


def _numbers(values: list[Scalar]) -> list[float]:
    return [point[0] for point in map(key, values) if not isinstance(point, str)]


def _dates(values: list[Scalar]) -> list[float]:
    return [float(time) for time in map(instant, values) if time is not None]


def _spread(values: Doubles) -> Doubles:
    """Onto 0 to 1. Values that are all the same become a half."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return values * 0 + 0.5
    return np.asarray((values - known.min()) / (known.max() - known.min()))


def _ordered(hits: list[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (-(hit.score or 0), hit.distance, hit.id))
