"""Operations on whole collections, and their aliases."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field

from lshknn import limits
from lshknn.embedders import Embedders, full_name
from lshknn.engines.protocol import Engine, Status, Table
from lshknn.errors import Conflict, InvalidInput
from lshknn.names import Name
from lshknn.operations.base import Operation, Route
from lshknn.tuning.lease import job_of
from lshknn.values import CalibrationInfo, Info, ModelInfo, Settings


@dataclass
class Names:
    names: list[str]


@dataclass
class Aliases:
    aliases: dict[str, str]  # the collection of each


@dataclass
class Dropped:
    name: str


class ListCollections(Operation[Names]):
    """List the names of all collections."""

    route = Route("GET", "/collections", Names)

    def run(self, engine: Engine, name: str) -> Names:
        return Names(engine.names())


class Describe(Operation[Info]):
    """Show a collection's settings, size and model, and any fit in progress."""

    route = Route("GET", "/collections/{name}", Info)

    def run(self, engine: Engine, name: str) -> Info:
        return describe(engine.open(name))


def describe(table: Table) -> Info:
    job, status = job_of(table), table.view().status  # in this order, so a job that has ended shows its model
    settings = table.settings.model_dump()
    return Info(name=table.name, count=status.items, model=_model_info(status), job=job, index=table.index, **settings)


def _model_info(status: Status) -> ModelInfo | None:
    count, written, hasher, calibration, _ = status
    if not (hasher and calibration):
        return None
    highest = {ladder.k: round(ladder.rungs[-1].recall, 4) for ladder in calibration.ladders}
    return ModelInfo(
        hasher.family,
        hasher.describe(),
        calibrated=bool(calibration.ladders) and status.is_calibrated,
        fixed=sorted(calibration.recipe.given),
        fitted_for=calibration.recipe.planned,
        drift=round(calibration.drift, 3),
        calibration=CalibrationInfo(
            calibration.count, calibration.queries, calibration.unchecked(count, written), highest
        ),
    )


class Create(Operation[Info], Settings):
    """Create a collection."""

    route = Route("PUT", "/collections/{name}", Info, writes=True)

    dim: int | None = Field(None, ge=1, le=limits.SET_DIM, description="By default, the embedder's.")  # type: ignore[assignment]
    load_embedder: bool = Field(True, description="If false, `dim` is needed, and is not checked against it.")
    exist_ok: bool = Field(False, description="Accept a collection or alias of this name, with the same settings.")

    @property
    def is_slow(self) -> bool:
        return self.embedder is not None  # its model may have to be downloaded

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        embedder, dim = self.embedder and full_name(self.embedder), self.dim
        if embedder and (self.load_embedder or embedders.offered is not None):
            embedders.check(embedder)
        if embedder and self.load_embedder and (dim := embedders[embedder].dim) != (self.dim or dim):
            raise InvalidInput(f"dim: {embedder} gives {dim} dimensions, not {self.dim}")
        if dim is None:
            raise InvalidInput("give dim, the length of the vectors, or an embedder")
        return self.model_copy(update={"embedder": embedder, "dim": dim}), name

    def run(self, engine: Engine, name: str) -> Info:
        settings = Settings(**self.model_dump(include=set(Settings.model_fields)))
        if not engine.create(name, settings):
            engine.revalidate(name)
            table = engine.open(name)
            if not self.exist_ok:
                raise Conflict(f"{'a collection' if table.name == name else 'an alias'} named {name!r} already exists")
            if other := [f"{key}={value!r}" for key, value in table.settings if value != getattr(settings, key)]:
                raise Conflict(f"{name!r} already exists, with {', '.join(other)}")
        return Describe().run(engine, name)


class Drop(Operation[Dropped]):
    """Delete a collection and all of its items. One that has an alias is refused."""

    route = Route("DELETE", "/collections/{name}", Dropped, writes=True)

    def run(self, engine: Engine, name: str) -> Dropped:
        engine.drop(name)
        return Dropped(name)


class ListAliases(Operation[Aliases]):
    """List all aliases."""

    route = Route("GET", "/aliases", Aliases)

    def run(self, engine: Engine, name: str) -> Aliases:
        return Aliases(engine.aliases())


class SetAlias(Operation[Aliases]):
    """Make an alias, or move it in one step. Once this returns, every process follows it."""

    route = Route("PUT", "/aliases/{name}", Aliases, writes=True)

    collection: Name = Field(description="A collection, or another alias for the collection that it now names.")

    def run(self, engine: Engine, name: str) -> Aliases:
        engine.alias(name, self.collection)
        return Aliases(engine.aliases())


class RemoveAlias(Operation[Aliases]):
    """Remove an alias. Its collection stays."""

    route = Route("DELETE", "/aliases/{name}", Aliases, writes=True)

    def run(self, engine: Engine, name: str) -> Aliases:
        engine.alias(name, None)
        return Aliases(engine.aliases())
