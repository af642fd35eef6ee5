import multiprocessing

import pytest

import lshknn
from tests.support import clustered


def test_collections_are_created_listed_and_dropped(db):
    db.create("b", dim=3)
    db.create("A-1.x_y", dim=4, metric="dot", recall=0.9)
    assert db.names() == ["A-1.x_y", "b"]
    assert db["b"].info() == lshknn.Info("b", 3, "cosine", 0.98, 0, None)
    assert db["A-1.x_y"].info() == lshknn.Info("A-1.x_y", 4, "dot", 0.9, 0, None)
    db.drop("b")
    assert "b" not in db
    for use in (lambda: db["b"], lambda: db.drop("b")):
        with pytest.raises(lshknn.NotFound, match="'b'"):
            use()


def test_exist_ok_accepts_only_the_same_settings(db):
    db.create("shop", dim=2).upsert("a", [1, 2])
    with pytest.raises(lshknn.Conflict, match="already exists"):
        db.create("shop", dim=2)
    with pytest.raises(lshknn.Conflict, match="dim=2"):
        db.create("shop", dim=3, exist_ok=True)
    assert db.create("shop", dim=2, exist_ok=True).count() == 1


def test_a_handle_follows_its_name_through_a_drop_by_another_connection(db, store, create):
    vectors = clustered(600)
    shop = create(vectors, family="cells")
    assert shop.search(vectors[0], 1).ids == shop.search(vectors[0], 1).ids == ["0"]
    with lshknn.connect(store) as other:
        other.drop(shop.name)
        with pytest.raises(lshknn.NotFound):
            shop.search(vectors[0], 1)
        other.create(shop.name, dim=24).upsert("new", vectors[1])
    assert shop.search(vectors[0], 1).ids == ["new"]


@pytest.mark.parametrize("name", ["", "../up", "a/b", "_hidden", "a b", "é", "a\n", "x" * 101, 7, None])
def test_a_bad_name_is_refused(db, name):
    with pytest.raises(lshknn.InvalidInput, match="not a collection name"):
        db.create(name, dim=2)


@pytest.mark.parametrize(
    ("field", "value"), [("dim", 0), ("dim", 10**6), ("metric", "l1"), ("recall", 0), ("recall", 95)]
)
def test_bad_settings_are_refused_by_name(db, field, value):
    with pytest.raises(lshknn.InvalidInput, match=field):
        db.create("shop", **{"dim": 2, field: value})
    assert db.names() == []


def test_a_read_only_connection_reads_and_cannot_write(store, create):
    name = create([[1, 2], [3, 4]]).name
    with lshknn.connect(store, read_only=True) as db:
        shop = db[name]
        for write in (lambda: shop.upsert(9, [0, 0]), lambda: shop.delete(0), shop.fit, lambda: db.drop(name)):
            with pytest.raises(lshknn.Unauthorized, match="read-only"):
                write()
        assert shop.search([0, 0]).ids == ["0", "1"]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_children_can_share_a_handle(create):
    vectors = clustered(600)
    shop = create(vectors, family="cells")

    def search(numbers):
        assert [shop.search(vectors[n], 1).ids[0] for n in numbers] == [*map(str, numbers)]

    children = [multiprocessing.get_context("fork").Process(target=search, args=[range(i, 600, 3)]) for i in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


def test_a_closed_connection_says_so(store, create):
    vectors = clustered(600)
    with lshknn.connect(store) as db:
        shop = db[create(vectors, family="cells").name]
        shop.search(vectors[0])
    with pytest.raises(lshknn.Unavailable, match="closed"):
        shop.search(vectors[0])
