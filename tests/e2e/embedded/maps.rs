//! Maps, streams, layered fan-in, verifiers and loops that run dry.

use serde_json::{Value, json};

use crate::support::*;

fn over_input(keys: Value) -> Value {
    draft("w", pattern("sequential", json!([agent_with("a", merged(json!({"for_each": "input.list"}), keys))])))
}

async fn run(contract: Value, list: Value, stubs: Value) -> Value {
    Place::new().run(contract, json!({"list": list}), stubs).await
}

#[tokio::test]
async fn a_map_keeps_its_order_and_a_failed_item_is_null() {
    let stubs = json!({"a": [{"delay_ms": 30, "output_from": "previous * 2"}, broken(), computes("previous * 2")]});
    let envelope = run(over_input(json!({"max_concurrency": 2})), json!([1, 2, 3, null, 5]), stubs.clone()).await;
    expect(
        &envelope,
        json!({"status": "partial", "result": [2, null, 6, null, 10], "errors.0.message": "item 2: broken on purpose",
        "execution_context.parallel_task_count": 5, "execution_context.partial_failure_count": 1}),
    );
    let aborted = run(over_input(json!({"on_partial_failure": "abort"})), json!([1, 2, 3]), stubs).await;
    expect(&aborted, json!({"status": "failure", "errors.0.code": "BOOM"}));
    expect(&run(over_input(json!({})), json!([1, 2]), json!({"a": broken()})).await, json!({"status": "failure"}));
}

#[tokio::test]
async fn a_slow_item_holds_up_none_of_the_others() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    let list: Vec<u32> = (0..9).collect();
    place.write("w.yaml", over_input(json!({"max_concurrency": 2}))).write("in.json", json!({"list": list}));
    model.rule(|request| (request.input() != 0).then(|| Reply::text(request.input())));
    let answering = async {
        let slow = model.next().await;
        until("every other item", async || model.requests().len() == list.len()).await;
        slow.say(json!(0));
    };
    let (ran, ()) = tokio::join!(place.quorate("run w.yaml --input in.json --json"), answering);
    expect(&ran.exits(0).value(), json!({"result": list}));
}

#[tokio::test]
async fn a_map_takes_an_empty_list_and_refuses_what_is_none_or_too_long() {
    let ends = async |list| run(over_input(json!({"max_items": 2})), list, json!({"a": broken()})).await;
    expect(&ends(json!([])).await, json!({"status": "success", "result": []}));
    expect(&ends(json!("ab")).await, json!({"errors.0.code": "NOT_A_LIST"}));
    expect(&ends(json!([1, 2, 3])).await, json!({"errors.0.code": "TOO_MANY_ITEMS"}));
}

#[tokio::test]
async fn nested_maps_read_their_own_item_and_the_outer_one() {
    let inner = agent_with("a", json!({"for_each": "row.cells", "with": "row.name + text(item) + text(row_index)"}));
    let contract = draft("w", merged(pattern("map", json!([inner])), json!({"for_each": "input.list", "as": "row"})));
    let rows = json!([{"name": "x", "cells": [7, 8]}, {"name": "y", "cells": []}, {"name": "z", "cells": [9]}]);
    expect(
        &run(contract, rows, json!({"a": computes("previous")})).await,
        json!({"result": [["x70", "x80"], [], ["z92"]]}),
    );
}

#[tokio::test]
async fn a_stream_gives_what_the_same_maps_give_with_a_barrier_between() {
    let steps = json!([
        agent_with("a", json!({"for_each": "input.list"})),
        agent_with("b", json!({"for_each": "a", "with": "item + item_index"}))
    ]);
    let stubs =
        json!({"a": [computes("previous * 10"), broken(), computes("previous * 10")], "b": computes("previous")});
    for streaming in [true, false] {
        let contract = draft("w", merged(pattern("pipeline", steps.clone()), json!({"streaming": streaming})));
        assert_eq!(warnings_in(&contract, "NEEDLESS_BARRIER").len(), usize::from(!streaming));
        expect(
            &run(contract, json!([1, 2, 3]), stubs.clone()).await,
            json!({"status": "partial", "result": [10, null, 32]}),
        );
    }
}

#[tokio::test]
async fn text_is_split_at_its_own_boundaries_and_reduced_in_layers() {
    let split = json!({"step_type": "deterministic", "transform": "split-text", "with": "input.list", "settings": {"size": 14}});
    let reduce = json!({"execution_pattern": merged(pattern("reduce", json!([agent("a")])), json!({"batch_size": 2}))});
    let contract = draft("w", pattern("sequential", json!([split, reduce])));
    let stubs = json!({"a": computes("'(' + join(previous, '|') + ')'")});
    let envelope = run(contract.clone(), json!("One is här. Two is too.\n\nThree ends."), stubs.clone()).await;
    expect(
        &envelope,
        json!({"result": "((One is här.|Two is too.)|(Three ends.))", "execution_context.iterations_used": 2}),
    );
    expect(&run(contract, json!(""), stubs).await, json!({"status": "success", "result": null}));
}

#[tokio::test]
async fn a_filter_drops_a_refuted_finding_and_keeps_one_whose_voters_failed() {
    let verify = json!({"primary": "verify", "voters": [{"agent_role": "two", "count": 2}, {"agent_role": "one"}]});
    let rejects = says(json!({"vote": "reject"}));
    for (keep, two, one, status, kept) in [
        ("item.verified", broken(), rejects.clone(), "partial", 1),
        ("item.verified == true", broken(), rejects.clone(), "partial", 1),
        ("coalesce(item.verified, false)", broken(), rejects.clone(), "partial", 0),
        ("item.verified", rejects.clone(), broken(), "success", 0),
    ] {
        let steps = json!([
            {"step_id": "checked", "for_each": "[1]", "execution_pattern": verify},
            {"step_id": "upheld", "step_type": "deterministic", "transform": "filter", "settings": {"keep": keep}},
        ]);
        let contract = draft("w", pattern("sequential", steps));
        let outcome = run(contract, json!(1), json!({"two": two, "one": one})).await;
        assert_eq!((&outcome["status"], outcome["result"].as_array().unwrap().len()), (&json!(status), kept), "{keep}");
    }
}

#[tokio::test]
async fn verifiers_see_only_the_finding_and_a_failed_one_is_no_rejection() {
    let voters = json!([{"agent_role": "a"}, {"agent_role": "b"}, {"agent_role": "c"}]);
    let contract = draft("w", json!({"primary": "verify", "voters": voters}));
    let votes = async |b: Value| {
        let stubs = json!({"a": says(json!({"vote": "approve"})), "b": b, "c": says(json!({"vote": "reject"}))});
        run(contract.clone(), json!(1), stubs).await
    };
    expect(
        &votes(says(json!({"vote": "approve"}))).await,
        json!({"status": "success", "result.verified": true, "result.finding.list": 1}),
    );
    expect(&votes(says(json!({"vote": "reject"}))).await, json!({"status": "success", "result.verified": false}));
    expect(&votes(broken()).await, json!({"status": "partial", "result.verified": null}));
    let with_role = |role| errors_in(merged(contract.clone(), json!({"agent_roles": {"a": role, "b": {}, "c": {}}})));
    assert_eq!(with_role(json!({"prompt": "{{ finding }}"})), [""; 0]);
    assert_eq!(with_role(json!({"prompt": "{{ finding }} {{ input }}"})), ["UNKNOWN_NAME"]);
    assert_eq!(with_role(json!({"memory": {}})), ["INVALID_VALUE"]);
}

#[tokio::test]
async fn a_loop_runs_dry_on_what_it_has_seen_even_if_that_was_not_kept() {
    let confirm = json!([{"step_type": "deterministic", "transform": "filter", "settings": {"keep": "item.real"}}]);
    let keys = json!({"primary": "until-dry", "loop_agent_role": "a", "dedupe_by": ["name"], "confirm": confirm, "max_iterations": 9});
    let found = |findings| says(json!({"findings": findings}));
    let rounds = json!({"a": [
        found(json!([{"name": "Leak", "real": true}, {"name": "ghost", "real": false}])),
        found(json!([])),
        found(json!([{"name": "race", "real": true}, {"name": " leak", "real": true}])),
        found(json!([{"name": "Ghost", "real": true}]))]});
    let envelope = run(draft("w", keys.clone()), json!(0), rounds.clone()).await;
    let kept = json!([{"name": "Leak", "real": true}, {"name": "race", "real": true}]);
    expect(&envelope, json!({"result": {"findings": kept, "seen": 3}, "execution_context.iterations_used": 5}));
    let capped =
        draft("w", merged(keys.clone(), json!({"max_iterations": 3, "on_max_iterations_exceeded": "accept-last"})));
    expect(&run(capped, json!(0), rounds).await, json!({"status": "partial", "result.findings": kept}));
    expect(
        &run(draft("w", keys), json!(0), json!({"a": says(json!("nothing"))})).await,
        json!({"errors.0.code": "NOT_A_LIST"}),
    );
}

#[tokio::test]
async fn a_later_stage_reads_the_outer_item_that_an_earlier_one_hid() {
    let steps = json!([
        agent_with("a", json!({"for_each": "item.all"})),
        agent_with("b", json!({"for_each": "a", "as": "x", "with": "[item.name, x]"}))
    ]);
    let stream = json!({"execution_pattern": merged(pattern("pipeline", steps), json!({"streaming": true}))});
    let contract = draft("w", merged(pattern("map", json!([stream])), json!({"for_each": "input.list"})));
    let envelope = run(contract, json!([{"name": "n", "all": [1]}]), json!({"*": computes("previous")})).await;
    expect(&envelope, json!({"result": [[["n", 1]]]}));
}
