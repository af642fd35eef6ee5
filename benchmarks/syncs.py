"""The order of writes and syncs, as strace sees it. A kill keeps the page cache, so this speaks for a power cut."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import lshknn
from lshknn.engines.embedded.backups import copy_store

CALLS = "/^(openat|p?write(64)?|f(data)?sync|(mkdir|rename|unlink)(at2?)?)$"
PRIMARY = re.compile(r"vectors-\d+|ledger\.sqlite(-wal)?|catalogue\.sqlite")
RULES = {
    "commit": "A commit begins only once its vectors, and the name of their file, are synced",
    "listing": "The catalogue changes only once all else is synced",
    "removal": "An old vector file is removed only once the commit that leaves it is synced",
    "copy": "A backup or a restored store gets its name only once all of it is synced",
    "return": "A call returns only once all that it has written, and every new name, is synced",
}


def workload(folder):
    """Every kind of change. After each call it writes a mark for the trace."""
    vectors = np.random.default_rng(0).standard_normal((1200, 16))
    with lshknn.connect(folder / "store", maintenance=False) as db:
        for call in (
            lambda: db.create("shop", dim=16),
            lambda: db["shop"].upsert(range(1200), vectors, [{"name": "boot"}] * 1200),
            lambda: db["shop"].upsert("one", vectors[0], wait=False),
            lambda: db["shop"].update("one", {"price": 5}),
            lambda: db["shop"].fit(),
            lambda: db["shop"].delete(range(800)),  # which compacts
            lambda: db["shop"].upsert("two", vectors[1]),
            lambda: db.alias("live", "shop"),
            lambda: copy_store(folder / "store", folder / "new/backup", 60),
            lambda: copy_store(folder / "new/backup", folder / "restored", 60),
            lambda: db.alias("live", None),
            lambda: db.drop("shop"),
        ):
            call()
            os.write(1, b"returned\n")


def trace(folder):
    """The calls of the workload that succeeded, each with its paths in `folder`."""
    folder, calls = folder.resolve(), []
    (folder / "restored").mkdir()  # so one copy goes to a folder that exists, and one to a new one
    strace = ["strace", "-y", "-z", "-s", "10", "-e", f"trace={CALLS}", "-o", folder / "trace"]
    command = [*strace, sys.executable, "-m", "benchmarks.syncs", folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=Path(__file__).parents[1])
    for line in (folder / "trace").read_text().splitlines():
        name = re.sub(r"^[pf](data)?|(64|at2?)$", "", line.partition("(")[0])
        paths = [Path(path) for path in re.findall(rf'[<"]({re.escape(str(folder))}[^>"]*)', line)]
        if name == "write" and '"returned' in line:
            calls.append(("return", []))
        elif paths and (name != "open" or "O_CREAT" in line):
            calls.append((name, paths))
    return calls


def judge(calls):
    """How often each rule applied, and the breaches."""
    applied, breaches = Counter(), []
    existing, contents, names = set(), set(), set()  # the last two are not durable yet
    awaits_commit = False  # a new vector file does

    def require(rule, unsynced):
        applied[rule] += 1
        if unsynced:
            breaches.append(f"{rule}: {sorted(map(str, unsynced))}")

    for name, paths in calls:
        if name == "return":
            require("return", contents | names)
            continue
        path = paths[0]
        is_log = path.name.endswith("-wal")
        if name == "mkdir" or (name in ("open", "write") and PRIMARY.fullmatch(path.name)):
            if path not in existing and not (is_log and name == "open"):  # an empty log holds nothing
                existing.add(path)
                names.add(path)
                awaits_commit |= path.name.startswith("vectors-") and path.name != "vectors-0" and not _is_draft(path)
            if name == "write":
                if is_log:
                    require("commit", {p for p in contents | names if p.match(f"{path.parent}/vectors-*")})
                elif path.name == "catalogue.sqlite" and not _is_draft(path):
                    require("listing", (contents | names) - {path})
                contents.add(path)
        elif name == "sync":
            awaits_commit &= not (is_log and path in contents)
            contents.discard(path)
            names = {p for p in names if p.parent != path}
        elif name == "unlink":
            existing.discard(path)
            if path.name.startswith("vectors-"):
                require("removal", {path} if awaits_commit else set())
            elif path.name == "catalogue.sqlite-journal":  # this is the catalogue's commit
                names.add(path)
        elif name == "rename" and _is_draft(path) and not _is_draft(paths[1]):
            require("copy", {p for p in contents | names if p != path and p.is_relative_to(path)})
            if paths[1].name == "catalogue.sqlite":
                require("copy", {p for p in names if p.parent == paths[1].parent})
            names = names - {path} | {paths[1]}
    return applied, breaches


def _is_draft(path):
    return ".partial-" in str(path)


if __name__ == "__main__":
    workload(Path(sys.argv[1]))
