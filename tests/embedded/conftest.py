import pytest

import lshknn
from tests.support import clustered


@pytest.fixture
def vectors():
    return clustered(3000)


@pytest.fixture
def shop(tmp_path, vectors):
    """A fitted collection named "shop" in `tmp_path`, whose ids are the positions in `vectors`."""
    with lshknn.connect(tmp_path, maintenance=False) as db:
        shop = db.create("shop", dim=24, metric="l2")
        shop.upsert(range(len(vectors)), vectors, [{"n": i} for i in range(len(vectors))])
        shop.fit()
        yield shop


@pytest.fixture
def folder(tmp_path, shop):
    """Where that collection's files are."""
    return next(tmp_path.glob("shop-*"))
