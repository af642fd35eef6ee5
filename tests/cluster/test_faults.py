"""What the cluster fails to do is tried again, or else named in an error."""

import json
import threading
from dataclasses import replace

import pytest

import lshknn
from lshknn.engines.cluster.client import PAUSES
from tests.support import brute_force, clustered

pytestmark = pytest.mark.usefixtures("impatient")

BUSY = {"status": 429, "error": {"type": "es_rejected_execution_exception", "reason": "the queue is full"}}
LOST_SHARD = {"_shards": {"total": 3, "successful": 2, "failed": 1, "failures": [{"reason": {"type": "node_left"}}]}}


def spoiling(proxy, change):
    """Let the server answer, then make the reply, or the last of an _msearch, admit to a failure."""

    def answer(request):
        status, body = proxy.forward(request)
        body.get("responses", [body])[-1].update(change)
        return status, body

    return answer


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (LOST_SHARD, "on 1 of 3 shards: node_left"),
        ({"_shards": {"total": 3, "successful": 2, "failed": 0}}, "no copy is available"),
        ({"timed_out": True}, "cut it short"),
    ],
)
def test_a_partial_answer_is_an_error(proxy, shop, vectors, change, cause):
    proxy.tamper("search", spoiling(proxy, change))
    reads = (shop.count, shop.fit, lambda: shop.search(vectors[0]), lambda: shop.search_batch(vectors[:3]))
    for read in (*reads, lambda: list(shop.scan())):
        with pytest.raises(lshknn.Unavailable, match=f"'shop'.*{cause}"):
            read()


def test_a_passing_failure_of_a_read_is_ridden_out(proxy, shop, vectors):
    expected = shop.search_batch(vectors[:3]).ids.tolist()
    for fault in (spoiling(proxy, LOST_SHARD), lambda _: (429, BUSY), lambda _: (503, b"<p>"), lambda _: None):
        proxy.tamper("search", fault, times=3)
        assert shop.search_batch(vectors[:3]).ids.tolist() == expected
        proxy.tamper("search", fault, times=3)
        assert shop.search(vectors[0]).ids == expected[0]


def test_an_item_on_a_lost_shard_is_not_reported_as_missing(proxy, shop):
    proxy.tamper("_mget", lambda _: (200, {"docs": [{"_id": "1", "error": {"type": "no_shard_available"}}]}))
    for use in (lambda: shop.get(1), lambda: shop.search(id=1), lambda: shop.update(1, {})):
        with pytest.raises(lshknn.Unavailable, match="no_shard_available"):
            use()


def test_a_fit_that_loses_a_page_fails_and_changes_nothing(proxy, db):
    shop = db.create("shop", 1000)
    shop.upsert(range(1100), clustered(1100, 1000))
    proxy.tamper("/_search/scroll", lambda request: proxy.forward(request) and None, times=1)
    with pytest.raises(lshknn.Unavailable, match="reading all of 'shop'"):
        shop.fit()
    assert shop.info().model is None


def test_tries_are_bounded(proxy, db):
    proxy.intercept = lambda _: (429, BUSY)
    with pytest.raises(lshknn.Unavailable, match=r"listing collections failed.*queue is full"):
        db.names()
    assert len(proxy.requests) == 1 + len(PAUSES)


def test_a_write_that_times_out_is_named_and_not_sent_again(proxy, prefix, other):
    other.create("shop", 2)
    proxy.tamper("_bulk", lambda _: (over := threading.Event()).wait(10) and over)
    with (
        lshknn.connect(f"opensearch+http://{proxy.address}", prefix=prefix, timeout=2) as db,
        pytest.raises(lshknn.PartialWrite, match="no answer in 2 seconds") as error,
    ):
        db["shop"].upsert(["a", "b"], [[1, 2], [3, 4]])
    assert error.value.ids == ["a", "b"]
    assert sum("_bulk" in request.path for request in proxy.requests) == 1


def test_a_write_that_times_out_at_a_gateway_is_not_sent_again(proxy, db):
    shop = db.create("shop", 2)
    proxy.tamper("_bulk", lambda _: (504, b"Gateway Timeout"), times=1)
    with pytest.raises(lshknn.PartialWrite, match="504"):
        shop.upsert("a", [1, 2])


def test_what_is_no_cluster_is_named_as_such(proxy, db, shop):
    proxy.intercept = lambda _: (200, {"hello": "world"})
    for use in (db.names, shop.info, shop.count, lambda: shop.get(1), lambda: shop.delete(1)):
        with pytest.raises(lshknn.Unavailable, match="not a cluster's"):
            use()


def test_a_delete_by_filter_that_breaks_off_says_to_repeat_it(proxy, db):
    shop = db.create("shop", 1000)
    shop.upsert(range(1100), clustered(1100, 1000), [{"old": True}] * 1100)
    proxy.tamper("/_search/scroll", lambda _: None, times=1)
    with pytest.raises(lshknn.Unavailable, match="after 1,048 items, and must be repeated"):
        shop.delete(where={"old": True})
    assert shop.delete(where={"old": True}).count == 52


def rejecting(proxy, ids):
    """Pass on all of a bulk's items but these."""

    def answer(request):
        lines = request.body.splitlines(keepends=True)
        pairs = [
            (next(iter(json.loads(a).values()))["_id"] in ids, a + b)
            for a, b in zip(lines[::2], lines[1::2], strict=True)
        ]
        passed = b"".join(pair for is_rejected, pair in pairs if not is_rejected)
        items = iter(proxy.forward(replace(request, body=passed))[1]["items"] if passed else ())
        return 200, {"items": [{"index": BUSY} if is_rejected else next(items) for is_rejected, _ in pairs]}

    return answer


def test_rejected_items_are_sent_again_and_at_last_listed(proxy, db):
    shop = db.create("shop", 24)
    proxy.tamper("_bulk", rejecting(proxy, {"1", "2100"}), times=5)
    assert shop.upsert(range(2500), clustered(2500)).count == shop.count() == 2500
    proxy.tamper("_bulk", rejecting(proxy, {"b", "d"}))
    with pytest.raises(lshknn.PartialWrite, match=r"2 of the items.*'b', 'd'.*queue is full") as error:
        shop.upsert(list("abcde"), clustered(5))
    assert error.value.ids == ["b", "d"]
    assert [item.id for item in shop.scan() if item.id >= "a"] == ["a", "c", "e"]


def test_after_an_outage_each_item_is_either_written_or_listed(proxy, db, other):
    shop, passes = db.create("shop", 24), iter([True, True])
    proxy.tamper("_bulk", lambda request: proxy.forward(request) if next(passes, False) else None)
    with pytest.raises(lshknn.PartialWrite, match="cannot be reached") as error:
        shop.upsert(range(9000), clustered(9000))
    written = [item.id for item in other["shop"].get(range(9000))]
    assert len(written) == 2000
    assert sorted(written + error.value.ids) == sorted(map(str, range(9000)))


def test_a_bulk_over_the_clusters_limit_is_split(proxy, db):
    shop = db.create("shop", 24)
    proxy.tamper("_bulk", lambda request: (413, b"") if len(request.body) > 50_000 else proxy.forward(request))
    with pytest.raises(lshknn.PartialWrite, match=r"http\.max_content_length") as error:
        shop.upsert(range(500), clustered(500), [{"text": "x" * 60_000 * (i == 7)} for i in range(500)])
    assert (error.value.ids, shop.count()) == (["7"], 499)


def test_a_blocked_index_says_so(shop, raw, vectors):
    raw("PUT", f"/{shop.info().index}/_settings", {"blocks.write": True})
    with pytest.raises(lshknn.PartialWrite, match="cluster_block"):
        shop.upsert("a", vectors[0])


def test_a_lost_reply_does_not_turn_a_create_into_a_conflict(proxy, db):
    for name, part in (("a", "-items"), ("b", "op_type=create")):
        proxy.tamper(part, lambda request: proxy.forward(request) and None, times=1)
        assert db.create(name, 2).upsert("x", [1, 2]).count == 1


def test_a_write_to_a_collection_that_is_being_dropped_leaves_nothing(proxy, prefix, db, other, raw):
    for write in (lambda shop: shop.upsert("a", [1, 2]), lambda shop: shop.delete("a")):
        shop = db.create("shop", 2)
        proxy.tamper("_bulk", lambda request: other.drop("shop") or proxy.forward(request), times=1)
        with pytest.raises(lshknn.NotFound):
            write(shop)
        assert list(raw("GET", f"/{prefix}*/_alias")) == [f"{prefix}-catalogue"]


def test_an_update_keeps_what_another_wrote_meanwhile(proxy, shop, other):
    def meddle(request):
        other["shop"].update(1, {"stock": len(proxy.requests)})
        other["shop"].delete(2)
        return proxy.forward(request)

    proxy.tamper("_bulk", meddle, times=2)
    assert shop.update([1, 2, 3], [{"price": 5}] * 3) == lshknn.Written(2, ["2"])
    assert [sorted(item.metadata) for item in shop.get([1, 2, 3])] == [["price", "stock"], ["price"]]


def test_more_hits_than_the_result_window_can_be_read(db):
    shop, vectors = db.create("shop", 2, "l2"), clustered(10_500, 2)
    shop.upsert(range(10_500), vectors)
    assert shop.search(id=0, k=10_000).distances == pytest.approx(
        sorted(brute_force(vectors, vectors[0], "l2"))[1:10_001]
    )
    assert len(db._backend.engine.open("shop").scan(None, 10_001, None)) == 10_001


def test_a_newer_format_is_refused_untouched(prefix, db, other, raw):
    db.create("shop", 2)
    path = f"/{prefix}-catalogue/_doc/collection:shop"
    entry = raw("GET", path)["_source"]
    raw("PUT", path, entry | {"format": 2})
    for use in (lambda: other["shop"], lambda: other.drop("shop"), lambda: db["shop"]):
        with pytest.raises(lshknn.Unavailable, match=r"format 2.*upgrade"):
            use()
    raw("PUT", path, entry)
