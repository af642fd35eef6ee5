"""Three OpenSearch nodes of this test's own, whatever the rest of the suite runs on, as it must kill one."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import urllib3

import lshknn
from tests.nodes import opensearch
from tests.support import brute_force, clustered, recall_of

VECTORS, QUERIES = clustered(6000), clustered(300, seed=1)


def test_recall_holds_and_a_killed_node_costs_no_write_and_no_hit():
    with (
        opensearch(3, java="-Xms512m -Xmx512m -XX:TieredStopAtLevel=1") as nodes,
        lshknn.connect("opensearch+http://" + ",".join(node.url.removeprefix("http://") for node in nodes)) as db,
    ):
        shop = db.create("shop", 24, "l2", shards=3, replicas=1)
        shop.upsert(range(6000), VECTORS)
        shop.fit()
        nodes[0].wait_for(3)
        for target in (0.9, 0.98):
            assert recall_of(shop.search_batch(QUERIES, recall=target).ids, VECTORS, QUERIES, "l2") >= target - 0.01

        # The elected manager, which holds a primary too, is the worst to lose.
        managers = urllib3.request("GET", f"{nodes[0].url}/_cat/nodes?format=json&h=http,master").json()
        (manager,) = (row["http"] for row in managers if row["master"] == "*")
        (victim,) = (node for node in nodes if node.url.endswith(manager))
        acknowledged, searched, stop = {}, [], threading.Event()

        def write(writer):
            for round in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                ids, vectors = [f"{writer}-{round}-{i}" for i in range(5)], clustered(5, seed=round) + 50 * writer
                shop.upsert(ids, vectors)
                acknowledged.update(zip(ids, vectors.tolist(), strict=True))
                assert 0 in shop.search(vectors[0], 3).distances

        def search():
            for query in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(QUERIES)):
                truth = np.argsort(brute_force(VECTORS, query, "l2"))[:30]  # from all three shards
                assert shop.search(query, 30, exact=True).ids == [*map(str, truth)]
                searched.append(recall_of([shop.search(query).ids], VECTORS, [query], "l2"))

        def let_run(workers):
            goals = len(acknowledged) + 150, len(searched) + 60
            while (len(acknowledged) < goals[0] or len(searched) < goals[1]) and not any(w.done() for w in workers):
                time.sleep(0.05)

        with ThreadPoolExecutor(3) as pool:
            workers = [pool.submit(write, 1), pool.submit(write, 2), pool.submit(search)]
            let_run(workers)
            victim.kill()
            let_run(workers)
            stop.set()
            for worker in workers:
                worker.result()

        assert np.mean(searched) >= 0.96
        assert {item.id: item.vector.tolist() for item in shop.scan() if "-" in item.id} == acknowledged
        assert shop.count() == 6000 + len(acknowledged)
