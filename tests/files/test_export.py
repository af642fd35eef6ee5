"""Export then import, and copy, lose nothing."""

import csv
import json
import uuid
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lshknn
from lshknn.files import exporting
from tests.support import Refused, clustered, command

AWKWARD = ["=1+1", "@SUM(A1)", "-2+3", "+x", "007", "1", "1e5", "true", "TRUE", "null", " pad ", "a,b;c\td", 'say "hi"']
AWKWARD += [
    "line\r\nbreak",
    "\x00",
    "汉字",
    "[1]",
    '="x"',
    "id",
    "vector",
    "_created",
    "metadata",
    "a;=1",
    "column 6",
    "a\u2028",
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def contents(shop):
    """As text, so that 1, 1.0 and True differ."""
    info = shop.info()
    items = [
        (i.id, i.vector.tobytes(), json.dumps(i.metadata, sort_keys=True), i.created, i.updated) for i in shop.scan()
    ]
    return (
        info.dim,
        info.metric,
        info.recall,
        info.embedder,
        info.model and (info.model.family, info.model.fixed),
        items,
    )


@pytest.fixture
def db(store, monkeypatch):
    monkeypatch.setattr(exporting, "PAGE_FLOATS", 30)
    with lshknn.connect(store) as db:
        shop = db.create("shop", 3, "dot", 0.9, embedder="openai:some-model", load_embedder=False)
        vectors = clustered(len(AWKWARD), 3) * [1e-30, 1, 1e10]
        shop.upsert(
            AWKWARD,
            vectors,
            [{text: text, "n": i, "": None, "x": {"y": [1.0, 2**70]}} for i, text in enumerate(AWKWARD)],
        )
        shop.upsert("bare", [0, 0, -0.0])
        shop.update("007", {"n": ""})
        shop.fit(family="hyperplanes", tables=3)
        yield db


@pytest.mark.parametrize("format", exporting.WRITERS)
def test_export_then_import_loses_nothing(db, format):
    assert command("export", "shop", f"all.{format}", "--json") == {"exported": len(AWKWARD) + 1}
    for _ in range(2):
        command("import", f"all.{format}", "again")
        assert contents(db["again"]) == contents(db["shop"])


@pytest.mark.parametrize(
    ("format", "metric"), [*((format, "cosine") for format in exporting.WRITERS), ("parquet", "jaccard")]
)
def test_an_empty_collection_comes_back_with_its_settings(store, format, metric):
    with lshknn.connect(store) as db:
        db.create("empty", 5, metric, 0.9)
        assert command("export", "empty", f"all.{format}", "--json") == {"exported": 0}
        for _ in range(2):
            assert command("import", f"all.{format}", "again", "--json")["skipped"] == 0
        assert contents(db["again"]) == (5, metric, 0.9, None, None, [])


@pytest.mark.usefixtures("db")
def test_an_export_of_no_matches_has_no_rows():
    command("export", "shop", "none.jsonl", "--where", '{"n": -1}')
    assert Path("none.jsonl").read_bytes() == b""


@pytest.mark.parametrize("format", ["csv", "json"])
@settings(max_examples=25)
@given(st.dictionaries(st.text(min_size=1, max_size=9), st.dictionaries(st.text(), JSON, max_size=3), min_size=1))
def test_any_ids_and_metadata_survive(store, format, items):
    with lshknn.connect(store) as db:
        (shop := db.create(name := uuid.uuid4().hex, 1)).upsert(items.keys(), [[1]] * len(items), items.values())
        command("export", name, f"all.{format}")
        command("import", f"all.{format}", name + "2")
        assert contents(db[name + "2"]) == contents(shop)


@pytest.mark.usefixtures("db")
def test_no_cell_of_an_export_is_a_formula():
    command("export", "shop", "all.csv")
    with Path("all.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert '"=1+1"' in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+", "-", "\t", "\r"))]


@pytest.mark.usefixtures("db")
def test_an_export_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    assert command("export", "shop", "all.jsonl", "--where", '{"n": 1}', "--json") == {"exported": 1}
    before = sorted(tmp_path.iterdir()), Path("all.jsonl").read_bytes()

    def scan(*_):
        raise lshknn.Unavailable("the store has gone")
        yield

    monkeypatch.setattr(lshknn.Collection, "scan", scan)
    with pytest.raises(Refused, match="has gone"):
        command("export", "shop", "all.jsonl")
    assert (sorted(tmp_path.iterdir()), Path("all.jsonl").read_bytes()) == before
    with pytest.raises(Refused, match="and not 'txt'"):
        command("export", "shop", "all.txt")


def test_an_export_keeps_its_settings_when_it_is_sorted_and_says_when_it_has_lost_them(db):
    command("export", "shop", "all.jsonl")
    lines = Path("all.jsonl").read_bytes().splitlines(keepends=True)
    Path("sorted.jsonl").write_bytes(b"".join(lines[::-1]))
    Path("part.jsonl").write_bytes(b"".join(lines[1:]))
    command("import", "sorted.jsonl")
    assert contents(db["sorted"]) == contents(db["shop"])
    with pytest.raises(Refused, match="pass --metric"):
        command("import", "part.jsonl")
    Path("cut.jsonl").write_bytes(b"".join(lines)[5:])
    with pytest.raises(Refused, match="pass --metric"):
        command("import", "cut.jsonl", "--skip-bad-rows")


def test_a_copy_goes_to_a_cluster_and_back(db, cluster):
    for _ in range(2):
        command("copy", "shop", "--to", cluster)
    command("copy", "shop", "back", "--store", cluster, "--to", "store")
    with lshknn.connect(cluster) as there:
        assert contents(there["shop"]) == contents(db["back"]) == contents(db["shop"])
        there.drop("shop")


def test_a_copy_goes_to_a_service_and_back(db, service):
    db.create("plain", 2).upsert(["a", "b"], [[1, 2], [3, 4]], [{"n": 1}, None])
    command("copy", "plain", "--to", service)
    command("copy", "plain", "back", "--store", service, "--to", "store")
    assert contents(db["back"]) == contents(db["plain"])
    command("drop", "plain", "--store", service)
    with pytest.raises(Refused, match="does not offer"):
        command("copy", "shop", "--to", service)


@pytest.mark.parametrize("format", ["csv", "json", "jsonl", "parquet"])
@pytest.mark.parametrize(("metric", "dim", "last"), [("hamming", 70, []), ("jaccard", 2**31, [2**24 + 1])])
def test_sets_come_back_whole(store, format, metric, dim, last):
    with lshknn.connect(store) as db:
        db.create("sets", dim, metric).upsert(range(4), [[0, 1], [5], [1, 2, dim - 1], last])
        command("export", "sets", f"sets.{format}")
        command("import", f"sets.{format}", "back")
        command("copy", "sets", "copied")
        assert contents(db["back"]) == contents(db["copied"]) == contents(db["sets"])
        with pytest.raises(Refused, match="differ in length"):
            command("export", "sets", "sets.npy")


def test_sets_are_imported_as_people_list_them(store):
    Path("baskets.csv").write_text('id,vector\na,"3, 16777217"\nb,7\nc,9 8 9\nd,"[1,2]"\n')
    command("import", "baskets.csv", "--metric", "jaccard")
    with lshknn.connect(store) as db:
        assert [item.vector.tolist() for item in db["baskets"].scan()] == [[3, 16777217], [7], [8, 9], [1, 2]]
    with pytest.raises(Refused, match="--dim"):
        command("import", "baskets.csv", "bits", "--metric", "hamming")
    with pytest.raises(Refused, match=r"line 2: .* holds 16777217"):
        command("import", "baskets.csv", "bits", "--metric", "hamming", "--dim", 64)

    Path("hashes.csv").write_text("id,vector\nhex,80000A01\nbinary,1" + "0" * 19 + "101000000001\nlist,0;20;22;31\n")
    command("import", "hashes.csv", "--metric", "hamming", "--dim", 32)
    assert command("duplicates", "hashes", "--radius", 0, "--json") == [["binary", "hex", "list"]]
    for cell, cause in (("1,000;2,000", "no list of positions"), ("0,1,0,1,1", "5 zeros and ones")):
        Path("baskets.csv").write_text(f'id,vector\na,"{cell}"\n')
        with pytest.raises(Refused, match=cause):
            command("import", "baskets.csv")
