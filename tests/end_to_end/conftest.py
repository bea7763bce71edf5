import pytest

from tests.support.backends import GrpcBackend, HttpBackend, WebhookSink
from tests.support.sidecar import find_free_port


@pytest.fixture
def backend():
    with GrpcBackend(port=find_free_port()) as server:
        yield server


@pytest.fixture
def http_backend():
    with HttpBackend(port=find_free_port()) as server:
        yield server


@pytest.fixture
def sink():
    with WebhookSink() as server:
        yield server
