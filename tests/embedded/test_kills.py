"""The short form of `make bench-kills`."""

import subprocess
import sys

import pytest

import lshknn
from benchmarks import syncs
from tests.support import command


def run_apart(root, lines, *arguments):
    """The writers are forked, which is safe only from a process that has no other work."""
    code = f"import sys, pathlib; from benchmarks.kills import *; folder = pathlib.Path(sys.argv[1]); {lines}"
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=root).returncode


def test_a_killed_writer_loses_no_acknowledged_batch_and_leaves_none_half_done(tmp_path, pytestconfig):
    lines = "warm_up(folder / 'warm'); kill_repeatedly(folder / 'store', 7)"
    assert run_apart(pytestconfig.rootpath, lines, tmp_path) == 0


def test_a_killed_writer_of_a_cluster_loses_no_acknowledged_write(tmp_path, pytestconfig, server):
    assert run_apart(pytestconfig.rootpath, "warm_up(folder); kill_in_cluster(sys.argv[2], 2)", tmp_path, server) == 0


def test_a_kill_inside_create_leaves_no_folder_behind(tmp_path, pytestconfig):
    lines = (
        "import os; from lshknn.engines.embedded import store; store.sync = lambda path: os._exit(9);"
        "lshknn.connect(folder).create('shop', dim=4)"
    )
    assert run_apart(pytestconfig.rootpath, lines, tmp_path) == 9
    assert list(tmp_path.glob("shop-*"))
    assert command("check", tmp_path, "--json")["collections"] == {}
    lshknn.connect(tmp_path).close()
    assert [path.name for path in tmp_path.iterdir()] == ["catalogue.sqlite"]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    return syncs.trace(tmp_path_factory.mktemp("traced"))


def test_all_is_synced_in_an_order_that_survives_a_power_cut(calls):
    applied, breaches = syncs.judge(calls)
    assert not breaches
    assert applied.keys() == syncs.RULES.keys()


@pytest.mark.parametrize(
    ("unsynced", "rule"),
    [("vectors-*", "commit"), ("shop-*", "listing"), ("*-wal", "removal"), ("*.partial-*", "copy"), ("new", "return")],
)
def test_a_missing_sync_would_be_noticed(calls, unsynced, rule):
    _, breaches = syncs.judge(
        [(name, paths) for name, paths in calls if name != "sync" or not paths[0].match(unsynced)]
    )
    assert any(breach.startswith(rule) for breach in breaches)
