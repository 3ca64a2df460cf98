//! Every option of the nine patterns, and the policies around them.

use serde_json::{Value, json};

use crate::support::*;

/// Runs the pattern on the input `{"n": 1}`, and checks its envelope.
async fn check(pattern: Value, stubs: Value, wanted: Value) {
    check_contract(draft("w", pattern), stubs, wanted).await
}

async fn check_contract(contract: Value, stubs: Value, wanted: Value) {
    expect(&Place::new().run(contract, json!({"n": 1}), stubs).await, wanted);
}

fn echo() -> Value {
    json!({"output_from": "previous"})
}

fn flaky(times: u32, then: Value) -> Value {
    json!({"fail_times": times, "then_output": then})
}

fn with(base: &Value, more: Value) -> Value {
    merged(base.clone(), more)
}

#[tokio::test]
async fn sequential() {
    let steps = json!([
        merged(
            agent("last"),
            json!({"depends_on": ["skipped"], "with": {"first": "first.n", "skipped": "skipped", "input": "input.n"}})
        ),
        merged(agent("first"), json!({"depends_on": []})),
        merged(agent("skipped"), json!({"when": "first.n > 5"})),
    ]);
    let stubs = json!({"first": says(json!({"n": 2})), "skipped": broken(), "last": echo()});
    check(
        json!({"primary": "sequential", "steps": steps}),
        stubs,
        json!({"result": {"first": 2, "skipped": null, "input": 1}, "stubbed": true}),
    )
    .await;
}

#[tokio::test]
async fn timeouts_cover_a_step_its_retries_or_a_whole_pattern() {
    let timed = json!({"primary": "sequential", "steps": [merged(agent("a"), json!({"timeout_ms": 30}))]});
    check(timed.clone(), json!({"a": never()}), json!({"status": "timeout", "errors.0.step_id": "a"})).await;
    let slow_retries = json!({"retry_policy": {"backoff": {"base_ms": 3_600_000}}});
    check_contract(
        merged(draft("w", timed), slow_retries),
        json!({"a": flaky(1, json!(1))}),
        json!({"status": "timeout"}),
    )
    .await;
    let whole = json!({"primary": "pipeline", "timeout_ms": 30, "steps": [agent("a"), agent("b")]});
    check(whole, json!({"a": echo(), "b": never()}), json!({"status": "timeout"})).await;
    let mut budgeted = chain("w", &["a"]);
    budgeted["agent_roles"]["a"]["latency_budget_ms"] = 5.into();
    check_contract(
        budgeted,
        json!({"a": never()}),
        json!({"status": "failure", "errors.0.code": "LATENCY_BUDGET_EXCEEDED"}),
    )
    .await;
}

#[tokio::test]
async fn retries_follow_the_error_policy() {
    let policy = |policy: Value| merged(chain("w", &["a"]), json!({"error_policy": policy}));
    check_contract(policy(json!({})), json!({"a": flaky(2, json!(7))}), json!({"result": 7})).await;
    check_contract(
        policy(json!({})),
        json!({"a": flaky(3, json!(7))}),
        json!({"errors.0.message": "attempt 3 fails, as stubbed"}),
    )
    .await;
    let fatal = json!({"errors.0.message": "attempt 1 fails, as stubbed", "errors.0.recoverable": false});
    check_contract(policy(json!({"fatal": ["STUB_FAILURE"]})), json!({"a": flaky(1, json!(7))}), fatal).await;
    check_contract(
        policy(json!({"recoverable": ["BOOM"]})),
        json!({"a": broken()}),
        json!({"errors.0.recoverable": true}),
    )
    .await;
    let escalated =
        json!({"status": "escalated", "escalation": {"reason": "BOOM", "target": "on-call", "hitl_request_id": null}});
    check_contract(
        policy(json!({"on_failure": "escalate", "escalate_to": "on-call"})),
        json!({"a": broken()}),
        escalated,
    )
    .await;
}

#[tokio::test]
async fn the_output_contract_judges_the_result() {
    for (contract, wanted) in [
        (json!({"result_schema": {"n": "integer"}}), json!({"status": "success"})),
        (json!({"result_schema": {"n": "string"}}), json!({"status": "failure", "errors.0.code": "RESULT_INVALID"})),
        (json!({"outcome_status_on_success": "partial"}), json!({"status": "partial", "result.n": 1})),
        (json!({"partial_failure_conditions": ["result.n == input.n"]}), json!({"status": "partial"})),
        (json!({"partial_failure_conditions": ["result.n > 1"]}), json!({"status": "success"})),
    ] {
        check_contract(merged(chain("w", &["a"]), json!({"output_contract": contract})), json!({"a": echo()}), wanted)
            .await;
    }
}

#[tokio::test]
async fn parallel() {
    let all = json!({"primary": "parallel", "tasks": [agent("a"), agent("b")]});
    let partial = json!({"status": "partial", "result": {"a": {"n": 1}, "b": null}, "execution_context.partial_failure_count": 1});
    check(all.clone(), json!({"a": echo(), "b": broken()}), partial.clone()).await;
    check(with(&all, json!({"timeout_ms": 2000})), json!({"a": echo(), "b": never()}), partial).await;
    check(all.clone(), json!({"*": broken()}), json!({"status": "failure"})).await;
    check(with(&all, json!({"timeout_ms": 30})), json!({"*": never()}), json!({"status": "timeout"})).await;

    let first_success = with(&all, json!({"wait_for": "first-success"}));
    check(first_success.clone(), json!({"a": never(), "b": echo()}), json!({"status": "success", "result": {"n": 1}}))
        .await;
    check(
        first_success.clone(),
        json!({"a": broken(), "b": flaky(2, json!(7))}),
        json!({"status": "success", "result": 7}),
    )
    .await;
    check(first_success, json!({"*": broken()}), json!({"status": "failure"})).await;
    check(
        with(&all, json!({"wait_for": "first-completion"})),
        json!({"a": broken(), "b": never()}),
        json!({"errors.0.code": "BOOM"}),
    )
    .await;
}

#[tokio::test]
async fn fan_out_fan_in() {
    let fan = |on_failure: &str, fan_in: Value| {
        let fan_out = json!({"tasks": [agent("a"), agent("b")], "on_partial_failure": on_failure});
        json!({"primary": "fan-out-fan-in", "fan_out": fan_out, "fan_in": fan_in})
    };
    let merge = json!({"aggregation": "merge-all", "aggregator_agent_role": "sum"});
    let numbers = json!({"a": says(json!(2)), "b": says(json!(3))});
    let wanted =
        json!({"status": "partial", "result": {"a": 2, "b": null}, "execution_context.parallel_task_count": 2});
    check(fan("proceed-with-available", merge.clone()), with(&numbers, json!({"b": broken(), "sum": echo()})), wanted)
        .await;
    check(fan("abort", merge), json!({"a": broken(), "*": never()}), json!({"status": "failure"})).await;
    check(
        fan("abort", json!({"aggregation": "first-wins"})),
        with(&numbers, json!({"a": never()})),
        json!({"result": 3}),
    )
    .await;
    let reducer = json!({"aggregation": "custom-reducer-ref", "reducer": {"total": "previous.a + previous.b"}});
    check(fan("abort", reducer), numbers, json!({"result": {"total": 5}})).await;
}

#[tokio::test]
async fn conditional() {
    let routed = |source: &str, last: Value| {
        let branches = json!([{"condition": 1, "next_step": "a"}, {"condition": last, "next_step": "b"}]);
        let pattern = json!({"primary": "conditional", "condition_source": source, "branches": branches});
        merged(draft("w", pattern), json!({"agent_roles": ["a", "b", "guard"]}))
    };
    let stubs = json!({"a": says(json!("a")), "b": echo(), "*": says(json!({"decision": "odd"}))});
    check_contract(
        routed("input.n", json!("default")),
        stubs.clone(),
        json!({"result": "a", "execution_context.branches_taken": ["1"]}),
    )
    .await;
    check_contract(routed("guard", json!("default")), stubs.clone(), json!({"result": {"n": 1}})).await;
    check_contract(
        routed("guard-output", json!("even")),
        stubs,
        json!({"status": "failure", "errors.0.code": "NO_BRANCH_MATCHED"}),
    )
    .await;
}

#[tokio::test]
async fn iterative() {
    let counting = json!({"primary": "iterative", "loop_agent_role": "a", "max_iterations": 3, "convergence_condition": "output.n >= 4"});
    let stubs = json!({"a": {"output_from": {"n": "previous.n + 1"}}});
    check(
        counting.clone(),
        stubs.clone(),
        json!({"status": "success", "result.n": 4, "execution_context.iterations_used": 3}),
    )
    .await;
    for (on_limit, status) in [("accept-last", "partial"), ("abort", "failure"), ("escalate", "escalated")] {
        let short = with(&counting, json!({"max_iterations": 2, "on_max_iterations_exceeded": on_limit}));
        check(short, stubs.clone(), json!({"status": status, "errors.0.code": "MAX_ITERATIONS_EXCEEDED"})).await;
    }
    let polling = with(
        &counting,
        json!({"loop_agent_role": null, "steps": [agent("a")], "interval_ms": 3_600_000, "timeout_ms": 50}),
    );
    check(polling, stubs, json!({"status": "timeout"})).await;
}

#[tokio::test]
async fn reflect_and_revise() {
    let pattern = json!({
        "primary": "reflect-and-revise", "producer_agent_role": "writer", "critic_agent_role": "critic", "max_iterations": 2,
        "quality_threshold": {"metric": "score", "minimum": 0.8}, "critique_output_field": "notes",
    });
    let writer = json!([says(json!("first")), echo()]);
    let stubs = |last: f64| json!({"writer": writer, "critic": ([0.1, last].map(|it| says(json!({"score": it, "notes": "more"}))))});
    let brief = json!({"input": {"n": 1}, "candidate": "first", "notes": "more", "revision_round": 1});
    check(pattern.clone(), stubs(0.8), json!({"status": "success", "result": brief})).await;
    for (on_limit, status) in [("accept-last", "partial"), ("abort", "failure"), ("escalate", "escalated")] {
        let wanted = json!({"status": status, "errors.0.code": "QUALITY_THRESHOLD_NOT_MET"});
        check(with(&pattern, json!({"on_threshold_not_met": on_limit})), stubs(0.79), wanted).await;
    }
}

/// Each voter is its vote, with `-` for one that never answers, and what else it declares.
async fn check_vote(voters: &[(&str, Value)], required: f64, options: Value, wanted: Value) {
    let role = |index: usize| format!("v{index}");
    let declared: Value =
        voters.iter().enumerate().map(|(index, (_, more))| with(more, json!({"agent_role": role(index)}))).collect();
    let stub = |vote: &str| if vote == "-" { never() } else { says(json!({"vote": vote})) };
    let stubs = voters.iter().enumerate().map(|(index, (vote, _))| (role(index), stub(vote))).collect();
    check(
        merged(json!({"primary": "consensus", "voters": declared, "quorum": {"required": required}}), options),
        stubs,
        wanted,
    )
    .await;
}

fn plain(votes: &str) -> Vec<(&str, Value)> {
    votes.split(' ').map(|vote| (vote, json!({}))).collect()
}

#[tokio::test]
async fn consensus_counts_by_its_voting_function() {
    let missed = json!({"status": "failure", "errors.0.code": "QUORUM_NOT_ACHIEVED"});
    let none = json!({});
    check_vote(
        &plain("approve - Approve"),
        2.0,
        none.clone(),
        json!({"result.votes": {"v0": "approve", "v1": null, "v2": "approve"}}),
    )
    .await;
    check_vote(&plain("reject reject -"), 2.0, none.clone(), missed.clone()).await;
    check_vote(&plain("approve abstain abstain"), 2.0, none.clone(), missed.clone()).await;
    check_vote(&plain("approve - -"), 2.0, json!({"timeout_ms": 50}), missed.clone()).await;
    check_vote(
        &plain("reject reject -"),
        2.0,
        json!({"proceed_on": "any"}),
        json!({"status": "success", "result.decision": "reject"}),
    )
    .await;
    check_vote(
        &[("approve", json!({"count": 3})), ("-", none)],
        3.0,
        json!({}),
        json!({"execution_context.quorum_achieved": "3-of-4"}),
    )
    .await;

    let unanimous = json!({"voting_function": "unanimous"});
    check_vote(&plain("approve approve"), 2.0, unanimous.clone(), json!({"status": "success"})).await;
    check_vote(&plain("approve abstain -"), 3.0, unanimous, missed.clone()).await;
    let weighted = |first| [(first, json!({"weight": 2.5})), ("approve", json!({})), ("approve", json!({}))];
    check_vote(
        &weighted("approve"),
        2.5,
        json!({"voting_function": "weighted"}),
        json!({"result.decision": "approve"}),
    )
    .await;
    check_vote(&weighted("reject"), 2.5, json!({"voting_function": "weighted"}), missed).await;
}

#[tokio::test]
async fn consensus_resolves_conflicts_and_missed_quorums() {
    let resolved = |how: &str| json!({"proceed_on": "any", "conflict_resolution": how});
    check_vote(&plain("x x X y y"), 2.0, resolved("majority"), json!({"result.decision": "x"})).await;
    check_vote(&plain("x x y y"), 2.0, resolved("majority"), json!({"status": "failure"})).await;
    check_vote(
        &plain("x x x y y"),
        2.0,
        resolved("escalate"),
        json!({"status": "escalated", "errors.0.code": "VOTE_CONFLICT"}),
    )
    .await;
    let silos = [("x", json!({"count": 3, "silo": "sales"})), ("y", json!({})), ("y", json!({}))];
    check_vote(&silos, 2.0, resolved("silo-enforcement"), json!({"result.decision": "y"})).await;

    let plurality = json!({"on_quorum_failure": "accept-plurality"});
    check_vote(
        &plain("approve approve reject"),
        3.0,
        plurality.clone(),
        json!({"status": "partial", "result.decision": "approve"}),
    )
    .await;
    check_vote(&plain("approve reject abstain"), 3.0, plurality, json!({"status": "failure"})).await;
    check_vote(&plain("approve reject"), 2.0, json!({"on_quorum_failure": "escalate"}), json!({"status": "escalated"}))
        .await;
}

#[tokio::test]
async fn hierarchical() {
    let place = Place::new();
    for id in ["a", "b", "aside"] {
        place.write(&format!("{id}.yaml"), chain(id, &[&format!("{id}-role")]));
    }
    let children = json!([
        {"workflow_id": "b", "phase": "post-execution", "with": {"from": "a"}},
        {"workflow_id": "a", "version": "stable", "timeout_ms": 2000},
        {"workflow_id": "aside", "wait_for": "none"},
    ]);
    let run = async |stubs: Value| {
        place.run(parent("w", children.clone()), json!({"n": 1}), merged(json!({"*": echo()}), stubs)).await
    };
    expect(
        &run(json!({"aside-role": broken()})).await,
        json!({"status": "success", "result": {"b": {"from": {"n": 1}}, "a": {"n": 1}}}),
    );
    expect(&run(json!({"a-role": broken()})).await, json!({"status": "failure", "errors.1.code": "BOOM"}));
    expect(
        &run(json!({"a-role": never()})).await,
        json!({"status": "timeout", "execution_context.sub_workflow_outcomes.0.status": "cancelled"}),
    );

    place.write("stubs.json", json!({"*": echo(), "aside-role": merged(broken(), json!({"delay_ms": 300}))}));
    place
        .quorate("run workflow.yaml --stubs stubs.json")
        .await
        .exits(0)
        .says("aside, which was not awaited, ended as `failure`");
}

#[tokio::test]
async fn patterns_nest_and_a_partial_result_stops_short_of_a_write() {
    let nested = |id: &str, pattern: Value| json!({"step_id": id, "execution_pattern": pattern});
    let vote = json!({"primary": "consensus", "voters": [{"agent_role": "voter", "count": 2}], "quorum": {"required": 2}, "proceed_on": "any"});
    let body = json!({"primary": "parallel", "tasks": [nested("poll", vote), agent("extra")]});
    let rounds = json!({"primary": "iterative", "steps": [nested("round", body)], "max_iterations": 5, "convergence_condition": "poll.decision == 'go'"});
    let stubs = json!({"voter": (["wait", "go"].map(|it| says(json!({"vote": it})))), "extra": [echo(), broken()]});
    for (accepts, wanted) in [
        (
            true,
            json!({"status": "partial", "result.poll.decision": "go", "result.extra": null, "execution_context.iterations_used": 2}),
        ),
        (false, json!({"status": "failure", "errors.0.code": "PARTIAL_BEFORE_WRITE"})),
    ] {
        let write = json!({"step_type": "deterministic", "transform": "publish-event", "settings": {"subject": "a.b"}, "accept_partial": accepts});
        let contract = draft("w", json!({"primary": "sequential", "steps": [nested("rounds", rounds.clone()), write]}));
        check_contract(merged(contract, json!({"side_effects": ["a.b"]})), stubs.clone(), wanted).await;
    }
}

#[tokio::test]
async fn a_later_prompt_reads_a_failed_task_as_null() {
    let both = json!({"execution_pattern": {"primary": "parallel", "tasks": [agent("a"), agent("b")]}});
    let pattern = json!({"primary": "sequential", "steps": [both, merged(agent("c"), json!({"prompt": "{{ b }}"}))]});
    let stubs = json!({"a": echo(), "b": broken(), "c": {"output_from": ["previous.b", 2]}});
    check(pattern, stubs, json!({"status": "partial", "result": [null, 2]})).await;
}
