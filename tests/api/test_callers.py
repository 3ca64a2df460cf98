"""Who may read a run or a conversation, and who may answer its questions."""

import uuid

from document import check

ASKED = ["message", "question"]


def items(caller, conversation):
    turns = check("Conversation", caller.get(f"/v1/workflows/support/conversations/{conversation}"))["turns"]
    return [item["type"] for turn in turns for item in turn["items"]]


def assert_is_kept_out(stranger, asked):
    question = f"/v1/questions/{asked['question']['id']}"
    assert stranger.refusal("GET", f"/v1/runs/{asked['run_id']}/stream") == (403, "FORBIDDEN")
    assert stranger.refusal("POST", f"{question}/answer", {"data": "B-8"}) == (403, "NOT_AN_APPROVER")
    assert stranger.refusal("POST", f"{question}/decline") == (403, "NOT_AN_APPROVER")


def test_a_waiting_trigger_returns_a_question_that_only_its_caller_answers(fleet):
    def start():
        key = {"Idempotency-Key": "sized"}
        return fleet.shop.call("POST", "/v1/workflows/sizing/runs?wait=true&timeout=60", headers=key)

    response = start()
    asked = response.json()
    assert (response.status_code, asked["new"]) == (202, True)
    assert check("Item", asked["question"])["schema"] == {"type": "integer"}
    assert start().json() == asked | {"new": False}

    answer = f"/v1/questions/{asked['question']['id']}/answer"
    assert_is_kept_out(fleet.with_key("rival", "--scope", "trigger"), asked)
    assert_is_kept_out(fleet.shop.as_new_visitor(), asked)
    for staff in (fleet.api, fleet.clerk):
        assert staff.refusal("POST", answer, {"data": 1}) == (403, "NOT_AN_APPROVER")
    for unfit in ({}, {"data": "42"}):
        assert fleet.shop.refusal("POST", answer, unfit) == (422, "REPLY_INVALID")

    other_key_of_shop = fleet.with_key("shop", "--scope", "trigger")
    assert other_key_of_shop.post(answer, {"data": 42})["by"] == "shop"
    assert start().json()["result"] == 42


def test_a_visitor_has_a_conversation_to_themselves(fleet):
    visitor, other = fleet.page.as_new_visitor(), fleet.page.as_new_visitor()
    asked = visitor.say("shared-id", "Where is it?")
    for stranger in (other, fleet.page, fleet.shop):
        assert_is_kept_out(stranger, asked)
        assert items(stranger, "shared-id") == []
    assert other.say("shared-id", "B-8")["run_id"] != asked["run_id"]
    assert items(visitor, "shared-id") == ASKED

    outcome = check("PublicOutcome", visitor.say("shared-id", "A-7"))
    assert (outcome["run_id"], outcome["result"]) == (asked["run_id"], "It is on its way.")
    assert items(visitor, "shared-id") == [*ASKED, "answer", "reply"]
    streamed = {event.name for event in visitor.events("GET", f"/v1/runs/{asked['run_id']}/stream")}
    assert {"question", "answer", "delta"} <= streamed
    assert "tool_call" not in streamed

    (turn,) = check("Conversation", fleet.api.get(f"/v1/runs/{asked['run_id']}/conversation"))["turns"]
    assert [item["type"] for item in turn["items"]] == [*ASKED, "answer", "tool_call", "reply"]


def test_a_visitor_whose_id_came_with_the_question_answers_it_and_repeats_the_request(fleet):
    path, key = "/v1/workflows/support/runs?wait=true&timeout=60", {"Idempotency-Key": str(uuid.uuid4())}
    body = {"conversation_id": "c", "message": "Where is it?"}
    response = fleet.page.call("POST", path, json=body, headers=key)
    asked, visitor = response.json(), {"Quorate-Visitor": response.headers["Quorate-Visitor"]}
    fleet.page.call("POST", f"/v1/questions/{asked['question']['id']}/answer", json={"data": "A-7"}, headers=visitor)
    assert fleet.page.call("POST", path, json=body, headers=key).json()["result"] == "It is on its way."


def test_keys_share_a_conversation_that_has_no_visitor_and_an_answer_names_its_sender(fleet):
    phone = fleet.with_key("phone", "--scope", "trigger")
    asked = fleet.shop.say("of-the-shop", "Where is it?")
    assert items(phone, "of-the-shop") == ASKED
    assert items(fleet.page.as_new_visitor(), "of-the-shop") == items(fleet.page, "of-the-shop") == []
    assert phone.say("of-the-shop", "B-8")["run_id"] == asked["run_id"]
    assert fleet.api.get(f"/v1/questions/{asked['question']['id']}")["decision"]["by"] == "phone"


def test_a_visitor_cannot_answer_in_the_place_of_the_staff(fleet):
    visitor = fleet.page.as_new_visitor()
    run = visitor.post("/v1/workflows/support/runs", {"conversation_id": "c", "message": "A person, please."})["run_id"]
    question = check("Wait", fleet.clerk.open_wait("questions", run))
    assert (question["is_for_caller"], question["is_handoff"], question["may_decide"]) == (False, True, True)
    path = f"/v1/questions/{question['id']}"
    assert visitor.refusal("POST", f"{path}/answer", {"data": "It is free."}) == (403, "FORBIDDEN")
    for route in (path, "/v1/questions", f"/v1/runs/{run}/conversation", "/v1/workflows/sizing/conversations/c"):
        assert visitor.refusal("GET", route) == (403, "FORBIDDEN")

    fleet.clerk.post(f"{path}/answer", {"data": "I am here."})
    fleet.api.outcome(run)
    conversation = visitor.get("/v1/workflows/support/conversations/c")
    assert conversation["is_with_person"]
    assert conversation["turns"][0]["items"][1:] == [{"type": "reply", "text": "I am here.", "by_person": True}]


def test_a_key_is_told_its_groups(fleet):
    caller = check("Caller", fleet.clerk.get("/v1/me"))
    assert (caller["groups"], caller["is_signed_in"]) == (["finance", "warehouse"], False)
