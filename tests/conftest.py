import pytest
from hypothesis import HealthCheck, settings

from tests.support import running

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """The URL of a real `lshknn serve`."""
    with running("serve", "--store", tmp_path_factory.mktemp("served")) as (url, _):
        yield url
