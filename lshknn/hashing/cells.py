"""The `cells` family: a vector's token is its nearest centroid, and its sketch codes the residual.

Effort. Under `l2` and `cosine`, a search stops at the first cell with
    (its squared distance − the nearest cell's) × rank^¼ > reach × the k-th best squared distance so far.
Under `dot`, it stops at the first cell with
    q·centroid + reach × |q| × the cell's radius < the k-th best product so far.
It then reranks every item whose estimate is within `margin` deviations of the k-th best estimate.

A careful search also goes on to `stretch` × the rank of the last cell that gave one of the best k, or whose centroid
is itself as near as the k-th best (under `dot`, the first rule covers that).
"""

import math
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lshknn.errors import InvalidInput
from lshknn.forms import Form
from lshknn.hashing import kmeans
from lshknn.hashing.base import Array, Effort, Entries, Hasher, Parameters, Prices, Step, squares, training_part
from lshknn.hashing.probing import MAX_CELLS
from lshknn.hashing.sketch import Bits, sketch
from lshknn.hashing.space import Space
from lshknn.hashing.survey import MAX_WIDTH, Survey, principal_axes
from lshknn.vectors import Floats

POINTS_A_CELL = 48
# A near-duplicate agrees with the query in what the projection dropped too, far better than neighbours do. So in the
# nearest few cells, an item also counts as no farther than a multiple of its distance in what was kept.
TWIN_CELLS, TWIN_FACTOR = 3, 8


class CellsParameters(Parameters):
    width: int | None = Field(None, ge=16, le=MAX_WIDTH, multiple_of=16, description="Dimensions sketched.")
    cells: int | None = Field(None, ge=1, le=MAX_CELLS, description="The most centroids to fit.")
    bits: Bits | None = Field(None, description="Bits a dimension in a sketch.")
    spill: float | None = Field(None, ge=0, le=1, description="The share of items filed in a second cell.")

    def cells_for(self, count: int, prices: Prices) -> int:
        return self.cells or min(MAX_CELLS, max(1, round(prices.cells_a_root * math.sqrt(count))))


class Cells(Hasher):
    takes = CellsParameters

    family: Literal["cells"] = "cells"
    space: Space
    projection: Array = Field(description="dim × width: principal axes, randomly rotated.")
    centroids: Array = Field(description="cells × width.")
    bits: Bits
    spill: float = Field(ge=0, le=1, description="The share of the sample that went to a second cell.")
    spill_loss: float = Field(ge=0, le=1e30, description="An item gets a second cell whose loss is below this.")
    tail_cosine: float = Field(ge=-1, le=1, description="The mean cosine between what two neighbours have dropped.")
    tail_noise: float = Field(ge=0, le=1, description="That cosine's standard deviation.")
    rerank_share: float = Field(gt=0, lt=1, description="The rerank's expected part of the time of scan and rerank.")

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        width = self.projection.shape[-1]
        shapes = self.space.mean.shape, self.projection.shape, self.centroids.shape[1:]
        if shapes != ((self.dim,), (self.dim, width), (width,)) or width % 16 or width > MAX_WIDTH:
            raise InvalidInput("mean must be dim, projection dim × width and centroids cells × width; 16 divides width")
        if len(self.centroids) > MAX_CELLS:
            raise InvalidInput(f"at most {MAX_CELLS} cells are possible")
        if np.abs(self.projection).max() > 1.01 or np.abs(self.centroids).max() > 1e15:
            raise InvalidInput("the projection's axes must have unit length, and centroids lie within 1e15")
        return self

    @property
    def width(self) -> int:
        return int(self.projection.shape[1])

    @property
    def drops_dimensions(self) -> bool:
        return self.width < self.dim

    @property
    def centre(self) -> Floats:
        return self.space.mean

    @classmethod
    def sample_size(cls, count: int, parameters: CellsParameters, prices: Prices) -> int:
        return max(4096, parameters.cells_for(count, prices) * POINTS_A_CELL * 4 // 3)

    @classmethod
    def fit(cls, sample: Floats, form: Form, count: int, parameters: CellsParameters, prices: Prices) -> Self:
        if (parameters.cells or 1) > len(sample):
            raise InvalidInput(f"{parameters.cells} cells need at least as many sample vectors, not {len(sample)}")
        rng, metric = np.random.default_rng(0), form.metric
        sample = training_part(sample, cls.sample_size(count, parameters, prices), rng)
        space = Space.fit(sample, metric)
        points, queries = space.items(sample, metric), space.queries(sample[:512], metric)
        axes = principal_axes(points, queries)
        cells = parameters.cells or min(parameters.cells_for(count, prices), max(1, len(sample) // 12))
        survey = Survey(points, queries, axes, metric, min(cells, len(sample)), count)
        plan = survey.cheapest(prices, parameters.width, parameters.bits, parameters.spill)

        # The rotation spreads the variance evenly over the coordinates, as the sketch's one grid needs.
        kept = min(plan.width, axes.shape[1])
        rotation = np.linalg.qr(rng.standard_normal((plan.width, plan.width)))[0][:kept].astype(np.float32)
        projection = axes[:, :kept] @ rotation
        return cls(
            metric=metric,
            dim=sample.shape[1],
            space=space,
            projection=projection,
            centroids=survey.centroids @ projection,
            bits=plan.bits,
            spill=plan.spill,
            spill_loss=survey.spill_loss(plan.spill),
            tail_cosine=plan.tail_cosine,
            tail_noise=plan.tail_noise,
            rerank_share=plan.rerank_share,
        )

    def encode(self, vectors: Floats) -> Entries:
        points = self.space.items(vectors, self.metric)
        projected = points @ self.projection
        tails = np.sqrt(np.maximum(squares(points) - squares(projected), 0)) * self.drops_dimensions
        owners = np.arange(len(points))
        if self.spill:
            homes = kmeans.two_nearest(projected, self.centroids)
            spilled = np.flatnonzero(homes.loss < self.spill_loss)
            owners, cells = np.r_[owners, spilled], np.r_[homes.first, homes.second[spilled]]
        else:
            cells = kmeans.nearest(projected, self.centroids)
        sketches = sketch(projected[owners] - self.centroids[cells], tails[owners], self.bits)
        return Entries(owners, cells.astype(np.uint32), sketches)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        if effort is None:
            return {"start": Step(Effort(0.14, 0.4))}
        reach, margin, _ = effort
        # Strides are short only where targets usually lie. One adds about 22% to the scan, or 15% to the rerank.
        strides = 2 if recall < 0.87 or recall > 0.985 else 1
        wider = Effort(reach * (1.12**strides if reach < 4 else 2), margin)
        deeper = Effort(reach, (margin + 2) * (1.07**strides if margin < 5 else 2) - 2)
        # The share is that at a recall of 0.95. The scan grows as misses dwindle, and the rerank with the margin.
        scan = (1 - self.rerank_share) * (0.05 / max(1 - recall, 0.002)) ** 0.65
        rerank = self.rerank_share * math.exp(min(margin, 3) - 1.3)
        steps = {"reach": Step(wider, 0.22 * scan), "margin": Step(deeper, 0.15 * rerank)}
        return {name: step for name, step in steps.items() if getattr(step.effort, name) < 1000}

    def careful(self, effort: Effort, recall: float) -> Effort:
        # Far-off hits have many rivals at about the same distance, so the margin must cover the whole error.
        recall = min(max(recall, 0.5), 0.9999)
        margin = max(effort.margin, NormalDist().inv_cdf(recall) + 0.5)
        # About the least that met each target on real and synthetic sets of 4 to 784 dimensions, under filters that
        # spare the query's surroundings and filters that remove them.
        reach = effort.reach * (1.15 if self.metric == "dot" else 1.5)
        return Effort(reach, margin, max(1.05, 0.62 * (1 - recall) ** -0.41))

    def describe(self) -> dict[str, int | float]:
        return {"width": self.width, "cells": len(self.centroids), "bits": self.bits, "spill": self.spill}
