"""lshknn's service beside pgvector and Chroma: searches by one client and by 32, loading, and single writes.

The peers keep the indexes that are searched in the cache folder, as those take long to build.
"""

import base64
import contextlib
import functools
import itertools
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import click

import lshknn
from benchmarks import report, sets
from benchmarks.clients import BareClient, Speed, connect, drive, http_json, http_request, is_whole_http
from benchmarks.curves import LEVEL, K, speed_at, timed

BIN = Path(sys.executable).parent
SETS, CLIENT = ("fashion", "wordnet", "glove"), "lshknn, Python client"
BY_DISTANCE = [name for name, (_, metric) in sets.SETS.items() if metric != "dot"]  # the peers are set up for l2
LEVELS, CROWD = (0.9, LEVEL, 0.99), 32
TARGETS = (0.85, 0.9, 0.935, 0.96, 0.98, 0.99, 0.995)
BEAMS = (10, 16, 25, 40, 64, 100, 160, 250, 400, 640, 1000)
# Links an item, and the beam while building. Each peer's first is its default, which is also the quicker to build.
# Chroma gets no other: a request takes it over a millisecond at any beam, so its graph is not what limits it most.
PGVECTOR_BUILDS, CHROMA_BUILDS = ((16, 64), (32, 128)), ((16, 100),)
LOADED, BATCH = 50_000, 5000  # items
WARM_UP, WINDOW, WRITING = 1.0, 0.4, 1.0  # seconds


class Searches(NamedTuple):
    """A server at one effort."""

    connections: list[socket.socket]
    requests: list[bytes]  # one for each query
    is_whole: Callable[[bytes], bool]
    ids: Callable[[bytes], list]  # of a reply


@contextlib.contextmanager
def running(command, log=subprocess.DEVNULL, **options):
    """Start a server on a free port, which is added to its command, and wait until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, stderr=log, **options) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            else:
                raise RuntimeError(f"{command[0]} did not start")
            yield port
        finally:
            server.send_signal(signal.SIGINT)


@contextlib.contextmanager
def crowd(make):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(make()) for _ in range(CROWD)]


def encoded(vector):
    return base64.b64encode(vector).decode()


def batches(vectors, first=0):
    for start in range(first, len(vectors), BATCH):
        part = vectors[start : start + BATCH]
        yield [str(start + i) for i in range(len(part))], list(map(encoded, part))


def load_and_write(load, write, data):
    """The rate of loading a prefix of the set, and then the Speed of writing further items one by one."""
    _, seconds = timed(lambda: load(replace(data, base=data.base[:LOADED])))
    rows = iter(range(LOADED, len(data.base)))
    return LOADED / seconds, serially(lambda row: write(row, data.base[row]), rows, WRITING)[0]


def serially(call, arguments, seconds):
    waits, results, start = [], [], time.perf_counter()
    for argument in arguments:
        result, wait = timed(lambda argument=argument: call(argument))
        waits.append(wait)
        results.append(result)
        if time.perf_counter() > start + seconds:
            break
    return Speed.of(waits, sum(waits)), results


# lshknn


@contextlib.contextmanager
def service(store, workers=1):
    """Each worker says in its log when it is warm."""
    with tempfile.NamedTemporaryFile() as log:
        command = [BIN / "lshknn", "serve", "--store", store, "--no-maintenance", "--workers", str(workers), "--port"]
        with running(command, log) as port:
            deadline = time.monotonic() + 300
            while (logged := Path(log.name).read_text()).count('"message": "ready"') < workers:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"lshknn did not become ready:\n{logged}")
                time.sleep(0.05)
            yield port


def lshknn_searches(port, data):
    path = f"/collections/{data.name}/search"
    with crowd(lambda: connect(port)) as connections:
        for target in TARGETS:
            bodies = ({"vector": encoded(query), "k": K, "recall": target, "include": []} for query in data.queries)
            requests = [http_request("POST", path, body) for body in bodies]
            yield Searches(connections, requests, is_whole_http, lambda r: [hit["id"] for hit in http_json(r)["hits"]])


def client_curve(port, data):
    with lshknn.connect(f"http://127.0.0.1:{port}") as db:
        shop, curve = db[data.name], []
        for target in TARGETS:
            search = functools.partial(shop.search, k=K, recall=target, include=[])
            recall = data.recall([search(query).ids for query in data.queries])
            curve.append(Point(recall, serially(search, itertools.cycle(data.queries), WINDOW)[0], None))
        return curve


def lshknn_writes(folder, data):
    with service(folder) as port:
        call, path = BareClient(port), f"/collections/{data.name}"

        def load(prefix):
            call("PUT", path, {"dim": prefix.base.shape[1], "metric": prefix.metric})
            for ids, vectors in batches(prefix.base):
                call("POST", f"{path}/items", {"ids": ids, "vectors": vectors})
            call("POST", f"{path}/fit")

        def write(row, vector):
            call("POST", f"{path}/items", {"ids": [row], "vectors": [encoded(vector)]})

        return load_and_write(load, write, data)


# Chroma

CHROMA_ROOT = "/api/v2/tenants/default_tenant/databases/default_database/collections"


def chroma(folder):
    return running([BIN / "chroma", "run", "--host", "127.0.0.1", "--path", folder, "--port"])


def fill_chroma(call, data, build):
    """Add what is not there yet, and return the collection's path."""
    graph = {"space": "l2", "max_neighbors": build[0], "ef_construction": build[1]}
    definition = {"name": data.name, "get_or_create": True, "configuration": {"hnsw": graph}}
    path = f"{CHROMA_ROOT}/{call('POST', CHROMA_ROOT, definition)['id']}"
    for ids, vectors in batches(data.base, call("GET", f"{path}/count")):
        call("POST", f"{path}/add", {"ids": ids, "embeddings": vectors})
    return path


def chroma_searches(cache, data, build):
    """Chroma reads `ef_search` only as it loads an index, so it is restarted for each."""
    folder = cache / "chroma" / "{}-{}-{}".format(data.name, *build)
    with chroma(folder) as port:
        path = fill_chroma(BareClient(port), data, build)
    bodies = ({"query_embeddings": query[None], "n_results": K, "include": []} for query in data.queries)
    requests = [http_request("POST", f"{path}/query", body) for body in bodies]
    for beam in BEAMS:
        with chroma(folder) as port, crowd(lambda port=port: connect(port)) as connections:
            BareClient(port)("PUT", path, {"new_configuration": {"hnsw": {"ef_search": beam}}})
            drive(connections[:1], requests, is_whole_http, 0, at_least=1)  # alone, so that it loads the index once
            yield Searches(connections, requests, is_whole_http, lambda reply: http_json(reply)["ids"][0])


def chroma_writes(folder, data):
    with chroma(folder) as port:
        call, paths = BareClient(port), []

        def load(prefix):
            paths.append(fill_chroma(call, prefix, CHROMA_BUILDS[0]))
            call("POST", f"{paths[0]}/query", {"query_embeddings": data.queries[:1], "include": []})

        def write(row, vector):
            call("POST", f"{paths[0]}/add", {"ids": [str(row)], "embeddings": [encoded(vector)]})

        return load_and_write(load, write, data)


# pgvector


@contextlib.contextmanager
def postgres(cache, folder="postgres-data"):
    import psycopg
    from pgvector.psycopg import register_vector

    programs, folder = cache / "postgres/bin", cache / folder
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


def fill(db, table, data, build=PGVECTOR_BUILDS[0], **columns):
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
    graph = "m = {}, ef_construction = {}".format(*build)
    db.execute(f"CREATE INDEX {table}_hnsw ON {table} USING hnsw (v vector_l2_ops) WITH ({graph})")
    db.execute(f"VACUUM ANALYZE {table}")


def execution(statement, vector):
    """PostgreSQL's Bind, Execute and Sync messages, for a prepared statement that takes one binary vector."""
    value = struct.pack("!hh", len(vector), 0) + vector.astype(">f4").tobytes()
    bind = b"\0%b\0%b%b\0\0" % (statement.encode(), struct.pack("!hhhi", 1, 1, 1, len(value)), value)
    messages = (b"B", bind), (b"E", bytes(5)), (b"S", b"")
    return b"".join(kind + struct.pack("!i", 4 + len(content)) + content for kind, content in messages)


def is_whole_postgres(reply):
    return reply.endswith(b"Z\0\0\0\5I")  # ReadyForQuery


def postgres_ids(reply):
    ids = []
    while reply:
        kind, length = struct.unpack_from("!ci", reply)
        if kind == b"E":
            raise RuntimeError(reply)
        if kind == b"D":
            ids.append(reply[11 : 1 + length])
        reply = reply[1 + length :]
    return ids


def pgvector_searches(db, data, build):
    """psycopg logs in and prepares the statement. The searches then go over its sockets without it."""
    table = "{}_{}_{}".format(data.name, *build)
    fill(db, table, data, build)
    db.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
    db.execute("SELECT pg_prewarm(%s), pg_prewarm(%s)", [table, f"{table}_hnsw"])
    requests = [execution("nearest", query) for query in data.queries]
    with crowd(lambda: db.connect(db.info.dsn, autocommit=True)) as sessions:
        for session in sessions:
            session.execute("SET enable_seqscan = off")
            session.execute(f"PREPARE nearest(vector) AS SELECT id FROM {table} ORDER BY v <-> $1 LIMIT {K}")
        sockets = (socket.socket(fileno=os.dup(session.fileno())) for session in sessions)
        with crowd(sockets.__next__) as connections:
            for beam in BEAMS:
                for session in sessions:
                    session.execute(f"SET hnsw.ef_search = {beam}")
                yield Searches(connections, requests, is_whole_postgres, postgres_ids)


def pgvector_writes(db, data):
    def write(row, vector):
        db.execute("INSERT INTO loaded VALUES (%s, %b)", [row, vector], prepare=True)

    db.execute("DROP TABLE IF EXISTS loaded")
    return load_and_write(lambda prefix: fill(db, "loaded", prefix), write, data)


# Measuring and reporting


class Point(NamedTuple):
    recall: float
    alone: Speed
    crowded: Speed | None


def sweep(efforts, data):
    """Rising efforts, up to the highest level. The crowd asks every query, which gives the recall."""
    curve = []
    with contextlib.closing(efforts):
        for connections, requests, is_whole, ids in efforts:
            drive(connections, requests, is_whole, WINDOW / 4 if curve else WARM_UP)
            crowded, replies = drive(connections, requests, is_whole, WINDOW, at_least=len(requests))
            recall = data.recall(list(map(ids, replies))[: len(requests)])
            curve.append(Point(recall, drive(connections[:1], requests, is_whole, WINDOW)[0], crowded))
            if recall >= LEVELS[-1]:
                break
    return curve


def measure(data, cache):
    """By system: a curve for each build setting, and the results of `load_and_write`."""
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        folder = Path(scratch)
        with lshknn.connect(folder / "whole", maintenance=False) as store:
            shop = store.create(data.name, data.base.shape[1], data.metric)
            shop.upsert(range(len(data.base)), data.base)
            shop.fit()
        with service(folder / "whole", os.cpu_count()) as port:
            curves = {"lshknn": [sweep(lshknn_searches(port, data), data)], CLIENT: [client_curve(port, data)]}
        writes = {"lshknn": lshknn_writes(folder / "prefix", data)}
        with postgres(cache, "postgres-servers") as db:
            curves["pgvector"] = [sweep(pgvector_searches(db, data, b), data) for b in PGVECTOR_BUILDS]
            writes["pgvector"] = pgvector_writes(db, data)
        curves["Chroma"] = [sweep(chroma_searches(cache, data, b), data) for b in CHROMA_BUILDS]
        writes["Chroma"] = chroma_writes(folder / "chroma", data)
    return curves, writes


def rates(curve, mode):
    return [(point.recall, getattr(point, mode).rate) for point in curve]


def best_at(curves, mode, level):
    """The Speed of the best build setting that reaches the level, and a mark if none does."""
    reaching = [curve for curve in curves if max(point.recall for point in curve) >= level]
    best = max(reaching or curves, key=lambda curve: speed_at(rates(curve, mode), level))

    def wait(name):
        return 1 / speed_at([(point.recall, 1 / getattr(getattr(point, mode), name)) for point in best], level)

    return Speed(speed_at(rates(best, mode), level), wait("p50"), wait("p99")), "" if reaching else "< "


def cell(speed, mark=""):
    return speed.rate, f"{mark}{speed.rate:,.0f} ({1000 * speed.p50:.2f}, {1000 * speed.p99:.2f})"


def section(title, cells):
    """`cells` has a rate and its text, by set and then by system."""
    columns = cells.values()
    rows = [[system, *(column[system][1] for column in columns), ""] for system in next(iter(columns))]
    for peer in ("pgvector", "Chroma"):
        ratios = [column["lshknn"][0] / column[peer][0] for column in columns]
        rows.append([f"**lshknn ÷ {peer}**", *(f"**{ratio:.2f}**" for ratio in (*ratios, geometric_mean(ratios)))])
    return f"## {title}\n\n{report.table(['', *cells, 'geometric mean'], rows)}"


def write(curves, writes, out):
    """The first two are by set, and then as `measure` gives them."""

    def each(results, figure):
        return {
            name: {system: shown for system, result in systems.items() if (shown := figure(result))}
            for name, systems in results.items()
        }

    def searching(who, mode, level):
        cells = each(curves, lambda tried: getattr(tried[0][0], mode) and cell(*best_at(tried, mode, level)))
        return section(f"{who}: searches a second at recall@10 = {level}", cells)

    out.mkdir(parents=True, exist_ok=True)
    title = "Over a socket, one client"
    lines = each(curves, lambda tried: [point for curve in tried for point in rates(curve, "alone")])
    report.plot(lines, title, out / "servers.png")
    sections = [
        f"# lshknn, pgvector and Chroma as servers\n\nWritten by `make bench-servers` on {report.machine()},"
        " which the server and its clients share. In brackets are the p50 and the p99 of a request, in milliseconds."
        " `<` marks a system that never reached the recall; it is credited with the speed of its highest."
        " Each peer is credited with the best of its graphs, given as (links, beam while building):"
        f" pgvector {' and '.join(map(str, PGVECTOR_BUILDS))},"
        f" Chroma {' and '.join(map(str, CHROMA_BUILDS))}.\n",
        searching("One client", "alone", LEVEL) + f"\n![{title}](servers.png)\n",
        searching(f"{CROWD} clients", "crowded", LEVEL),
        *(searching("One client", "alone", level) for level in LEVELS if level != LEVEL),
        section(
            f"Items loaded a second: the first {LOADED:,}, until they are indexed",
            each(writes, lambda result: (result[0], f"{result[0]:,.0f}")),
        ),
        section("One client: durable writes of one item a second", each(writes, lambda result: cell(result[1]))),
    ]
    (out / "servers.md").write_text(text := "\n".join(sections))
    return text


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(BY_DISTANCE), default=SETS)
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Sets and indexes.")
@click.option("--out", type=Path, default=Path("docs/results"), show_default=True)
def main(names, cache, out):
    cache, curves, writes = cache.resolve(), {}, {}
    for name in names:
        click.echo(f"{name} ...")
        curves[name], writes[name] = measure(sets.load(name, cache), cache)
        text = write(curves, writes, out)
    click.echo(text)


if __name__ == "__main__":
    main()
