"""Turn measurements into tables and plots."""

import os
import platform
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.curves import LEVEL, front, speed_at
from lshknn.engines.embedded.kernels.simd import INSTRUCTIONS

MODES = {
    "batch": "One thread, all queries in one call",
    "singly": "One thread, one query a call",
    "http": "Over a socket, one serial client",
}
CLASSIC = ("ScaNN", "hnswlib", "faiss")


def machine():
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    return f"{os.cpu_count()} cores of {cpu or platform.machine()}"


def table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def speed_table(curves):
    """`curves` is by set, then by system."""
    speeds = [{name: speed_at(curve) for name, curve in systems.items()} for systems in curves.values()]
    names = [name for name in speeds[0] if all(name in systems for systems in speeds)]

    def cell(curve):
        return f"{'< ' if max(curve)[0] < LEVEL else ''}{speed_at(curve):,.0f}"

    rows = [[name, *(cell(systems[name]) for systems in curves.values()), ""] for name in names]
    peers = [name for name in names if not name.startswith("lshknn")]
    if "pgvector" in peers:
        rivals = {name: [name] for name in peers}
    else:
        rivals = {"the fastest peer": peers, "the best of ScaNN, hnswlib, faiss": [n for n in peers if n in CLASSIC]}
    for label, group in rivals.items():
        if group:
            ratios = [speed["lshknn"] / max(speed[name] for name in group) for speed in speeds]
            rows.append([f"**lshknn ÷ {label}**", *(f"**{ratio:.2f}**" for ratio in (*ratios, geometric_mean(ratios)))])
    return table([f"queries a second at recall@10 = {LEVEL}", *curves, "geometric mean"], rows)


def plot(curves, title, path):
    figure = Figure(figsize=(4 * len(curves), 4), layout="constrained")
    for axes, (name, systems) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for system, curve in systems.items():
            shown = [point for point in front(curve) if point[0] >= 0.8]
            axes.plot(*zip(*shown, strict=True), ".-", label=system, linewidth=2.5 if system == "lshknn" else 1)
        axes.axvline(LEVEL, color="grey", linestyle=":")
        axes.set(title=name, xlabel="recall@10", ylabel="queries a second", yscale="log", xlim=(0.85, 1))
        axes.grid(alpha=0.2, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.suptitle(title)
    figure.savefig(path, dpi=80)


def promise_tables(results):
    own = [result["promises"] for result in results.values()]
    rows = [
        ["items × dimensions", *("{:,} × {}".format(*p["shape"]) for p in own)],
        ["metric", *(p["metric"] for p in own)],
        ["width, cells, bits, spill chosen", *(", ".join(map(str, p["model"].values())) for p in own)],
        ["**lshknn: durable load, fit and calibration, s**", *(f"**{p['build']:.1f}**" for p in own)],
    ]
    builds = [result["builds"] for result in results.values()]
    rows += [[f"{n}: build, s", *(f"{b[n]:.1f}" for b in builds)] for n in builds[0] if all(n in b for b in builds)]
    rows.append(["lshknn: a new process opens it and answers, s", *(f"{p['open']:.2f}" for p in own)])
    rows.append(["lshknn: a batch on all cores ÷ on one", *(f"{p['all cores']:.2f}" for p in own)])
    recalls = [
        [f"target {row[0][0]}, k = {row[0][1]}", *(f"{measured:.3f}" for *_, measured in row)]
        for row in zip(*(p["recalls"] for p in own), strict=True)
    ]
    return [
        f"## Building and opening\n\n{table(['', *results], rows)}",
        f"## Recall on held-out queries\n\n{table(['', *results], recalls)}",
    ]


def write(results: dict, out: Path) -> str:
    out.mkdir(parents=True, exist_ok=True)
    sections = [
        f"# Benchmark results\n\nWritten by `make bench` on {machine()},"
        f" with the `{INSTRUCTIONS}` kernels and Python {platform.python_version()}."
        " `<` marks a peer that never reached the recall; it is credited with the speed of its highest.\n"
    ]
    for mode, title in MODES.items():
        if curves := {name: result[mode] for name, result in results.items() if mode in result}:
            plot(curves, title, out / f"{mode}.png")
            sections.append(f"## {title}\n\n{speed_table(curves)}\n![{title}]({mode}.png)\n")
    text = "\n".join(sections + promise_tables(results))
    (out / "README.md").write_text(text)
    return text
