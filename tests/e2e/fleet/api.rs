//! The HTTP API. `tests/api` holds it to its OpenAPI document.

use serde_json::json;

use crate::support::*;

const START: &str = "/v1/workflows/w/runs";

#[tokio::test]
async fn a_key_makes_one_run_whose_outcome_can_be_awaited_listed_and_followed() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    let contract = merged(chain("w", &["a"]), json!({"input_contract": {"n": "integer"}}));
    let faults = http.post("/v1/workflows", &contract).await.refuses(422, "INVALID_DEFINITION");
    expect(&faults, json!({"faults.0.code": "INCOMPLETE_CONTRACT"}));
    http.post(START, "{}").await.refuses(404, "UNKNOWN_WORKFLOW");
    expect(
        &http.post("/v1/workflows?draft=true", &contract).await.is(200),
        json!({"current": "1.0.0", "released": false}),
    );
    http.post(START, "{").await.refuses(400, "REQUEST_INVALID");
    http.post(START, json!({"n": "one"})).await.refuses(422, "INPUT_INVALID");
    http.post(&format!("{START}?wiat=true"), json!({"n": 1})).await.refuses(400, "REQUEST_INVALID");
    http.get(START).await.refuses(405, "METHOD_NOT_ALLOWED");

    let keyed = http.with("idempotency-key", "k");
    let mut outcomes = http.events("/v1/events?source=workflow").await;
    let first = futures::future::join_all([(); 4].map(|()| keyed.post(START, json!({"n": 1})))).await;
    assert_eq!(first.iter().filter(|answer| answer.is(202)["new"] == true).count(), 1);
    let run = first[0].run(202);
    let call = fleet.provider.next().await;
    keyed.post(START, json!({"n": 2})).await.refuses(409, "IDEMPOTENCY_CONFLICT");
    assert_eq!(keyed.post(&format!("{START}?wait=true&timeout=0"), json!({"n": 1})).await.run(202), run);
    expect(&http.get(&run).await.is(200), json!({"status": "open", "waiting_for.0.state": "running"}));
    expect(&http.get("/v1/fleet").await.is(200), json!({"queues.0.name": "w", "queues.0.depth": 1}));

    let mut timeline = http.with("last-event-id", 1).events(&format!("{run}/events")).await;
    assert_eq!(
        timeline.next().await.map(|(_, id, data)| (id, data["event"].clone())),
        Some(("2".into(), json!("started")))
    );
    call.say(json!("done"));
    let envelope = keyed.post(&format!("{START}?wait=true"), json!({"n": 1})).await.is(200);
    expect(&envelope, json!({"status": "success", "result": "done"}));
    assert_eq!(http.get(&format!("{run}/outcome")).await.is(200), envelope);
    expect(&timeline.next().await.unwrap().2, json!({"step": "a", "event": "called_model"}));
    expect(&timeline.next().await.unwrap().2, json!({"step": "a", "output": "done"}));
    timeline.next().await;
    assert_eq!((timeline.next().await.unwrap().2, timeline.next().await), (envelope.clone(), None));
    let (_, before, _) = outcomes.next().await.unwrap();
    assert_eq!(outcomes.next().await.unwrap().2["outcome_id"], envelope["outcome_id"]);
    assert_eq!(http.with("last-event-id", before).events("/v1/events").await.next().await.unwrap().2["step_id"], "a");
    fleet.write("input.json", json!({"n": 1})).quorate("trigger w --input input.json --key k").await.says("already");

    let second = http.post(START, json!({"n": 2})).await.run(202);
    expect(&http.post(&format!("{second}/cancel"), "").await.is(200), json!({"status": "cancelled"}));
    let page = http.get("/v1/runs?limit=1").await.is(200);
    expect(&page, json!({"runs.0.status": "cancelled"}));
    let rest = http.get(&format!("/v1/runs?after={}", page["next"].as_str().unwrap())).await.is(200);
    expect(&rest, json!({"runs.0.run_id": envelope["run_id"], "next": null}));
    assert_eq!(http.get("/v1/runs?status=success&since=1h").await.is(200)["runs"], rest["runs"]);
}

#[tokio::test]
async fn a_step_shows_its_input_attempts_and_cost_and_a_vote_its_tally_even_from_the_ledger() {
    let mut fleet = Fleet::new().await;
    fleet.write(
        "quorate.toml",
        "[models.default]\nmodel = 'openai-compatible/mock'\ninput_price = 1000\noutput_price = 2000",
    );
    let http = fleet.open_api("--journal-retention 2s").await;
    let mut contract = vote("w", &["a", "b", "slow"], 2);
    contract["agent_roles"]["a"]["prompt"] = "Judge {{ input.text }}".into();
    fleet.deploy(&contract).await;
    let mut refused = false;
    fleet.provider.rule(move |request| match request.role() {
        "a" if !std::mem::replace(&mut refused, true) => Some(Reply::error(500)),
        "a" => Some(Reply::text(json!({"vote": "approve"}))),
        _ => None,
    });
    let run = http.post(START, json!({"text": "this"})).await.run(202);
    let steps = async || http.get(&format!("{run}/steps")).await.is(200);
    until("the first vote", async || steps().await["barriers"][0]["arrived"] == 1).await;
    expect(
        &steps().await,
        json!({"barriers.0.state": "open", "barriers.0.tally.votes.0.vote": "approve", "barriers.0.tally.decision": null}),
    );
    let mut calls = vec![fleet.provider.next().await, fleet.provider.next().await];
    calls.sort_by_key(|call| call.request.role() == "b");
    calls.pop().unwrap().say(json!({"vote": "approve"}));
    expect(&http.get(&format!("{run}/outcome?wait=true")).await.is(200), json!({"usage.cost": 0.026}));

    until("the run to leave the journal", async || fleet.journal_total(|stream| stream.messages).await == 0).await;
    let tally = json!({"barriers.0.tally.decision": "approve", "barriers.0.tally.votes.2": {"voter": "slow", "vote": null, "weight": 1.0}});
    expect(&steps().await, merged(tally, json!({"status": "success", "steps.2.state": "cancelled"})));
    expect(
        &http.get(&format!("{run}/steps/a")).await.is(200),
        json!({"input.input": {"text": "this"}, "prompt": "Judge this", "output.vote": "approve", "usage.cost": 0.013,
            "attempts.0.status": "failure", "attempts.1.status": "success"}),
    );
    let graph = http.get(&format!("{run}/graph")).await.is(200);
    let barrier = graph["nodes"].as_array().unwrap().iter().find(|node| node["kind"] == "barrier").unwrap();
    expect(barrier, json!({"label": "quorum 2 of 3", "step_id": steps().await["barriers"][0]["step_id"]}));
    assert_eq!(graph["edges"].as_array().unwrap().iter().filter(|edge| edge["to"] == barrier["id"]).count(), 3);
    let trace = http.get(&format!("{run}/trace")).await;
    expect(&trace.is(200), json!({"steps.0.attempts": 2}));
    assert!(!trace.text.contains("as the test wishes") && !trace.text.contains("Judge"));
}

#[tokio::test]
async fn an_approval_is_recorded_under_its_keys_owner_and_a_dead_letter_is_replayed_once() {
    let mut fleet = Fleet::new().await;
    let open = fleet.open_api("").await;
    let gate = json!([{"before": "a", "approvers": ["finance"]}]);
    fleet.deploy(&merged(chain("w", &["a"]), json!({"approval_requirements": gate}))).await;
    let (admin, _) = fleet.with_key(&open, "ops --scope admin").await;
    let (finance, _) = fleet.with_key(&open, "finance --scope approve").await;
    fleet.provider.script([Reply::error(400), Reply::text(1)]);
    let inbox = async |query: &str| finance.get(&format!("/v1/approvals?{query}")).await.is(200);
    let mut runs = Vec::new();
    for n in 0..2 {
        runs.push(admin.post(START, json!({"n": n})).await.run(202));
        until("an approval", async || inbox("").await["approvals"][n].is_object()).await;
    }
    let page = inbox("limit=1").await;
    expect(
        &inbox(&format!("after={}", page["next"].as_str().unwrap())).await,
        json!({"approvals.0.input": {"n": 1}, "approvals.0.takes_data": false, "next": null}),
    );
    let approve = format!("/v1/approvals/{}/approve", page["approvals"][0]["id"].as_str().unwrap());
    admin.post(&approve, "").await.refuses(403, "NOT_AN_APPROVER");
    admin.post(&approve, json!({"by": "finance"})).await.refuses(403, "FORBIDDEN");
    for unread in [json!([]), json!({"data": {"n": 9}})] {
        finance.post(&approve, unread).await.refuses(400, "REQUEST_INVALID");
    }
    finance.post(&approve, json!({"digest": "other"})).await.refuses(409, "DIGEST_MISMATCH");
    finance.post(&approve, json!({"digest": page["approvals"][0]["digest"]})).await.is(200);
    finance.post(&approve, "").await.refuses(409, "ALREADY_DECIDED");
    let failed = admin.get(&format!("{}/outcome?wait=true", runs[0])).await.is(200);
    expect(&failed, json!({"status": "failure", "policy.decisions.1.by": "finance"}));

    let letter = runs[0].replace("runs", "dead-letters");
    expect(&admin.get("/v1/dead-letters").await.is(200), json!({"dead_letters.0.id": failed["run_id"]}));
    expect(&admin.get(&letter).await.is(200), json!({"input": {"n": 0}}));
    let again = admin.post(&format!("{letter}/replay"), "").await.run(202);
    assert_eq!(admin.post(&format!("{letter}/replay"), "").await.run(202), again);
    expect(&admin.get(&format!("{again}/outcome?wait=true")).await.is(200), json!({"result": 1}));
    admin.send("DELETE", &letter, "").await.refuses(404, "UNKNOWN_LETTER");
}

#[tokio::test]
async fn a_write_in_doubt_is_resolved_and_the_run_promoted_and_the_registry_changed() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("--as ops").await;
    let contract = with_agent(json!({"pay": fleet.provider.write_tool("pay", false)}), json!({"tools": ["pay"]}));
    fleet.deploy(&contract).await;
    fleet.provider.script([Reply::calling("pay", json!({"sum": 5})), Reply::error(500), Reply::text(1)]);
    let run = http.post(START, "").await.run(202);
    let doubt = async || http.get("/v1/effects").await.is(200)["effects"][0]["id"].clone();
    until("a write in doubt", async || doubt().await.is_string()).await;
    let done =
        http.post(&format!("/v1/effects/{}/done", doubt().await.as_str().unwrap()), json!({"data": "paid"})).await;
    expect(&done.is(200), json!({"decision": "done", "by": "ops"}));
    http.get(&format!("{run}/outcome?wait=true")).await.is(200);
    expect(
        &http.get(&format!("{run}/steps/a")).await.is(200),
        json!({"tool_calls.0.arguments.sum": 5, "tool_calls.0.output": "paid"}),
    );
    let promoted = http.post(&format!("{run}/promote"), "").await.is(200)["contract"].take();
    expect(&promoted, json!({"execution_pattern.steps.0.execution_pattern.steps.1.function_ref": "pay"}));

    http.post("/v1/workflows?draft=true&alias=next", merged(contract, json!({"version": "1.1.0"}))).await.is(200);
    expect(
        &http.post("/v1/workflows/w/rollback", "").await.is(200),
        json!({"current": "1.0.0", "aliases.next": "1.1.0"}),
    );
    http.post("/v1/workflows/w/pause", "").await.is(200);
    expect(&http.get("/v1/workflows").await.is(200), json!({"workflows.0.paused": true}));
    expect(&http.post("/v1/workflows/w/resume", "").await.is(200), json!({"paused": false}));
    let workers = async || http.get("/v1/fleet").await.is(200)["workers"].take();
    until("a worker to answer", async || workers().await[0]["concurrency"] == 128).await;
}

#[tokio::test]
async fn while_the_broker_is_away_a_request_is_refused_and_can_be_sent_again() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.nats.process.end_with(rustix::process::Signal::INT).await;
    until("the gateway to notice", async || http.get("/ready").await.text.contains("NATS cannot be reached")).await;
    assert_eq!(http.post(START, "").await.refuses(503, "UNAVAILABLE")["error"]["recoverable"], true);
}
