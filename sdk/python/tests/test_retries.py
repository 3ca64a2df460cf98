"""The client against gateways that misbehave."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from support import refusal, serving

from quorate import Client


@contextmanager
def flaky_gateway(keys: list[str]) -> Iterator[str]:
    """Drops the first request, answers the second as a proxy would, and accepts the others."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Idempotency-Key"])
            if len(keys) > 1:
                self.send_response(502 if len(keys) == 2 else 202)
                self.end_headers()
                self.wfile.write(b"Bad Gateway" if len(keys) == 2 else b'{"run_id": "r", "new": false}')

    with serving(Handler) as url:
        yield url


def test_a_start_whose_answer_is_lost_is_sent_again_under_one_key() -> None:
    keys: list[str] = []
    with flaky_gateway(keys) as url, Client(url, api_key="") as client:
        assert client.start("any") == "r"
    assert keys[0]
    assert keys == [keys[0]] * 3


def test_an_absent_gateway_is_an_error() -> None:
    with flaky_gateway([]) as url, Client(url, api_key="", retry_for=0) as client:
        assert refusal(lambda: client.run("any")).code == "GATEWAY_UNREACHABLE"
        assert refusal(lambda: client.run("any")).code == "UNEXPECTED_RESPONSE"


def test_a_step_that_a_later_connection_never_names_is_ended_with_the_run() -> None:
    """A gateway answers so if the step's worker was lost before the run was cancelled."""
    run = ("run", {"run_id": "r"})
    reset = {"type": "reset", "step": "answer", "attempt": 1}
    delta = reset | {"type": "delta", "text": "one"}
    connections: list[list[tuple[str, object]]] = [[run, ("reset", reset), ("delta", delta)], [run, ("outcome", {})]]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for name, data in connections.pop(0):
                self.wfile.write(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())

    with serving(Handler) as url, Client(url, api_key="") as client:
        events: list[object] = list(client.stream("r"))
    assert events == [reset, delta, reset, reset | {"type": "end", "status": "cancelled"}]


@contextmanager
def scripted_gateway(script: list[tuple[int, object] | None]) -> Iterator[str]:
    """Each request takes the script's next status and body. At `None`, it gets no answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            if answer := script.pop(0):
                self.send_response(answer[0])
                self.end_headers()
                self.wfile.write(json.dumps(answer[1]).encode())

    with serving(Handler) as url:
        yield url


def refused(status: int, code: str) -> tuple[int, object]:
    return status, {"error": {"code": code, "message": "", "recoverable": True}}


UNSAFE: dict[str, Callable[[Client], object]] = {
    "create_key": lambda client: client.create_key("shop"),
    "roll_back": lambda client: client.roll_back("refund"),
    "erase": lambda client: client.erase(labels={"subject": "7"}, confirm=True),
    "effect_not_done": lambda client: client.effect_not_done("e"),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_an_unsafe_request_is_sent_again_only_if_it_was_not_acted_on(name: str) -> None:
    script = [None, refused(503, "UNAVAILABLE"), refused(429, "RATE_LIMITED"), (200, {"id": "made"})]
    with scripted_gateway(script) as url, Client(url, api_key="") as client:
        assert refusal(lambda: UNSAFE[name](client)).code == "GATEWAY_UNREACHABLE"
        assert refusal(lambda: UNSAFE[name](client)).code == "UNAVAILABLE"
        assert UNSAFE[name](client) == {"id": "made"}


def test_an_unsafe_request_is_tried_again_while_no_connection_can_be_made(monkeypatch: pytest.MonkeyPatch) -> None:
    pauses: list[float] = []

    def pause(seconds: float) -> None:
        pauses.append(seconds)
        if len(pauses) == 3:
            raise TimeoutError

    monkeypatch.setattr("quorate._blocking.transport.sleep", pause)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Client(f"http://127.0.0.1:{deaf.getsockname()[1]}") as client, pytest.raises(TimeoutError):
            client.create_key("shop")
    assert len(pauses) == 3


def test_a_runs_events_go_on_after_the_last_that_came() -> None:
    asked: list[str | None] = []
    connections = ['event: timeline\nid: 0\ndata: "a"\n\n', 'event: timeline\nid: 1\ndata: "b"\n\n']
    connections.append("event: outcome\nid: end\ndata: {}\n\n")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked.append(self.headers["Last-Event-ID"])
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(connections.pop(0).encode())

    with serving(Handler) as url, Client(url, api_key="") as client:
        events: list[object] = list(client.events("r"))
    assert (events, asked) == (["a", "b"], [None, "0", "1"])
