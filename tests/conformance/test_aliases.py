import threading

import pytest

import lshknn


@pytest.fixture
def shops(db):
    """Two versions of a catalogue, with different embeddings."""
    for name, dim in (("old", 2), ("new", 3)):
        db.create(name, dim).upsert(["a", "b"], [[1] * dim, range(1, dim + 1)], [{"in": name}] * 2)
    db.alias("live", "old")


@pytest.mark.usefixtures("shops")
def test_open_handles_of_every_connection_follow_a_switch_and_a_rollback(db, store):
    db.create("twin", 2).upsert("z", [1, 1], {"in": "twin"})
    with lshknn.connect(store, read_only=True) as other:
        handles = db["live"], other["live"]
        for name in ("old", "twin", "old"):
            db.alias("live", name)
            for shop in handles * 3:  # repeated searches take a shorter path
                assert shop.search([1, 1], 1, where={"in": {"$exists": True}})[0].metadata == {"in": name}
                assert shop.info().name == name
        db.alias("live", "new")
        handles[0].upsert("c", [3, 2, 1])
        assert (other["new"].count(), other["old"].count()) == (3, 2)
        assert handles[1].search(like=[{"id": "a", "collection": "live"}]).ids == ["b", "c"]
        db.alias("live", None)
        with pytest.raises(lshknn.NotFound):
            handles[1].count()


@pytest.mark.usefixtures("shops")
def test_no_search_fails_or_mixes_collections_during_switches(db):
    live, seen, ended = db["live"], [], threading.Event()

    def search():
        while not ended.is_set():
            try:
                seen.append(tuple(hits[0].metadata["in"] for hits in live.search_many([{"id": "a"}, {"like": "b"}])))
            except lshknn.Error as error:
                seen.append(error)

    (thread := threading.Thread(target=search)).start()
    for name in ("new", "old", "new"):
        db.alias("live", name)
        ended.wait(0.2)
    ended.set()
    thread.join()
    assert set(seen) == {("old", "old"), ("new", "new")}


@pytest.mark.usefixtures("shops")
def test_aliases_and_collections_share_names_and_what_is_live_cannot_be_dropped(db):
    db.alias("previous", "live")
    assert db.aliases() == {"live": "old", "previous": "old"}
    assert db.names() == ["new", "old"]
    assert "live" in db
    assert db.create("live", 2, exist_ok=True).count() == 2
    for call, error, cause in [
        (lambda: db.drop("old"), lshknn.Conflict, "alias 'live', 'previous'"),
        (lambda: db.drop("live"), lshknn.Conflict, "is an alias of 'old'"),
        (lambda: db.create("live", 2), lshknn.Conflict, "an alias named"),
        (lambda: db.alias("new", "old"), lshknn.Conflict, "name of a collection"),
        (lambda: db.alias("live", "newer"), lshknn.NotFound, "'newer'"),
        (lambda: db.alias("old", None), lshknn.NotFound, "no alias"),
        (lambda: db.alias("live", "a b"), lshknn.InvalidInput, "not a collection name"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert db["live"].count() == 2


def test_a_scan_stays_with_the_collection_that_it_began_in(db):
    db.create("old", 1).upsert(range(1500), [[1]] * 1500)
    db.create("new", 1)
    db.alias("live", "old")
    next(items := db["live"].scan())
    db.alias("live", "new")
    assert len(list(items)) == 1499
