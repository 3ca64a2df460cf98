//! Sharing work between workers, limits, outages, pausing and cancelling.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn start_many(fleet: &Fleet, workflow_id: &str, count: usize) -> Vec<String> {
    let ran =
        fleet.write("many.jsonl", numbered(count)).quorate(&format!("trigger {workflow_id} --input many.jsonl")).await;
    ran.exits(0).out.lines().map(str::to_owned).collect()
}

/// Sends a run through, so that whatever else could have begun by now has.
async fn send_marker(fleet: &Fleet) {
    let step = json!({"step_id": "mark", "step_type": "deterministic", "transform": "set", "settings": {"fields": {"a": "1"}}});
    fleet.deploy(&draft("marker", json!({"primary": "sequential", "steps": [step]}))).await;
    fleet.quorate("trigger marker --wait").await.exits(0);
}

async fn all_succeed(fleet: &Fleet, runs: &[String]) {
    for run in runs {
        expect(&fleet.outcome(run).await, json!({"status": "success"}));
    }
}

#[tokio::test]
async fn a_worker_takes_only_what_it_has_room_for_so_a_new_one_gets_the_rest() {
    let mut fleet = Fleet::with(&["worker --concurrency 2"]).await;
    fleet.deploy(&chain("w", &["a"])).await;
    let runs = start_many(&fleet, "w", 5).await;
    let mut calls = vec![fleet.provider.next().await, fleet.provider.next().await];
    fleet.add(&["worker --concurrency 3"]).await;
    for _ in 0..3 {
        calls.push(fleet.provider.next().await);
    }
    calls.into_iter().for_each(|call| call.say(json!({})));
    all_succeed(&fleet, &runs).await;
    assert_eq!(fleet.provider.requests().len(), 5);
}

#[tokio::test]
async fn a_role_with_a_queue_waits_for_a_worker_of_that_queue() {
    let mut fleet = Fleet::with(&["worker --queues w"]).await;
    fleet.provider.script([Reply::text(1)]);
    let mut contract = chain("w", &["a", "b"]);
    contract["agent_roles"]["b"]["queue"] = "gpu".into();
    fleet.deploy(&contract).await;
    let run = fleet.trigger("w", json!({})).await;
    until("the step to be queued", async || fleet.stream("OS_STEPS").await.messages == 1).await;
    expect(
        &fleet.show(&run).await,
        json!({"status": "open", "waiting_for.0.step": "b", "waiting_for.0.state": "queued"}),
    );
    fleet.add(&["worker --queues gpu"]).await;
    all_succeed(&fleet, &[run]).await;
}

#[tokio::test]
async fn heartbeats_keep_a_step_for_longer_than_a_lease() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.write("stubs.json", json!({"a": {"delay_ms": 7000, "output": 1}}));
    fleet.add(&["worker --stubs stubs.json", "worker --stubs stubs.json", "ledger"]).await;
    fleet.deploy(&chain("w", &["a"])).await;
    fleet.quorate("trigger w --wait").await.exits(0);
    let records = fleet.journal_subjects().await;
    assert_eq!(records.iter().filter(|subject| subject.contains(".start:")).count(), 1);
}

#[tokio::test]
async fn a_stopping_worker_finishes_what_it_can_and_hands_over_the_rest() {
    let mut fleet = Fleet::new().await;
    // So long that only a handover can move a step.
    fleet.place.set("QUORATE_LEASE", "1h");
    fleet.deploy(&chain("w", &["a", "b"])).await;
    let mut patient = fleet.serve("worker --drain 1h").await;
    let run = fleet.trigger("w", json!({})).await;
    let call = fleet.provider.next().await;
    patient.signal(Signal::TERM);
    patient.logs("stopping").await;
    call.say(json!(1));
    assert_eq!(patient.ended().await, Some(0));

    let mut hasty = fleet.serve("worker --drain 0s").await;
    let call = fleet.provider.next().await;
    assert_eq!(hasty.end_with(Signal::TERM).await, Some(0));
    call.hung_up().await;
    fleet.add(&["worker"]).await;
    fleet.provider.next().await.say(json!(2));
    expect(&fleet.outcome(&run).await, json!({"result": 2}));
    assert_eq!(fleet.provider.roles(), ["a", "b", "b"]);
}

#[tokio::test]
async fn a_backlog_starves_no_other_workflow_and_begun_runs_go_first() {
    let mut fleet = Fleet::new().await;
    fleet.deploy(&chain("bulk", &["a", "b"])).await;
    fleet.deploy(&chain("urgent", &["u"])).await;
    start_many(&fleet, "bulk", 300).await;
    fleet.add(&["worker --concurrency 1"]).await;
    let first = fleet.provider.next().await;
    let urgent = fleet.trigger("urgent", json!({})).await;
    first.say(json!({}));
    for _ in 0..40 {
        fleet.provider.next().await.say(json!({}));
    }
    all_succeed(&fleet, &[urgent]).await;
    let bulk: String = fleet.provider.roles().into_iter().filter(|role| role != "u").take(20).collect();
    assert!(!bulk.contains("aaa"), "{bulk}");
}

fn limit_model(fleet: &Fleet, limit: &str) {
    fleet.write("quorate.toml", format!("[models.default]\nmodel = \"openai-compatible/mock\"\n{limit}\n"));
}

#[tokio::test]
async fn a_models_places_are_shared_by_the_fleet_and_freed_by_every_ending() {
    let mut fleet = Fleet::new().await;
    limit_model(&fleet, "max_concurrency = 1");
    fleet.place.set("QUORATE_LEASE", "1h");
    fleet.add(&["worker --concurrency 3", "worker --concurrency 3"]).await;
    fleet.deploy(&chain("w", &["a"])).await;
    let runs = start_many(&fleet, "w", 4).await;
    let alone = async |count| {
        let call = fleet.provider.next().await;
        send_marker(&fleet).await;
        assert_eq!(fleet.provider.requests().len(), count);
        call
    };
    alone(1).await.say(json!({}));
    alone(2).await.answer(Reply::error(400));
    let cancelled = alone(3).await;
    fleet
        .quorate(&format!("runs cancel {}", runs[cancelled.request.input()["n"].as_u64().unwrap() as usize]))
        .await
        .exits(0);
    alone(4).await.say(json!({}));
}

#[tokio::test]
async fn a_models_rate_is_shared_by_the_fleet() {
    let mut fleet = Fleet::new().await;
    limit_model(&fleet, "requests_per_minute = 1");
    fleet.add(&["worker --concurrency 2", "worker --concurrency 2"]).await;
    fleet.deploy(&chain("w", &["a"])).await;
    start_many(&fleet, "w", 4).await;
    fleet.provider.next().await.say(json!({}));
    send_marker(&fleet).await;
    assert_eq!((fleet.provider.requests().len(), fleet.letters().await.len()), (1, 0));
}

#[tokio::test]
async fn runs_that_share_a_key_take_turns_and_do_not_hold_up_other_keys() {
    let fleet = Fleet::with(&["worker --concurrency 16", "worker --concurrency 16"]).await;
    fleet.deploy(&merged(chain("w", &["a"]), json!({"concurrency": {"key": "input.account", "limit": 1}}))).await;
    let accounts: String = (0..40).map(|n| json!({"account": n / 39, "n": n}).to_string()).collect();
    let ran = fleet.write("many.jsonl", accounts).quorate("trigger w --input many.jsonl").await;
    let calls = [fleet.provider.next().await, fleet.provider.next().await];
    send_marker(&fleet).await;
    let busy: HashSet<Value> =
        fleet.provider.requests().iter().map(|request| request.input()["account"].clone()).collect();
    assert_eq!((fleet.provider.requests().len(), busy.len()), (2, 2));
    fleet.provider.script([Reply::text(1)]);
    calls.into_iter().for_each(|call| call.say(json!(1)));
    all_succeed(&fleet, &ran.out.lines().map(str::to_owned).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn an_outage_spends_no_attempts_but_one_bad_input_does() {
    let fleet = Fleet::with(&["worker --concurrency 8"]).await;
    fleet.provider.script([Reply::error(503)]);
    fleet.deploy(&chain("w", &["a"])).await;
    expect(
        &fleet.quorate("trigger w --wait --json").await.exits(1).value(),
        json!({"errors.0.code": "MODEL_UNAVAILABLE"}),
    );
    assert_eq!(fleet.provider.requests().len(), 3);

    let runs = start_many(&fleet, "w", 30).await;
    until("the breaker to open", async || fleet.logs().contains("the provider is down")).await;
    send_marker(&fleet).await;
    fleet.provider.rule(|_| None);
    for _ in 0..3 {
        fleet.provider.next().await.answer(Reply::error(503));
    }
    fleet.provider.script([Reply::text(1)]);
    all_succeed(&fleet, &runs).await;
    assert_eq!(fleet.letters().await.len(), 1);
}

#[tokio::test]
async fn pause_holds_a_workflow_even_on_a_queue_that_it_shares() {
    let mut fleet = Fleet::new().await;
    fleet.provider.script([Reply::text(1)]);
    for (id, role) in [("held", "h"), ("other", "o")] {
        let mut contract = chain(id, &[role]);
        contract["agent_roles"][role]["queue"] = "shared".into();
        fleet.deploy(&contract).await;
    }
    fleet.quorate("pause held").await.exits(0).says("paused");
    fleet.add(&["worker"]).await;
    let held = fleet.trigger("held", json!({})).await;
    fleet.quorate("trigger other --wait").await.exits(0);
    expect(&fleet.show(&held).await, json!({"waiting_for.0.state": "paused"}));
    assert_eq!(fleet.provider.roles(), ["o"]);
    fleet.quorate("resume held").await.exits(0);
    all_succeed(&fleet, &[held]).await;
    fleet.quorate("pause absent").await.exits(2).says("UNKNOWN_WORKFLOW");
}

#[tokio::test]
async fn cancelling_a_run_ends_its_calls_retries_and_children() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    fleet.provider.rule(|request| (request.role() == "retrying").then(|| Reply::error(429).with("retry-after", 3600)));
    fleet
        .deploy(&draft("awaited", json!({"primary": "parallel", "tasks": [agent("calling"), agent("retrying")]})))
        .await;
    fleet.deploy(&chain("unawaited", &["aside"])).await;
    let children =
        json!([{"workflow_id": "unawaited", "wait_for": "none", "phase": "pre-execution"}, {"workflow_id": "awaited"}]);
    fleet.deploy(&parent("parent", children)).await;
    let run = fleet.trigger("parent", json!({})).await;
    let calls = [fleet.provider.next().await, fleet.provider.next().await];
    until("the retry to be set", async || fleet.stream("OS_TIMERS").await.messages == 1).await;
    expect(&fleet.show(&run).await, json!({"waiting_for.0.state": "child"}));

    for _ in 0..2 {
        fleet.quorate(&format!("runs cancel {run} --reason mistake")).await.exits(0).says("cancelled");
    }
    for call in calls {
        call.hung_up().await;
    }
    expect(&fleet.outcome(&run).await, json!({"status": "cancelled", "errors.0.message": "mistake"}));
    fleet.idle().await;
    assert_eq!(fleet.workflow_outcomes().await.iter().map(|it| &it["status"]).collect::<Vec<_>>(), ["cancelled"; 3]);
    assert_eq!((fleet.provider.requests().len(), fleet.letters().await.len()), (3, 0));
    assert_eq!(fleet.ask_redis::<Vec<String>>("KEYS *:barrier:*").await, [""; 0]);
}

#[tokio::test]
async fn inputs_that_look_like_an_outage_become_dead_letters_once_another_run_is_answered() {
    let fleet = Fleet::with(&["worker"]).await;
    fleet
        .provider
        .rule(|request| Some(if request.input()["n"].is_null() { Reply::text(1) } else { Reply::error(500) }));
    fleet.deploy(&chain("w", &["a"])).await;
    let runs = start_many(&fleet, "w", 4).await;
    until("the breaker to open", async || fleet.logs().contains("the provider is down")).await;
    until("each to have failed", async || {
        fleet.provider.requests().iter().map(|it| it.input()).collect::<HashSet<_>>().len() == 4
    })
    .await;
    fleet.quorate("trigger w --wait").await.exits(0);
    for run in runs {
        expect(&fleet.outcome(&run).await, json!({"errors.0.code": "MODEL_UNAVAILABLE"}));
    }
}
