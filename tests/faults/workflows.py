"""A workflow for each pattern and for gates, compensations and streamed text, their stubs, and what each must lead to.

Every result depends on the input's `n`, so that an answer which reaches the wrong run shows.
"""

from typing import Any
from unittest.mock import ANY

from records import Expected, Json

STREAMED = "streamed"
PROBE = "probe"
LOAD = [
    "sequential",
    "pipeline",
    "parallel",
    "fan-out-fan-in",
    "conditional",
    "iterative",
    "reflect-and-revise",
    "consensus",
    "hierarchical",
    "gated",
    "undone-keyed",
    "undone-unkeyed",
    STREAMED,
]


def is_refused(n: int) -> bool:
    """Whether voters, routers and approvers say no to this input."""
    return n % 4 == 0


def stub(delay_ms: int, **output: str) -> Json:
    return {"delay_ms": delay_ms, "output_from": output}


# Unequal delays leave barriers half full for most of their lives, which is when a fault can hurt them.
STUBS: Json = {
    "add": stub(300, n="previous.n + 1"),
    "double": stub(1200, n="previous.n * 2"),
    "flaky": {**stub(100, n="previous.n + 10"), "fail_times": 1},
    "broken": {"delay_ms": 100, "error": {"code": "MODEL_REFUSED", "message": "Declined."}},
    "router": stub(300, decision="if(previous.n % 4 == 0, 'spam', if(previous.n % 4 == 1, 'small', 'large'))"),
    "looper": stub(300, n="previous.n + 1", rounds="coalesce(previous.rounds, 0) + 1"),
    "writer": stub(200, n="previous.input.n", draft="previous.revision_round"),
    "critic": stub(200, score="previous.candidate.draft"),
    "friend": stub(100, vote="'approve'"),
    "ally": stub(100, vote="'approve'"),
    "foe": stub(300, vote="'reject'"),
    "swing": stub(1500, vote="if(previous.n % 4 == 0, 'reject', 'approve')"),
}


def agents(*roles: str) -> list[Json]:
    return [{"agent_role": role} for role in roles]


def contracts(shop: str) -> list[Json]:
    """`shop` is the `host:port` of the tools."""

    def contract(name: str, **pattern: Any) -> Json:
        return {
            "workflow_id": name,
            "agent_roles": list(STUBS),
            # Faults may spend attempts. Steps have no deadlines, so no status depends on the machine's speed.
            "retry_policy": {"max_attempts": 20, "backoff": {"kind": "fixed", "base_ms": 500}},
            "execution_pattern": {"primary": name, **pattern},
        }

    def paying(name: str, tool: str, amount: str, before: list[Json], after: list[Json]) -> Json:
        pay = {"step_type": "deterministic", "function_ref": tool, "with": {"order": "input.order", "amount": amount}}
        undo = {"tool": f"{tool}-undo", "with": {"order": "arguments.order", "amount": "result.paid"}}
        # Shorter than a long freeze, so that a worker can wake with a write whose time has passed.
        terms = {"effect": "write", "idempotent": tool == "keyed", "timeout_ms": 5000}
        tools = {it: {"http": {"url": f"http://{shop}/{it}"}, **terms} for it in (tool, f"{tool}-undo")}
        tools[tool]["compensation"] = undo
        steps = [*before, {"step_id": "pay", **pay}, *after]
        return contract(name, primary="pipeline" if name == "pipeline" else "sequential", steps=steps) | {
            "tool_dependencies": tools,
            "side_effects": list(tools),
            "security_scope": [shop],
        }

    vote = {"primary": "consensus", "voters": agents("friend", "foe", "swing"), "quorum": {"required": 2}}
    branches = {"small": "add", "large": "double", "spam": "dead-letter"}
    return [
        paying("sequential", "keyed", "previous.n", agents("add", "flaky"), []),
        paying("pipeline", "unkeyed", "input.n", [{"step_id": "vote", "execution_pattern": vote}], []),
        paying("gated", "unkeyed", "input.n", agents("add"), []) | {"approval_requirements": [{"before": "pay"}]},
        paying("undone-keyed", "keyed", "input.n", [], agents("add", "broken")),
        paying("undone-unkeyed", "unkeyed", "input.n", [], agents("add", "broken")),
        contract(STREAMED, primary="sequential", steps=agents("teller"))
        | {"agent_roles": {"teller": {"prompt": "{{ input.order }}", "stream": True}}},
        # It needs both votes, so it cannot end without a coordinator and Redis.
        contract(PROBE, primary="consensus", voters=agents("friend", "ally"), quorum={"required": 2}),
        contract("parallel", tasks=agents("add", "double", "broken")),
        contract(
            "fan-out-fan-in",
            fan_out={"tasks": agents("double", "flaky")},
            fan_in={
                "aggregation": "custom-reducer-ref",
                "reducer": {"n": "sum(pluck(values(previous), 'n'))"},
                "aggregator_agent_role": "add",
            },
        ),
        contract(
            "conditional",
            condition_source="router",
            branches=[{"condition": condition, "next_step": step} for condition, step in branches.items()],
        ),
        contract("iterative", loop_agent_role="looper", convergence_condition="output.rounds >= 3", max_iterations=5),
        contract(
            "reflect-and-revise",
            producer_agent_role="writer",
            critic_agent_role="critic",
            quality_threshold={"metric": "score", "minimum": 1},
            max_iterations=3,
        ),
        contract("consensus", **vote, proceed_on="any"),
        contract(
            "hierarchical",
            sub_workflows=[
                {"workflow_id": "iterative", "phase": "pre-execution"},
                {"workflow_id": "sequential", "with": {"order": "input.order", "n": "iterative.n"}},
                {"workflow_id": "consensus", "phase": "post-execution", "wait_for": "none"},
            ],
        ),
    ]


def expected(workflow: str, order: str, n: int) -> list[Expected]:
    """The run that the input `{order, n}` makes, and then its children."""

    def run(result: Any, status: str = "success", **rest: Any) -> list[Expected]:
        return [Expected(order, workflow, status, result, **rest)]

    # Which votes were counted depends on their order of arrival.
    vote = {"decision": "reject" if is_refused(n) else "approve", "votes": ANY}
    match workflow:
        case "sequential":
            return run({"order": order, "paid": n + 11}, pays=n + 11)
        case "pipeline" if is_refused(n):
            return run(ANY, "failure", leaves_letter=True)
        case "pipeline":
            return run({"order": order, "paid": n}, pays=n)
        case "gated" if is_refused(n):
            return run(ANY, "escalated", is_gated=True, leaves_letter=True)
        case "gated":
            return run({"order": order, "paid": n}, pays=n, is_gated=True)
        case "undone-keyed" | "undone-unkeyed":
            return run(ANY, "failure", pays=n, is_undone=True, leaves_letter=True)
        case "streamed":
            return run(ANY, is_streamed=True)
        case "probe":
            return run({"decision": "approve", "votes": ANY})
        case "parallel":
            return run({"add": {"n": n + 1}, "double": {"n": n * 2}, "broken": None}, "partial")
        case "fan-out-fan-in":
            return run({"n": n * 3 + 11})
        case "conditional" if is_refused(n):
            return run(None, "blocked", leaves_letter=True)
        case "conditional":
            return run({"n": n + 1 if n % 4 == 1 else n * 2})
        case "iterative":
            return run({"n": n + 3, "rounds": 3})
        case "reflect-and-revise":
            return run({"n": n, "draft": 1})
        case "consensus":
            return run(vote)
        case "hierarchical":
            awaited = expected("iterative", order, n) + expected("sequential", order, n + 3)
            results = {child.workflow: child.result for child in awaited}
            return run(results) + awaited + expected("consensus", order, n)
    raise ValueError(workflow)
