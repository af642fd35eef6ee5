"""Operations on whole collections and their models."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from lshknn import vectors
from lshknn.engines.protocol import Engine
from lshknn.errors import Conflict, InvalidInput, NotFound, explain
from lshknn.hashing.base import Parameters
from lshknn.hashing.model import FAMILIES, Family, Model
from lshknn.operations.base import Operation, Route
from lshknn.tuning.fit import fit, install
from lshknn.values import Info, ModelInfo, Settings
from lshknn.vectors import Matrix


@dataclass
class Names:
    names: list[str]


@dataclass
class Dropped:
    name: str


class ListCollections(Operation[Names]):
    """List the names of all collections."""

    route = Route("GET", "/collections", Names)

    def run(self, engine: Engine, name: str) -> Names:
        return Names(engine.names())


class Describe(Operation[Info]):
    """Show a collection's settings, size and model."""

    route = Route("GET", "/collections/{name}", Info)

    def run(self, engine: Engine, name: str) -> Info:
        table = engine.open(name)
        count, written, hasher, calibration = table.view().status
        calibrated = bool(calibration and calibration.ladders and calibration.holds(count, written))
        model = ModelInfo(hasher.family, hasher.describe(), calibrated) if hasher else None
        return Info(name=name, count=count, model=model, index=table.index, **table.settings.model_dump())


class Create(Operation[Info], Settings):
    """Create a collection."""

    route = Route("PUT", "/collections/{name}", Info, writes=True)

    exist_ok: bool = Field(False, description="Accept a collection of this name, if it has the same settings.")

    def run(self, engine: Engine, name: str) -> Info:
        settings = Settings(**self.model_dump(exclude={"exist_ok"}))
        if not engine.create(name, settings):
            if not self.exist_ok:
                raise Conflict(f"a collection named {name!r} already exists")
            engine.revalidate(name)
            found = engine.open(name).settings
            if other := [f"{key}={value!r}" for key, value in found if value != getattr(settings, key)]:
                raise Conflict(f"{name!r} already exists, with {', '.join(other)}")
        return Describe().run(engine, name)


class Drop(Operation[Dropped]):
    """Delete a collection and all of its items."""

    route = Route("DELETE", "/collections/{name}", Dropped, writes=True)

    def run(self, engine: Engine, name: str) -> Dropped:
        engine.drop(name)
        return Dropped(name)


def _with_parameters(schema: dict[str, Any]) -> None:
    """List the parameters of all families beside the fields. `Fit` checks them against the one that is chosen."""
    schema["additionalProperties"] = False
    for family, kind in FAMILIES.items():
        for name, field in kind.takes.model_json_schema()["properties"].items():
            choices = schema["properties"].setdefault(name, {"anyOf": []})["anyOf"]
            choices.append({**field, "description": f"For `{family}`. {field['description']}"})


class Fit(Operation[Info], extra="allow", json_schema_extra=_with_parameters):
    """Fit hash functions, index all items with them, and calibrate. Parameters left out are picked from the data."""

    route = Route("POST", "/collections/{name}/fit", Info, writes=True, slow=True)

    sample: Matrix | None = Field(None, description="Vectors to learn from; by default, the stored ones.")
    family: Family = "cells"

    @model_validator(mode="after")
    def _parameters_suit_family(self) -> Self:
        self.__pydantic_extra__ = self._parameters().model_dump(exclude_unset=True)
        return self

    def _parameters(self) -> Parameters:
        kind = FAMILIES[self.family].takes
        try:
            return kind.model_validate(self.model_extra or {})
        except ValidationError as error:
            raise InvalidInput(f"{explain(error)} (`{self.family}` takes {', '.join(kind.model_fields)})") from None

    def run(self, engine: Engine, name: str) -> Info:
        table, sample = engine.open(name), self.sample
        if sample is not None:
            sample = vectors.check(sample, table.settings.dim, table.settings.metric, "sample vector {}".format)
        fit(table, FAMILIES[self.family], self._parameters(), sample)
        return Describe().run(engine, name)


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
        install(table.view(), hasher)
        return Describe().run(engine, name)
