"""The two tools that runs write to, and the operator who settles writes in doubt from their log."""

import asyncio
import json
import logging
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from fleet import Fleet, Unavailable
from reconcile import Request

log = logging.getLogger(__name__)

# Long enough for faults to land between a write and its receipt.
REPLY_AFTER = 0.5


def receipt(request: Request) -> str:
    return json.dumps({"order": request.order, "paid": request.amount})


class Shop(ThreadingHTTPServer):
    """`/keyed` carries out one request for each idempotency key. `/unkeyed` carries out every request."""

    request_queue_size = 512

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self._orders: defaultdict[str, list[Request]] = defaultdict(list)
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take(self, order: str, amount: int, key: str | None) -> tuple[int, Request]:
        """Some first requests get a 500, before or after the work, so that even a short test has writes in doubt."""
        with self._lock:
            earlier = self._orders[order]
            fails_before, fails_after = (not earlier and amount % 10 == digit for digit in (3, 7))
            is_repeat = key is not None and any(it.carried_out and it.key == key for it in earlier)
            request = Request(order, amount, key, carried_out=not (fails_before or is_repeat))
            earlier.append(request)
        return 500 if fails_before or fails_after else 200, request

    def requests(self) -> list[Request]:
        with self._lock:
            return [request for requests in self._orders.values() for request in requests]

    def carried_out(self, order: str) -> Request | None:
        with self._lock:
            return next((request for request in self._orders[order] if request.carried_out), None)


class Handler(BaseHTTPRequestHandler):
    server: Shop

    def handle(self) -> None:
        # Callers are killed at any moment.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:
            return
        arguments = json.loads(body)
        key = self.headers.get("Idempotency-Key") if self.path == "/keyed" else None
        status, request = self.server.take(arguments["order"], arguments["amount"], key)
        log.debug("%s: %d to %s", self.path, status, request)
        time.sleep(REPLY_AFTER)
        reply = receipt(request).encode() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        pass


async def settle_doubts(fleet: Fleet, shop: Shop, findings: Counter[str]) -> None:
    """Answers `quorate effects list` until it is cancelled, and counts its answers in `findings`."""
    while True:
        await asyncio.sleep(1)
        for doubt in await fleet.persist("listing writes in doubt", lambda: fleet.quorate("effects", "list")):
            if request := shop.carried_out(doubt["input"]["arguments"]["order"]):
                (fleet.folder / "receipt.json").write_text(receipt(request))
                finding = ["--done", "--output", "receipt.json"]
            else:
                finding = ["--not-done"]
            try:
                await fleet.quorate("effects", "resolve", doubt["id"], *finding)
                log.debug("resolved %s %s", doubt["id"], finding[0])
                findings[finding[0][2:]] += 1
            except (Unavailable, TimeoutError) as error:
                # If it is still open, the next listing has it.
                log.debug("resolving: %r", error)
