"""Documents by id, and all that match a query."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from lshknn.engines.cluster.bodies import NO_SOURCE
from lshknn.engines.cluster.client import Json, shortfall
from lshknn.engines.cluster.layout import RECORD_FIELDS, Record, record_of
from lshknn.engines.cluster.state import State
from lshknn.errors import Error, Unavailable
from lshknn.progress import report

IDS_AT_ONCE = 1000
PAGE_FLOATS = 1 << 20
KEEP_ALIVE = "5m"


def fetch(state: State, ids: Sequence[str], fields: list[str]) -> list[Json]:
    """The documents that exist, in the order asked for, as last written even if they are not yet searchable."""
    target, found = f"/{state.index}/_mget?_source_includes={','.join(fields)}", []
    for start in range(0, len(ids), IDS_AT_ONCE):
        part = ids[start : start + IDS_AT_ONCE]
        found += state.client.each(f"reading from {state.name!r}", part, target, lambda ids: {"ids": ids}, "docs")
    return [document for document in found if document["found"]]


def records(state: State, ids: Sequence[str]) -> list[Record]:
    return [record_of(document) for document in fetch(state, ids, RECORD_FIELDS)]


def pages(state: State, query: Json, fields: list[str], step: str = "", **options: Any) -> Iterator[list[Json]]:
    """The hits of a query at one moment, with these doc values, in no order. A job reports them as its `step`.

    A scroll, as it takes time in proportion to the hits, and the two servers' points in time differ.
    """
    client, doing = state.client, f"reading all of {state.name!r}"
    size = max(100, min(5000, PAGE_FLOATS // state.settings.form.width))
    body = {**NO_SOURCE, "track_total_hits": True, "size": size, "query": query, "sort": ["_doc"], **options}
    target = f"/{state.index}/_search?scroll={KEEP_ALIVE}&allow_partial_search_results=false"
    reply = client.call(
        doing, "POST", target, body | {"docvalue_fields": fields, "seq_no_primary_term": True}, has="hits"
    ).body
    left = total = reply["hits"]["total"]["value"]
    try:
        while hits := reply["hits"]["hits"]:
            if step:
                report(step, 1 - left / total)
            yield hits
            if (left := left - len(hits)) <= 0:
                break
            # Tried once only: if a reply were lost, asking again would skip its page.
            following = {"scroll": KEEP_ALIVE, "scroll_id": reply["_scroll_id"]}
            reply = client.once(doing, "POST", "/_search/scroll", following, client.timeout, has="hits").body
            if problem := shortfall(doing, reply):
                raise problem
    except Unavailable:
        state.entry()  # raises NotFound if a drop has ended the scroll
        raise
    finally:
        with contextlib.suppress(Error, KeyError):  # it expires by itself
            client.once(doing, "DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]}, client.timeout)
