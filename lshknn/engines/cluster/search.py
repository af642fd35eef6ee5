"""One search, as the requests that it takes. Nearly always that is one, which finds candidates and reranks them."""

import math
from collections.abc import Generator
from typing import NamedTuple

from lshknn.engines.cluster import bodies, scripts
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import SketchFinder
from lshknn.engines.cluster.state import Plan, State
from lshknn.engines.protocol import Ask
from lshknn.vectors import Floats

SAFE_MARGIN = 3.0  # deviations


class Match(NamedTuple):
    """A hit. Matches order as hits must."""

    distance: float
    id: str
    fields: Json


Rounds = Generator[Json, Json, list[Match]]  # yields a body, is sent the `hits` of its reply, and returns the matches


def nearest(state: State, queries: Floats, ask: Ask, conditions: list[Json]) -> list[list[Match]]:
    """The queries go round by round together, so that each round is one request."""
    reply = {**bodies.NO_SOURCE, "docvalue_fields": ["id", *["json"] * ask.metadata, *["vector"] * ask.vectors]}
    searches = [_search(state, query, ask, conditions) for query in queries]
    found: list[list[Match]] = [[] for _ in searches]
    waiting = {i: next(search) for i, search in enumerate(searches)}
    while waiting:
        replies = state.client.search(f"searching {state.name!r}", state.index, [b | reply for b in waiting.values()])
        for i, hits in zip(list(waiting), replies, strict=True):
            try:
                waiting[i] = searches[i].send(hits)
            except StopIteration as end:
                found[i] = end.value
                del waiting[i]
    return found


def _search(state: State, query: Floats, ask: Ask, conditions: list[Json]) -> Rounds:
    survey, k = state.recent_survey(), ask.k
    plan, distance = survey.plan(ask), math.inf
    if plan and not survey.strays:
        candidates = plan.finder.candidates(query, plan.effort)
        hits = yield bodies.reranked(query, k, conditions, plan.finder, candidates, plan.window, alarm=True)
        if any(hit["_score"] > scripts.ALARM / 2 for hit in hits["hits"][:1]):  # most likely, there is a new model
            plan = state.survey_newer_than(survey).plan(ask)
        elif len(found := matches(hits)) < k:
            plan = None
        elif ask.candidates or not 0 < (distance := found[-1].distance) < candidates.resolution:
            return found
    if plan and len(found := (yield from _sieve(query, k, conditions, plan, distance))) == k:
        return found
    return matches((yield bodies.exact(query, state.settings.metric, k, conditions)))


def _sieve(query: Floats, k: int, conditions: list[Json], plan: Plan, distance: float) -> Rounds:
    if not isinstance(finder := plan.finder, SketchFinder):
        return []
    probe = finder.probe(query, finder.probes(plan.effort), SAFE_MARGIN)
    return matches((yield bodies.sieved(query, k, conditions, finder, probe, distance)))


def matches(hits: Json) -> list[Match]:
    found = [((hit.get("sort") or hit["fields"]["distance"])[0], hit["fields"]) for hit in hits["hits"]]
    return sorted(Match(distance, fields["id"][0], fields) for distance, fields in found if distance < scripts.FAR)
