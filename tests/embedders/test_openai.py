"""The real client, against a local server."""

import numpy as np
import pytest
import urllib3

import lshknn
from tests.embedders.conftest import bag_of_words
from tests.support import running


@pytest.fixture
def db(tmp_path, api):
    with lshknn.connect(tmp_path, maintenance=False) as db:
        yield db


@pytest.fixture
def shop(db):
    return db.create("shop", embedder="openai:bag")


@pytest.mark.parametrize(("count", "words", "packs"), [(2500, 2, True), (200, 1000, False)])
def test_requests_keep_to_the_limits_and_replies_are_matched_by_index(shop, api, count, words, packs):
    texts, api.packs, api.busy = [f"word{i} " * words + f"other{i % 7}" for i in range(count)], packs, 3
    shop.upsert(range(count), texts=texts)
    assert np.array_equal([item.vector for item in shop.get(range(count))], [*map(bag_of_words, texts)])
    assert (api.refusals, api.busy) == (0, 0)
    assert len(api.sizes) < 12


def test_a_service_with_a_lower_limit_is_learnt(shop, api):
    api.most = 32
    shop.upsert(range(100), texts=["boot"] * 100)
    api.refusals = 0
    assert shop.upsert(range(300), texts=["boot"] * 300).count == 300
    assert api.refusals == 0


def test_failures_name_their_cause_and_write_nothing(shop, api):
    with pytest.raises(lshknn.InvalidInput, match=r"the text of item 'long'.*maximum context"):
        shop.upsert(["a", "b", "long"], texts=["boot", "clog", "x" * 40_000])
    api.arrange = lambda data: [entry | {"index": 0} for entry in data]
    with pytest.raises(lshknn.Unavailable, match="one `index` for each"):
        shop.upsert(["a", "b"], texts=["boot", "clog"])
    api.busy = 100
    with pytest.raises(lshknn.Unavailable, match="Rate limit"):
        shop.upsert("a", texts="boot")
    assert shop.count() == 0


def test_a_wrong_key_is_not_shown(db, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    with pytest.raises(lshknn.Unavailable, match="Incorrect API key") as refusal:
        db.create("shop", embedder="openai:bag")
    assert "sk-wrong" not in str(refusal.value)
    assert db.names() == []


def test_a_service_offers_only_what_its_operator_has_configured(db, tmp_path, api):
    db.create("theirs", 32, embedder="openai:costly", load_embedder=False)
    with running("serve", "--store", tmp_path, "--embedder", "openai:bag") as (url, _), lshknn.connect(url) as remote:
        remote.create("shop", embedder="openai:bag")
        items = [{"id": "a", "text": "red boot"}, {"id": "b", "text": "blue clog", "metadata": {"n": 1}}]
        assert urllib3.request("POST", f"{url}/collections/shop/items", json={"items": items}).status == 200
        assert [hits.ids for hits in remote["shop"].search_many([{"text": "clog", "k": 1}])] == [["b"]]
        assert [remote["shop"].search(text=text, k=1).ids for text in ("boot", "clog")] == [["a"], ["b"]]
        assert np.array_equal(remote["shop"].embed("boot"), [bag_of_words("boot")])
        api.sizes.clear()
        for call in (
            lambda: remote.create("other", embedder="openai:costly"),
            lambda: remote.create("other", 32, embedder="timm:resnet18", load_embedder=False),
            lambda: remote["theirs"].search(text="boot"),
            lambda: remote["theirs"].upsert("a", texts="boot"),
        ):
            with pytest.raises(lshknn.InvalidInput, match=r"does not offer .* but openai:bag"):
                call()
        assert api.sizes == []
