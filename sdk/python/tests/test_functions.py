"""Functions that share a process, report or have hints, on a real fleet."""

import json

from support import Fleet, Meeting, deploy, listed

from quorate import Client, Contract, Role

ORDER = {"country": "DE", "due": "2030-01-02", "lines": [{"kilos": 2}, {"kilos": 0.5}]}


def playing(workflow_id: str, role: Role, times: int = 1) -> Contract:
    return {
        "workflow_id": workflow_id,
        "agent_roles": {"agent": role},
        "execution_pattern": {
            "primary": "sequential",
            "steps": [{"step_id": f"step-{number}", "agent_role": "agent"} for number in range(times)],
        },
    }


def test_cancelling_one_shared_call_spoils_no_other(client: Client, meeting: Meeting) -> None:
    deploy(client, "meet", {"function": "meet"})
    cancelled, first = client.start("meet", meeting.input), meeting.next_guest()
    kept, second = client.start("meet", meeting.input), meeting.next_guest()
    assert first.pid == second.pid

    client.cancel(cancelled)
    assert first.last_words() == b"cancelled"
    second.release()
    assert client.wait(kept)["result"] == second.pid


def test_a_call_that_misbehaves_spoils_no_other(client: Client, meeting: Meeting) -> None:
    deploy(client, "meet", {"function": "meet"})
    client.deploy(playing("misbehave", {"function": "misbehave"}), draft=True)
    kept, guest = client.start("meet", meeting.input), meeting.next_guest()
    faults = {"large": "VALUE_TOO_LARGE", "deep": "OUTPUT_INVALID", "exit": "TOOL_FAILED", "tokens": "TOOL_FAILED"}
    for how, code in faults.items():
        assert client.run("misbehave", {"how": how, "depth": 127})["errors"][0]["code"] == code
    assert client.run("misbehave", {"how": "huge"})["result"] == str(10**400)
    assert client.run("misbehave", {"how": "well"})["result"] == guest.pid
    guest.release()
    assert client.wait(kept)["status"] == "success"


def test_an_async_write_has_a_process_to_itself_which_is_killed_when_it_is_given_up(
    client: Client, meeting: Meeting
) -> None:
    deploy(client, "meet", {"function": "meet"})
    deploy(client, "meet-and-write", {"function": "meet", "effect": "write", "timeout_ms": 2000})
    kept, reader = client.start("meet", meeting.input), meeting.next_guest()
    given_up, writer = client.start("meet-and-write", meeting.input), meeting.next_guest()
    assert writer.pid != reader.pid
    assert writer.last_words() == b""
    reader.release()
    assert client.wait(kept)["result"] == reader.pid

    [doubt] = listed(1, lambda: client.effects(run_id=given_up))
    assert client.effect_done(doubt["id"], data=7)["decision"] == "done"
    assert client.wait(given_up)["result"] == 7
    assert client.effect(doubt["id"])["decision"]


def test_a_function_that_blocks_the_loop_loses_its_process(client: Client, meeting: Meeting) -> None:
    deploy(client, "block", {"function": "block"})
    deploy(client, "meet", {"function": "meet"})
    blocked, blocker = client.start("block", meeting.input), meeting.next_guest()
    client.cancel(blocked)
    assert blocker.last_words() == b""

    later, guest = client.start("meet", meeting.input), meeting.next_guest()
    guest.release()
    assert client.wait(later)["result"] == guest.pid != blocker.pid


def test_reported_usage_counts_in_the_outcome_and_in_the_fleets_usage(client: Client) -> None:
    client.deploy(playing("spend", {"function": "spend"}), draft=True)
    usage = client.run("spend")["usage"]
    assert usage == {"input_tokens": 20, "output_tokens": 3, "model_calls": 2, "cost": 0.75}

    [row] = listed(1, lambda: (row for row in client.usage(workflow_id="spend")["rows"] if row["calls"] == 2))
    assert (row["workflow"], row["input_tokens"], row["output_tokens"], row["cost"]) == ("spend", 20, 3, 0.75)


def test_a_tool_cannot_report_usage(client: Client) -> None:
    deploy(client, "spend-as-tool", {"function": "spend"})
    assert "only a role's function can report usage" in client.run("spend-as-tool")["errors"][0]["message"]


def test_the_tokens_of_a_graph_count_in_a_budget(client: Client) -> None:
    contract = playing("budgeted", {"function": "write"}, times=2)
    contract["budget"] = {"tokens": 100}
    client.deploy(contract, draft=True)
    outcome = client.run("budgeted", {"messages": []})
    assert [(error["code"], error["step_id"]) for error in outcome["errors"]] == [("BUDGET_EXHAUSTED", "step-1")]
    assert (outcome["usage"]["input_tokens"], outcome["usage"]["output_tokens"]) == (140, 10)


def test_streamed_text_reaches_a_reader_while_the_function_works(client: Client, meeting: Meeting) -> None:
    client.deploy(playing("narrate", {"function": "narrate", "stream": True}), draft=True)
    with client.start_stream("narrate", meeting.input) as stream:
        guest = meeting.next_guest()
        assert next(event["text"] for event in stream if event["type"] == "delta") == "Owls "
        guest.release()
        assert list(stream)[-1]["type"] == "end"
    assert stream.texts == {"step-0": "Owls hunt."}


def test_a_secret_that_is_streamed_letter_by_letter_reaches_no_reader(client: Client) -> None:
    client.deploy(playing("spell", {"function": "spell_secret", "stream": True}), draft=True)
    with client.start_stream("spell") as stream:
        pieces = [event["text"] for event in stream if event["type"] == "delta"]
    assert "".join(pieces) == "It is [secret], not desk"


def test_a_functions_span_joins_the_runs_trace(client: Client) -> None:
    deploy(client, "span", {"function": "open_span"})
    for trace_id in ("a" * 32, "b" * 32):
        result = client.run("span", traceparent=f"00-{trace_id}-{'1' * 16}-01")["result"]
        assert result["parent"] == result["traceparent"][3:-3]
        assert result["parent"].startswith(trace_id)


def test_a_model_is_shown_the_hinted_schema(client: Client) -> None:
    contract = playing("shown", {"prompt": "hello", "tools": ["quote"], "stream": True})
    contract["tool_dependencies"] = {"quote": {"function": "quote", "effect": "pure"}}
    client.deploy(contract, draft=True)
    outcome = client.run("shown")
    assert outcome["errors"] == []
    [call] = client.transcript(outcome["run_id"])
    [tool] = call["request"]["tools"]
    assert tool["function"]["description"] == "Prices an order.\n\nIt includes postage."
    schema = tool["function"]["parameters"]
    assert schema["required"] == ["country", "due", "lines"]
    assert schema["properties"]["country"]["description"] == "Its ISO code"
    assert "kilos" in json.dumps(schema)


def test_models_check_the_input_and_the_output(client: Client, fleet: Fleet) -> None:
    deploy(client, "quote", {"function": "quote", "effect": "write"})
    assert client.run("quote", ORDER)["result"] == {"price": 2.5, "weekday": "Wednesday"}

    # A write that was not refused would wait for a person.
    [error] = client.run("quote", ORDER | {"country": "Atlantis", "lines": [{}]})["errors"]
    assert error["code"] == "ARGUMENTS_INVALID"
    assert "Atlantis is no code; input.lines[0].kilos: Field required" in error["message"]
    assert "Atlantis" not in fleet.worker_log()

    deploy(client, "quote", {"function": "quote"})
    [error] = client.run("quote", ORDER | {"country": "FR"})["errors"]
    assert (error["code"], "output.price" in error["message"]) == ("OUTPUT_INVALID", True)
