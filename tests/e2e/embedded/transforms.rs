//! The built-in transforms.

use quorate_formats::Strictness;
use serde_json::{Value, json};

use crate::support::*;

async fn transform(name: &str, settings: Value, input: Value) -> Value {
    let step = json!({"step_type": "deterministic", "transform": name, "settings": settings, "with": "input.it"});
    Place::new().run(draft("w", json!({"primary": "pipeline", "steps": [step]})), json!({"it": input}), json!({})).await
}

#[tokio::test]
async fn each_gives_its_result() {
    let sides = json!({"left": "previous.orders", "right": "previous.names", "on": "id"});
    let rows = json!({"orders": [{"id": 1, "sum": 5}, {"id": 2}, {}], "names": [{"id": 1.0, "name": "a", "sum": 0}, {"name": "keyless"}]});
    for (name, settings, input, result) in [
        ("schema-validate", json!({"schema": {"a": "integer"}}), json!({"a": 1}), json!({"a": 1})),
        (
            "schema-normalise",
            json!({"schema": {"b": "integer"}, "rename": {"a": "b"}}),
            json!({"a": "12"}),
            json!({"b": 12}),
        ),
        ("format-convert", json!({"from": "csv"}), json!("a;b\r\n1;x\r\n"), json!([{"a": "1", "b": "x"}])),
        ("format-convert", json!({"from": "yaml", "to": "jsonl"}), json!("- a: 1\n- 2"), json!("{\"a\":1}\n2\n")),
        ("format-convert", json!({"from": "json", "to": "csv"}), json!(r#"[{"a": "=1"}]"#), json!("a\n'=1\n")),
        ("format-convert", json!({"from": "json"}), json!("\u{feff}[1]"), json!([1])),
        ("data-join", sides.clone(), rows.clone(), json!([{"id": 1, "sum": 5, "name": "a"}])),
        (
            "data-join",
            merged(sides, json!({"kind": "left"})),
            rows,
            json!([{"id": 1, "sum": 5, "name": "a"}, {"id": 2}, {}]),
        ),
        (
            "lookup",
            json!({"key": "previous.k", "table": {"7": "x"}, "into": "v"}),
            json!({"k": 7}),
            json!({"k": 7, "v": "x"}),
        ),
        ("lookup", json!({"key": "previous", "table": {}, "default": null}), json!("k"), json!(null)),
        ("set", json!({"fields": {"b": "previous.a * 2"}}), json!({"a": 2}), json!({"a": 2, "b": 4})),
        ("map", json!({"each": {"twice": "item * 2"}}), json!([1, 2]), json!([{"twice": 2}, {"twice": 4}])),
        ("filter", json!({"keep": "item > 1"}), json!([1, 2, null]), json!([2])),
        ("flatten", json!({}), json!([[1, [2]], 3]), json!([1, [2], 3])),
        ("flatten", json!({}), json!({"a": [1], "failed": null, "b": [2]}), json!([1, 2])),
        ("dedupe", json!({}), json!([1, 1.0, 2]), json!([1, 2])),
        ("dedupe", json!({"by": "item.k"}), json!([{"k": 1}, {"k": 1, "x": 1}, {}, {}]), json!([{"k": 1}, {}, {}])),
    ] {
        expect(&transform(name, settings, input).await, json!({"result": result}));
    }
}

#[tokio::test]
async fn each_names_what_it_cannot_take() {
    let square = json!({"left": "previous", "right": "previous", "on": "k"});
    for (name, settings, input, code) in [
        ("schema-validate", json!({"schema": {"a": "integer"}}), json!({"a": "x"}), "SCHEMA_INVALID"),
        ("lookup", json!({"key": "previous", "table": {"a": 1}}), json!("b"), "LOOKUP_MISSED"),
        ("map", json!({"each": "item"}), json!({}), "TRANSFORM_FAILED"),
        ("format-convert", json!({"from": "json"}), json!("{"), "TRANSFORM_FAILED"),
        ("filter", json!({"keep": "item > 1"}), json!([2, "x"]), "EXPRESSION_FAILED"),
        ("map", json!({"each": "item * 2"}), json!(["2"]), "EXPRESSION_FAILED"),
        ("dedupe", json!({"by": "lower(item)"}), json!([2]), "EXPRESSION_FAILED"),
        ("set", json!({"fields": {"b": "previous.a + 1"}}), json!({"a": "1"}), "EXPRESSION_FAILED"),
        ("lookup", json!({"key": "previous + 1", "table": {}, "default": 0}), json!("a"), "EXPRESSION_FAILED"),
        ("data-join", square, json!(vec![json!({"k": 1, "text": "x".repeat(10_000)}); 500]), "VALUE_TOO_LARGE"),
    ] {
        expect(&transform(name, settings, input).await, json!({"status": "failure", "errors.0.code": code}));
    }
}

#[tokio::test]
async fn none_multiplies_its_input_without_bound() {
    let long = "a".repeat(100_000);
    let rows = json!(vec![json!({}); 10_000]);
    let sparse: Value = (0..20_000).map(|column| json!({format!("column {column}"): 1})).collect();
    let defaults = json!({"items": {"properties": {"note": {"default": long}}}});
    for (name, settings, input, code) in [
        ("filter", json!({"keep": format!("upper('{long}') == ''")}), rows.clone(), "EXPRESSION_FAILED"),
        ("dedupe", json!({"by": format!("len(['{long}'])")}), rows.clone(), "EXPRESSION_FAILED"),
        ("schema-normalise", json!({"schema": defaults}), rows, "VALUE_TOO_LARGE"),
        ("format-convert", json!({"to": "csv"}), sparse, "VALUE_TOO_LARGE"),
        (
            "format-convert",
            json!({"from": "csv"}),
            json!(format!("{long}{}", "\n1".repeat(100_000))),
            "VALUE_TOO_LARGE",
        ),
        ("split-text", json!({"size": 1}), json!(long.repeat(20)), "VALUE_TOO_LARGE"),
    ] {
        expect(&transform(name, settings, input).await, json!({"status": "failure", "errors.0.code": code}));
    }
}

#[tokio::test]
async fn one_that_does_nothing_passes_only_under_stubs() {
    for (name, settings) in [
        ("schema-validate", json!(null)),
        ("schema-validate", json!({"schema": null})),
        ("publish-event", json!({})),
        ("webhook-dispatch", json!(null)),
    ] {
        let step = json!({"step_type": "deterministic", "transform": name, "settings": settings});
        let contract = draft("w", pattern("sequential", json!([step])));
        assert!(errors_at(&contract, Strictness::Release).contains(&"NO_EFFECT".to_owned()), "{contract}");
        let place = Place::new();
        let ran = place.write("w.yaml", &contract).quorate("run w.yaml --json").await;
        expect(&ran.exits(1).value(), json!({"errors.0.code": "TRANSFORM_NOT_CONFIGURED"}));
        let stubbed = draft("w", pattern("sequential", json!([agent("a"), step])));
        expect(&place.run(stubbed, json!({}), json!({"a": says(json!(1))})).await, json!({"result": 1}));
    }
}
