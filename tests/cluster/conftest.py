import uuid

import pytest
import urllib3

import lshknn
from lshknn.engines.cluster import client, writes
from tests.cluster.proxy import proxying
from tests.support import clustered


@pytest.fixture
def prefix(server):
    yield (prefix := f"test_{uuid.uuid4().hex[:8]}")
    with lshknn.connect(f"elasticsearch+{server}", prefix=prefix) as db:
        for name in db:
            db.drop(name)


@pytest.fixture
def proxy(server):
    with proxying(server) as proxy:
        yield proxy


@pytest.fixture
def db(proxy, prefix):
    """A connection through the proxy."""
    with lshknn.connect(f"elasticsearch+http://{proxy.address}", prefix=prefix, maintenance=False) as db:
        yield db


@pytest.fixture
def other(server, prefix):
    """Another connection to the same store, straight to the server."""
    with lshknn.connect(f"opensearch+{server}", prefix=prefix, maintenance=False) as db:
        yield db


@pytest.fixture
def vectors():
    return clustered(1200)


@pytest.fixture
def shop(db, vectors):
    shop = db.create("shop", 24, "l2")
    shop.upsert(range(len(vectors)), vectors)
    shop.fit()
    return shop


@pytest.fixture
def impatient(monkeypatch):
    """As many tries as ever, with no pauses between them."""
    monkeypatch.setattr(client, "PAUSES", (0,) * len(client.PAUSES))


@pytest.fixture(autouse=True)
def small_bulks(monkeypatch):
    monkeypatch.setattr(writes, "BULK_ITEMS", 1000)


@pytest.fixture
def raw(server):
    """Call the server itself."""
    login = urllib3.make_headers(basic_auth=urllib3.util.parse_url(server).auth)

    def call(method, path, body=None):
        reply = urllib3.request(method, server + path, json=body, headers=login, timeout=60)
        assert reply.status < 300, reply.data
        return reply.json()

    return call
