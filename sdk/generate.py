"""Writes both SDKs' types from the contract's schema and the gateway's API, and Python's blocking client from its async
one. `sdk/check --write-types` runs it.

usage: generate.py [--check]
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

SDK = Path(__file__).resolve().parent
TOOLS = Path(sys.executable).parent
NOTICE = "Generated from contract.schema.json and openapi.json by `sdk/check --write-types`."

# The API's schemas that have another name in the SDKs. A listed workflow or letter lacks some fields of a single one.
RENAMED = {
    "Conversation": "History",
    "Error": "Cause",
    "Key": "ApiKey",
    "LetterSummary": "DeadLetter",
    "Step": "StepSummary",
    "Wait": "Approval",
    "WorkflowSummary": "Workflow",
}
# Those that no client returns as they are.
LEFT_OUT = {"ArcFlowRun", "ArcFlowVersion", "LetterSummary", "PublicOutcome", "Refusal", "Started", "WorkflowSummary"}

# What turns a file of the async client into one of the blocking client, in this order.
UNASYNC = {
    r"\basync (def|for|with)\b": r"\1",
    r"\bawait ": "",
    r"\bAsyncGenerator\[(.+?), None\]": r"Generator[\1, None, None]",
    r"\bStopAsyncIteration\b": "StopIteration",
    r"\bAsync(?=[A-Z])": "",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\ba(close|closing|iter_sse|next|read)\b": r"\1",
    "the tasks of one event loop": "threads",
}


def rewrite(node: Any, change: Any) -> Any:
    """Applies `change` to a schema and to each schema within it."""
    if not isinstance(node, dict):
        return node
    node = dict(node)
    for keyword in ("properties", "definitions"):
        if keyword in node:
            node[keyword] = {name: rewrite(child, change) for name, child in node[keyword].items()}
    for keyword in ("items", "additionalProperties"):
        if keyword in node:
            node[keyword] = rewrite(node[keyword], change)
    for keyword in ("anyOf", "allOf", "oneOf"):
        if keyword in node:
            node[keyword] = [rewrite(child, change) for child in node[keyword]]
    return change(node)


def without_null(node: dict[str, Any]) -> dict[str, Any]:
    """In a contract, null is the same as an absent key, so the types offer only the latter."""
    if isinstance(node.get("type"), list):
        kinds = [kind for kind in node["type"] if kind != "null"]
        node["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "anyOf" in node:
        options = [option for option in node.pop("anyOf") if option != {"type": "null"}]
        node |= options[0] if len(options) == 1 else {"anyOf": options}
    return node


def renamed(node: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        node["$ref"] = f"#/definitions/{RENAMED.get(name, name)}"
    return node


def plain(node: dict[str, Any]) -> dict[str, Any]:
    """Drops what neither language's types can say, and what would make a generator copy a named type."""
    if len(node.get("allOf", ())) == 1:
        node |= node.pop("allOf")[0]
    if "$ref" in node:
        return {"$ref": node["$ref"]}
    for keyword in ("format", "patternProperties", "propertyNames", "uniqueItems", "minimum", "maximum"):
        node.pop(keyword, None)
    if "properties" in node:
        node["additionalProperties"] = False
    if set(node) <= {"description"}:
        node["tsType"] = "unknown"
    return node


def outcome_event(outcome: dict[str, Any]) -> dict[str, Any]:
    """The `data` of an event of `/v1/events`, which OpenAPI 3.1 has no place for."""
    text = {"type": "string"}
    always = {"workflow_id": text, "emitted_at": text, "duration_ms": {"type": "integer"}}
    shared = ["outcome_id", "run_id", "correlation_id", "status", "source", "usage", "stubbed"]
    sometimes = {"step_id": {"type": ["string", "null"]}, "result_ref": {"type": "object"}}
    return {
        "type": "object",
        "description": "How a run or an agent's step ended. Only a run's event has `result` and `errors`.",
        "required": [*shared, *always],
        "properties": outcome["properties"] | always | sometimes,
    }


def question(wait: dict[str, Any]) -> dict[str, Any]:
    """The API has one schema for all that waits for a person. This is the part of it that a question has."""
    of_others = ("approvals_needed", "approved_by", "correction", "is_hold", "reply_schema")
    return {
        "type": "object",
        "description": "A question to a person. Its text is `reason`.",
        "required": [*wait["required"], "form", "is_for_caller"],
        "properties": {name: field for name, field in wait["properties"].items() if name not in of_others},
    }


def write_in_doubt(wait: dict[str, Any]) -> dict[str, Any]:
    of_others = ("approvals_needed", "approved_by", "correction", "is_for_caller", "is_handoff", "is_hold")
    properties = {name: field for name, field in wait["properties"].items() if name not in of_others}
    return wait | {"description": "A write whose result is unknown.", "properties": properties}


def named_options(union: dict[str, Any]) -> dict[str, Any]:
    """Takes the options out of a union, under their titles, and leaves references to them."""
    options = {option.pop("title"): option for option in union["oneOf"]}
    union["oneOf"] = [{"$ref": name} for name in options]
    return options


def schema() -> dict[str, Any]:
    contract = rewrite(json.loads((SDK.parent / "contract.schema.json").read_text()), without_null)
    api = json.loads((SDK.parent / "docs/openapi.json").read_text())["components"]["schemas"]
    replies = {RENAMED.get(name, name): reply for name, reply in api.items() if name not in LEFT_OUT}
    replies |= named_options(replies["Item"]) | named_options(replies["TextEvent"])
    replies["Workflow"]["required"].remove("canary")
    replies["Labels"] = replies["Run"]["properties"]["labels"]
    replies["WriteInDoubt"] = write_in_doubt(replies["Approval"])
    replies["OutcomeEvent"] = outcome_event(replies["Outcome"])
    replies["Question"] = question(replies["Approval"])
    for name, reply in replies.items():
        assert name not in contract["definitions"], f"a contract has a type {name} too"
        contract["definitions"][name] = rewrite(reply, renamed)
    merged: dict[str, Any] = rewrite(contract, plain)
    return merged


def pipe(text: str, *command: str | Path) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True, cwd=SDK).stdout


def python_types(source: str) -> str:
    options = """--input-file-type jsonschema --output-model-type typing.TypedDict --target-python-version 3.10
        --no-use-closed-typed-dict --use-field-description --use-schema-description --use-single-line-docstring
        --reuse-model --formatters builtin"""
    code = pipe(source, TOOLS / "datamodel-codegen", *options.split(), "--custom-file-header", f"# {NOTICE}")
    return pipe(code, TOOLS / "ruff", "format", "--stdin-filename", "python/src/quorate/_types.py")


def typescript_types(source: str) -> str:
    generator = SDK / "typescript/node_modules/.bin/json2ts"
    code = pipe(source, generator, "--unreachableDefinitions", "--bannerComment", f"// {NOTICE}")
    code = re.sub(r"( \*\n)? \* This interface was referenced by .*\n \* via the `definition` .*\n", "", code)
    return code.replace("/**\n */\n", "")


def blocking_client() -> dict[str, str]:
    files = {}
    for source in sorted((SDK / "python/src/quorate/_async").glob("*.py")):
        if source.name in ("__init__.py", "native.py"):
            continue
        code = f"# Generated from _async/{source.name} by `sdk/check --write-types`.\n{source.read_text()}"
        for pattern, replacement in UNASYNC.items():
            code = re.sub(pattern, replacement, code)
        name = f"python/src/quorate/_blocking/{source.name}"
        # These sort the imports, and write `yield from` where async code cannot.
        fixes = ("--select", "I,UP028", "--fix-only", "--unsafe-fixes", "--quiet")
        code = pipe(code, TOOLS / "ruff", "check", "--no-cache", *fixes, "--stdin-filename", name)
        files[name] = pipe(code, TOOLS / "ruff", "format", "--stdin-filename", name)
    return files


def main() -> None:
    source = json.dumps(schema())
    types = {"python/src/quorate/_types.py": python_types(source), "typescript/src/types.ts": typescript_types(source)}
    for name, code in (types | blocking_client()).items():
        if "--check" not in sys.argv:
            (SDK / name).write_text(code)
        elif not (SDK / name).exists() or (SDK / name).read_text() != code:
            sys.exit(f"sdk/{name} is out of date: run `sdk/check --write-types`")


if __name__ == "__main__":
    main()
