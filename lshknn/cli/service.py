"""The commands that serve."""

from pathlib import Path

import click

from lshknn.cli.options import DEFAULT_STORE, option

_store = option("--store", default=DEFAULT_STORE, help="A folder, or the elasticsearch+https:// URL of a cluster.")
_api_key = option("--api-key", help="The key that callers must send. Prefer the variable LSHKNN_API_KEY.")
_port = option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")


@click.command()
@_store
@_port
@_api_key
def demo(store: str, port: int, api_key: str | None) -> None:
    """Load 6,000 of Zalando's article photos, and show them in the console."""
    from lshknn.cli import fashion, serving

    listener = serving.listen("127.0.0.1", port, api_key)
    click.echo("Loading the photos. The first run also compiles the kernels, for about half a minute.")
    fashion.load(store)
    click.echo(fashion.invitation(serving.url_of(listener), bool(api_key)))
    serving.run(listener, store, 1, api_key)


@click.command()
@_store
@option("--host", default="127.0.0.1", help="Any but a loopback address needs an API key.")
@_port
@option("--workers", type=click.IntRange(1), default=1, help="How many processes answer.")
@_api_key
@option("--api-key-file", type=click.Path(path_type=Path), help="Holds the key. It is made if it does not exist.")
@option("--embedder", multiple=True, help="Offer this one: text, image, or KIND:MODEL. May be repeated.")
@option("--maintenance/--no-maintenance", default=True, help="Fit and check collections in the background.")
def serve(
    store: str,
    host: str,
    port: int,
    workers: int,
    api_key: str | None,
    api_key_file: Path | None,
    embedder: tuple[str, ...],
    maintenance: bool,
) -> None:
    """Serve a store over HTTP, with a web console."""
    from lshknn.cli import serving

    if api_key_file and not api_key:
        api_key = serving.key_from(api_key_file)
    serving.run(serving.listen(host, port, api_key), store, workers, api_key, maintenance, embedder)


COMMANDS = demo, serve
