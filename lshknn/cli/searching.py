"""The commands that search."""

from pathlib import Path
from typing import Any

import click

from lshknn.cli import options
from lshknn.cli.options import Json, connected, option

MOST_COLUMNS = 6


@click.command()
@click.argument("name")
@options.query
@option("--like", multiple=True, help="An id to be near. May be repeated.")
@option("--unlike", multiple=True, help="An id to move away from. May be repeated.")
@options.nearest
@option("--radius", type=float, help="The greatest distance of a hit.")
@option("--offset", type=int, help="Skip so many hits.")
@option("--group-by", help="At most one hit for each value of this field.")
@option("--diversity", type=float, help="From 0 to 1: how far to spread the hits out.")
@option("--boost", type=Json(), help='Such as \'[{"field": "sold", "weight": 0.3}]\'.')
@option("--keywords", help="Favour items whose metadata has these words.")
@option("--field", "fields", multiple=True, help="Show only this field. May be repeated.")
@options.store
@options.api_key
@options.as_json
def search(name: str, words: str | None, store: str, api_key: str | None, as_json: bool, **query: Any) -> None:
    """Find the items most like a text, a photo, a vector or other items.

    \b
    lshknn search shop "waterproof boots" --where '{"price": {"$lt": 50}}'
    lshknn search shop --id sku-1 -k 5
    """
    from lshknn.cli.printing import print_json, print_table, shortened
    from lshknn.operations.base import reply_adapter
    from lshknn.operations.search import Search

    query = options.one_query(words, query)
    with connected(store, api_key, read_only=True) as db:
        hits = db[name].search(**query)
    if as_json:
        print_json(reply_adapter(Search).dump_python(hits))
        return
    if hits.missing:
        click.echo(f"Not found: {', '.join(map(repr, hits.missing))}", err=True)
    fields = [*dict.fromkeys(key for hit in hits for key in hit.metadata or ())]
    fields = fields if "fields" in query else [key for key in fields if not key.startswith("_")][:MOST_COLUMNS]
    rows = (
        [hit.id, f"{hit.distance:.4g}", *(shortened((hit.metadata or {}).get(key)) for key in fields)] for hit in hits
    )
    print_table(["id", "distance", *fields], rows)


@click.command()
@click.argument("name")
@options.queries
@options.k
@options.where
@options.recall
@option("--sample", default=300, help="The most queries to try.")
@option("--plot", type=click.Path(path_type=Path), help="Save a plot of recall against time, such as recall.png.")
@options.store
@options.api_key
@options.as_json
def evaluate(name: str, queries: Path | None, store: str, api_key: str | None, as_json: bool, **given: Any) -> None:
    """Measure recall and time against exact search."""
    from lshknn.cli.printing import print_json, print_table
    from lshknn.files.queries import queries_in

    with connected(store, api_key, read_only=True) as db:
        shop = db[name]
        report = shop.evaluate(queries_in(queries, shop) if queries else None, **given)
    if as_json:
        print_json(report)
        return
    rows = [
        [
            f"{p.target:g}" + " *" * (p.target == report.target),
            f"{p.recall:.3f}",
            f"{p.low:.3f} to {p.high:.3f}",
            f"{p.p50_ms:.3f}",
            f"{p.p99_ms:.3f}",
        ]
        for p in report.curve
    ]
    header = ["target", f"recall@{report.k}", "95% interval", "p50 ms", "p99 ms"]
    print_table(header, [*rows, ["exact", "1", "", f"{report.exact_ms:.3f}", ""]])
    click.echo(f"* The target in force. Measured with {report.queries:,} {'queries' if queries else 'stored items'}.")


COMMANDS = search, evaluate
