"""The `minhash` family (Broder, 1997): under a random order, two sets have the same least member with a probability
that is their Jaccard similarity. A token joins the least members under `rows` such orders.
"""

import functools
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lshknn.errors import InvalidInput
from lshknn.forms import END, Form, Words, mixed
from lshknn.hashing.base import Parameters, Prices, chunks, training_part
from lshknn.hashing.tokens import MAX_TABLES, SAMPLE, TokenHasher, buckets_of, longest_band, tokens_of
from lshknn.vectors import Vectors

MAX_ROWS = 8


class MinHashParameters(Parameters):
    tables: int = Field(128, ge=1, le=MAX_TABLES, description="Tokens an item, also known as bands.")
    rows: int | None = Field(None, ge=1, le=MAX_ROWS, description="Least members a token.")


class MinHash(TokenHasher):
    takes, metrics = MinHashParameters, ("jaccard",)

    family: Literal["minhash"] = "minhash"
    rows: int = Field(ge=1, le=MAX_ROWS)
    factors: list[Annotated[int, Field(ge=0, le=END)]] = Field(
        min_length=1, description="tables × rows. Each orders the scrambled positions by their product modulo 2^32."
    )

    @model_validator(mode="after")
    def _fills_tables(self) -> Self:
        if len(self.factors) % self.rows or len(self.factors) > MAX_TABLES * self.rows:
            raise InvalidInput(f"factors must be tables × rows, with at most {MAX_TABLES} tables")
        return self

    @classmethod
    def fit(cls, sample: Vectors, form: Form, count: int, parameters: MinHashParameters, prices: Prices) -> Self:
        rng, tables = np.random.default_rng(0), parameters.tables
        factors = rng.integers(END, size=MAX_TABLES * MAX_ROWS, dtype=np.uint32) | np.uint32(1)
        rows = parameters.rows or longest_band(_least(training_part(sample, SAMPLE, rng), factors[:128]), tables, 4)
        return cls(metric=form.metric, dim=form.dim, rows=rows, factors=factors[: tables * rows].tolist())

    def query_tokens(self, queries: Vectors) -> Words:
        least = _least(queries, self._factor_words)
        return tokens_of(buckets_of(least.reshape(len(least), len(self.factors) // self.rows, self.rows)))

    def describe(self) -> dict[str, int | float]:
        return {"tables": len(self.factors) // self.rows, "rows": self.rows}

    @functools.cached_property
    def _factor_words(self) -> Words:
        return np.array(self.factors, np.uint32)


def _least(sets: Vectors, factors: Words) -> Words:
    """sets × factors."""
    least = np.full((len(sets), len(factors)), END, np.uint32)
    for row, words in zip(least, sets, strict=True):
        members = mixed(~words[:-1])  # no position is END, so none becomes 0, which would be least in every order
        for part in chunks(len(members), len(factors), 1 << 17):
            np.minimum(row, (members[part, None] * factors).min(axis=0), out=row)
    return least
