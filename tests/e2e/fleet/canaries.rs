//! A new version on a share of the runs.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::*;

fn version(version: &str, role: &str) -> Value {
    merged(chain("w", &[role]), json!({"version": version}))
}

/// The role `broken` always fails, and the others answer with their names.
async fn with_first_version(fleet: &Fleet) {
    fleet.provider.rule(|request| {
        Some(if request.role() == "broken" { Reply::error(400) } else { Reply::text(json!(request.role())) })
    });
    fleet.deploy(&version("1.0.0", "old")).await;
}

async fn deploy(fleet: &Fleet, contract: Value, flags: &str) -> Ran {
    fleet.write("next.yaml", contract).quorate(&format!("deploy next.yaml --draft {flags}")).await
}

/// How many of that many new runs each version got.
async fn versions_of(fleet: &Fleet, count: usize, flags: &str) -> BTreeMap<String, usize> {
    let trigger = format!("trigger w --input rows.jsonl --wait --json {flags}");
    let mut counts = BTreeMap::new();
    for outcome in fleet.write("rows.jsonl", numbered(count)).quorate(&trigger).await.values() {
        *counts.entry(outcome["source"]["version"].as_str().unwrap().to_owned()).or_default() += 1;
    }
    counts
}

async fn standing(fleet: &Fleet) -> Value {
    fleet.quorate("canary show w --json").await.exits(0).value()
}

#[tokio::test]
async fn a_canary_gets_its_share_of_the_runs_that_name_no_version_until_it_is_promoted() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    with_first_version(&fleet).await;
    let terms = "--canary 30 --withdraw-on failures,cost=1,time=1h";
    deploy(&fleet, version("1.1.0", "new"), terms).await.exits(0).says("it gets 30% of new runs, and 1.0.0 the others");
    let drawn = versions_of(&fleet, 100, "--key same").await;
    assert!((15..=45).contains(&drawn["1.1.0"]), "{drawn:?}");
    deploy(&fleet, version("1.1.0", "new"), terms).await.exits(0).says("unchanged");
    assert_eq!(versions_of(&fleet, 100, "--key same").await, drawn);
    for named in ["1.0.0", "^1", "latest"] {
        assert_eq!(versions_of(&fleet, 20, &format!("--version {named}")).await["1.0.0"], 20);
    }
    let is_counted = async || {
        let standing = standing(&fleet).await;
        standing["canary"]["ended"] == drawn["1.1.0"] && standing["current"]["ended"] == drawn["1.0.0"]
    };
    until("the drawn runs to be counted", is_counted).await;
    expect(&standing(&fleet).await, json!({"withdrawn_because": null, "canary.failed": 0, "current.over_time": 0}));

    deploy(&fleet, version("1.2.0", "newer"), "--canary 5").await.exits(2).says("1.1.0 is one already");
    fleet.quorate("canary promote w").await.exits(0);
    assert_eq!(versions_of(&fleet, 20, "").await["1.1.0"], 20);
    fleet.quorate("canary show w").await.exits(2).says("has no canary");

    deploy(&fleet, version("1.2.0", "newer"), "--canary 99").await.exits(0);
    fleet.quorate("rollback w").await.exits(0).says("1.2.0 (draft) (withdrawn)");
    fleet.quorate("rollback w").await.exits(2).says("withdrawn already");
    assert_eq!(versions_of(&fleet, 20, "").await["1.1.0"], 20);
    let narrower = merged(version("1.3.0", "new"), json!({"input_contract": {"more": "string"}}));
    deploy(&fleet, narrower, "--canary 5").await.exits(2).says("it cannot be a canary");
    deploy(&fleet, version("1.3.0", "new"), "--canary 5 --withdraw-on luck").await.exits(2).says("a canary's limits");
}

async fn a_failing_canary_withdraws_itself(fleet: &Fleet) {
    with_first_version(fleet).await;
    let mut events = fleet.client.subscribe("os.canary.withdrawn").await.unwrap();
    deploy(fleet, version("1.1.0", "broken"), "--canary 50 --withdraw-on failures").await.exits(0);
    versions_of(fleet, 60, "--key first").await;
    let event: Value = serde_json::from_slice(&soon("the event", events.next()).await.unwrap().payload).unwrap();
    expect(&event["data"], json!({"workflow_id": "w", "version": "1.1.0", "current": "1.0.0"}));
    assert!(event["data"]["reason"].as_str().unwrap().contains("runs failed, against 0 of"), "{event}");
    assert_eq!(versions_of(fleet, 20, "").await["1.0.0"], 20);
    fleet.quorate("canary promote w").await.exits(2).says("was withdrawn");
}

#[tokio::test]
async fn a_failing_canary_withdraws_itself_on_sqlite() {
    a_failing_canary_withdraws_itself(&Fleet::with(&["worker", "ledger"]).await).await;
}

#[tokio::test]
async fn a_failing_canary_withdraws_itself_on_postgres() {
    let (mut fleet, postgres) = tokio::join!(Fleet::new(), Postgres::start());
    fleet.place.set("QUORATE_DATABASE_URL", postgres.url());
    fleet.add(&["worker", "ledger"]).await;
    a_failing_canary_withdraws_itself(&fleet).await;
}

#[tokio::test]
async fn a_canary_that_is_dear_or_slow_withdraws_itself() {
    let mut fleet = Fleet::with(&["ledger"]).await;
    let model = format!("model = 'openai-compatible/m'\nbase_url = '{}'", fleet.provider.url);
    fleet.write("quorate.toml", format!("[models.dear]\n{model}\ninput_price = 1e6\noutput_price = 1e6"));
    fleet.add(&["worker"]).await;
    with_first_version(&fleet).await;
    let is_withdrawn = async |why: &str| standing(&fleet).await["withdrawn_because"].to_string().contains(why);
    let dear = merged(version("1.1.0", "a"), json!({"agent_roles": {"a": {"model": "dear"}}}));
    deploy(&fleet, dear, "--canary 50 --withdraw-on cost=9").await.exits(0);
    versions_of(&fleet, 60, "--key first").await;
    until("the dear one to go", async || is_withdrawn("cost more").await).await;

    // Nobody answers, so its runs stay open.
    fleet.provider.rule(|request| (request.role() == "old").then(|| Reply::text(1)));
    deploy(&fleet, version("1.2.0", "slow"), "--canary 50 --withdraw-on time=8s").await.exits(0);
    fleet.quorate("trigger w --input rows.jsonl --key second").await.exits(0);
    until("the slow one to go", async || is_withdrawn("took longer").await).await;
}

#[tokio::test]
async fn a_conversation_stays_with_one_version() {
    let fleet = Fleet::with(&["worker"]).await;
    fleet.provider.rule(|_| Some(Reply::text("hello")));
    let talks = |number| merged(version(number, "a"), json!({"conversation": {}}));
    fleet.deploy(&talks("1.0.0")).await;
    deploy(&fleet, talks("1.1.0"), "--canary 50 --withdraw-on failures").await.exits(2).says("leave out the limits");
    deploy(&fleet, talks("1.1.0"), "--canary 50").await.exits(0);
    let mut seen = BTreeSet::new();
    for (conversation, turn) in (0..8).flat_map(|conversation| (0..3).map(move |turn| (conversation, turn))) {
        let input = json!({"conversation_id": format!("c{conversation}"), "message": format!("turn {turn}")});
        let outcome = fleet.outcome(&fleet.trigger("w", input).await).await;
        seen.insert((outcome["source"]["version"].to_string(), conversation));
    }
    assert_eq!(seen.len(), 8);
    assert_ne!(seen.first().unwrap().0, seen.last().unwrap().0);
}

#[tokio::test]
async fn a_canary_whose_results_score_worse_withdraws_itself() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    with_first_version(&fleet).await;
    let scoring = json!({"scoring": {"sample_rate": 0.5, "scorers": [{"contains": "old"}]}});
    let terms = "--canary 50 --withdraw-on score";
    deploy(&fleet, merged(version("1.1.0", "new"), scoring.clone()), terms).await.exits(2).says("the same `scoring`");
    fleet.deploy(&merged(version("1.0.1", "old"), scoring.clone())).await;
    deploy(&fleet, merged(version("1.1.0", "new"), scoring), terms).await.exits(0);
    versions_of(&fleet, 100, "--key first").await;
    let is_withdrawn = async || standing(&fleet).await["withdrawn_because"].to_string().contains("failed a scorer");
    until("it to be withdrawn", is_withdrawn).await;
}

#[tokio::test]
async fn each_withdrawal_has_its_event_even_if_no_ledger_was_running() {
    let mut fleet = Fleet::with(&["worker"]).await;
    with_first_version(&fleet).await;
    let mut events = fleet.client.subscribe("os.canary.withdrawn").await.unwrap();
    deploy(&fleet, version("1.1.0", "new"), "--canary 5 --alias stable").await.exits(2).says("once it is promoted");
    deploy(&fleet, version("1.1.0", "new"), "--canary 5").await.exits(0);
    fleet.quorate("rollback w").await.exits(0);
    deploy(&fleet, version("1.2.0", "new"), "--canary 5").await.exits(0);
    deploy(&fleet, version("1.3.0", "new"), "").await.exits(0);
    fleet.add(&["ledger"]).await;
    for (version, reason) in [("1.1.0", "it was rolled back"), ("1.2.0", "1.3.0 has become current")] {
        let event: Value = serde_json::from_slice(&soon("the event", events.next()).await.unwrap().payload).unwrap();
        expect(&event["data"], json!({"version": version, "reason": reason}));
    }
}
