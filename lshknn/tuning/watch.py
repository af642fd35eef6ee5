"""Keep a calibration true as its collection changes: check it often and cheaply, and measure again when needed."""

import math

from lshknn.engines.protocol import Sample, Status, View
from lshknn.hashing.base import Effort, held_out
from lshknn.hashing.calibration import Calibration
from lshknn.tuning.calibrate import calibrate, recalls

RECALIBRATE_AT = 0.5  # turnover; as each calibration costs in proportion to the size, all cost thrice the last
CHECK_EVERY = 0.03  # share of the items
CHECK_QUERIES, CHECK_K, CHECK_RECALL = 64, 10, 0.97
SOUND_SPREAD = 0.1  # about the most that recall varies between queries while all is well


def changes_between_checks(status: Status) -> int:
    return max(16, int(CHECK_EVERY * (status.calibration.count if status.calibration else status.items)))


def is_due(status: Status, changed: int) -> bool:
    """Whether so many changes, the last to be made, call for `tend`. Of several writers, one is told so."""
    count, written, _, calibration = status
    if not count or not calibration:
        return False
    moved = written - calibration.written + max(0, calibration.count - count)
    return calibration.turnover(count, written) >= RECALIBRATE_AT or moved % changes_between_checks(status) < changed


def tend(view: View) -> None:
    count, written, _, calibration = view.status
    if not count or not calibration:
        return
    if calibration.turnover(count, written) >= RECALIBRATE_AT or _has_slipped(view, calibration):
        view.publish(calibrate(view))


def _has_slipped(view: View, calibration: Calibration) -> bool:
    """Items of a new kind can be hard to find, or make the old ones so. Try some of each as queries."""
    count, written, _, _ = view.status
    if not (effort := calibration.effort(CHECK_K, CHECK_RECALL)) or count <= CHECK_K:
        return False
    new_share = min(1, (written - calibration.written) / count)
    if new_share * _shortfall(view, view.sample(CHECK_QUERIES, new=True), effort) > 0.002:
        return True
    any_items = view.sample(4 * CHECK_QUERIES)
    return _shortfall(view, any_items.part(held_out(any_items.vectors)), effort) > 0


def _shortfall(view: View, queries: Sample, effort: Effort) -> float:
    """By how much recall is below what the effort should give, beyond doubt."""
    if not len(queries.keys):
        return 0.0
    found = recalls(view, queries, effort, view.trial(queries, CHECK_K, None))
    # A slip widens the spread, and must not hide behind the doubt that it causes itself.
    doubt = 2 * min(float(found.std()), SOUND_SPREAD) / math.sqrt(len(found))
    return CHECK_RECALL - float(found.mean()) - doubt
