"""The HTTP interface as a client in any language meets it."""

import asyncio
import base64
import json
import os
import subprocess
import threading
from unittest.mock import AsyncMock
from urllib.parse import quote, urlsplit

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
import urllib3

import lshknn
from lshknn.engines.embedded import snapshot
from lshknn.local import Local
from lshknn.operations.search import Search
from lshknn_api.endpoint import HEAVY_BODY
from lshknn_api.fast_lane import FastLane
from tests.support import LSHKNN, clustered, running


@pytest.fixture(scope="module")
def openapi(service):
    return urllib3.request("GET", f"{service}/openapi.json").json()


@pytest.fixture
def call(service, openapi):
    """Call a route of a collection of two items. Whatever is accepted, and each reply, must match the schema."""

    def conforms(value, schema):
        jsonschema.validate(value, {**schema, "components": openapi["components"]})

    def call(method, route, body=None, id="", status=200, headers=None):
        template = f"/collections/{{name}}{route}"
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        url = service + template.format(name="web", id=quote(id, safe=""))
        response = urllib3.request(method, url, body=content, headers=headers, timeout=60)
        assert response.status == status, response.data
        operation = openapi["paths"][template][method.lower()]
        conforms(
            response.json(), operation["responses"][str(status)]["content"][response.headers["content-type"]]["schema"]
        )
        if status == 200 and isinstance(body, dict):
            conforms(body, operation["requestBody"]["content"]["application/json"]["schema"])
        return response.json()

    call("PUT", "", {"dim": 2, "metric": "l2"})
    call(
        "POST", "/items", {"items": [{"id": "a", "vector": [0, 0], "metadata": {"x": 1}}, {"id": 7, "vector": [3, 4]}]}
    )
    yield call
    call("DELETE", "")


def test_the_openapi_schema_is_valid_and_covers_every_python_method(openapi):
    openapi_spec_validator.validate(openapi)
    described = {entry["operationId"] for path in openapi["paths"].values() for entry in path.values()}
    renamed = {"info": "Describe", "model": "GetModel", "save_neighbors": "Neighbors"}
    methods = [name for name in vars(lshknn.Collection) if not name.startswith("_")]
    assert {renamed.get(name, name.title().replace("_", "")) for name in methods} < described


def test_each_route_takes_and_gives_plain_json(call):
    encoded = base64.b64encode(np.array([3, 4], "<f4")).decode()
    reply = call("POST", "/search", {"vector": encoded})
    assert reply.pop("took_ms") >= 0
    assert reply == {
        "hits": [{"id": "7", "distance": 0, "metadata": {}}, {"id": "a", "distance": 5, "metadata": {"x": 1}}]
    }
    assert call("POST", "/search", {"id": "a", "include": ["vector"]})["hits"] == [
        {"id": "7", "distance": 5, "vector": [3, 4]}
    ]
    batch = call("POST", "/search/batch", {"vectors": [[0, 0]], "k": 3})
    assert (batch["ids"], batch["distances"]) == ([["a", "7", None]], [[0, 5, None]])
    assert call("POST", "/get", {"ids": 7}, headers={"Prefer": "vectors=base64"})["items"][0]["vector"] == encoded
    assert call("POST", "/items", {"ids": ["b"], "vectors": [encoded], "metadata": [None]}) == {
        "count": 1,
        "not_found": [],
    }
    assert call("PATCH", "/items", {"items": [{"id": "z", "metadata": {}}]}) == {"count": 0, "not_found": ["z"]}
    assert call("POST", "/count") == {"count": 3}
    page = call("POST", "/scan", {"limit": 2})
    last = call("POST", "/scan", {"cursor": page["cursor"]})
    assert ([item["id"] for item in page["items"] + last["items"]], last["cursor"]) == (["7", "a", "b"], None)
    assert call("POST", "/fit", {"family": "hyperplanes", "tables": 3})["model"]["parameters"]["tables"] == 3
    assert call("PUT", "/model", call("GET", "/model")) == call("GET", "")
    assert call("POST", "/delete", {"ids": ["b"]})["count"] == 1


@pytest.mark.parametrize("id", ["a/b", "a\n", "50% off?#", "🙂", "search"])
def test_one_item_is_addressed_by_its_percent_encoded_id(call, id):
    call("POST", "/items", {"items": [{"id": id, "vector": [1, 2]}]})
    call("PATCH", "/items/{id}", {"metadata": {"y": 2}}, id)
    item = call("GET", "/items/{id}", id=id)
    assert (item["id"], item["vector"], item["metadata"]) == (id, [1, 2], {"y": 2})
    call("DELETE", "/items/{id}", id=id)
    for method, body in (("GET", None), ("DELETE", None), ("PATCH", {"metadata": {}})):
        call(method, "/items/{id}", body, id, status=404)
    assert call("POST", "/count") == {"count": 2}


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("/search", b"{", 400, "not valid JSON"),
        ("/search", b"\xff\xfe", 400, "not valid JSON"),
        ("/search", b"[ " * 900_000, 400, "not valid JSON"),
        ("/search", [1, 2], 422, "must be a JSON object"),
        ("/search", {"vector": [1, 2], "top_k": 3}, 422, "top_k: unknown field"),
        ("/search", b'{"vector": [1, NaN]}', 422, "NaN"),
        ("/search", {"vector": ["x" * 1_500_000] + [0] * 2000}, 422, "vector: expected a flat list of numbers"),
        ("/search", {"id": "z"}, 404, "no item 'z'"),
        ("/items", {"items": [{"id": "b"}]}, 422, "items[0]: missing field 'vector'"),
        ("/items", {"items": [{"id": "b", "vector": [1, 2], "meta": {}}]}, 422, "items[0]: unknown field 'meta'"),
        ("/items", {"items": [{"id": "b", "vector": [1]}]}, 422, "item 'b' has 1 dimensions, but the collection has 2"),
        ("/items", {"items": [], "ids": []}, 422, "either"),
        ("/items", {"items": [3]}, 422, "items[0]: expected an object"),
        ("/items", {"id": "a", "vector": [1, 2]}, 422, "give `items`"),
        ("/items", {"items": [{"id": None, "vector": [1, 2]}]}, 422, "items[0].id: an id is"),
        ("/items", {"items": [{"\ud800": "x" * (HEAVY_BODY // 4)}]}, 422, "unknown field"),
        ("/search", {"\ud800": "x" * (HEAVY_BODY // 4)}, 422, "nicode"),
        ("/delete", {}, 422, "one of ids and where"),
        ("/delete", {"where": {}}, 422, "where: it has no condition"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_problem_document_that_names_the_cause(call, route, body, status, cause):
    problem = call("POST", route, body, status=status)
    assert problem["status"] == status
    assert cause in problem["detail"]


@pytest.mark.parametrize("padding", [0, HEAVY_BODY // 4])
def test_a_large_body_is_read_as_a_small_one_is(call, padding):
    vectors = clustered(30_000, dim=2)
    body = json.dumps({"ids": [*range(30_000)], "vectors": vectors.tolist()})
    call("POST", "/items", body.encode() + b" " * padding)
    assert call("GET", "/items/{id}", id="29999")["vector"] == vectors[-1].tolist()


@pytest.mark.parametrize(
    ("method", "path", "status"), [("GET", "/x", 404), ("PUT", "/collections", 405), ("GET", "/collections?x=1", 422)]
)
def test_a_wrong_route_gets_a_problem_document(service, method, path, status):
    response = urllib3.request(method, service + path)
    assert (response.status, response.headers["content-type"]) == (status, "application/problem+json")


@pytest.mark.parametrize("headers", [{"Host": "shop.example"}, {"Origin": "http://shop.example"}, {"Origin": "null"}])
def test_without_a_key_foreign_pages_are_refused(call, service, headers):
    call("POST", "/delete", {"ids": "a"}, status=403, headers=headers)
    assert call("POST", "/count", headers={"Origin": service}) == {"count": 2}


def test_a_key_guards_the_data_and_all_workers_see_each_write(tmp_path):
    environment = os.environ | {"LSHKNN_API_KEY": "s3:cr/et", "LSHKNN_STORE": str(tmp_path)}
    with running("serve", "--workers", "2", env=environment) as (url, _):
        for key in (None, "wrong"):
            with lshknn.connect(url, api_key=key) as db, pytest.raises(lshknn.Unauthorized):
                db.names()
        basic = urllib3.make_headers(basic_auth="anyone:s3:cr/et")
        assert urllib3.request("GET", f"{url}/collections", headers=basic).json() == {"names": []}
        for i in range(20):
            with lshknn.connect(url.replace("//", "//:s3%3Acr%2Fet@")) as db:
                shop = db.create("shop", dim=2, exist_ok=True)
                assert len(shop.search([1, 1], 50)) == i
                shop.upsert(i, [1, i])
    with (
        pytest.raises(lshknn.Unavailable, match="no answer") as caught,
        lshknn.connect(url.replace("//", "//:secret@")) as db,
    ):
        db.names()
    assert "secret" not in str(caught.value)


def test_serve_names_what_stops_it_from_starting(tmp_path, service):
    (tmp_path / "file").touch()
    for flags, cause in [
        (["--host", "0.0.0.0"], "set --api-key"),
        (["--port", str(urlsplit(service).port)], "in use"),
        (["--port", "0", "--store", "file"], "file is a file"),
    ]:
        result = subprocess.run([LSHKNN, "serve", *flags], capture_output=True, text=True, cwd=tmp_path, timeout=120)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert cause in result.stderr


def test_a_short_search_stays_on_the_event_loop_and_a_long_one_leaves_it(tmp_path, monkeypatch):
    vectors, hops, warm = clustered(5000), [], threading.Event()
    writer = lshknn.connect(tmp_path)
    shop = writer.create("shop", dim=24)
    shop.upsert(range(5000), vectors)
    shop.fit()
    local = Local(tmp_path, timeout=5, read_only=False)
    monkeypatch.setattr(snapshot, "PATIENCE", 100_000)  # less than an exact search of this collection reads

    async def ordinary_route(scope, receive, send):
        hops.append(Search.parse(json.loads((await receive())["body"])).run(local.engine, "shop"))

    lane = FastLane(ordinary_route, local.engine, warm)

    def hopped(**arguments):
        body = json.dumps({"vector": vectors[0].tolist()} | arguments).encode()
        scope = {"method": "POST", "path": "/collections/shop/search", "query_string": b""}
        receive, send = AsyncMock(return_value={"type": "http.request", "body": body}), AsyncMock()
        hops.clear()
        asyncio.run(lane(scope | {"headers": [(b"content-length", b"%d" % len(body))]}, receive, send))
        assert bool(hops) != send.called
        return bool(hops)

    assert hopped()  # the kernels may not be compiled yet
    warm.set()
    assert [hopped(), hopped(include=[]), hopped(vector=None, id=5)] == [False] * 3
    assert [hopped(exact=True), hopped(k=1000), hopped(candidates=1000)] == [True] * 3
    shop.upsert("new", vectors[0], {"text": "x" * 100_000})
    assert [hopped(include=[]), hopped(include=[])] == [True, False]  # catching up takes as long as the write was large
    assert hopped()  # and so does heavy metadata
    writer.close()
    local.close()


def test_a_key_file_is_made_once_for_its_owner_alone(tmp_path):
    file, keys = tmp_path / "key", set()
    for _ in range(2):
        with running("serve", "--store", tmp_path / "store", "--api-key-file", file) as (url, printed):
            keys.add(key := file.read_text().strip())
            assert str(file) in printed and key not in printed
            assert urllib3.request("GET", f"{url}/photos/photo/_count").status == 401
            with lshknn.connect(url, api_key=key) as db:
                assert db.names() == []
    assert (len(keys), file.stat().st_mode & 0o777) == (1, 0o600)
