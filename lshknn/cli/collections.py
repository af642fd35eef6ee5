"""The commands on whole collections."""

import sys
from pathlib import Path
from typing import Any

import click

from lshknn.cli import options
from lshknn.cli.options import connected, option


@click.command("list")
@options.store
@options.api_key
@options.as_json
def list_collections(store: str, api_key: str | None, as_json: bool) -> None:
    """List the collections."""
    from lshknn.cli.printing import job_text, print_json, print_table

    with connected(store, api_key, read_only=True) as db:
        infos, aliases = [db[name].info() for name in db], db.aliases()
    names = {info.name: [alias for alias, name in aliases.items() if name == info.name] for info in infos}
    if as_json:
        print_json([vars(info) | {"aliases": names[info.name]} for info in infos])
        return
    rows = (
        [
            i.name,
            f"{i.count:,}",
            i.dim,
            i.metric,
            i.model.family if i.model else "exact",
            ", ".join(names[i.name]),
            i.embedder,
            i.job and job_text(i.job),
        ]
        for i in infos
    )
    print_table(["name", "items", "dim", "metric", "search", "aliases", "embedder", "job"], rows)


@click.command()
@click.argument("name")
@options.store
@options.api_key
@options.as_json
def info(name: str, store: str, api_key: str | None, as_json: bool) -> None:
    """Show a collection's size, model and any fit in progress."""
    from lshknn.cli.printing import print_info

    with connected(store, api_key, read_only=True) as db:
        print_info(db[name].info(), as_json)


@click.command()
@click.argument("name")
@click.argument("parameters", nargs=-1, metavar="[PARAMETER=NUMBER]...")
@option("--family", help="cells, flat, ivf, ivfpq or hyperplanes; for sets, minhash, bits or flat.")
@options.queries
@options.store
@options.api_key
@options.as_json
def fit(
    name: str,
    parameters: tuple[str, ...],
    family: str | None,
    queries: Path | None,
    store: str,
    api_key: str | None,
    as_json: bool,
) -> None:
    """Fit a collection now. It also does that by itself.

    \b
    lshknn fit shop --family ivfpq nlist=1024 m=16 bits=8
    """
    from lshknn.cli.printing import print_info
    from lshknn.files.queries import queries_in

    given: dict[str, Any] = {}
    for key, _, value in (parameter.partition("=") for parameter in parameters):
        if key in ("sample", "family", "queries", "wait") or not value.replace(".", "", 1).isdecimal():
            raise click.BadArgumentUsage(f"{key!r}: a parameter is a name and a number, such as bits=4")
        given[key] = float(value) if "." in value else int(value)
    with connected(store, api_key) as db:
        shop = db[name]
        print_info(shop.fit(family=family, queries=queries_in(queries, shop) if queries else None, **given), as_json)


@click.command()
@click.argument("name")
@click.argument("collection", required=False)
@option("--remove", is_flag=True, help="Remove the alias. Its collection stays.")
@options.store
@options.api_key
@options.as_json
def alias(name: str, collection: str | None, remove: bool, store: str, api_key: str | None, as_json: bool) -> None:
    """Let a name stand for a collection, in every process at once."""
    from lshknn.cli.printing import print_json, print_table

    if remove == (collection is not None):
        raise click.UsageError("give either a collection or --remove")
    with connected(store, api_key) as db:
        db.alias(name, collection)
        aliases = db.aliases()
    if as_json:
        print_json(aliases)
    else:
        print_table(["alias", "collection"], aliases.items())


@click.command()
@click.argument("name")
@option("--yes", "-y", is_flag=True, help="Do not ask. Only a terminal is asked.")
@options.store
@options.api_key
@options.as_json
def drop(name: str, yes: bool, store: str, api_key: str | None, as_json: bool) -> None:
    """Delete a collection and all of its items."""
    from lshknn.cli.printing import print_outcome

    with connected(store, api_key) as db:
        if not yes and sys.stdin.isatty():
            click.confirm(f"Delete {name!r} and its {db[name].count():,} items?", abort=True, err=True)
        db.drop(name)
    print_outcome({"name": name}, f"Dropped {name}.", as_json)


COMMANDS = list_collections, info, fit, alias, drop
