"""Runs and cases with no fleet, and with functions of the test's own process."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import pytest
from support import HERE, Meeting, calling, listed, refusal

import quorate
from quorate import Case, Contract

DOUBLING = HERE / "doubling/workflow.yaml"


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@quorate.step(name="double")
def times_two(input: dict[str, int]) -> int:
    return input["number"] * 2


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for children in lists for child in children.read_text().split()]
    return [it for child in children for it in (child, *descendants(child))]


def is_running(pid: int) -> bool:
    """An orphan that has ended stays a zombie until it is reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_file_runs_with_the_registered_functions() -> None:
    outcome = quorate.run(DOUBLING, {"number": 4})
    assert (outcome["status"], outcome["result"]) == ("success", 8)


def test_a_function_that_is_registered_again_replaces_the_earlier_one() -> None:
    for answer in ("old", "new"):
        quorate.step(lambda _, answer=answer: answer, name="cell")
        assert quorate.run(calling("cell", {"function": "cell"}))["result"] == answer


def test_plain_functions_run_side_by_side_in_the_callers_process() -> None:
    both = threading.Barrier(2)
    seen = []

    def note(item: str) -> int:
        seen.append(item)
        both.wait()
        return os.getpid()

    contract = """
        workflow_id: noting
        input_contract: {type: array}
        tool_dependencies: {note: {function: note, effect: pure}}
        execution_pattern: {primary: map, steps: [{step_id: work, step_type: deterministic, function_ref: note}]}
    """
    assert quorate.run(contract, ["a", "b"], functions=[note])["result"] == [os.getpid()] * 2
    assert sorted(seen) == ["a", "b"]


def test_stubs_answer_and_an_async_role_reports_on_one_loop_across_runs() -> None:
    loops = set()

    async def edit(draft: str) -> str:
        loops.add(asyncio.get_running_loop())
        quorate.report_usage(input_tokens=5, output_tokens=2)
        return draft.upper()

    contract: Contract = {
        "workflow_id": "editing",
        "agent_roles": {"writer": {}, "editor": {"function": "edit"}},
        "execution_pattern": {"primary": "sequential", "steps": [{"agent_role": "writer"}, {"agent_role": "editor"}]},
    }

    async def cell() -> quorate.Outcome:
        return quorate.run(contract, functions=[edit], stubs={"writer": {"output": "larks"}})

    outcome = quorate.run(contract, functions=[edit], stubs={"writer": {"output": "owls"}})
    assert (outcome["result"], outcome["usage"]["input_tokens"]) == ("OWLS", 5)
    assert asyncio.run(cell())["result"] == "LARKS"
    assert len(loops) == 1


def test_a_failure_is_an_outcome_and_a_refusal_is_an_error() -> None:
    outcome = quorate.run(DOUBLING, {"number": 0}, functions={"double": lambda input: 1 / input["number"]})
    assert (outcome["status"], "ZeroDivisionError" in outcome["errors"][0]["message"]) == ("failure", True)

    refused = refusal(lambda: quorate.run(DOUBLING, {"number": "four"}))
    assert (refused.code, "INPUT_INVALID" in refused.message) == ("COMMAND_REFUSED", True)
    assert "type: array" in refusal(lambda: quorate.run(DOUBLING, [{"number": 1}])).message


def test_a_write_is_made_once_unless_the_run_is_fresh() -> None:
    paid: list[object] = []
    contract = calling("paying", {"function": "pay", "effect": "write"})
    for fresh, times in ((False, 1), (False, 1), (True, 2)):
        assert quorate.run(contract, functions={"pay": paid.append}, fresh=fresh)["status"] == "success"
        assert len(paid) == times


def test_the_awaitable_form_uses_the_callers_loop_and_can_be_cancelled() -> None:
    async def cell() -> None:
        begun, ended = asyncio.Event(), asyncio.Event()

        async def double(input: Any) -> int:
            if input["number"]:
                return id(asyncio.get_running_loop())
            begun.set()
            try:
                return await asyncio.Future()
            finally:
                ended.set()

        outcome = await quorate.arun(DOUBLING, {"number": 1}, functions=[double])
        assert outcome["result"] == id(asyncio.get_running_loop())

        before = descendants(os.getpid())
        running = asyncio.create_task(quorate.arun(DOUBLING, {"number": 0}, functions=[double]))
        await begun.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert set(descendants(os.getpid())) <= set(before)
        await ended.wait()

    asyncio.run(cell())


def test_an_interrupt_leaves_no_process_and_no_folder(meeting: Meeting) -> None:
    program = f"""if True:
        import os, socket, quorate

        @quorate.step
        def hang(input):
            with socket.create_connection(("127.0.0.1", input["port"])) as connection:
                connection.sendall(b"%d" % os.getpid())
                connection.recv(1)

        quorate.run({json.dumps(calling("hanging", {"function": "hang"}))}, {meeting.input})
    """
    # A shell starts its background jobs with the signal ignored.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{program}"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as script:
        try:
            assert meeting.next_guest().pid == script.pid
            started = descendants(script.pid)
            folder = Path(f"/proc/{started[1]}/cwd").resolve()
            assert (folder / "socket").exists()
            assert folder.stat().st_mode & 0o077 == 0
            script.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in script.communicate()[1]
        finally:
            script.kill()
    listed(0, lambda: filter(is_running, started))
    assert not folder.exists()


def test_the_binary_is_sought_beside_the_interpreter_and_then_on_the_path(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("QUORATE_BINARY")
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr("sys.executable", str(tmp_path / "beside/python"))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path / "scripts"))
    assert refusal(lambda: quorate.cases(DOUBLING)).code == "BINARY_NOT_FOUND"
    for place in ("path", "beside", "scripts"):
        binary = tmp_path / place / "quorate"
        binary.parent.mkdir()
        binary.write_text(f"#!/bin/sh\necho {place} >&2; exit 1")
        binary.chmod(0o700)
        assert str(refusal(lambda: quorate.cases(DOUBLING))) == f"COMMAND_FAILED: {place}"


@pytest.mark.parametrize("case", quorate.cases(DOUBLING), ids=str)
def test_a_contracts_case_passes(case: Case, request: pytest.FixtureRequest) -> None:
    assert request.node.name.endswith(("[two makes four]", "[-1 is no text]"))
    case.check()


def test_a_case_that_fails_names_its_faults() -> None:
    case, _ = quorate.cases(DOUBLING.parent)
    with pytest.raises(AssertionError, match=r"`two makes four` failed\n  .*result.*5"):
        case.check(functions={"double": lambda _: 5})
