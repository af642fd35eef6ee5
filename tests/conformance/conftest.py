"""The promises that hold on every engine and interface. A new one joins by an entry in `store`."""

import uuid

import pytest

import lshknn


@pytest.fixture(scope="session", params=["embedded", "http", "cluster"])
def store(request, tmp_path_factory):
    """What `lshknn.connect` takes."""
    if request.param == "embedded":
        return tmp_path_factory.mktemp("store")
    return request.getfixturevalue({"http": "service", "cluster": "cluster"}[request.param])


@pytest.fixture
def db(store):
    """Without maintenance, so that only a call changes a model. test_live.py has the rest."""
    with lshknn.connect(store, maintenance=False) as db:
        yield db
        for name in db.aliases():
            db.alias(name, None)
        for name in db.names():
            db.drop(name)


@pytest.fixture
def create(db):
    """Make a collection, holding `vectors` under their positions as ids, and fitted if a family is named."""

    def create(vectors=None, metric="l2", family=None, dim=2, **parameters):
        shop = db.create(uuid.uuid4().hex, dim if vectors is None else len(vectors[0]), metric)
        if vectors is not None:
            shop.upsert(range(len(vectors)), vectors)
        if family:
            shop.fit(family=family, **parameters)
        return shop

    return create


@pytest.fixture(params=[None, "cells", "hyperplanes"])
def family(request):
    """Each way that a search finds its candidates; None is before the first fit."""
    return request.param
