"""The refusals that the document names for a write in doubt. Random requests seldom meet them."""

import json

from api import Api, soon
from fleet import Fleet


def refusal(api: Api, path: str, body: object) -> tuple[int, str]:
    response = api.session.post(api.url + path, json=body, timeout=90)
    assert not response.ok, response.text
    return response.status_code, response.json()["error"]["code"]


def test_only_its_approver_settles_a_write_and_only_with_a_reply_that_fits(fleet: Fleet) -> None:
    created = fleet.command("keys", "create", "finance-team", "--scope", "approve", "--json")
    approver = Api(fleet.url, json.loads(created)["key"])
    run, wait = fleet.api.waiting("transfer", "effect", order_id="doubtful")
    done = f"/v1/effects/{wait}/done"
    reply = {"receipt": "r-1"}

    assert refusal(fleet.api, done, {"data": reply}) == (403, "NOT_AN_APPROVER")
    assert refusal(fleet.api, f"/v1/effects/{wait}/not-done", {}) == (403, "NOT_AN_APPROVER")
    assert refusal(approver, done, {}) == (422, "REPLY_INVALID")
    assert refusal(approver, done, {"data": {"receipt": 1}}) == (422, "REPLY_INVALID")

    (listed,) = soon(lambda: approver.get("/v1/effects", run_id=run)["effects"], "the listing")
    assert listed["approvers"] == ["finance-team"]
    assert listed["reply_schema"]["required"] == ["receipt"]
    documented = fleet.api.get("/openapi.json")["components"]["schemas"]["Wait"]["properties"]
    assert set(listed) <= set(documented)

    approver.post(done, {"data": reply})
    assert fleet.api.get(f"/v1/runs/{run}/outcome", wait="true", timeout=60)["result"] == reply
