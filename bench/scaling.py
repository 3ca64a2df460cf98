"""Throughput of 1, 2 and 4 workers on steps of 100 ms, as a ratio to one worker in the same run.

usage: scaling.py QUORATE_BINARY
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

STEPS = 5
SLOTS = 32
RUNS_PER_WORKER = 640
ROUNDS = 3

CONTRACT = {
    "workflow_id": "chain",
    "agent_roles": ["worker"],
    "execution_pattern": {"primary": "sequential", "steps": [{"agent_role": "worker"}] * STEPS},
}
STUBS = {"*": {"delay_ms": 100, "output_from": {"n": "previous.n + 1"}}}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[str], ready: str, folder: str, variables: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen(
        command, cwd=folder, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            if not any(ready in line for line in process.stdout or []):
                sys.exit(f"{command[0]} did not start")
            yield
        finally:
            process.kill()


def steps_per_second(quorate: str, workers: int) -> float:
    """Fills the queue while the workflow is paused, and times from the first step's end to the last one's."""
    nats, redis, runs = free_port(), free_port(), RUNS_PER_WORKER * workers
    variables = {
        "PATH": os.environ["PATH"] + ":/usr/sbin",
        "QUORATE_NATS_URL": f"nats://127.0.0.1:{nats}",
        "QUORATE_REDIS_URL": f"redis://127.0.0.1:{redis}",
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:

        def start(ready: str, program: str, arguments: str) -> None:
            processes.enter_context(running([program, *arguments.split()], ready, folder, variables))

        def command(arguments: str) -> list[str]:
            words = [quorate, *arguments.split()]
            done = subprocess.run(words, cwd=folder, env=variables, text=True, capture_output=True, check=True)
            return done.stdout.splitlines()

        Path(folder, "chain.json").write_text(json.dumps(CONTRACT))
        Path(folder, "stubs.json").write_text(json.dumps(STUBS))
        Path(folder, "inputs.jsonl").write_text('{"n": 0}\n' * runs)
        start("Server is ready", os.environ.get("NATS_SERVER", "nats-server"), f"-js -a 127.0.0.1 -p {nats} -sd .")
        start("Ready to accept", "redis-server", f"--bind 127.0.0.1 --port {redis}")
        for setup in ["deploy --draft chain.json", "pause chain", "trigger chain --input inputs.jsonl"]:
            command(setup)
        for role in ["gateway", "coordinator", "ledger", *[f"worker --stubs stubs.json --concurrency {SLOTS}"] * workers]:
            start("serving", quorate, f"serve {role}")
        command("resume chain")
        events = [json.loads(line) for line in command(f"watch --since 1h --json --count {runs * (STEPS + 1)}")]

    results = [event["result"] for event in events if event["source"]["type"] == "workflow"]
    if results != [{"n": STEPS}] * runs:
        sys.exit("a run gave a wrong result")
    times = [datetime.fromisoformat(event["emitted_at"]).timestamp() for event in events]
    return runs * STEPS / (max(times) - min(times) + 0.1)


def main() -> None:
    quorate, counts = str(Path(sys.argv[1]).resolve()), [1, 2, 4]
    rounds = [[steps_per_second(quorate, workers) for workers in counts] for _ in range(ROUNDS)]
    print("workers  steps/s  ratio  (lowest to highest)")
    for index, workers in enumerate(counts):
        ratios = [rates[index] / rates[0] for rates in rounds]
        rate = statistics.median(rates[index] for rates in rounds)
        print(f"{workers:7}  {rate:7.0f}  {statistics.median(ratios):5.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
