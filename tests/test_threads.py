"""The host program gets its BLAS threads back. Each case is a process, as the limit is one for the whole of it."""

import os
import subprocess
import sys

import pytest

SET_UP = """
import os, threading, numpy, threadpoolctl
from lshknn.threads import blas
entered, may_leave, left = threading.Event(), threading.Event(), threading.Event()
def work():
    with blas.alone():
        entered.set()
        may_leave.wait()
    left.set()
    threading.Event().wait()
def show():
    print(threadpoolctl.threadpool_info()[0]["num_threads"], flush=True)
show()
threading.Thread(target=work, daemon=True).start()
entered.wait()
show()
"""
OVERLAP = "with blas.alone():\n    may_leave.set()\n    left.wait()\nshow()"
FORK = "os.waitpid(child, 0) if (child := os.fork()) else show()"


@pytest.mark.parametrize("script", [OVERLAP, FORK], ids=["work that overlaps", "a fork"])
def test_the_limit_on_blas_is_lifted_after(script):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run([sys.executable, "-c", SET_UP + script], env=environment, capture_output=True, check=True)
    before, during, after = map(int, done.stdout.split())
    assert (during, after) == (1, before)
