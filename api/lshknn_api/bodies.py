"""Reading a request's JSON and sending a reply's, in plain ASGI."""

import json
import json.scanner
import time
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lshknn.errors import InvalidInput
from lshknn.operations.base import BASE64_PREFERENCE, Operation, reply_adapter

LARGE = 1 << 20  # bytes
_PREFER_BASE64 = (b"prefer", BASE64_PREFERENCE.encode())


def declared_size(scope: Scope) -> int:
    return int(dict(scope["headers"]).get(b"content-length", 0))


async def read_body(receive: Receive, on_part: Callable[[bytes], None] | None = None) -> bytes | bytearray:
    """`on_part` sees each part before it is kept, and may refuse it."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        part: bytes = message.get("body", b"")
        if on_part:
            on_part(part)
        if not (body or message.get("more_body")):
            return part
        body += part
        if not message.get("more_body"):
            return body
    raise ClientDisconnect


def parse(body: bytes | bytearray, in_pieces: bool = False) -> dict[str, Any]:
    try:
        arguments = _parse_in_pieces(body.decode()) if in_pieces else from_json(body or b"{}")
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


def to_reply(kind: type[Operation[Any]], result: Any, scope: Scope, start: float) -> bytes:
    context = "base64" if _PREFER_BASE64 in scope["headers"] else None
    reply = reply_adapter(kind).serializer.to_json(result, context=context)
    if kind.route.timed:
        return b'%b,"took_ms":%.3f}' % (reply[:-1], 1000 * (time.perf_counter() - start))
    return reply


async def send_reply(send: Send, reply: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if len(reply) > LARGE:  # the last message then waits until the client has read this one
        await send({"type": "http.response.body", "body": reply, "more_body": True})
        reply = b""
    await send({"type": "http.response.body", "body": reply})
