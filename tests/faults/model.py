"""A model that streams its answer, in the protocol of chat completions. Its prompt is an order."""

import json
import secrets
import time

from mocks import JsonHandler, Mock
from records import Json, Text

PIECES = 8
# Long enough for faults to land in the middle of a text.
SECONDS_PER_PIECE = 0.2


class Model(Mock):
    def __init__(self, written: list[Text]) -> None:
        self.written = written
        super().__init__(Handler)


class Handler(JsonHandler):
    server: Model

    def answer(self, body: Json) -> None:
        order = body["messages"][-1]["content"]
        # No two calls say the same, so that a text which mixes two attempts shows.
        pieces = [order, *(f" é{secrets.token_hex(2)}" for _ in range(PIECES))]
        self.server.written.append(Text(order, "".join(pieces)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for piece in pieces:
            self._send({"delta": {"content": piece}})
            time.sleep(SECONDS_PER_PIECE)
        self._send({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, choice: Json) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
