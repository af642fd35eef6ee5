"""python -m benchmarks.importing: `lshknn import` beside `upsert` from memory, and beside the text model alone."""

import collections
import contextlib
import io
import multiprocessing
import shutil
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lshknn
from benchmarks import promises, sets
from benchmarks.curves import timed
from benchmarks.report import machine, table
from lshknn.cli import main as command
from lshknn.embedders import DEFAULTS
from lshknn.files import formats
from lshknn.files.source import Reading
from lshknn.tuning import care

ROUNDS, TEXTS = 3, 10_000


def run_import(path, store):
    with contextlib.redirect_stdout(io.StringIO()):
        command(["import", str(path), "shop", "--store", str(store)], standalone_mode=False)


def best_times(folder, runs):
    """In turns, each into a new store."""
    times = collections.defaultdict(list)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            times[name].append(timed(lambda run=run: run(folder / "store"))[1])
            shutil.rmtree(folder / "store", ignore_errors=True)
    return {name: min(seconds) for name, seconds in times.items()}


def write_files(folder, vectors):
    count = len(vectors)
    columns = {"id": [f"sku-{i}" for i in range(count)], "title": [f"item {i}" for i in range(count)]}
    columns["price"] = [i % 100 for i in range(count)]
    np.save(folder / "shop.npy", vectors)
    block = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    pq.write_table(pa.table({**columns, "vector": block}), folder / "shop.parquet", row_group_size=count)
    return columns["id"], [{"title": t, "price": p} for t, p in zip(columns["title"], columns["price"], strict=True)]


def _peak_while_reading(path):
    collections.deque(formats.read(path, None, Reading()).chunks, 0)
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def vector_rows(folder, data):
    peaks = collections.defaultdict(list)
    for count in (len(data.base) // 10, len(data.base)):
        ids, metadata = write_files(folder, data.base[:count])
        for format in ("npy", "parquet"):
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                peaks[format].append(fresh.apply(_peak_while_reading, [folder / f"shop.{format}"]))

    def upsert(store, *columns):
        with lshknn.connect(store) as db:
            db.create("shop", data.base.shape[1]).upsert(*columns)

    runs = {
        "npy": lambda store: run_import(folder / "shop.npy", store),
        "parquet": lambda store: run_import(folder / "shop.parquet", store),
        "npy, plain": lambda store: upsert(store, range(len(ids)), data.base),
        "parquet, plain": lambda store: upsert(store, ids, data.base, metadata),
    }
    fewest, care.FEWEST_TO_FIT = care.FEWEST_TO_FIT, 1 << 60  # the fit would take most of the time of both
    times = best_times(folder, runs)
    care.FEWEST_TO_FIT = fewest
    return [
        [f"{data.name}, {format}", *ratio(times[format], times[f"{format}, plain"]), "{} / {}".format(*peaks[format])]
        for format in peaks
    ]


def text_row(folder, cache):
    from sentence_transformers import SentenceTransformer

    lines = (cache / "sources/wordnet/usr/share/wordnet/data.noun").read_text("latin1").splitlines()
    texts = [line.partition("|")[2].strip() for line in lines if line[:1].isdigit()][::8][:TEXTS]
    (folder / "shop.txt").write_text("\n".join(texts))
    model = SentenceTransformer(DEFAULTS["text"].partition(":")[2])
    (folder / "first.txt").write_text("It loads the model")
    run_import(folder / "first.txt", folder / "first")
    runs = {"import": lambda store: run_import(folder / "shop.txt", store), "model": lambda _: model.encode(texts)}
    return [f"{len(texts):,} of WordNet's glosses, txt", *ratio(*best_times(folder, runs).values()), ""]


def ratio(ours, plain):
    return f"{ours:.1f}", f"{plain:.1f}", f"**{ours / plain:.2f}**"


@click.command(help=__doc__)
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the sets.")
@click.option("--out", type=Path, default=Path("docs/results/import.md"), show_default=True)
def main(cache, out):
    with tempfile.TemporaryDirectory() as folder:
        with lshknn.connect(Path(folder, "warm")) as db:
            promises.load_kernels(db)
        rows = [
            row for name in ("sift", "wordnet") for row in vector_rows(Path(folder), sets.load(name, cache.resolve()))
        ]
        rows.append(text_row(Path(folder), cache.resolve()))
    header = ["", "import, s", "`upsert` or the model alone, s", "ratio", "reader's peak MB: a tenth / all"]
    out.write_text(
        text := f"# Import results\n\nWritten by `make bench-importing`, on {machine()}.\n\n{table(header, rows)}"
    )
    click.echo(text)


if __name__ == "__main__":
    main()
