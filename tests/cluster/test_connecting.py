import base64
import logging
import re
import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
import trustme
from elasticsearch import Elasticsearch

import lshknn
from tests.cluster.proxy import proxying
from tests.nodes import free_port
from tests.support import running

SECRET = "s3cret/+?#=:,"
BASIC = "Basic " + base64.b64encode(f"shop:{SECRET}".encode()).decode()


def test_a_dead_host_is_passed_over(proxy, prefix):
    hosts = f"127.0.0.1:{free_port()},{proxy.address},127.0.0.1:{free_port()}"
    with lshknn.connect(f"elasticsearch+http://{hosts}?prefix={prefix}") as db:
        shop = db.create("shop", 2)
        for i in range(6):
            shop.upsert(i, [1, i])
        assert shop.count() == 6


@pytest.mark.parametrize(
    ("login", "options", "header"),
    [
        (f"shop:{SECRET}@", {}, BASIC),
        (f"shop:{quote(SECRET, safe='')}@", {}, BASIC),
        (f":{SECRET}@", {}, f"ApiKey {SECRET}"),
        ("", {"api_key": SECRET}, f"ApiKey {SECRET}"),
    ],
)
@pytest.mark.usefixtures("impatient")
def test_credentials_reach_the_cluster_but_no_log_or_error(proxy, prefix, caplog, login, options, header):
    caplog.set_level(logging.DEBUG)
    with lshknn.connect(f"opensearch+http://{login}{proxy.address}", prefix=prefix, **options) as db:
        assert db.create("shop", 2).count() == 0
        assert {request.headers["authorization"] for request in proxy.requests} == {header}
        said = ""
        for reply, kind in [
            ((401, {}), lshknn.Unauthorized),
            ((502, b"Bad"), lshknn.Unavailable),
            (None, lshknn.Error),
        ]:
            proxy.intercept = lambda _, reply=reply: reply
            with pytest.raises(kind) as error:
                db.names()
            said += "".join(traceback.format_exception(error.value))
    assert "_search" in caplog.text
    assert not re.search(f"s3cr|{BASIC[6:16]}", caplog.text + said)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("elasticsearch+http://shop:s3cret@", "a cluster's URL is"),
        ("elasticsearch+http://shop:s3cret@host:port", "malformed"),
        ("elasticsearch+http://shop:s3cret", "malformed"),
        ("elasticsearch+http://s3cret@host:1", "user:password@, or :API_KEY@"),
        ("elasticsearch+http://host:1?password=s3cret", "only the options"),
        ("elasticsearch+http://host:1?prefix=a-b", "a prefix is"),
        ("elasticsearch+http://host:1?prefix=", "a prefix is"),
        ("elasticsearch+http://host:1?ca=x", r"with \+https"),
        ("elasticsearch+https://host:1?ca=/nowhere", "PEM certificates"),
        ("elasticsearch://shop:s3cret@host:1", r"starts with elasticsearch\+http"),
        ("elasticsearch+https://shop:s3cret@x/y@host:1", "any other @ as %40"),
        ("elasticsearch+https://host:1?ca=/home/s3cret@elsewhere/ca.pem", "any other @ as %40"),
        ("elasticsearch+https://shop:s3cret@host:1?ca=/home/a@elsewhere/ca.pem", "PEM certificates"),
        (7, "not int"),
    ],
)
def test_a_bad_address_is_refused_without_being_shown(url, cause):
    with pytest.raises(lshknn.InvalidInput, match=cause) as error:
        lshknn.connect(url)
    assert "s3cret" not in str(error.value)


def test_tls_is_verified(server, prefix, tmp_path):
    authority, ca = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca)
    with proxying(server, authority.issue_cert("127.0.0.1")) as proxy:
        url = f"elasticsearch+https://{proxy.address}?prefix={prefix}"
        with lshknn.connect(url) as db, pytest.raises(lshknn.Unavailable, match="pass its certificate as `ca`"):
            db.names()
        assert not proxy.requests
        with lshknn.connect(url, ca=ca) as db, lshknn.connect(f"{url}&ca={ca}") as same:
            db.create("shop", 2)
            assert same.names() == ["shop"]
    with (
        proxying(server, authority.issue_cert("another.example")) as proxy,
        lshknn.connect(f"elasticsearch+https://{proxy.address}", ca=ca) as db,
        pytest.raises(lshknn.Unavailable, match="TLS"),
    ):
        db.names()


def test_a_users_own_client_is_used_as_it_was_set_up_and_left_open(proxy, prefix, vectors):
    with Elasticsearch(f"http://{proxy.address}", api_key="key") as client:
        with lshknn.connect(client, prefix=prefix) as db:
            shop = db.create("shop", 24, "l2")
            shop.upsert(range(1200), vectors)
            shop.fit()
            assert shop.search_batch(vectors[:3], 1).ids.ravel().tolist() == ["0", "1", "2"]
            assert shop.delete([0, "x"]).not_found == ["x"]
            with pytest.raises(lshknn.NotFound):
                db["other"]
            index = shop.info().index
        assert client.count(index=index)["count"] == 1199
    assert {request.headers["authorization"] for request in proxy.requests} == {"ApiKey key"}


def test_only_indices_under_the_prefix_are_touched(db, proxy, prefix, shop, vectors, raw):
    shop.search(id=1)
    shop.update(1, {"a": 1})
    assert db.names() == ["shop"]
    db.drop("shop")
    assert {r.path for r in proxy.requests if not r.path.startswith(f"/{prefix}-")} == {"/_search/scroll"}
    assert list(raw("GET", f"/{prefix}*/_alias")) == [f"{prefix}-catalogue"]
    assert raw("GET", f"/{prefix}-catalogue/_count")["count"] == 0


def test_replicas_of_the_service_share_a_cluster_and_hide_its_password(proxy, prefix, vectors):
    store = f"elasticsearch+http://shop:{SECRET}@{proxy.address}?prefix={prefix}"
    with (
        running("serve", "--store", store) as (one, printed),
        running("serve", "--store", store) as (two, _),
        lshknn.connect(one) as first,
        lshknn.connect(two) as second,
    ):
        assert "s3cr" not in printed
        first.create("shop", 2, mapping={"seller": "ip"}).upsert("a", [1, 2])
        assert second["shop"].search([1, 2]).ids == ["a"]
        first.drop("shop")
        first.create("shop", 24, mapping={"seller": "ip"}).upsert(range(1200), vectors)
        second["shop"].fit()
        assert first["shop"].search(vectors[5], 1).ids == ["5"]
        assert first["shop"].es_query(vectors[5]).keys() == second["shop"].es_query(vectors[5]).keys()
        with pytest.raises(lshknn.PartialWrite, match="seller") as error:
            first["shop"].update([1, 2], [{"seller": "::1"}, {"seller": "ask"}])
        assert error.value.ids == ["2"]


def test_a_process_that_only_searches_never_imports_numba(server, prefix, shop):
    program = "import lshknn, sys; lshknn.connect(sys.argv[1])['shop'].search(id=1); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, f"opensearch+{server}?prefix={prefix}"], check=True)
