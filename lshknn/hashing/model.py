"""The model document: versioned JSON that holds a collection's hash functions and their calibration."""

import functools
import operator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, field_validator

from lshknn.errors import InvalidInput
from lshknn.hashing.base import Document, Hasher
from lshknn.hashing.bits import Bits
from lshknn.hashing.calibration import Calibration
from lshknn.hashing.cells import Cells
from lshknn.hashing.flat import Flat
from lshknn.hashing.hyperplanes import Hyperplanes
from lshknn.hashing.ivf import Ivf, IvfPq
from lshknn.hashing.minhash import MinHash
from lshknn.vectors import Metric

# The first that suits a metric is its default.
FAMILIES: dict[str, type[Hasher]] = {
    kind.model_fields["family"].default: kind for kind in (Cells, Hyperplanes, Ivf, IvfPq, MinHash, Bits, Flat)
}

if TYPE_CHECKING:
    Family = str
    AnyHasher = Hasher
else:
    Family = Literal[tuple(FAMILIES)]
    AnyHasher = Annotated[functools.reduce(operator.or_, FAMILIES.values()), Field(discriminator="family")]


def families_for(metric: Metric) -> list[str]:
    return [name for name, kind in FAMILIES.items() if metric in kind.metrics]


class Model(Document):
    format: Literal[1] = Field(description="The version of this document's format.")
    hasher: AnyHasher
    calibration: Calibration | None = None

    @field_validator("format", mode="before")
    @classmethod
    def _is_known(cls, value: object) -> object:
        if isinstance(value, int) and value > 1:
            raise InvalidInput(f"this lshknn reads format 1, not {value}: upgrade it")
        return value
