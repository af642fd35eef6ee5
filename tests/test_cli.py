import subprocess
import sys

import numpy as np
import pytest

import lshknn
from lshknn.cli import main
from tests.support import Refused, brute_force, clustered, command

VECTORS = clustered(600)


@pytest.fixture(params=["folder", "service"])
def db(request, tmp_path, monkeypatch):
    store = str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue("service")
    monkeypatch.setenv("LSHKNN_STORE", store)
    with lshknn.connect(store) as db:
        titles = [{"title": f"[bold]boot[/] \x1b[2J{i}", "price": i % 10} for i in range(600)]
        db.create("shop", 24, "l2").upsert(range(600), VECTORS, titles)
        yield db
        for name in db.names():
            db.drop(name)


@pytest.mark.usefixtures("db")
def test_search_prints_json_for_programs_and_a_table_for_people():
    nearest = [row for row in brute_force(VECTORS, VECTORS[0], "l2").argsort().tolist() if row % 10 == 1][:3]
    arguments = "search", "shop", "--id", 0, "-k", 3, "--where", '{"price": 1}'
    assert [hit["id"] for hit in command(*arguments, "--json")["hits"]] == [*map(str, nearest)]
    header, *rows = command(*arguments).splitlines()
    assert header.split() == ["id", "distance", "title", "price"]
    assert [row.split()[0] for row in rows] == [*map(str, nearest)]
    assert "[bold]boot[/] \ufffd[2J" in rows[0]
    assert command("search", "shop", "--vector", VECTORS[5].tolist(), "--json")["hits"][0]["id"] == "5"


def test_a_collection_is_fitted_evaluated_listed_and_dropped(db, tmp_path):
    np.save(queries := tmp_path / "queries.npy", clustered(60, seed=1))
    assert "search is exact" in command("info", "shop")
    model = command("fit", "shop", "bits=2", "spill=0.5", "--queries", queries, "--json")["model"]
    assert (model["fixed"], model["calibration"]["queries"]) == (["bits", "spill"], 60)
    assert "bits 2 (fixed)" in command("info", "shop")
    assert command("evaluate", "shop", "--queries", queries, "--json")["queries"] == 60
    assert "0.98 *" in command("evaluate", "shop", "--plot", tmp_path / "recall.svg")
    assert "<svg" in (tmp_path / "recall.svg").read_text()
    assert command("alias", "live", "shop", "--json") == {"live": "shop"}
    assert [(info["name"], info["count"], info["aliases"]) for info in command("list", "--json")] == [
        ("shop", 600, ["live"])
    ]
    assert command("list").splitlines()[1].split() == ["shop", "600", "24", "l2", "cells", "live"]
    command("alias", "live", "--remove")
    command("drop", "shop")
    assert db.names() == []


@pytest.mark.usefixtures("db")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["search", "shoe", "--id", "1"], "no collection named 'shoe'"),
        (["search", "shop"], "give one of"),
        (["search", "shop", "boots"], "without an embedder"),
        (["search", "shop", "--id", "1", "--where", "{price: 1}"], "not JSON"),
        (["fit", "shop", "bits"], "a name and a number"),
        (["fit", "shop", "tables=3"], "unknown field"),
        (["copy", "shop"], "another store"),
    ],
)
def test_a_mistake_gets_a_message(arguments, cause):
    with pytest.raises(Refused, match=cause):
        command(*arguments)


@pytest.mark.parametrize("arguments", [["list"], ["drop", "shop"], ["copy", "a", "b"]])
def test_a_mistyped_store_is_not_made(tmp_path, arguments):
    with pytest.raises(Refused, match="no store"):
        command(*arguments, "--store", tmp_path / "typo")
    assert not [*tmp_path.iterdir()]


def test_help_imports_no_slow_library():
    program = f"""
import sys, lshknn.cli
for words in [[], *([name] for name in {[*main.commands]})]:
    lshknn.cli.main([*words, "--help"], standalone_mode=False)
assert not {{"numpy", "pydantic", "rich", "urllib3"}} & sys.modules.keys()
"""
    assert b"Usage" in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout


def test_analyses_print_tables_and_json(db, tmp_path):
    shop = db["shop"]
    shop.upsert("copy", VECTORS[7], {"price": 7})
    assert command("duplicates", "shop", "--radius", 0, "--json") == [["7", "copy"]]
    assert command("duplicates", "shop", "--radius", 0).splitlines()[1].split() == ["2", "7,", "copy"]

    assert command("classify", "shop", "--id", 7, "--field", "price", "--json")["label"] == 7
    assert command("classify", "shop", "--id", 7, "--field", "price").splitlines()[1].split() == ["7", "1.00"]
    np.save(tmp_path / "queries.npy", VECTORS[:3])
    results = command("classify", "shop", "--queries", tmp_path / "queries.npy", "--field", "price", "--json")
    assert [result["label"] for result in results] == [0, 1, 2]

    assert len(command("cluster", "shop", 4).splitlines()) == 5
    clusters = command("cluster", "shop", 4, "--field", "group", "--json")
    assert [cluster["size"] for cluster in clusters] == [shop.count({"group": n}) for n in range(4)]

    assert command("neighbors", "shop", tmp_path / "near.csv", "-k", 2, "--json") == {"items": 601}
    assert '"copy","1","7","0.0"' in (tmp_path / "near.csv").read_text().splitlines()

    command("fit", "shop", "--family", "ivfpq", "nlist=8", "m=4", "bits=4")
    hits = command("search", "shop", "--id", 7, "--nprobe", 2, "--candidates", 20, "--json")["hits"]
    assert hits[0]["id"] == "copy"


@pytest.mark.parametrize("db", ["folder"], indirect=True)
def test_map_draws_a_picture_in_any_colours(db, tmp_path):
    db["shop"].update(range(600), [{"weight": i / 7} for i in range(600)])
    for number, flags in enumerate([["--clusters", 3], ["--color", "weight"], ["--color", "title"], []]):
        assert "Drew 600 of 600 items" in command("map", "shop", tmp_path / f"{number}.png", *flags)
    assert len({path.read_bytes() for path in tmp_path.glob("*.png")}) == 4
