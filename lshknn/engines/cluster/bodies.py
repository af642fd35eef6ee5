"""The bodies of searches. Each takes `conditions`, the clauses that every hit must match."""

import math
from collections.abc import Sequence

from lshknn.engines.cluster import scripts
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import Candidates, Finder, Probe, SketchFinder
from lshknn.vectors import Metric, Numbers, bytes_to_base64

# All comes from doc values. Some versions of Elasticsearch 8 fail on ["_none_"] as a list.
NO_SOURCE = {"_source": False, "stored_fields": "_none_", "track_total_hits": False}


def strays(generation: int) -> list[Json]:
    """The clauses that match the documents with no entries of a generation. A `must_not` would visit all others."""
    return [{"range": {f"generation{generation % 2}": {side: generation}}} for side in ("lt", "gt")]


def distance_field(query: Numbers, metric: Metric) -> Json:
    return {"distance": {"script": {"source": scripts.distance(metric), "params": {"query": bytes_to_base64(query)}}}}


def exact(query: Numbers, metric: Metric, k: int, conditions: list[Json]) -> Json:
    return _ordered(distance_field(query, metric)["distance"]["script"], k, conditions)


def reranked(
    query: Numbers, k: int, conditions: list[Json], finder: Finder, candidates: Candidates, window: int, alarm: bool
) -> Json:
    """Rerank the best `window` candidates. Strays go ahead of them, and with `alarm`, one is then the first hit."""
    metric = finder.hasher.metric
    ahead = [{"constant_score": {"filter": clause, "boost": scripts.ALARM}} for clause in strays(finder.generation)]
    script = finder.exact_score(query, **(_generation(finder) if alarm else {}))
    rerank = {"query": {"match_all": {}}, "script": script}
    return {
        "size": k,
        "query": {"bool": {"must": [{"bool": {"should": [candidates.query, *ahead]}}], "filter": conditions}},
        "rescore": {"window_size": window, "query": {"query_weight": 0, "rescore_query": {"script_score": rerank}}},
        "script_fields": distance_field(query, metric),
    }


def sieved(query: Numbers, k: int, conditions: list[Json], finder: SketchFinder, probe: Probe, distance: float) -> Json:
    """Measure all strays, and every member of the cells that could be within a distance, however many there are."""
    hasher = finder.hasher
    limit = min(hasher.space.score(distance, query, hasher.metric), scripts.FAR)
    parameters = {
        "query": bytes_to_base64(query),
        "limit": limit,
        "sketch": f"sketch{finder.slot}",
        **_generation(finder),
    }
    script = {"source": scripts.sieve(hasher.metric, hasher.bits), "params": parameters | probe.parameters}
    return _ordered(script, k, [*conditions, {"bool": {"should": [probe.members, *strays(finder.generation)]}}])


def within(query: Numbers, metric: Metric, radius: float, conditions: list[Json]) -> Json:
    """A query, not a whole body."""
    script = {"source": scripts.within(metric), "params": {"query": bytes_to_base64(query), "radius": radius}}
    return {"script_score": {"query": {"bool": {"filter": conditions}}, "script": script, "min_score": 0.5}}


def matching(
    query: Numbers, metric: Metric, words: Sequence[str], radius: float, k: int, conditions: list[Json]
) -> Json:
    match = {"match": {"words": " ".join(words)}}
    if radius < math.inf:
        conditions = [within(query, metric, radius, [match, *conditions])]
    body = exact(query, metric, k, conditions)
    body["query"]["bool"]["must"] = [match]
    return body | {"sort": ["_score", *body["sort"]], "script_fields": distance_field(query, metric)}


def _generation(finder: Finder) -> Json:
    return {"slot": f"generation{finder.slot}", "generation": finder.generation}


def _ordered(script: Json, k: int, conditions: list[Json]) -> Json:
    order = [{"_script": {"type": "number", "script": script, "order": "asc"}}, {"id": "asc"}]
    return {"size": k, "query": {"bool": {"must": [{"match_all": {}}], "filter": conditions}}, "sort": order}
