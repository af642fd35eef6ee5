"""Run the service under uvicorn."""

import contextlib
import functools
import json
import os
import re
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from lshknn.embedders import Embedders
from lshknn.errors import InvalidInput, Unavailable
from lshknn.local import Local, is_cluster
from lshknn_api import create_app
from lshknn_api.guard import is_loopback

_FOR_WORKERS = "_LSHKNN_SERVICE"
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


def key_from(file: Path) -> str:
    """A file that does not exist is made, for its owner alone, with a new random key."""
    try:
        with (
            contextlib.suppress(FileExistsError),
            open(file, "x", opener=functools.partial(os.open, mode=0o600)) as new,
        ):
            print(secrets.token_urlsafe(32), file=new)
        key = file.read_text().strip()
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot use {file} for the API key: {error}") from None
    if not key:
        raise InvalidInput(f"{file} holds no API key: put one there, or remove the file to have one made")
    click.echo(f"The API key is in {file}.")
    return key


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    listener: socket.socket,
    store: str,
    workers: int,
    api_key: str | None,
    maintenance: bool = True,
    embedders: Sequence[str] = (),
) -> None:
    Local(store, maintenance=False).close()  # fail here with one message, not in each worker
    Embedders(embedders, only_these=True)
    options = {"store": store, "api_key": api_key or None, "maintenance": maintenance, "embedders": embedders}
    os.environ[_FOR_WORKERS] = json.dumps(options)
    shown = re.sub("//.*@", "//", store, flags=re.DOTALL) if is_cluster(store) else store
    click.echo(f"Serving {shown} at {url_of(listener)} until Ctrl+C.")
    if workers == 1:
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(worker_app, **_SETTINGS)).run([listener])
    else:
        host, port = listener.getsockname()[:2]
        listener.close()  # uvicorn shares only a socket of its own between workers
        uvicorn.run(f"{__name__}:worker_app", host=host, port=port, workers=workers, **_SETTINGS)


def worker_app() -> ASGIApp:
    return create_app(**json.loads(os.environ[_FOR_WORKERS]))
