"""The model document: versioned JSON that holds a collection's hash functions and their calibration."""

from typing import Annotated, Literal

from pydantic import Field

from lshknn.hashing.base import Document, Hasher, Parameters
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.cells import Cells, CellsParameters
from lshknn.hashing.hyperplanes import Hyperplanes, HyperplanesParameters

Family = Literal["cells", "hyperplanes"]
AnyHasher = Annotated[Cells | Hyperplanes, Field(discriminator="family")]
FAMILIES: dict[Family, tuple[type[Hasher], type[Parameters]]] = {
    "cells": (Cells, CellsParameters),
    "hyperplanes": (Hyperplanes, HyperplanesParameters),
}


class Model(Document):
    format: Literal[1] = Field(description="The version of this document's format.")
    hasher: AnyHasher
    calibration: Calibration | None = None
