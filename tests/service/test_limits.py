"""Each limit at its real size, against a service whose memory and processor time the system caps."""

import base64
import contextlib
import json
import resource
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lshknn
from lshknn import limits
from tests.embedders.test_models import SMALL_IMAGE
from tests.service.served import head, memory, serve
from tests.support import eventually

MB = 1 << 20
CAP_BYTES, CAP_SECONDS = 2048 * MB, 240  # beyond what it has taken once it is warm; for all of these tests together
ITEMS, SEARCH = "/collections/shop/items", "/collections/shop/search"


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("capped"), "--no-maintenance", "--embedder", SMALL_IMAGE) as served:
        with lshknn.connect(served.url) as db:
            db.create("shop", 2, "l2").upsert("a", [1, 2])
            db.create("wide", limits.DIM)
            db.create("photos", embedder=SMALL_IMAGE).search(image=Image.new("RGB", (8, 8)))
        id = served.process.pid
        resource.prlimit(id, resource.RLIMIT_DATA, (memory(id, "VmData") + CAP_BYTES,) * 2)
        resource.prlimit(id, resource.RLIMIT_CPU, (CAP_SECONDS,) * 2)
        yield served
        assert served.call("POST", SEARCH, {"vector": [1, 2]}).status == 200
        assert [entry for entry in served.log() if entry["level"] == "error"] == []


@contextlib.contextmanager
def growing_less_than(megabytes, served):
    Path(f"/proc/{served.process.pid}/clear_refs").write_text("5")  # forgets the peak
    before = memory(served.process.pid, "VmHWM")
    yield
    assert (memory(served.process.pid, "VmHWM") - before) / MB < megabytes


def repeated(entry, count):
    return b"[%b]" % b",".join([entry] * count)


def item(id="b", **metadata):
    return {"items": [{"id": id, "vector": [1, 2], "metadata": metadata}]}


def nested(depth, key):
    return {key: nested(depth - 1, key)} if depth else {"x": 1}


def blank_png(width, height):
    """Written by hand, as Pillow would first need all of its pixels."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0), bytes((1 + (width + 7) // 8) * height)
    file = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return base64.b64encode(file).decode()


def searching(**arguments):
    return {"vector": [1, 2], **arguments}


# The request that has so much of something, the limit on that, and a word of the refusal.
EDGES = {
    "batch": (lambda n: (ITEMS, {"ids": [*range(n)], "vectors": [[1, 2]] * n}), limits.BATCH, "batch"),
    "ids": (lambda n: ("/collections/shop/delete", {"ids": [*range(n)]}), limits.BATCH, "batch"),
    "id": (lambda n: (ITEMS, item("x" * n)), limits.ID_BYTES, "an id takes"),
    "metadata": (lambda n: (ITEMS, item(x="x" * (n - len('{"x":""}')))), limits.METADATA_BYTES, "bytes as JSON"),
    "depth": (lambda n: (ITEMS, item(**nested(n - 1, "x"))), limits.METADATA_DEPTH, "nested"),
    "dimensions": (lambda n: ("/collections/new", {"dim": n}, "PUT"), limits.DIM, "dim"),
    "k": (lambda n: (SEARCH, searching(k=n)), limits.K, "k:"),
    "page": (lambda n: ("/collections/shop/scan", {"limit": n}), limits.PAGE, "limit"),
    "searches": (lambda n: (f"{SEARCH}/many", {"queries": [searching()] * n}), limits.SEARCHES, "queries"),
    "conditions": (
        lambda n: (SEARCH, searching(where={f"f{i}": 1 for i in range(n)})),
        limits.FILTER_CONDITIONS,
        "conditions",
    ),
    "filter values": (
        lambda n: (SEARCH, searching(where={"x": {"$in": [*range(n - 3)]}})),  # and the three that hold them
        limits.FILTER_VALUES,
        "values",
    ),
    "filter depth": (lambda n: (SEARCH, searching(where=nested(n, "$not"))), limits.FILTER_DEPTH, "nested"),
    "path": (lambda n: (SEARCH, searching(where={"x" * n: 1})), limits.PATH, "field is named"),
    "examples": (lambda n: (SEARCH, {"like": ["a"] * n}), limits.EXAMPLES, "like"),
    "keywords": (lambda n: (SEARCH, searching(keywords=" ".join(map(str, range(n))))), limits.KEYWORDS, "words"),
    "reply hits": (
        lambda n: (f"{SEARCH}/batch", {"vectors": [[1, 2]] * n, "k": limits.K}),
        limits.REPLY_HITS // limits.K,
        "hits",
    ),
    "reply numbers": (
        lambda n: ("/collections/wide/get", {"ids": [*range(n)]}),
        limits.REPLY_NUMBERS // limits.DIM,
        "numbers",
    ),
    "pixels": (
        lambda n: ("/collections/photos/search", {"image": blank_png(10_000, n)}),
        limits.IMAGE_PIXELS // 10_000,
        "pixels",
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_one_past_a_limit_is_refused_cheaply_and_the_limit_itself_is_served(capped, name):
    request, limit, cause = EDGES[name]

    def send(path, body, method="POST"):
        return capped.call(method, path, body)

    with growing_less_than(40, capped):
        refusal = send(*request(limit + 1))
    assert refusal.status in (413, 422)
    assert cause in refusal.json()["detail"]
    assert send(*request(limit)).status == 200


@pytest.mark.parametrize(
    ("body", "cause", "megabytes"),
    [
        (lambda: b'{"ids":%b}' % repeated(b"{}", 30_000_000), "arrays and objects", 20),  # 2 GB if it were parsed
        (lambda: b'{"ids":%b}' % repeated(b"0.5", 30_000_000), "JSON values", 60),
        (lambda: (b" " * MB for _ in range(4 * limits.BODY_BYTES // MB)), "bytes", 200),  # of no stated length
    ],
    ids=["objects", "numbers", "chunked"],
)
def test_a_body_is_refused_as_it_arrives(capped, body, cause, megabytes):
    with growing_less_than(megabytes, capped):
        refusal = capped.call("POST", ITEMS, body())
    assert refusal.status == 413
    assert cause in refusal.json()["detail"]


def test_an_oversized_body_is_refused_before_it_is_sent(capped):
    with capped.socket() as client:
        client.sendall(head(ITEMS, limits.BODY_BYTES + 1))
        assert client.recv(12) == b"HTTP/1.1 413"


def test_the_most_inflating_body_that_the_limits_allow_fits_under_the_cap(capped):
    objects = limits.BODY_CONTAINERS - 10
    parts = repeated(b'{"a":0.5}', objects), repeated(b'"ab"', limits.BODY_VALUES - 2 * objects - 10)
    filler = "🙂".encode() + b"x" * (limits.BODY_BYTES - sum(map(len, parts)) - 100)
    with growing_less_than(1800, capped):
        reply = capped.call("POST", ITEMS, b'{"x":{"a":%b,"b":%b,"c":"%b"}}' % (*parts, filler))
    assert "give `items`" in reply.json()["detail"]


def test_many_large_bodies_at_once_share_a_bounded_room(capped):
    body = b'{"ids": []' + b" " * (100 * MB) + b"}"
    with growing_less_than(700, capped), ThreadPoolExecutor(24) as threads:  # 2,400 MB are sent
        replies = list(threads.map(lambda _: capped.call("POST", "/collections/shop/delete", body), range(24)))
    assert {(reply.status, reply.headers.get("retry-after")) for reply in replies} == {(200, None), (429, "1")}
    eventually(lambda: capped.metric("lshknn_request_memory_bytes") == 0)


def test_large_images_take_turns(capped):
    search = {"image": blank_png(8000, 8000)}  # 300 MB while it is unpacked
    with growing_less_than(700, capped), ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: capped.call("POST", "/collections/photos/search", search), range(6)))
    assert {reply.status for reply in replies} == {200}


def test_endless_headers_are_refused(capped):
    with capped.socket() as client:
        client.sendall(b"GET /health HTTP/1.1\r\nX: ".ljust(limits.HEAD_BYTES + 1, b"x"))
        assert json.loads(client.makefile("rb").read().partition(b"\r\n\r\n")[2])["status"] == 431


def test_endless_pipelining_is_cut_off(capped):
    with capped.socket() as client:
        client.sendall(head("/health", 0, "GET") * 500)
        eventually(lambda: capped.metric("lshknn_connections_cut_total", reason="pipelined") == 1)


def test_a_local_store_takes_more_than_a_request_may_hold(tmp_path):
    count = 2 * limits.BATCH
    with lshknn.connect(tmp_path, maintenance=False) as db:
        assert db.create("shop", 1).upsert(range(count), np.ones((count, 1))).count == count
