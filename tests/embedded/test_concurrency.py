"""Threads and processes that write, refit and compact while others search."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lshknn
from tests.support import clustered

BATCH = 200


def vectors_of(writer, round):
    return clustered(BATCH, seed=1000 * writer + round + 1)


def write_rounds(shop, writer, rounds, acknowledge=lambda round: None):
    """Replace the writer's own items again and again, which brings on compactions and recalibrations."""
    ids = [f"{writer}-{i}" for i in range(BATCH)]
    for round in rounds:
        vectors = vectors_of(writer, round)
        shop.upsert(ids, vectors, [{"round": round, "x": float(vector[0])} for vector in vectors])
        acknowledge(round)
        assert shop.search(vectors[7], 1).ids == [ids[7]]
        if round % 10 == 5:
            shop.fit()


def write_in_process(store, writer):
    with lshknn.connect(store) as db:
        write_rounds(db["shop"], writer, range(20))


def check_one_search(shop, query):
    hits = shop.search(query, 20, include=["metadata", "vector"])
    assert len(set(hits.ids)) == len(set(shop.search(query, 20).ids)) == 20
    for hit in hits:  # id, distance, vector and metadata are all of one version
        assert hit.distance == pytest.approx(np.linalg.norm(hit.vector - query), rel=1e-5)
        assert hit.metadata.get("x", hit.vector[0]) == hit.vector[0]


def check_written(shop, writer):
    """Return the writer's last round, all of which must be there."""
    items = shop.get(f"{writer}-{i}" for i in range(BATCH))
    (round,) = {item.metadata["round"] for item in items}
    assert np.array_equal([item.vector for item in items], vectors_of(writer, round))
    assert shop.search_batch(vectors_of(writer, round), 1).ids.ravel().tolist() == [item.id for item in items]
    return round


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_writers_and_searchers_in_threads_and_processes_lose_nothing(tmp_path, shop, start_method):
    context = multiprocessing.get_context(start_method)
    processes = [context.Process(target=write_in_process, args=(tmp_path, writer)) for writer in (0, 1)]
    for process in processes:
        process.start()

    def search():
        for query in clustered(100_000, seed=9):
            check_one_search(shop, query)
            if all(writer.done() for writer in writers) and not any(process.is_alive() for process in processes):
                return

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write_rounds, shop, writer, range(20)) for writer in (2, 3)]
        for task in [*writers, pool.submit(search), pool.submit(search)]:
            task.result()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    assert [check_written(shop, writer) for writer in range(4)] == [19] * 4
    assert shop.count() == 3000 + 4 * BATCH


def test_many_can_create_one_collection_at_once(tmp_path):
    def create_and_write(number):
        with lshknn.connect(tmp_path / "new") as db:
            db.create("shop", dim=2, exist_ok=True).upsert(number, [1, 1])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_and_write, range(8)))
    with lshknn.connect(tmp_path / "new") as db:
        assert db["shop"].count() == 8
