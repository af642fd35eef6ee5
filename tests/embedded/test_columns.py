"""Columns change in place while threads filter on them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import lshknn
from lshknn.engines.embedded import selecting
from tests.support import clustered


def test_a_filter_sees_one_version_whole_through_updates_and_compactions(tmp_path):
    vectors, stop = clustered(1000), threading.Event()

    def metadata(round):
        return [{"on": (i + round) % 4 == 0, "tags": [i, -1 - (i + round) % 4]} for i in range(1000)]

    def read(shop):
        searches = 0
        while not stop.is_set():
            assert shop.count({"on": True, "tags": {"$in": [-1, -9 - searches], "$lt": 0}}) == 250
            assert all(hit.metadata["on"] for hit in shop.search(vectors[0], where={"on": True}))
            searches += 1
        return searches

    with lshknn.connect(tmp_path) as writer, lshknn.connect(tmp_path) as reader, ThreadPoolExecutor(3) as pool:
        shop = writer.create("shop", 24)
        shop.upsert(range(1000), vectors, metadata(0))
        readers = [pool.submit(read, db["shop"]) for db in (writer, reader, reader)]
        try:
            for round in range(1, 40):
                if round % 3:
                    shop.update(range(1000), metadata(round))
                else:
                    shop.upsert(range(1000), vectors, metadata(round))
        finally:
            stop.set()
        assert all(reader.result() for reader in readers)


def test_columns_that_are_not_used_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(selecting, "COLUMN_BYTES", 0)
    with lshknn.connect(tmp_path) as db:
        shop = db.create("shop", 24)
        shop.upsert(range(300), clustered(300), [{f"n{i}": i} for i in range(300)])
        assert [shop.count({f"n{i}": {"$gte": i}}) for i in range(300)] == [1] * 300
        assert len(db._backend.engine.open("shop").folder.selector._columns) < 10
