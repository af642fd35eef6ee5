"""Search over a loopback socket, from one serial client that asks for ids alone.

Each server is a generator of search functions, in rising order of effort. The peers keep their indexes in the
cache folder, as those take long to build.
"""

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import orjson

import lshknn
from benchmarks.curves import K, sweep
from benchmarks.libraries import TARGETS

BEAMS = (10, 14, 20, 30, 45, 70, 110, 170, 260, 400, 640, 1000)
BIN = Path(sys.executable).parent


class BareClient:
    """The least that a keep-alive HTTP client can do, so that it is the server that is timed."""

    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self._socket.makefile("rb")

    def __call__(self, method, path, body=None):
        content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) if body else b""
        head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        self._socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(content), content))
        status, length = self._stream.readline(), 0
        for line in iter(self._stream.readline, b"\r\n"):
            name, _, value = line.partition(b":")
            length = int(value) if name.lower() == b"content-length" else length
        reply = self._stream.read(length)
        if not status.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(status + reply)
        return orjson.loads(reply)


@contextlib.contextmanager
def running(command, **options):
    """Start a server on a free port, which is added to its command, and wait until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command[0]} did not start")
            yield port
        finally:
            server.send_signal(2)


def lshknn_bare(data, cache):
    with running([BIN / "lshknn", "serve", "--store", cache / "lshknn", "--port"]) as port:
        call, path = BareClient(port), f"/collections/{data.name}/search"
        for target in TARGETS:

            def search(query, target=target):
                body = {"vector": base64.b64encode(query).decode(), "k": K, "recall": target, "include": []}
                return [hit["id"] for hit in call("POST", path, body)["hits"]]

            yield search


def lshknn_client(data, cache):
    with running([BIN / "lshknn", "serve", "--store", cache / "lshknn", "--port"]) as port:
        shop = lshknn.connect(f"http://127.0.0.1:{port}")[data.name]
        for target in TARGETS:
            yield lambda query, target=target: shop.search(query, K, recall=target, include=[]).ids


def chroma(data, cache):
    """Chroma reads `ef_search` only as it loads an index, so it is restarted for each."""
    command = [BIN / "chroma", "run", "--host", "127.0.0.1", "--path", cache / "chroma", "--port"]
    root = "/api/v2/tenants/default_tenant/databases/default_database/collections"
    with running(command) as port:
        call = BareClient(port)
        definition = {"name": data.name, "get_or_create": True, "configuration": {"hnsw": {"space": "l2"}}}
        path = f"{root}/{call('POST', root, definition)['id']}"
        for start in range(call("GET", f"{path}/count"), len(data.base), 2000):
            part = data.base[start : start + 2000]
            call("POST", f"{path}/add", {"ids": [str(start + i) for i in range(len(part))], "embeddings": part})
    for beam in BEAMS:
        with running(command) as port:
            call = BareClient(port)
            call("PUT", path, {"new_configuration": {"hnsw": {"ef_search": beam}}})

            def search(query, call=call):
                body = {"query_embeddings": query[None], "n_results": K, "include": []}
                return call("POST", f"{path}/query", body)["ids"][0]

            yield search


@contextlib.contextmanager
def postgres(cache):
    import psycopg
    from pgvector.psycopg import register_vector

    programs, folder = cache / "postgres/bin", cache / "postgres-data"
    if not programs.exists():
        install = ["micromamba", "create", "-qy", "-p", programs.parent, "-c", "conda-forge", "postgresql", "pgvector"]
        subprocess.run(install, check=True)
    owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    if not folder.exists():
        folder.mkdir()
        shutil.chown(folder, owner.get("user", os.geteuid()))
        subprocess.run(
            [programs / "initdb", "-A", "trust", "-U", "bench", folder], check=True, stdout=subprocess.DEVNULL, **owner
        )
    memory = ["--shared_buffers=4GB", "--maintenance_work_mem=4GB", "--max_wal_size=8GB"]
    with running([programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-k", "", *memory, "-p"], **owner) as port:
        address = f"host=127.0.0.1 port={port} user=bench dbname=postgres"
        while subprocess.run([programs / "pg_isready", "-q", "-d", address], check=False).returncode:
            time.sleep(0.2)
        with psycopg.connect(address, autocommit=True) as db:
            db.execute("CREATE EXTENSION IF NOT EXISTS vector")
            register_vector(db)
            yield db


def fill(db, table, data, **columns):
    """Unless it is cached: a table of ids, vectors and columns of doubles, with an index on each."""
    if db.execute("SELECT to_regclass(%s)", [f"{table}_hnsw"]).fetchone()[0]:
        return
    db.execute(f"DROP TABLE IF EXISTS {table}")
    more = "".join(f", {name} float8" for name in columns)
    db.execute(f"CREATE TABLE {table} (id int, v vector({data.base.shape[1]}) STORAGE PLAIN{more})")
    with db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["int4", "vector", *["float8"] * len(columns)])
        for row in zip(
            range(len(data.base)), data.base, *(c.astype(float).tolist() for c in columns.values()), strict=True
        ):
            copy.write_row(row)
    for name in columns:
        db.execute(f"CREATE INDEX ON {table} ({name})")
    db.execute(f"CREATE INDEX {table}_hnsw ON {table} USING hnsw (v vector_l2_ops)")
    db.execute(f"VACUUM ANALYZE {table}")


def pgvector(data, cache):
    with postgres(cache) as db:
        fill(db, data.name, data)
        db.execute("SET enable_seqscan = off")
        statement = f"SELECT id FROM {data.name} ORDER BY v <-> %b LIMIT {K}"
        for beam in BEAMS:
            db.execute(f"SET hnsw.ef_search = {beam}")
            yield lambda query: [id for (id,) in db.execute(statement, [query], prepare=True).fetchall()]


SERVERS = {"lshknn": lshknn_bare, "lshknn, Python client": lshknn_client, "pgvector": pgvector, "Chroma": chroma}


def warmed(search, queries):
    """A server that has just started may still be loading its index."""
    search(queries[0])
    return lambda: list(map(search, queries))


def compare(data, cache):
    curves = {}
    for name, server in SERVERS.items():
        with contextlib.closing(server(data, cache)) as searches:
            points = sweep((warmed(search, data.queries) for search in searches), data)
        curves[name] = [(point.recall, len(data.queries) / point.seconds) for point in points]
    return curves
