"""One fleet serves all tests. TEST_QUORATE names its binary."""

import os
import subprocess
import sys
from collections.abc import Iterator

import pytest
from support import HERE, Fleet, Meeting

from quorate import Client

# Cases are listed while tests are collected, before any fixture.
os.environ["QUORATE_BINARY"] = os.path.abspath(os.environ["TEST_QUORATE"])


@pytest.fixture(scope="session")
def fleet() -> Iterator[Fleet]:
    command = [sys.executable, "../../fleet.py", os.environ["QUORATE_BINARY"], "steps.py", "shared.py", "graph.py"]
    with subprocess.Popen(command, cwd=HERE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as launcher:
        yield Fleet(launcher)


@pytest.fixture
def client(fleet: Fleet) -> Iterator[Client]:
    with Client(fleet.details["url"], api_key=fleet.details["admin_key"]) as client:
        yield client


@pytest.fixture
def shop(fleet: Fleet, monkeypatch: pytest.MonkeyPatch) -> Iterator[Client]:
    monkeypatch.setenv("QUORATE_API_KEY", fleet.details["trigger_key"])
    with Client(fleet.details["url"]) as client:
        yield client


@pytest.fixture
def clerk(fleet: Fleet) -> Iterator[Client]:
    with Client(fleet.details["url"], api_key=fleet.details["approver_key"]) as client:
        yield client


@pytest.fixture
def desk(client: Client) -> str:
    return client.deploy((HERE / "../../desk.yaml").read_text())["workflow_id"]


@pytest.fixture
def chat(client: Client) -> str:
    return client.deploy((HERE / "../../chat.yaml").read_text())["workflow_id"]


@pytest.fixture
def meeting() -> Iterator[Meeting]:
    with Meeting() as meeting:
        yield meeting
