"""Serves each protocol below its own name, and a few tools below /tools."""

import json
import re
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from .chat import Chat, DeepSeek
from .gemini import Gemini
from .messages import Anthropic
from .ollama_api import Ollama
from .provider import Provider, Turn
from .responses import Responses
from .strict import Json, Refusal, require

KEY = "key-of-the-mock"
JSON = "application/json"
GEMINI_PATHS = r"v1(beta)?/models/(?P<model>[\w.-]+):(generateContent|streamGenerateContent\?alt=sse|embedContent)"
PROVIDERS: dict[str, tuple[Provider, str]] = {
    "responses": (Responses(), "v1/(responses|embeddings)"),
    "chat": (Chat(), "v1/(chat/completions|embeddings)"),
    "deepseek": (DeepSeek(), "v1/chat/completions"),
    "anthropic": (Anthropic(), "v1/messages"),
    "gemini": (Gemini(), GEMINI_PATHS),
    "ollama": (Ollama(), "api/(chat|embed)"),
}
TOOL_REPLIES = {
    "weather": (JSON, b'{"sky": "overcast"}'),
    "png": ("image/png", b"\x89PNG\r\n\x1a\n" + bytes(range(256))),
    "pdf": ("application/pdf", b"%PDF-1.7\n" + bytes(range(256))),
}


@dataclass
class Exchange:
    request: Json
    status: int
    content_type: str
    response: str


def framed(name: str, events: list[Json]) -> tuple[str, str]:
    if name == "ollama":
        return "application/x-ndjson", "".join(json.dumps(event) + "\n" for event in events)
    frames = [(f"event: {it['type']}\n" if "type" in it else "") + f"data: {json.dumps(it)}\n\n" for it in events]
    if name == "anthropic":
        frames.insert(1, 'event: ping\ndata: {"type": "ping"}\n\n')
    if name in ("chat", "deepseek"):
        frames.append("data: [DONE]\n\n")
    return "text/event-stream", "".join(frames)


class Mock(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # What the next requests that pass are answered with. Once it is used up, or at a `None`, that is 404.
        self.script: list[Turn | None] = []
        self.exchanges: list[Exchange] = []
        self.refusals: list[str] = []
        self.tools_called: list[str] = []

    def answer(self, path: str, headers: dict[str, str], body: Json) -> tuple[int, str, str]:
        _, name, rest = path.split("/", 2)
        provider, paths = PROVIDERS[name]
        try:
            route = re.fullmatch(paths, rest)
            if route is None:
                raise Refusal(f"there is no {rest}")
            keys = [headers.get(header, "").removeprefix("Bearer ") for header in provider.key_headers]
            require(KEY in keys, "the key is missing")
            require(name != "anthropic" or "anthropic-version" in headers, "anthropic-version is missing")
            if "embed" in rest.rpartition(":")[2]:
                return 200, JSON, json.dumps(provider.embed(body))
            model = route.groupdict().get("model") or body.get("model", "")
            provider.check(model, body)
            turn = self.script.pop(0) if self.script else None
            if turn is None:
                return 404, JSON, json.dumps(provider.error(404, "the model is gone"))
            reply = provider.reply(model, body, turn)
            provider.check_reply(provider.reply_type, reply)
            if not body.get("stream", name == "ollama" or rest.endswith("alt=sse")):
                return 200, JSON, json.dumps(reply)
            events = list(provider.events(body, reply))
            for event in events:
                provider.check_reply(provider.event_type, event)
            return 200, *framed(name, events)
        # A body that the rules cannot read is refused too. A broken connection would be waited out as an outage.
        except (Refusal, LookupError, TypeError, AttributeError) as fault:
            self.refusals.append(str(fault))
            return 400, JSON, json.dumps(provider.error(400, str(fault)))


class Handler(BaseHTTPRequestHandler):
    server: Mock

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.startswith("/tools/"):
            self.server.tools_called.append(self.path.removeprefix("/tools/"))
            return self.send(200, *TOOL_REPLIES[self.server.tools_called[-1]])
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, content_type, response = self.server.answer(self.path, headers, body)
        self.server.exchanges.append(Exchange(body, status, content_type, response))
        self.send(status, content_type, response.encode())

    def send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The exchanges are kept instead."""
