//! `quorate erase`, and the audit's retention.

use std::path::Path;

use serde_json::{Value, json};
use sqlx::Connection;

use crate::support::*;

const ERASED: &str = "written-by-the-first-customer";
const KEPT: &str = "written-by-the-second-customer";

fn files_with(folder: &Path, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files_with(&path, text));
        } else if String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).contains(text) {
            found.push(path.display().to_string());
        }
    }
    found
}

/// Its text reaches a memory, the cache, a barrier, a child, a tool, an approval, an event and, if it fails, a letter.
fn ticket(fleet: &Fleet) -> Value {
    let steps = json!([
        agent_with("reader", json!({"cache_ms": 3_600_000})),
        agent("writer"),
        {"step_id": "poll", "execution_pattern": {"primary": "hierarchical", "sub_workflows": [{"workflow_id": "poll"}]}},
        merged(calls("file"), json!({"with": {"note": "input.note"}})),
    ]);
    let mut contract = merged(
        with_tools(steps, json!({"file": fleet.provider.write_tool("file", true)})),
        json!({
            "workflow_id": "ticket",
            "labels": {"subject": "input.customer"},
            "idempotency_strategy": {"key": "input.n"},
            "input_contract": {"type": "object", "required": ["n"]},
            "approval_requirements": [{"before": "file", "when": "exists(input.asks)"}],
            "output_contract": {"emitted_events": ["response_finalized"], "review_sample_rate": 1},
        }),
    );
    contract["agent_roles"]["writer"]["memory"] = json!({"namespace": "'desk'"});
    contract
}

async fn desk(mut fleet: Fleet) -> (Fleet, Http) {
    let http = fleet.open_api("").await;
    fleet.deploy(&vote("poll", &["a", "b"], 2)).await;
    fleet.deploy(&ticket(&fleet)).await;
    fleet.provider.rule(|request| {
        // A memory brings the other customer's text too, so only the last message counts.
        let last = request.body["messages"].as_array().and_then(|all| all.last()).unwrap_or(&request.body).to_string();
        let note = if last.contains(ERASED) { ERASED } else { KEPT };
        Some(match request.path.as_str() {
            "/file" if last.contains("refuse") => Reply::of(400, json!({"error": note})),
            "/file" => Reply::of(200, json!({"filed": note})),
            _ => Reply::text(json!({"vote": "approve", "note": note})),
        })
    });
    (fleet, http)
}

async fn start(http: &Http, input: Value) -> String {
    http.post("/v1/workflows/ticket/runs", input).await.is(202)["run_id"].as_str().unwrap().to_owned()
}

async fn ended(fleet: &Fleet, http: &Http, input: Value) -> String {
    let run = start(http, input).await;
    fleet.outcome(&run).await;
    run
}

impl Fleet {
    fn stored_with(&self, text: &str) -> Vec<String> {
        [self.nats.data.path(), &self.path(".quorate")].iter().flat_map(|it| files_with(it, text)).collect()
    }

    async fn is_erased(&self, run: &str) -> bool {
        let shown = self.quorate(&format!("runs show {run} --json")).await;
        shown.code == Some(0) && !shown.out.contains(ERASED) && self.stored_with(ERASED).is_empty()
    }
}

#[tokio::test]
async fn no_file_holds_an_erased_customers_text_and_all_else_stays() {
    let (fleet, http) = desk(Fleet::new().await).await;
    // First, since what a later run is shown of a shared memory is that run's.
    let other = ended(&fleet, &http, json!({"n": 0, "customer": "c2", "note": KEPT})).await;
    let first = json!({"n": 1, "customer": "c1", "note": format!("{ERASED} ").repeat(1000)});
    let succeeded = ended(&fleet, &http, first.clone()).await;
    let failed = ended(&fleet, &http, json!({"n": 2, "customer": "c1", "note": format!("refuse {ERASED}")})).await;
    let open = start(&http, json!({"n": 3, "customer": "c1", "note": ERASED, "asks": true})).await;
    fleet.the_one("approvals").await;
    fleet.publish("os.trigger.ticket", &[], json!({"customer": "c1", "note": ERASED})).await;
    until("two letters", async || fleet.letters().await.len() == 2).await;
    let usage = fleet.quorate("usage --by label:subject --json").await.exits(0).values();

    fleet.quorate("erase --label subject=c1").await.exits(0).says("6 runs and 2 dead letters would be erased");
    let holders = fleet.stored_with(ERASED).join(" ");
    for holder in ["OS_OUTCOMES", "OS_EVENTS", "OS_MEMORY", "OS_CACHE", "OS_REFUSED", "ledger-os.sqlite"] {
        assert!(holders.contains(holder), "{holder} is not among {holders}");
    }
    assert_eq!(fleet.show(&open).await["status"], "open");

    fleet
        .quorate("erase --label subject=c1 --yes --as privacy")
        .await
        .exits(0)
        .says("6 runs and 2 dead letters erased");
    assert_eq!(fleet.stored_with(ERASED), [""; 0]);
    for (run, status) in [(&succeeded, "success"), (&failed, "failure"), (&open, "cancelled")] {
        let shown = fleet.show(run).await;
        expect(&shown, json!({"input": null, "model_calls": []}));
        expect(&shown["outcome"], json!({"status": status, "result": null}));
        expect(&shown["outcome"]["erased"], json!({"by": "privacy"}));
        assert!(fleet.runtime.journal.admission(&quorate_wire::RunId::parse(run).unwrap()).await.unwrap().is_none());
    }
    assert_eq!(fleet.letters().await.len(), 0);
    assert_eq!(fleet.quorate("usage --by label:subject --json").await.values(), usage);
    expect(
        &fleet.quorate("actions --action erase --json").await.value(),
        json!({"by": "privacy", "target": "subject=c1"}),
    );

    expect(&http.post("/v1/workflows/ticket/runs", first).await.is(202), json!({"run_id": succeeded, "new": false}));
    fleet.quorate(&format!("runs rerun {succeeded} --from reader")).await.exits(1).says("it has been erased");
    fleet.quorate(&format!("runs cancel {open}")).await.exits(0).says("cancelled");
    expect(&fleet.outcome(&other).await, json!({"result": {"filed": KEPT}}));
    let later = ended(&fleet, &http, json!({"n": 4, "customer": "c2", "note": "more"})).await;
    let prompts = fleet.show(&later).await["model_calls"].to_string();
    assert!(prompts.contains(KEPT) && !prompts.contains(ERASED));

    // As from a worker that was frozen meanwhile.
    let id = quorate_wire::RunId::parse(&succeeded).unwrap();
    fleet.runtime.cache.put(&json!("late"), &id, ERASED).await.unwrap();
    until("a late write to be erased", async || fleet.stored_with(ERASED).is_empty()).await;

    fleet.quorate("erase 00000000-0000-4000-8000-000000000000 --yes --as privacy").await.exits(2).says("UNKNOWN_RUN");
    http.post("/v1/erasures", json!({"confirm": true})).await.refuses(400, "REQUEST_INVALID");
    fleet.quorate(&format!("erase {other} {later} --yes --as privacy")).await.exits(0).says("4 runs");
    assert_eq!(fleet.stored_with(KEPT), [""; 0]);
}

#[tokio::test]
async fn the_audit_and_memory_of_an_expired_run_are_erased_and_a_later_run_of_its_key_is_spared() {
    let (mut fleet, postgres) = tokio::join!(Fleet::new(), Postgres::start());
    fleet.place.set("QUORATE_DATABASE_URL", postgres.url());
    fleet.place.set("QUORATE_JOURNAL_RETENTION", "0s");
    let (fleet, http) = desk(fleet).await;
    let mut sql = sqlx::AnyConnection::connect(&{
        sqlx::any::install_default_drivers();
        postgres.url()
    })
    .await
    .unwrap();
    let rows_with = async |sql: &mut sqlx::AnyConnection, text: &str| -> i64 {
        let count = "SELECT COUNT(*) FROM (SELECT arguments AS content FROM agent_tool_call_records
            UNION ALL SELECT output FROM agent_tool_call_results UNION ALL SELECT outcome_envelope FROM workflow_outcomes
            UNION ALL SELECT outcome_envelope FROM agent_invocation_outcomes) AS audit WHERE content LIKE $1";
        sqlx::query_scalar(count).bind(format!("%{text}%")).fetch_one(sql).await.unwrap()
    };
    let run = ended(&fleet, &http, json!({"n": 1, "customer": "c1", "note": ERASED})).await;
    fleet.quorate("settings set history_retention 1s").await.exits(0);
    until("the runs to expire", async || fleet.quorate("runs list --json").await.values().is_empty()).await;
    until("their keys to go", async || fleet.stream("OS_DATA_KEYS").await.messages == 0).await;
    fleet.quorate("settings unset history_retention").await.exits(0);
    until("the ledger to know", async || {
        // With the short retention, this run would expire too.
        let _ = start(&http, json!({"n": 1, "customer": "c2", "note": KEPT})).await;
        fleet.quorate("runs list --status success --json").await.values().len() == 2
    })
    .await;
    let kept = rows_with(&mut sql, KEPT).await;
    assert!(kept > 0 && rows_with(&mut sql, ERASED).await > 0);

    fleet.quorate("erase --label subject=c1 --yes --as privacy").await.exits(0).says("expired");
    assert_eq!((rows_with(&mut sql, ERASED).await, rows_with(&mut sql, KEPT).await), (0, kept));
    assert_eq!(files_with(fleet.nats.data.path(), ERASED), [""; 0]);
    expect(&fleet.show(&run).await["input"], json!({"note": KEPT}));

    let refusal = sqlx::query("DELETE FROM workflow_outcomes").execute(&mut sql).await.unwrap_err();
    assert!(refusal.to_string().contains("append-only"));
    fleet.quorate("settings set audit_retention 1s").await.exits(0);
    until("the audit to expire", async || rows_with(&mut sql, "").await == 0).await;
    assert!(!fleet.quorate("usage --json").await.values().is_empty());
}

#[tokio::test]
async fn a_restore_of_either_store_or_of_both_has_later_erasures_made_again() {
    let (mut fleet, http) = desk(Fleet::new().await).await;
    let run = ended(&fleet, &http, json!({"n": 1, "customer": "c1", "note": ERASED})).await;
    let open = start(&http, json!({"n": 2, "customer": "c1", "note": ERASED, "asks": true})).await;
    fleet.the_one("approvals").await;
    fleet.quorate("backup before").await.exits(0);
    let broker_before = fleet.nats.back_up().await;
    fleet.stop_services().await;
    let database_before = tempfile::tempdir().unwrap();
    Server::copy_folder(&fleet.path(".quorate"), database_before.path()).await;
    fleet.add(&["all"]).await;
    fleet.quorate("erase --label subject=c1 --yes --as privacy").await.exits(0);
    fleet.quorate("backup after").await.exits(0);
    assert_eq!(files_with(&fleet.path("after"), ERASED), [""; 0]);

    let mut new = Fleet::new().await;
    let [before, after] = ["before", "after"].map(|name| fleet.path(name).display().to_string());
    new.quorate(&format!("restore {before} --erasures-from {after}")).await.exits(0);
    assert!(!new.stored_with(ERASED).is_empty());
    new.add(&["all"]).await;
    until("the restored fleet to erase", async || new.is_erased(&run).await && new.is_erased(&open).await).await;
    assert_eq!(new.quorate("approvals list --json").await.values().len(), 0);
    assert_eq!(new.trigger("ticket", json!({"n": 1, "customer": "c1", "note": ERASED})).await, run);

    fleet.stop_services().await;
    fleet.nats.restore(&broker_before).await;
    assert!(!fleet.stored_with(ERASED).is_empty());
    fleet.add(&["all"]).await;
    until("the older broker to be erased", async || fleet.is_erased(&run).await && fleet.is_erased(&open).await).await;

    fleet.stop_services().await;
    std::fs::remove_dir_all(fleet.path(".quorate")).unwrap();
    Server::copy_folder(database_before.path(), &fleet.path(".quorate")).await;
    assert!(!fleet.stored_with(ERASED).is_empty());
    fleet.add(&["all"]).await;
    until("the older database to be erased", async || fleet.is_erased(&run).await).await;
}

#[tokio::test]
async fn refused_triggers_without_labels_are_erased_or_named() {
    let fleet = Fleet::with(&["gateway", "ledger"]).await;
    for body in
        [json!({"customer": "c1"}).to_string(), json!({"customer": "c12"}).to_string(), "c1 wrote this".to_owned()]
    {
        fleet.publish("os.trigger.late", &[], body).await;
    }
    until("three letters", async || fleet.letters().await.len() == 3).await;
    fleet.deploy(&merged(chain("late", &["a"]), json!({"labels": {"subject": "input.customer"}}))).await;
    let erasing = fleet.quorate("erase --label subject=c1 --yes --as privacy").await;
    erasing.exits(1).says("0 runs and 1 dead letter erased");
    let named = erasing.err.trim().rsplit_once("erase it by its id: ").unwrap().1;
    fleet.quorate(&format!("dlq show {named}")).await.exits(0).says("c1 wrote this");
    assert_eq!(fleet.letters().await.len(), 2);
}
