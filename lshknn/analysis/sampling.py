"""A sample that is the same on every engine, and mostly the same after a few writes."""

import zlib
from typing import NamedTuple

import numpy as np

from lshknn.engines.protocol import Table
from lshknn.filters.conditions import Condition
from lshknn.forms import mixed
from lshknn.vectors import Vectors


class Drawn(NamedTuple):
    ids: list[str]  # in an order that is as good as random
    vectors: Vectors
    total: int  # the items that they were drawn from


def draw(table: Table, where: Condition | None, size: int) -> Drawn:
    """Those whose ids have the least hashes."""
    ids, parts, total, most = list[str](), [table.settings.form.stack([])], 0, np.inf

    def trim() -> None:
        nonlocal ids, parts, most
        lots = _lots(ids)
        kept = sorted(range(len(ids)), key=lambda i: (lots[i], ids[i]))[:size]
        ids, parts = [ids[i] for i in kept], [np.concatenate(parts)[kept]]
        most = lots[kept[-1]] if len(kept) == size else np.inf

    for page, vectors in table.vectors(where):
        chosen, total = np.flatnonzero(np.array(_lots(page)) <= most), total + len(page)
        ids += [page[i] for i in chosen]
        parts.append(vectors[chosen])
        if len(ids) > 1.5 * size:
            trim()
    trim()
    return Drawn(ids, parts[0], total)


def _lots(ids: list[str]) -> list[int]:
    return mixed(np.array([zlib.crc32(id.encode()) for id in ids], np.uint32)).tolist()  # type: ignore[no-any-return]
