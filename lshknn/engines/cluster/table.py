"""The reads and writes of one collection."""

from collections.abc import Sequence

import numpy as np

from lshknn import metadata as meta
from lshknn.engines.cluster import bodies, reads
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import MAX_WINDOW
from lshknn.engines.cluster.layout import RECORD_FIELDS, Record, decoded, record_of
from lshknn.engines.cluster.search import Match, nearest
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.view import ClusterView
from lshknn.engines.cluster.writes import CONFLICT, MISSING, Write
from lshknn.engines.protocol import Ask, Found
from lshknn.errors import Unavailable
from lshknn.hashing.base import chunks
from lshknn.metadata import Metadata
from lshknn.threads import in_parallel
from lshknn.values import Item, moment, now
from lshknn.vectors import Floats

HITS_AT_ONCE, QUERIES_AT_ONCE = 10_000, 32  # in one request of a batch
UPDATE_ROUNDS = 100  # in each, one of the writers that contend for an item wins
FEW_STRAYS = 100


class ClusterTable:
    def __init__(self, state: State) -> None:
        self._state, self.settings, self.index = state, state.settings, state.index

    def search(self, queries: Floats, ask: Ask) -> Found:
        parts = chunks(len(queries), 1, min(QUERIES_AT_ONCE, HITS_AT_ONCE // ask.k))
        # Two at once, so that the cluster searches while the next part is routed.
        found = in_parallel(lambda part: nearest(self._state, queries[part], ask, []), parts, min(ask.threads or 2, 2))
        return self._found([matches for part in found for matches in part], ask)

    def search_near(self, id: str, ask: Ask) -> Found | None:
        if not (records := reads.records(self._state, [id])):
            return None
        others = {"bool": {"must_not": {"term": {"id": id}}}}
        return self._found(nearest(self._state, records[0].vector[None], ask, [others]), ask)

    def request(self, query: Floats, ask: Ask) -> Json:
        survey, metric = self._state.survey(), self.settings.metric
        if (plan := survey.plan(ask)) and survey.strays <= FEW_STRAYS:
            candidates, window = (
                plan.finder.candidates(query, plan.effort),
                min(plan.window + survey.strays, MAX_WINDOW),
            )
            body = bodies.reranked(query, ask.k, [], plan.finder, candidates, window, alarm=False)
        else:
            body = bodies.exact(query, metric, ask.k, [])
        return body | {"script_fields": bodies.distance_field(query, metric), "_source": ["metadata"]}

    def shortcut(self, ask: Ask) -> None:
        return None

    def get(self, ids: Sequence[str]) -> list[Item]:
        return _items(reads.records(self._state, ids))

    def scan(self, after: str | None, limit: int) -> list[Item]:
        records: list[Record] = []
        while (size := min(limit - len(records), HITS_AT_ONCE)) > 0:
            query = {"range": {"id": {"gt": records[-1].id if records else after or ""}}}
            body = {**bodies.NO_SOURCE, "size": size, "query": query, "sort": ["id"], "docvalue_fields": RECORD_FIELDS}
            (hits,) = self._state.client.search(f"scanning {self._state.name!r}", self.index, [body])
            records += map(record_of, hits["hits"])
            if len(hits["hits"]) < size:
                break
        return _items(records)

    def view(self) -> ClusterView:
        return ClusterView(self._state, self._state.survey())

    def upsert(
        self, ids: Sequence[str], vectors: Floats, metadata: Sequence[Metadata | None] | None, wait: bool
    ) -> None:
        def dated(records: Sequence[Record]) -> list[Record]:
            earlier = reads.fetch(self._state, [record.id for record in records], ["created"])
            created, time = {document["_id"]: document["_source"]["created"] for document in earlier}, now()
            return [Record(id, vector, json, created.get(id, time), time, time) for id, vector, json, *_ in records]

        texts = map(meta.dumps, metadata or [None] * len(ids))
        write = Write(self._state, wait)
        write.index([Record(*fields, 0, 0, 0) for fields in zip(ids, vectors, texts, strict=True)], dated)
        write.finish()

    def update(self, ids: Sequence[str], patches: Sequence[Metadata], wait: bool) -> list[str]:
        """Read, merge, and write back unless the item has changed meanwhile; then start over with that item."""
        write, waiting, missing = Write(self._state, wait), list(dict.fromkeys(ids)), set[str]()
        for _ in range(UPDATE_ROUNDS):
            records = reads.records(self._state, waiting)
            texts, time = meta.patched({record.id: record.json for record in records}, ids, patches), now()
            missing |= set(waiting) - texts.keys()
            write.index([record._replace(json=texts[record.id], updated=time) for record in records])
            if not (waiting := [id for id in write.ended_with(CONFLICT) if id not in missing]):
                break
        write.give_up(waiting, Unavailable("other writers kept changing them"))
        write.finish()
        return [id for id in ids if id in missing]

    def delete(self, ids: Sequence[str], wait: bool) -> list[str]:
        write = Write(self._state, wait)
        write.delete(ids)
        write.finish()
        missing = set(write.ended_with(MISSING))
        return [id for id in ids if id in missing]

    def _found(self, found: list[list[Match]], ask: Ask) -> Found:
        width = min(map(len, found), default=ask.k)  # writes during a batch may give its queries unequal numbers
        hits = [match for matches in found for match in matches[:width]]
        distances = np.array([hit.distance for hit in hits], np.float64).reshape(len(found), width)
        metadata = meta.loads([decoded(hit.fields.get("json", [""])[0]) for hit in hits]) if ask.metadata else None
        vectors = None
        if ask.vectors:
            data = bytearray().join(decoded(hit.fields["vector"][0]) for hit in hits)
            vectors = np.frombuffer(data, "<f4").reshape(len(hits), self.settings.dim)
        return Found(distances, [hit.id for hit in hits], metadata, vectors)


def _items(records: list[Record]) -> list[Item]:
    metadata = meta.loads([record.json for record in records])
    return [
        Item(record.id, record.vector.copy(), entry, moment(record.created), moment(record.updated))
        for record, entry in zip(records, metadata, strict=True)
    ]
