"""The body of a search, and the hits in its reply. One request finds the candidates and reranks them."""

from typing import NamedTuple

import numpy as np

from lshknn.engines.cluster import scripts
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import Finder
from lshknn.engines.cluster.layout import encoded
from lshknn.hashing.base import Effort
from lshknn.vectors import Floats, Metric

NO_SOURCE = {"_source": False, "stored_fields": "_none_", "track_total_hits": False}  # all comes from doc values


class Plan(NamedTuple):
    """How to search by hashing."""

    finder: Finder
    effort: Effort
    window: int


class Match(NamedTuple):
    """A hit. Matches order as hits must."""

    distance: float
    id: str
    fields: Json


def strays(generation: int) -> list[Json]:
    """The clauses that match the documents with no entries of a generation. A `must_not` would visit all others."""
    return [{"range": {f"generation{generation % 2}": {side: generation}}} for side in ("lt", "gt")]


def exact(query: Floats, metric: Metric, k: int, conditions: Json) -> Json:
    """`conditions` are clauses of a bool query, here and below."""
    script = {"source": scripts.distance(metric), "params": {"query": encoded(query)}}
    order = [{"_script": {"type": "number", "script": script, "order": "asc"}}, {"id": "asc"}]
    return {"size": k, "query": {"bool": conditions}, "sort": order}


def hashed(query: Floats, k: int, conditions: Json, plan: Plan, *, with_strays: bool, alarm: bool = False) -> Json:
    """Strays have no estimate, so they go ahead of all candidates. With `alarm`, one is then the first hit."""
    finder, hasher, text = plan.finder, plan.finder.hasher, encoded(query)
    candidates = finder.candidates(query, plan.effort)
    if with_strays:
        ahead = [{"constant_score": {"filter": clause, "boost": scripts.ALARM}} for clause in strays(finder.generation)]
        candidates = {"bool": {"should": [candidates, *ahead]}}
    parameters: Json = {"query": text, "shift": 0.0, "unit": 1.0}
    if hasher.metric == "dot":
        wide = query.astype(np.float64)
        parameters |= {"shift": float(wide @ hasher.centre), "unit": 1 / (float(np.linalg.norm(wide)) or 1)}
    if alarm:
        parameters |= {"slot": f"generation{finder.slot}", "generation": finder.generation}
    rerank = {"query": {"match_all": {}}, "script": {"source": scripts.rerank(hasher.metric), "params": parameters}}
    return {
        "size": k,
        "query": {"bool": {**conditions, "must": [candidates]}},
        "rescore": {
            "window_size": plan.window,
            "query": {"query_weight": 0, "rescore_query": {"script_score": rerank}},
        },
        "script_fields": distance_field(text, hasher.metric),
    }


def distance_field(query: str, metric: Metric) -> Json:
    return {"distance": {"script": {"source": scripts.distance(metric), "params": {"query": query}}}}


def raises_alarm(hits: Json) -> bool:
    return any(hit["_score"] > scripts.ALARM / 2 for hit in hits["hits"][:1])


def matches(hits: Json) -> list[Match]:
    found = [(hit.get("sort") or hit["fields"]["distance"], hit["fields"]) for hit in hits["hits"]]
    return [Match(distance[0], fields["id"][0], fields) for distance, fields in found]
