"""Real search servers for the tests and benchmarks, on loopback."""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import urllib3

OPENSEARCH = os.environ.get("LSHKNN_TEST_OPENSEARCH", "3.5.0")
IMAGE = os.environ.get("LSHKNN_TEST_IMAGE", "elasticsearch:9.5.6")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def installed(version):
    """The folder that holds conda-forge's OpenSearch and its Java."""
    import rattler

    prefix = Path(tempfile.gettempdir(), f"lshknn-opensearch-{version}-{os.getuid()}")

    async def install():
        machine = rattler.VirtualPackage.detect()
        java = "openjdk=21" if version.startswith("2.") else "openjdk"  # 2 needs the Security Manager, which 24 dropped
        records = await rattler.solve(["conda-forge"], [f"opensearch={version}", java], virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    prefix.mkdir(exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (plugins := prefix / "libexec/opensearch/plugins").exists():
            asyncio.run(install())
            plugins.mkdir()
    return prefix


class Node:
    """One OpenSearch process. It can be killed, and started again on the same data."""

    def __init__(self, folder, port, settings, java):
        prefix = installed(OPENSEARCH)
        home, self.url, self._log = prefix / "libexec/opensearch", f"http://127.0.0.1:{port}", folder / "log"
        options = Path(shutil.copytree(home / "config", folder / "config")) / "jvm.options"
        options.write_text(re.sub(r"(?m)^.*(-Xlog|HeapDump|ErrorFile).*$", "", options.read_text()))
        settings = {
            "network.host": "127.0.0.1",
            "http.port": port,
            "path.data": folder / "data",
            "path.logs": folder / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            **settings,
        }
        self._command = [home / "bin/opensearch", *(f"-E{name}={value}" for name, value in settings.items())]
        variables = {
            "JAVA_HOME": prefix / "lib/jvm",
            "PATH_CONF": folder / "config",
            "JAVA_OPTS": java,
            "TMPDIR": folder,
        }
        self._options = {"env": os.environ | {f"OPENSEARCH_{name}": str(value) for name, value in variables.items()}}
        if os.geteuid() == 0:  # the server refuses to run as root
            subprocess.run(["chown", "-R", "nobody", folder], check=True)
            self._options |= {"user": "nobody", "cwd": "/"}

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def wait_for(self, count):
        """Until the cluster has so many nodes, and all copies of all shards."""
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline and self._process.poll() is None:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                url = f"{self.url}/_cluster/health?wait_for_nodes={count}&wait_for_status=green&timeout=2s"
                if urllib3.request("GET", url, retries=False, timeout=60).status == 200:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"OpenSearch did not start:\n{self._log.read_text()[-4000:]}")


@contextlib.contextmanager
def opensearch(count=1, java="-Xms1g -Xmx1g"):
    """Yield the nodes of a new cluster."""
    with contextlib.ExitStack() as stack:
        nodes, peers = [], [free_port() for _ in range(count)]
        discovery = {
            "discovery.seed_hosts": ",".join(f"127.0.0.1:{peer}" for peer in peers),
            "cluster.initial_cluster_manager_nodes": ",".join(f"node{peer}" for peer in peers),
        }
        for peer in peers:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lshknn-node-")))
            nodes.append(
                Node(folder, free_port(), {"node.name": f"node{peer}", "transport.port": peer, **discovery}, java)
            )
            nodes[-1].start()
            stack.callback(nodes[-1].kill)
        for node in nodes:
            node.wait_for(count)
        yield nodes


def docker_runs():
    return bool(shutil.which("docker")) and not subprocess.run(["docker", "info"], capture_output=True).returncode


@contextlib.contextmanager
def one_node():
    """Yield the http:// URL of the server that the suite runs on."""
    if url := os.environ.get("LSHKNN_TEST_CLUSTER"):
        yield re.sub(r"^\w+\+", "", url).rstrip("/")
    elif "LSHKNN_TEST_OPENSEARCH" not in os.environ and docker_runs():
        from testcontainers.community.elasticsearch import ElasticSearchContainer

        container = ElasticSearchContainer(IMAGE).with_env("ES_JAVA_OPTS", "-Xms1g -Xmx1g")
        container.with_env("discovery.type", "single-node")
        with container.with_env("cluster.routing.allocation.disk.threshold_enabled", "false"):
            yield f"http://{container.get_container_host_ip()}:{container.get_exposed_port(9200)}"
    else:
        with opensearch() as (node,):
            yield node.url
