import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lshknn.files import arrays, source
from tests.support import Refused, command

ROWS = [{"id": "a", "vector": [1, 2.5], "n": 0.1}, {"id": 7, "vector": [3, 4], "metadata": {"big": 2**70}}]
NUMBERED = {"0": ([1, 2], {}), "1": ([3, 4], {})}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.JSON", "\ufeff" + json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"count": 2, "tags": [1], "items": ROWS})),
    ],
)
def test_json_keeps_its_types(imported, name, content):
    assert imported(name, content) == {"a": ([1, 2.5], {"n": 0.1}), "7": ([3, 4], {"big": 2**70})}


@pytest.mark.parametrize(
    "document",
    [
        [[1, 2], [3, 4]],
        {"list_of_embeddings": [[1, 2], [3, 4]]},
        {
            "object": "list",
            "data": [
                {"object": "embedding", "index": i, "embedding": v} for i, v in ((1, [3, 4]), (0, "AACAPwAAAEA="))
            ],
        },
    ],
)
def test_bare_vectors_are_numbered(imported, document):
    assert imported("a.json", json.dumps(document)) == NUMBERED


@pytest.mark.parametrize(
    "array", [np.array([[1, 2], [3, 4]], kind, order=order) for kind in ("u1", ">f8", "f2") for order in "CF"]
)
def test_any_array_of_numbers_is_read(imported, array, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 8)
    np.save("a.npy", array)
    assert imported("a.npy") == NUMBERED


def test_parquet_values_become_json(imported):
    columns = {
        "SKU": ["007", "8"],
        "embedding": [[1.0, 2.0], [3.0, 4.0]],
        "price": pa.array([19.99, float("nan")], pa.float32()),
        "cost": [Decimal("1.50"), None],
        "added": [date(2027, 1, 2), None],
        "seen": pa.array([datetime(2027, 1, 2, 3, tzinfo=UTC), None], pa.timestamp("ns", "UTC")),
        "specs": [{"sizes": [1, 2]}, None],
        "brand": pa.array(["acme", "acme"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    first = {"price": 19.99, "cost": 1.5, "added": "2027-01-02", "seen": "2027-01-02T03:00:00+00:00"}
    assert imported("a.parquet") == {
        "007": ([1, 2], {**first, "specs": {"sizes": [1, 2]}, "brand": "acme"}),
        "8": ([3, 4], {"brand": "acme"}),
    }


@pytest.mark.parametrize("bad", [[3.0], None, [3.0, None], [3.0, float("nan")]])
def test_a_bad_vector_in_parquet_is_named_by_its_row(imported, bad):
    pq.write_table(pa.table({"vector": [[1.0, 2.0], [1.0, 2.0], bad]}), "a.parquet")
    with pytest.raises(Refused, match=r"a.parquet: row 2: .* The 2 rows imported before it stay"):
        imported("a.parquet")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"vector": [1]}\n\n{"vector": [1}', "line 3: it is not JSON"),
        ("a.jsonl", '{"id": 1, "vector": [1]}\n{"vector": [1]}', "line 2: it has no 'id'"),
        ("a.jsonl", '{"id": 1.5, "vector": [1]}', "line 1: an id is a string or an integer"),
        ("a.jsonl", '{"vector": [1], "n": Infinity}', "line 1: .*'n' is inf"),
        ("a.jsonl", "[1, 2, 3]\n[1, 2]\n[1, 3]", "line 1: .* has 3 dimensions"),
        ("a.json", '[{"vector": [1], "n": ' + "9" * 5000 + "}]", "entry 1: .*too large a number"),
        ("a.json", '[{"vector": [1], "n": ' + "[" * 900 + "]" * 900 + "}]", "entry 1: .*nested"),
        ("a.json", '{"columns": ["a", "b"], "data": [[1, 2]]}', "orient='records'"),
        ("a.txt", "sku\ttext\n007\tBoot\n", "looks like a table"),
        ("a.csv", 'vector\n"1,2, 3,4"', "line 2: .* no list of numbers"),
        ("a.jsonl", "[1, 2]\n[1]", "line 2: .* has 1 dimensions"),
        ("a.json", "[[1], [2], [3", "not JSON after entry 2"),
        ("a.json", '{"vector": [1]}\n{"vector": [2]}', "--format jsonl"),
        ("a.json", '{"ids": [1], "vectors": [[1]]}', "it has .'ids', 'vectors'"),
        ("a.json", "[1, 2]", "entry 1: expected an object, a vector or a text"),
        ("a.json", "[]", "holds no items"),
        ("a.csv", "id,vector\na,[1. 2. ... 9.]", "line 2: .* its middle left out"),
        ("a.csv", "id,vector,n\na,1 2,5\n,,5", "line 3: it has no 'id'"),
        ("a.npy", "id,vector", "no .npy file"),
        ("a.parquet", "id,vector", "no Parquet file"),
        ("a.xlsx", "PK", "saves as CSV"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_place(imported, name, content, cause):
    with pytest.raises(Refused, match=f"{name}: .*{cause}"):
        imported(name, content)


def test_what_pandas_writes_is_read(imported):
    pq.write_table(pa.table({"vector": [[1, 2]], "__index_level_0__": ["007"]}), "a.parquet")
    imported("a.parquet")
    imported("a.csv", 'id,vector\nx,"[np.float32(1.0), np.float32(2.0)]"')
    items = imported(
        "a.jsonl", '{"id": 8.0, "vector": [1, 2], "n": NaN, "_created": "mine", "m": 1, "metadata": {"m": 2}}'
    )
    assert items == {
        "007": ([1, 2], {}),
        "x": ([1, 2], {}),
        "8": ([1, 2], {"_created": "mine", "m": 1, "metadata": {"m": 2}}),
    }


def test_a_pickle_in_an_array_is_never_loaded(imported):
    np.save("a.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(Refused, match="of numbers"):
        imported("a.npy")


def test_bad_rows_can_be_skipped_and_a_mended_file_imported_again(imported, store, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 4)
    lines = [f"[{i}, 1]" for i in range(10)]
    assert len(imported("a.jsonl", "\n".join(lines).replace("[5, 1]", "[5]"), "--skip-bad-rows")) == 9
    assert "Skipped line 6" in command("import", "a.jsonl", "shop", "--skip-bad-rows")
    assert imported("a.jsonl", "\n".join(lines)) == {str(i): ([i, 1], {}) for i in range(10)}


@pytest.mark.parametrize(
    ("name", "content", "faults"),
    [
        ("a.jsonl", '{"vector": [1\n[1, 2]\n7\n[3, 4]', ["line 1: it is not JSON", "line 3: expected an object"]),
        ("a.csv", "vector,n\n1 2,x,y\n1 2,\n5 6\n3 4,", ["line 2: it has 3 cells", "line 4: it has 1 cells"]),
    ],
)
def test_malformed_lines_can_be_skipped_and_keep_their_row_numbers(imported, name, content, faults):
    assert imported(name, content, "--skip-bad-rows") == {"1": ([1, 2], {}), "3": ([3, 4], {})}
    output = command("import", name, "shop", "--skip-bad-rows")
    assert all(f"Skipped {fault}" in output for fault in faults) and "Imported 2 of 4 rows" in output


def test_the_row_numbers_of_a_second_file_do_not_replace_those_of_the_first(imported):
    imported("a.jsonl", "[1, 2]\n[3, 4]")
    with pytest.raises(Refused, match="--id-prefix"):
        imported("b.jsonl", "[5, 6]\n{}", "--skip-bad-rows")
    Path("b.jsonl").write_text("[5, 6]")
    assert imported("b.jsonl", None, "--id-prefix", "b") == {**NUMBERED, "b0": ([5, 6], {})}
    assert imported("b.jsonl", None, "--replace")["0"] == ([5, 6], {})


def test_a_merge_keeps_other_fields_and_other_settings_are_refused(imported):
    imported("a.csv", "id,vector,price\na,1 2,5")
    assert imported("a.csv", "id,vector,title\na,1 2,boot", "--merge") == {"a": ([1, 2], {"price": 5, "title": "boot"})}
    with pytest.raises(Refused, match="with metric 'l2' and not 'dot'"):
        command("import", "a.csv", "shop", "--metric", "dot")
