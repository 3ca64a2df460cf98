"""What happens at ten times the size.

usage: growth.py QUORATE_BINARY [calls] [waiting] [retention] [shapes]
"""

import asyncio
import json
import resource
import statistics
import sys
import time

from fleet import Fleet, until
from load import drive, json_message, read_body, steps_per_second, throughput_and_cost
from workloads import STUBS, Workload, chain, fan, mapping

CHAIN = chain(10)
GATED = {
    "workflow_id": "gated",
    "agent_roles": ["next"],
    "execution_pattern": {"primary": "sequential", "steps": [{"step_id": "go", "agent_role": "next"}]},
    "approval_requirements": [{"before": "go"}],
}


def report(name: str, **figures: float) -> None:
    print(name, json.dumps({key: round(value, 2) for key, value in figures.items()}), flush=True)


def trigger(fleet: Fleet, workflow_id: str, runs: int, more: str = "") -> list[str]:
    fleet.write("in.jsonl", "".join(f'{{"value": {n}}}\n' for n in range(runs)))
    return fleet.command(f"trigger {workflow_id} --input in.jsonl {more}")


async def calls_in_flight(quorate: str, size: int) -> None:
    """Twice as many runs as the worker has slots, each with one call to a provider that takes 5 s."""
    held = most = answered = 0

    async def provider(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal held, most, answered
        try:
            while request := await read_body(reader):
                held += 1
                most = max(most, held)
                await asyncio.sleep(5)
                held, answered = held - 1, answered + 1
                message = {"role": "assistant", "content": json.dumps({"said": request["messages"][-1]["content"]})}
                writer.write(json_message("HTTP/1.1 200 OK", {"choices": [{"message": message, "finish_reason": "stop"}]}))
        except (EOFError, ConnectionError):
            writer.close()

    def measure(port: int) -> float:
        model = {"model": "openai-compatible/mock", "model_base_url": f"http://127.0.0.1:{port}/v1"}
        with Fleet(quorate, concurrency=size, **model) as fleet:
            roles = {"next": {"prompt": "{{ input.value }}", "output_schema": {"said": "string"}}}
            fleet.deploy(chain(1).contract() | {"agent_roles": roles})
            fleet.command("pause chain1")
            trigger(fleet, "chain1", 2 * size)
            fleet.serve_all({})
            fleet.command("resume chain1")
            until("the calls", lambda: answered >= 2 * size, 600)
            events = map(json.loads, fleet.command(f"watch --since 1h --json --count {4 * size}"))
            said = [int(it["result"]["said"].split()[0]) for it in events if it["source"]["type"] == "workflow"]
            if sorted(said) != list(range(2 * size)):
                sys.exit("a run gave a wrong result")
            return fleet.mebibytes("VmHWM")["worker"]

    async with await asyncio.start_server(provider, "127.0.0.1", 0, backlog=size) as server:
        peak = await asyncio.to_thread(measure, server.sockets[0].getsockname()[1])
    report("calls", slots=size, most_in_flight=most, calls=answered, worker_peak_mib=peak)


def calls(quorate: str) -> None:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    for size in (1_000, 10_000):
        asyncio.run(calls_in_flight(quorate, size))


def leave_waiting(fleet: Fleet, runs: int) -> None:
    fleet.deploy(GATED)
    trigger(fleet, "gated", runs)
    until("the approvals", lambda: fleet.streams()["STATE"]["messages"] >= runs, 900)
    # The ledger looks at each once, after half a lease.
    time.sleep(6)
    until("the ledger", lambda: fleet.ledger_behind() == 0 and fleet.runs_due_for_a_look() == 0, 900)


def turn(fleet: Fleet, other: Fleet) -> dict[str, float]:
    with other.frozen():
        return throughput_and_cost(fleet, CHAIN, seconds=1)


def waiting(quorate: str) -> None:
    """Two fleets take turns, one of them with waiting runs, so that both meet the same noise."""
    for size in (10_000, 100_000):
        with Fleet(quorate) as empty, Fleet(quorate) as full:
            for fleet in (empty, full):
                fleet.deploy(CHAIN.contract())
                fleet.serve_all(STUBS)
            leave_waiting(full, size)
            turns = [(turn(full, empty), turn(empty, full)) for _ in range(31)]
            memory = full.mebibytes("VmRSS")["broker"]
        low, median, high = statistics.quantiles(one["steps_per_s"] / other["steps_per_s"] for one, other in turns)
        costs = [f"{name}_us_per_step" for name in ("broker", "gateway", "worker", "ledger")]
        extra = {cost.replace("_us", "_more_us"): statistics.mean(one[cost] - other[cost] for one, other in turns) for cost in costs}
        quartiles = {"lower_quartile": low, "upper_quartile": high}
        report("waiting", runs=size, throughput_ratio=median, **quartiles, broker_mib=memory, **extra)


def retention(quorate: str) -> None:
    """Retentions are short, so that all of them come into play. Steps with a join use Redis too."""
    workload = fan(9)
    with Fleet(quorate, journal_retention="5s", history_retention="30s", event_retention="30s") as fleet:
        fleet.deploy(workload.contract())
        fleet.serve_all(STUBS)
        leave_waiting(fleet, 1)
        for tenth in range(1, 11):
            rate = steps_per_second(fleet.port, workload, runs=100_000 // workload.steps)
            memory = fleet.mebibytes("VmRSS")
            report(
                "retention",
                steps=tenth * 100_000,
                steps_per_s=rate,
                broker_mib=memory["broker"],
                redis_mib=memory["redis"],
                journal_records=fleet.journal("messages"),
                ledger_behind=fleet.ledger_behind(),
            )
        if len(fleet.command("approvals list --json")) != 1:
            sys.exit("the open run is not waiting any more")


def time_and_bytes(quorate: str, workload: Workload) -> tuple[float, float]:
    with Fleet(quorate, journal_retention="1h") as fleet:
        fleet.deploy(workload.contract())
        fleet.serve_all(STUBS)
        took = drive(fleet.port, workload, 1, runs=6)
        stored = fleet.journal("bytes") + fleet.streams()["OUTCOMES"]["bytes"]
        # The first run also loads the plan.
        return statistics.median(took[1:]), stored / len(took)


def shapes(quorate: str) -> None:
    """The sizes take turns, since the machine's speed can change by half between two measurements."""
    for shape, size in [(chain, 100), (fan, 100), (mapping, 1_000)]:
        turns = [[time_and_bytes(quorate, shape(it)) for it in (size, 10 * size)] for _ in range(5)]
        ratios = [long / short for (short, _), (long, _) in turns]
        (_, few), (_, many) = turns[0]
        report(
            shape(size).name,
            ms=1000 * statistics.median(short for (short, _), _ in turns),
            time_ratio=statistics.median(ratios),
            lowest=min(ratios),
            highest=max(ratios),
            kib=few / 1024,
            storage_ratio=many / few,
        )


if __name__ == "__main__":
    measures = {it.__name__: it for it in (calls, waiting, retention, shapes)}
    for name in sys.argv[2:] or measures:
        measures[name](sys.argv[1])
