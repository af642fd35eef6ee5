"""Too many requests, heavy ones, and slow clients. Searches must be answered while those are seen to be stuck."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import pytest

import lshknn
from lshknn import limits
from tests.cluster.proxy import proxying
from tests.service.served import head, nearest
from tests.support import eventually

ITEMS = "/collections/shop/items"


def reply_on(client):
    with HTTPResponse(client) as reply:
        reply.begin()
        return reply.status, reply.getheader("retry-after"), json.loads(reply.read()).get("detail", "")


def test_stuck_writes_and_fits_fill_only_their_own_bounded_queues(served, write_lock):
    write = b'{"ids": "new", "vectors": [50, 0]}'
    requests = {
        "write": (ITEMS, write),
        "bulk": (ITEMS, write.ljust(1 << 21)),
        "slow": ("/collections/shop/fit", b"{}"),
    }
    with contextlib.ExitStack() as sockets:

        def send(path, body):
            (client := sockets.enter_context(served.socket())).sendall(head(path, len(body)) + body)
            return client

        def reaches(count, lane, state):
            eventually(lambda: served.metric("lshknn_lane_requests", lane=lane, state=state) == count)

        running, waiting = [], []
        with write_lock():
            for lane, request in requests.items():
                threads, queue = limits.LANES[lane]
                for count in range(1, threads + 1):
                    running.append(send(*request))
                    reaches(count, lane, "running")
                waiting += [send(*request) for _ in range(queue)]
                reaches(queue, lane, "waiting")
                status, retry_after, detail = reply_on(send(*request))
                assert (status, retry_after, f"queue of {lane} requests is full" in detail) == (429, "1", True)
            assert nearest(served) == {"3"}
            assert served.call("GET", "/ready").status == 200
            for status, retry_after, detail in map(reply_on, waiting):
                assert (status, retry_after, "waited" in detail) == (429, "1", True)
        assert {reply_on(client)[0] for client in running[: -limits.LANES["slow"][0]]} == {200}


def test_slow_clients_are_cut_off_and_keep_no_search_waiting(served):
    with lshknn.connect(served.url) as db:
        db.create("heavy", 1).upsert(range(30), [[1]] * 30, [{"text": "x" * 1_000_000}] * 30)
    starts = [b"", b"GET /health HTTP/1.1\r\nX: ", head(ITEMS, 100_000_000), head("/collections/shop/search", 100_000)]
    with contextlib.ExitStack() as sockets:
        patient, deaf, *trickling = (sockets.enter_context(served.socket()) for _ in range(202))
        patient.sendall(head("/health", 0, "GET"))
        assert reply_on(patient)[0] == 200
        deaf.sendall(head("/collections/heavy/scan", 0))
        for client, start in zip(trickling, starts * 50, strict=True):
            client.sendall(start)
        eventually(lambda: 30e6 < served.metric("lshknn_request_memory_bytes") < 31e6)  # the reply that is not read

        def all_are_cut():
            for client, start in zip(trickling, starts * 50, strict=True):
                with contextlib.suppress(ConnectionError):
                    client.send(b" " if start else b"")
            assert nearest(served) == {"3"}
            return served.metric("lshknn_connections_cut_total", reason="stalled") == 201

        assert not all_are_cut()
        eventually(all_are_cut)
        assert served.metric("lshknn_request_memory_bytes") == 0
        patient.sendall(head("/health", 0, "GET"))  # between requests, a client may take longer
        assert reply_on(patient)[0] == 200


def test_a_crowd_of_silent_connections_makes_way_but_a_request_in_progress_does_not(served, write_lock):
    with contextlib.ExitStack() as sockets, ThreadPoolExecutor() as threads:
        with write_lock():
            write = threads.submit(served.call, "POST", ITEMS, {"ids": "new", "vectors": [50, 0]})
            eventually(lambda: served.metric("lshknn_lane_requests", lane="write", state="running"))
            for _ in range(limits.CONNECTIONS):
                sockets.enter_context(served.socket())
            assert nearest(served) == {"3"}
            assert served.metric("lshknn_connections_cut_total", reason="crowded") >= 2
        assert write.result().status == 200


@pytest.mark.parametrize(
    ("status", "retry_after", "pauses"), [(429, "2", 3), (503, "1", 3), (429, "100", 0), (503, None, 0), (503, "?", 0)]
)
def test_the_client_honours_retry_after_within_its_time_out(monkeypatch, status, retry_after, pauses):
    refusal = status, {"detail": "too busy"}, {"retry-after": retry_after} if retry_after else {}
    replies, slept = iter([refusal] * 3 + [(200, {"name": "shop"})]), []
    monkeypatch.setattr("time.sleep", slept.append)
    with proxying(None) as mock, lshknn.connect(f"http://{mock.address}", timeout=60) as db:
        mock.intercept = lambda _: next(replies)
        with contextlib.nullcontext() if pauses else pytest.raises(lshknn.Unavailable, match="too busy"):
            db.drop("shop")
    assert len(slept) == len(mock.requests) - 1 == pauses
    assert all(seconds >= int(retry_after) for seconds in slept)
