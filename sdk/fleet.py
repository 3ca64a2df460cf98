"""Runs a fleet on loopback for an SDK's tests, until standard input ends.

usage: fleet.py QUORATE_BINARY FUNCTIONS_FILE...

When it is ready, it prints {"url", "admin_key", "trigger_key", "approver_key", "worker_log"} as one line. It then
obeys these lines, and answers each with one:

restart            Kills the gateway, and starts another on the same port.
release            Lets the model finish one reply that it holds.
token WORKFLOW_ID  Answers with a page's token for that workflow, as JSON.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
SERVICES = ("gateway", "worker", "coordinator", "ledger")
RELEASES = threading.Semaphore(0)


def free_ports(*names: str) -> dict[str, int]:
    with ExitStack() as held:
        return {name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}


def listens(port: int) -> bool:
    socket.create_connection((HOST, port), timeout=5).close()
    return True


def is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    finally:
        connection.close()


class Model(BaseHTTPRequestHandler):
    """Streams its prompt back as a chat completion. At each `|`, which it leaves out, it waits for a release.

    If it has a tool, and the prompt ends with `?`, it gives the tool that as a question, and then streams the result.
    """

    def handle(self) -> None:
        # A worker hangs up when its run is cancelled.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if request.get("tools") and prompt.endswith("?"):
            call = {"name": request["tools"][0]["function"]["name"], "arguments": json.dumps({"question": prompt})}
            calls = [{"index": 0, "id": "call-1", "type": "function", "function": call}]
            self.send_chunk(choices=[{"delta": {"role": "assistant", "tool_calls": calls}}])
            reason = "tool_calls"
        else:
            self.send_text(prompt)
            reason = "stop"
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 60}}
        self.send_chunk(choices=[{"delta": {}, "finish_reason": reason}], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def send_text(self, text: str) -> None:
        first, *held = text.split("|")
        self.send_chunk(choices=[{"delta": {"role": "assistant", "content": first}}])
        for piece in held:
            RELEASES.acquire()
            self.send_chunk(choices=[{"delta": {"content": piece}}])

    def send_chunk(self, **chunk: object) -> None:
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_: object, **__: object) -> None:
        pass


class Fleet:
    def __init__(self, binary: str, functions: str, folder: Path) -> None:
        self.binary, self.functions, self.folder = binary, functions, folder
        self.model = ThreadingHTTPServer((HOST, 0), Model)
        self.ports = free_ports("nats", "redis", *SERVICES)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("QUORATE_")} | {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "QUORATE_NATS_URL": f"nats://{HOST}:{self.ports['nats']}",
            "QUORATE_REDIS_URL": f"redis://{HOST}:{self.ports['redis']}",
            "QUORATE_DATA_DIR": str(folder / "data"),
            "DESK_TOKEN": "desk-4711-0815",
            "QUORATE_SECRETS": "DESK_TOKEN@programs",
            "QUORATE_MODEL": "openai-compatible/echo",
            "QUORATE_MODEL_BASE_URL": f"http://{HOST}:{self.model.server_port}",
            "TMPDIR": str(folder),
        }

    def spawn(self, name: str, *command: str, **env: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=self.folder, env=self.env | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until(self, name: str, probe: Callable[[int], bool]) -> None:
        deadline = time.monotonic() + 60
        while self.processes[name].poll() is None and time.monotonic() < deadline:
            try:
                if probe(self.ports[name]):
                    return
            except (OSError, HTTPException):
                pass
            time.sleep(0.02)
        sys.exit(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()}")

    def serve(self, service: str) -> None:
        options = ["--functions", self.functions, "--python", sys.executable] if service == "worker" else []
        self.spawn(service, self.binary, "serve", service, *options, QUORATE_LISTEN=f"{HOST}:{self.ports[service]}")

    def create_key(self, owner: str, *options: str) -> str:
        command = [self.binary, "keys", "create", owner, *options, "--json"]
        return str(json.loads(subprocess.check_output(command, cwd=self.folder, env=self.env))["key"])

    def start(self) -> dict[str, str]:
        threading.Thread(target=self.model.serve_forever, daemon=True).start()
        nats = os.environ.get("NATS_SERVER", "nats-server")
        self.spawn("nats", nats, "-js", "-a", HOST, "-p", str(self.ports["nats"]), "-sd", "nats")
        self.spawn("redis", "redis-server", "--bind", HOST, "--port", str(self.ports["redis"]), "--save", "")
        for server in ("nats", "redis"):
            self.wait_until(server, listens)
        details = {
            "url": f"http://{HOST}:{self.ports['gateway']}",
            "admin_key": self.create_key("operator", "--scope", "trigger,read,approve,admin"),
            "trigger_key": self.create_key("shop", "--scope", "trigger"),
            "approver_key": self.create_key("clerk", "--scope", "approve", "--group", "finance"),
            "worker_log": str(self.folder / "worker.log"),
        }
        for service in SERVICES:
            self.serve(service)
        for service in SERVICES:
            self.wait_until(service, is_ready)
        return details

    def obey(self, line: str) -> str | None:
        match line.split():
            case ["restart"]:
                self.kill("gateway")
                self.serve("gateway")
                self.wait_until("gateway", is_ready)
            case ["release"]:
                RELEASES.release()
            case ["token", workflow_id]:
                return self.create_key("page", "--workflow", workflow_id, "--origin", "https://shop.example.com")
            case _:
                sys.exit(f"there is no such command: {line}")
        return None

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()


def main(binary: str, *functions: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="quorate-sdk-") as folder:
        fleet = Fleet(os.path.abspath(binary), ",".join(map(os.path.abspath, functions)), Path(folder))
        try:
            print(json.dumps(fleet.start()), flush=True)
            for line in sys.stdin:
                print(json.dumps(fleet.obey(line)), flush=True)
        finally:
            for name in reversed(list(fleet.processes)):
                fleet.kill(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
