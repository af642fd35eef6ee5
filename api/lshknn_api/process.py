"""Settings of a whole process that suit a worker of the service. An application alone has no right to them."""

import contextlib
import ctypes
import logging
import platform
import sys

from lshknn import limits

# A search gives up the interpreter lock several times, and each time waits this long if a heavy call has taken it.
# Python's own is 5 ms. Much below 1, the threads that wait for the lock spend the time on waking up.
SWITCH_SECONDS = 0.001
# glibc makes up to eight heaps a core, and what one thread has freed in its own is of no use to the others.
M_ARENA_MAX, HEAPS = -8, 2
OPEN_FILES = 10 * limits.CONNECTIONS  # the usual 1,024 would run out before the connections do


def prepare() -> None:
    logging.captureWarnings(True)
    sys.setswitchinterval(SWITCH_SECONDS)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, HEAPS)
    with contextlib.suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= allowed < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if most < 0 else min(OPEN_FILES, most), most))
