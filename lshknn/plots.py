"""Pictures of results, drawn where the caller is, so that no request can make a service write a file."""

import contextlib
import io
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lshknn.errors import Error, InvalidInput
from lshknn.extras import needs
from lshknn.values import Evaluation, Map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLORS = 18  # more cannot be told apart


@contextlib.contextmanager
def drawing(path: str | os.PathLike[str] | None) -> Iterator["Figure | None"]:
    """A figure that is saved at the end. What is sure to fail does so first, as the work for it may be long."""
    if path is None:
        yield None
        return
    with needs("plot"):
        from matplotlib.figure import Figure
    figure = Figure(figsize=(7, 4.5), dpi=130, layout="constrained")
    try:
        if not Path(path).parent.is_dir():
            raise ValueError("its folder does not exist")
        figure.savefig(io.BytesIO(), format=Path(path).suffix[1:] or None, dpi=10)
        yield figure
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
            figure.savefig(os.fspath(path))
    except Error:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput(f"cannot save the plot as {path}: {error}") from None


def draw_evaluation(figure: "Figure", name: str, evaluation: Evaluation) -> None:
    axes, curve = figure.subplots(), evaluation.curve
    times, recalls = [point.p50_ms for point in curve], [point.recall for point in curve]
    errors = [[point.recall - point.low for point in curve], [point.high - point.recall for point in curve]]
    axes.errorbar(times, recalls, errors, fmt="o-", capsize=3, label="by recall target, with 95% interval")
    for point in curve:
        axes.annotate(f"{point.target:g}", (point.p50_ms, point.recall), xytext=(7, -11), textcoords="offset points")
    axes.plot([evaluation.exact_ms], [1], "s", label="exact search")
    axes.axhline(evaluation.target, color="grey", linestyle=":", label=f"target, {evaluation.target:g}")
    axes.set(xscale="log", xlabel="median time of a search, ms", ylabel=f"recall@{evaluation.k}")
    axes.set_title(f"{name}: {evaluation.queries} queries")
    axes.legend(loc="lower right")


def draw_map(figure: "Figure", name: str, field: str, layout: Map, is_numbered: bool) -> None:
    """Quantities get a scale. Of other labels, the most common get a colour each, and the rest are grey."""
    from matplotlib import colormaps

    figure.set_size_inches(9, 7)
    axes, (x, y), labels = figure.subplots(), np.transpose(layout.points), layout.labels or [None] * len(layout.ids)
    texts = [label if isinstance(label, str) else json.dumps(label) for label in labels]
    counts = Counter(text for text, label in zip(texts, labels, strict=True) if label is not None)
    size = 300 / len(x) ** 0.5
    axes.set_axis_off()
    axes.set_title(f"{name}: {len(x):,} of {layout.total:,} items")
    if len(counts) > COLORS and not is_numbered and not any(isinstance(label, str | bool) for label in labels):
        values = np.array([np.nan if label is None else float(text) for label, text in zip(labels, texts, strict=True)])
        low, high = np.nanquantile(values := values.clip(-1e300, 1e300), [0.02, 0.98])
        scale = colormaps["viridis"].with_extremes(bad="lightgrey")
        dots = axes.scatter(x, y, size, values, cmap=scale, vmin=low, vmax=high, linewidths=0, plotnonfinite=True)
        figure.colorbar(dots, shrink=0.6).set_label(field, parse_math=False)
        return
    palette = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7]  # those two are grey
    colors = dict(zip((text for text, _ in counts.most_common(COLORS)), palette, strict=False))
    axes.scatter(x, y, size, [colors.get(text, (0.7, 0.7, 0.7, 1)) for text in texts], linewidths=0)
    if colors:
        names = sorted(colors, key=lambda text: (not text.isdecimal(), text.zfill(20 * text.isdecimal())))
        keys = [axes.scatter([], [], 40, [colors[text]]) for text in names]
        legend = figure.legend(keys, [text[:30] for text in names], title=field, loc="outside right center")
        for caption in (*legend.get_texts(), legend.get_title()):
            caption.set_parse_math(False)  # a price between two dollar signs is no formula
