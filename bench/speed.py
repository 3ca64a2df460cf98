"""Throughput, latency, memory and start-up, as ratios to peers that are measured in the same sitting.

usage: speed.py QUORATE_BINARY PEERS_PROGRAM

The peers' program takes a peer's name and a workload's, and prints its figures as JSON.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleet import Fleet, free_port
from load import drive, throughput_and_cost
from workloads import STUBS, Workload, chain, document, fan, vote5

ROUNDS = int(os.environ.get("ROUNDS", "3"))
EMBEDDED_STEPS = 100_000
LANGGRAPH = ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2", "aiohttp==3.*"]
BENCH = Path(__file__).resolve().parent
EXAMPLE = BENCH.parent / "examples" / "sequential"

Figures = dict[str, float]


def of_peer(program: str, peer: str, workload: Workload) -> Figures:
    printed = subprocess.check_output([program, peer, workload.name], env=os.environ | {"PEERS_TUNED": "1"})
    return {name: value for name, value in json.loads(printed).items() if not isinstance(value, str)}


def of_fleet(quorate: str, workload: Workload, synced: bool, **settings: object) -> Figures:
    with Fleet(quorate, synced, **settings) as fleet:
        fleet.deploy(workload.contract())
        fleet.serve_all(STUBS)
        drive(fleet.port, workload, 8, seconds=4)
        alone = drive(fleet.port, workload, 1, seconds=5, runs=10)
        loaded = throughput_and_cost(fleet, workload, seconds=10)
        peaks = fleet.mebibytes("VmHWM")
        return loaded | {
            "p50_ms": 1000 * statistics.median(alone),
            "rss_mb": sum(peaks.values()),
            "broker_rss_mb": peaks["broker"],
            "ledger_behind": fleet.ledger_behind(),
        }


def langgraph_python() -> str:
    folder = BENCH.parent / "target" / "langgraph"
    if not (folder / "is-installed").exists():
        subprocess.check_call([sys.executable, "-m", "venv", folder])
        subprocess.check_call([folder / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check", *LANGGRAPH])
        (folder / "is-installed").touch()
    return str(folder / "bin" / "python")


def with_model(quorate: str, who: str) -> Figures:
    """A chain whose steps call a model over HTTP. `who` is `langgraph`, `synced` or `fleet`."""
    workload, port = chain(10), free_port()
    url = f"http://127.0.0.1:{port}/v1"
    with Fleet(quorate, who == "synced", model="openai-compatible/mock", model_base_url=url) as fleet:
        fleet.start("model", "serving", sys.executable, f"{BENCH / 'mock_model.py'} {port}")
        if who == "langgraph":
            fleet.start(who, "serving", langgraph_python(), f"{BENCH / 'langgraph_chain.py'} {fleet.port} {url}")
        else:
            roles = {"next": {"output_schema": {"value": "integer", "pad": "string"}}}
            fleet.deploy(workload.contract() | {"agent_roles": roles})
            fleet.serve_all({})
        drive(fleet.port, workload, 8, seconds=4)
        return throughput_and_cost(fleet, workload, seconds=10)


def timed_run(quorate: str, files: dict[str, str], *arguments: str | Path) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        start = time.perf_counter()
        done = subprocess.run([quorate, "run", "--json", *arguments], cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - start, done.stdout.decode().splitlines()


def embedded(quorate: str, workload: Workload) -> Figures:
    seeds = range(EMBEDDED_STEPS // workload.steps)
    files = {
        "contract.json": json.dumps(workload.contract()),
        "stubs.json": json.dumps(workload.stubs()),
        "in.jsonl": "".join(json.dumps(document(seed)) + "\n" for seed in seeds),
    }
    took, outcomes = timed_run(quorate, files, "contract.json", "--stubs", "stubs.json", "--input", "in.jsonl")
    for seed, outcome in zip(seeds, outcomes, strict=True):
        workload.check(seed, json.loads(outcome))
    return {"steps_per_s": len(seeds) * workload.steps / took}


def start_to_exit(quorate: str) -> Figures:
    arguments = [EXAMPLE, "--stubs", EXAMPLE / "stubs.yaml", "--input", EXAMPLE / "input.json"]
    return {"first_run_s": statistics.median(timed_run(quorate, {}, *map(str, arguments))[0] for _ in range(21))}


def main() -> None:
    quorate, peers = str(Path(sys.argv[1]).resolve()), sys.argv[2]
    rounds: dict[tuple[str, str], list[Figures]] = {}
    workloads = [chain(10), fan(100), vote5()]

    def keep(name: str, workload: str, figures: Figures) -> None:
        rounds.setdefault((name, workload), []).append(figures)
        print(name, workload, json.dumps({key: round(value, 3) for key, value in figures.items()}), flush=True)

    def compare(name: str, peer: str, workload: str, figure: str) -> None:
        ours, theirs = ([it[figure] for it in rounds[who, workload]] for who in (name, peer))
        ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
        medians = [f"{statistics.median(it):.5g}" for it in (ours, theirs)]
        spread = f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
        print(f"{name:9} {workload:8} {figure:12} {medians[0]:>9}  {peer:9} {medians[1]:>7}  ratio {spread}")

    for _ in range(ROUNDS):
        keep("example", "chain10", start_to_exit(quorate))
        for workload in workloads:
            keep("restate", workload.name, of_peer(peers, "restate:dispatched", workload))
            keep("fleet", workload.name, of_fleet(quorate, workload, synced=False))
            keep("synced", workload.name, of_fleet(quorate, workload, synced=True))
            keep("langgraph", workload.name, of_peer(peers, "langgraph", workload))
            keep("embedded", workload.name, embedded(quorate, workload))
        keep("cluster", "chain10", of_fleet(quorate, chain(10), synced=False, replicas=3))
        for who in ("fleet", "synced", "langgraph"):
            keep(who, "model10", with_model(quorate, who))

    for name, peer in [("fleet", "restate"), ("synced", "restate"), ("embedded", "langgraph")]:
        for workload in workloads:
            compare(name, peer, workload.name, "steps_per_s")
    for name, figure in [("fleet", "p50_ms"), ("synced", "p50_ms"), ("fleet", "rss_mb"), ("synced", "rss_mb")]:
        compare(name, "restate", "chain10", figure)
    compare("cluster", "restate", "chain10", "steps_per_s")
    compare("cluster", "restate", "chain10", "p50_ms")
    for name in ("fleet", "synced"):
        compare(name, "langgraph", "model10", "steps_per_s")
    compare("example", "langgraph", "chain10", "first_run_s")


if __name__ == "__main__":
    main()
