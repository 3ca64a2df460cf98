//! What the losers of a vote cost, in a budget and in the usage that a run reports.

use serde_json::json;

use crate::support::*;

/// Waits for so many calls, answers all but those of `slow`, and returns those.
async fn outvote_slow(model: &Provider, count: usize) -> Vec<PendingCall> {
    let mut calls = Vec::new();
    while calls.len() < count {
        calls.push(model.next().await);
    }
    for call in calls.extract_if(.., |call| call.request.role() != "slow") {
        call.say(json!({"vote": "approve"}));
    }
    calls
}

#[tokio::test]
async fn a_cancelled_voter_holds_up_no_budget() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    let voting = json!({"execution_pattern": vote("w", &["a", "b", "slow"], 2)["execution_pattern"]});
    let mut contract = draft("w", pattern("sequential", json!([voting, agent("last")])));
    contract["budget"] = json!({"tokens": 3000});
    for (role, most) in [("a", 100), ("b", 100), ("slow", 1600), ("last", 1600)] {
        contract["agent_roles"][role]["max_output_tokens"] = most.into();
    }
    let (envelope, _unanswered) = tokio::join!(place.run(contract, json!({}), json!({})), outvote_slow(&model, 3));
    // The call that was given up may have cost all that it could.
    expect(&envelope, json!({"errors.0.code": "BUDGET_EXHAUSTED", "errors.0.step_id": "last"}));
}

#[tokio::test]
async fn the_call_of_a_voter_that_lost_is_counted() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    let mut contract = twenty_votes();
    contract["execution_pattern"]["max_concurrency"] = 20.into();
    let (envelope, _unanswered) = tokio::join!(place.run(contract, json!({}), json!({})), outvote_slow(&model, 60));
    let usage = json!({"model_calls": 60, "calls_with_unknown_tokens": 20, "input_tokens": 280, "output_tokens": 120});
    expect(&envelope["usage"], usage);
}
