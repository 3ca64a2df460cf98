"""Throughput of 1, 2 and 4 workers on steps of 100 ms, as a ratio to one worker in the same run.

usage: scaling.py QUORATE_BINARY
"""

import json
import statistics
import sys
from datetime import datetime

from fleet import Fleet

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


def steps_per_second(quorate: str, workers: int) -> float:
    """Fills the queue while the workflow is paused, and times from the first step's end to the last one's."""
    runs = RUNS_PER_WORKER * workers
    with Fleet(quorate) as fleet:
        fleet.write("chain.json", json.dumps(CONTRACT))
        fleet.write("stubs.json", json.dumps(STUBS))
        fleet.write("inputs.jsonl", '{"n": 0}\n' * runs)
        for setup in ["deploy --draft chain.json", "pause chain", "trigger chain --input inputs.jsonl"]:
            fleet.command(setup)
        fleet.serve("gateway", "coordinator", "ledger", *[f"worker --stubs stubs.json --concurrency {SLOTS}"] * workers)
        fleet.command("resume chain")
        events = [json.loads(line) for line in fleet.command(f"watch --since 1h --json --count {runs * (STEPS + 1)}")]

    results = [event["result"] for event in events if event["source"]["type"] == "workflow"]
    if results != [{"n": STEPS}] * runs:
        sys.exit("a run gave a wrong result")
    times = [datetime.fromisoformat(event["emitted_at"]).timestamp() for event in events]
    return runs * STEPS / (max(times) - min(times) + 0.1)


def main() -> None:
    quorate, counts = sys.argv[1], [1, 2, 4]
    rounds = [[steps_per_second(quorate, workers) for workers in counts] for _ in range(ROUNDS)]
    print("workers  steps/s  ratio  (lowest to highest)")
    for index, workers in enumerate(counts):
        ratios = [rates[index] / rates[0] for rates in rounds]
        rate = statistics.median(rates[index] for rates in rounds)
        print(f"{workers:7}  {rate:7.0f}  {statistics.median(ratios):5.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
