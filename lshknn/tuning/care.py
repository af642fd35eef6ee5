"""What a collection needs as it changes: a first fit, a check, a new calibration or a refit."""

import math

from lshknn.engines.protocol import Sample, Status, Table, View
from lshknn.errors import InvalidInput
from lshknn.hashing.base import Effort, held_out
from lshknn.hashing.calibration import Calibration, Mark
from lshknn.hashing.flat import Flat
from lshknn.hashing.model import FAMILIES, families_for
from lshknn.progress import report
from lshknn.tuning import drift
from lshknn.tuning.calibrate import calibrate, recalls
from lshknn.tuning.fit import fit

FEWEST_TO_FIT = 1000  # below that, exact search is as fast in a cluster, and takes under 0.2 ms in a folder
CHECK_EVERY = 0.03  # share of the items
RECALIBRATE_AT = 0.5  # turnover; as each calibration costs in proportion to the size, all cost thrice the last
# A model costs about a tenth of the speed at thrice the size that it was fitted for, or at a quarter.
REFIT_GROWTH, REFIT_SHRINKAGE, REFIT_DRIFT = 3, 4, 0.3
CHECK_QUERIES, CHECK_K, CHECK_RECALL = 64, 10, 0.97
SOUND_SPREAD = 0.1  # about the most that recall varies between queries while all is well


def changes_until_due(status: Status) -> int:
    """How many more items must be written or deleted before `tend` has work. It may be 0."""
    count, written, hasher, calibration, has_giants = status
    if not calibration:
        return max(0, FEWEST_TO_FIT - count)
    if not count:
        return 1
    if isinstance(hasher, Flat):  # it has nothing to keep up with
        return count
    if has_giants or _is_outgrown(status):  # it can be outgrown at once, if the load went on during its fit
        return 0
    return max(0, max(16, int(CHECK_EVERY * calibration.count)) - calibration.unchecked(count, written))


def tend(table: Table) -> None:
    """Do what is due. The caller holds the collection's lease."""
    table.tidy(is_at_leisure=changes_until_due(table.view().status) > 0)
    view = table.view()
    if changes_until_due(view.status):
        return
    count, written, hasher, calibration, has_giants = view.status
    if not (hasher and calibration):
        fit(table, view, FAMILIES[families_for(table.settings.metric)[0]], {}, automatic=True)
        return
    report("checking")
    recipe, fitness = calibration.recipe, drift.fitness(hasher, view.sample(drift.SAMPLE).vectors)
    drifted = drift.drift(recipe.baseline, fitness)
    if (drifted > REFIT_DRIFT and count >= FEWEST_TO_FIT) or _is_outgrown(view.status):
        try:
            fit(table, view, type(hasher), recipe.given, queries=view.queries(), automatic=True)
            return
        except InvalidInput:  # there are too few items for the parameters that the user chose
            recipe = recipe.model_copy(update={"planned": count, "stored": count})
    if has_giants or calibration.turnover(count, written) >= RECALIBRATE_AT or _has_slipped(view, calibration):
        calibration = calibrate(view, recipe)
    else:
        recipe = recipe.model_copy(update={"baseline": recipe.baseline or fitness})
        news = {"checked": Mark(count=count, written=written), "drift": drifted, "recipe": recipe}
        calibration = calibration.model_copy(update=news)
    view.publish(calibration, overrules=False)


def _is_outgrown(status: Status) -> bool:
    count, _, hasher, calibration, _ = status
    if not (hasher and calibration) or count < FEWEST_TO_FIT:
        return False
    recipe = calibration.recipe
    is_open = not recipe.given.keys() >= hasher.describe().keys()  # else a refit would have nothing to choose
    return is_open and not recipe.stored / REFIT_SHRINKAGE < count < REFIT_GROWTH * recipe.planned


def _has_slipped(view: View, calibration: Calibration) -> bool:
    """Items of a new kind can be hard to find, or make the old ones so. Try some of each as queries."""
    count, written, *_ = view.status
    if not (effort := calibration.effort(CHECK_K, CHECK_RECALL)) or count <= CHECK_K:
        return False
    new_share = min(1, (written - calibration.written) / count)
    if new_share * _shortfall(view, view.sample(CHECK_QUERIES, new=True), effort) > 0.002:
        return True
    if (queries := view.queries()) is not None and _shortfall(view, Sample.of(queries[:CHECK_QUERIES]), effort) > 0:
        return True
    any_items = view.sample(4 * CHECK_QUERIES)
    return _shortfall(view, any_items.part(held_out(any_items.vectors)), effort) > 0


def _shortfall(view: View, queries: Sample, effort: Effort) -> float:
    """By how much recall is below what the effort should give, beyond doubt."""
    if not len(queries.vectors):
        return 0.0
    found = recalls(view, queries, effort, view.trial(queries, CHECK_K, None))
    # A slip widens the spread, and must not hide behind the doubt that it causes itself.
    doubt = 2 * min(float(found.std()), SOUND_SPREAD) / math.sqrt(len(found))
    return CHECK_RECALL - float(found.mean()) - doubt
