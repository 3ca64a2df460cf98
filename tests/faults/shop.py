"""The tools that runs write to."""

import json
import logging
import threading
import time
from collections import defaultdict

from mocks import JsonHandler, Mock
from records import Json, Request

log = logging.getLogger(__name__)

# Long enough for faults to land between a write and its receipt.
REPLY_AFTER = 0.5


def receipt(request: Request) -> Json:
    return {"order": request.order, "paid": request.amount}


class Shop(Mock):
    """`/keyed` carries out one request for each idempotency key, and `/unkeyed` every request.

    `/keyed-undo` and `/unkeyed-undo` do the same for their compensations.
    """

    def __init__(self, requests: list[Request]) -> None:
        self._requests = requests
        self._earlier: defaultdict[tuple[str, bool], list[Request]] = defaultdict(list)
        self._lock = threading.Lock()
        super().__init__(Handler)

    def take(self, order: str, amount: int, key: str | None, is_undo: bool) -> tuple[int, Request]:
        """Some first requests get a 500, before or after the work, so that even a short test has writes in doubt."""
        with self._lock:
            earlier = self._earlier[order, is_undo]
            fails_before, fails_after = (not earlier and amount % 10 == digit for digit in (3, 7))
            is_repeat = key is not None and any(it.carried_out and it.key == key for it in earlier)
            request = Request(order, amount, key, not (fails_before or is_repeat), time.monotonic(), is_undo)
            earlier.append(request)
            self._requests.append(request)
        return 500 if fails_before or fails_after else 200, request

    def carried_out(self, order: str, is_undo: bool) -> Request | None:
        with self._lock:
            return next((request for request in self._earlier[order, is_undo] if request.carried_out), None)


class Handler(JsonHandler):
    server: Shop

    def answer(self, body: Json) -> None:
        key = self.headers.get("Idempotency-Key") if self.path.startswith("/keyed") else None
        status, request = self.server.take(body["order"], body["amount"], key, self.path.endswith("-undo"))
        log.debug("%s: %d to %s", self.path, status, request)
        time.sleep(REPLY_AFTER)
        reply = json.dumps(receipt(request)).encode() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
