//! The same contracts, embedded and on a fleet.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn every_example_ends_on_a_fleet_as_it_does_embedded() {
    let mut fleet = Fleet::new().await;
    let examples = repository().join("examples");
    let folders: Vec<_> =
        examples.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert_eq!(folders.len(), 22);
    let read = |path: std::path::PathBuf| quorate_formats::Source::open(&path).unwrap().parse::<Value>().unwrap();
    fleet.write("stubs.json", folders.iter().map(|folder| read(folder.join("stubs.yaml"))).reduce(merged).unwrap());
    fleet
        .add(&["worker --stubs stubs.json", "worker --stubs stubs.json", "coordinator", "coordinator", "gateway"])
        .await;
    Ran::of(fleet.command("deploy --draft").arg(&examples)).await.exits(0);
    let mut outcomes = fleet.events("OS_OUTCOMES").await;
    let mut patterns = std::collections::HashSet::new();
    for folder in folders {
        let mut run = fleet.command("run --json");
        run.arg(&folder).arg("--input").arg(folder.join("input.json")).arg("--stubs").arg(folder.join("stubs.yaml"));
        let embedded = Ran::of(&mut run).await.exits(0).value();
        let id = embedded["source"]["id"].as_str().unwrap();
        fleet
            .publish(&format!("os.trigger.{id}"), &[("ce-initiator", "analyst")], read(folder.join("input.json")))
            .await;
        let on_fleet = loop {
            match outcomes.next_of_workflow().await["data"].take() {
                data if data["workflow_id"] == id => break data,
                _ => {}
            }
        };
        let result = if folder.ends_with("consensus") { "/result/decision" } else { "/result" };
        patterns.insert(embedded["execution_context"]["execution_pattern"].clone());
        assert_eq!(
            (&on_fleet["status"], on_fleet.pointer(result)),
            (&json!("success"), embedded.pointer(result)),
            "{id}"
        );
    }
    assert_eq!(patterns.len(), 12);
}

#[tokio::test]
async fn a_chain_with_a_retry_needs_no_coordinator_redis_or_ledger() {
    let mut fleet = Fleet::new().await;
    fleet.redis.process.end_with(rustix::process::Signal::KILL).await;
    fleet.add(&["worker"]).await;
    fleet.provider.script([Reply::text(1), Reply::error(500), Reply::text(2), Reply::text(3)]);
    fleet.deploy(&chain("chain", &["a", "b", "c"])).await;
    expect(
        &fleet.quorate("trigger chain --wait --json").await.exits(0).value(),
        json!({"status": "success", "result": 3}),
    );
    assert_eq!(fleet.provider.roles(), ["a", "b", "b", "c"]);
}

#[tokio::test]
async fn a_vote_is_decided_without_its_slow_voter_whose_call_is_dropped() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    fleet.deploy(&vote("vote", &["a", "b", "slow"], 2)).await;
    let run = fleet.trigger("vote", json!({})).await;
    let mut calls = vec![fleet.provider.next().await, fleet.provider.next().await, fleet.provider.next().await];
    calls.sort_by_key(|call| call.request.role().to_owned());
    let slow = calls.pop().unwrap();
    calls.into_iter().for_each(|call| call.say(json!({"vote": "approve"})));
    let votes = json!({"a": "approve", "b": "approve", "slow": null});
    expect(
        &fleet.outcome(&run).await,
        json!({"result": {"decision": "approve", "votes": votes}, "execution_context.quorum_achieved": "2-of-3"}),
    );
    slow.hung_up().await;
    fleet.idle().await;
    assert_eq!(fleet.ask_redis::<Vec<String>>("KEYS *:barrier:*").await, [""; 0]);
}

#[tokio::test]
async fn values_of_many_megabytes_pass_by_reference_and_are_stored_once() {
    let mut fleet = Fleet::new().await;
    fleet.write("stubs.json", json!({"*": {"output_from": "previous"}}));
    fleet.add(&["worker --stubs stubs.json"]).await;
    fleet.deploy(&chain("large", &["a", "b", "c"])).await;
    let input = json!({"text": "x".repeat((32 << 20) - 11)});
    assert!(fleet.outcome(&fleet.trigger("large", input.clone()).await).await["result"] == input);
    assert!(fleet.journal_total(|stream| stream.bytes).await < 33 << 20);
    expect(&fleet.workflow_outcomes().await[0], json!({"result": null, "result_ref.bytes": 32 << 20}));
    fleet.write("input.json", json!({"text": "x".repeat(32 << 20)}));
    fleet.quorate("trigger large --input input.json").await.exits(2).says("larger than 32 MiB");
}

#[tokio::test]
async fn an_agent_actions_project_runs_its_python_only_on_workers_that_are_given_it() {
    use crate::embedded::agent_actions::{project, tool};
    let mut fleet = Fleet::new().await;
    let actions = json!([tool("words", &[], json!({})), tool("gather", &["words"], json!({}))]);
    project(&fleet, actions, json!([{"text": "a b"}, {"text": "c"}]));
    fleet.add(&["coordinator"]).await;
    fleet.quorate("deploy .").await.exits(0).says("released");
    let trigger = "trigger w --input agent_workflow/w/agent_io/staging/rows.json --wait --json";
    let mut bare = fleet.serve("worker").await;
    fleet.quorate(trigger).await.exits(1).says("TOOL_NOT_CONFIGURED");
    bare.end_with(rustix::process::Signal::TERM).await;
    fleet.add(&["worker --project .", "worker --project ."]).await;
    expect(&fleet.quorate(trigger).await.exits(0).value(), json!({"result.records.0.gather.all": ["a", "b", "c"]}));
}
