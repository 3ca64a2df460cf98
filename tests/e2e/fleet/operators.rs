//! The graph operators on a fleet.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn one_item_ends_its_second_stage_while_another_is_in_its_first() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    let keys = json!({"streaming": true, "for_each": "input.list"});
    fleet.deploy(&draft("w", merged(pattern("pipeline", json!([agent("one"), agent("two")])), keys))).await;
    fleet
        .provider
        .rule(|request| (request.input() != "slow").then(|| Reply::text(json!([request.role(), request.input()]))));
    let mut events = fleet.events("OS_OUTCOMES").await;
    let run = fleet.trigger("w", json!({"list": ["slow", "quick"]})).await;
    let held = fleet.provider.next().await;
    while events.next().await["data"]["source"]["id"] != "two" {}
    held.say(json!("late"));
    expect(&fleet.outcome(&run).await, json!({"result": [["two", "late"], ["two", ["one", "quick"]]]}));
}

#[tokio::test]
async fn a_map_keeps_to_its_cap_outlives_the_loss_of_redis_and_stops_when_cancelled() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.add(&["worker", "worker", "coordinator", "ledger"]).await;
    fleet
        .deploy(&draft(
            "w",
            merged(pattern("map", json!([agent("a")])), json!({"for_each": "input.list", "max_concurrency": 2})),
        ))
        .await;
    let run = fleet.trigger("w", json!({"list": [1, 2, 3, 4, 5, 6]})).await;
    for asked in [2, 4, 6] {
        let calls = [fleet.provider.next().await, fleet.provider.next().await];
        assert_eq!(fleet.provider.requests().len(), asked);
        fleet.ask_redis::<()>("FLUSHALL").await;
        for call in calls {
            let item = call.request.input();
            call.say(item);
        }
    }
    expect(&fleet.outcome(&run).await, json!({"result": [1, 2, 3, 4, 5, 6]}));

    let run = fleet.trigger("w", json!({"list": [1, 2, 3, 4, 5, 6]})).await;
    let calls = [fleet.provider.next().await, fleet.provider.next().await];
    fleet.quorate(&format!("runs cancel {run}")).await.exits(0);
    futures::future::join_all(calls.map(|call| call.hung_up())).await;
    fleet.idle().await;
    assert_eq!(fleet.provider.requests().len(), 8);
}

#[tokio::test]
async fn children_share_their_parents_limit_and_workers_share_the_cache() {
    let fleet = Fleet::with(&["worker", "worker", "coordinator"]).await;
    for id in ["one", "two"] {
        fleet.deploy(&draft(id, pattern("sequential", json!([agent_with("a", json!({"cache_ms": 600_000}))])))).await;
    }
    let children = json!([{"workflow_id": "one"}, {"workflow_id": "two"}]);
    fleet.deploy(&merged(parent("w", children), json!({"max_concurrency": 1}))).await;
    let run = fleet.trigger("w", json!({})).await;
    let first = fleet.provider.next().await;
    // A run of its own is not held up, and by its end the second child has had its chance.
    fleet.deploy(&chain("other", &["b"])).await;
    fleet.provider.rule(|request| (request.role() == "b").then(|| Reply::text(0)));
    fleet.outcome(&fleet.trigger("other", json!({})).await).await;
    assert_eq!(fleet.provider.roles(), ["a", "b"]);
    first.say(json!(1));
    fleet.provider.next().await.say(json!(1));
    fleet.outcome(&run).await;
    expect(&fleet.outcome(&fleet.trigger("w", json!({})).await).await, json!({"result": {"one": 1, "two": 1}}));
    assert_eq!(fleet.provider.requests().len(), 3);
}

#[tokio::test]
async fn an_agents_calls_are_promoted_with_their_gates() {
    let fleet = Fleet::with(&["worker"]).await;
    let tools = json!({"find": fleet.provider.write_tool("find", true), "pay": fleet.provider.write_tool("pay", true)});
    let gate = json!([{"before": "a", "when": "input.order == 'stolen'", "decision": "block"}]);
    fleet
        .deploy(&merged(with_agent(tools, json!({"tools": ["find", "pay"]})), json!({"approval_requirements": gate})))
        .await;
    let found = Reply::of(200, json!({"account": "acc-7"}));
    let paid = Reply::of(200, json!("paid"));
    let pay = json!({"to": "acc-7", "note": "a + b"});
    fleet.provider.script([
        Reply::calling("find", json!({"id": "o-17"})),
        found,
        Reply::calling("pay", pay),
        paid,
        Reply::text(1),
    ]);
    let run = fleet.trigger("w", json!({"order": "o-17"})).await;
    fleet.outcome(&run).await;
    let promoted: Value = fleet.quorate(&format!("promote {run} --json")).await.exits(0).value();
    let stubs = json!({"find": {"output_from": {"account": "previous.id + '!'"}}, "pay": computes("previous")});
    fleet.provider.script([Reply::text("\"done\"")]);
    expect(&fleet.run(&promoted, json!({"order": "o-99"}), stubs.clone()).await, json!({"result": "done"}));
    let [asked] = &fleet.provider.bodies()[..] else { panic!("the agent answers in one call") };
    let prompt = asked["messages"][1]["content"].as_str().unwrap();
    assert!(
        prompt.starts_with(r#"{"order":"o-99"}"#) && prompt.ends_with(r#"{"to":"o-99!","note":"a + b"}"#),
        "{prompt}"
    );
    assert_eq!(asked["tools"], Value::Null);
    expect(&fleet.run(&promoted, json!({"order": "stolen"}), stubs).await, json!({"status": "blocked"}));

    fleet.provider.script([Reply::text(1)]);
    let run = fleet.trigger("w", json!({"order": "o-18"})).await;
    fleet.outcome(&run).await;
    fleet.quorate(&format!("promote {run}")).await.exits(2).says("NOTHING_TO_PROMOTE");
}
