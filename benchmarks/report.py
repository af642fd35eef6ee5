"""What the benchmarks' pages share: tables and plots."""

import os
import platform
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.curves import LEVEL, front

COLUMNS = 3


def machine():
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    return f"{os.cpu_count()} cores of {cpu or platform.machine()}"


def table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(curves, title, path):
    """`curves` are by set, then by system."""
    rows, columns = -(-len(curves) // COLUMNS), min(len(curves), COLUMNS)
    figure = Figure(figsize=(4.5 * columns, 0.5 + 3.5 * rows), layout="constrained")
    for place, (name, systems) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for system, curve in systems.items():
            shown = [point for point in front(curve) if point[0] >= 0.8] or front(curve)[-1:]
            axes.plot(*zip(*shown, strict=True), ".-", label=system, linewidth=2.5 if system == "lshknn" else 1)
        axes.axvline(LEVEL, color="grey", linestyle=":")
        axes.set(title=name, xlabel="recall@10", ylabel="queries a second", yscale="log", xlim=(0.85, 1))
        axes.grid(alpha=0.2, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.suptitle(title)
    figure.savefig(path, dpi=80)
