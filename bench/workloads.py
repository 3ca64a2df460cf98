"""The workflows that are measured. Every step is a stubbed agent's, and gives about 200 bytes."""

from collections.abc import Callable
from dataclasses import dataclass, field

PAD = "x" * 175


def document(value: int) -> dict[str, object]:
    return {"value": value, "pad": PAD}


def giving(value: str) -> dict[str, str]:
    return {"value": value, "pad": f"'{PAD}'"}


TOTAL = "sum(pluck(values(previous), 'value'))"
STUBS = {
    "next": {"output_from": giving("previous.value + 1")},
    "add": {"output_from": giving("previous.given.value + previous.n")},
    "vote": {"output_from": giving("(previous.given.value + previous.n) % 2")},
    "merge": {"output_from": giving(TOTAL)},
    "merge-list": {"output_from": giving("sum(pluck(previous, 'value'))")},
}


@dataclass
class Workload:
    name: str
    steps: int
    roles: list[str]
    pattern: dict[str, object]
    result: Callable[[int], int]
    more_input: dict[str, object] = field(default_factory=dict)

    def contract(self) -> dict[str, object]:
        return {"workflow_id": self.name, "agent_roles": self.roles, "execution_pattern": self.pattern}

    def stubs(self) -> dict[str, object]:
        """Only its own, since `quorate run` refuses a stub that answers nothing."""
        return {role: STUBS[role] for role in self.roles}

    def check(self, seed: int, outcome: dict[str, object]) -> None:
        if outcome.get("status") != "success" or outcome["result"] != document(self.result(seed)):
            raise SystemExit(f"{self.name} gave a wrong answer for {seed}: {outcome}")


def fan_out(role: str, width: int, fan_in: dict[str, object]) -> dict[str, object]:
    tasks = [{"agent_role": role, "with": {"given": "input", "n": str(n)}} for n in range(width)]
    return {"primary": "fan-out-fan-in", "fan_out": {"tasks": tasks}, "fan_in": fan_in}


def chain(length: int) -> Workload:
    pattern: dict[str, object] = {"primary": "sequential", "steps": [{"agent_role": "next"}] * length}
    return Workload(f"chain{length}", length, ["next"], pattern, lambda seed: seed + length)


def fan(width: int) -> Workload:
    pattern = fan_out("add", width, {"aggregation": "merge-all", "aggregator_agent_role": "merge"})
    return Workload(f"fan{width}", width + 1, ["add", "merge"], pattern, lambda seed: width * seed + sum(range(width)))


def mapping(width: int) -> Workload:
    """A map, whose width is only known at run time. Each item reads a part of the input, as real prompts do."""
    each = {"agent_role": "add", "for_each": "input.items", "with": {"given": "{value: input.value}", "n": "item"}}
    merge = {"agent_role": "merge-list"}
    steps = [{"step_type": "agent-driven", **step} for step in (each, merge)]
    pattern: dict[str, object] = {"primary": "sequential", "steps": steps}
    more: dict[str, object] = {"items": list(range(width))}
    return Workload(f"map{width}", width + 1, ["add", "merge-list"], pattern, fan(width).result, more)


def vote5() -> Workload:
    """Not `consensus`, which would stop at the third vote that agrees. The peers wait for all five."""
    pattern = fan_out("vote", 5, {"aggregation": "custom-reducer-ref", "reducer": giving(f"if({TOTAL} >= 3, 1, 0)")})
    return Workload("vote5", 5, ["vote"], pattern, lambda seed: seed % 2)
