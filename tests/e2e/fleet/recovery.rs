//! Processes that die, and servers that lose data or restart.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_thousand_votes_survive_a_killed_worker_a_killed_coordinator_and_a_flushed_redis() {
    const RUNS: usize = 1000;
    let mut fleet = Fleet::new().await;
    // The third voter is slow and tips every vote, so that barriers stand half full.
    let stubs = json!({"a": says(json!({"vote": "yes"})), "b": says(json!({"vote": "no"})), "c": {"delay_ms": 100, "output_from": {"vote": "previous.vote"}}});
    fleet.write("stubs.json", stubs);
    let mut contract = vote("vote", &["a", "b", "c"], 2);
    contract["execution_pattern"]["proceed_on"] = "any".into();
    fleet.deploy(&contract).await;
    fleet.add(&["gateway", "ledger"]).await;
    let wanted = |n: usize| if n.is_multiple_of(3) { "no" } else { "yes" };
    for n in 0..RUNS {
        fleet.publish("os.trigger.vote", &[], json!({"vote": wanted(n), "correlation_id": n.to_string()})).await;
    }
    let worker = "worker --stubs stubs.json --concurrency 32";
    fleet.add(&["coordinator", worker]).await;
    let doomed = [fleet.serve("coordinator").await, fleet.serve(worker).await];

    let mut events = fleet.events("OS_OUTCOMES").await;
    let mut ended = HashSet::new();
    while ended.len() < RUNS {
        ended.insert(events.next_of_workflow().await["correlationid"].take());
        if ended.len() == RUNS / 4 {
            doomed.iter().for_each(|process| process.signal(Signal::KILL));
            assert!(!fleet.ask_redis::<Vec<String>>("KEYS *:tally:*").await.is_empty());
            fleet.ask_redis::<()>("FLUSHALL").await;
        }
    }
    fleet.idle().await;
    let outcomes = fleet.workflow_outcomes().await;
    assert_eq!(outcomes.len(), RUNS);
    for outcome in outcomes {
        let n = outcome["correlation_id"].as_str().unwrap().parse().unwrap();
        expect(
            &outcome,
            json!({"status": "success", "result.decision": wanted(n), "execution_context.quorum_achieved": "2-of-3"}),
        );
    }
    assert!(fleet.letters().await.is_empty());
    until("Redis to hold no barrier", async || fleet.ask_redis::<Vec<String>>("KEYS *:barrier:*").await.is_empty())
        .await;
}

#[tokio::test]
async fn a_paused_worker_wakes_to_find_its_step_done_and_changes_nothing() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.deploy(&chain("w", &["a", "b"])).await;
    let mut sleeper = fleet.serve("worker --concurrency 1").await;
    let run = fleet.trigger("w", json!({})).await;
    let stale = fleet.provider.next().await;
    sleeper.freeze().await;
    fleet.provider.rule(|request| Some(Reply::text(json!([request.role(), request.input()]))));
    fleet.add(&["worker"]).await;
    expect(&fleet.outcome(&run).await, json!({"result": ["b", ["a", {}]]}));
    stale.say(json!("stale"));
    sleeper.signal(Signal::CONT);
    assert_eq!(sleeper.end_with(Signal::TERM).await, Some(0));
    fleet.idle().await;
    assert_eq!(
        (fleet.provider.roles(), fleet.workflow_outcomes().await.len()),
        (["a", "a", "b"].map(String::from).to_vec(), 1)
    );
}

#[tokio::test]
async fn a_run_goes_on_through_a_restart_of_the_broker_and_of_redis() {
    let mut fleet = Fleet::with(&["all"]).await;
    fleet.deploy(&vote("vote", &["a", "b"], 2)).await;
    let run = fleet.trigger("vote", json!({})).await;
    let first = fleet.provider.next().await;
    let second = fleet.provider.next().await;
    fleet.provider.script([Reply::text(json!({"vote": "approve"}))]);
    first.say(json!({"vote": "approve"}));
    until("a vote to be counted", async || !fleet.ask_redis::<Vec<String>>("KEYS *:tally:*").await.is_empty()).await;
    tokio::join!(fleet.nats.restart(), fleet.redis.restart());
    second.say(json!({"vote": "approve"}));
    expect(&fleet.outcome(&run).await, json!({"result.decision": "approve"}));
    fleet.publish("os.trigger.vote", &[], "{}").await;
    until("a second outcome", async || fleet.workflow_outcomes().await.len() == 2).await;
}

#[tokio::test]
async fn the_sweep_times_out_a_step_that_no_worker_takes() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.add(&["ledger"]).await;
    let mut contract = chain("w", &["a"]);
    contract["execution_pattern"]["steps"][0]["timeout_ms"] = 50.into();
    fleet.deploy(&contract).await;
    expect(
        &fleet.quorate("trigger w --wait --json").await.exits(1).value(),
        json!({"status": "timeout", "errors.0.step_id": "a"}),
    );
    fleet.add(&["worker"]).await;
    fleet.idle().await;
    assert_eq!((fleet.provider.requests().len(), fleet.letters().await.len()), (0, 1));
}

#[tokio::test]
async fn the_sweep_restores_a_barrier_and_sends_lost_messages_again() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.deploy(&vote("vote", &["a", "b"], 2)).await;
    let run = fleet.trigger("vote", json!({})).await;
    fleet.runtime.bus.broker.purge("os.step.ready.vote.first").await.unwrap();
    fleet.add(&["ledger", "worker", "coordinator"]).await;
    let first = fleet.provider.next().await;
    let second = fleet.provider.next().await;
    first.say(json!({"vote": "approve"}));
    for _ in 0..2 {
        until("the vote to be in Redis", async || !fleet.ask_redis::<Vec<String>>("KEYS *:tally:*").await.is_empty())
            .await;
        fleet.ask_redis::<()>("FLUSHALL").await;
    }
    second.say(json!({"vote": "approve"}));
    expect(&fleet.outcome(&run).await, json!({"result.decision": "approve"}));
    assert_eq!(fleet.provider.requests().len(), 2);
}

#[tokio::test]
async fn a_key_makes_a_new_run_after_the_broker_has_lost_its_first() {
    let mut fleet = Fleet::new().await;
    fleet.place.set("QUORATE_JOURNAL_RETENTION", "0s");
    fleet.add(&["ledger"]).await;
    fleet.deploy(&merged(chain("w", &["a"]), json!({"idempotency_strategy": {"key": "input.n"}}))).await;
    let run = fleet.trigger("w", json!({"n": 1})).await;
    let is_listed = async |fleet: &Fleet, status: &str| {
        fleet.quorate(&format!("runs list --status {status}")).await.out.contains(&run)
    };
    assert!(is_listed(&fleet, "open").await);
    for stream in ["OS_JOURNAL_0", "OS_JOURNAL_1", "OS_JOURNAL_2", "OS_JOURNAL_3", "OS_FIRST_STEPS"] {
        async_nats::jetstream::new(fleet.client.clone()).delete_stream(stream).await.unwrap();
    }
    until("the run to be lost", async || is_listed(&fleet, "lost").await).await;
    assert_eq!(fleet.trigger("w", json!({"n": 1})).await, run);
    until("the run to be open", async || is_listed(&fleet, "open").await).await;
    fleet.provider.script([Reply::text(1)]);
    fleet.add(&["worker"]).await;
    expect(&fleet.outcome(&run).await, json!({"result": 1}));
}

#[tokio::test]
async fn a_cluster_with_three_replicas_loses_no_delivery() {
    let mut place = Place::new();
    let (nodes, redis) = tokio::join!(Server::nats_cluster(), Server::redis(free_port(), &[]));
    place.set("QUORATE_NATS_URL", nodes.iter().map(|node| node.url("nats")).collect::<Vec<_>>().join(","));
    place.set("QUORATE_REDIS_URL", redis.url("redis"));
    place.set("QUORATE_REPLICAS", 3);
    // So long that a delivery which went astray would not come again.
    place.set("QUORATE_LEASE", "1h");
    place
        .write("vote.yaml", vote("vote", &["a", "b"], 2))
        .write("stubs.json", json!({"*": says(json!({"vote": "approve"}))}));
    let service = Process::start(&mut place.command("serve all --stubs stubs.json"));
    service.logs("serving").await;
    place.quorate("deploy --draft vote.yaml").await.exits(0);
    place.write("many.jsonl", numbered(100)).quorate("trigger vote --input many.jsonl --wait").await.exits(0);
}

#[tokio::test]
async fn an_answer_that_lost_to_another_workers_reaches_neither_memory_nor_the_cache() {
    let memory = json!({"agent_roles": {"a": {"instructions": "a", "memory": {"namespace": "'all'", "window": 5}}}});
    let remembering = merged(chain("w", &["a"]), memory);
    let cached = draft("w", pattern("sequential", json!([agent_with("a", json!({"cache_ms": 600_000}))])));
    for contract in [remembering, cached] {
        let mut fleet = Fleet::new().await;
        fleet.shorten_lease();
        fleet.deploy(&contract).await;
        let mut paused = fleet.serve("worker").await;
        let run = fleet.trigger("w", json!({})).await;
        let losing = fleet.provider.next().await;
        paused.freeze().await;
        fleet.add(&["worker"]).await;
        fleet.provider.next().await.say(json!("winner"));
        fleet.outcome(&run).await;
        losing.say(json!("loser"));
        paused.signal(Signal::CONT);
        paused.end_with(Signal::TERM).await;

        fleet.provider.rule(|request| Some(Reply::text(&request.body["messages"])));
        let later = fleet.outcome(&fleet.trigger("w", json!({})).await).await["result"].to_string();
        assert!(later.contains("winner") && !later.contains("loser"), "{later}");
    }
}
