"""One attempt at one request: to the nodes of a URL, or through the user's own client."""

import os
from typing import Any, NamedTuple, Protocol

import elastic_transport
from pydantic_core import from_json

from lshknn.errors import InvalidInput

JSON, LINES = "application/json", "application/x-ndjson"
_HEADERS = {kind: elastic_transport.HttpHeaders({"content-type": kind}) for kind in (JSON, LINES)}


class Reply(NamedTuple):
    status: int
    body: Any


class Transport(Protocol):
    def send(self, method: str, target: str, body: bytes | None, kind: str, timeout: float) -> Reply:
        """Any status is a reply. Where none comes, raise elastic_transport's error."""

    def close(self) -> None: ...


class Nodes:
    """Requests go to the nodes in turn, and one that has failed is left alone for a while.

    This is the layer below the `elasticsearch` package, which itself refuses OpenSearch and other major versions.
    """

    def __init__(self, nodes: list[elastic_transport.NodeConfig]) -> None:
        self._nodes = nodes
        self._connect()

    def send(self, method: str, target: str, body: bytes | None, kind: str, timeout: float) -> Reply:
        if self._process != os.getpid():  # after a fork: on a shared socket, each process could get the other's reply
            self._connect()
        node = self._pool.get()
        try:
            meta, content = node.perform_request(method, target, body, _HEADERS[kind], timeout)
        except elastic_transport.TransportError:
            self._pool.mark_dead(node)
            raise
        self._pool.mark_live(node)
        try:
            return Reply(meta.status, from_json(content))
        except ValueError:
            return Reply(meta.status, None)

    def close(self) -> None:
        for node in self._pool.all():
            node.close()

    def _connect(self) -> None:
        self._pool = elastic_transport.NodePool(self._nodes, node_class=elastic_transport.Urllib3HttpNode)
        self._process = os.getpid()


class OwnClient:
    """An `elasticsearch.Elasticsearch`, with its hosts, credentials and TLS settings. It stays the user's to close."""

    def __init__(self, client: object) -> None:
        import elasticsearch  # slow to import, unless the user has done so

        if not isinstance(client, elasticsearch.Elasticsearch):
            raise InvalidInput(f"a store is a path, a URL or an Elasticsearch client, not {type(client).__name__}")
        self._client, self._api_error = client, elasticsearch.ApiError

    def send(self, method: str, target: str, body: bytes | None, kind: str, timeout: float) -> Reply:
        client = self._client.options(request_timeout=timeout, max_retries=0)
        try:
            response = client.perform_request(method, target, headers={"accept": JSON, "content-type": kind}, body=body)
        except self._api_error as error:
            if error.meta.status < 300:
                raise InvalidInput("this client works with Elasticsearch alone: for OpenSearch, give a URL") from None
            if error.message == "media_type_header_exception":
                raise InvalidInput("this client is for another major version than the cluster: give a URL") from None
            return Reply(error.meta.status, error.body)
        return Reply(response.meta.status, response.body)

    def close(self) -> None:
        pass
