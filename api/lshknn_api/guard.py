"""Who may call: anyone with a key, or, where none is set, programs on this machine but not foreign web pages."""

import base64
import functools
import ipaddress
from collections.abc import Awaitable
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from lshknn_api import console
from lshknn_api.keys import Keys
from lshknn_api.problems import problem

OPEN_PATHS = ("/health", "/ready", "/docs", "/openapi.json", *console.FILES)  # they show no data


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """It leaves the caller's `key` in the scope. Whether that may write is checked once the route is known."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        return (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        if self._keys.are_needed:
            scope["key"] = self._keys.find(_key_in(headers.get(b"authorization", b"")))
            if scope["key"] or scope["path"] in OPEN_PATHS:
                return None
            detail = "send the API key as a Bearer token, or as the password of Basic authentication"
            return problem(401, detail, {"www-authenticate": "Bearer"})
        if _is_local(tuple(scope.get("server") or ()), headers.get(b"host", b""), headers.get(b"origin")):
            return None
        return problem(403, "without an API key, this service takes no foreign address, Host or Origin header")


def check_may_write(scope: Scope) -> None:
    if (key := scope.get("key")) and not key.may_write:
        raise HTTPException(403, "this API key is read-only, and this route changes data")


@functools.lru_cache(16)
def _is_local(server: tuple[Any, ...], host: bytes, origin: bytes | None) -> bool:
    """A page elsewhere can reach a loopback port directly, or by pointing its own name at 127.0.0.1."""
    if server and server[1] and not is_loopback(server[0]):  # another ASGI server may listen anywhere
        return False
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "") and origin in (None, b"http://" + host)
    except ValueError:
        return False


def _key_in(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    try:
        if scheme.lower() == b"basic":
            return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
