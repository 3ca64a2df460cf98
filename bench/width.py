"""The time of a map over 10,000 items, as a ratio to one over 1,000 in the same run.

usage: width.py QUORATE_BINARY
"""

import json
import statistics
import sys
import time

from fleet import Fleet

ROUNDS = 5
STEP = {"step_type": "agent-driven", "agent_role": "worker", "for_each": "input.list"}
# The prompt reads a part of the input, as real ones do, so that a cost in the size of the input would show.
CONTRACT = {
    "workflow_id": "map",
    "agent_roles": {"worker": {"prompt": "{{ input.topic }}: {{ item }}"}},
    "execution_pattern": {"primary": "sequential", "steps": [STEP]},
}


def seconds(quorate: str, items: int) -> float:
    with Fleet(quorate) as fleet:
        fleet.write("map.json", json.dumps(CONTRACT))
        fleet.write("stubs.json", json.dumps({"*": {"output_from": "previous * 2"}}))
        fleet.write("input.json", json.dumps({"topic": "doubling", "list": list(range(items))}))
        fleet.command("deploy --draft map.json")
        fleet.serve("gateway", "coordinator", "ledger", "worker --stubs stubs.json")
        started = time.monotonic()
        [outcome] = fleet.command("trigger map --input input.json --wait --json")
        took = time.monotonic() - started
    if json.loads(outcome)["result"] != list(range(0, 2 * items, 2)):
        sys.exit("the map gave a wrong result")
    return took


def main() -> None:
    rounds = [(seconds(sys.argv[1], 1_000), seconds(sys.argv[1], 10_000)) for _ in range(ROUNDS)]
    ratios = [wide / narrow for narrow, wide in rounds]
    narrow, wide = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"1,000 items: {narrow:.2f} s; 10,000 items: {wide:.2f} s")
    print(f"ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
