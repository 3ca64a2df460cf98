"""The async client, and the routes that operators use, on a real fleet."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import pytest
from support import HERE, Fleet, Meeting, calling, deploy, deploy_steps, listed, refusal

from quorate import AsyncClient, Client, QuestionItem, QuorateError


def with_async_client(fleet: Fleet, test: Callable[[AsyncClient], Awaitable[None]]) -> None:
    async def main() -> None:
        async with AsyncClient(fleet.details["url"], api_key=fleet.details["admin_key"]) as client:
            await test(client)

    asyncio.run(main())


def test_the_async_client_runs_side_by_side_and_follows_outcomes(fleet: Fleet) -> None:
    async def test(client: AsyncClient) -> None:
        await client.deploy(calling("awaited", {"function": "count_words"}), draft=True)
        async with aclosing(client.outcomes(workflow_id="awaited", source="workflow")) as events:
            outcomes = await asyncio.gather(*(client.run("awaited", {"text": "a " * count}) for count in (1, 2)))
            assert [outcome["result"] for outcome in outcomes] == [{"words": 1}, {"words": 2}]
            assert {(await anext(events))["run_id"] for _ in outcomes} == {outcome["run_id"] for outcome in outcomes}

        run_id = outcomes[0]["run_id"]
        assert [happening async for happening in client.events(run_id)] == (await client.get(run_id))["timeline"]
        with pytest.raises(QuorateError, match="UNKNOWN_WORKFLOW"):
            await client.start("absent")

    with_async_client(fleet, test)


def test_an_async_function_answers_a_question(fleet: Fleet, client: Client) -> None:
    deploy_steps(client, "asked-async", {"step_id": "size", "ask": {"question": "Which size?"}})

    async def answer(question: QuestionItem) -> str:
        return question["text"].upper()

    async def test(client: AsyncClient) -> None:
        assert (await client.run("asked-async", on_question=answer))["result"] == "WHICH SIZE?"

    with_async_client(fleet, test)


def test_an_async_stream_goes_on_after_a_read_was_given_up(fleet: Fleet, chat: str) -> None:
    async def test(client: AsyncClient) -> None:
        async with await client.start_stream(chat, {"text": "one| two"}) as stream:
            while stream.texts.get("answer") != "one":
                await anext(stream)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            fleet.release_reply()
            assert [event async for event in stream][-1]["type"] == "end"
        assert stream.texts == {"think": "notes", "answer": "one two"}
        assert stream.outcome == await client.wait(stream.run_id)

    with_async_client(fleet, test)


def test_a_runs_events_come_while_it_is_open(client: Client, meeting: Meeting) -> None:
    deploy(client, "followed", {"function": "meet"})
    run_id, guest = client.start("followed", meeting.input), meeting.next_guest()
    events = client.events(run_id)
    assert next(events)["event"] == "admitted"
    guest.release()
    assert "succeeded" in [happening["event"] for happening in events]


def test_a_run_is_looked_into_and_redone(client: Client) -> None:
    deploy(client, "inspected", {"function": "count_words"})
    run_id = client.run("inspected", {"text": "a b"})["run_id"]
    assert [step["state"] for step in client.steps(run_id, step_id="work")["steps"]] == ["success"]
    assert client.step(run_id, "work")["output"] == {"words": 2}
    assert client.graph(run_id) == client.workflow_graph("inspected")["graph"]
    assert client.trace(run_id)["status"] == "success"
    assert client.as_case(run_id)["input"] == {"text": "a b"}
    assert len(client.get(run_id, timeline=1)["timeline"]) == 1
    assert client.wait(client.rerun(run_id, "work", input={"text": "a"}))["result"] == {"words": 1}


def test_runs_are_scored_rated_and_reviewed(client: Client, shop: Client) -> None:
    contract = """
        workflow_id: scored
        tool_dependencies: {count: {function: count_words, effect: pure}}
        execution_pattern: {primary: sequential, steps: [{step_id: work, step_type: deterministic, function_ref: count}]}
        scoring: {sample_rate: 1, scorers: [{name: counted, path: result.words, equals: 1}]}
        output_contract: {emitted_events: [response_finalized], review_sample_rate: 1}
        requires_observability_families: [user_trust]
    """
    client.deploy(contract, draft=True)
    run_id = shop.run("scored", {"text": "a"})["run_id"]
    [awaiting] = listed(1, lambda: client.runs(workflow_id="scored", awaits_review=True))
    [score] = listed(1, lambda: iter(client.scores(run_id)["scores"]))
    assert (awaiting["run_id"], score["scorer"], score["passed"]) == (run_id, "counted", True)

    shop.feedback(run_id, "bad", comment="Too few.")
    client.review(run_id, "good")
    assert [(said["rating"], said["comment"]) for said in client.scores(run_id)["feedback"]] == [("bad", "Too few.")]
    assert list(client.runs(workflow_id="scored", awaits_review=True)) == []
    assert client.families(run_id)["user_trust"]
    [sums] = client.workflow_scores("scored", since="1h")
    assert sums["reviews"] == {"good": 1, "bad": 0, "awaited": 0}


def test_a_release_is_paused_named_and_rolled_back(client: Client) -> None:
    release = (HERE / "../../chat.yaml").read_text().replace("workflow_id: chat", "workflow_id: steered")
    for version in ("1.0.0", "1.1.0"):
        client.deploy(release.replace("1.0.0", version))
    client.set_alias("steered", "stable", "1.0.0")
    assert [client.pause("steered")["paused"], client.resume("steered")["paused"]] == [True, False]
    assert all(workflow["paused"] for workflow in client.pause_all())
    assert not any(workflow["paused"] for workflow in client.resume_all())
    assert client.roll_back("steered")["current"] == "1.0.0"
    assert client.workflow("steered")["aliases"]["stable"] == "1.0.0"
    assert "steered" in [workflow["workflow_id"] for workflow in client.workflows()]
    assert [action["by"] for action in listed(1, lambda: client.actions(action="rollback"))] == ["operator"]


def test_keys_caps_and_settings_are_made_and_removed(client: Client, fleet: Fleet) -> None:
    key = client.create_key("auditor", scopes=["read"])
    with Client(fleet.details["url"], api_key=key["key"]) as auditor:
        assert (auditor.me()["owner"], len(auditor.fleet()["workers"])) == ("auditor", 1)
        client.revoke_key(key["id"])
        assert refusal(auditor.me).status == 401
    assert [it["revoked"] for it in client.api_keys() if it["id"] == key["id"]] == [True]

    assert client.set_cap("tenant", "acme", "day", 20, action="refuse") == client.caps() != []
    assert client.unset_cap("tenant", "acme", "day") == []
    changed = client.set_setting("history_retention", "90d")
    assert changed == client.settings() != client.unset_setting("history_retention")
    assert client.forget("nobody") == 0


def test_dead_letters_are_counted_and_closed_and_their_runs_erased(client: Client) -> None:
    deploy(client, "doomed", {"function": "crash"})
    first, second = (client.run("doomed", {"text": text})["run_id"] for text in "ab")
    listed(2, lambda: client.dead_letters(workflow_id="doomed"))
    assert {"workflow_id": "doomed", "code": "TOOL_FAILED", "count": 2} in client.dead_letter_causes()
    assert client.dead_letter(first)["input"] == {"text": "a"}
    client.drop_dead_letter(first)
    assert [result["was_open"] for result in client.act_on_dead_letters("close", [first, second])] == [False, True]

    assert client.erase(run_ids=[first])["state"] == "listed"
    assert client.erase(run_ids=[first], confirm=True, timeout=0)["state"] in ("erasing", "erased")
    assert refusal(lambda: client.promote(second)).status == 422


def test_a_turn_is_taken_over_ag_ui(client: Client, desk: str) -> None:
    input = {"threadId": "ag-ui", "runId": "1", "messages": [{"id": "m", "role": "user", "content": "Hello."}]}
    kinds = [event["type"] for event in client.ag_ui(desk, input)]
    assert (kinds[0], kinds[-1]) == ("RUN_STARTED", "RUN_FINISHED")
    history = client.conversation(desk, "ag-ui")
    assert client.conversation_of(history["turns"][0]["run_id"]) == history
