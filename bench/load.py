"""Runs started through the gateway, on one kept-alive connection for each in flight. Every result is checked."""

import asyncio
import itertools
import json
import time
from typing import Any

from fleet import Fleet
from workloads import Workload, document

SEEDS = itertools.count(1)


async def read_body(reader: asyncio.StreamReader) -> Any:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    return json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))


def json_message(first_line: str, value: object, *headers: str) -> bytes:
    body = json.dumps(value)
    lines = [first_line, *headers, "content-type: application/json", f"content-length: {len(body)}", "", body]
    return "\r\n".join(lines).encode()


def drive(port: int, workload: Workload, in_flight: int, *, seconds: float = 0, runs: int = 0) -> list[float]:
    """Goes on until the time is over and so many runs have begun, and lets them end. Returns the time of each."""
    took: list[float] = []
    begun, end = itertools.count(), time.perf_counter() + seconds
    line = f"POST /v1/workflows/{workload.name}/runs?wait=true HTTP/1.1"

    async def one_after_another() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while next(begun) < runs or time.perf_counter() < end:
            seed, start = next(SEEDS), time.perf_counter()
            given = document(seed) | workload.more_input
            writer.write(json_message(line, given, "host: 127.0.0.1", f"idempotency-key: {seed}"))
            outcome = await read_body(reader)
            took.append(time.perf_counter() - start)
            workload.check(seed, outcome)
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(one_after_another() for _ in range(in_flight)))

    asyncio.run(together())
    return took


def steps_per_second(port: int, workload: Workload, *, seconds: float = 0, runs: int = 0) -> float:
    start = time.perf_counter()
    return len(drive(port, workload, 64, seconds=seconds, runs=runs)) * workload.steps / (time.perf_counter() - start)


def throughput_and_cost(fleet: Fleet, workload: Workload, seconds: float) -> dict[str, float]:
    """Steps a second, and each process's CPU time for a step."""
    before, start = fleet.cpu_seconds(), time.perf_counter()
    rate = steps_per_second(fleet.port, workload, seconds=seconds)
    steps = rate * (time.perf_counter() - start)
    costs = {f"{name}_us_per_step": 1e6 * (used - before[name]) / steps for name, used in fleet.cpu_seconds().items()}
    return {"steps_per_s": rate} | costs
