"""Counting dead letters, and acting on several at once."""

from pathlib import Path

from api import soon
from document import check_answer

ACTIONS = "/v1/dead-letter-actions"


def test_letters_are_counted_by_cause_and_each_has_its_own_result(fleet):
    api = fleet.api
    contract = (Path(__file__).parent / "contracts/labels.yaml").read_text().replace("shop.test", fleet.outside)
    api.call("POST", "/v1/workflows?draft=true", data=contract.replace("labels", "lettered").replace("array", "any"))

    def causes():
        answer = check_answer("get", "/v1/dead-letter-causes", api.get("/v1/dead-letter-causes"))
        return [(it["code"], it["count"]) for it in answer["causes"] if it["workflow_id"] == "lettered"]

    def act(action, *ids):
        return check_answer("post", ACTIONS, api.post(ACTIONS, {"action": action, "ids": ids}))["results"]

    api.ended("lettered", "failure", orders=[{"order_id": "missing"}])
    first, second, third = (api.ended("lettered", "failure", orders=number) for number in range(3))
    soon(lambda: sum(count for _, count in causes()) == 4, "all letters")
    assert [count for _, count in causes()] == [3, 1]
    assert causes()[0][0] == "NOT_A_LIST"

    assert fleet.clerk.refusal("POST", ACTIONS, {"action": "close", "ids": [first]}) == (403, "FORBIDDEN")
    assert api.refusal("POST", ACTIONS, {"action": "close", "ids": [first] * 501}) == (400, "REQUEST_INVALID")
    unknown, closed = act("close", "no such letter", first)
    assert unknown["error"]["code"] == "UNKNOWN_LETTER"
    assert closed == {"id": first, "was_open": True, "run_id": None, "new": False, "error": None}
    assert causes()[0] == ("NOT_A_LIST", 2)

    gone, *replayed = act("replay", first, second, third, third)
    assert gone["error"]["code"] == "UNKNOWN_LETTER"
    assert [api.get(f"/v1/runs/{it['run_id']}")["replay_of"] for it in replayed] == [second, third, third]
    assert [it["new"] for it in replayed] == [True, True, False]
    assert replayed[1]["run_id"] == replayed[2]["run_id"]
    for letter in (first, second, third):
        assert api.refusal("GET", f"/v1/dead-letters/{letter}") == (404, "UNKNOWN_LETTER")
