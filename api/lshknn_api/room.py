"""A bound on the memory of the requests in progress, from the first byte of a body to the last of its reply."""

import contextlib
import threading
from collections.abc import Iterator

from lshknn import limits
from lshknn_api import metrics
from lshknn_api.bodies import LARGE
from lshknn_api.problems import overloaded


class Room:
    """A request takes its share as its bytes arrive, so one that only announces a large body keeps out no other."""

    def __init__(self) -> None:
        self._used, self._lock = 0, threading.Lock()

    @contextlib.contextmanager
    def share(self) -> Iterator["Share"]:
        share = Share(self)
        try:
            yield share
        finally:
            share.resize(0)

    def exchange(self, old: int, new: int, may_refuse: bool) -> None:
        with self._lock:
            # Only the others count. So whatever the limits allow can get in, and of several that grow, one finishes.
            if may_refuse and new > old and self._used - old >= limits.ROOM_BYTES:
                raise overloaded("other large requests take up its memory")
            self._used += new - old
        metrics.HELD.inc(new - old)


class Share:
    """A small request has none, and so is never refused for want of room. The limit on connections bounds those."""

    def __init__(self, room: Room) -> None:
        self._room, self.size = room, 0

    def resize(self, size: int, may_refuse: bool = True) -> None:
        if (size := size if size > LARGE else 0) != self.size:
            self._room.exchange(self.size, size, may_refuse)
            self.size = size
