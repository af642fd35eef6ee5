"""The `lshknn` command. Every flag is also a variable: --api-key is LSHKNN_API_KEY."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from lshknn.errors import Error

Command = TypeVar("Command", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(str(error)) from None


def _option(flag: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "LSHKNN_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **settings)


_api_key = _option("--api-key", help="The key that callers must send.")
_store = _option("--store", default="lshknn-data", help="A folder, or the elasticsearch+https:// URL of a cluster.")
_port = _option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")


@click.group(cls=_Commands)
@click.version_option(package_name="lshknn")
def main() -> None:
    """Similar-item search."""


@main.command()
@_store
@_option("--host", default="127.0.0.1", help="Any but a loopback address needs an API key.")
@_port
@_option("--workers", type=click.IntRange(1), default=1, help="How many processes answer.")
@_api_key
@_option("--api-key-file", type=click.Path(path_type=Path), help="Holds the key. It is made if it does not exist.")
@_option("--maintenance/--no-maintenance", default=True, help="Fit and check collections in the background.")
def serve(
    store: str, host: str, port: int, workers: int, api_key: str | None, api_key_file: Path | None, maintenance: bool
) -> None:
    """Serve a store over HTTP."""
    from lshknn.cli import serving

    if api_key_file and not api_key:
        api_key = serving.key_from(api_key_file)
    serving.run(serving.listen(host, port, api_key), store, workers, api_key, maintenance)


@main.command()
@_store
@_port
@_api_key
def demo(store: str, port: int, api_key: str | None) -> None:
    """Load 6,000 of Zalando's article photos, serve them, and print a request to try."""
    from lshknn.cli import fashion, serving

    listener = serving.listen("127.0.0.1", port, api_key)
    click.echo("Loading the photos. The first run also compiles the kernels, for about half a minute.")
    fashion.load(store)
    click.echo(fashion.invitation(serving.url_of(listener), bool(api_key)))
    serving.run(listener, store, 1, api_key)
