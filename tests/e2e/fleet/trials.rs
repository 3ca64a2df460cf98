//! `quorate eval --runs`, and runs as cases.

use serde_json::{Value, json};

use crate::support::*;

/// A role repeats its input, and adds 1 to an even `n` if it is called `bolder`. A tool answers with its arguments.
fn answer_all(provider: &Provider) {
    provider.script([Reply::text(0)]);
    provider.rule(|request| {
        if request.body["messages"].is_null() {
            return Some(Reply::of(200, request.body.clone()));
        }
        let mut input = request.input();
        if let Some(n) = input["n"].as_u64().filter(|n| n % 2 == 0 && request.role() == "bolder") {
            input["n"] = (n + 1).into();
        }
        Some(Reply::text(input))
    });
}

fn reworded(contract: &Value, role: &str) -> Value {
    let mut contract = contract.clone();
    contract["agent_roles"][role]["instructions"] = "bolder".into();
    contract
}

/// Returns once the ledger lists them all, and the provider has forgotten their calls.
async fn make_runs(fleet: &Fleet, inputs: Vec<Value>) {
    answer_all(&fleet.provider);
    let lines: String = inputs.iter().map(|input| format!("{input}\n")).collect();
    fleet.write("inputs.jsonl", lines).quorate("trigger w --input inputs.jsonl --wait").await.exits(0);
    await_listing(fleet, inputs.len()).await;
}

async fn await_listing(fleet: &Fleet, count: usize) {
    let listed = async || fleet.quorate("runs list --workflow w --status success --limit 999 --json").await.values();
    until("the runs to be listed", async || listed().await.len() == count).await;
    answer_all(&fleet.provider);
}

fn differences(report: &Value) -> Vec<String> {
    let cases = report["candidate"]["cases"].as_array().unwrap();
    let all = cases.iter().flat_map(|case| case["trials"][0]["differences"].as_array().unwrap());
    all.map(|difference| difference.as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_trial_calls_only_the_step_that_changed_and_lists_each_changed_result() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    let steps = json!([agent("a"), agent("b"), calls("pay"), agent("c"), agent("last")]);
    let contract = with_tools(steps, json!({"pay": fleet.provider.write_tool("pay", false)}));
    fleet.deploy(&contract).await;
    // One is large enough to travel by reference.
    make_runs(&fleet, (0..20).map(|n| json!({"n": n, "pad": "x".repeat(if n == 1 { 20_000 } else { 0 })})).collect())
        .await;
    fleet.write("new.yaml", reworded(&contract, "last"));

    let estimate = fleet.quorate("eval new.yaml --runs --dry-run --json").await.exits(0).value();
    let changed = json!({"last": {"model_calls": 20, "tokens": 200, "cost": 0.0}});
    expect(&estimate, json!({"changed": changed, "all.model_calls": 80}));
    assert!(fleet.provider.requests().is_empty());

    let ran = fleet.quorate("eval new.yaml --runs").await;
    ran.exits(0).says(r#"its result is {"n":5,"pad":""}, not {"n":4,"pad":""}"#);
    assert_eq!(ran.out.matches("CHANGED").count(), 10);
    assert_eq!(fleet.provider.roles(), ["bolder"; 20]);

    fleet.write("s.yaml", "[{expression: result.n == input.n}, {tools: [pay]}]");
    let scored = fleet.quorate("eval new.yaml --runs --scorers s.yaml --json").await.exits(0).value();
    let wanted =
        json!({"comparison.conclusion": "worse", "baseline.summary.passed": 20, "candidate.summary.passed": 10});
    expect(&scored, wanted);
    assert_eq!(fleet.provider.requests().len(), 20);
    fleet.quorate("eval new.yaml --runs --label tenant=nobody").await.exits(2).says("no run matches");
    fleet.quorate("eval new.yaml --since 1h").await.exits(2).says("--runs");
}

#[tokio::test]
async fn a_write_or_an_approval_that_would_differ_is_reported_and_reaches_nobody() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    let mut contract =
        with_tools(json!([agent("a"), calls("pay")]), json!({"pay": fleet.provider.write_tool("pay", false)}));
    contract["approval_requirements"] = json!([{"before": "pay", "approvers": ["finance"]}]);
    fleet.deploy(&contract).await;
    answer_all(&fleet.provider);
    for n in [1, 2] {
        let run = fleet.trigger("w", json!({"n": n})).await;
        let open = async || fleet.quorate("approvals list --json").await.values();
        until("an approval", async || !open().await.is_empty()).await;
        let id = open().await[0]["id"].as_str().unwrap().to_owned();
        fleet.quorate(&format!("approvals approve {id} --as finance")).await.exits(0);
        fleet.outcome(&run).await;
    }
    await_listing(&fleet, 2).await;
    fleet.write("new.yaml", reworded(&contract, "a"));
    let report = fleet.quorate("eval new.yaml --runs --json").await.exits(0).value();
    let [write, question] = &differences(&report)[..] else { panic!("{report:#}") };
    assert_eq!(write, r#"`pay` would get {"n":3}, not {"n":2}"#);
    assert!(question.starts_with("`gate-pay` would ask a person about"), "{question}");
    assert_eq!(fleet.provider.roles(), ["bolder"; 2]);
    assert!(fleet.quorate("approvals list --json").await.values().is_empty());

    let cases = fleet.quorate("runs export --as-cases --workflow w").await;
    expect(&cases.exits(0).values()[0], json!({"input.n": 2, "expect": {"status": "success", "result": {"n": 2}}}));
    fleet.write("new.cases.jsonl", &cases.out).quorate("eval new.yaml --min-pass 1").await.exits(0);
    assert!(fleet.provider.keys("/pay").is_empty());
}

#[tokio::test]
async fn a_child_is_tried_too_and_an_agent_gets_the_replies_that_it_had() {
    let fleet = Fleet::with(&["worker", "coordinator", "ledger"]).await;
    let child = chain("child", &["first", "second"]);
    let contract = parent("w", json!([{"workflow_id": "child"}]));
    fleet.deploy(&child).await;
    fleet.deploy(&contract).await;
    make_runs(&fleet, vec![json!({"n": 2})]).await;
    fleet.write("new/w.yaml", &contract).write("new/child.yaml", reworded(&child, "second"));
    let report = fleet.quorate("eval new/w.yaml --runs --json").await.exits(0).value();
    assert_eq!((differences(&report).len(), fleet.provider.roles()), (1, vec!["bolder".to_owned()]), "{report:#}");

    let look = json!({"look": {"http": {"url": format!("{}/look", fleet.provider.url)}, "effect": "read"}});
    let mut contract = merged(with_agent(look, json!({"tools": ["look"]})), json!({"version": "2.0.0"}));
    fleet.deploy(&contract).await;
    let asks = Reply::calling("look", json!({"q": 1}));
    fleet.provider.script([asks.clone(), Reply::of(200, json!("as it was then")), Reply::text(1)]);
    fleet.outcome(&fleet.trigger("w", json!({})).await).await;
    await_listing(&fleet, 2).await;
    contract["agent_roles"]["a"]["instructions"] = "other".into();
    fleet.provider.script([asks, Reply::text(1)]);
    fleet.write("new.yaml", contract).quorate("eval new.yaml --runs --version 2.0.0 --min-pass 1").await.exits(0);
    let [_, second] = &fleet.provider.bodies()[..] else { panic!("the tool was called") };
    assert!(second.to_string().contains("as it was then"));
}
