"""Warms a worker up, and then keeps an eye on its store, so that a probe never waits for one that is down."""

import logging
import math
import threading
import time

from lshknn.errors import Error
from lshknn.local import Local
from lshknn_api import metrics

# In seconds. A cluster that has stopped answering shows as a look that does not end.
PAUSE, LONGEST_LOOK = 2.0, 15.0

log = logging.getLogger("lshknn")


class Watch:
    def __init__(self, local: Local) -> None:
        self.warm = threading.Event()  # the kernels are compiled and the embedders loaded
        self._local, self._ending = local, threading.Event()
        self._names: list[str] = []
        self._good_until, self._is_down = -math.inf, False

    @property
    def names(self) -> list[str] | None:
        """Of the collections, or None unless the worker is ready."""
        return self._names if time.monotonic() < self._good_until else None

    def start(self) -> None:
        threading.Thread(target=self._run, name="lshknn watch", daemon=True).start()

    def stop(self) -> None:
        self._ending.set()

    def _run(self) -> None:
        for name in self._local.embedders.offered or ():
            try:
                self._local.embedders[name]
            except Error as error:  # each request for it reports that too, and tries again
                log.error("%s", error)
        while not self._ending.is_set():
            self._look()
            self._ending.wait(PAUSE)

    def _look(self) -> None:
        try:
            # After an outage too: upkeep sees only the collections that are open.
            if is_news := self._is_down or not self.warm.is_set():
                self._local.engine.warm_up()
            self._names = self._local.engine.names()
        except Exception as error:
            if not (self._is_down or self._ending.is_set()):
                log.error("the store cannot be read: %s", error, exc_info=not isinstance(error, Error))
            self._good_until, self._is_down = -math.inf, True
        else:
            self.warm.set()
            self._good_until, self._is_down = time.monotonic() + PAUSE + LONGEST_LOOK, False
            if is_news:
                log.info("ready")
        metrics.READY.set(not self._is_down)
