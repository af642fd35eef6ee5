"""python -m benchmarks: build the sets, run lshknn beside its peers, and write tables and plots."""

import tempfile
from pathlib import Path

import click

import lshknn
from benchmarks import libraries, promises, report, servers, sets


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(list(sets.SETS)), default=list(sets.SETS))
@click.option("--peer", "peers", multiple=True, type=click.Choice(list(libraries.PEERS)), default=list(libraries.PEERS))
@click.option("--servers/--no-servers", "with_servers", default=True, help="Compare with pgvector and Chroma too.")
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Sets and indexes.")
@click.option("--out", type=Path, default=Path("docs/results"), show_default=True)
def main(names, peers, with_servers, cache, out):
    cache, results = cache.resolve(), {}
    with lshknn.connect(cache / "lshknn", maintenance=False) as db:
        promises.load_kernels(db)
        for name in names:
            click.echo(f"{name} ...")
            data = sets.load(name, cache)
            own = promises.measure(db, cache / "lshknn", data)
            curves, builds = libraries.compare(data, db[name], peers)
            results[name] = {"promises": own, "builds": builds, **curves}
            if with_servers:
                results[name]["http"] = servers.compare(data, cache)
            text = report.write(results, out)
    click.echo(text)


main()
