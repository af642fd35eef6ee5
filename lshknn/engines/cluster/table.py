"""The reads and writes of one collection."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

import numpy as np

from lshknn import metadata as meta
from lshknn.engines.cluster import bodies, filters, reads, search, upkeep
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import MAX_WINDOW
from lshknn.engines.cluster.layout import ABSENT, RECORD_FIELDS, Record, decoded, record_of, version_of
from lshknn.engines.cluster.search import Match, Search
from lshknn.engines.cluster.state import State
from lshknn.engines.cluster.view import ClusterView
from lshknn.engines.cluster.writes import CONFLICT, DONE, MISSING, Writer, refresh
from lshknn.engines.protocol import Ask, Claim, Found, Pairs, Shortcut
from lshknn.errors import Error, InvalidInput, NotFound, Unavailable
from lshknn.filters.conditions import Condition
from lshknn.forms import Form
from lshknn.hashing.base import chunks
from lshknn.metadata import Metadata
from lshknn.threads import in_parallel
from lshknn.values import Hits, Item, Times, now, stored_items
from lshknn.vectors import Numbers, Vectors, as_numbers

HITS_AT_ONCE, QUERIES_AT_ONCE = 10_000, 32  # in one request of a batch
ROUNDS = 100  # in each, one of the writers that contend for an item wins
FEW_STRAYS = 100
_CONTENDED = "other writers kept changing the items"


class ClusterTable:
    searches_at_once = 8

    def __init__(self, state: State) -> None:
        self._state, self.name, self.settings, self.index = state, state.name, state.settings, state.index
        self._ids_have_been_new = False

    def search(self, queries: Vectors, ask: Ask) -> Found:
        return self._nearest(queries, ask, filters.clauses(ask.where))

    def search_near(self, id: str, ask: Ask) -> Found | None:
        if not (records := reads.records(self._state, [id])):
            return None
        others = {"bool": {"must_not": {"term": {"id": id}}}}
        return self._nearest(self.settings.form.stack([records[0].vector]), ask, [others, *filters.clauses(ask.where)])

    def is_exact(self, ask: Ask) -> bool:
        return self._state.recent_survey().plan(ask) is None

    def within(self, queries: Vectors, radius: float, ask: Ask) -> Iterator[Pairs]:
        metric, conditions = self.settings.metric, filters.clauses(ask.where)
        for i, query in enumerate(queries):
            in_range, field = bodies.within(query, metric, radius, conditions), bodies.distance_field(query, metric)
            for hits in reads.pages(self._state, in_range, ["id"], script_fields=field):
                distances, ids, _ = zip(*search.matches_in(hits), strict=True)
                yield Pairs(np.full(len(ids), i), np.array(distances, np.float64), list(ids))

    def matching(self, query: Numbers, words: Sequence[str], radius: float, ask: Ask) -> Found:
        rounds = Search(self._state, query, ask, filters.clauses(ask.where)).matching(words, radius)
        return self._found(search.run(self._state, [rounds], ask), ask)

    def request(self, query: Numbers, ask: Ask) -> Json:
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

    def shortcut(self, ask: Ask) -> Shortcut:
        state, deeper = self._state, ask._replace(k=ask.steering_k)

        def repeat(vector: Any, where: Condition | None) -> Hits | None:
            if state.client.is_closed:
                return None
            try:
                one = Search(state, self.settings.form.check_one(as_numbers(vector)), deeper, filters.clauses(where))
                (found,) = search.run(state, [one.nearest()], ask)
            except (InvalidInput, NotFound):
                return None
            del found[ask.k :]
            return Hits([hit.id for hit in found], [hit.distance for hit in found], _metadata(found, ask))

        return repeat

    def get(self, ids: Sequence[str]) -> list[Item]:
        return _items(reads.records(self._state, ids), self.settings.form)

    def count(self, where: Condition | None) -> int:
        return self._state.count([{"bool": {"filter": filters.clauses(where)}}])[0]

    def scan(self, after: str | None, limit: int, where: Condition | None) -> list[Item]:
        query = {"bool": {"filter": [{"range": {"id": {"gt": after or ""}}}, *filters.clauses(where)]}}
        body = {**bodies.NO_SOURCE, "size": limit, "query": query, "sort": ["id"], "docvalue_fields": RECORD_FIELDS}
        (hits,) = self._state.client.search(f"scanning {self.name!r}", self.index, [body])
        return _items([record_of(hit) for hit in hits["hits"]], self.settings.form)

    def vectors(self, where: Condition | None) -> Iterator[tuple[list[str], Vectors]]:
        for hits in reads.pages(self._state, {"bool": {"filter": filters.clauses(where)}}, ["id", "vector"]):
            fields = [hit["fields"] for hit in hits]
            yield [entry["id"][0] for entry in fields], _vectors(fields, self.settings.form)

    def some_ids(self, size: int) -> list[str]:
        query: Json = {"function_score": {"random_score": {}}}
        body = {**bodies.NO_SOURCE, "size": size, "query": query, "docvalue_fields": ["id"]}
        (hits,) = self._state.client.search(f"sampling {self.name!r}", self.index, [body])
        return [hit["fields"]["id"][0] for hit in hits["hits"]]

    def view(self) -> ClusterView:
        if monotonic() < self._state.hidden_until:
            refresh(self._state)
        return ClusterView(self._state, self._state.survey())

    def claim(self) -> Claim | None:
        found = self._state.catalogue.claim(self.index)
        return found.entry if found else None

    def swap_claim(self, old: Claim | None, new: Claim | None) -> bool:
        return self._state.catalogue.swap_claim(self.index, old, new)

    def is_untidy(self) -> bool:
        return upkeep.is_untidy(self._state)

    def tidy(self, is_at_leisure: bool) -> None:
        upkeep.tidy(self._state, is_at_leisure)

    def upsert(
        self, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None] | None, times: Times, wait: bool
    ) -> None:
        """An item keeps its time of creation, which takes a read. So while ids have been new, they are taken to be."""
        replaced: list[str] = []

        def as_new(records: Sequence[Record]) -> list[Record]:
            time = now()
            return [Record(id, vector, json, time, time, time, ABSENT) for id, vector, json, *_ in records]

        def dated(records: Sequence[Record]) -> list[Record]:
            earlier = reads.fetch(self._state, [record.id for record in records], ["created"])
            created, time = {document["_id"]: document["_source"]["created"] for document in earlier}, now()
            replaced.extend(created)
            return [Record(id, vector, json, created.get(id, time), time, time) for id, vector, json, *_ in records]

        texts, write = map(meta.dumps, metadata or [None] * len(ids)), Writer(self._state, wait)
        records = [Record(*fields, 0, 0, 0) for fields in zip(ids, vectors, texts, strict=True)]
        if times:
            stored = now()
            write.index([Record(*record[:3], *both, stored) for record, both in zip(records, times, strict=True)])
            write.finish()
            return
        if self._ids_have_been_new:
            write.index(records, as_new)
            taken = set(write.ended_with(CONFLICT))
            records = [record for record in records if record.id in taken]
        write.index(records, dated)
        self._ids_have_been_new = len(replaced) < len(ids) / 10
        write.finish()

    def merge(self, ids: Sequence[str], vectors: Vectors, patches: Sequence[Metadata], wait: bool) -> None:
        self._patch(ids, patches, dict(zip(ids, vectors, strict=True)), wait)

    def update(self, ids: Sequence[str], patches: Sequence[Metadata], wait: bool) -> list[str]:
        missing = self._patch(ids, patches, {}, wait)
        return [id for id in ids if id in missing]

    def delete(self, ids: Sequence[str], wait: bool) -> list[str]:
        write = Writer(self._state, wait)
        write.delete(dict.fromkeys(ids))
        write.finish()
        missing = set(write.ended_with(MISSING))
        return [id for id in ids if id in missing]

    def delete_where(self, where: Condition, wait: bool) -> int:
        """An item that changes between being found and being deleted is spared, and looked at again."""
        deleted, cause = 0, _CONTENDED
        try:
            for _ in range(ROUNDS):
                refresh(self._state)
                is_done = True
                for hits in reads.pages(self._state, {"bool": {"filter": filters.clauses(where)}}, ["id"]):
                    write = Writer(self._state, wait)
                    write.delete({hit["fields"]["id"][0]: version_of(hit) for hit in hits})
                    deleted, is_done = deleted + len(write.ended_with(DONE)), is_done and not write.ended_with(CONFLICT)
                    write.finish()
                if is_done:
                    return deleted
        except Unavailable as error:
            cause = str(error)
        raise Unavailable(f"the delete broke off after {deleted:,} items, and must be repeated: {cause}")

    def _patch(
        self, ids: Sequence[str], patches: Sequence[Metadata], vectors: dict[str, Numbers], wait: bool
    ) -> set[str]:
        """Read, merge, and write back unless the item has changed meanwhile; then start over with that item.

        Return the ids that were not found, and had no vector to be added with.
        """
        write, waiting, missing = Writer(self._state, wait), list(dict.fromkeys(ids)), set[str]()
        cause: Error = Unavailable(_CONTENDED)
        for round in range(ROUNDS):
            try:
                records, time = {record.id: record for record in reads.records(self._state, waiting)}, now()
                for id in filter(vectors.__contains__, waiting):
                    record = records.setdefault(id, Record(id, vectors[id], None, time, time, time, ABSENT))
                    if record.vector.tobytes() != vectors[id].tobytes():
                        records[id] = record._replace(vector=vectors[id], stored=time)
                changes = meta.patched({id: record.json for id, record in records.items()}, ids, patches)
            except Error as error:
                if not round:  # nothing has been written
                    raise
                cause = error
                break
            missing |= set(waiting) - records.keys()
            write.index([record._replace(json=changes[id].text, updated=time) for id, record in records.items()])
            if not (waiting := [id for id in write.ended_with(CONFLICT) if id not in missing]):
                break
        write.give_up(waiting, cause)
        write.finish()
        return missing

    def _nearest(self, queries: Vectors, ask: Ask, conditions: list[Json]) -> Found:
        def run(part: slice) -> list[list[Match]]:
            return search.run(
                self._state,
                [Search(self._state, q, ask._replace(k=ask.steering_k), conditions).nearest() for q in queries[part]],
                ask,
            )

        parts = chunks(len(queries), ask.k, min(QUERIES_AT_ONCE * ask.k, HITS_AT_ONCE))
        # Two at once, so that the cluster searches while the next part is routed.
        return self._found([found for part in in_parallel(run, parts, min(ask.threads or 2, 2)) for found in part], ask)

    def _found(self, found: list[list[Match]], ask: Ask) -> Found:
        width = min([ask.k, *map(len, found)])  # writes during a batch may give its queries unequal numbers
        hits = [match for matches in found for match in matches[:width]]
        distances = np.array([hit.distance for hit in hits], np.float64).reshape(len(found), width)
        form = self.settings.form
        vectors = form.shown(_vectors([hit.fields for hit in hits], form)) if ask.vectors else None
        return Found(distances, [hit.id for hit in hits], _metadata(hits, ask), vectors)


def _metadata(hits: list[Match], ask: Ask) -> list[Metadata] | None:
    return meta.loads([decoded(hit.fields.get("json", [""])[0]) for hit in hits]) if ask.metadata else None


def _vectors(fields: list[Json], form: Form) -> Vectors:
    return form.from_bytes(bytearray().join(decoded(entry["vector"][0]) for entry in fields))


def _items(records: list[Record], form: Form) -> list[Item]:
    vectors = form.shown(form.stack([record.vector for record in records]))
    return stored_items([(r.id, v, r.json, r.created, r.updated) for r, v in zip(records, vectors, strict=True)])
