"""Who may call what. The routes are taken from the application, so that a new one is covered."""

import asyncio
import re
from unittest.mock import AsyncMock

import pytest

import lshknn
from lshknn_api import create_app
from lshknn_api.app import ALL_OPERATIONS
from lshknn_api.keys import Keys
from tests.service.served import head, serve
from tests.support import eventually


def test_every_route_that_shows_data_needs_a_key_and_every_one_that_changes_it_a_writing_key(store):
    keys = "--api-key", "write-one", "--api-key", "write-two", "--read-key", "read-one", "--read-key", "read-two"
    writing = {kind.__name__ for kind in ALL_OPERATIONS if kind.route.writes}
    assert writing >= {"Upsert", "Drop", "Fit", "SetModel", "SetAlias", "DeleteItem", "AknnCreate", "AknnIndex"}
    with serve(store, *keys) as served:
        for template, entries in served.call("GET", "/openapi.json").json()["paths"].items():
            path = re.sub("{.*?}", "other", template)
            for method, entry in entries.items():
                tried = None, "wrong", "write-on", "read-one", "read-two", "write-one", "write-two"
                statuses = [served.call(method.upper(), path, {}, key).status for key in tried]
                refusals = [status if status in (401, 403) else None for status in statuses]
                reading = [403 if entry["operationId"] in writing else None] * 2
                assert refusals == [None if path in ("/health", "/ready") else 401] * 3 + reading + [None] * 2, path

        search = "POST", "/collections/shop/search", {"vector": [1, 0]}  # which the fast lane answers
        assert [served.call(*search, key).status for key in ("read-one", None)] == [200, 401]
        with lshknn.connect(served.url, api_key="read-two") as db:
            with pytest.raises(lshknn.Unauthorized, match="read-only"):
                db["shop"].delete(1)
            assert db["shop"].count() == 10
        with served.socket() as unsent:
            unsent.sendall(head("/collections/shop/items", 1000)[:-2] + b"Authorization: Bearer read-one\r\n\r\n")
            assert unsent.recv(12) == b"HTTP/1.1 403"


def test_keys_in_a_file_are_rotated_without_a_restart(store, tmp_path):
    (file := tmp_path / "keys").write_text("old\n")
    with serve(store, "--api-key-file", file) as served:

        def accepted():
            return {key for key in (None, "old", "new") if served.call("GET", "/collections", key=key).status == 200}

        assert accepted() == {"old"}
        file.write_text("old\n# since Monday\nnew\n")
        eventually(lambda: accepted() == {"old", "new"})
        file.write_text("new\n")
        eventually(lambda: accepted() == {"new"})
        file.unlink()
        eventually(lambda: accepted() and any("keys stay as they were" in entry["message"] for entry in served.log()))
        assert accepted() == {"new"}
        file.touch()
        eventually(lambda: accepted() == set())


def test_a_key_of_both_kinds_only_reads():
    assert not Keys(["a", "b"], "b").find(b"b").may_write


@pytest.mark.parametrize(("address", "status"), [("127.0.0.1", 200), ("192.0.2.1", 403)])
def test_without_a_key_it_answers_on_loopback_alone_under_any_server(store, address, status):
    scope = {"type": "http", "method": "GET", "path": "/collections", "query_string": b"", "server": (address, 80)}
    receive, send = AsyncMock(return_value={"type": "http.request", "body": b""}), AsyncMock()
    asyncio.run(create_app(store, maintenance=False)(scope | {"headers": [(b"host", b"localhost")]}, receive, send))
    assert send.call_args_list[0].args[0]["status"] == status
