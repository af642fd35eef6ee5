"""From a request to an operation and back. All of the work is done in a thread, so none blocks the event loop."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lshknn.backend import Backend
from lshknn.errors import InvalidInput
from lshknn.names import check_name
from lshknn.operations.base import Operation
from lshknn_api.bodies import parse, read_body, send_reply, to_reply


class Endpoint:
    """Serves the operations that share a path."""

    def __init__(self, backend: Backend, operations: Iterable[type[Operation[Any]]]) -> None:
        self._backend = backend
        self._writers = CapacityLimiter(16)  # their own threads, so that a queue of them leaves reads alone
        self.by_method = {kind.route.method: kind for kind in operations}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = self.by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        with contextlib.suppress(ClientDisconnect):
            body, threads = await read_body(scope, receive), self._writers if kind.route.writes else None
            await send_reply(send, await run_sync(self._answer, kind, scope, body, limiter=threads))

    def _answer(self, kind: type[Operation[Any]], scope: Scope, body: bytes) -> bytes:
        start, arguments, path = time.perf_counter(), parse(body), scope["path_params"]
        for key, value in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True):
            if key not in kind.route.query:
                takes = f"only {', '.join(kind.route.query)}" if kind.route.query else "none, but a JSON body"
                raise InvalidInput(f"{key!r:.60} is unknown: of query parameters, this route takes {takes}")
            if key in kind.model_fields:
                arguments[key] = value
        for key in path.keys() - {"name"}:
            if arguments.setdefault(key, path[key]) != path[key]:
                raise InvalidInput(f"{key}: the body names another than the path does")
        name = check_name(path["name"]) if "name" in path else ""
        return to_reply(kind, self._backend.run(name, kind.parse(arguments)), scope, start)
