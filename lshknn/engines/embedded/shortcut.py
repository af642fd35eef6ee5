"""The embedded engine's Shortcut: from one vector to its hits, in one Python function."""

from typing import Any

from lshknn import metadata as meta
from lshknn.engines.embedded.checked import Checked
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import NO_SKIPS, Searcher
from lshknn.engines.embedded.ledger import METADATA_AT_ONCE, metadata_query
from lshknn.engines.embedded.seals import all_unsealed
from lshknn.engines.embedded.signals import DROPPED, VERSION
from lshknn.engines.embedded.snapshot import patience_for
from lshknn.engines.protocol import Ask, Shortcut, WouldBlock
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import Condition
from lshknn.values import Hits

KINDS_KEPT = 100  # each keeps a searcher, of up to 200 kB, for each thread that has used it


def shortcut(folder: Folder, ask: Ask) -> Shortcut:
    signal, form, patience = folder.signal, folder.settings.form, patience_for(ask.hurried)
    read, shape, is_dense = form.read, (form.dim,), form.is_dense

    def set_up(snapshot: Checked, where: Condition | None) -> tuple[list[Searcher], Searcher] | None:
        """A searcher, and where to leave it afterwards. Those of a filter are kept once it has come twice."""
        if snapshot.damage:  # so it never has a searcher, and a sound one pays for no check
            return None
        is_known = where is None or where in snapshot.selections
        try:
            selection = where and folder.selector.select(snapshot, None, where, ask.hurried)
            effort, kept = snapshot.effort(ask, selection), (selection or snapshot).idle
        except (WouldBlock, InvalidInput):
            return None
        if (
            len(kept) > KINDS_KEPT
            or (ask.candidates or ask.k) > METADATA_AT_ONCE
            or (selection.count if selection else snapshot.status.items) < ask.k
        ):
            return None
        if effort and snapshot.index and not snapshot.index.checks_queries and (is_dense or ask.hurried):
            return None
        return kept.setdefault(ask, []) if is_known else [], snapshot.searcher(1, ask, effort, selection)

    def search(vector: Any, where: Condition | None) -> Hits | None:
        snapshot = folder.snapshot
        if not snapshot or snapshot.state.version != signal[VERSION] or signal[DROPPED]:
            return None
        try:
            vector = read(vector)
        except InvalidInput:
            return None
        if is_dense and (vector.shape != shape or vector.strides != (4,)):
            return None
        try:
            idle = (snapshot if where is None else snapshot.selections[where]).idle[ask]
            searcher = idle.pop()
        except LookupError:
            if not (ready := set_up(snapshot, where)):
                return None
            idle, searcher = ready
        distances, rows, ids = searcher(vector[None], NO_SKIPS, patience)
        idle.append(searcher)
        if not ids:
            return None
        if not ask.metadata:
            return Hits(ids, distances)
        row = folder.sqlite.row(metadata_query(ask.k, ask.hurried), snapshot.rows.serials.take(rows).tolist()[0])
        if not (texts := row and all_unsealed(row)) or snapshot.state.version != signal[VERSION]:
            return None  # too large or damaged, or a write may have come between the two reads
        return Hits(ids, distances, meta.loads(texts))

    return search
