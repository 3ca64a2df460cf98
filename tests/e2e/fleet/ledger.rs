//! The ledger, on both databases.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn on_sqlite() {
    keeps_history(Fleet::new().await, 1).await;
}

#[tokio::test]
async fn on_postgresql_with_two_ledgers() {
    let (mut fleet, database) = tokio::join!(Fleet::new(), Postgres::start());
    fleet.place.set("QUORATE_DATABASE_URL", database.url());
    keeps_history(fleet, 2).await;
}

async fn keeps_history(mut fleet: Fleet, ledgers: usize) {
    fleet.place.set("QUORATE_JOURNAL_RETENTION", "0s");
    fleet.shorten_lease();
    fleet.add(&["worker"]).await;
    let mut ledgers = futures::future::join_all((0..ledgers).map(|_| fleet.serve("ledger"))).await;
    fleet.deploy(&merged(chain("w", &["a", "b"]), json!({"idempotency_strategy": {"key": "input.n"}}))).await;
    fleet.deploy(&chain("open", &["stays"])).await;
    let large = "y".repeat(700_000);
    let answer = Reply::text(json!(large));
    fleet.provider.rule(move |request| match request.role() {
        "a" => Some(if request.input()["n"] == 0 { answer.clone() } else { Reply::text(1) }),
        "b" => Some(if request.input() == 1 { Reply::text(2) } else { Reply::error(400) }),
        _ => None,
    });
    let open = fleet.trigger("open", json!({})).await;
    let _held = fleet.provider.next().await;
    let outcomes = fleet
        .write("many.jsonl", numbered(520))
        .quorate("trigger w --input many.jsonl --wait --json")
        .await
        .exits(1)
        .values();
    let [failed, succeeded] = [0, 1].map(|n| outcomes[n]["run_id"].as_str().unwrap());

    let list = async |filters: &str| {
        fleet.quorate(&format!("runs list --json --limit 9999 {filters}")).await.exits(0).values()
    };
    let ids = |runs: Vec<Value>| runs.iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect::<Vec<_>>();
    until("every run to be listed", async || list("--workflow w --version 1.0.0 --status success").await.len() == 519)
        .await;
    assert_eq!(ids(list("--status open --since 1h").await), [&*open]);
    assert_eq!(ids(list("--status failure").await), [failed]);
    assert!(list("--until 1h").await.is_empty());
    expect(&fleet.events("OS_EVENTS").await.next().await, json!({"data.counts": {"failure": 1, "success": 519}}));

    // One run that stays open keeps only its own records in the journal: its admission, a start and a request.
    until("ended runs to leave the journal", async || fleet.journal_total(|stream| stream.messages).await == 3).await;
    fleet.publish(&fleet.journal_subject(succeeded, "blob.x.0"), &[], "a straggler's").await;
    until("a late write to leave it too", async || fleet.journal_total(|stream| stream.messages).await == 3).await;
    expect(
        &fleet.show(succeeded).await,
        json!({"outcome": outcomes[1], "timeline.3.event": "succeeded", "timeline.3.envelope.result": 1}),
    );
    expect(&fleet.show(&open).await, json!({"waiting_for.0.state": "running"}));

    for ledger in &mut ledgers {
        assert!(!ledger.log().contains("WARN"), "{}", ledger.log());
        assert_eq!(ledger.end_with(Signal::TERM).await, Some(0));
    }
    fleet.quorate(&format!("runs show {succeeded}")).await.exits(1).says("no ledger is running");
    fleet.quorate("serve ledger --prefix other --database-url mysql://x").await.exits(1).says("must start with");

    // History expires, but not that of an open dead letter.
    let _ledger = fleet.serve("ledger --history-retention 1s").await;
    until("history to expire", async || list("").await.len() == 2).await;
    assert_eq!(fleet.stream("OS_CLOSED").await.messages, 1);
    fleet.provider.script([Reply::text(3)]);
    expect(&fleet.quorate("dlq replay --all --wait --json").await.exits(0).value(), json!({"result": 3}));
    assert!(fleet.provider.requests().iter().map(|request| request.input()).eq([json!(large)]));
}
