"""Serves the functions of a project's Python files to a worker, and supplies the modules that those files import.

usage: host.py FILE...
"""

import asyncio
import enum
import importlib.util
import inspect
import json
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

Function = Callable[..., Any]

registered: dict[str, Function] = {}
defined: dict[str, Function] = {}
feedbacks: dict[Function, str] = {}
import_errors: list[str] = []


class Granularity(str, enum.Enum):
    RECORD = "record"
    FILE = "file"


class FileUDFResult:
    def __init__(self, outputs: list[dict[str, Any]]) -> None:
        self.outputs = outputs


class Namespaces(dict[str, Any]):
    def require(self, namespace: str) -> Any:
        return self[namespace]


def udf_tool(function: Function | None = None, **_: Any) -> Any:
    def register(function: Function) -> Function:
        registered[function.__name__.lower()] = function
        return function

    return register(function) if function else register


def reprompt_validation(feedback: str = "") -> Function:
    def register(function: Function) -> Any:
        feedbacks[function] = feedback
        return udf_tool(function)

    return register


def expectation_check(name: str, *_: Any, **__: Any) -> Function:
    return lambda function: registered.setdefault(name.lower(), function)


def supply_modules() -> None:
    names = [udf_tool, reprompt_validation, expectation_check, FileUDFResult, Granularity]
    for path in ["", ".config", ".config.types", ".utils", ".utils.udf_management", ".utils.udf_management.registry"]:
        module = types.ModuleType(f"agent_actions{path}")
        module.__dict__.update({getattr(it, "__name__", ""): it for it in names}, __path__=[])
        sys.modules[module.__name__] = module


def load(file: Path, number: int) -> None:
    """A file that cannot be imported takes only its own functions with it."""
    sys.path.extend(str(folder) for folder in (file.parent, file.parent.parent) if str(folder) not in sys.path)
    spec = importlib.util.spec_from_file_location(f"{file.stem}_{number}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # noqa: BLE001
        import_errors.append(f"{file.name} cannot be imported: {type(error).__name__}: {error}")
    own = {name: it for name, it in vars(module).items() if inspect.isfunction(it) and it.__module__ == spec.name}
    defined.update({name.lower(): it for name, it in own.items()})


def parsed(output: Any) -> Any:
    return json.loads(output) if isinstance(output, str) and output.lstrip().startswith(("{", "[")) else output


def selected(output: Any, field: str | list[str] | None) -> list[Any]:
    if isinstance(field, list):
        return [[output[name] for name in field]]
    if field is None:
        return [output]
    return list(output[field[:-3]]) if field.endswith("[*]") else [output[field]]


def call(function: Function, convention: str, given: Any) -> Any:
    def run(*arguments: Any) -> Any:
        result = function(*arguments)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    if convention == "record":
        return parsed(run(Namespaces(given)))
    if convention == "records":
        items = list(given)
        places = {id(item): place for place, item in enumerate(items)}
        result = parsed(run(given))
        if isinstance(result, FileUDFResult):
            return [{"source_index": it.get("source_index"), "data": it["data"]} for it in result.outputs]
        outputs = result if isinstance(result, list) else [result]
        return [{"source_index": places.get(id(it)), "data": it} for it in outputs]
    if convention == "text":
        return run(json.dumps(given))
    if convention == "validation":
        return {"passed": bool(run(given)), "detail": feedbacks.get(function)}
    if convention == "expectation":
        rulings = [run(value, given["params"] or {}) for value in selected(given["output"], given["field"])]
        faults = [str(detail) for passed, detail in rulings if not passed]
        return {"passed": not faults, "detail": "; ".join(faults)}
    return run(given)


def answer(request: dict[str, Any]) -> str:
    name = request["function"]
    function = registered.get(name.lower()) or defined.get(name.lower())
    if function is None:
        message = "; ".join([f"no tool file has a function `{name}`", *import_errors])
        return json.dumps({"error": {"code": "TOOL_NOT_CONFIGURED", "message": message, "refused": True}})
    try:
        return json.dumps({"output": call(function, request["convention"], request["input"])}, allow_nan=False, default=str)
    except Exception as error:  # noqa: BLE001
        is_passing = isinstance(error, ConnectionError | TimeoutError)
        message = f"{name}: {type(error).__name__}: {error}"
        return json.dumps({"error": {"code": "TOOL_FAILED", "message": message, "retry": is_passing}})


def main() -> None:
    # What the functions print must not be taken for an answer, and they must not read the calls.
    calls, answers = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    supply_modules()
    for number, file in enumerate(sys.argv[1:]):
        load(Path(file), number)
    # The worker starts no call's clock before this line. It names no functions, since `answer` looks them up.
    print(json.dumps({"protocol": 1, "functions": []}), file=answers, flush=True)
    for line in calls:
        print(answer(json.loads(line)), file=answers, flush=True)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
