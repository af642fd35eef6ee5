"""Tables for people, and JSON for programs."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click
from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lshknn.cli.options import printable
from lshknn.progress import bars
from lshknn.values import Info, Job

LONGEST_CELL = 100


def print_json(value: Any) -> None:
    click.echo(json.dumps(json.loads(to_json(value))))  # in ASCII, which any pipe and terminal takes


def print_outcome(value: Any, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        click.echo(printable(sentence))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table, console = Table(box=None, show_header=any(header), pad_edge=False), Console()
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    (console if console.is_terminal else Console(width=10_000)).print(table)


def shortened(value: Any) -> str:
    if (text := _cell(value)).startswith("data:image/"):
        return "(picture)"
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"


def print_info(info: Info, as_json: bool) -> None:
    if as_json:
        print_json(info)
        return
    rows = {"name": info.name, "items": f"{info.count:,}", "dim": info.dim, "metric": info.metric}
    rows |= {"embedder": info.embedder, "recall target": info.recall, "model": "none yet, so search is exact"}
    if model := info.model:
        fixed, calibration = dict.fromkeys(model.fixed, " (fixed)"), model.calibration
        parameters = ", ".join(f"{name} {value}{fixed.get(name, '')}" for name, value in model.parameters.items())
        queries = f" and {calibration.queries:,} queries" * bool(calibration.queries)
        measured = f"on {calibration.items:,} items{queries}; {calibration.unchecked:,} changes since its last check"
        rows["model"] = model.family + f": {parameters}; fitted for {model.fitted_for:,} items" * bool(parameters)
        rows |= {"calibrated": measured if model.calibrated else "no", "drift": f"{model.drift:.0%}"}
    rows |= {"job": info.job and job_text(info.job), "index": info.index}
    print_table(["", ""], [row for row in rows.items() if row[1] is not None])


def job_text(job: Job) -> str:
    return f"failed while {job.step}: {job.error}" if job.error else f"{job.step}, {job.done:.0%}"


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    with bars() as shown:
        task = shown.add_task(printable(label), total=1)
        yield lambda done: shown.update(task, completed=done)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
