"""Pictures of results, drawn where the caller is, so that no request can make a service write a file."""

import os
from typing import TYPE_CHECKING

from lshknn.errors import InvalidInput
from lshknn.extras import needs
from lshknn.values import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure() -> "Figure":
    with needs("plot"):
        from matplotlib.figure import Figure
    return Figure(figsize=(7, 4.5), dpi=130, layout="constrained")


def save(figure: "Figure", path: str | os.PathLike[str]) -> None:
    try:
        figure.savefig(os.fspath(path))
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
