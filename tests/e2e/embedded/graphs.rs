//! Free-form graphs, anchors, and the warnings of needless waits.

use serde_json::{Value, json};

use crate::support::*;

fn after(role: &str, depends_on: &[&str], keys: Value) -> Value {
    agent_with(role, merged(json!({"depends_on": depends_on}), keys))
}

/// `a` and `b` lead to `z`.
fn vee(a: Value, z: Value) -> Value {
    draft("w", pattern("graph", json!([after("z", &["a", "b"], z), agent_with("a", a), agent("b")])))
}

async fn run(contract: Value, a: Value) -> Value {
    let mut stubs = json!({"a": a, "*": computes("previous")});
    if contract["agent_roles"].get("b").is_some() {
        stubs["b"] = says(json!(2));
    }
    Place::new().run(contract, json!({"go": false}), stubs).await
}

#[tokio::test]
async fn a_step_starts_when_its_own_predecessors_are_done() {
    let steps = json!([
        agent("slow"),
        agent("a"),
        after("b", &["a"], json!({})),
        after("z", &["slow", "b"], json!({"with": "[a, previous]"}))
    ]);
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.rule(|request| ["a", "z"].contains(&request.role()).then(|| Reply::text(request.input())));
    let answering = async {
        // `slow` is not answered until `b` has been asked.
        for call in [provider.next().await, provider.next().await] {
            let role = call.request.role().into();
            call.say(role);
        }
    };
    let (envelope, ()) =
        tokio::join!(place.run(draft("w", pattern("graph", steps)), json!({"n": 1}), json!({})), answering);
    expect(&envelope, json!({"result": [{"n": 1}, {"slow": "slow", "b": "b"}]}));
}

#[tokio::test]
async fn joins_differ_in_what_they_get_over() {
    let joined = async |join: Value, a: Value| run(vee(json!({}), json!({"join": join})), a).await;
    expect(&joined(json!("all"), broken()).await, json!({"status": "failure", "errors.0.code": "BOOM"}));
    expect(&joined(json!("available"), broken()).await, json!({"status": "partial", "result": {"a": null, "b": 2}}));
    expect(&joined(json!("any"), broken()).await, json!({"status": "success", "result": 2}));
    expect(&joined(json!("any"), never()).await, json!({"status": "success", "result": 2}));
    expect(&joined(json!({"quorum": 2}), says(json!(1))).await, json!({"result": {"a": 1, "b": 2}}));
    expect(&joined(json!({"quorum": 2}), broken()).await, json!({"status": "failure"}));
    assert_eq!(errors_in(vee(json!({}), json!({"join": {"quorum": 3}}))), ["UNREACHABLE_QUORUM"]);
    assert_eq!(errors_in(vee(json!({"depends_on": ["z"]}), json!({}))), ["CYCLE"]);
}

#[tokio::test]
async fn a_skip_travels_along_the_edges_unless_it_was_not_expected() {
    let skipped = async |z: Value| run(vee(json!({"when": "input.go"}), z), broken()).await;
    expect(&skipped(json!({})).await, json!({"status": "success", "result": null}));
    expect(
        &skipped(json!({"join": "available", "expected_predecessors": 1})).await,
        json!({"status": "success", "result.b": 2}),
    );
    expect(&skipped(json!({"expected_predecessors": 2})).await, json!({"errors.0.code": "UNEXPECTED_PREDECESSORS"}));
    assert_eq!(errors_in(vee(json!({}), json!({"expected_predecessors": 3}))), ["INVALID_VALUE"]);
}

#[tokio::test]
async fn an_edge_is_checked_before_the_run_and_in_it() {
    let contract = |a: Value| {
        draft(
            "w",
            pattern(
                "graph",
                json!([agent_with("a", a), after("z", &["a"], json!({"input_schema": {"n": "integer"}}))]),
            ),
        )
    };
    assert_eq!(errors_in(contract(json!({"output_schema": {"m": "integer"}}))), ["UNKNOWN_FIELD"]);
    expect(&run(contract(json!({})), says(json!({"n": "1"}))).await, json!({"errors.0.code": "EDGE_INVALID"}));
    let sibling = draft("w", pattern("graph", json!([agent("a"), agent_with("b", json!({"with": "a"}))])));
    assert_eq!(errors_in(sibling), ["UNKNOWN_NAME"]);
}

#[test]
fn a_fake_edge_is_told_with_what_it_costs() {
    let own = json!({"prompt": "{{ input }}"});
    let reads_a = json!({"prompt": "{{ a }} {{ b }}"});
    let chain = |b: Value| {
        draft("w", pattern("sequential", json!([agent("a"), agent_with("b", b), agent_with("z", reads_a.clone())])))
    };
    assert_eq!(
        warnings_in(chain(own.clone()), "FAKE_EDGE"),
        ["`b` waits for `a`, whose output it never reads; without that the critical path would go from 3 steps to 2"]
    );
    assert_eq!(warnings_in(chain(json!({})), "FAKE_EDGE"), [""; 0]);
    assert_eq!(warnings_in(vee(json!({}), json!({"with": "a"})), "FAKE_EDGE").len(), 1);
    let pay = json!({"pay": {"http": {"url": "http://127.0.0.1:1/"}, "effect": "write"}});
    assert_eq!(warnings_in(with_tools(json!([calls("pay"), agent_with("b", own)]), pay), "FAKE_EDGE"), [""; 0]);
}

#[test]
fn a_barrier_is_needless_if_no_task_behind_it_needs_all() {
    let beside = |tasks: Value| json!({"execution_pattern": {"primary": "parallel", "tasks": tasks}});
    let two = |x: &str, y: &str, with: &str| json!({"execution_pattern": pattern("sequential", json!([agent_with(x, json!({"with": with})), agent(y)]))});
    let contract = |reads: &str| {
        let second = beside(json!([agent_with("c", json!({"with": reads})), two("d", "d2", "b")]));
        draft("w", pattern("sequential", json!([beside(json!([two("a", "a2", "input"), agent("b")])), second])))
    };
    assert!(warnings_in(contract("a2"), "NEEDLESS_BARRIER")[0].ends_with("from 4 steps to 3"));
    assert_eq!(warnings_in(contract("[a2, b]"), "NEEDLESS_BARRIER"), [""; 0]);
}

#[test]
fn an_anchor_cannot_be_got_round() {
    let anchor = json!({"anchor": true});
    assert_eq!(errors_in(vee(anchor.clone(), json!({}))), [""; 0]);
    let goal = json!({"execution_pattern": {"primary": "plan", "planner_agent_role": "p", "roles": ["a"]}});
    for contract in [
        vee(anchor.clone(), json!({"join": "any"})),
        vee(json!({"anchor": true, "for_each": "input.list"}), json!({})),
        draft("w", json!({"primary": "parallel", "tasks": [agent_with("a", anchor.clone()), agent("b")]})),
        vee(json!({"when": "input.go"}), anchor.clone()),
        draft("w", pattern("sequential", json!([agent_with("a", json!({"anchor": true, "when": "input.go"}))]))),
        draft("w", pattern("sequential", json!([goal, agent_with("a", anchor)]))),
    ] {
        assert_eq!(errors_in(&contract), ["ANCHOR_BYPASSED"], "{contract}");
    }
}

#[tokio::test]
async fn an_ancestor_can_be_read_even_if_the_way_from_it_was_skipped() {
    let steps = json!([
        agent("a"),
        agent("b"),
        after("deep", &["a"], json!({"when": "input.go"})),
        after("deeper", &["deep"], json!({})),
        after("z", &["deeper", "b"], json!({"join": "available", "with": "[a, deep]"}))
    ]);
    expect(
        &run(draft("w", pattern("graph", steps)), says(json!(1))).await,
        json!({"status": "success", "result": [1, null]}),
    );
}

#[tokio::test]
async fn a_long_chain_that_loses_a_race_is_cancelled() {
    let link = |n: usize| after("c", &[&format!("s{}", n - 1)], json!({"step_id": format!("s{n}")}));
    let ends =
        [agent_with("a", json!({"step_id": "s0"})), agent("b"), after("z", &["s299", "b"], json!({"join": "any"}))];
    let contract = draft("w", pattern("graph", ends.into_iter().chain((1..300).map(link)).collect()));
    expect(&run(contract, never()).await, json!({"status": "success", "result": 2}));
}

#[tokio::test]
async fn a_skipped_pattern_leaves_nothing_of_an_earlier_round_and_takes_nothing_from_outside() {
    let once = json!({"when": "NOT exists(output)", "execution_pattern": pattern("sequential", json!([agent("a")]))});
    let steps = json!([once, agent_with("z", json!({"with": {"a": "a"}}))]);
    let keys = json!({"max_iterations": 2, "convergence_condition": "NOT exists(output.a)"});
    expect(
        &run(draft("w", merged(pattern("iterative", steps), keys)), says(json!(1))).await,
        json!({"result.a": null}),
    );

    let verify =
        json!({"when": "finding > 1", "execution_pattern": {"primary": "verify", "voters": [{"agent_role": "a"}]}});
    let steps =
        json!([{"execution_pattern": pattern("graph", json!([verify]))}, agent_with("z", json!({"with": "finding"}))]);
    let contract = draft("w", merged(pattern("map", steps), json!({"for_each": "[1, 2]", "as": "finding"})));
    expect(&run(contract, says(json!({"vote": "approve"}))).await, json!({"result": [1, 2]}));
}

#[test]
fn routes_that_meet_need_a_join() {
    let routes = |of_z: Value, b_follows: &str| {
        let steps = json!([
            agent_with("left", json!({"when": "input.go"})),
            agent_with("right", json!({"when": "NOT input.go"})),
            after("a", &["left"], json!({})),
            after("b", &[b_follows], json!({})),
            after("z", &["a", "b"], of_z)
        ]);
        errors_in(draft("w", pattern("graph", steps)))
    };
    assert_eq!(routes(json!({}), "right"), ["MISSING_KEY"]);
    assert_eq!(routes(json!({"join": "any"}), "right"), [""; 0]);
    assert_eq!(routes(json!({"join": "all"}), "right"), [""; 0]);
    assert_eq!(routes(json!({}), "left"), [""; 0]);
    let when = json!({"when": "input.go"});
    let steps = json!([agent_with("a", when.clone()), agent_with("b", when), after("z", &["a", "b"], json!({}))]);
    assert_eq!(errors_in(draft("w", pattern("graph", steps))), ["MISSING_KEY"]);
}
