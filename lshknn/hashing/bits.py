"""The `bits` family (Indyk and Motwani, 1998): a token is the values of a few of a vector's bits.

Bits are compared so fast that tokens pay only where few items share them. Where the user has fixed no parameter and
they would not pay, a fit leaves the model idle, and the next one decides again.
"""

import functools
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lshknn.errors import InvalidInput
from lshknn.forms import Form, Words
from lshknn.hashing.base import Effort, Indices, Parameters, Prices, Step, chunks, training_part
from lshknn.hashing.tokens import MAX_BITS, MAX_TABLES, SAMPLE, TokenHasher, collisions, longest_band, tokens_of
from lshknn.vectors import Vectors

HASHING = 60_000  # nanoseconds, to hash a query


class BitsParameters(Parameters):
    tables: int = Field(48, ge=1, le=MAX_TABLES, description="Tokens an item.")
    bits: int | None = Field(None, ge=1, le=MAX_BITS, description="Bits a token.")


class Bits(TokenHasher):
    takes, metrics = BitsParameters, ("hamming",)

    family: Literal["bits"] = "bits"
    positions: list[list[Annotated[int, Field(ge=0)]]] = Field(
        min_length=1, max_length=MAX_TABLES, description="tables × bits."
    )
    is_idle: bool = Field(False, description="Searches are exact, as that is faster.")

    @model_validator(mode="after")
    def _is_a_matrix(self) -> Self:
        lengths = set(map(len, self.positions))
        if len(lengths) > 1 or not 1 <= min(lengths) <= MAX_BITS or max(map(max, self.positions)) >= self.dim:
            raise InvalidInput(f"each table must have the same number of positions, 1 to {MAX_BITS}, all below dim")
        return self

    @classmethod
    def check(cls, form: Form, parameters: BitsParameters) -> None:
        if (parameters.bits or 1) > form.dim:
            raise InvalidInput(f"bits: a vector has only {form.dim}")

    @classmethod
    def fit(cls, sample: Vectors, form: Form, count: int, parameters: BitsParameters, prices: Prices) -> Self:
        rng, tables = np.random.default_rng(0), parameters.tables
        sample = training_part(sample, min(SAMPLE, (1 << 24) // form.dim), rng)
        flags = form.points(sample) > 0
        weights = flags.var(axis=0) + 1e-9  # a bit that seldom changes tells few items apart
        weights /= weights.sum()
        bits = parameters.bits or longest_band(flags[:, rng.choice(form.dim, 512, p=weights)], tables, MAX_BITS)
        positions = [rng.choice(form.dim, min(bits, form.dim), False, weights).tolist() for _ in range(tables)]
        hasher = cls(metric=form.metric, dim=form.dim, positions=positions, is_idle=False)
        votes = count * collisions(hasher.query_tokens(sample)) / len(sample) ** 2
        pays = 2 * (HASHING + votes * prices.vote) < count * (prices.bit_row + form.width * prices.bit_word)
        if pays or parameters.model_fields_set:
            return hasher
        return cls(metric=form.metric, dim=form.dim, positions=positions[:1], is_idle=True)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        return {} if self.is_idle else super().next_efforts(effort, recall, k, count, prices)

    def query_tokens(self, queries: Vectors) -> Words:
        positions = self._matrix
        places = np.float32(2) ** np.arange(positions.shape[1], dtype=np.float32)
        parts = chunks(len(queries), max(self.dim, positions.size))
        return tokens_of(np.concatenate([self.form.points(queries[part])[:, positions] @ places for part in parts]))

    def describe(self) -> dict[str, int | float]:
        return {"tables": len(self.positions), "bits": len(self.positions[0])}

    @functools.cached_property
    def _matrix(self) -> Indices:
        return np.array(self.positions)
