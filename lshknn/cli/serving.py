"""Run the service under uvicorn."""

import contextlib
import os
import socket
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from lshknn.database import TIMEOUT
from lshknn.errors import InvalidInput, Unavailable
from lshknn.local import Local
from lshknn_api import create_app
from lshknn_api.guard import is_loopback

_SETTINGS: dict[str, Any] = {
    "factory": True,
    "log_level": "warning",
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "timeout_keep_alive": 75,
    "timeout_worker_healthcheck": 60,  # a worker that is compiling answers its supervisor late
}


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    if not api_key and not is_loopback(host):
        raise InvalidInput(f"anyone who can reach {host!r} could read and delete everything: set --api-key too")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(listener: socket.socket, store: str, workers: int, api_key: str | None) -> None:
    Local(store, timeout=TIMEOUT, read_only=False).close()  # fail here with one message, not in each worker
    os.environ.update(LSHKNN_STORE=store, LSHKNN_API_KEY=api_key or "")
    click.echo(f"Serving {store} at {url_of(listener)} until Ctrl+C.")
    if workers == 1:
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(worker_app, **_SETTINGS)).run([listener])
    else:
        host, port = listener.getsockname()[:2]
        listener.close()  # uvicorn shares only a socket of its own between workers
        uvicorn.run(f"{__name__}:worker_app", host=host, port=port, workers=workers, **_SETTINGS)


def worker_app() -> ASGIApp:
    return create_app(os.environ["LSHKNN_STORE"], os.environ["LSHKNN_API_KEY"] or None)
