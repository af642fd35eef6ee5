"""The short form of `make bench-soak`. Only the long one can tell whether memory is level."""

import uuid

import pytest

from benchmarks.soak import soak


@pytest.mark.parametrize("engine", ["embedded", "cluster"])
def test_many_clients_meet_no_error_and_no_deleted_item(engine, tmp_path, request):
    store = tmp_path
    if engine == "cluster":
        store = f"opensearch+{request.getfixturevalue('server')}?prefix=test_{uuid.uuid4().hex[:8]}"
    outcome = soak(store, seconds=6)
    assert (outcome.faults, outcome.logged) == ({}, [])
    assert outcome.calls.keys() == {"searches", "writes", "deletes"}
