"""Give a collection hash functions."""

from lshknn.engines.protocol import Table, View
from lshknn.errors import InvalidInput
from lshknn.hashing.base import Hasher, Parameters
from lshknn.tuning.calibrate import calibrate
from lshknn.vectors import Floats


def fit(table: Table, family: type[Hasher], parameters: Parameters, sample: Floats | None) -> None:
    view = table.view()
    count = view.status.items
    if sample is None:
        sample = view.sample(family.sample_size(count, parameters, view.prices)).vectors
    if len(sample) < 2:
        raise InvalidInput(f"a fit needs at least 2 vectors, not {len(sample)}: store more items, or pass a sample")
    hasher = family.fit(sample, table.settings.metric, max(count, len(sample)), parameters, view.prices)
    install(view, hasher)


def install(view: View, hasher: Hasher) -> None:
    """Hasher and calibration take effect together, so no search runs on one without the other."""
    rehashed = view.rehashed(hasher)
    rehashed.publish(calibrate(rehashed))
