//! What a contract's descriptive fields demand of a fleet: provenance, legacy ids, families of figures, and tools by rule.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_command_names_who_gave_it_and_a_callback_the_run_that_it_answers() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.provider.rule(|_| Some(Reply::text(1)));
    fleet.deploy(&merged(chain("order", &["a"]), json!({"trigger_type": "human-command"}))).await;
    fleet.deploy(&merged(chain("reply", &["a"]), json!({"trigger_type": "callback"}))).await;
    fleet.publish("os.trigger.order", &[], "{}").await;
    until("a letter", async || fleet.letters().await.len() == 1).await;
    assert!(fleet.letters().await[0].to_string().contains("needs an initiator"));
    let order = fleet.quorate("trigger order --as clerk --wait --json").await.exits(0).value();

    let unknown = json!({"causation_id": "00000000-0000-4000-8000-000000000000"});
    http.post("/v1/workflows/reply/runs", unknown).await.refuses(422, "INPUT_INVALID");
    let answer = json!({"causationId": order["run_id"], "correlationId": "order-7"});
    let reply = http.post("/v1/workflows/reply/runs?wait=true", answer).await.is(200);
    expect(
        &fleet.show(reply["run_id"].as_str().unwrap()).await,
        json!({"answers": order["run_id"], "correlation_id": "order-7"}),
    );
}

#[tokio::test]
async fn a_legacy_id_finds_its_workflow_and_the_named_families_are_gathered() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.provider.rule(|_| Some(Reply::text("grounded")));
    fleet.write("notes.txt", "Refunds take five days.").quorate("knowledge add notes notes.txt").await.exits(0);
    let more = json!({
        "legacy_id": "WF-01",
        "agent_roles": {"a": {"prompt": "refunds", "knowledge": {"collection": "notes"}}},
        "requires_observability_families": ["retrieval", "groundedness", "cost", "risk_alignment", "user_trust"],
        "approval_requirements": [{"before": "a"}],
        "scoring": {"sample_rate": 1, "scorers": [{"name": "groundedness", "contains": "grounded"}]},
        "output_contract": {"emitted_events": ["response_finalized"]},
    });
    fleet.deploy(&merged(chain("w", &["a"]), more)).await;
    let run = fleet.trigger("w", json!({})).await;
    let approval = fleet.the_one("approvals").await;
    for filter in ["workflow_id=WF-01", "search=wf-01"] {
        assert_eq!(http.get(&format!("/v1/approvals?{filter}")).await.is(200)["approvals"][0]["id"], approval["id"]);
    }
    fleet.quorate(&format!("approvals approve {} --as lead", approval["id"].as_str().unwrap())).await.exits(0);
    fleet.outcome(&run).await;
    fleet.quorate("runs list --workflow WF-01").await.exits(0).says(&run);
    fleet.quorate("workflows").await.says("w (was WF-01)");

    http.post(&format!("/v1/runs/{run}/feedback"), json!({"rating": "good"})).await;
    let families = async || http.get(&format!("/v1/runs/{run}/families")).await.is(200);
    until("its score", async || families().await["groundedness"]["passed"] == true).await;
    let wanted = json!({
        "retrieval": {"searches": 1, "empty_searches": 0, "passages": 1},
        "cost.model_calls": 1,
        "risk_alignment.approved": 1,
        "user_trust": {"good": 1, "bad": 0, "review": null},
    });
    expect(&families().await, wanted);

    let lacking = merged(chain("w", &["a"]), json!({"requires_observability_families": ["cost", "retrieval", "luck"]}));
    let faults = fleet.write("lacking.yaml", lacking).quorate("validate lacking.yaml --strict").await;
    let faults = faults.exits(2).out.clone() + &faults.err;
    let is_refused = |name| faults.contains(&format!("nothing can supply `{name}`"));
    assert_eq!(["cost", "retrieval", "luck"].map(is_refused), [false, true, true], "{faults}");
}

#[tokio::test]
async fn a_tool_whose_condition_fails_is_neither_offered_nor_run() {
    let fleet = Fleet::with(&["worker"]).await;
    let role = json!({"tools": ["pay"], "tools_when": {"pay": "tenant == 'acme' AND input.amount < 100"}});
    let contract = with_agent(json!({"pay": fleet.provider.write_tool("pay", true)}), role);
    fleet.deploy(&merged(contract, json!({"labels": {"tenant": "input.shop"}}))).await;
    for (shop, amount, is_allowed) in [("acme", 5, true), ("acme", 500, false), ("other", 5, false)] {
        let before = fleet.provider.requests().len();
        let mut has_asked = false;
        fleet.provider.rule(move |request| {
            let is_first = !std::mem::replace(&mut has_asked, true);
            Some(match request.path.as_str() {
                "/pay" => Reply::of(200, json!({})),
                _ if is_first => Reply::calling("pay", json!({})),
                _ => Reply::text("done"),
            })
        });
        fleet.outcome(&fleet.trigger("w", json!({"shop": shop, "amount": amount})).await).await;
        let requests = &fleet.provider.requests()[before..];
        let was_offered = requests[0].body["tools"].to_string().contains("pay");
        let was_run = requests.iter().any(|request| request.path == "/pay");
        assert_eq!((was_offered, was_run), (is_allowed, is_allowed), "{shop} {amount}");
    }
}
