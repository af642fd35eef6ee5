"""The commands that label, group and draw."""

from pathlib import Path
from typing import Any

import click

from lshknn.cli import options
from lshknn.cli.options import connected, option

_path = click.argument("path", type=click.Path(dir_okay=False, path_type=Path))


@click.command()
@click.argument("name")
@options.query
@option("--queries", type=click.Path(path_type=Path), help="Or by each row of this file of vectors, or of text.")
@option("--field", help="The field that the nearest items vote on.")
@option("--label", "labels", multiple=True, help="Or else a text to choose among. To be repeated.")
@options.nearest
@options.store
@options.api_key
@options.as_json
def classify(name: str, words: str | None, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """Label a text, a photo, a vector or an item.

    \b
    lshknn classify shop "waterproof boots" --field category
    lshknn classify reviews "It came broken" --label complaint --label praise
    """
    from lshknn.cli.printing import print_json, print_table, shortened

    given = options.one_query(words, given)
    if (path := given.pop("queries", None)) and given.keys() & {"text", "id", "image", "vector"}:
        raise click.UsageError("give either one query or --queries")
    with connected(store, api_key, read_only=True) as db:
        if path:
            from lshknn.files.queries import queries_in

            results = db[name].classify_batch(queries_in(path, db[name]), **given)
        else:
            results = [db[name].classify(**given)]
    if as_json:
        print_json(results if path else results[0])
    elif path:
        print_table(
            ["row", "label", "confidence"],
            ([i, shortened(r.label), f"{r.confidence:.2f}"] for i, r in enumerate(results)),
        )
    else:
        print_table(["label", "confidence"], ([shortened(v.label), f"{v.confidence:.2f}"] for v in results[0].votes))


@click.command()
@click.argument("name")
@click.argument("count", type=int)
@option("--field", help="Write each item's cluster to this field.")
@option("--typical", default=5, help="How many ids to show for each.")
@options.where
@options.store
@options.api_key
@options.as_json
def cluster(name: str, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """Divide the items into COUNT groups, by k-means."""
    from lshknn.cli.printing import print_json, print_table

    with connected(store, api_key, read_only=given["field"] is None) as db:
        clusters = db[name].cluster(**given)
    if as_json:
        print_json(clusters)
    else:
        print_table(
            ["cluster", "items", "typical"], ([c.number, f"{c.size:,}", ", ".join(c.typical)] for c in clusters)
        )


@click.command()
@click.argument("name")
@option("--radius", type=float, required=True, help="The greatest distance between duplicates.")
@options.where
@options.recall
@options.exact
@options.store
@options.api_key
@options.as_json
def duplicates(name: str, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """List the groups of items that are nearly the same."""
    from lshknn.cli.printing import print_json, print_table

    with connected(store, api_key, read_only=True) as db:
        groups = db[name].duplicates(**given)
    if as_json:
        print_json(groups)
    elif groups:
        print_table(["items", "ids"], ([len(group), ", ".join(group)] for group in groups))
    else:
        click.echo("No two items are that near.")


@click.command()
@click.argument("name")
@_path
@options.nearest
@options.store
@options.api_key
@options.as_json
def neighbors(name: str, path: Path, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """Write every item's nearest others to a .csv, .tsv, .jsonl or .parquet file."""
    from lshknn.cli.printing import print_outcome

    with connected(store, api_key, read_only=True) as db:
        count = db[name].save_neighbors(path, **given)
    print_outcome({"items": count}, f"Wrote the neighbours of {count:,} items to {path}.", as_json)


@click.command("map")
@click.argument("name")
@_path
@option("--color", help="The field to colour by.")
@option("--clusters", type=int, help="Or colour by so many k-means groups.")
@option("--sample", default=10_000, help="The most items to show.")
@options.where
@options.store
@options.api_key
@options.as_json
def draw_map(name: str, path: Path, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """Draw the items on a plane, as a picture such as map.png. It takes ten seconds or more."""
    from lshknn.cli.printing import print_outcome

    with connected(store, api_key, read_only=True) as db:
        layout = db[name].map(plot=path, **given)
    print_outcome(layout, f"Drew {len(layout.ids):,} of {layout.total:,} items in {path}.", as_json)


COMMANDS = classify, cluster, duplicates, neighbors, draw_map
