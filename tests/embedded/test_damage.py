"""Files that are cut short or altered: what is derived is rebuilt, and the rest is reported, refused and mendable."""

import contextlib
import json
import random
import shutil
import sqlite3

import numpy as np
import pytest
from click.testing import CliRunner

import lshknn
from lshknn.cli import main
from lshknn.engines.embedded import checkpoint
from tests.support import Refused, baskets, clustered, command

VECTORS = clustered(1200)
IDS = [f"sku-{i:04}" for i in range(1200)]
METADATA = [{"title": f"boot number{i:04}x", "price": i} for i in range(1200)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with lshknn.connect(path := tmp_path_factory.mktemp("original"), maintenance=False) as db:
        shop = db.create("shop", dim=24, metric="l2")
        shop.upsert(IDS[:1000], VECTORS[:1000], METADATA[:1000])
        shop.fit()
        shop.upsert(IDS[1000:], VECTORS[1000:], METADATA[1000:])  # these are not in the checkpoint
        shop.delete([IDS[3], IDS[1100]])
        db.alias("live", "shop")
    return path


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


@contextlib.contextmanager
def opened(store, **options):
    with lshknn.connect(store, maintenance=False, **options) as db:
        yield db["shop"]


def file(store, pattern):
    (path,) = store.rglob(pattern)
    return path


def alter(path, old, new=None, which=slice(None)):
    """In place, as a failing disk would. By default, into bytes that are no numbers and no text."""
    data = path.read_bytes()
    places = [i for i in range(len(data)) if data.startswith(old, i)][which]
    assert places
    with path.open("r+b") as opened_file:
        for place in places:
            opened_file.seek(place)
            opened_file.write(new or b"\xff" * len(old))


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def damage(store, *flags):
    result = CliRunner().invoke(main, ["check", str(store), "--json", *flags], catch_exceptions=False)
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)["damage"]
    assert result.exit_code == bool(found)
    return [(finding["collection"], finding["file"].rpartition("/")[2], finding["ids"]) for finding in found]


def uses(shop):
    query = VECTORS[5]
    return [
        lambda: [list(shop.search(query, 3, include=[])) for _ in range(3)],
        lambda: [list(shop.search(query, 3)) for _ in range(3)],
        lambda: list(shop.search(id=IDS[5], k=1200, exact=True)),
        lambda: list(shop.search(query, 3, where={"price": {"$lt": 9}})),
        lambda: shop.search_batch(VECTORS[::40], 2).ids.tolist(),
        lambda: [(i.id, i.vector.tobytes(), i.metadata, i.created, i.updated) for i in shop.scan()],
    ]


def answers(store, **options):
    with opened(store, **options) as shop:
        return [use() for use in uses(shop)]


def assert_no_backup(store, cause):
    with pytest.raises(Refused, match=cause):
        command("backup", store.parent / "backup", "--store", store)
    assert [path.name for path in store.parent.iterdir()] == ["store"]


@pytest.mark.parametrize("name", ["checkpoint-*", "signal", "lease.sqlite"])
@pytest.mark.parametrize(
    "spoil",
    [None, lambda data: data[:20], lambda data: random.Random(0).randbytes(len(data))],
    ids=["gone", "cut", "noise"],
)
def test_derived_files_are_rebuilt(original, store, name, spoil):
    path = file(store, name)
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    assert not damage(store)
    assert answers(store, read_only=True) == answers(store) == answers(original)
    assert command("check", store, "--json")["notes"] == []
    with opened(store) as shop, opened(store) as other:
        other.search(VECTORS[0])
        shop.fit()
        shop.delete(IDS[0])
        assert IDS[0] not in other.search(VECTORS[0]).ids
    assert file(store, name)


def test_a_checkpoint_whose_array_claims_to_be_shorter_is_not_used(original, store):
    alter(file(store, "checkpoint-*"), b"(9000,)", b"(1000,)")  # the text of the ids
    assert len(command("check", store, "--json")["notes"]) == 1
    assert answers(store) == answers(original)


def test_a_rebuilt_checkpoint_is_not_saved_again_by_the_next_write(tmp_path, shop, folder, monkeypatch):
    for name in ("checkpoint-*", "signal"):
        file(folder, name).unlink()
    saved, save = [], checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda *arguments: saved.append(save(*arguments)))
    with opened(tmp_path) as reopened:
        reopened.delete(0)
    assert len(saved) == 1


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_altered_vectors_are_named_refused_and_mended(store, has_checkpoint):
    for i in (7, 1150):
        alter(file(store, "vectors-0"), VECTORS[i, 2:4].tobytes())
    if not has_checkpoint:
        file(store, "checkpoint-*").unlink()
    assert damage(store) == [("shop", "vectors-0", [IDS[7], IDS[1150]])]
    assert_no_backup(store, "sku-0007")
    with opened(store) as shop, opened(store, read_only=True) as reader:
        for use in (*uses(shop), shop.fit, lambda: shop.get(IDS[7]), lambda: shop.range_search(VECTORS[:1], 1)):
            with pytest.raises(lshknn.Unavailable, match=r"'shop'.*vectors-0 is damaged.*'sku-0007'"):
                use()
        assert np.array_equal(shop.get(IDS[8])[0].vector, VECTORS[8])
        shop.delete(IDS[100:900])  # enough for a compaction
        assert damage(store) == [("shop", "vectors-0", [IDS[7], IDS[1150]])]
        assert has_checkpoint or not list(store.rglob("checkpoint-*"))
        shop.upsert(IDS[7], VECTORS[7], merge=True)
        with pytest.raises(lshknn.Unavailable, match=r"items 'sku-1150'\."):
            reader.search(VECTORS[7])
        shop.delete(IDS[1150])
        assert reader.search(VECTORS[7], 1) == [lshknn.Hit(IDS[7], 0.0, METADATA[7])]
    assert not damage(store)


def test_a_vector_file_that_is_cut_short_loses_only_the_items_past_the_cut(original, store):
    path = file(store, "vectors-0")
    path.write_bytes(path.read_bytes()[: 64 + 96 * 1197 + 50])
    assert damage(store) == [("shop", "vectors-0", IDS[1197:])]
    with opened(store) as shop:
        shop.upsert(IDS[1197:], VECTORS[1197:], METADATA[1197:])
    assert answers(store)[:-1] == answers(original)[:-1]
    assert command("check", store, "--json")["notes"] == []


@pytest.mark.parametrize("part", [b"lshknn vectors", VECTORS[3].tobytes()], ids=["header", "deleted item"])
def test_damage_in_no_live_vector_is_harmless_and_passes(original, store, part):
    alter(file(store, "vectors-0"), part)
    assert len(command("check", store, "--json")["notes"]) == 1
    assert answers(store) == answers(original)
    with opened(store) as shop:
        shop.delete(IDS[0])
    assert command("check", store, "--json")["notes"] == []


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_an_altered_set_leaves_its_neighbours_sound(tmp_path, metric):
    sets = baskets(50)
    with lshknn.connect(tmp_path) as db:
        db.create("shop", dim=200, metric=metric).upsert(range(50), sets)
        db["shop"].delete(2)
    end = 8 * 10 if metric == "hamming" else sum(len(members) + 1 for members in sets[:10])  # of item 9, in words
    with file(tmp_path, "vectors-0").open("r+b") as vectors:
        vectors.seek(64 + 4 * (end - 1))
        vectors.write(b"\x01\x02")
    assert damage(tmp_path) == [("shop", "vectors-0", ["9"])]
    with opened(tmp_path) as shop:
        assert shop.get(10)[0].vector.tolist() == sets[10]
        shop.upsert(9, sets[9])
        assert [item.vector.tolist() for item in shop.get(range(50))] == sets[:2] + sets[3:]
        assert shop.search(sets[9], 1).ids == ["9"]


@pytest.mark.parametrize("work", ["compaction", "fit", "check --mend"])
def test_vectors_altered_under_a_running_process_are_not_laundered(store, work):
    with opened(store) as shop, opened(store) as other:
        other.search(VECTORS[7])
        files = sorted(path.name for path in store.rglob("*-[0-9]*") if path.is_file())
        alter(file(store, "vectors-0"), VECTORS[7].tobytes(), VECTORS[8].tobytes())
        if work == "fit":
            with pytest.raises(lshknn.Unavailable, match="sku-0007"):
                shop.fit()
        else:
            shop.delete(IDS[100:900]) if work == "compaction" else damage(store, "--mend")
        assert sorted(path.name for path in store.rglob("*-[0-9]*") if path.is_file()) == files
        with pytest.raises(lshknn.Unavailable, match="sku-0007"):
            other.search(VECTORS[7])
        alter(file(store, "vectors-0"), VECTORS[8].tobytes(), VECTORS[7].tobytes(), which=slice(1))
        assert not damage(store, "--mend")
        assert other.search(VECTORS[7], 1).ids == [IDS[7]]


@pytest.mark.parametrize(
    ("old", "new"), [(b'number0005x","price":5', b'number0005x","price":6'), (b'0005x","price', b'0005x","prize')]
)
def test_altered_metadata_is_named_refused_and_mended(original, store, old, new):
    alter(file(store, "ledger.sqlite"), old, new)
    assert damage(store) == [("shop", "ledger.sqlite", [IDS[5]])]
    assert_no_backup(store, r"store/shop-\w+/ledger.sqlite is damaged.*sku-0005")
    with opened(store) as shop:
        for _ in range(3):
            shop.search(VECTORS[900], 3)  # so that the shortcut is set up
        for use in (
            lambda: shop.search(VECTORS[5], 3),
            lambda: shop.get(IDS[5]),
            lambda: shop.count(where={"price": 5}),
            lambda: shop.update(IDS[5], {"new": 1}),
        ):
            with pytest.raises(lshknn.Unavailable, match=r"ledger.sqlite is damaged.*'sku-0005'"):
                use()
        shop.upsert(IDS[5], VECTORS[5], METADATA[5])
    assert answers(store)[:-1] == answers(original)[:-1]
    assert not damage(store)


def test_an_altered_time_is_named_refused_and_mended(store):
    execute(file(store, "ledger.sqlite"), "UPDATE items SET created = 5 WHERE id = 'sku-0005'")
    assert damage(store) == [("shop", "ledger.sqlite", [IDS[5]])]
    with opened(store) as shop:
        for use in (lambda: shop.get(IDS[5]), lambda: shop.count(where={"_created": {"$lt": "2000-01-01"}})):
            with pytest.raises(lshknn.Unavailable, match="sku-0005"):
                use()
        shop.upsert(IDS[5], VECTORS[5])
        assert shop.get(IDS[5])[0].created.year > 2000


@pytest.mark.parametrize("copy", [0, 1], ids=["one copy", "the other"])
@pytest.mark.parametrize("new", [b"sku-1151", None])
def test_an_altered_id_is_mended_from_its_other_copy(original, store, copy, new):
    execute(ledger := file(store, "ledger.sqlite"), "VACUUM")  # so that no stale copies lie about
    alter(ledger, b"sku-1150", new, which=slice(copy, copy + 1))
    assert [finding[:2] for finding in damage(store)] == [("shop", "ledger.sqlite")]
    assert not damage(store, "--mend")
    assert answers(store) == answers(original)


def test_an_id_altered_in_both_copies_is_never_served_and_can_be_deleted(store):
    alter(file(store, "ledger.sqlite"), b"sku-1199", b"sku-119x")
    with opened(store) as shop:
        for use in (lambda: shop.search(VECTORS[1199]), lambda: shop.get("sku-119x")):
            with pytest.raises(lshknn.Unavailable, match="sku-119x"):
                use()
        shop.delete("sku-119x")
        assert shop.search(VECTORS[0], 1).ids == [IDS[0]]
    assert not damage(store)


def test_an_altered_index_of_words_is_found_and_rebuilt(store):
    execute(file(store, "ledger.sqlite"), "DELETE FROM words_data WHERE id = (SELECT max(id) FROM words_data)")
    assert damage(store) == [("shop", "ledger.sqlite", [])]
    assert not damage(store, "--mend")
    with opened(store) as shop:
        assert IDS[1150] in shop.search(VECTORS[0], 3, keywords="number1150x").ids


@pytest.mark.parametrize("blob", ["hasher", "calibration"])
def test_an_altered_model_is_refused_until_the_next_fit(store, blob):
    change = "CAST(replace(value, '3', '4') AS BLOB)"
    execute(file(store, "ledger.sqlite"), f"UPDATE blobs SET value = {change} WHERE name = '{blob}'")
    assert damage(store) == [("shop", "ledger.sqlite", [])]
    assert_no_backup(store, "model")
    with lshknn.connect(store) as db:
        db["shop"].delete(IDS[0])  # a fit is now due, and must not hide the damage
    with opened(store) as shop:
        with pytest.raises(lshknn.Unavailable, match=r"model has been altered. Fit"):
            shop.search(VECTORS[1])
        shop.fit()
        assert shop.search(VECTORS[1], 1).ids == [IDS[1]]
    assert not damage(store)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE deaths SET serial = 4 WHERE serial = 3",
        "DELETE FROM deaths WHERE serial = 1100",
        "UPDATE items SET serial = 5000 WHERE serial = 1150",
        "UPDATE state SET value = zeroblob(length(value))",
        "UPDATE blobs SET value = CAST(replace(value, 'l2', 'dot') AS BLOB) WHERE name = 'settings'",
    ],
)
def test_a_ledger_whose_structure_is_altered_is_refused(store, statement):
    execute(file(store, "ledger.sqlite"), statement)
    assert damage(store) == [("shop", "ledger.sqlite", [])]
    with pytest.raises(lshknn.Unavailable, match=r"'shop'.*ledger.sqlite is damaged.*Restore"):
        answers(store)


@pytest.mark.parametrize("name", ["catalogue.sqlite", "ledger.sqlite", "vectors-0"])
@pytest.mark.parametrize("share", [None, 0, 0.5], ids=["gone", "empty", "half"])
def test_a_lost_file_is_named_and_works_again_once_it_is_put_back(original, store, name, share):
    whole = (path := file(store, name)).read_bytes()
    path.unlink() if share is None else path.write_bytes(whole[: int(share * len(whole))])
    assert [finding[1] for finding in damage(store)] == [name]
    with pytest.raises(lshknn.Unavailable, match=f"{name} is damaged"):
        answers(store)
    path.write_bytes(whole)
    assert answers(store) == answers(original)


def test_a_damaged_collection_hinders_no_other_and_can_be_dropped(store):
    shutil.rmtree(file(store, "shop-*"))
    with lshknn.connect(store) as db:
        db.create("other", dim=2).upsert("a", [1, 2])
        assert damage(store) == [("shop", "ledger.sqlite", [])]
        db.alias("live", "other")
        db.drop("shop")
    assert not damage(store)


def test_an_altered_catalogue_is_refused_and_rebuilt(original, store):
    alter(store / "catalogue.sqlite", b'"live"', b'"love"')
    with pytest.raises(lshknn.Unavailable, match=r"catalogue.sqlite is damaged.*--mend"):
        lshknn.connect(store)
    assert "aliases are lost" in command("check", store, "--mend")
    assert answers(store) == answers(original)


def test_commits_that_a_damaged_log_has_lost_are_reported(store, tmp_path):
    with opened(store) as shop:
        shop.upsert("late", VECTORS[0])
        crashed = shutil.copytree(store, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    alter(file(crashed, "*-wal"), b"late", b"lame")
    with pytest.raises(lshknn.Unavailable, match="lost the last 1 commits"):
        answers(crashed)
    assert not damage(crashed, "--mend")
    assert len(answers(crashed)[-1]) == 1198


def test_no_flipped_bit_is_served_or_escapes_the_check(original, tmp_path):
    rng, expected, noticed = random.Random(0), answers(original), 0
    for trial in range(60):
        store = shutil.copytree(original, tmp_path / "store")
        path = file(store, rng.choice(["ledger.sqlite"] * 4 + ["vectors-0", "checkpoint-*"]))
        data = bytearray(path.read_bytes())
        data[place := rng.choice(np.flatnonzero(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        found = damage(store)
        try:
            assert answers(store) == expected, (trial, path.name, place)
        except lshknn.Unavailable:
            assert found, (trial, path.name, place)
            noticed += 1
        shutil.rmtree(store)
    assert noticed > 10
