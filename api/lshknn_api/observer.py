"""Gives each request an id, and afterwards counts and logs it. Inner layers leave what they know in the scope."""

import functools
import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lshknn.names import NAME_PATTERN
from lshknn_api import metrics
from lshknn_api.guard import OPEN_PATHS
from lshknn_api.logs import request_id

CLIENT_LEFT = 499  # as nginx has it
SLOW_SECONDS = 1.0
_ID_HEADER, _USABLE_ID = b"x-request-id", re.compile(rb"[\w.:=-]{1,100}")

log = logging.getLogger("lshknn")


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._id_format, self._numbers = app, secrets.token_hex(6).encode() + b"-%x", itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status, failure = time.perf_counter(), CLIENT_LEFT, None
        if not ((id := dict(scope["headers"]).get(_ID_HEADER)) and _USABLE_ID.fullmatch(id)):
            id = self._id_format % next(self._numbers)
        token = request_id.set(id)

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status, message["headers"] = message["status"], [*message["headers"], (_ID_HEADER, id)]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:  # the application has answered it with a 500
            failure = error
        seconds = time.perf_counter() - start
        _histogram(scope.get("operation", "other"), status).observe(seconds)
        is_notable = status >= 400 or seconds > SLOW_SECONDS or "writes" in scope
        if is_notable or failure or log.isEnabledFor(logging.DEBUG):
            _log(scope, status, seconds, is_notable, failure)
        request_id.reset(token)


@functools.cache
def _histogram(operation: str, status: int) -> Histogram:
    return metrics.REQUESTS.labels(operation, status)


def _log(scope: Scope, status: int, seconds: float, is_notable: bool, failure: Exception | None) -> None:
    """Neither the path nor a refusal's detail is shown, as those repeat what the caller sent."""
    name, key, client = scope.get("collection"), scope.get("key"), scope.get("client")
    fields = {
        "operation": scope.get("operation", "other"),
        "collection": name if name and re.fullmatch(NAME_PATTERN, name) else None,
        "status": status,
        "ms": round(1000 * seconds, 3),
        "client": client and client[0],
        "key": key and key.label,
        "cause": scope.get("cause"),
    }
    if not failure and (not is_notable or scope["path"] in OPEN_PATHS):  # probes would drown the rest
        level = logging.DEBUG
    else:
        level = logging.ERROR if failure or status >= 500 else logging.WARNING if status == 429 else logging.INFO
    log.log(level, "request", exc_info=failure, extra={"fields": fields})
