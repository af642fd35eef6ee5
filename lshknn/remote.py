"""Send operations to a running lshknn service."""

import contextlib
import functools
import os
import random
import time
from urllib.parse import unquote

import urllib3
from pydantic_core import PydanticSerializationError, from_json

from lshknn import limits
from lshknn.backend import Backend
from lshknn.errors import Conflict, InvalidInput, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.names import check_key
from lshknn.operations.base import BASE64_PREFERENCE, Operation, Reply, reply_adapter

_ERRORS = {
    400: InvalidInput,
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    409: Conflict,
    413: InvalidInput,
    422: InvalidInput,
}
# The service may have closed an idle connection just now. A read is then sent again; a write is the caller's to repeat.
_RETRIES = [urllib3.Retry(total=total, allowed_methods=None, respect_retry_after_header=False) for total in (1, 0)]


def _pause_after(response: urllib3.BaseHTTPResponse) -> float | None:
    """With Retry-After, nothing was done. A random part more keeps those refused together from returning together."""
    if response.status in (429, 503):
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            if (seconds := _RETRIES[0].get_retry_after(response)) is not None:
                return seconds + random.uniform(0.05, 0.5)
    return None


class Remote(Backend):
    def __init__(self, url: str, *, api_key: str | None, ca: str | None, timeout: float, read_only: bool) -> None:
        super().__init__(read_only)
        try:
            parts = urllib3.util.parse_url(url)
            trust = {"ca_certs": ca} if ca and parts.scheme == "https" else {}
            self._connect = functools.partial(urllib3.connection_from_url, url, maxsize=32, **trust)
            self._pool, self._process = self._connect(), os.getpid()
        except urllib3.exceptions.HTTPError:
            raise InvalidInput("the service's URL is malformed") from None  # it may hold a key, so it is not shown
        self._address, self._prefix = f"{parts.scheme}://{parts.netloc}", (parts.path or "").rstrip("/")
        self._timeout = timeout
        self._headers = {"content-type": "application/json", "prefer": BASE64_PREFERENCE}
        if key := api_key or unquote((parts.auth or "").partition(":")[2]):
            self._headers["authorization"] = f"Bearer {check_key(key)}"

    def _run(self, name: str, operation: Operation[Reply]) -> Reply:
        if self._process != os.getpid():  # after a fork: on a shared socket, each process could get the other's reply
            self._pool, self._process = self._connect(), os.getpid()
        try:
            body = operation.__pydantic_serializer__.to_json(operation, exclude_unset=True, context="base64")
        except PydanticSerializationError as error:
            raise InvalidInput(f"an image cannot be read: {error.__cause__ or error}") from None
        if len(body) > limits.BODY_BYTES:
            raise InvalidInput(f"the request takes {len(body):,} bytes, over {limits.BODY_BYTES:,}: send it in batches")
        response = self._send(name, operation, body)
        try:
            if response.status == 200:
                reply: Reply = reply_adapter(type(operation)).validate_json(response.data)
                return reply
            problem = from_json(response.data)
            detail = str(problem["detail"])
        except (ValueError, KeyError, TypeError):
            raise Unavailable(
                f"{self._address} answered with status {response.status}, and not as lshknn does."
                " The URL of a cluster starts with elasticsearch+ or opensearch+"
            ) from None
        if problem.get("ids"):
            raise PartialWrite(detail, problem["ids"])
        raise _ERRORS.get(response.status, Unavailable)(detail)

    def _send(self, name: str, operation: Operation[Reply], body: bytes) -> urllib3.BaseHTTPResponse:
        """Again and again while the service asks for that, until the time-out would pass."""
        route, left = operation.route, self._timeout
        deadline = time.monotonic() + left
        while True:
            try:
                response = self._pool.urlopen(
                    route.method,
                    self._prefix + route.path.format(name=name),
                    None if route.method in ("GET", "DELETE") else body,
                    self._headers,
                    retries=_RETRIES[route.writes],
                    redirect=False,
                    timeout=urllib3.Timeout(connect=left, read=None)
                    if operation.is_slow
                    else urllib3.Timeout(left, left, left),
                )
            except urllib3.exceptions.HTTPError as error:
                raise Unavailable(f"no answer from {self._address}: {getattr(error, 'reason', error)}") from None
            if (pause := _pause_after(response)) is None or (left := deadline - time.monotonic() - pause) <= 0:
                return response
            time.sleep(pause)

    def close(self) -> None:
        super().close()
        self._pool.close()
