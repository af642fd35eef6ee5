"""Give a collection hash functions, and keep their calibration true as it changes."""

import logging
import threading
import weakref

from lshknn.engines.protocol import Table, View
from lshknn.errors import Error, InvalidInput
from lshknn.hashing.base import Hasher, Parameters
from lshknn.tuning.calibrate import calibrate
from lshknn.vectors import Floats

RECALIBRATE_AT = 0.5  # turnover; as each calibration costs in proportion to the size, all cost thrice the last
log = logging.getLogger("lshknn")
_recalibrating: weakref.WeakKeyDictionary[Table, threading.Lock] = weakref.WeakKeyDictionary()


def fit(table: Table, family: type[Hasher], parameters: Parameters, sample: Floats | None) -> None:
    view = table.view()
    count = view.status.items
    if sample is None:
        sample = view.sample(family.sample_size(count, parameters)).vectors
    if len(sample) < 2:
        raise InvalidInput(f"a fit needs at least 2 vectors, not {len(sample)}: store more items, or pass a sample")
    hasher = family.fit(sample, table.settings.metric, max(count, len(sample)), parameters)
    install(table.view(), hasher)


def install(view: View, hasher: Hasher) -> None:
    """Hasher and calibration take effect together, so no search runs on one without the other."""
    rehashed = view.rehashed(hasher)
    rehashed.publish(calibrate(rehashed))


def keep_calibrated(table: Table) -> None:
    """After a write, which has succeeded whatever happens here. One thread does the work; the others go on."""
    lock = _recalibrating.setdefault(table, threading.Lock())
    if not lock.acquire(blocking=False):
        return
    try:
        view = table.view()
        count, written, _, calibration = view.status
        if count and calibration and calibration.turnover(count, written) >= RECALIBRATE_AT:
            view.publish(calibrate(view))
    except Error as error:
        log.warning("recalibration failed: %s", error)
    finally:
        lock.release()
