"""Requests that either succeed whole, after a bounded number of tries, or raise an error that says what failed."""

import random
import time
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, TypeVar

import elastic_transport
from pydantic_core import to_json

from lshknn.engines.cluster.transports import JSON, LINES, Reply, Transport
from lshknn.errors import Error, InvalidInput, NotFound, Unauthorized, Unavailable

Json = dict[str, Any]
Part = TypeVar("Part")

PAUSES = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # at most, before each retry; in all, longer than a failover takes


class Passing(Unavailable):
    """A failure that another try may not meet."""


class TooLarge(InvalidInput):
    """The body is over the cluster's limit."""


class Client:
    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport, self.timeout = transport, timeout
        self.is_closed = False

    def close(self) -> None:
        self.is_closed = True
        self._transport.close()

    def tries(self) -> Iterator[float]:
        """Pause before each try, and yield the seconds that are left for it. There is at least one."""
        deadline = time.monotonic() + self.timeout
        yield self.timeout
        for longest in PAUSES:
            pause = longest * random.uniform(0.6, 1)
            if (left := deadline - time.monotonic() - pause) <= 0:
                return
            time.sleep(pause)
            yield left

    def once(
        self,
        doing: str,
        method: str,
        target: str,
        body: Any,
        timeout: float,
        accept: Container[int] = (),
        has: str = "",
    ) -> Reply:
        """`body` is an object, or a list of lines. Statuses in `accept` are the caller's; a success `has` that key."""
        kind = LINES if isinstance(body, list) else JSON
        content = b"\n".join([*body, b""]) if kind == LINES else None if body is None else to_json(body)
        try:
            status, found = reply = self._transport.send(method, target, content, kind, timeout)
        except elastic_transport.ConnectionTimeout:
            # Never sent again: the first copy could still arrive, and undo a later write.
            raise Unavailable(f"{doing} failed: the cluster gave no answer in {self.timeout:g} seconds") from None
        except elastic_transport.TlsError as error:
            hint = " If the cluster has its own CA, pass its certificate as `ca`." * ("VERIFY" in str(error.message))
            raise Unavailable(f"{doing} failed: no TLS connection to the cluster: {error.message}.{hint}") from None
        except elastic_transport.ConnectionError as error:
            raise Passing(f"{doing} failed: the cluster cannot be reached: {error.message}") from None
        except elastic_transport.TransportError:
            raise Passing(f"{doing} failed: the answer was not a cluster's") from None
        if isinstance(found, dict) and (status in accept or (status < 300 and (not has or has in found))):
            return reply
        raise failure(doing, status, found)

    def call(
        self, doing: str, method: str, target: str, body: Any = None, accept: Container[int] = (), has: str = ""
    ) -> Reply:
        """For requests that are safe to repeat. A reply for which some shard failed is a failure."""
        for timeout in self.tries():
            try:
                reply = self.once(doing, method, target, body, timeout, accept, has)
                if method != "POST" or not (problem := shortfall(doing, reply.body)):
                    return reply
                raise problem
            except Passing as passing:
                error = passing
        raise Unavailable(str(error))

    def each(
        self, doing: str, parts: Sequence[Part], target: str, body_of: Callable[[list[Part]], Any], key: str
    ) -> list[Json]:
        """The result of each part of one request for many, which is a success even where parts have failed."""
        results: dict[int, Json] = {}
        error: Error
        for timeout in self.tries():
            waiting = [i for i in range(len(parts)) if i not in results]
            try:
                reply = self.once(doing, "POST", target, body_of([parts[i] for i in waiting]), timeout, has=key)
            except Passing as passing:
                error = passing
                continue
            for i, result in zip(waiting, reply.body[key], strict=True):
                failed = "error" in result and failure(doing, result.get("status"), result)
                if not (problem := failed or shortfall(doing, result)):
                    results[i] = result
                elif not isinstance(error := problem, Passing):
                    raise error
            if len(results) == len(parts):
                return [results[i] for i in range(len(parts))]
        raise Unavailable(str(error))

    def create_index(self, doing: str, name: str, definition: Json) -> None:
        """One of this name that exists already will do."""
        reply = self.call(doing, "PUT", f"/{name}", definition, accept=[400])
        if reply.status == 400 and "resource_already_exists" not in (cause := _causes(reply.body.get("error"))):
            raise InvalidInput(f"{doing} failed: {cause}")

    def search(self, doing: str, index: str, bodies: Sequence[Json], same_copies: bool = False) -> list[Json]:
        """The `hits` object of each search. Copies of a shard can differ in how they break ties, and weigh words."""
        options = {"allow_partial_search_results": "false", **({"preference": index} if same_copies else {})}
        if len(bodies) == 1:
            target = f"/{index}/_search?" + "&".join(map("=".join, options.items()))
            return [self.call(doing, "POST", target, bodies[0], has="hits").body["hits"]]
        header = to_json(options | {"allow_partial_search_results": False})

        def lines(bodies: list[Json]) -> list[bytes]:
            return [b"%b\n%b" % (header, to_json(body)) for body in bodies]

        return [result["hits"] for result in self.each(doing, bodies, f"/{index}/_msearch", lines, "responses")]


def failure(doing: str, status: int | None, body: Any) -> Error:
    """The error for a reply, or for one part of a reply. Parts of an `_mget` have no status."""
    error = body.get("error") if isinstance(body, dict) else None
    cause = _causes(error) or f"status {status}, in an answer that is not a cluster's"
    if status == 401:
        return Unauthorized(f"{doing} failed: the cluster wants credentials, or does not accept these")
    if (status == 403 and "cluster_block" not in cause) or "security_exception" in cause:
        return Unauthorized(f"{doing} failed: {cause}")
    if status == 413:
        return TooLarge(f"{doing} failed: the request is larger than the cluster's http.max_content_length")
    if cause.startswith("index_not_found"):
        return NotFound(f"{doing} failed: the collection has been dropped ({cause})")
    if status is None or status == 429 or (status >= 500 and status != 504):  # a gateway's time-out is as ours
        return Passing(f"{doing} failed: {cause}")
    return Unavailable(f"{doing} failed: {cause}")


def shortfall(doing: str, body: Json) -> Error | None:
    """What a reply that passes for a success admits to having left undone."""
    if body.get("timed_out"):
        return Unavailable(f"{doing} failed: the cluster cut it short at its search.default_search_timeout")
    shards = body.get("_shards", {})
    if shards.get("failed") or ("hits" in body and shards["successful"] < shards["total"]):
        causes = "; ".join({_causes(entry.get("reason")) for entry in shards.get("failures", ())})
        missing = shards["total"] - shards["successful"]
        return Passing(f"{doing} failed on {missing} of {shards['total']} shards: {causes or 'no copy is available'}")
    return None


def _causes(error: Any) -> str:
    """An error's type and reason, then those of what caused it."""
    if not isinstance(error, dict):
        return str(error or "")[:300]
    deeper = error.get("caused_by") or (error.get("failed_shards") or [{}])[0].get("reason")
    own = f"{error.get('type')}: {str(error.get('reason') or '')[:300]}".removesuffix(": ")
    return f"{own}; {_causes(deeper)}" if deeper else own
