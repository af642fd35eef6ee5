"""What an operator relies on: metrics, logs, shutdown, and a cluster that comes and goes."""

import asyncio
import base64
import json
import logging
import os
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock

import numpy as np
import pytest

import lshknn
from lshknn.operations.collections import ListCollections
from lshknn_api import create_app
from lshknn_api.logs import JsonFormatter
from tests.cluster.proxy import proxying
from tests.service.served import head, nearest, serve
from tests.support import eventually, wait_until_ready

SEARCH, COUNT = "/collections/shop/search", "lshknn_request_seconds_count"


def test_metrics_are_summed_over_workers_and_outlive_one(store):
    with serve(store, "--workers", "2") as served:
        eventually(lambda: len(served.workers()) == 2)
        for stopped in served.workers():  # so that each takes its share
            os.kill(stopped, signal.SIGSTOP)
            try:
                for _ in range(10):
                    nearest(served)
            finally:
                os.kill(stopped, signal.SIGCONT)
        eventually(lambda: served.metric(COUNT, operation="Search", status="200") == 40)
        eventually(lambda: served.metric("lshknn_ready_workers") == 2)
        assert served.metric("lshknn_items", collection="shop") == 10

        os.kill(served.workers()[0], signal.SIGKILL)
        eventually(lambda: len(served.workers()) == 3)
        eventually(lambda: served.metric("lshknn_ready_workers") == 2)
        assert served.metric(COUNT, operation="Search", status="200") == 40


def test_a_reply_without_a_body_is_not_held_back(served):
    reply = served.call("HEAD", "/collections/shop")
    assert (reply.status, reply.data) == (200, b"") and int(reply.headers["content-length"]) > 0


def test_no_caller_can_add_a_series(served):
    def series_after(word):
        for method, path in [
            ("GET", f"/{word}"),
            ("POST", f"/collections/{word}/search"),
            ("GET", f"/{word}/a/_count"),
        ]:
            assert served.call(method, path, {"vector": [1]} if method == "POST" else None).status == 404
        served.samples()  # a scrape is itself counted
        return {(sample.name, *sample.labels.items()) for sample in served.samples()}

    assert series_after("one") == series_after("two")


def test_logs_are_json_with_request_ids_and_hold_no_keys_or_data(store):
    key, encoded = "s3cret-key", base64.b64encode(np.array([0.123456, 7], "<f4")).decode()
    with serve(store, "--api-key", key, "--log-level", "debug") as served:
        items = {"ids": "s3cret-id", "vectors": [0.123456, 7], "metadata": {"note": "s3cret"}}
        replies = [
            served.call("POST", "/collections/shop/items", items, key, {"x-request-id": "from-the-proxy"}),
            served.call("POST", SEARCH, {"vector": encoded}, key, {"x-request-id": 'no "quotes"'}),
            served.call("POST", SEARCH, {"vector": encoded + "!"}, key),
            served.call("GET", "/collections/shop/items/s3cret-id?s3cret", None, key),
            served.call("GET", "/collections", None, "s3cret-but-wrong"),
        ]
        ids = [reply.headers["x-request-id"] for reply in replies]

        def logged():
            return {entry["request_id"]: entry for entry in served.log() if entry["message"] == "request"}

        eventually(lambda: logged().keys() >= set(ids))
        assert [(logged()[id]["operation"], logged()[id]["status"], logged()[id].get("key")) for id in ids] == [
            ("Upsert", 200, "write-1"),
            ("Search", 200, "write-1"),
            ("Search", 422, "write-1"),
            ("GetItem", 422, "write-1"),
            ("other", 401, None),
        ]
        assert ids[0] == "from-the-proxy"
        assert not re.search(f"s3cret|quotes|0\\.123456|{re.escape(encoded[:8])}", served.log_file.read_text())


def test_a_fault_gets_a_problem_document_and_is_logged_without_its_text(store, monkeypatch, caplog):
    monkeypatch.setattr(ListCollections, "run", lambda *_: float(str([0.123 + 0.000456])))
    scope = {"type": "http", "method": "GET", "path": "/collections", "query_string": b""}
    receive, send = AsyncMock(return_value={"type": "http.request", "body": b""}), AsyncMock()
    caplog.handler.setFormatter(JsonFormatter())
    with caplog.at_level(logging.ERROR):
        asyncio.run(create_app(store, maintenance=False)(scope | {"headers": [(b"host", b"localhost")]}, receive, send))
    (start, body), entry = (call.args[0] for call in send.call_args_list), json.loads(caplog.text)
    assert json.loads(body["body"])["status"] == entry["status"] == 500
    assert (entry["exception"], entry["request_id"]) == ("ValueError", dict(start["headers"])[b"x-request-id"].decode())
    assert "0.123456" not in caplog.text


@pytest.mark.parametrize("workers", ["1", "2"])
def test_shutdown_finishes_the_requests_in_flight(store, write_lock, workers):
    body = b'{"ids": "half sent", "vectors": [60, 0]}'
    with serve(store, "--workers", workers) as served, ThreadPoolExecutor() as threads, served.socket() as client:
        client.sendall(head("/collections/shop/items", len(body))[:-2] + b"Expect: 100-continue\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 100")
        with write_lock(), served.socket() as idle:
            write = threads.submit(served.call, "POST", "/collections/shop/items", {"ids": "held", "vectors": [50, 0]})
            eventually(lambda: served.metric("lshknn_lane_requests", lane="write", state="running"))
            idle.sendall(head("/health", 0, "GET"))
            idle.recv(1)
            served.process.terminate()
            while idle.recv(1000):  # until the shutdown closes it
                pass
        client.sendall(body)
        assert (write.result().status, client.recv(12)) == (200, b"HTTP/1.1 200")
        assert served.process.wait(120) == 0
    with lshknn.connect(store) as db:
        assert len(db["shop"].get(["held", "half sent"])) == 2


def test_it_starts_before_its_cluster_and_recovers_from_an_outage(server):
    prefix = f"test_{uuid.uuid4().hex[:8]}"
    with proxying(server) as proxy, lshknn.connect(f"opensearch+{server}", prefix=prefix) as db:
        db.create("shop", 2, "l2").upsert(range(10), [[i, 0] for i in range(10)])
        proxy.intercept = lambda _: None
        with serve(f"opensearch+http://shop:s3cret@{proxy.address}?prefix={prefix}", wait=False) as served:
            for outages in (1, 2):
                proxy.intercept = lambda _: None
                reply = served.call("POST", SEARCH, {"vector": [1, 0]})
                assert (reply.status, "cannot be reached" in reply.json()["detail"]) == (503, True)
                eventually(lambda n=outages: served.log_file.read_text().count("the store cannot be read") == n)
                assert [served.call("GET", path).status for path in ("/health", "/ready", "/metrics")] == [
                    200,
                    503,
                    200,
                ]
                proxy.intercept = proxy.forward
                wait_until_ready(served.url)
                assert nearest(served) == {"3"}
            assert "s3cret" not in served.log_file.read_text()
        db.drop("shop")


def test_the_reference_page_has_every_route_and_runs_no_script(served):
    page, document = served.call("GET", "/docs"), served.call("GET", "/openapi.json").json()
    text = page.data.decode()
    assert all(f" {path}</code>" in text for path in document["paths"])
    assert set(re.findall('href="#(.*?)"', text)) <= set(re.findall('id="(.*?)"', text))
    assert "<script" not in text
    assert "default-src 'none'" in page.headers["content-security-policy"]
