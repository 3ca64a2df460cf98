use serde_json::{Value, json};

use super::*;

fn value(source: &str) -> Option<Value> {
    let names = json!({
        "input": {"amount": 40, "tags": ["a", "b"], "note": null, "id": 9007199254740993u64},
        "output": {"confidence": 0.9, "status": "working"},
        "step-2": {"is-ok": true},
        "order": 1,
        "not-sent": true,
    });
    Expr::parse(source).unwrap().eval(&names).map(Cow::into_owned)
}

#[test]
fn expressions_give_their_values() {
    for (source, expected) in [
        ("output.confidence >= 0.85 OR output.status == 'complete'", json!(true)),
        ("NOT input.amount > 50 and output.status IN (\"working\", 'done')", json!(true)),
        ("'c' not in input.tags && input.tags CONTAINS 'a'", json!(true)),
        ("step-2.is-ok AND not-sent AND order", json!(true)),
        ("input.amount - 4 * 2 + -input.amount / 8", json!(27)),
        ("input.amount == 40.0", json!(true)),
        ("input.id == 9007199254740992", json!(false)),
        ("input.tags[-1] + input.tags.0", json!("ba")),
        ("{n: len(input.tags), 'gone': input.nope}", json!({"n": 2, "gone": null})),
        ("sum(pluck([{a: 1}, null, {a: 2.5}], 'a'))", json!(3.5)),
        ("coalesce(input.note, input.nope, round(2 / 3, 2))", json!(0.67)),
        ("merge({a: 1, b: 1}, null, {b: 2})", json!({"a": 1, "b": 2})),
        ("if(exists(input.note), 'yes', upper(join(input.tags, '-')))", json!("A-B")),
        ("[min(3, 1), max([1, 5]), abs(-2), number(' 7 '), text(1)]", json!([1, 5, 2, 7, "1"])),
    ] {
        assert_eq!(value(source), Some(expected), "{source}");
    }
}

#[test]
fn a_comparison_with_a_missing_field_is_false() {
    for operator in ["==", "!=", "<", ">=", "IN", "NOT IN"] {
        assert_eq!(value(&format!("input.nope {operator} [1]")), Some(json!(false)), "{operator}");
    }
    assert_eq!(value("input.amount / 0"), None);
    assert_eq!(value("input.amount + 'a'"), None);
}

#[test]
fn errors_name_the_place_and_the_cause() {
    for (source, expected) in [
        ("a = 1", "`=` is not an operator; compare with `==` at character 3"),
        ("a > ", "expected a value or a name at character 5"),
        ("(a", "expected `)` at character 3"),
        ("a == 'b", "a string lacks its closing ' at character 8"),
        ("len(a, b)", "`len` does not take 2 argument(s) at character 10"),
    ] {
        assert_eq!(Expr::parse(source).unwrap_err().to_string(), expected);
    }
}

#[test]
fn depth_is_bounded_and_length_costs_no_stack() {
    for opening in ["(", "[", "!", "- ", "len(", "a[", "{a:"] {
        assert!(Expr::parse(&opening.repeat(100_000)).unwrap_err().reason.contains("nested"), "{opening}");
    }
    assert_eq!(value(&["1"; 100_000].join(" + ")), Some(json!(100_000)));
}

#[test]
fn reads_stop_at_the_first_computed_key() {
    let reads = Expr::parse("a.b[c.d].e > len(f['g'][0])").unwrap().reads();
    let paths: Vec<_> = reads.iter().map(|read| format!("{}:{}", read.name, read.fields.join("."))).collect();
    assert_eq!(paths, ["a:b", "c:d", "f:g.0"]);
}

#[test]
fn a_gates_condition_is_ruled_out_only_when_it_is_certainly_false() {
    let names = serde_json::json!({"n": 5, "text": "900", "none": null, "no": false});
    let is_ruled_out = |source: &str| crate::Expr::parse(source).unwrap().is_ruled_out(&names);
    for certain in ["n > 500", "no", "n == null", "n IN [1, 2]", "no AND absent > 1", "NOT (n < 9 OR absent)"] {
        assert!(is_ruled_out(certain), "{certain}");
    }
    for doubtful in
        ["absent > 500", "text > 500", "none > 500", "text == 900", "text IN [900]", "none", "no OR absent", "NOT text"]
    {
        assert!(!is_ruled_out(doubtful), "{doubtful}");
    }
}
