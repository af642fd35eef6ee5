"""Give a collection hash functions."""

from datetime import UTC, datetime

from lshknn.engines.protocol import Table, View
from lshknn.errors import InvalidInput
from lshknn.hashing.base import Hasher
from lshknn.hashing.calibration import Recipe
from lshknn.progress import report
from lshknn.tuning import drift
from lshknn.tuning.calibrate import calibrate
from lshknn.vectors import Vectors


def fit(
    table: Table,
    view: View,
    family: type[Hasher],
    given: dict[str, int | float],
    sample: Vectors | None = None,
    queries: Vectors | None = None,
    automatic: bool = False,
) -> None:
    count, parameters = view.status.items, family.takes.model_validate(given)
    if sample is None:
        sample = view.sample(max(drift.SAMPLE, family.sample_size(count, parameters, view.prices))).vectors
    if len(sample) < family.fewest_samples:
        raise InvalidInput(f"a fit needs at least 2 vectors, not {len(sample)}: store more items, or pass a sample")
    report("learning")
    planned = max(count, len(sample))
    hasher = family.fit(sample, table.settings.form, planned, parameters, view.prices)
    baseline = drift.fitness(hasher, sample[:: max(1, len(sample) // drift.SAMPLE)])  # a user's may be sorted
    del sample
    install(view, hasher, Recipe(given=given, planned=planned, stored=count, baseline=baseline), queries, automatic)


def install(
    view: View, hasher: Hasher, recipe: Recipe, queries: Vectors | None = None, automatic: bool = False
) -> None:
    """Hasher and calibration take effect together, so no search runs on one without the other."""
    rehashed = view.rehashed(hasher, queries)
    calibration = calibrate(rehashed, recipe.model_copy(update={"asked": None if automatic else datetime.now(UTC)}))
    report("switching")
    rehashed.publish(calibration, overrules=not automatic)
