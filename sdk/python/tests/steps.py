"""What the tests' worker serves."""

import asyncio
import os
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from quorate import StepError, serve, step

print("a line that is never ended", end="", flush=True)


@step
def count_words(input: dict[str, str]) -> dict[str, int]:
    return {"words": len(input["text"].split())}


@step(name="echo")
async def echo_noisily(input: Any) -> Any:
    print("printed by a step")
    os.write(1, b"written to the descriptor\n")
    # `cat` would never end, or would take the next call, if it had the worker's pipe.
    await asyncio.to_thread(subprocess.run, "cat; echo printed by a child", shell=True)
    return input


@step
def pay(input: Any, key: str) -> dict[str, str]:
    """Answers with its key, but only to a second try under that key."""
    seen = Path(tempfile.gettempdir(), key.encode().hex())
    if seen.exists():
        return {"key": key}
    seen.touch()
    raise StepError("the bank is busy", code="BANK_BUSY", retry=True)


@step
def trace(input: Any, correlation_id: str, *, traceparent: str) -> dict[str, str]:
    return {"correlation_id": correlation_id, "traceparent": traceparent}


@dataclass
class Parcel:
    postage: int
    due: date


@step
def ship(input: dict[str, str]) -> Parcel:
    if input["country"] != "DE":
        raise StepError("no such country", code="UNKNOWN_COUNTRY", refused=True)
    return Parcel(5, date(2030, 1, 2))


@step
def crash(input: dict[str, str]) -> None:
    raise LookupError(input["text"])


@step
def not_json(input: dict[str, str]) -> Any:
    return {"scores": [float("nan") if input["kind"] == "nan" else set()]}


# This would keep an ordinary program alive.
threading.Thread(target=threading.Event().wait).start()

serve()
