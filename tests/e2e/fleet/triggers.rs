//! Starting runs from a plain NATS client, from schedules and from files; and what subscribers see.

use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::*;

async fn echoing(services: &[&str]) -> Fleet {
    let fleet = Fleet::with(services).await;
    fleet.provider.rule(|request| Some(Reply::text(request.input())));
    fleet
}

fn event(id: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "type": "order", "source": "shop", "id": id, "correlationid": "basket 7", "data": data})
}

#[tokio::test]
async fn all_three_forms_start_a_run_and_pass_on_their_lineage() {
    let fleet = echoing(&["gateway", "worker"]).await;
    fleet.deploy(&chain("echo", &["a"])).await;
    let mut outcomes = fleet.events("OS_OUTCOMES").await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fleet.publish("os.trigger.echo", &[], merged(event("e1", json!({"n": 1})), json!({"traceparent": trace}))).await;
    let of_agent = outcomes.next().await;
    expect(
        &of_agent,
        json!({"type": "os.outcome.succeeded", "correlationid": "basket 7", "data.source.type": "agent"}),
    );
    assert!(of_agent["data"].get("result").is_none());
    expect(
        &outcomes.next().await,
        json!({"traceparent": trace, "data.result.n": 1, "data.causation_id": "e1", "data.correlation_id": "basket 7"}),
    );

    let binary = [
        ("ce-specversion", "1.0"),
        ("ce-source", "shop"),
        ("ce-id", "e2"),
        ("ce-type", "order"),
        ("ce-causationid", "click"),
    ];
    fleet.publish("os.trigger.echo", &binary, json!({"n": 2})).await;
    expect(&outcomes.next_of_workflow().await, json!({"data.result.n": 2, "data.causation_id": "click"}));

    for _ in 0..2 {
        fleet.publish("os.trigger.echo", &[], json!({"n": 3})).await;
        expect(&outcomes.next_of_workflow().await, json!({"data.result.n": 3}));
    }
    fleet.publish("os.trigger.echo", &[], event("e1", json!({"n": 1}))).await;
    fleet.idle().await;
    assert_eq!(fleet.provider.requests().len(), 4);
}

#[tokio::test]
async fn one_key_makes_one_run_among_gateways_and_after_the_run_has_left_the_journal() {
    let mut fleet = echoing(&[]).await;
    fleet.place.set("QUORATE_JOURNAL_RETENTION", "0s");
    fleet.add(&["gateway", "gateway", "worker", "worker"]).await;
    fleet.deploy(&merged(chain("pay", &["a"]), json!({"idempotency_strategy": {"key": "input.order"}}))).await;
    futures::future::join_all((0..50).map(|_| fleet.publish("os.trigger.pay", &[], json!({"order": 1, "sum": 5}))))
        .await;
    fleet.idle().await;
    fleet.add(&["ledger"]).await;
    until("the journal to empty", async || fleet.journal_total(|stream| stream.messages).await == 0).await;

    fleet.publish("os.trigger.pay", &[], json!({"sum": 5.0, "order": 1})).await;
    fleet.publish("os.trigger.pay", &[], json!({"order": 1, "sum": 6})).await;
    fleet.idle().await;
    assert_eq!((fleet.provider.requests().len(), fleet.workflow_outcomes().await.len()), (1, 1));
    let [letter] = fleet.letters().await.try_into().unwrap();
    expect(&letter, json!({"errors.0.code": "IDEMPOTENCY_CONFLICT"}));
    let again = fleet
        .write("input.json", json!({"order": 1, "sum": 5}))
        .quorate("trigger pay --input input.json --wait --json")
        .await;
    assert_eq!(again.exits(0).value()["outcome_id"], fleet.workflow_outcomes().await[0]["outcome_id"]);
}

#[tokio::test]
async fn a_bad_trigger_becomes_a_letter_and_blocks_nothing() {
    let fleet = echoing(&["gateway", "worker"]).await;
    let checks = json!({"input_contract": {"n": "integer"}, "validation_rules": ["input.n > 0"]});
    fleet.deploy(&merged(chain("checked", &["a"]), checks)).await;
    let mut letters = fleet.events("OS_DLQ").await;
    let deep = format!("{}1{}", "[".repeat(70), "]".repeat(70));
    for (subject, body, code, workflow) in [
        ("checked", "{oops", "TRIGGER_MALFORMED", "checked"),
        ("checked", r#"{"n": "one"}"#, "INPUT_INVALID", "checked"),
        ("checked", r#"{"n": 0}"#, "VALIDATION_RULE_FAILED", "checked"),
        ("checked", &deep, "VALUE_TOO_LARGE", "checked"),
        ("checked", &"x".repeat(1_040_000), "TRIGGER_MALFORMED", "checked"),
        ("absent", "{}", "UNKNOWN_WORKFLOW", "absent"),
        ("checked.more", "{}", "UNKNOWN_WORKFLOW", "_unknown"),
    ] {
        fleet.publish(&format!("os.trigger.{subject}"), &[], body).await;
        expect(
            &letters.next().await,
            json!({"type": "os.dlq", "data.errors.0.code": code, "data.workflow_id": workflow}),
        );
    }
    fleet.publish("os.trigger.checked", &[], json!({"n": 1})).await;
    fleet.idle().await;
    assert_eq!(fleet.provider.requests().len(), 1);
}

#[tokio::test]
async fn one_workflows_emitted_event_triggers_another_that_was_deployed_while_no_gateway_ran() {
    let mut fleet = echoing(&["worker"]).await;
    let events = json!([{"subject": "shop.paid", "data": {"paid": "result.n"}}, {"subject": "shop.never", "when": "result.n > 9"}]);
    fleet.deploy(&merged(chain("first", &["a"]), json!({"output_contract": {"emitted_events": events}}))).await;
    fleet
        .deploy(&merged(chain("second", &["b"]), json!({"trigger_type": "event", "trigger_source": "shop.paid"})))
        .await;
    let mut outcomes = fleet.events("OS_OUTCOMES").await;
    let first = fleet.outcome(&fleet.trigger("first", json!({"n": 4})).await).await;
    fleet.add(&["gateway"]).await;
    outcomes.next_of_workflow().await;
    let expected = json!({"data.result": {"paid": 4}, "correlationid": first["correlation_id"], "data.causation_id": first["outcome_id"]});
    expect(&outcomes.next_of_workflow().await, expected);
    assert_eq!(fleet.runtime.bus.broker.subjects("os.event.>").await.unwrap(), ["os.event.shop.paid"]);
}

#[tokio::test]
async fn a_plain_subscriber_hears_each_outcome_once_when_nothing_fails() {
    let fleet = Fleet::with(&["worker", "worker", "coordinator", "coordinator"]).await;
    fleet.provider.script([Reply::text(json!({"vote": "approve"}))]);
    fleet.deploy(&vote("vote", &["a", "b", "c", "d", "e"], 3)).await;
    let mut heard = fleet.client.subscribe("os.outcome.*").await.unwrap();
    fleet.client.flush().await.unwrap();
    fleet.write("many.jsonl", numbered(20)).quorate("trigger vote --input many.jsonl --wait").await.exits(0);
    fleet.idle().await;
    fleet.publish("os.outcome.end", &[], "{}").await;
    let mut of_workflows = 0;
    while let Some(message) = soon("an event", heard.next()).await.filter(|it| it.subject.as_str() != "os.outcome.end")
    {
        of_workflows += usize::from(
            serde_json::from_slice::<Value>(&message.payload).unwrap()["data"]["source"]["type"] == "workflow",
        );
    }
    assert_eq!(of_workflows, 20);
}

#[tokio::test]
async fn watch_replays_from_a_time_and_filters() {
    let fleet = Fleet::with(&["worker --outcome-metadata-only true"]).await;
    fleet.provider.script([Reply::text("\"private\""), Reply::error(400)]);
    fleet.deploy(&chain("w", &["a"])).await;
    fleet.quorate("trigger w --wait").await.exits(0);
    fleet.quorate("trigger w --wait --correlation-id c2").await.exits(1);
    let watch = async |filters: &str| {
        fleet.quorate(&format!("watch --since 1h --count 1 --json {filters}")).await.exits(0).value()
    };
    expect(
        &watch("--status failure,timeout --source workflow").await,
        json!({"event_type": "os.outcome.failed", "correlation_id": "c2"}),
    );
    expect(&watch("--correlation-id c2").await, json!({"step_id": "a", "status": "failure"}));
    assert!(!watch("--workflow w --source workflow").await.to_string().contains("private"));
}

fn every_second(id: &str, overlap: &str) -> Value {
    let source =
        json!({"cron": "* * * * * * Europe/Berlin", "input": {"from": id}, "overlap": overlap, "missed": "all"});
    merged(chain(id, &["a"]), json!({"trigger_type": "schedule", "trigger_source": source}))
}

async fn slots(fleet: &Fleet) -> Vec<Value> {
    let stored = fleet.runtime.bus.broker.scan("os.registry.slot.>").await.unwrap();
    stored.iter().map(|stored| serde_json::from_slice(&stored.message.body).unwrap()).collect()
}

#[tokio::test]
async fn each_slot_makes_one_run_however_many_gateways_there_are() {
    let fleet = echoing(&["gateway", "gateway", "gateway", "worker"]).await;
    fleet.deploy(&every_second("tick", "allow")).await;
    until("four slots", async || slots(&fleet).await.len() >= 4).await;
    let runs = fleet.journal_subjects().await.iter().filter(|subject| subject.ends_with(".admission")).count();
    let times: Vec<u64> = slots(&fleet).await.iter().map(|slot| slot["at_ms"].as_u64().unwrap()).collect();
    assert!((3..=times.len()).contains(&runs), "{runs} runs for {times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] == 1000), "{times:?}");
    expect(&fleet.events("OS_OUTCOMES").await.next_of_workflow().await, json!({"data.result.from": "tick"}));
}

#[tokio::test]
async fn a_slot_skips_or_waits_while_the_last_run_is_open() {
    let fleet = Fleet::with(&["gateway", "gateway", "worker"]).await;
    fleet.deploy(&every_second("wait", "wait")).await;
    let waiting = fleet.provider.next().await;
    fleet.deploy(&every_second("skip", "skip")).await;
    let _skipping = fleet.provider.next().await;
    until("two skipped slots", async || {
        slots(&fleet).await.iter().filter(|it| it["at_ms"] != it["started_ms"]).count() >= 2
    })
    .await;
    assert_eq!(fleet.provider.requests().len(), 2);
    waiting.say(json!({}));
    assert_eq!(fleet.provider.next().await.request.input(), json!({"from": "wait"}));
}

#[tokio::test]
async fn a_file_is_a_batch_with_an_export_and_a_completion_event() {
    let fleet = Fleet::with(&["all"]).await;
    fleet
        .provider
        .rule(|it| Some(if it.input()["n"] == 2 { Reply::error(400) } else { Reply::text(json!({"note": "=1+1"})) }));
    fleet.deploy(&merged(chain("rows", &["a"]), json!({"input_contract": {"n": "integer"}}))).await;
    fleet.write("bad.csv", "n\n1\ntwo\n").quorate("trigger rows --input bad.csv").await.exits(2).says("row 3");
    fleet.write("rows.csv", "n\n1\n2\n3\n");
    for _ in 0..2 {
        fleet
            .quorate("trigger rows --input rows.csv --key june --export out.csv")
            .await
            .exits(1)
            .says("1 failure, 2 success");
    }
    assert_eq!(fleet.provider.requests().len(), 3);
    fleet.quorate("trigger rows --input rows.csv --export ./rows.csv").await.exits(2).says("replace the input");
    let export = std::fs::read_to_string(fleet.path("out.csv")).unwrap();
    let rows: Vec<&str> = export.lines().map(|line| line.split_once(',').unwrap().1).collect();
    assert_eq!(
        [rows[0], rows[1], rows[3]],
        ["status,error,input.n,result.note", "success,,1,'=1+1", "success,,3,'=1+1"]
    );
    let expected = json!({"type": "os.batch.completed", "data.name": "june", "data.total": 3, "data.counts": {"failure": 1, "success": 2}});
    expect(&fleet.events("OS_EVENTS").await.next().await, expected);

    fleet
        .write("rows.csv", "n\n0\n1\n2\n3\n3\n")
        .quorate("trigger rows --input rows.csv --key june --wait")
        .await
        .says("3 of the records");
    assert_eq!(fleet.provider.requests().len(), 5);
}

#[tokio::test]
async fn triggers_that_came_on_a_former_subject_still_make_their_runs() {
    let mut fleet = Fleet::new().await;
    let listening =
        |subject: &str| merged(chain("w", &["a"]), json!({"trigger_type": "event", "trigger_source": subject}));
    fleet.deploy(&listening("shop.old")).await;
    // More than one pull holds.
    for _ in 0..20 {
        fleet.publish("shop.old", &[], format!("{{}}{}", " ".repeat(1_000_000))).await;
    }
    fleet.deploy(&listening("shop.new")).await;
    fleet.add(&["gateway"]).await;
    until("every run", async || fleet.stream("OS_FIRST_STEPS").await.messages == 20).await;
}
