"""The commands that move items: from a file, to a file, and between stores."""

import codecs
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lshknn.cli import options
from lshknn.cli.options import DEFAULT_STORE, connected, option, printable
from lshknn.errors import InvalidInput

if TYPE_CHECKING:
    from lshknn.files.importing import Import

_format = option("--format", help="csv, tsv, jsonl, json, parquet, npy or txt. By default, as the name ends.")


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        b"".decode(name) or "x".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _types(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    types = {column: kind for column, _, kind in (entry.rpartition("=") for entry in given)}
    if not set(types.values()) <= {"text", "number", "date", "boolean", "json"}:
        raise click.BadParameter("expected COLUMN=text, =number, =date, =boolean or =json")
    return types


@click.command("import")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.argument("name", required=False)
@option("--id", help="The column of ids. By default one named id or sku, or else the row numbers.")
@option("--text", multiple=True, help="A column of text to compare by. May be repeated.")
@option("--image", help="The column of image paths, relative to the file.")
@option("--vector", multiple=True, help="The column of vectors, or a pattern such as 'dim_*' for many columns.")
@option("--embedder", help="text, image, or KIND:MODEL. By default the collection's, or else as the columns suggest.")
@option("--metric", help="For a new collection: cosine, the default, l2, dot, hamming or jaccard.")
@option("--dim", type=int, help="For a new collection under hamming: the number of bits.")
@options.recall
@_format
@option("--encoding", default="utf-8", callback=_encoding, help="Of a text file.")
@option("--type", "types", multiple=True, callback=_types, help="For CSV: COLUMN=text, number, date, boolean or json.")
@option("--decimal", type=click.Choice(["point", "comma"]), help="For CSV, if 1,234 could be read in two ways.")
@option("--dates", type=click.Choice(["dmy", "mdy"]), help="For CSV, if 01/02/2027 could.")
@option("--id-prefix", default="", help="Put this before every id.")
@option("--merge", is_flag=True, help="Keep the fields that an item has and the file has not.")
@option("--replace", is_flag=True, help="Let row numbers as ids replace other items with those ids.")
@option("--skip-bad-rows", is_flag=True, help="Name a row that cannot be read or stored, and go on.")
@option("--thumbnails/--no-thumbnails", default=True, help="Keep a small copy of each image, for the console.")
@options.store
@options.api_key
@options.as_json
def import_file(
    path: Path, name: str | None, format: str | None, store: str, api_key: str | None, as_json: bool, **given: Any
) -> None:
    """Import a catalogue file, or a folder of images.

    The collection NAME, by default named as the file is, is made if need be. All other columns become metadata.
    It is safe to run again.

    \b
    lshknn import products.csv shop --id sku --text title --text description
    lshknn import photos/
    """
    from dataclasses import fields

    from lshknn.cli.printing import print_json, progress_bar
    from lshknn.files import formats
    from lshknn.files.importing import Import
    from lshknn.files.source import Reading
    from lshknn.names import name_like

    reading = Reading(**{field.name: given.pop(field.name) for field in fields(Reading)})
    settings = {key: value for key in ("embedder", "metric", "dim", "recall") if (value := given.pop(key)) is not None}
    skip = (lambda fault: click.echo(printable(f"Skipped {fault}"), err=True)) if reading.skip_bad_rows else None
    name, folder = name or name_like(path.resolve().stem), path if path.is_dir() else path.parent
    with formats.naming(path):
        source = formats.read(path, format, reading)
    with connected(store, api_key, must_exist=False) as db:
        job = Import(db, name, source, folder, settings, on_bad_row=skip, **given)
        try:
            with formats.naming(path), progress_bar(f"importing {path.name}") as on_progress:
                job.run(on_progress)
        except InvalidInput as error:
            kept = f". The {job.written:,} rows imported before it stay; once it is mended, run this again"
            raise InvalidInput(f"{error}{kept * bool(job.written)}") from None
        info = db[name].info()
    if as_json:
        counts = {"imported": job.written, "skipped": job.rows - job.written, "count": info.count}
        print_json({"collection": info.name, **counts, "embedder": info.embedder, "types": dict(source.types)})
    else:
        for line in _summary(job, info.count, info.embedder, store):
            click.echo(printable(line))


def _summary(job: "Import", count: int, embedder: str | None, store: str) -> list[str]:
    from lshknn.embedders import DEFAULTS
    from lshknn.local import is_cluster

    roles, types = job.source.roles, job.source.types
    compared = {"vectors": roles.vector[:3], "texts": roles.text, "images": [str(roles.image)]}[job.column]
    lines = [f"Imported {job.written:,} of {job.rows:,} rows into {job.name}, which now has {count:,} items."]
    if count < job.written:
        lines += [f"{job.written - count:,} rows repeated an id, and the last of each won."]
    lines += [f"Ids: {roles.id or 'row numbers, from 0'}. Compared by {job.column}: {', '.join(compared)}."]
    if job.unshown:
        lines += [f"Images that could not be read, so that their items have no picture: {job.unshown:,}."]
    if types:
        lines += ["Fields: " + ", ".join(f"{name} ({kind})" for name, kind in types.items()) + "."]
    if is_cluster(store) or "://" not in store:
        flags = [] if store == DEFAULT_STORE else ["--store", "URL" if "://" in store else store]
        if embedder:
            flags += ["--embedder", next((short for short, name in DEFAULTS.items() if name == embedder), embedder)]
        lines += [f"To see it in a browser: {shlex.join(['lshknn', 'serve', *flags])}"]
    return lines


@click.command()
@click.argument("name")
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@_format
@options.where
@options.store
@options.api_key
@options.as_json
def export(
    name: str, path: Path, format: str | None, where: Any, store: str, api_key: str | None, as_json: bool
) -> None:
    """Write a collection to a file, from which import restores it whole."""
    from lshknn.cli.printing import print_outcome, progress_bar
    from lshknn.files import exporting, formats

    with connected(store, api_key, read_only=True) as db:
        shop = db[name]
        with formats.naming(path), progress_bar(f"exporting {name}") as on_progress:
            count = exporting.export(shop, path, formats.format_of(path, format, exporting.WRITERS), where, on_progress)
    print_outcome({"exported": count}, f"Exported {count:,} items to {path}.", as_json)


@click.command()
@click.argument("name")
@click.argument("new_name", required=False)
@option("--to", help="The store to copy to. By default, the same.")
@option("--to-api-key", help="For that store. Prefer the variable LSHKNN_TO_API_KEY.")
@options.store
@options.api_key
@options.as_json
def copy(
    name: str,
    new_name: str | None,
    to: str | None,
    to_api_key: str | None,
    store: str,
    api_key: str | None,
    as_json: bool,
) -> None:
    """Copy a collection to another store or name. The original stays.

    \b
    lshknn copy shop --store ./data --to elasticsearch+https://user:password@host:9200
    """
    from lshknn.cli.printing import print_outcome, progress_bar
    from lshknn.files import exporting

    if (to or store, new_name or name) == (store, name):
        raise click.UsageError("give another store with --to, or a new name")
    with connected(store, api_key, read_only=True) as db:
        shop = db[name]
        with (
            connected(to or store, to_api_key if to else api_key, must_exist=False) as target,
            progress_bar(f"copying {name}") as on_progress,
        ):
            count = exporting.copy(shop, target, new_name or name, on_progress)
    print_outcome({"copied": count}, f"Copied {count:,} items to {new_name or name}.", as_json)


COMMANDS = import_file, export, copy
