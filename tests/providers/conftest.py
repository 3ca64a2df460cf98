import threading

import pytest
from mock_provider.server import Mock


def pytest_addoption(parser):
    parser.addoption("--binary", required=True, help="the quorate to test")


@pytest.fixture
def mock():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
