"""From a request to an operation and back: a short search on the event loop, all else in a thread.

This is plain ASGI, as FastAPI's own handling of parameters and replies takes several times as long as a search.
"""

import json
import json.scanner
import threading
import time
from collections.abc import Iterable
from typing import Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lshknn import limits
from lshknn.engines.protocol import Engine, WouldBlock
from lshknn.errors import InvalidInput
from lshknn.operations.base import BASE64_PREFERENCE, Operation, check_name, reply_adapter
from lshknn.operations.search import Search, Searching

SMALL_BODY = 1 << 17
_PREFER_BASE64 = (b"prefer", BASE64_PREFERENCE.encode())


class Endpoint:
    """Serves the operations that share a path. Until `warm` is set, even a short search may have to compile."""

    def __init__(self, engine: Engine, warm: threading.Event, operations: Iterable[type[Operation[Any]]]) -> None:
        self._engine, self._warm = engine, warm
        self._writers = CapacityLimiter(16)  # their own threads, so that a queue of them leaves reads alone
        self.by_method = {kind.route.method: kind for kind in operations}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = self.by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        try:
            body, reply = await _read_body(scope, receive), None
            if kind is Search and len(body) <= SMALL_BODY and self._warm.is_set():
                try:  # noqa: SIM105 (contextlib.suppress would cost a microsecond)
                    reply = self._answer(kind, scope, body, hurried=True)
                except WouldBlock:
                    pass
            threads = self._writers if kind.route.writes else None
            reply = reply or await run_sync(self._answer, kind, scope, body, False, limiter=threads)
        except ClientDisconnect:
            return
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    def _answer(self, kind: type[Operation[Any]], scope: Scope, body: bytes, hurried: bool) -> bytes:
        start, arguments, path = time.perf_counter(), _parse(body), scope["path_params"]
        if scope["query_string"]:
            raise InvalidInput("this route takes no query parameters: its arguments go in a JSON body")
        if "id" in path and arguments.setdefault("id", path["id"]) != path["id"]:
            raise InvalidInput("id: the body names another item than the path does")
        name, operation = check_name(path["name"]) if "name" in path else "", kind.parse(arguments)
        result = (operation.hurry if hurried else operation.run)(self._engine, name)
        context = "base64" if _PREFER_BASE64 in scope["headers"] else None
        reply = reply_adapter(kind).serializer.to_json(result, context=context)
        if Searching in kind.__mro__:
            return b'%b,"took_ms":%.3f}' % (reply[:-1], 1000 * (time.perf_counter() - start))
        return reply


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    parts: list[bytes] = []
    size = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    received = 0
    while max(size, received) <= limits.BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        parts.append(message["body"])
        received += len(parts[-1])
        if not message.get("more_body") and received <= limits.BODY_BYTES:
            return b"".join(parts) if received <= 64 * SMALL_BODY else await run_sync(b"".join, parts)
    raise HTTPException(413, f"the body is over {limits.BODY_BYTES:,} bytes: send it in batches")


def _parse(body: bytes) -> dict[str, Any]:
    try:
        arguments = from_json(body or b"{}") if len(body) <= 8 * SMALL_BODY else _parse_in_pieces(body.decode())
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise InvalidInput("the body must be a JSON object")
    return arguments


def _parse_in_pieces(text: str) -> Any:
    """A compiled parser holds the interpreter lock to the end, which stops the event loop even from a thread.

    So json's Python parser walks the outer object and its lists, and the compiled one reads each element.
    """
    decoder: Any = json.JSONDecoder()
    read_element, read_array = decoder.scan_once, decoder.parse_array
    decoder.parse_array = lambda position, _: read_array(position, read_element)
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(text)
