//! Dead letters, replay and rerun.

use serde_json::{Value, json};

use crate::support::*;

/// Each role answers with its name and what it was given, unless it is among `failing`.
fn answer_but(fleet: &Fleet, failing: &'static [&str]) {
    fleet.provider.script([]);
    fleet.provider.rule(|request| {
        Some(if failing.contains(&request.role()) {
            Reply::error(400)
        } else {
            Reply::text(json!([request.role(), request.input()]))
        })
    });
}

async fn fail(fleet: &Fleet, workflow_id: &str) -> Value {
    fleet.quorate(&format!("trigger {workflow_id} --wait --json")).await.exits(1).value()
}

fn id(envelope: &Value) -> &str {
    envelope["run_id"].as_str().unwrap()
}

#[tokio::test]
async fn a_run_that_failed_at_step_three_of_five_is_replayed_from_there_once() {
    let fleet = Fleet::with(&["worker"]).await;
    fleet.deploy(&chain("five", &["1", "2", "3", "4", "5"].map(|n| &*format!("s{n}").leak()))).await;
    answer_but(&fleet, &["s3"]);
    let failed = fail(&fleet, "five").await;
    let letter = fleet.quorate(&format!("dlq show {} --json", id(&failed))).await.value();
    expect(&letter, json!({"kind": "failed", "errors.0.step_id": "s3", "input": {}}));

    answer_but(&fleet, &[]);
    fleet.quorate("dlq replay").await.exits(2).says("--all");
    fleet.quorate("dlq replay --all --dry-run").await.exits(0).says(id(&failed));
    let replayed = fleet.quorate(&format!("dlq replay {} --wait --json", id(&failed))).await.exits(0).value();
    let lineage = json!({"correlation_id": failed["correlation_id"], "causation_id": failed["outcome_id"]});
    expect(
        &replayed,
        merged(lineage, json!({"result": ["s5", ["s4", ["s3", ["s2", ["s1", {}]]]]], "usage.model_calls": 3})),
    );
    fleet.quorate(&format!("dlq replay {}", id(&failed))).await.exits(0).says(id(&replayed));
    assert_eq!(fleet.provider.roles(), ["s3", "s4", "s5"]);
    assert!(fleet.letters().await.is_empty());
}

#[tokio::test]
async fn a_replay_takes_a_corrected_input_or_a_newer_version_and_redoes_what_they_change() {
    let fleet = Fleet::with(&["worker"]).await;
    let mut contract = chain("w", &["a", "b", "c"]);
    fleet.deploy(&contract).await;
    answer_but(&fleet, &["c"]);
    let one = fail(&fleet, "w").await;
    let other = fail(&fleet, "w").await;

    answer_but(&fleet, &[]);
    fleet
        .write("fixed.json", json!({"n": 2}))
        .quorate("dlq replay --all --input fixed.json")
        .await
        .exits(2)
        .says("one run");
    let replayed =
        fleet.quorate(&format!("dlq replay {} --input fixed.json --wait --json", id(&one))).await.exits(0).value();
    expect(&replayed, json!({"result": ["c", ["b", ["a", {"n": 2}]]]}));

    contract["agent_roles"]["b"]["instructions"] = "better".into();
    for version in ["1.1.0", "2.0.0"] {
        fleet.deploy(&merged(contract.clone(), json!({"version": version}))).await;
    }
    answer_but(&fleet, &[]);
    fleet.quorate(&format!("dlq replay {} --dry-run", id(&other))).await.exits(1).says("INCOMPATIBLE_VERSION");
    let replayed =
        fleet.quorate(&format!("dlq replay {} --to-version ^1 --wait --json", id(&other))).await.exits(0).value();
    expect(&replayed, json!({"source.version": "1.1.0"}));
    assert_eq!(fleet.provider.roles(), ["better", "c"]);
}

#[tokio::test]
async fn a_replay_reaches_into_a_failed_child() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    fleet.deploy(&chain("done", &["d"])).await;
    fleet.deploy(&merged(chain("child", &["a", "b"]), json!({"idempotency_strategy": {"key": "[input]"}}))).await;
    fleet
        .deploy(&parent("parent", json!([{"workflow_id": "done", "phase": "pre-execution"}, {"workflow_id": "child"}])))
        .await;
    answer_but(&fleet, &["b"]);
    expect(&fail(&fleet, "parent").await, json!({"errors.0.code": "CHILD_FAILED", "errors.1.step_id": "b"}));
    assert_eq!(fleet.letters().await.len(), 1);
    answer_but(&fleet, &[]);
    expect(
        &fleet.quorate("dlq replay --all --wait --json").await.exits(0).value(),
        json!({"result.child": ["b", ["a", {}]]}),
    );
    assert_eq!(fleet.provider.roles(), ["b"]);
}

#[tokio::test]
async fn a_replay_neither_repeats_nor_alters_a_write() {
    let fleet = Fleet::with(&["worker"]).await;
    let write = json!({"step_id": "tell", "step_type": "deterministic", "transform": "publish-event", "settings": {"subject": "shop.told"}});
    let contract = draft("w", json!({"primary": "sequential", "steps": [write, agent("a")]}));
    fleet.deploy(&merged(contract, json!({"side_effects": ["shop.told"]}))).await;
    answer_but(&fleet, &["a"]);
    let failed = fail(&fleet, "w").await;
    answer_but(&fleet, &[]);
    let altered = format!("dlq replay {} --input fixed.json --wait --json", id(&failed));
    let altered = fleet.write("fixed.json", json!({"n": 2})).quorate(&altered).await.exits(1).value();
    expect(&altered, json!({"errors.0.code": "EFFECT_COMPLETED"}));
    fleet
        .write("fixed.json", json!({}))
        .quorate(&format!("dlq replay {} --input fixed.json --wait", id(&altered)))
        .await
        .exits(0);
    assert_eq!(fleet.stream("OS_EVENTS").await.messages, 1);
}

#[tokio::test]
async fn bulk_commands_group_filter_and_leave_out_what_was_voted_down() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    fleet.deploy(&chain("w", &["a"])).await;
    fleet.deploy(&vote("vote", &["x", "y"], 2)).await;
    fleet.provider.script([
        Reply::error(400),
        Reply::error(400),
        Reply::error(401),
        Reply::text(json!({"vote": "reject"})),
    ]);
    for workflow_id in ["w", "w", "w", "vote"] {
        fail(&fleet, workflow_id).await;
    }
    let causes = fleet.quorate("dlq list --by-cause --json").await.values();
    assert_eq!(
        (causes.len(), &causes[0]),
        (3, &json!({"code": "MODEL_REQUEST_REJECTED", "workflow_id": "w", "step_id": "a", "count": 2}))
    );
    assert_eq!(fleet.quorate("dlq drop --code model_unauthorised --dry-run --json").await.values().len(), 1);
    assert_eq!(fleet.quorate("dlq drop --code model_unauthorised --json").await.values().len(), 1);
    assert_eq!(
        fleet.quorate("dlq replay --all --rate 50 --wait --json").await.exits(0).says("1 run blocked").values().len(),
        2
    );
    assert_eq!(fleet.letters().await.iter().map(|letter| &letter["kind"]).collect::<Vec<_>>(), ["refused"]);
    assert_eq!(fleet.quorate("dlq replay --workflow vote --include-refused --json").await.exits(0).values().len(), 1);
}

#[tokio::test]
async fn refused_triggers_and_unreadable_messages_can_be_replayed() {
    let fleet = Fleet::with(&["all"]).await;
    answer_but(&fleet, &[]);
    let mut letters = fleet.events("OS_DLQ").await;
    fleet.publish("os.trigger.late", &[], json!({"n": 1})).await;
    letters.next().await;
    fleet.deploy(&chain("late", &["a"])).await;
    expect(&fleet.quorate("dlq replay --all --wait --json").await.exits(0).value(), json!({"result": ["a", {"n": 1}]}));

    fleet.publish("os.trigger.late", &[], "{oops").await;
    let letter = letters.next().await["data"]["id"].take();
    expect(
        &fleet.quorate(&format!("dlq show {} --json", letter.as_str().unwrap())).await.value(),
        json!({"body": "{oops"}),
    );
    fleet.quorate("dlq replay --all").await.exits(1).says("give a corrected input");
    fleet.write("fixed.json", "{}").quorate("dlq replay --all --input fixed.json --wait").await.exits(0);

    for subject in ["os.step.ready.late", "os.vote.cast", "os.step.timer"] {
        fleet.publish(subject, &[], "junk").await;
        expect(&letters.next().await, json!({"data.kind": "unreadable", "data.subject": subject}));
    }
    fleet.quorate("trigger late --wait").await.exits(0);
    fleet.quorate("dlq drop --all").await.exits(0);
    assert_eq!(fleet.stream("OS_REFUSED").await.messages, 0);
}

#[tokio::test]
async fn rerun_redoes_a_step_of_the_runs_of_one_version() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    let mut contract = chain("w", &["a", "b", "c"]);
    fleet.deploy(&contract).await;
    answer_but(&fleet, &[]);
    let first = fleet
        .write("many.jsonl", numbered(2))
        .quorate("trigger w --input many.jsonl --wait --json")
        .await
        .values()
        .remove(0);

    answer_but(&fleet, &[]);
    fleet.quorate(&format!("runs rerun {} --from nowhere", id(&first))).await.exits(1).says("UNKNOWN_STEP");
    fleet.quorate(&format!("runs rerun {} --from b --wait", id(&first))).await.exits(0);
    assert_eq!(fleet.provider.roles(), ["b", "c"]);

    contract["agent_roles"]["c"]["instructions"] = "better".into();
    fleet.deploy(&merged(contract, json!({"version": "1.0.1"}))).await;
    answer_but(&fleet, &[]);
    fleet.quorate("runs rerun --workflow w --until 1h --from c").await.exits(0).says("no run matches");
    for _ in 0..2 {
        assert_eq!(
            fleet
                .quorate("runs rerun --workflow w --version 1.0.0 --since 1h --from c --wait --json")
                .await
                .exits(0)
                .values()
                .len(),
            2
        );
    }
    assert_eq!(fleet.provider.roles(), ["better"; 2]);
}

#[tokio::test]
async fn a_correction_that_changes_the_key_claims_the_new_key() {
    let fleet = Fleet::with(&["worker"]).await;
    fleet.deploy(&merged(chain("w", &["a"]), json!({"idempotency_strategy": {"key": "input.id"}}))).await;
    answer_but(&fleet, &["a"]);
    fleet.outcome(&fleet.trigger("w", json!({"id": "typo"})).await).await;
    answer_but(&fleet, &[]);
    let replayed = fleet
        .write("fixed.json", json!({"id": "right"}))
        .quorate("dlq replay --all --input fixed.json --wait --json")
        .await;
    assert_eq!(fleet.trigger("w", json!({"id": "right"})).await, id(&replayed.exits(0).value()));
}

#[tokio::test]
async fn a_child_found_by_its_key_is_shared_and_never_run_twice() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    let keyed = json!({"idempotency_strategy": {"key": "[input]"}});
    fleet.deploy(&merged(chain("child", &["a"]), keyed.clone())).await;
    fleet.deploy(&parent("parent", json!([{"workflow_id": "child", "timeout_ms": 100}]))).await;
    let direct = fleet.trigger("child", json!({})).await;
    let call = fleet.provider.next().await;
    expect(&fail(&fleet, "parent").await, json!({"status": "timeout"}));
    fleet.deploy(&parent("parent", json!([{"workflow_id": "child"}]))).await;
    let replay = fleet.quorate("dlq replay --all --json").await.value()["run_id"].take();
    call.say(json!(1));
    expect(
        &fleet.outcome(replay.as_str().unwrap()).await,
        json!({"result.child": 1, "execution_context.sub_workflow_outcomes.0.run_id": direct}),
    );

    fleet.deploy(&merged(parent("loop", json!([{"workflow_id": "parent"}])), keyed)).await;
    for file in ["loop.yaml", "child.yaml"] {
        std::fs::remove_file(fleet.path(file)).unwrap();
    }
    fleet.deploy(&parent("parent", json!([{"workflow_id": "loop"}]))).await;
    expect(&fail(&fleet, "loop").await, json!({"errors.1.code": "NESTING_TOO_DEEP"}));
}
