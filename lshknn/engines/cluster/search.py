"""One search, as the requests that it takes. A plain one nearly always takes one, to find and rerank candidates."""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

from lshknn.engines.cluster import bodies, scripts
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import PRICES, Route, SketchFinder
from lshknn.engines.cluster.layout import decoded
from lshknn.engines.cluster.state import Plan, State
from lshknn.engines.protocol import Ask
from lshknn.hashing.base import Effort
from lshknn.hashing.probing import MAX_PROBES
from lshknn.vectors import Numbers

WIDENING = 8  # times as many cells are tried, while too few hits are in hand to judge by


class Match(NamedTuple):
    """A hit. Matches order as hits must."""

    distance: float
    id: str
    fields: Json


Rounds = Generator[Json, Json, list[Match]]  # yields a body, is sent the `hits` of its reply, and returns the matches


def run(state: State, searches: list[Rounds], ask: Ask) -> list[list[Match]]:
    """The searches go round by round together, so that each round is one request."""
    found: list[list[Match]] = [[] for _ in searches]
    waiting = {i: next(search) for i, search in enumerate(searches)}
    while waiting:
        replies = state.client.search(f"searching {state.name!r}", state.index, list(waiting.values()), ask.paged)
        for i, hits in zip(list(waiting), replies, strict=True):
            try:
                waiting[i] = searches[i].send(hits)
            except StopIteration as end:
                found[i] = end.value
                del waiting[i]
    return found


class Search:
    def __init__(self, state: State, query: Numbers, ask: Ask, conditions: list[Json]) -> None:
        self._state, self._query, self._ask, self._conditions = state, query, ask, conditions
        self._fields = ["id", *["json"] * ask.metadata, *["vector"] * ask.vectors]
        self._met_strays, self._routes = False, dict[SketchFinder, Route]()

    def nearest(self) -> Rounds:
        survey, ask = self._state.recent_survey(), self._ask
        plan, found = survey.plan(ask), list[Match]()
        if plan and not survey.strays:
            found, resolution = yield from self._rerank(plan)
            if self._met_strays:  # most likely, there is a new model
                plan, found = self._state.survey_newer_than(survey).plan(ask), []
            elif len(found) == ask.k:
                # In a clump, or among items of a new kind, estimates err by more than any fixed window allows for.
                is_blurred = 0 < found[-1].distance < resolution or survey.status.is_in_doubt
                is_fixed = ask.candidates or ask.nprobe
                if is_fixed or not (is_blurred or self._probes_needed(plan, found) > _probes(plan)):
                    return found
            elif (
                ask.where is None
                or not isinstance(plan.finder, SketchFinder)
                or (yield from self._matches_are_few(plan))
            ):
                plan = None
        if plan and (found := (yield from self._sieve(plan, found))):
            return found
        body = bodies.exact(self._query, self._state.settings.metric, ask.k, self._conditions)
        return (yield from self._send(body, "exact", 0, math.inf))

    def matching(self, words: Sequence[str], radius: float) -> Rounds:
        body = bodies.matching(self._query, self._state.settings.metric, words, radius, self._ask.k, self._conditions)
        return self._send(body, "keywords", 0, self._ask.k)

    def _rerank(self, plan: Plan) -> Generator[Json, Json, tuple[list[Match], float]]:
        finder, query = plan.finder, self._query
        candidates = finder.candidates(query, plan.effort)
        body = bodies.reranked(query, self._ask.k, self._conditions, finder, candidates, plan.window, alarm=True)
        window = plan.window * self._state.settings.shards
        found = yield from self._send(body, finder.hasher.family, candidates.cells, window, self._sketch_fields(plan))
        return sorted(found), candidates.resolution

    def _sieve(self, plan: Plan, found: list[Match]) -> Rounds:
        """Measure whatever could beat the hits in hand, in as many cells as those call for. No hits if it cannot."""
        if not isinstance(finder := plan.finder, SketchFinder):
            return []
        k, probes, probed = self._ask.k, _probes(plan), 0
        margin = finder.hasher.careful(Effort(0, 0), self._ask.recall).margin
        while True:
            if len(found) == k:
                probes, distance = max(probes, self._probes_needed(plan, found)), found[-1].distance
                if probes <= probed:
                    return found
            else:
                probes, distance = min(max(probes, WIDENING * probed), finder.cells), math.inf
            if probes > MAX_PROBES or probes <= probed:
                return []
            probe = finder.probe(self._route(finder), probes, margin)
            body = bodies.sieved(self._query, k, self._conditions, finder, probe, distance)
            more = yield from self._send(body, finder.hasher.family, probes, None, self._sketch_fields(plan))
            found, probed = sorted({match.id: match for match in (*found, *more)}.values())[:k], probes

    def _matches_are_few(self, plan: Plan) -> Generator[Json, Json, bool]:
        """So few that measuring them all costs less than probing every cell."""
        assert isinstance(plan.finder, SketchFinder)
        most = math.ceil(plan.finder.cells * PRICES.cell / PRICES.per_rerank(self._state.settings.dim))
        hits = yield {"size": 0, "track_total_hits": most, "query": {"bool": {"filter": self._conditions}}}
        return bool(hits["total"]["relation"] == "eq")

    def _probes_needed(self, plan: Plan, found: list[Match]) -> int:
        if not (field := self._sketch_fields(plan)):
            return 0
        finder = plan.finder
        assert isinstance(finder, SketchFinder)
        hashed = (match.fields for match in found if match.fields[f"generation{finder.slot}"] == [finder.generation])
        sketches = [decoded(fields[field[0]][0]) for fields in hashed]
        return finder.probes_needed(self._route(finder), found[-1].distance, sketches, plan.effort.stretch)

    def _route(self, finder: SketchFinder) -> Route:
        return self._routes.get(finder) or self._routes.setdefault(finder, finder.route(self._query))

    @staticmethod
    def _sketch_fields(plan: Plan) -> list[str]:
        """A careful search looks at the cells that its hits came from."""
        return [f"{name}{plan.finder.slot}" for name in ("sketch", "generation")] if plan.effort.stretch else []

    def _send(self, body: Json, step: str, cells: int, window: float | None, fields: list[str] | None = None) -> Rounds:
        explanation = self._ask.explanation
        reply = {"docvalue_fields": self._fields + (fields or []), "track_total_hits": explanation is not None}
        hits = yield body | bodies.NO_SOURCE | reply
        if explanation:
            total = hits["total"]["value"]
            matches = total if step == "exact" and self._ask.where is not None else None
            explanation.add(step, cells, total, None if window is None else int(min(window, total)), matches)
        if "rescore" in body:
            self._met_strays = any(hit["_score"] > scripts.ALARM / 2 for hit in hits["hits"][:1])
        return matches_in(hits["hits"])


def _probes(plan: Plan) -> int:
    return plan.finder.probes(plan.effort)


def matches_in(hits: list[Json]) -> list[Match]:
    found = [((hit["fields"].get("distance") or hit["sort"])[0], hit["fields"]) for hit in hits]
    return [Match(distance, fields["id"][0], fields) for distance, fields in found if distance < scripts.FAR]
