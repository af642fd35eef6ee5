"""Run the service under uvicorn."""

import contextlib
import functools
import json
import os
import re
import secrets
import signal
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from lshknn.embedders import Embedders
from lshknn.errors import InvalidInput, Unavailable
from lshknn.local import Local, is_cluster
from lshknn_api import create_app, logs, metrics, process
from lshknn_api.connection import Connection
from lshknn_api.guard import is_loopback
from lshknn_api.keys import keys_in

_FOR_WORKERS = "_LSHKNN_SERVICE"
_SETTINGS: dict[str, Any] = {
    "factory": True,
    "log_level": "warning",
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "http": Connection,
    "timeout_worker_healthcheck": 60,  # a worker that is compiling answers its supervisor late
}


def listen(host: str, port: int, has_key: bool) -> socket.socket:
    if not has_key and not is_loopback(host):
        raise InvalidInput(f"anyone who can reach {host!r} could read and delete everything: set --api-key too")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def chosen_keys(keys: Sequence[str], file: Path | None, kind: str) -> list[str] | Path:
    """The keys, or else their file. One that does not exist is made, for its owner alone, with a new random key."""
    if (given := keys_in(keys)) or not file:
        return given
    try:
        with (
            contextlib.suppress(FileExistsError),
            open(file, "x", opener=functools.partial(os.open, mode=0o600)) as new,
        ):
            print(secrets.token_urlsafe(32), file=new)
    except OSError as error:
        raise Unavailable(f"cannot use {file} for the {kind}: {error}") from None
    if not keys_in(file):
        raise InvalidInput(f"{file} holds no {kind}: put one there, or remove the file to have one made")
    click.echo(f"The {kind} is in {file}.")
    return file


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    listener: socket.socket,
    store: str,
    api_key: list[str] | Path,
    read_key: list[str] | Path,
    workers: int = 1,
    maintenance: bool = True,
    embedders: Sequence[str] = (),
    log_level: str = "info",
) -> None:
    Local(store, maintenance=False).close()  # fail here with one message, not in each worker
    Embedders(embedders, only_these=True)
    options = {"store": store, "maintenance": maintenance, "embedders": embedders}
    os.environ[_FOR_WORKERS] = json.dumps([options, {"api_key": api_key, "read_key": read_key}], default=str)
    settings: dict[str, Any] = _SETTINGS | {"log_config": logs.configuration(log_level)}
    shown = re.sub("//.*@", "//", store, flags=re.DOTALL) if is_cluster(store) else store
    click.echo(f"Serving {shown} at {url_of(listener)} until Ctrl+C.")
    if workers == 1:
        # Once it has shut down, uvicorn raises the signal again, which would make a clean stop look like a kill.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(worker_app, **settings)).run([listener])
    else:
        host, port = listener.getsockname()[:2]
        listener.close()  # uvicorn shares only a socket of its own between workers
        with tempfile.TemporaryDirectory(prefix="lshknn-metrics-") as os.environ[metrics.FOLDER_VARIABLE]:
            uvicorn.run(f"{__name__}:worker_app", host=host, port=port, workers=workers, **settings)


def worker_app() -> ASGIApp:
    process.prepare()
    options, sources = json.loads(os.environ[_FOR_WORKERS])
    options |= {name: Path(source) if isinstance(source, str) else source for name, source in sources.items()}
    return create_app(**options)
