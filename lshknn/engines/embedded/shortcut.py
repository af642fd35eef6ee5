"""The embedded engine's Shortcut: from one vector to its hits, in one Python function."""

from lshknn import metadata as meta
from lshknn.engines.embedded.files import DROPPED, VERSION
from lshknn.engines.embedded.folder import Folder
from lshknn.engines.embedded.indexes import NO_SKIPS
from lshknn.engines.embedded.ledger import METADATA_AT_ONCE, metadata_query
from lshknn.engines.embedded.rows import split_ids
from lshknn.engines.embedded.snapshot import patience_for
from lshknn.engines.protocol import Ask, Shortcut
from lshknn.values import Hits
from lshknn.vectors import Floats

KINDS_KEPT = 100  # each keeps a searcher, of up to 200 kB, for each thread that has used it


def shortcut(folder: Folder, ask: Ask) -> Shortcut:
    signal, shape, patience = folder.signal, (folder.settings.dim,), patience_for(ask.hurried)

    def search(vector: Floats) -> Hits | None:
        snapshot = folder.snapshot
        if not snapshot or snapshot.state.version != signal[VERSION] or signal[DROPPED]:
            return None
        if vector.shape != shape or vector.strides != (4,):
            return None
        try:
            idle = snapshot.idle[ask]
            searcher = idle.pop()
        except LookupError:
            if len(snapshot.idle) > KINDS_KEPT or (ask.candidates or ask.k) > METADATA_AT_ONCE:
                return None
            selection = None if ask.where is None else snapshot.selections.get(ask.where)
            if ask.where is not None and not (selection and selection.count >= ask.k):
                return None
            effort = snapshot.effort(ask, selection)
            if not (snapshot.index and snapshot.index.checks_queries if effort else selection):
                return None
            idle, searcher = snapshot.idle.setdefault(ask, []), snapshot.searcher(1, ask, effort, selection)
        distances, rows, text = searcher(vector[None], NO_SKIPS, patience)
        idle.append(searcher)
        if not (ids := split_ids(text)):
            return None
        if not ask.metadata:
            return Hits(ids, distances)
        texts = folder.sqlite.row(metadata_query(ask.k, ask.hurried), snapshot.rows.serials.take(rows).tolist()[0])
        if not texts or 0 in texts or snapshot.state.version != signal[VERSION]:
            return None  # too large, or a write may have come between the two reads
        return Hits(ids, distances, meta.loads(texts))

    return search
