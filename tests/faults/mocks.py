"""What the mock shop and the mock model share."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from records import Json


class Mock(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class JsonHandler(BaseHTTPRequestHandler):
    def answer(self, body: Json) -> None:
        raise NotImplementedError

    def handle(self) -> None:
        # Callers are killed at any moment.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if body and len(body) == length:
            self.answer(json.loads(body))

    def log_message(self, format: str, *args: Any) -> None:
        pass
