"""The limits on a connection. uvicorn has none on the size of headers, or on how slowly a client sends or reads."""

import asyncio
from typing import Any, cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from lshknn import limits
from lshknn_api import metrics
from lshknn_api.bodies import LARGE
from lshknn_api.problems import problem


class _HeadWithBody:
    """A transport for one reply. uvicorn writes the head by itself, and that packet costs more than a search."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close = transport, transport.close
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            return
        head, self._head = self._head, b""
        for part in (head, data) if len(data) > LARGE else (head + data,):
            self._transport.write(part)

    def is_closing(self) -> bool:
        return self._transport.is_closing()


class Connection(HttpToolsProtocol):
    """It is looked at once a second, which costs a request less than a timer of its own would."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head = 0  # bytes since the last of a body, or the end of a request
        self._moved = self._unsent = self._stalled_seconds = 0
        self._received: Any = ()  # the scope of the last request that has arrived whole
        self._seen: Any = self.scope  # that of the newest one, at the last look
        self._timer = self.loop.call_later(1, self._look)
        if len(self.connections) > limits.CONNECTIONS:  # so clients that dawdle cannot keep others out
            others = [other for other in self.connections if isinstance(other, Connection) and other is not self]
            max(others, key=Connection._spent_patience)._cut("crowded")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head += len(data)
        self._moved += len(data)
        super().data_received(cast(bytes, data))  # the older uvicorn declares only bytes
        if self._head > limits.HEAD_BYTES:
            metrics.CUT.labels("headers").inc()
            self._refuse(431, f"the request line and headers are over {limits.HEAD_BYTES:,} bytes")
        elif len(self.pipeline) > limits.PIPELINED:
            self._cut("pipelined")

    def on_headers_complete(self) -> None:
        cast(Scope, self.scope)["has_company"] = bool(self.tasks)
        super().on_headers_complete()
        if not self.expect_100_continue and self.scope["method"] != "HEAD":  # those get a head with no body after it
            self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head, self._received = 0, self.scope
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # as uvicorn does, but for its timer: `_look` ends an idle connection
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "the request is not valid HTTP")

    def _refuse(self, status: int, detail: str) -> None:
        if not self.transport.is_closing():
            reply = problem(status, detail, {"connection": "close"})
            headers = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
            self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[status], headers, bytes(reply.body)))
            self.transport.close()

    def _patience(self) -> int | None:
        """How many seconds the client may do next to nothing. None while it waits for us."""
        if self.transport.get_write_buffer_size() or (self._received is not self.scope and not self.flow.read_paused):
            return limits.STALL_SECONDS
        return limits.IDLE_SECONDS if self.cycle.response_complete else None

    def _spent_patience(self) -> float:
        return self._stalled_seconds / patience if (patience := self._patience()) else -1

    def _look(self) -> None:
        unsent, patience = self.transport.get_write_buffer_size(), self._patience()
        self._moved += abs(unsent - self._unsent)
        self._stalled_seconds += 1
        if not patience or self.scope is not self._seen or self._moved >= limits.STALL_BYTES:
            self._moved = self._stalled_seconds = 0
        self._unsent, self._seen = unsent, self.scope
        if patience and self._stalled_seconds > patience:
            self._cut("idle" if patience == limits.IDLE_SECONDS else "stalled")
        else:
            self._timer = self.loop.call_later(1, self._look)

    def _cut(self, reason: str) -> None:
        metrics.CUT.labels(reason).inc()
        self.connections.discard(self)  # at once, or the next newcomer would pick it again
        self.transport.abort()
