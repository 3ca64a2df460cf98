//! Stubs never let a real write through by accident.

use serde_json::{Value, json};

use crate::support::*;

/// A place with a model, and a shop that accepts every write.
async fn setting() -> (Place, Provider, Provider) {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    let shop = Provider::serve(&mut Place::new()).await;
    shop.script([Reply::of(200, json!({"paid": true}))]);
    (place, model, shop)
}

fn paying(shop: &Provider) -> Value {
    with_tools(json!([agent("clerk"), calls("pay")]), json!({"pay": shop.write_tool("pay", false)}))
}

fn case(stubs: Value, status: &str) -> Value {
    json!([{"name": "c", "stubs": stubs, "expect": {"status": status}}])
}

#[tokio::test]
async fn a_case_that_reaches_a_write_without_a_stub_fails_whatever_it_expects() {
    let (place, model, shop) = setting().await;
    model.script([Reply::calling("pay", json!({})), Reply::text(1)]);
    let pay = shop.write_tool("pay", false);
    let book = merged(shop.write_tool("book", false), json!({"compensation": {"tool": "pay"}}));
    place.write("child.yaml", merged(paying(&shop), json!({"workflow_id": "child"})));
    let clerk = json!({"clerk": says(json!({}))});
    for (contract, stubs) in [
        (paying(&shop), &clerk),
        (with_agent(json!({"pay": pay}), json!({"tools": ["pay"]})), &json!({})),
        (
            with_tools(json!([calls("book"), agent("clerk")]), json!({"book": book, "pay": pay})),
            &json!({"book": says(json!({})), "clerk": broken()}),
        ),
        (parent("w", json!([{"workflow_id": "child"}])), &clerk),
        (parent("w", json!([{"workflow_id": "child", "wait_for": "none"}])), &clerk),
    ] {
        for status in ["success", "failure"] {
            model.script([Reply::calling("pay", json!({})), Reply::text(1)]);
            place.write("w.yaml", &contract).write("w.cases.yaml", case(stubs.clone(), status));
            place.quorate("test w.yaml").await.exits(1).says("FAIL").says("`pay` would write").says("--live");
        }
    }
    assert!(shop.requests().is_empty());
}

#[tokio::test]
async fn a_case_that_makes_no_write_needs_no_flag() {
    let (place, model, shop) = setting().await;
    let step = merged(calls("pay"), json!({"step_id": "send"}));
    place.write("w.yaml", with_tools(json!([agent("pay"), step]), json!({"pay": shop.write_tool("pay", false)})));
    for (reply, stubs, status) in
        [(Reply::error(400), json!({}), "failure"), (Reply::text(1), json!({"send": says(json!(1))}), "success")]
    {
        model.script([reply]);
        place.write("w.cases.yaml", case(stubs, status)).quorate("test w.yaml").await.exits(0);
        assert_eq!(model.roles(), ["pay"]);
    }
    assert!(shop.requests().is_empty());
    assert!(!place.path(".quorate").exists());
}

#[tokio::test]
async fn a_live_tool_is_called_by_each_test_and_needs_a_journal() {
    let (place, _, shop) = setting().await;
    place.write("w.yaml", paying(&shop)).write("w.cases.yaml", case(json!({"clerk": says(json!({}))}), "success"));
    place.quorate("test w.yaml --live pya").await.exits(2).says("`pya`").says("did you mean `pay`");
    place
        .write("file", "")
        .quorate("test w.yaml --live pay --data-dir file/x")
        .await
        .exits(2)
        .says("without a journal");
    assert!(shop.requests().is_empty());
    for count in [1, 2] {
        place.quorate("test w.yaml --live pay").await.exits(0);
        assert_eq!(shop.requests().len(), count);
    }
}

#[tokio::test]
async fn a_live_write_in_doubt_is_not_sent_again() {
    let (place, _, shop) = setting().await;
    shop.script([Reply::error(500)]);
    place.write("w.yaml", paying(&shop)).write("w.cases.yaml", case(json!({"clerk": says(json!({}))}), "success"));
    place.quorate("test w.yaml --live pay").await.exits(1);
    let again = place.quorate("test w.yaml --live pay").await;
    let id = super::repeats::doubt_id(again.exits(1));
    place.quorate(&format!("test w.yaml --live pay --done {id}")).await.exits(0);
    assert_eq!(shop.requests().len(), 1);
}

#[tokio::test]
async fn tune_writes_only_with_live_tools() {
    let (place, model, shop) = setting().await;
    model.script([Reply::text(1)]);
    place.write("v.yaml", "clerk: [{prompt: other}]");
    let book = merged(shop.write_tool("book", false), json!({"compensation": {"tool": "pay"}}));
    let tools = json!({"book": book, "pay": shop.write_tool("pay", false)});
    place.write("w.yaml", with_tools(json!([agent("clerk"), calls("book"), agent("last")]), tools));
    place.write("w.cases.yaml", case(json!({"book": says(json!({})), "last": broken()}), "failure"));
    place.quorate("tune w.yaml --variants v.yaml").await.exits(2).says("`pay` would write");
    assert!(shop.requests().is_empty());
    place.quorate("tune w.yaml --variants v.yaml --live pay").await.exits(0);
    assert_eq!(shop.requests().len(), 2);
}

#[tokio::test]
async fn a_stub_that_answers_nothing_is_refused_by_every_command() {
    let (place, model, shop) = setting().await;
    model.script([Reply::text(1)]);
    place.write("w.yaml", paying(&shop)).write("v.yaml", "clerk: [{prompt: other}]");
    for (key, output) in [("pya", "x"), ("Pay", "x"), ("callback:pay", "x"), ("approval:pya", "approve")] {
        let stubs = json!({key: {"output": output}});
        place.write("stubs.json", &stubs).write("w.cases.yaml", case(stubs, "success"));
        for command in [
            "run w.yaml --stubs stubs.json",
            "test w.yaml",
            "tune w.yaml --variants v.yaml",
            "dev w.yaml --stubs stubs.json",
        ] {
            place.quorate(command).await.exits(2).says(&format!("the stub `{key}`"));
        }
    }
    // No stub stands in for a whole child, whose steps would really run.
    place.write("top.yaml", parent("top", json!([{"workflow_id": "w"}])));
    place.write("stubs.json", json!({"w": says(json!(1))}));
    place.quorate("run top.yaml --stubs stubs.json").await.exits(2).says("the stub `w`");
    assert!(shop.requests().is_empty() && model.requests().is_empty());
}

#[tokio::test]
async fn a_misspelt_key_inside_a_stub_is_refused() {
    let place = Place::new();
    place.write("w.yaml", chain("w", &["a"]));
    for stub in [json!({"output": 1, "dealy_ms": 1}), json!([{"error": {"code": "X", "dealy_ms": 1}}])] {
        place.write("stubs.json", json!({"a": stub}));
        place.quorate("run w.yaml --stubs stubs.json").await.exits(2).says("dealy_ms");
    }
}
