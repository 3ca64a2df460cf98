"""The lines that a file of steps reads and writes, with no worker."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from support import HERE

import quorate


def served(source: str, *calls: object) -> tuple[list[Any], str]:
    """The greeting and each later line, and then the log, which also names each module that was imported."""
    program = f"from quorate import serve, step, stream_text\n{textwrap.dedent(source)}\nserve()"
    input = "".join(f"{json.dumps(call)}\n" for call in calls)
    command = [sys.executable, "-X", "importtime", "-c", program]
    process = subprocess.run(command, input=input, capture_output=True, text=True, check=False)
    return [json.loads(line) for line in process.stdout.split("\n") if line], process.stderr


def test_a_file_of_steps_loads_no_http_client_and_exits_when_its_input_ends(tmp_path: Path) -> None:
    calls = tmp_path / "calls.jsonl"
    count = '{"function": "count_words", "input": {"text": "a b"}, "key": null, "later": 1}\n'
    calls.write_text('{"function": "echo", "input": 1}\n' + count)
    command = [sys.executable, "-X", "importtime", "steps.py"]
    with calls.open() as input:
        process = subprocess.run(command, cwd=HERE, stdin=input, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-2:] == ['{"output":1}', '{"output":{"words":2}}']
    assert "httpx" not in process.stderr


def test_plain_functions_without_hints_load_neither_pydantic_nor_asyncio() -> None:
    lines, log = served("step(lambda input: input, name='same')", {"function": "same", "input": 1})
    assert lines == [{"protocol": 1, "functions": ["same"], "concurrent": [], "descriptions": {}}, {"output": 1}]
    assert "quorate._serve" in log
    assert "pydantic" not in log
    assert "asyncio" not in log


def test_all_calls_have_the_main_thread_and_async_ones_share_one_loop() -> None:
    source = """
        import asyncio, sqlite3
        database = sqlite3.connect(":memory:")

        class Agent:
            async def ainvoke(self, input):
                database.execute("SELECT 1")
                return id(asyncio.get_running_loop())

        step(Agent(), name="agent")
        step(lambda input: Agent().ainvoke(input), name="wrapper")
        step(lambda input: asyncio.run(Agent().ainvoke(input)), name="own_loop")
    """
    calls: list[dict[str, object]] = [{"function": name} for name in ("agent", "wrapper", "own_loop")]
    [greeting, alone, wrapped, own, shared], _ = served(source, *calls, {"function": "agent", "id": 7})
    assert greeting["concurrent"] == ["agent"]
    assert alone["output"] == wrapped["output"] != own["output"]
    assert shared == {"id": 7, "output": alone["output"]}


def test_a_cancelled_call_is_answered_once_and_only_when_it_has_ended() -> None:
    source = """
        import asyncio
        cleaning, cleaned = asyncio.Event(), asyncio.Event()

        @step
        async def slow(input):
            try:
                await asyncio.Future()
            finally:
                cleaning.set()
                await cleaned.wait()

        @step
        async def other(input):
            await cleaning.wait()
            cleaned.set()
    """
    # The padding takes several reads, between which the first call begins.
    calls: list[dict[str, object]] = [
        {"function": "slow", "id": 1},
        {"function": "other", "id": 2, "input": " " * 300_000},
        {"function": "slow", "id": 3},
    ]
    lines, log = served(source, *calls, {"cancel": 3}, {"cancel": 1}, {"cancel": 1}, {"cancel": 99})
    ids = [line["id"] for line in lines[1:]]
    assert sorted(ids) == [1, 2, 3]
    assert ids.index(2) < ids.index(1)
    assert "raised" not in log


def test_a_report_after_its_calls_answer_is_dropped() -> None:
    source = """
        import contextvars
        earlier = []

        @step
        def talk(input):
            for context in earlier:
                context.run(stream_text, "late")
            earlier.append(contextvars.copy_context())
            stream_text(input)
    """
    calls: list[dict[str, object]] = [{"function": "talk", "input": text, "takes_reports": True} for text in "ab"]
    lines, _ = served(source, *calls, {"function": "talk", "input": "as a tool"})
    done = {"output": None}
    assert lines[1:] == [{"report": {"text": "a"}}, done, {"report": {"text": "b"}}, done, done]


def test_only_a_model_or_a_dataclass_changes_the_input() -> None:
    source = """
        import dataclasses, socket, typing

        @dataclasses.dataclass
        class Tree:
            branches: "list[Tree]"

        class Leaf(typing.TypedDict, total=False):
            size: int

        class Row(typing.TypedDict):
            branches: list[Leaf] | None

        for hint in ("Tree", "Row", "dict[str, int]", "socket.socket", "OnlyForTheTypeChecker", "str"):
            def kind(input: hint):
                return type(input).__name__
            step(kind, name=hint)
    """
    names = ["Tree", "Row", "dict[str, int]", "socket.socket", "OnlyForTheTypeChecker", "str"]
    [greeting, *answers], _ = served(source, *({"function": name, "input": {"branches": []}} for name in names))
    assert [answer["output"] for answer in answers] == ["Tree", *["dict"] * 5]
    schemas = {name: description["input_schema"] for name, description in greeting["descriptions"].items()}
    assert list(schemas) == names[:3]
    assert schemas["Tree"]["required"] == schemas["Row"]["required"] == ["branches"]
    assert "required" not in schemas["Row"]["$defs"]["Leaf"]


def test_a_file_with_two_steps_of_one_name_is_not_served() -> None:
    lines, log = served("step(len, name='size')\nstep(sum, name='size')")
    assert lines == []
    assert "there is already a step named size" in log


def test_a_function_that_reports_can_be_called_outside_a_step() -> None:
    def answer() -> str:
        quorate.report_usage(input_tokens=1, output_tokens=1)
        quorate.stream_text("yes")
        return "yes"

    assert answer() == "yes"
