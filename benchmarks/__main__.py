"""python -m benchmarks: build the sets, run the embedded engine beside other libraries, and write tables and a plot."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

import click

import lshknn
from benchmarks import libraries, peers, promises, sets
from benchmarks.curves import timed
from benchmarks.libraries import CASES, HEADLINE, fastest_peer
from benchmarks.report import machine, plot, table
from lshknn.engines.embedded.kernels.simd import INSTRUCTIONS

MODES = {"batch": "all queries in one call", "singly": "one query a call"}


def ratios(label, values):
    return [f"**{label}**", *(f"**{ratio:.2f}**" for ratio in (*values, geometric_mean(values)))]


def speeds(case, results):
    """`results` are by set, then by system."""
    by_set = list(results.values())
    rows = [
        [name, *(f"{'' if r[name].reached else '< '}{r[name].speed:,.0f}" for r in by_set), ""] for name in by_set[0]
    ]
    rows.append(ratios("lshknn ÷ the fastest peer", [r["lshknn"].speed / r[fastest_peer(r)].speed for r in by_set]))
    title = f"## Recall@{case.k} = {case.level}, {MODES[case.mode]}"
    return f"{title}\n\n{table(['queries a second', *results, 'geometric mean'], rows)}"


def building(own, rivals):
    def row(label, show):
        return [label, *map(show, own.values()), ""]

    rows = [
        row("items × dimensions", lambda p: "{:,} × {}".format(*p["shape"])),
        row("metric", lambda p: p["metric"]),
        row("width, cells, bits, spill chosen", lambda p: ", ".join(map(str, p["model"].values()))),
        row("lshknn: durable load, fit and calibration, s", lambda p: f"{p['build']:.1f}"),
        ["the peer that searches fastest", *(name for name, _ in rivals.values()), ""],
        ["its build, s", *(f"{seconds:.1f}" for _, seconds in rivals.values()), ""],
        ratios("lshknn's time ÷ that", [own[name]["build"] / rivals[name][1] for name in own]),
        row("a new process opens it and answers, s", lambda p: f"{p['open']:.2f}"),
        ratios("a batch on two threads ÷ on one", [p["two threads"] for p in own.values()]),
    ]
    if INSTRUCTIONS == "vnni":
        rows.append(ratios("speed with AVX2 ÷ with AVX-512", [p["avx2"] for p in own.values()]))
    return f"## Building, opening and threads\n\n{table(['', *own, 'geometric mean'], rows)}"


def recalls(own):
    rows = [
        [f"target {row[0][0]}, k = {row[0][1]}", *(f"{measured:.3f}" for *_, measured in row)]
        for row in zip(*(p["recalls"] for p in own.values()), strict=True)
    ]
    return f"## Recall on held-out queries\n\n{table(['', *own], rows)}"


def write(own, results, rivals, out):
    """Each is by set."""
    out.mkdir(parents=True, exist_ok=True)
    title = "One thread, all queries in one call"
    curves = {name: {system: r.curve for system, r in cases[HEADLINE].items()} for name, cases in results.items()}
    plot(curves, title, out / "batch.png")
    sections = [
        f"# The embedded engine beside other libraries\n\nWritten by `make bench` on {machine()}, with the"
        f" `{INSTRUCTIONS}` kernels. Searches are on one thread, and each peer has the best of its build settings."
        " `<` marks a peer that never reached the recall: the speed is that of its highest, and counts only if none"
        f" reached it.\n\n![{title}](batch.png)\n",
        *(speeds(case, {name: cases[case] for name, cases in results.items()}) for case in CASES),
        building(own, rivals),
        recalls(own),
    ]
    (out / "README.md").write_text(text := "\n".join(sections))
    return text


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(list(sets.SETS)), default=list(sets.SETS))
@click.option("--peer", "chosen", multiple=True, type=click.Choice(list(peers.PEERS)), default=list(peers.PEERS))
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Sets and indexes.")
@click.option("--out", type=Path, default=Path("docs/results"), show_default=True)
def main(names, chosen, cache, out):
    cache, own, results, rivals = cache.resolve(), {}, {}, {}
    with lshknn.connect(cache / "lshknn", maintenance=False) as db:
        promises.load_kernels(db)
        for name in names:
            click.echo(f"{name} ...")
            data = sets.load(name, cache)
            own[name] = promises.measure(db, cache / "lshknn", data)
            results[name] = libraries.compare(data, db[name], chosen, cache)
            rival = fastest_peer(headline := results[name][HEADLINE])
            build = headline[rival].build
            rivals[name] = f"{rival}, {peers.described(build)}", timed(peers.PEERS[rival](data, **build).make)[1]
            text = write(own, results, rivals, out)
    click.echo(text)


main()
