"""A real `lshknn serve`, as its operator sees it: processes, memory, logs and metrics."""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support import LSHKNN, wait_until_ready

PATIENCE = 120  # seconds, after which a request counts as hung


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    log_file: Path

    def call(self, method, path, body=None, key=None, headers=None):
        """Once, on a connection of its own. A dictionary is sent as JSON."""
        headers = (headers or {}) | ({"authorization": f"Bearer {key}"} if key else {})
        content = json.dumps(body) if isinstance(body, dict) else body
        with urllib3.PoolManager(retries=False, timeout=PATIENCE) as pool:
            return pool.request(method, self.url + path, body=content, headers=headers)

    def socket(self):
        return socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=PATIENCE)

    def samples(self, key=None):
        text = self.call("GET", "/metrics", key=key).data.decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def workers(self):
        """The process id of each that has become ready."""
        return list(dict.fromkeys(entry["process"] for entry in self.log() if entry["message"] == "ready"))


def memory(process_id, kind):
    """In bytes. `kind` is a line of Linux's /proc/PID/status."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) << 10


def head(path, length, method="POST"):
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


@contextlib.contextmanager
def serve(store, *flags, wait=True, **options):
    command = [LSHKNN, "serve", "--port", "0", "--store", store, *flags]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **options) as process,
    ):
        try:
            announced = next(filter(None, (re.search(r"Serving .* at (\S+)", line) for line in process.stdout)), None)
            assert announced, Path(log.name).read_text()
            if wait:
                wait_until_ready(announced[1])
            yield Served(announced[1], process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
        assert process.returncode == 0, Path(log.name).read_text()[-2000:]


def nearest(served):
    """Search `shop` of the `store` fixture in the fast lane, and in a thread."""
    replies = [served.call("POST", "/collections/shop/search", {"vector": [3.1, 0], "k": k}) for k in (1, 500)]
    assert [reply.status for reply in replies] == [200, 200]
    return {reply.json()["hits"][0]["id"] for reply in replies}
