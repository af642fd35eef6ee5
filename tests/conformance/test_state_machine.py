"""Random histories of writes, fits and reconnections, checked at each step against a dictionary and brute force."""

import uuid

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import lshknn
from tests.support import METRICS, brute_force

DIM = 5
seeds = st.integers(0, 99)
id_lists = st.lists(st.integers(0, 30), max_size=6) | st.builds(
    lambda start: list(range(start, start + 350)), st.integers(0, 500)
)


def small_integers(count, seed):
    """Vectors with many ties and duplicates, and never zero."""
    return np.random.default_rng(seed).choice([-2, -1, 1, 2, 3], (count, DIM)).astype(np.float32)


class History(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.name, self.items = store, uuid.uuid4().hex, {}
        self.connections = [lshknn.connect(store), lshknn.connect(store)]

    def teardown(self):
        for db in self.connections:
            db.close()

    @property
    def shop(self):
        return self.connections[0][self.name]

    @initialize(metric=st.sampled_from(METRICS), filled=st.booleans())
    def create(self, metric, filled):
        self.metric = metric
        self.connections[0].create(self.name, DIM, metric)
        if filled:
            self.upsert(list(range(600)), 0)
            self.fit("cells")

    @rule(fresh=st.booleans())
    def change_connection(self, fresh):
        self.connections.reverse()
        if fresh:
            self.connections[0].close()
            self.connections[0] = lshknn.connect(self.store)

    @rule(ids=id_lists, seed=seeds)
    def upsert(self, ids, seed):
        vectors, metadata = small_integers(len(ids), seed), [{"n": i} for i in range(len(ids))]
        assert self.shop.upsert(ids, vectors, metadata).count == len(set(ids))
        self.items.update(zip(map(str, ids), zip(vectors.tolist(), metadata, strict=True), strict=True))

    @rule(ids=id_lists, value=st.none() | seeds)
    def update(self, ids, value):
        assert set(self.shop.update(ids, [{"u": value}] * len(ids)).not_found) == set(map(str, ids)) - set(self.items)
        for id in set(map(str, ids)) & set(self.items):
            self.items[id][1].pop("u", None)
            self.items[id][1].update({} if value is None else {"u": value})

    @rule(ids=id_lists)
    def delete(self, ids):
        assert self.shop.delete(ids).count == sum(self.items.pop(str(id), None) is not None for id in ids)

    @precondition(lambda self: len(self.items) >= 2)
    @rule(family=st.sampled_from(["cells", "hyperplanes"]))
    def fit(self, family):
        assert self.shop.fit(family=family).model.family == family

    @rule(seed=seeds, k=st.sampled_from([1, 4, 50]), exact=st.booleans())
    def search(self, seed, k, exact):
        query = small_integers(1, seed)[0]
        vectors = np.reshape([vector for vector, _ in self.items.values()], (-1, DIM))
        truth = dict(zip(self.items, brute_force(vectors, query, self.metric), strict=True))
        hits = self.shop.search(query, k, exact=exact)
        assert len(set(hits.ids)) == len(hits) == min(k, len(self.items))
        assert [hit.metadata for hit in hits] == [self.items[id][1] for id in hits.ids]
        assert hits.distances == pytest.approx([truth[id] for id in hits.ids], abs=1e-12)
        assert (pairs := list(zip(hits.distances, hits.ids, strict=True))) == sorted(pairs)
        if exact:
            assert hits.distances == pytest.approx(sorted(truth.values())[:k], abs=1e-12)
        if exact and self.metric != "cosine":  # there, rounding decides which are ties
            assert hits.ids == sorted(truth, key=lambda id: (truth[id], id))[:k]

    @invariant()
    def holds_the_same_items(self):
        assert {item.id: (item.vector.tolist(), item.metadata) for item in self.shop.scan()} == self.items
        assert self.shop.count() == len(self.items)
        self.search(len(self.items), 4, exact=False)


@pytest.mark.usefixtures("db")
def test_any_history_agrees_with_brute_force(store):
    run_state_machine_as_test(lambda: History(store), settings=settings(max_examples=20, stateful_step_count=20))
