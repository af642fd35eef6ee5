"""Who may call: anyone with the key, or, where none is set, programs on this machine but not foreign web pages."""

import base64
import functools
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from lshknn_api import console
from lshknn_api.problems import problem

OPEN_PATHS = ("/health", "/ready", "/docs", "/openapi.json", *console.FILES)  # they show no data


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._key = app, api_key and api_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        if self._key:
            if scope["path"] in OPEN_PATHS or hmac.compare_digest(
                _key_in(headers.get(b"authorization", b"")), self._key
            ):
                return None
            detail = "send the API key as a Bearer token, or as the password of Basic authentication"
            return problem(401, detail, {"www-authenticate": "Bearer"})
        # A page elsewhere can reach a loopback port directly, or by pointing its own name at 127.0.0.1.
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if _names_loopback(host) and origin in (None, b"http://" + host):
            return None
        return problem(403, "without an API key, this service takes no foreign Host or Origin header")


@functools.lru_cache(16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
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
