//! Expressions that meet missing values, wrong types and limits.

use serde_json::{Value, json};

use crate::support::*;

fn steps(steps: Value) -> Value {
    draft("w", pattern("sequential", steps))
}

async fn run(contract: Value, input: Value) -> Value {
    Place::new().run(contract, input, json!({"*": computes("previous")})).await
}

#[tokio::test]
async fn a_gate_applies_unless_its_condition_is_certainly_false() {
    let tools = json!({"pay": {"http": {"url": "http://127.0.0.1:1/"}, "effect": "write"}});
    let gates = json!({"approval_requirements": [{"before": "pay", "when": "sum(arguments.amounts) > 100"}]});
    let step = merged(calls("pay"), json!({"step_id": "settle"}));
    let contract = merged(with_tools(json!([step]), tools), gates);
    for (input, status) in [
        (json!({"amounts": [1, 2]}), "success"),
        (json!({"amounts": [100, 1]}), "escalated"),
        (json!({}), "escalated"),
        (json!({"amounts": null}), "escalated"),
        (json!({"amounts": [1, null]}), "escalated"),
        (json!({"amounts": [1, "900"]}), "escalated"),
    ] {
        expect(&Place::new().run(&contract, input, json!({"pay": says(json!({}))})).await, json!({"status": status}));
    }
}

#[tokio::test]
async fn wrong_types_fail_the_run_and_name_the_expression() {
    let wrong = "'Due: ' + input.amount";
    let looping =
        json!({"primary": "iterative", "loop_agent_role": "a", "max_iterations": 2, "convergence_condition": wrong});
    let branches = json!([{"condition": "x", "next_step": "a"}, {"condition": "default", "next_step": "a"}]);
    let routed = json!({"primary": "conditional", "condition_source": wrong, "branches": branches});
    for contract in [
        steps(json!([agent_with("a", json!({"with": {"note": wrong}}))])),
        steps(json!([agent_with("a", json!({"when": wrong}))])),
        steps(json!([agent_with("a", json!({"for_each": format!("[{wrong}]")}))])),
        draft("w", looping),
        merged(draft("w", routed), json!({"agent_roles": ["a"]})),
    ] {
        let envelope = run(contract, json!({"amount": 5})).await;
        expect(&envelope, json!({"status": "failure", "errors.0.code": "EXPRESSION_FAILED"}));
        assert!(envelope["errors"][0]["message"].as_str().unwrap().contains(wrong), "{envelope}");
    }
}

#[tokio::test]
async fn a_missing_value_becomes_null() {
    let contract = steps(json!([agent_with("a", json!({"with": {"note": "'Due: ' + input.amount"}}))]));
    expect(&run(contract, json!({})).await, json!({"status": "success", "result": {"note": null}}));
}

#[tokio::test]
async fn a_long_pattern_on_a_long_text_is_answered_or_refused() {
    let step = json!({"step_type": "deterministic", "transform": "map", "with": "input.patterns",
        "settings": {"each": "like(input.text, item)"}});
    let matched = async |part: &str| {
        let input = json!({"text": "a".repeat(800_000), "patterns": [format!("%{}b%", part.repeat(10_000))]});
        run(steps(json!([step])), input).await
    };
    expect(&matched("aa").await, json!({"result": [false]}));
    expect(&matched("%a").await, json!({"result": [false]}));
    expect(&matched("a_").await, json!({"errors.0.code": "EXPRESSION_FAILED"}));
}

#[test]
fn validate_refuses_an_expression_that_can_never_make_sense() {
    let errors = |step: Value| {
        let first = agent_with("first", json!({"output_schema": {"score": "number", "tags": "string[]"}}));
        errors_in(merged(
            steps(json!([first, step])),
            json!({"input_contract": {"amount": "number", "note": "string?"}}),
        ))
    };
    let filter = |keep: &str, with: &str| json!({"step_type": "deterministic", "transform": "filter", "with": with, "settings": {"keep": keep}});
    for step in [
        agent_with("a", json!({"with": {"note": "'Due: ' + input.amount"}})),
        agent_with("a", json!({"when": "first.score == 'high'"})),
        agent_with("a", json!({"when": "input.note > previous.score"})),
        agent_with("a", json!({"for_each": "input.amount"})),
        agent_with("a", json!({"for_each": "first.tags", "with": "item * 2"})),
        filter("item > 1", "first.tags"),
        filter("item", "first"),
    ] {
        assert_eq!(errors(step.clone()), ["TYPE_MISMATCH"], "{step}");
    }
    for step in [
        agent_with("a", json!({"with": {"note": "'Due: ' + text(input.amount) + input.note"}})),
        agent_with("a", json!({"for_each": "first.tags", "with": "item + text(item_index + 1)"})),
        filter("len(item) > input.amount", "first.tags"),
    ] {
        assert_eq!(errors(step.clone()), [""; 0], "{step}");
    }
}

#[test]
fn validate_refuses_schemas_that_cannot_fit_on_an_edge_or_into_a_tool() {
    let object = |field: Value| json!({"type": "object", "required": ["v"], "properties": {"v": field}});
    let closed = json!({"type": "object", "properties": {"w": {}}, "additionalProperties": false});
    for (given, wanted, errors) in [
        (json!({"v": "string"}), json!({"v": "number"}), &["TYPE_MISMATCH"][..]),
        (json!({"v": "string"}), json!({"v": "number?"}), &["TYPE_MISMATCH"]),
        (json!({"v": "string[]"}), json!({"v": "number[]"}), &["TYPE_MISMATCH"]),
        (json!({"v": {"w": "boolean"}}), json!({"v": {"w": "string"}}), &["TYPE_MISMATCH"]),
        (object(json!({"enum": ["a"]})), object(json!({"enum": ["b"]})), &["TYPE_MISMATCH"]),
        (json!({"v": "string"}), closed, &["TYPE_MISMATCH"]),
        (json!({"w": "string"}), json!({"v": "string"}), &["UNKNOWN_FIELD"]),
        (json!({"v": "number"}), json!({"v": "integer"}), &[]),
        (json!({"v": "string?"}), json!({"v": "string"}), &[]),
        (json!({"v": "string?"}), json!({"v": "number?"}), &[]),
        (json!({"v": "any", "w": "string"}), json!({"v": "number", "x": "string?"}), &[]),
        (object(json!({"enum": ["a", "b"]})), object(json!({"enum": ["b", "c"]})), &[]),
    ] {
        let first = agent_with("a", json!({"output_schema": given}));
        let edge = steps(json!([first, agent_with("b", json!({"input_schema": wanted}))]));
        assert_eq!(errors_in(&edge), errors, "{edge}");
        let tool = json!({"http": {"url": "http://127.0.0.1:1/"}, "effect": "write"});
        let taking = merged(tool.clone(), json!({"input_schema": wanted}));
        let call = with_tools(json!([first, calls("pay")]), json!({"pay": taking}));
        assert_eq!(errors_in(&call), errors, "{call}");
        let undone = merged(tool, json!({"output_schema": given, "compensation": {"tool": "undo", "with": "result"}}));
        let undo = with_tools(json!([calls("pay")]), json!({"pay": undone, "undo": taking}));
        assert_eq!(errors_in(&undo), errors, "{undo}");
    }
}
