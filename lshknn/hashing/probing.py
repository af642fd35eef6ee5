"""Effort for searches that cannot stop early: they probe `reach` cells, and rerank `margin` × k items."""

import math

from lshknn.hashing.base import Effort, Step

MAX_CELLS = 65_536
MAX_PROBES = 8192  # well within the terms that a cluster's query may have, and the ranks that a character can hold


def probes(effort: Effort, cells: int) -> int:
    return min(math.ceil(effort.reach), cells)


def window(effort: Effort, k: int) -> int:
    return math.ceil(effort.margin * k)


def steps(
    effort: Effort | None, recall: float, k: int, count: int, cells: int, per_cell: float, per_rerank: float | None
) -> dict[str, Step]:
    """As `Hasher.next_efforts`, given the costs of a cell and of a rerank. None if there is no estimate to mend."""
    if effort is None:
        return {"start": Step(Effort(math.ceil(k * cells / count), 1.5))}
    reach, margin, _ = effort
    growth = 1.6 if recall < 0.8 or recall > 0.985 else 1.25  # strides are short only where targets usually lie
    wider, deeper, found = Effort(math.ceil(reach * growth), margin), Effort(reach, margin * growth), {}
    if reach < cells and wider.reach <= MAX_PROBES:
        found["reach"] = Step(wider, (wider.reach - reach) * per_cell, displaces=bool(per_rerank))
    if per_rerank and margin * k < count / 4:
        found["margin"] = Step(deeper, (deeper.margin - margin) * k * per_rerank)
    return found
