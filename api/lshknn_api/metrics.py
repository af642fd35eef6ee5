"""Prometheus metrics. No label takes its value from a request, so no caller can add a series.

Where PROMETHEUS_MULTIPROC_DIR is set, each worker keeps its figures in files there, and a scrape sums them.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lshknn import limits
from lshknn.engines.protocol import Engine
from lshknn.errors import Error

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OWN = CollectorRegistry()
_PATIENCE = 2.0  # seconds; a store in trouble must not make a scrape miss the figures that show it
_SECONDS = (0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, registry=_OWN, multiprocess_mode="livesum")


REQUESTS = Histogram(
    "lshknn_request_seconds", "From headers to reply.", ["operation", "status"], registry=_OWN, buckets=_SECONDS
)
CUT = Counter("lshknn_connections_cut", "Connections closed for a limit.", ["reason"], registry=_OWN)
IN_LANE = _gauge("lshknn_lane_requests", "Requests that wait for a thread, or run in one.", "lane", "state")
HELD = _gauge("lshknn_request_memory_bytes", "The estimated memory of the large requests in progress.")
READY = _gauge("lshknn_ready_workers", "Workers that are warm, and whose last look at the store succeeded.")


class _Collections(Collector):
    """Read from the store at each scrape, so they are the same from any worker."""

    def __init__(self, engine: Engine, names: list[str]) -> None:
        self._engine, self._names = engine, names

    def collect(self) -> Iterator[Metric]:
        items = GaugeMetricFamily("lshknn_items", "Items stored.", labels=["collection"])
        calibrated = GaugeMetricFamily("lshknn_calibrated", "0 while searches are exact.", labels=["collection"])
        deadline = time.monotonic() + _PATIENCE
        for name in itertools.takewhile(lambda _: time.monotonic() < deadline, self._names[: limits.WATCHED]):
            with contextlib.suppress(Error):  # it has been dropped, or is damaged
                status = self._engine.open(name).view().status
                items.add_metric([name], status.items)
                calibrated.add_metric([name], status.is_calibrated)
        yield from (items, calibrated)


def scrape(engine: Engine, names: list[str]) -> bytes:
    registry = CollectorRegistry()
    if folder := os.environ.get(FOLDER_VARIABLE):
        _forget_dead_workers(Path(folder))
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(_OWN)
    registry.register(_Collections(engine, names))
    return generate_latest(registry)


def _forget_dead_workers(folder: Path) -> None:
    """Their counts stay in the totals, but their gauges must go, and uvicorn does not say when one dies."""
    for file in folder.glob("gauge_livesum_*.db") if os.name == "posix" else ():
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except OSError:
            file.unlink(missing_ok=True)
