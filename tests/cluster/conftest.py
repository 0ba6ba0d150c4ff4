"""One real control plane for the run, and an empty cluster for each test."""

import pytest

from berth.sandbox.control_plane import ControlPlane
from tests.cluster.cluster import Cluster
from tests.cluster.proxy import Proxy


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def _client(plane):
    return Cluster(plane)


@pytest.fixture
def cluster(_client):
    yield _client
    for process in _client.processes:  # pytest shows this if the test failed
        print(f"--- {' '.join(process.argv)}\n{process.output()[-8000:]}")
    _client.clear()


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy
