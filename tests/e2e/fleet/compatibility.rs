//! What earlier releases stored must open, and their open runs must finish. Each folder of `tests/compatibility` holds
//! a broker's store and a data folder as one release left them. `just fixtures NAME` adds one; none is ever changed.

use std::path::Path;

use quorate_bus::{Nats, NatsOptions};
use quorate_wire::RunId;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    Fleet, Process, Ran, Reply, Server, chain, expect, free_port, merged, parent, repository, until, vote,
};

const CENTURY_MS: u64 = 100 * 365 * 24 * 3_600_000;
const EMBEDDED: &str = "run open.yaml --input large.json --json";

async fn tar(mode: &str, archive: &Path, folder: &Path) {
    let anonymous = ["--owner=0", "--group=0", "--numeric-owner"];
    Ran::of(Command::new("tar").args(anonymous).arg(mode).arg(archive).arg("-C").arg(folder).arg(".")).await.exits(0);
}

fn configure(fleet: &mut Fleet) {
    fleet.shorten_lease();
    fleet.place.set("QUORATE_HISTORY_RETENTION", "100years");
    fleet.place.set("QUORATE_JOURNAL_RETENTION", "1s");
}

fn large() -> Value {
    json!({"text": "x".repeat(100_000)})
}

#[tokio::test]
#[ignore = "it writes a fixture"]
async fn write_fixture() {
    let folder = repository().join("tests/compatibility").join(std::env::var("FIXTURE").unwrap());
    std::fs::create_dir(&folder).unwrap();
    // The streams are made first, so that their events never expire.
    let nats = Server::nats(free_port(), &[]).await;
    let lasting = NatsOptions {
        event_retention: std::time::Duration::from_millis(CENTURY_MS),
        ..NatsOptions::at(&nats.url("nats"))
    };
    Nats::connect(Default::default(), lasting).await.unwrap();
    let mut fleet = Fleet::on(nats).await;
    configure(&mut fleet);
    fleet.provider.rule(|request| match request.role() {
        "early" => Some(Reply::text(json!({"by": "old", "vote": "approve"}))),
        "broken" => Some(Reply::error(400)),
        _ => None,
    });
    let mut services = fleet.serve("all").await;
    let gate =
        json!({"approval_requirements": [{"before": "late", "timeout_ms": CENTURY_MS}], "budget": {"invocations": 5}});
    for contract in [
        merged(chain("ended", &["early"]), json!({"idempotency_strategy": {"key": "input.n"}})),
        chain("failed", &["early", "broken"]),
        chain("open", &["early", "late"]),
        vote("voting", &["early", "late"], 2),
        merged(chain("gated", &["early", "late"]), gate),
        parent("parent", json!([{"workflow_id": "open"}])),
    ] {
        fleet.deploy(&contract).await;
    }
    let mut runs = json!({});
    for workflow in ["ended", "failed"] {
        let run = fleet.trigger(workflow, json!({"n": 1})).await;
        let id = RunId::parse(&run).unwrap();
        until("the run to leave the journal", async || fleet.runtime.archive.closure(&id).await.unwrap().is_some())
            .await;
        runs[workflow] = run.into();
    }
    for workflow in ["open", "voting", "gated", "parent"] {
        runs[workflow] = fleet.trigger(workflow, large()).await.into();
    }
    let mut embedded = Process::start(&mut fleet.write("large.json", large()).command(EMBEDDED));
    let mut unanswered = Vec::new();
    while unanswered.len() < 4 {
        unanswered.push(fleet.provider.next().await);
    }
    until("the approval", async || fleet.quorate("approvals list --json").await.values().len() == 1).await;
    let early_vote = fleet.journal_subject(runs["voting"].as_str().unwrap(), "verdict:early:1");
    until("the vote", async || fleet.runtime.bus.broker.last(&early_vote).await.unwrap().is_some()).await;
    embedded.end_with(Signal::KILL).await;
    services.end_with(Signal::KILL).await;
    fleet.publish("os.trigger.ended", &[], json!({"n": 2})).await;
    fleet.nats.process.end_with(Signal::INT).await;

    fleet.write("runs.json", runs);
    tar("-czf", &folder.join("broker.tar.gz"), fleet.nats.data.path()).await;
    tar("-czf", &folder.join("project.tar.gz"), fleet.folder.path()).await;
}

#[tokio::test]
async fn what_every_release_stored_opens_and_its_runs_finish() {
    let entries = std::fs::read_dir(repository().join("tests/compatibility")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        finish(&folder).await;
    }
}

async fn finish(folder: &Path) {
    let store = tempfile::tempdir().unwrap();
    tar("-xzf", &folder.join("broker.tar.gz"), store.path()).await;
    let mut fleet = Fleet::on(Server::nats_in(store, free_port(), &[]).await).await;
    tar("-xzf", &folder.join("project.tar.gz"), fleet.folder.path()).await;
    configure(&mut fleet);
    fleet
        .provider
        .rule(|request| Some(Reply::text(json!({"by": "new", "vote": "approve", "after": request.input()["by"]}))));
    let runs: Value = serde_json::from_slice(&std::fs::read(fleet.path("runs.json")).unwrap()).unwrap();
    let run = |workflow: &str| runs[workflow].as_str().unwrap();
    let resumed = json!({"status": "success", "result.by": "new", "result.after": "old"});

    expect(&fleet.quorate(EMBEDDED).await.says("resuming 1 open run").value(), resumed.clone());
    let mut events = fleet.events("OS_OUTCOMES").await;
    expect(&events.next_of_workflow().await, json!({"data.run_id": run("ended"), "data.result.by": "old"}));

    fleet.add(&["all"]).await;
    let approval = fleet.quorate("approvals list --json").await.value();
    fleet.quorate(&format!("approvals approve {} --as someone", approval["id"].as_str().unwrap())).await.exits(0);
    expect(&fleet.outcome(run("open")).await, resumed.clone());
    expect(&fleet.outcome(run("gated")).await, resumed.clone());
    expect(&fleet.outcome(run("parent")).await, json!({"status": "success", "result.open.after": "old"}));
    expect(&fleet.outcome(run("voting")).await, json!({"result.votes": {"early": "approve", "late": "approve"}}));
    // From the ledger: the run had left the journal, and its key still stands.
    assert_eq!(fleet.trigger("ended", json!({"n": 1})).await, run("ended"));
    expect(&fleet.outcome(run("ended")).await, json!({"result.by": "old"}));
    fleet.quorate(&format!("dlq replay {}", run("failed"))).await.exits(0);

    let mut unseen = vec!["ended", "failed"];
    while !unseen.is_empty() {
        let data = events.next_of_workflow().await["data"].take();
        unseen.retain(|workflow| data["workflow_id"] != *workflow || data["result"]["by"] != "new");
    }
    // Only the trigger that was still waiting asks for a first step.
    assert_eq!(fleet.provider.roles().iter().filter(|role| *role == "early").count(), 1);
}
