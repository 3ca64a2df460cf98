//! Writes that fail, lose a race or are undone.

use serde_json::{Value, json};

use crate::support::*;

/// With a model, and a shop that takes every request.
async fn setting() -> (Place, Provider, Provider) {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    let shop = Provider::serve(&mut Place::new()).await;
    shop.script([Reply::of(200, json!({"id": "p1"}))]);
    (place, model, shop)
}

fn refundable(shop: &Provider) -> Value {
    let pay = merged(shop.write_tool("pay", true), json!({"compensation": {"tool": "refund", "with": "arguments"}}));
    json!({"pay": pay, "refund": shop.write_tool("refund", true)})
}

fn pays(to: &str) -> Value {
    merged(calls("pay"), json!({"step_id": format!("pay-{to}"), "with": {"to": format!("'{to}'")}}))
}

fn inner(pattern: Value) -> Value {
    json!({"execution_pattern": pattern})
}

/// As in `/pay a`.
fn requests(shop: &Provider) -> Vec<String> {
    shop.requests().iter().map(|it| format!("{} {}", it.path, it.body["to"].as_str().unwrap())).collect()
}

#[tokio::test]
async fn the_writes_of_a_branch_that_lost_its_race_are_undone() {
    let slow = inner(pattern("sequential", json!([pays("loser"), agent("slow")])));
    let fast = inner(pattern("sequential", json!([agent("fast"), pays("winner")])));
    let in_graph = json!([
        merged(slow.clone(), json!({"step_id": "one"})),
        merged(fast.clone(), json!({"step_id": "other"})),
        agent_with("last", json!({"depends_on": ["one", "other"], "join": "any"})),
    ]);
    for race in [
        json!({"primary": "parallel", "wait_for": "first-success", "tasks": [slow, fast]}),
        json!({"primary": "parallel", "wait_for": "first-completion", "tasks": [slow, fast]}),
        pattern("graph", in_graph),
    ] {
        let (place, model, shop) = setting().await;
        let contract = with_tools(json!([inner(race)]), refundable(&shop));
        let answering = async {
            let mut calls = [model.next().await, model.next().await];
            calls.sort_by_key(|call| call.request.role() == "slow");
            let [fast, slow] = calls;
            model.rule(|_| Some(Reply::text(1)));
            fast.say(json!(1));
            slow.hung_up().await;
        };
        let (envelope, ()) = tokio::join!(place.run(contract, json!({}), json!({})), answering);
        expect(&envelope, json!({"status": "success", "errors": []}));
        assert_eq!(requests(&shop), ["/pay loser", "/pay winner", "/refund loser"]);
    }
}

#[tokio::test]
async fn the_writes_of_awaited_children_are_undone_when_their_parent_fails() {
    let calling = |id: &str| inner(parent("", json!([{"workflow_id": id}]))["execution_pattern"].take());
    for (last, wanted) in [
        (says(json!(1)), vec!["/pay grandchild", "/pay child"]),
        (broken(), vec!["/pay grandchild", "/pay child", "/refund child", "/refund grandchild"]),
    ] {
        let (place, _, shop) = setting().await;
        let named = |id: &str, steps| merged(with_tools(steps, refundable(&shop)), json!({"workflow_id": id}));
        place.write("grandchild.yaml", named("grandchild", json!([pays("grandchild")])));
        place.write("child.yaml", named("child", json!([calling("grandchild"), pays("child")])));
        let contract = draft("w", pattern("sequential", json!([calling("child"), agent("last")])));
        place.run(contract, json!({}), json!({"last": last})).await;
        assert_eq!(requests(&shop), wanted);
    }
}

#[tokio::test]
async fn a_model_is_never_told_that_a_write_failed_unless_it_was_not_made() {
    let (place, model, shop) = setting().await;
    let pay = merged(shop.write_tool("pay", true), json!({"output_schema": {"receipt": "integer"}}));
    let contract = with_agent(json!({"pay": pay}), json!({"tools": ["pay"]}));
    // It pays again whenever it is told of an error.
    model.rule(|request| {
        let last = request.body["messages"].as_array().unwrap().last().unwrap().clone();
        let has_paid = last["role"] == "tool" && !last["content"].as_str().unwrap().contains("\"error\"");
        Some(if has_paid { Reply::text(1) } else { Reply::calling("pay", json!({"to": "a"})) })
    });
    expect(&place.run(&contract, json!("bad reply"), json!({})).await, json!({"status": "success"}));
    assert_eq!(shop.requests().len(), 1);

    // The first try may have paid, whatever the later ones say.
    shop.script([Reply::error(500), Reply::error(402)]);
    expect(&place.run(&contract, json!("in doubt"), json!({})).await, json!({"status": "failure"}));
    assert_eq!(shop.keys("/pay").len(), 1);
}

#[tokio::test]
async fn a_functions_own_error_code_does_not_steer_the_engine() {
    let function = r#"
import json, sys
print('{"protocol": 1, "functions": ["f"]}', flush=True)
for line in sys.stdin:
    with open("calls", "a") as calls:
        calls.write("x")
    print(json.dumps({"error": {"code": json.loads(line)["input"], "message": "", "retry": True}}), flush=True)
"#;
    for code in ["WORKER_LOST", "SKIPPED", "COMPENSATION_FAILED"] {
        let mut place = Place::new();
        place.write("steps.py", function);
        place.set("QUORATE_FUNCTIONS", "steps.py");
        let contract = with_tools(json!([calls("t")]), json!({"t": {"function": "f", "effect": "read"}}));
        expect(&place.run(contract, json!(code), json!({})).await, json!({"status": "failure", "errors.0.code": code}));
        assert_eq!(std::fs::read_to_string(place.path("calls")).unwrap(), "xxx");
    }
}

#[tokio::test]
async fn a_gate_guards_both_the_step_and_the_tool_of_its_name_and_asks_once() {
    let (place, model, shop) = setting().await;
    let mut contract = with_tools(json!([agent("a"), calls("pay")]), json!({"pay": shop.write_tool("pay", true)}));
    contract["agent_roles"]["a"]["tools"] = json!(["pay"]);
    contract["approval_requirements"] = json!([{"before": "pay"}]);

    model.script([Reply::calling("pay", json!({"to": "agent"})), Reply::text(json!({"to": "step"}))]);
    expect(&place.run(&contract, json!(1), json!({})).await, json!({"errors.0.code": "APPROVAL_REJECTED"}));
    assert!(shop.requests().is_empty());

    model.script([Reply::text(json!({"to": "step"}))]);
    let envelope = place.run(&contract, json!(2), json!({"approval:*": says(json!("approve"))})).await;
    let decisions = envelope["policy"]["decisions"].as_array().unwrap();
    assert_eq!(decisions.iter().filter(|it| it["decision"] == "approved").count(), 1);
    assert_eq!(requests(&shop), ["/pay step"]);
}

#[tokio::test]
async fn a_gate_guards_a_step_that_has_a_tools_name_from_its_role() {
    let (place, model, shop) = setting().await;
    let mut contract = with_tools(json!([agent("pay")]), json!({"pay": shop.write_tool("pay", true)}));
    contract["approval_requirements"] = json!([{"before": "pay"}]);
    model.script([Reply::text(1)]);
    expect(&place.run(&contract, json!(1), json!({})).await, json!({"errors.0.code": "APPROVAL_REJECTED"}));
    assert!(model.requests().is_empty());
}
