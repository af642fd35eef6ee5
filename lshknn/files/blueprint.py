"""All that makes a collection what it is but its items, so that another can be made like it."""

import contextlib
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from lshknn.collection import Collection
from lshknn.database import Database
from lshknn.embedders import Embedders, full_name
from lshknn.errors import Conflict, InvalidInput, explain
from lshknn.hashing.model import families_for
from lshknn.operations.collections import Create
from lshknn.values import Info, Settings


class Blueprint(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    settings: dict[str, Any] = {}
    model: dict[str, Any] | None = None  # the family and the parameters, if the user chose any

    @classmethod
    def of(cls, info: Info) -> Self:
        settings = {name: value for name in Settings.model_fields if (value := getattr(info, name)) is not None}
        if not (model := info.model) or (model.family == families_for(info.metric)[0] and not model.fixed):
            return cls(settings=settings)
        return cls(settings=settings, model={"family": model.family, **{k: model.parameters[k] for k in model.fixed}})

    def create(self, db: Database, name: str, **defaults: Any) -> Collection:
        # An export has its vectors, so its embedder need not be at hand.
        return db.create(name, **defaults | self.settings, load_embedder="dim" not in self.settings)

    def check(self, info: Info) -> None:
        """That the items would mean the same in an existing collection."""
        for name in ("dim", "metric", "embedder"):
            if (wanted := self.settings.get(name)) not in (None, found := getattr(info, name)):
                raise Conflict(f"{info.name!r} already exists, with {name} {found!r} and not {wanted!r}")

    def fit(self, shop: Collection) -> None:
        if self.model:
            with contextlib.suppress(InvalidInput):  # too few items are left for it
                shop.fit(**self.model)


def parse(document: Any, overrides: dict[str, Any]) -> Blueprint:
    try:
        found = Blueprint.model_validate({} if document is None else document)
    except ValidationError as error:
        raise InvalidInput(f"its settings are from a newer lshknn, or damaged: {explain(error)}") from None
    if unknown := found.settings.keys() - Settings.model_fields.keys():
        raise InvalidInput(f"its settings have an unknown field, {min(unknown)!r}")
    found.settings |= {name: full_name(value) if name == "embedder" else value for name, value in overrides.items()}
    Create.parse(found.settings)
    if "embedder" in overrides:
        Embedders().check(overrides["embedder"])
    return found
