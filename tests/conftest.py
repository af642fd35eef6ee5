import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests import nodes
from tests.support import running

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """The URL of a real `lshknn serve`, in which only a call changes a model."""
    with running("serve", "--store", tmp_path_factory.mktemp("served"), "--no-maintenance") as (url, _):
        yield url


@pytest.fixture(scope="session")
def server():
    """The http:// URL of a real Elasticsearch or OpenSearch."""
    with nodes.one_node() as url:
        yield url


@pytest.fixture(scope="session")
def cluster(server):
    """A store in that server, apart from whatever else it holds."""
    return f"elasticsearch+{server}?prefix=test_{uuid.uuid4().hex[:8]}"
