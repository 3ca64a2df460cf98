//! Functions that a worker registers. The SDKs have tests of their own; these speak the protocol directly.

use serde_json::{Value, json};

use crate::support::*;

const STEPS: &str = r#"
import json, sys
print("loading", flush=True)
print(json.dumps({"protocol": 1, "functions": ["judge"]}), flush=True)
for line in sys.stdin:
    print(json.dumps({"output": {"vote": json.loads(line)["input"]["word"]}}), flush=True)
"#;

fn of_functions(role: Value) -> Value {
    let voters =
        json!({"primary": "consensus", "voters": [{"agent_role": "a", "count": 3}], "quorum": {"required": 2}});
    merged(draft("w", voters), json!({"agent_roles": {"a": merged(json!({"function": "judge"}), role)}}))
}

#[tokio::test]
async fn a_role_that_is_a_function_votes_with_no_model_and_is_held_to_its_schema() {
    let mut place = Place::new();
    let (approve, contract) = (json!({"word": "approve"}), of_functions(json!({"output_schema": {"vote": "string"}})));
    let code = |envelope: Value| envelope["errors"].as_array().unwrap().last().unwrap()["code"].clone();
    assert_eq!(code(place.run(&contract, approve.clone(), json!({})).await), "TOOL_NOT_CONFIGURED");
    place.write("steps.py", STEPS);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    expect(&place.run(&contract, approve.clone(), json!({})).await, json!({"result.decision": "approve"}));
    assert_eq!(code(place.run(&contract, json!({"word": 1}), json!({})).await), "OUTPUT_INVALID");
    place.quorate("simulate workflow.yaml --seeds 1").await.exits(0);
    place.write("steps.py", "import nothing_of_the_kind");
    assert!(place.run(&contract, approve, json!({})).await.to_string().contains("steps.py did not get as far as"));
}

#[test]
fn a_role_that_is_a_function_takes_no_key_of_a_model_and_must_be_in_scope() {
    assert_eq!(errors_in(of_functions(json!({"temperature": 1}))), ["UNKNOWN_KEY"]);
    assert_eq!(errors_in(merged(of_functions(json!({})), json!({"security_scope": []}))), ["OUT_OF_SCOPE"]);
}

#[tokio::test]
async fn a_rust_program_adds_a_step_of_its_own() {
    let (place, tool) = (Place::new(), json!({"count": {"function": "count_words", "effect": "pure"}}));
    place.write("w.yaml", with_tools(json!([calls("count")]), tool));
    // `cargo test` builds the examples, unless it is told to build only one test.
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_quorate")).with_file_name("examples/own_worker");
    for (input, wanted) in [
        (json!({"text": "a b c"}), json!({"result": 3})),
        (json!({"text": " "}), json!({"errors.0.code": "NO_WORDS"})),
        (json!({}), json!({"errors.0.code": "ARGUMENTS_INVALID"})),
    ] {
        let mut command = place.write("input.json", input).program(&program);
        expect(&Ran::of(command.args(["run", "w.yaml", "--input", "input.json", "--json"])).await.value(), wanted);
    }
}
