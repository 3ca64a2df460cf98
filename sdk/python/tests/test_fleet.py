"""The SDK against a real fleet, whose binary TEST_QUORATE names."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import VISITOR, Fleet, deploy, deploy_steps, listed, refusal

from quorate import Client, Contract, QuestionItem, Task, TextStream


def read_until(stream: TextStream, answer: str) -> None:
    while stream.texts.get("answer") != answer:
        next(stream)


def test_a_function_is_a_step_and_a_key_that_can_only_trigger_gets_its_result(client: Client, shop: Client) -> None:
    deploy(client, "count", {"function": "count_words"})
    outcome = shop.run("count", {"text": "one two three"}, correlation_id="a&b c")
    assert (outcome["status"], outcome["result"], outcome["correlation_id"]) == ("success", {"words": 3}, "a&b c")

    run = client.get(outcome["run_id"])
    assert (run["input"], run["initiator"]) == ({"text": "one two three"}, "shop")
    assert refusal(lambda: shop.get(outcome["run_id"])).status == 403


def test_labels_and_a_priority_are_given_and_labels_find_runs(client: Client) -> None:
    deploy(client, "filed", {"function": "count_words"})
    labels = {"tenant": "a&b", "subject": "c,1"}
    outcome = client.run("filed", {"text": "one"}, labels=labels, priority="urgent")
    client.run("filed", {"text": "one"}, labels={"tenant": "a&b"})
    assert (outcome["labels"], client.get(outcome["run_id"])["priority"]) == (labels, "urgent")
    assert [run["run_id"] for run in client.runs(labels=labels)] == [outcome["run_id"]]


def test_a_graph_is_an_agent_and_its_state_becomes_json(client: Client) -> None:
    contract = """
        workflow_id: research
        agent_roles:
          researcher: {function: research, output_schema: {messages: array, report: {sources: integer}}}
        execution_pattern: {primary: sequential, steps: [{agent_role: researcher}]}
    """
    client.deploy(contract, draft=True)
    result = client.run("research", {"topic": "owls"})["result"]
    assert [(message["type"], message["content"]) for message in result["messages"]] == [("ai", "notes on owls")]
    assert result["report"] == {"sources": 1}


def test_a_graph_is_a_voter(client: Client) -> None:
    contract: Contract = {
        "workflow_id": "vote",
        "agent_roles": {"reviewer": {"function": "research"}},
        "execution_pattern": {
            "primary": "consensus",
            "voters": [{"agent_role": "reviewer", "count": 2}],
            "quorum": {"required": 2},
        },
    }
    client.deploy(contract, draft=True)
    assert client.run("vote", {"topic": "owls"})["result"]["decision"] == "approve"


def test_prints_go_to_the_log_and_a_large_input_comes_back_whole(client: Client, fleet: Fleet) -> None:
    deploy(client, "echo", {"function": "echo"})
    input = {"text": "ü\u2028🦉\n" * 50_000}
    assert client.run("echo", input)["result"] == input
    for line in ("printed by a step", "written to the descriptor", "printed by a child"):
        assert line in fleet.worker_log()


def test_an_exceptions_message_reaches_the_run_and_stays_out_of_the_log(client: Client, fleet: Fleet) -> None:
    deploy(client, "crash", {"function": "crash"})
    error = client.run("crash", {"text": "card 4111"})["errors"][0]
    assert (error["code"], error["recoverable"]) == ("TOOL_FAILED", False)
    assert "LookupError: card 4111" in error["message"]
    assert "crash raised LookupError" in fleet.worker_log()
    assert "card 4111" not in fleet.worker_log()


def test_what_is_not_json_is_named(client: Client) -> None:
    deploy(client, "not-json", {"function": "not_json"})
    for kind, message in (("nan", "is nan"), ("set", "is of type set")):
        error = client.run("not-json", {"kind": kind})["errors"][0]
        assert error["code"] == "OUTPUT_INVALID"
        assert f"output.scores[0] {message}" in error["message"]
    with pytest.raises(ValueError, match="input.amount is nan"):
        client.start("not-json", {"amount": float("nan")})


def test_a_recoverable_error_is_retried_under_the_same_key(client: Client) -> None:
    deploy(client, "pay", {"function": "pay", "effect": "write", "idempotent": True})
    outcome = client.run("pay")
    assert outcome["status"] == "success"
    assert outcome["result"]["key"]
    assert [happening["event"] for happening in client.get(outcome["run_id"])["timeline"]].count("retrying") == 1


def test_a_function_gets_the_correlation_id_and_the_trace(client: Client) -> None:
    deploy(client, "trace", {"function": "trace"})
    result = client.run("trace", correlation_id="ticket ü")["result"]
    assert result["correlation_id"] == "ticket ü"
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-0[01]", result["traceparent"])


def test_a_refused_write_is_a_dead_letter_which_a_corrected_input_mends(client: Client) -> None:
    deploy(client, "ship", {"function": "ship", "effect": "write"})
    failed = client.run("ship", {"country": "ED"})
    [letter] = listed(1, lambda: client.dead_letters(workflow_id="ship", code="UNKNOWN_COUNTRY"))
    assert (failed["status"], letter["id"]) == ("failure", failed["run_id"])

    run_id = client.replay(letter["id"], input={"country": "DE"})
    assert run_id
    assert client.wait(run_id)["result"] == {"postage": 5, "due": "2030-01-02"}


def test_the_gateways_refusals_keep_their_codes_and_faults(client: Client, fleet: Fleet) -> None:
    contract: Contract = {
        "workflow_id": "faulty",
        "agent_roles": {"writer": {}},
        "execution_pattern": {"primary": "sequential", "steps": [{"agent_role": "nobody"}]},
    }
    invalid = refusal(lambda: client.deploy(contract, draft=True))
    assert invalid.code == "INVALID_DEFINITION"
    assert "UNKNOWN_ROLE" in [fault["code"] for fault in invalid.faults]

    deploy(client, "keyed", {"function": "count_words"})
    first = client.start("keyed", {"text": "a"}, key="order-7")
    assert client.start("keyed", {"text": "a"}, key="order-7") == first
    assert client.start("keyed", {"text": "a"}, key="order-7", visitor=VISITOR) != first
    assert refusal(lambda: client.start("keyed", {"text": "b"}, key="order-7")).code == "IDEMPOTENCY_CONFLICT"

    assert refusal(lambda: client.start("keyed/runs?", {"text": "a"})).code == "UNKNOWN_WORKFLOW"
    with pytest.raises(ValueError, match="is not an id"):
        client.start("..")
    with Client(fleet.details["url"], api_key="wrong") as stranger:
        assert refusal(lambda: stranger.get(first)).status == 401


def test_runs_are_listed_across_pages(client: Client) -> None:
    deploy(client, "many", {"function": "count_words"})
    started = {client.start("many", {"text": "a"}) for _ in range(52)}
    assert {run["run_id"] for run in listed(52, lambda: client.runs(workflow_id="many"))} == started


def test_a_run_that_waits_can_be_rejected_cancelled_or_left(client: Client, shop: Client) -> None:
    deploy(client, "gated", {"function": "count_words"}, gated=True)
    rejected = client.start("gated", {"text": "a"})
    [approval] = listed(1, lambda: client.approvals(run_id=rejected))
    assert refusal(lambda: client.approve(approval["id"], digest="0" * 64)).code == "DIGEST_MISMATCH"
    assert client.reject(approval["id"], reason="Too short.")["by"] == "operator"
    assert client.wait(rejected)["status"] == "escalated"

    late = refusal(lambda: shop.run("gated", {"text": "b"}, timeout=0))
    assert late.code == "WAIT_TIMEOUT"
    assert late.run_id
    assert client.cancel(late.run_id, reason="Not needed.") == "cancelled"
    assert client.wait(late.run_id)["status"] == "cancelled"


def test_one_person_corrects_a_value_and_a_second_confirms_it(client: Client, shop: Client, clerk: Client) -> None:
    contract: Contract = {
        "workflow_id": "corrected",
        "tool_dependencies": {"count": {"function": "count_words", "effect": "pure"}},
        "approval_requirements": [{"before": "work", "editable": ["text"], "required_approvals": 2}],
        "execution_pattern": {
            "primary": "sequential",
            "steps": [{"step_id": "work", "step_type": "deterministic", "function_ref": "count"}],
        },
    }
    client.deploy(contract, draft=True)
    run_id = shop.start("corrected", {"text": "owls", "order": 7})
    [first] = listed(1, lambda: clerk.approvals(workflow_id="corrected", search="OWLS", mine=True))
    assert list(clerk.approvals(workflow_id="corrected", search="larks")) == []
    assert refusal(lambda: clerk.approve(first["id"], data={"order": 8})).code == "REPLY_INVALID"
    clerk.approve(first["id"], data={"text": "two owls"})
    decision = clerk.approval(first["id"])["decision"]
    assert decision
    assert (decision["by"], decision["data"]) == ("clerk", {"text": "two owls", "order": 7})

    [second] = listed(1, lambda: client.approvals(run_id=run_id, mine=True))
    assert second["correction"] == {"by": "clerk", "original": {"text": "owls", "order": 7}, "value": decision["data"]}
    assert list(clerk.approvals(run_id=run_id, mine=True)) == []
    client.approve(second["id"], digest=second["digest"])
    assert client.wait(run_id)["result"] == {"words": 2}


def test_a_reviewer_answers_or_declines(client: Client, shop: Client, clerk: Client) -> None:
    deploy_steps(client, "reviewed", {"step_id": "ask", "ask": {"question": "Which bin?", "reviewers": ["finance"]}})
    answered, declined = (shop.start("reviewed") for _ in range(2))
    [question] = listed(1, lambda: clerk.questions(run_id=answered, mine=True))
    assert (question["reason"], question["form"]["schemas"]) == ("Which bin?", [{"type": "string"}])
    assert refusal(lambda: client.answer(question["id"], "B")).code == "NOT_AN_APPROVER"
    assert clerk.answer(question["id"], "A")["decision"] == "answered"
    assert client.wait(answered)["result"] == "A"

    [question] = listed(1, lambda: clerk.questions(run_id=declined))
    clerk.decline(question["id"], reason="It is full.")
    decision = clerk.question(question["id"])["decision"]
    assert decision
    assert (decision["decision"], decision["reason"]) == ("declined", "It is full.")
    assert client.wait(declined)["errors"][0]["code"] == "QUESTION_DECLINED"


def test_a_question_to_the_caller_is_raised_or_goes_to_a_function(client: Client, shop: Client) -> None:
    size: Task = {"step_id": "size", "ask": {"question": "Which size?", "schema": {"type": "integer"}}}
    wrap: Task = {"step_id": "wrap", "ask": {"question": "Wrap the {{ size }}?", "schema": {"type": "boolean"}}}
    deploy_steps(client, "asking", size, wrap)
    asked = refusal(lambda: shop.run("asking", key="k", visitor=VISITOR))
    assert (asked.code, asked.question and asked.question["text"]) == ("QUESTION_OPEN", "Which size?")

    unfit = refusal(lambda: shop.run("asking", key="k", visitor=VISITOR, on_question=lambda _: "large"))
    assert (unfit.code, unfit.run_id, unfit.question) == ("REPLY_INVALID", asked.run_id, asked.question)

    def answer(question: QuestionItem) -> object:
        if question["text"] == "Which size?":
            # Another answer comes first, and so is the one that counts.
            shop.answer(question["id"], 41, visitor=VISITOR)
        return {"Which size?": 42, "Wrap the 41?": False}[question["text"]]

    outcome = shop.run("asking", key="k", visitor=VISITOR, on_question=answer)
    assert (outcome["run_id"], outcome["status"], outcome["result"]) == (asked.run_id, "success", False)


def test_a_visitors_next_message_answers_a_question_and_the_history_is_theirs(fleet: Fleet, desk: str) -> None:
    with Client(fleet.details["url"], api_key=fleet.command(f"token {desk}")) as page:
        asked = page.say(desk, "a/b", "Which order?", visitor=VISITOR)
        assert (asked["outcome"], asked["question"] and asked["question"]["text"]) == (None, "Which order?")
        ended = page.say(desk, "a/b", "A-7", visitor=VISITOR)
        assert (ended["run_id"], ended["question"]) == (asked["run_id"], None)
        assert ended["outcome"]
        assert json.loads(ended["outcome"]["result"]) == {"answer": "A-7"}

        [turn] = page.conversation(desk, "a/b", visitor=VISITOR)["turns"]
        assert [item["type"] for item in turn["items"]] == ["message", "question", "answer", "reply"]
        assert page.conversation(desk, "a/b", visitor="qv_" + "6b" * 32)["turns"] == []


def test_a_streams_question_comes_once_and_is_left_out_of_its_text(shop: Client, fleet: Fleet, desk: str) -> None:
    run_id = shop.start(desk, {"conversation_id": "streamed", "message": "Which order?"}, visitor=VISITOR)
    items = []
    with shop.stream(run_id, visitor=VISITOR) as stream:
        for event in stream.events():
            if event["type"] == "question":
                fleet.restart_gateway()
                shop.answer(event["id"], "A-7", visitor=VISITOR)
            if "step" not in event:
                items.append(event["type"])
    assert items == ["question", "answer"]
    assert json.loads(stream.texts["answer"]) == {"answer": "A-7"}
    assert {event["type"] for event in shop.stream(run_id, visitor=VISITOR)} == {"reset", "delta", "end"}


def test_a_wait_goes_on_across_polls_and_a_restart_with_one_run(client: Client, shop: Client, fleet: Fleet) -> None:
    deploy(client, "patient", {"function": "count_words"}, gated=True)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(shop.run, "patient", {"text": "a b"}, timeout=60)
        [approval] = listed(1, lambda: client.approvals(workflow_id="patient"))
        waiting = threads.submit(client.wait, approval["run_id"], timeout=60)
        # This outlasts the first poll of the other two.
        assert refusal(lambda: client.wait(approval["run_id"], timeout=2)).code == "WAIT_TIMEOUT"

        fleet.restart_gateway()
        client.approve(approval["id"], digest=approval["digest"])
        for outcome in (running.result(), waiting.result()):
            assert (outcome["run_id"], outcome["result"]) == (approval["run_id"], {"words": 2})


def test_a_stream_begins_at_its_call_and_goes_on_after_a_restart(client: Client, fleet: Fleet) -> None:
    deploy(client, "streamed", {"function": "count_words"})
    with closing(client.outcomes(workflow_id="streamed", source="workflow")) as events:
        first = client.run("streamed", {"text": "a"})
        assert next(events)["run_id"] == first["run_id"]

        fleet.restart_gateway()
        second = client.run("streamed", {"text": "a b"})
        event = next(events)
        assert (event["run_id"], event["result"]) == (second["run_id"], {"words": 2})


def test_a_runs_text_comes_while_it_is_written_and_anew_after_a_restart(
    client: Client, fleet: Fleet, chat: str
) -> None:
    run_id = client.start(chat, {"text": "ü\u2028🦉\none| two"})
    with client.stream(run_id) as stream:
        read_until(stream, "ü\u2028🦉\none")
        fleet.restart_gateway()
        read_until(stream, "")
        read_until(stream, "ü\u2028🦉\none")
        fleet.release_reply()
        assert list(stream)[-1] == {"type": "end", "step": "answer", "attempt": 1, "status": "success"}

    assert stream.texts == {"think": "notes", "answer": "ü\u2028🦉\none two"}
    assert stream.outcome == client.wait(run_id)


def test_a_step_ends_once_however_often_its_stream_connects(client: Client, fleet: Fleet, chat: str) -> None:
    with client.start_stream(chat, {"text": "one| two"}) as stream:
        assert next(event for event in stream if event["type"] == "end")["step"] == "think"
        fleet.restart_gateway()
        fleet.release_reply()
        assert {event["step"] for event in stream} == {"answer"}


def test_a_token_streams_only_public_text_and_connects_again_to_the_same_run(
    client: Client, fleet: Fleet, chat: str
) -> None:
    with Client(fleet.details["url"], api_key=fleet.command(f"token {chat}")) as page:
        stream = page.start_stream(chat, {"text": "one| two"}, correlation_id="page")
        read_until(stream, "one")
        fleet.restart_gateway()
        fleet.release_reply()
        assert "reset" in [event["type"] for event in stream]
        assert refusal(lambda: page.stream(stream.run_id)).status == 403

    assert stream.texts == {"answer": "one two"}
    result = {"answer": "one two"}
    assert dict(stream.outcome or {}) == {"run_id": stream.run_id, "status": "success", "result": result, "errors": []}
    assert client.get(stream.run_id)["correlation_id"] == "page"


def test_a_step_that_is_cancelled_between_two_connections_loses_its_text(
    client: Client, fleet: Fleet, chat: str
) -> None:
    with client.start_stream(chat, {"text": "one| two"}) as stream:
        read_until(stream, "one")
        fleet.restart_gateway()
        client.cancel(stream.run_id)
        client.wait(stream.run_id)
        fleet.release_reply()
        assert list(stream)[-1] == {"type": "end", "step": "answer", "attempt": 1, "status": "cancelled"}
    assert stream.texts["answer"] == ""


def test_a_transcript_is_read_across_pages(client: Client) -> None:
    steps = [f"step-{number}" for number in range(52)]
    contract: Contract = {
        "workflow_id": "long",
        "agent_roles": {"writer": {"prompt": "hello", "stream": True}},
        "execution_pattern": {
            "primary": "sequential",
            "steps": [{"step_id": step, "agent_role": "writer"} for step in steps],
        },
    }
    client.deploy(contract, draft=True)
    run_id = client.run("long")["run_id"]
    assert [call["step"] for call in client.transcript(run_id)] == steps

    [call] = client.transcript(run_id, step="step-7")
    assert (call["messages"][-1], call["text"]) == ({"role": "user", "text": "hello"}, "hello")
    assert call["usage"]
    assert call["usage"]["cached_input_tokens"] == 60
