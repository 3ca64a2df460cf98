"""Functions that share a process, report, or have hints. The tests' worker serves them, and so do tests themselves."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel, Field, field_validator

from quorate import report_usage, serve, step, stream_text

tracer = TracerProvider().get_tracer("shared")


@step
async def meet(input: Any) -> int:
    """Waits at a test's meeting."""
    reader, writer = await asyncio.open_connection("127.0.0.1", input["port"])
    try:
        writer.write(b"%d" % os.getpid())
        await reader.readline()
        return os.getpid()
    except asyncio.CancelledError:
        writer.write(b"cancelled")
        raise
    finally:
        writer.close()


@step
async def block(input: Any) -> None:
    with socket.create_connection(("127.0.0.1", input["port"])) as connection:
        connection.sendall(b"%d" % os.getpid())
        connection.recv(1)


@step
async def misbehave(input: Any) -> object:
    async def leave() -> None:
        sys.exit(3)

    match input["how"]:
        case "large":
            return "x" * 32 * 1024 * 1024
        case "deep":
            nested: object = 0
            for _ in range(input["depth"]):
                nested = [nested]
            return nested
        case "huge":
            return 10**400
        case "exit":
            await asyncio.create_task(leave())
        case "tokens":
            report_usage(input_tokens=-1)
    return os.getpid()


@step
async def narrate(input: Any) -> str:
    stream_text("Owls ")
    await meet(input)
    await asyncio.to_thread(stream_text, "hunt.")
    return "Owls hunt."


@step
def spell_secret(input: Any) -> str:
    text = f"It is {os.environ['DESK_TOKEN']}, not desk"
    for letter in text:
        stream_text(letter)
    return text


@step
def spend(input: Any) -> str:
    stream_text("unheard")
    report_usage(input_tokens=12, output_tokens=3, cost=0.25)
    report_usage(input_tokens=8, cost=0.5)
    return "spent"


@step
async def open_span(input: Any, traceparent: str) -> dict[str, str]:
    with tracer.start_as_current_span("work") as span:
        parent = span.parent  # type: ignore[attr-defined]
        return {"traceparent": traceparent, "parent": f"{parent.trace_id:032x}-{parent.span_id:016x}"}


@step
def quote(order: Order) -> Quote:
    """Prices an order.

    It includes postage.
    """
    price = sum(line.kilos for line in order.lines) if order.country == "DE" else "unknown"
    return {"price": price, "weekday": order.due.strftime("%A")}  # type: ignore[return-value]


@dataclass
class Line:
    kilos: float


class Order(BaseModel):
    country: str = Field(description="Its ISO code")
    due: date
    lines: list[Line]
    insured_for: Decimal | None = None

    @field_validator("country")
    @classmethod
    def check_country(cls, country: str) -> str:
        if len(country) != 2:
            raise ValueError(f"{country} is no code")
        return country


class Quote(BaseModel):
    price: float
    weekday: str


if __name__ == "__main__":
    serve()
