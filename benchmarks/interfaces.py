"""Every feature through Python, HTTP and the command line, on both engines, in a small and a large collection.

A feature does the same job at both sizes, so a time that grows with the collection shows a cost that does.
"""

import contextlib
import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import lshknn
from benchmarks import report, servers, sets
from benchmarks.curves import timed
from tests import nodes

SET, SIZES = "glove", (2000, 100_000)
ENGINES, INTERFACES = ("folder", "cluster"), ("Python", "HTTP", "CLI")
BOX = 0.15  # seconds that a cell is repeated for
WARM_UP = 2.0  # seconds of searching before the first, in which a cluster compiles its scripts
PART, FEW = 1000, 100  # items
A_PART, A_FEW = ({"number": {"$lt": count}} for count in (PART, FEW))
CHEAP = {"price": {"$lt": 10}}


class Feature(NamedTuple):
    call: Callable | None  # takes the collection and the number of the turn
    command: list | None = None  # without the collection's name and the store


def catalogue(count):
    """Made-up metadata, the same for an item at any size."""
    draws = np.random.default_rng(0).integers(1000, size=(count, 4)).tolist()
    return [
        {"number": i, "price": a / 10, "brand": f"brand{b % 50}", "title": f"word{c} word{d}"}
        for i, (a, b, c, d) in enumerate(draws)
    ]


def flags(**options):
    for name, given in options.items():
        for value in given if name in ("like", "unlike") else [given]:
            yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield value if isinstance(value, str) else json.dumps(value)


def features(data, folder):
    """The writes come last, so that all that is read is as it was fitted."""
    queries, metadata, first = data.queries, catalogue(PART), data.queries[0].tolist()
    radius = float(np.median(1 - np.einsum("ij,ij->i", queries, data.base[data.truth[:, 9]])))  # of a tenth neighbour
    exported = folder / "part.parquet"

    def query(turn):
        return queries[turn % len(queries)]

    def search(**options):
        return Feature(lambda s, t: s.search(query(t), **options), ["search", *flags(vector=first, **options)])

    def tastes(turn):
        return {"like": [(turn + i) % PART for i in range(3)], "unlike": [(turn + 3) % PART]}

    def replace(shop, turn):
        rows = slice(turn % PART, turn % PART + 1)
        shop.upsert(rows.start, data.base[rows], metadata[rows])

    return {
        "search, ids alone": Feature(lambda s, t: s.search(query(t), include=[])),
        "search, with metadata": search(),
        "search, with vectors": Feature(lambda s, t: s.search(query(t), include=["metadata", "vector"])),
        "k = 100": search(k=100),
        "by id": Feature(lambda s, t: s.search(id=t % PART), ["search", "--id", "0"]),
        "filtered to 10%": search(where=CHEAP),
        "exact": search(exact=True),
        "like 3, unlike 1": Feature(lambda s, t: s.search(**tastes(t)), ["search", *flags(**tastes(0))]),
        "group_by": search(group_by="brand"),
        "diversity": search(diversity=0.3),
        "boost": search(boost=[{"field": "price", "weight": 0.3}]),
        "keywords": search(keywords="word1 word2"),
        "second page": search(offset=10),
        "search_many, 10": Feature(lambda s, t: s.search_many([{"vector": query(10 * t + i)} for i in range(10)])),
        f"search_batch, {FEW}": Feature(lambda s, _: s.search_batch(queries[:FEW])),
        f"range_search, {FEW}": Feature(lambda s, _: s.range_search(queries[:FEW], radius)),
        "get, 1": Feature(lambda s, t: s.get(t % PART)),
        f"get, {FEW}": Feature(lambda s, _: s.get(range(FEW))),
        "count": Feature(lambda s, _: s.count()),
        "count, filtered": Feature(lambda s, _: s.count(CHEAP)),
        "info": Feature(lambda s, _: s.info(), ["info"]),
        f"scan, first {PART:,}": Feature(lambda s, _: list(itertools.islice(s.scan(), PART))),
        f"scan, filtered to {PART:,}": Feature(lambda s, _: list(s.scan(A_PART))),
        "classify": Feature(
            lambda s, t: s.classify(query(t), "brand"), ["classify", *flags(vector=first, field="brand")]
        ),
        f"classify_batch, {FEW}": Feature(lambda s, _: s.classify_batch(queries[:FEW], "brand")),
        f"cluster, {PART:,} into 10": Feature(
            lambda s, _: s.cluster(10, where=A_PART), ["cluster", "10", *flags(where=A_PART)]
        ),
        f"duplicates among {FEW}": Feature(
            lambda s, _: s.duplicates(radius, where=A_FEW), ["duplicates", *flags(radius=radius, where=A_FEW)]
        ),
        f"neighbors among {FEW}": Feature(
            lambda s, _: s.save_neighbors(folder / "near.csv", where=A_FEW),
            ["neighbors", folder / "near.csv", *flags(where=A_FEW)],
        ),
        "evaluate, 10 queries": Feature(lambda s, _: s.evaluate(sample=10), ["evaluate", *flags(sample=10)]),
        f"export, {PART:,}": Feature(None, ["export", exported, *flags(where=A_PART)]),
        f"import, {PART:,}": Feature(None, ["import", exported]),
        "update, 1": Feature(lambda s, t: s.update(t % PART, {"sold": t})),
        f"update, {PART:,}": Feature(lambda s, t: s.update(range(PART), [{"sold": t}] * PART)),
        "upsert, 1": Feature(replace),
        f"upsert, {PART:,}": Feature(lambda s, _: s.upsert(range(PART), data.base[:PART], metadata)),
        "delete, 1": Feature(lambda s, t: s.delete(t)),
    }


def median(call, turns):
    """The first call warms up, and counts only if it alone has used up the time."""
    first = timed(lambda: call(next(turns)))[1]
    return first if first > 3 * BOX else servers.serially(call, turns, BOX)[0].p50


def run(command, name, store):
    verb, *rest = command
    arguments = [*rest, name] if verb == "import" else [name, *rest]
    subprocess.run([servers.BIN / "lshknn", verb, *arguments, "--store", store], check=True, capture_output=True)


def measure(store, data, sizes, folder):
    """Seconds, by feature, interface and size."""
    seconds = {}
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(lshknn.connect(store, maintenance=False))
        remote = stack.enter_context(lshknn.connect(f"http://127.0.0.1:{stack.enter_context(servers.service(store))}"))
        for size in sizes:
            shop, metadata = db.create(f"shop-{size}", data.base.shape[1], data.metric), catalogue(size)
            stack.callback(db.drop, shop.name)
            shop.upsert(range(size), data.base[:size], metadata)
            shop.fit()
            servers.serially(shop.search, itertools.cycle(data.queries), WARM_UP)
            handles = {"Python": shop, "HTTP": remote[shop.name]}
            for label, (call, command) in features(data, folder).items():
                turns = itertools.count()
                for interface, handle in handles.items() if call else ():
                    seconds[label, interface, size] = median(lambda t, c=call, h=handle: c(h, t), turns)
                if command:
                    seconds[label, "CLI", size] = timed(lambda c=command, s=shop: run(c, s.name, store))[1]
    return seconds


def milliseconds(seconds):
    return f"{1000 * seconds:,.0f}" if seconds >= 0.00995 else f"{1000 * seconds:.2g}"


def write(results, sizes, out):
    """`results` is by engine, and then as `measure` gives it."""
    columns = list(itertools.product(results, INTERFACES))
    labels = dict.fromkeys(label for seconds in results.values() for label, _, _ in seconds)

    def cell(label, engine, interface):
        found = (results[engine].get((label, interface, size)) for size in sizes)
        return " / ".join(milliseconds(seconds) for seconds in found if seconds)

    rows = [[label, *(cell(label, *column) for column in columns)] for label in labels]
    text = (
        f"# Every feature, through every interface\n\nWritten by `make bench-interfaces` on {report.machine()}."
        f" A cell has the median milliseconds of a call, with {' / '.join(f'{size:,}' for size in sizes)} items of"
        f" {SET}. HTTP is the Python client and `lshknn serve`. A command is timed once, and that includes starting"
        " Python and opening the store. A cell is empty where the interface has no such call.\n\n"
    ) + report.table(["", *map(", ".join, columns)], rows)
    out.mkdir(parents=True, exist_ok=True)
    (out / "interfaces.md").write_text(text)
    return text


@click.command(help=__doc__)
@click.option("--engine", "engines", multiple=True, type=click.Choice(ENGINES), default=ENGINES)
@click.option("--size", "sizes", multiple=True, type=click.IntRange(2 * PART), default=SIZES)
@click.option("--cluster", help="The opensearch+http:// URL of one to use, instead of starting a node.")
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Of the sets.")
@click.option("--out", type=Path, default=Path("docs/results"), show_default=True)
def main(engines, sizes, cluster, cache, out):
    data, results = sets.load(SET, cache), {}
    for engine in engines:
        click.echo(f"{engine} ...")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache)))
            store = str(folder / "store") if engine == "folder" else cluster
            if not store:
                store = f"opensearch+{stack.enter_context(nodes.opensearch(java='-Xms2g -Xmx2g'))[0].url}"
            results[engine] = measure(store, data, sizes, folder)
    click.echo(write(results, sizes, out))


if __name__ == "__main__":
    main()
