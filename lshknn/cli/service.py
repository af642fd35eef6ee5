"""The commands that serve."""

from pathlib import Path

import click

from lshknn.cli.options import DEFAULT_STORE, option

_store = option("--store", default=DEFAULT_STORE, help="A folder, or the elasticsearch+https:// URL of a cluster.")
_api_key = option(
    "--api-key", multiple=True, help="A key that may read and write. May be repeated. Prefer LSHKNN_API_KEY."
)
_FILE = click.Path(path_type=Path)
_port = option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")


@click.command()
@_store
@_port
@_api_key
def demo(store: str, port: int, api_key: tuple[str, ...]) -> None:
    """Load 6,000 of Zalando's article photos, and show them in the console."""
    from lshknn.cli import fashion, serving

    keys = serving.chosen_keys(api_key, None, "API key")
    listener = serving.listen("127.0.0.1", port, bool(keys))
    click.echo("Loading the photos. The first run also compiles the kernels, for up to a minute.")
    fashion.load(store)
    click.echo(fashion.invitation(serving.url_of(listener), bool(keys)))
    serving.run(listener, store, keys, [], log_level="warning")


@click.command()
@_store
@option("--host", default="127.0.0.1", help="Any but a loopback address needs an API key.")
@_port
@option("--workers", type=click.IntRange(1), default=1, help="How many processes answer.")
@_api_key
@option("--api-key-file", type=_FILE, help="Holds such keys, one a line. It is made if it does not exist.")
@option("--read-key", multiple=True, help="A key that may only read. May be repeated. Prefer LSHKNN_READ_KEY.")
@option("--read-key-file", type=_FILE, help="Holds such keys, one a line. It is made if it does not exist.")
@option("--embedder", multiple=True, help="Offer this one: text, image, or KIND:MODEL. May be repeated.")
@option("--maintenance/--no-maintenance", default=True, help="Fit and check collections in the background.")
@option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info", help="debug logs each request.")
def serve(
    store: str,
    host: str,
    port: int,
    workers: int,
    api_key: tuple[str, ...],
    api_key_file: Path | None,
    read_key: tuple[str, ...],
    read_key_file: Path | None,
    embedder: tuple[str, ...],
    maintenance: bool,
    log_level: str,
) -> None:
    """Serve a store over HTTP, with a web console."""
    from lshknn.cli import serving

    writing = serving.chosen_keys(api_key, api_key_file, "API key")
    reading = serving.chosen_keys(read_key, read_key_file, "read-only key")
    listener = serving.listen(host, port, bool(writing or reading))
    serving.run(listener, store, writing, reading, workers, maintenance, embedder, log_level)


COMMANDS = demo, serve
