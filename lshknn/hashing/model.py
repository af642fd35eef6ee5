"""The model document: versioned JSON that holds a collection's hash functions and their calibration."""

import functools
import operator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from lshknn.hashing.base import Document, Hasher
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.cells import Cells
from lshknn.hashing.hyperplanes import Hyperplanes

FAMILIES: dict[str, type[Hasher]] = {"cells": Cells, "hyperplanes": Hyperplanes}

if TYPE_CHECKING:
    Family = str
    AnyHasher = Hasher
else:
    Family = Literal[tuple(FAMILIES)]
    AnyHasher = Annotated[functools.reduce(operator.or_, FAMILIES.values()), Field(discriminator="family")]


class Model(Document):
    format: Literal[1] = Field(description="The version of this document's format.")
    hasher: AnyHasher
    calibration: Calibration | None = None
