"""One query vector from items that are liked and items that are not."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator

from lshknn import limits
from lshknn.engines.protocol import Engine, Table
from lshknn.errors import InvalidInput, NotFound
from lshknn.forms import Form
from lshknn.hashing.space import directions
from lshknn.names import Id, Name, is_bare
from lshknn.values import Item
from lshknn.vectors import Numbers, Vector, Vectors


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: Id | None = None
    vector: Vector | None = None
    weight: float = Field(default=1.0, gt=0, le=1e9)
    collection: Name | None = Field(default=None, description="The one that holds `id`, if not the one searched.")

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.id is None) == (self.vector is None) or (self.collection and self.id is None):
            raise InvalidInput("give either a vector, or an id and perhaps its collection")
        return self


def _as_example(value: Any, validate: Any) -> Any:
    return validate(value if isinstance(value, Mapping | Example) else {"id" if is_bare(value) else "vector": value})


def _as_list(value: Any) -> Any:
    entries = [value] if is_bare(value) else list(itertools.islice(value, limits.EXAMPLES + 1))
    if entries and isinstance(entries[0], float | np.floating):
        raise InvalidInput("expected a list of ids or vectors, not of numbers: put a lone vector in a list")
    return entries


_Entry = Annotated[Example, WrapValidator(_as_example, Example | Id | Vector)]
Examples = Annotated[
    list[_Entry], Field(max_length=limits.EXAMPLES), BeforeValidator(_as_list, list[_Entry] | Example | Id)
]


class Taste(NamedTuple):
    query: Numbers
    own_items: list[Item]  # the examples that are in the collection searched
    missing: list[str]  # the ids that were not found


def taste(engine: Engine, table: Table, like: Sequence[Example], unlike: Sequence[Example]) -> Taste:
    """The weighted mean of what is liked, moved on by the mean of the weighted steps from what is not to there."""
    name, form, stored, missing = table.name, table.settings.form, dict[tuple[str, str], Item](), list[str]()
    wanted = dict.fromkeys((entry.collection or name, entry.id) for entry in (*like, *unlike) if entry.id is not None)
    own_names = set[str]()
    for collection in dict.fromkeys(collection for collection, _ in wanted):
        if collection != name:
            engine.revalidate(collection)
        if (source := table if collection == name else engine.open(collection)) is table:  # perhaps by an alias
            own_names.add(collection)
        items = source.get([id for holder, id in wanted if holder == collection])
        stored |= {(collection, item.id): item for item in items}

    def gather(label: str, examples: Sequence[Example]) -> tuple[list[Numbers], list[float]]:
        rows, weights = [], []
        for i, entry in enumerate(examples):
            item = stored.get((entry.collection or name, entry.id or ""))
            if (vector := item.vector if item else entry.vector) is None:
                missing.append(str(entry.id))
                continue
            called = f"{label}[{i}]" if entry.id is None else f"item {entry.id!r} of {entry.collection or name!r}"
            rows.append(form.check_one(vector, called))
            weights.append(entry.weight)
        return rows, weights

    (liked, weights), (unliked, pushes) = gather("like", like), gather("unlike", unlike)
    if not liked:
        raise NotFound(f"none of the items in `like` exists: {', '.join(map(repr, missing)):.200}")
    shares, steps = np.divide(weights, sum(weights)), np.divide(pushes, len(pushes) or 1)
    blend = _blend(form, form.stack(liked + unliked), np.r_[shares * (1 + steps.sum()), -steps], shares)
    checked = form.check_one(blend, "the blend of the examples")
    own_items = [item for (holder, _), item in stored.items() if holder in own_names]
    return Taste(checked, own_items, [*dict.fromkeys(missing)])


def _blend(form: Form, rows: Vectors, weights: Numbers, shares: Numbers) -> Numbers:
    """The weighted sum. Of sets, the heaviest positions: as many as the liked ones have on average, and any ties."""
    if form.is_dense:
        return np.asarray(weights @ (directions(rows) if form.metric == "cosine" else rows.astype(np.float64)))
    sets = form.shown(rows)
    sizes = list(map(len, sets))
    positions, which = np.unique(np.concatenate(sets), return_inverse=True)
    totals = np.bincount(which, np.repeat(weights, sizes), len(positions)).astype(np.float64).round(9)
    least = np.sort(totals)[::-1][: round(float(shares @ sizes[: len(shares)]))].min(initial=np.inf)
    return np.asarray(positions[(totals >= least) & (totals > 0)])
