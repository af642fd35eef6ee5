"""Operations on a collection's model: fitting, reading, installing and evaluating it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from lshknn import limits
from lshknn.engines.protocol import Ask, Engine, Table
from lshknn.errors import InvalidInput, NotFound, explain
from lshknn.filters.syntax import Where, condition_of
from lshknn.forms import Form
from lshknn.hashing.base import Hasher
from lshknn.hashing.calibration import Recipe
from lshknn.hashing.model import FAMILIES, Family, Model, families_for
from lshknn.operations.base import Operation, Route
from lshknn.operations.collections import describe
from lshknn.tuning.calibrate import FEWEST_QUERIES, MOST_QUERIES
from lshknn.tuning.evaluate import evaluate
from lshknn.tuning.fit import fit, install
from lshknn.tuning.lease import Lease
from lshknn.values import Evaluation, Info
from lshknn.vectors import Matrix, Vectors

QUERY_FLOATS = 1 << 22  # of the queries that are kept with a model


def _with_parameters(schema: dict[str, Any]) -> None:
    """List the parameters of all families beside the fields. `Fit` checks them against the one that is chosen."""
    schema["additionalProperties"] = False
    for family, kind in FAMILIES.items():
        for name, field in kind.takes.model_json_schema()["properties"].items():
            choices = schema["properties"].setdefault(name, {"anyOf": []})["anyOf"]
            choices.append({**field, "description": f"For `{family}`. {field['description']}"})


def _checked(matrix: Vectors | None, table: Table, name: str) -> Vectors | None:
    return None if matrix is None else table.settings.form.check(matrix, f"{name} {{}}".format)


def _under_lease(table: Table, work: Callable[[], None], wait: bool = True) -> Info:
    lease = Lease.for_user(table)
    if wait:
        lease.run(work, is_watched=True)
    else:
        lease.run_in_background(work)
    return describe(table)


class Fit(Operation[Info], extra="allow", json_schema_extra=_with_parameters):
    """Fit hash functions, index all items with them, and calibrate. Parameters left out are picked from the data."""

    route = Route("POST", "/collections/{name}/fit", Info, writes=True, slow=True)

    sample: Matrix | None = Field(None, description="Vectors to learn from; by default, the stored ones.")
    __pydantic_extra__: dict[str, float | None]  # whole ones become integers again when a family checks them

    family: Family | None = Field(None, description="By default `cells`, or for sets `minhash` or `bits`.")
    queries: Matrix | None = Field(None, description="Real queries, for this and every later calibration.")
    wait: bool = Field(True, description="If false, answer at once. The collection's `job` then shows the progress.")

    def _choices(self, form: Form) -> tuple[type[Hasher], dict[str, int | float]]:
        suitable = families_for(form.metric)
        if (name := self.family or suitable[0]) not in suitable:
            raise InvalidInput(f"family: `{name}` is not for {form.metric}, which takes {', '.join(suitable)}")
        kind = FAMILIES[name]
        try:
            parameters = kind.takes.model_validate(self.model_extra or {})
        except ValidationError as error:
            hint = "; nprobe is given to a search" * ("nprobe" in (self.model_extra or ()))
            takes = ", ".join(kind.takes.model_fields) or "no parameters"
            raise InvalidInput(f"{explain(error)} (`{name}` takes {takes}{hint})") from None
        kind.check(form, parameters)
        return kind, parameters.model_dump(exclude_unset=True, exclude_none=True)

    def run(self, engine: Engine, name: str) -> Info:
        table = engine.open(name)
        family, given = self._choices(table.settings.form)
        sample, queries = _checked(self.sample, table, "sample vector"), _checked(self.queries, table, "query")
        if queries is not None:
            if len(queries) < FEWEST_QUERIES:
                raise InvalidInput(
                    f"queries: at least {FEWEST_QUERIES} are needed, not {len(queries)}; 1,000 are ample"
                )
            most = min(MOST_QUERIES, QUERY_FLOATS // table.settings.form.width)
            queries = queries[np.random.default_rng(0).permutation(len(queries))[:most]]
        if not self.wait:  # the caller may go on to change its array
            sample = None if sample is None else sample.copy()
        return _under_lease(table, lambda: fit(table, table.view(), family, given, sample, queries), self.wait)


class GetModel(Operation[Model]):
    """Read the model document."""

    route = Route("GET", "/collections/{name}/model", Model)

    def run(self, engine: Engine, name: str) -> Model:
        status = engine.open(name).view().status
        if status.hasher is None:
            raise NotFound(f"{name!r} has no model yet: fit it first")
        return Model.model_validate({"format": 1, "hasher": status.hasher, "calibration": status.calibration})


class SetModel(Operation[Info], Model):
    """Install a model document. Its calibration is measured anew, on this collection's items."""

    route = Route("PUT", "/collections/{name}/model", Info, writes=True, slow=True)

    def run(self, engine: Engine, name: str) -> Info:
        table, hasher = engine.open(name), self.hasher
        if (hasher.dim, hasher.metric) != (table.settings.dim, table.settings.metric):
            raise InvalidInput(
                f"the model is for {hasher.dim} dimensions under {hasher.metric},"
                f" but the collection has {table.settings.dim} under {table.settings.metric}"
            )
        planned = self.calibration.recipe.planned if self.calibration else 0
        recipe = Recipe(given=hasher.describe(), planned=planned, stored=0)
        return _under_lease(table, lambda: install(table.view(), hasher, recipe))


class Evaluate(Operation[Evaluation]):
    """Measure the recall and the time of searches, against exact search."""

    route = Route("POST", "/collections/{name}/evaluate", Evaluation, slow=True)

    queries: Matrix | None = Field(None, description="By default, stored items, each with itself left out.")
    k: int = Field(10, ge=1, le=limits.K)
    where: Where | None = None
    recall: float | None = Field(None, gt=0, le=1, description="The target; by default, the collection's.")
    sample: int = Field(300, ge=1, le=limits.EVALUATED, description="The most queries to try.")

    def run(self, engine: Engine, name: str) -> Evaluation:
        table = engine.open(name)
        ask = Ask(self.k, self.recall or table.settings.recall, threads=1, where=condition_of(self.where))
        return evaluate(table, _checked(self.queries, table, "query"), ask, self.sample)
