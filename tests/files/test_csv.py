"""CSV as spreadsheets and people save it: read right, or refused with the cause."""

import json

import pytest

from tests.support import Refused

CLEAN = """sku,title,price,stock,sale,added,zip,vector
007,"Boot, red",1299.5,3,true,2027-01-31,01234,"[1.5, 2]"
8,Café clog,20,,false,2026-12-01,99999,"[3, 4]"
"""
ITEMS = {
    "007": (
        [1.5, 2],
        {"title": "Boot, red", "price": 1299.5, "stock": 3, "sale": True, "added": "2027-01-31", "zip": "01234"},
    ),
    "8": ([3, 4], {"title": "Café clog", "price": 20, "sale": False, "added": "2026-12-01", "zip": "99999"}),
}
GERMAN = """sku;title;price;stock;sale;added;zip;vector;;
007;Boot, red;1.299,50 €;3;TRUE;31.01.2027;01234;1,5 2;;
8;Café clog;20 €;#N/A;FALSE;01.12.2026;99999;3 4;;
;;;;;;;;;
"""
HEADER, _, ROWS = CLEAN.partition("\n")
SAME = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "German": GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "bars": GERMAN.replace(";", "|"),
    "title": 'Catalogue of "spring, 2027,,,\nexported by the shop\n\n' + CLEAN,
    "empty rows": f"\n{HEADER}\n,,,,,,,\n \n{ROWS}\n\n",
    "two files joined": CLEAN + CLEAN,
    "spaces": CLEAN.replace(HEADER, HEADER.replace(",", " , ")).replace("007,", "007 , "),
    "capitals": CLEAN.replace("sku", "SKU").replace("vector", "Vector"),
    "American": CLEAN.replace("1299.5", '"$1,299.50"')
    .replace("2027-01-31", "1/31/2027")
    .replace("2026-12-01", "12/1/26"),
    "named months": CLEAN.replace("2027-01-31", "31-Jan-27").replace("2026-12-01", '"December 1, 2026"'),
    "forced text": CLEAN.replace("007", '="007"').replace("true", "Yes").replace("false", "no"),
    "numpy": CLEAN.replace("[1.5, 2]", "[1.5e+00\n 2.]").replace('"[3, 4]"', "AABAQAAAgEA="),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_items(imported, form):
    assert json.dumps(imported("shop.csv", SAME[form])) == json.dumps(ITEMS).replace("2]", "2.0]").replace(
        "[3, 4]", "[3.0, 4.0]"
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(imported, encoding):
    with pytest.raises(Refused, match="--encoding"):
        imported("shop.txt", GERMAN.replace(";", "\t").encode(encoding), "--id", "sku")
    assert imported("shop.txt", None, "--id", "sku", "--encoding", encoding) == ITEMS


def column(name, *cells, separator=";"):
    rows = [("id", "vector", name), *((str(i), "1 2", f'"{cell}"') for i, cell in enumerate(cells))]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "cells", "flags", "values"),
    [
        ("n", ["12", "012"], [], ["12", "012"]),
        ("n", ["1", "2", "3", "4", "5", "06"], [], ["1", "2", "3", "4", "5", "06"]),
        ("EAN", ["4006381333931"], [], ["4006381333931"]),
        ("n", ["9007199254740993"], [], [9007199254740993]),
        ("n", ["12345678901234567890"], [], ["12345678901234567890"]),
        ("n", ["12E3", "1e5"], [], ["12E3", "1e5"]),
        ("n", ["1.5e-3", "-.5", "(2)", "\u22123", "+4"], [], [0.0015, -0.5, -2, -3, 4]),
        ("n", ["+4915112345678"], [], ["+4915112345678"]),
        ("n", ["1\xa0234,5", "0,125"], [], [1234.5, 0.125]),
        ("n", ["1,234", "2"], ["--decimal", "comma"], [1.234, 2]),
        ("n", ["1,234", "2"], ["--decimal", "point"], [1234, 2]),
        ("size", ["38", "XL"], [], ["38", "XL"]),
        ("country", ["NA", "DE"], [], ["NA", "DE"]),
        ("n", ["1.2.10", "1.3.11"], [], ["1.2.10", "1.3.11"]),
        ("d", ["01/02/2027"], ["--dates", "dmy"], ["2027-02-01"]),
        (
            "d",
            ["1/13/2027 1:05 PM", "2027-01-02 00:30:00+0100"],
            [],
            ["2027-01-13T13:05:00", "2027-01-02T00:30:00+01:00"],
        ),
        ("tags", ['[""a"", 1]', '{""b"": null}'], [], [["a", 1], {"b": None}]),
        ("country", ["NO", "NA", "NO"], [], ["NO", "NA", "NO"]),
        ("n", ["'007", "'90s"], [], ["007", "'90s"]),
        ("n", ["5-", "\uff11\uff12", "1.25e3", "€5", "5 EUR"], [], [-5, 12, 1250.0, 5, 5]),
        ("n", ["5²"], [], ["5²"]),
        ("productCode", ["12"], [], ["12"]),
        ("n", ["1", "2"], ["--type", "N=text"], ["1", "2"]),
        ("zip", ["10115"], ["--type", "zip=number"], [10115]),
    ],
)
def test_a_column_has_one_type(imported, name, cells, flags, values):
    items = imported("shop.csv", column(name, *cells), *flags)
    assert json.dumps([metadata[name] for _, metadata in items.values()]) == json.dumps(values)


def test_the_type_is_decided_by_the_whole_file(imported):
    items = imported("shop.csv", column("n", *["5"] * 9000, "05"))
    assert {metadata["n"] for _, metadata in items.values()} == {"5", "05"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (column("n", "2", "1.234"), "line 3: '1.234' in 'n' could be 1.234 or 1234: pass --decimal"),
        (column("d", "01/02/2027"), "line 2: .* could be 2027-02-01 or 2027-01-02: pass --dates"),
        (column("d", "13/02/2027", "02/13/2027"), "line 3: '02/13/2027' in 'd' is no date"),
        (column("price", *"12345", "12.5O"), "line 7: '12.5O' in 'price' is no number"),
        (column("price", "1.5", "2,5"), "line 3: '2,5' in 'price' is no number"),
        (column("price", "$1", "2 €"), r"mixes \$ and €"),
        (column("Sizes", "38,40", "36", separator=","), "could be a number or a list"),
        (column("n", "101,102", "103,104,105", separator=","), "could be a number or a list"),
        (column("n", "1.299 €", "15 €", separator=","), "could be 1.299 or 1299"),
        (column("n", "10.11.12"), "pass --dates"),
        (column("price", "19.99", "#DIV/0!"), "line 3: .* a spreadsheet's error"),
        (column("price", "19.99", "0123", "5"), "'0123' in 'price' is no number"),
        (column("item", "4E+12"), "cut short"),
        ('id\tvector\tt\n1\t1 2\t"Best\n2\t1 2\tTV 55"\n', "line 2: .* one cell of several rows"),
        (column("ean", "4.00638E+12"), "line 2: .* a spreadsheet has cut short"),
        ("id;vector;a;b\n1;1 2;1.5;2,5\n", "'a' has decimal points and 'b' has decimal commas"),
        (CLEAN.replace('"Boot, red"', "Boot, red"), "line 2: it has 9 cells, and the header has 8"),
        (CLEAN.replace("20,,", "20,"), "line 3: it has 7 cells"),
        (CLEAN.replace("Café clog", '"Café" clog'), "line 3: a quotation mark"),
        (CLEAN[:-3], "line 3: a quotation mark"),
        (CLEAN.replace("zip", "price"), "column 'price' twice"),
        (CLEAN.replace("vector", "v"), "--text, --image or --vector. The columns are 'sku', 'title'"),
        ("1,2\n3,4\n", "The columns are '1', '2'"),
        ("", "holds no items"),
        (HEADER, "holds no items"),
    ],
)
def test_what_is_in_doubt_is_refused_before_anything_is_written(imported, store, content, cause):
    with pytest.raises(Refused, match=f"shop.csv: .*{cause}"):
        imported("shop.csv", content)
    assert not [*store.glob("shop-*")]


def test_a_vector_may_have_a_column_for_each_dimension(imported):
    assert imported("a.csv", "id,d_10,d_2,n\nx,-1e-3,0.5,7\n", "--vector", "d_*") == {
        "x": ([0.5, pytest.approx(-0.001)], {"n": 7})
    }
