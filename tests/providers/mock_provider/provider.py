"""What all protocols share."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .strict import Json, Refusal, conform

# Every reply reports these tokens. Cached and written ones are part of the input, and reasoning is part of the output.
INPUT, CACHED, WRITTEN, OUTPUT, REASONING = 100, 60, 10, 30, 20
VECTOR = [0.6, 0.8]


@dataclass
class Turn:
    """What a model is to say. Each call is a tool's name and its arguments, by an id that starts with `own_`."""

    text: str = ""
    calls: dict[str, tuple[str, Json]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return next(iter(self.calls), "answer")


def thought(model: str, key: str) -> str:
    """It follows from the model and the turn's first call, so a request can be checked without the earlier ones."""
    return f"{model} thinks about {key}."


def signature(model: str, key: str) -> str:
    return base64.b64encode(thought(model, key).encode()).decode()


def pieces(text: str) -> list[str]:
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def objects(value: Any) -> Iterator[Json]:
    """Those at every depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from objects(inner)


class Provider(ABC):
    reply_type: Any
    event_type: Any
    key_headers: tuple[str, ...] = ("authorization",)

    @abstractmethod
    def check(self, model: str, body: Json) -> None:
        """Raises a `Refusal` if the request breaks the package's types or the provider's rules."""

    @abstractmethod
    def reply(self, model: str, body: Json, turn: Turn) -> Json: ...

    @abstractmethod
    def events(self, body: Json, reply: Json) -> Iterator[Json]:
        """The same reply, as a stream."""

    def check_reply(self, expected: Any, reply: Json) -> None:
        conform(expected, reply)

    def embed(self, body: Json) -> Json:
        raise Refusal("there are no embeddings")

    def error(self, status: int, message: str) -> Json:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
