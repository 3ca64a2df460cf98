"""What sealing records costs, against a build without it, and how long an erasure takes.

usage: erasure.py QUORATE_BINARY BINARY_WITHOUT_SEALING
"""

import json
import statistics
import sys
import time

from fleet import Fleet
from load import drive, steps_per_second
from workloads import STUBS, Workload, chain, vote5

ROUNDS = 3
STORED_RUNS = 10_000


def throughput(quorate: str, workload: Workload) -> float:
    with Fleet(quorate) as fleet:
        fleet.deploy(workload.contract())
        fleet.serve_all(STUBS)
        drive(fleet.port, workload, 8, seconds=2)
        return steps_per_second(fleet.port, workload, seconds=6)


def time_erasures(quorate: str) -> None:
    workload = chain(10)
    with Fleet(quorate) as fleet:
        fleet.deploy(workload.contract())
        fleet.serve_all(STUBS)
        drive(fleet.port, workload, 64, runs=STORED_RUNS)
        while fleet.ledger_behind():
            time.sleep(0.5)
        ids = [json.loads(line)["run_id"] for line in fleet.command("runs list --limit 101 --json")]
        for some in (ids[:1], ids[1:]):
            start = time.perf_counter()
            fleet.command(f"erase --yes --as bench {' '.join(some)}")
            print(f"erasing {len(some)} of {STORED_RUNS} runs: {time.perf_counter() - start:.1f} s", flush=True)


def main() -> None:
    quorate, unsealed = sys.argv[1:]
    for workload in (chain(10), vote5()):
        ratios = sorted(throughput(quorate, workload) / throughput(unsealed, workload) for _ in range(ROUNDS))
        print(f"{workload.name}: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", flush=True)
    time_erasures(quorate)


if __name__ == "__main__":
    main()
