use serde_json::{Value, json};

use super::*;
use crate::Schema;

fn value(source: &str) -> Result<Value, EvalError> {
    let names = json!({
        "input": {"amount": 40, "tags": ["a", "b"], "note": null, "id": 9007199254740993u64},
        "output": {"confidence": 0.9, "status": "working"},
        "step-2": {"is-ok": true},
        "order": 1,
        "not-sent": true,
    });
    Expr::parse(source).unwrap().evaluate(&names)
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
        assert_eq!(value(source), Ok(expected), "{source}");
    }
}

#[test]
fn a_comparison_with_a_missing_field_is_false() {
    for operator in ["==", "!=", "<", ">=", "IN", "NOT IN"] {
        assert_eq!(value(&format!("input.nope {operator} [1]")), Ok(json!(false)), "{operator}");
    }
}

#[test]
fn a_missing_value_stays_missing() {
    for source in [
        "input.nope + 1",
        "'a' + input.note",
        "input.amount / 0",
        "upper(input.nope)",
        "len(input.note)",
        "max([])",
        "number('many')",
        "input.tags[input.nope]",
        "input.amount.cents",
    ] {
        assert_eq!(value(source), Ok(Value::Null), "{source}");
    }
}

#[test]
fn present_values_of_the_wrong_types_are_an_error() {
    let error = value("'Due: ' + input.amount").unwrap_err();
    assert_eq!(error.to_string(), "`'Due: ' + input.amount`: `+` cannot take text and a number");
    for source in [
        "'2' * input.amount",
        "-output.status",
        "output.status > 5",
        "true < false",
        "5 IN output.status",
        "input.amount CONTAINS 4",
        "sum(input.tags)",
        "sum([[1]])",
        "max(1, 'a')",
        "merge({}, 1)",
        "len(input.amount)",
        "like(input.tags, '%')",
        "round(1.5, 'a')",
        "chunks(input.tags, 0)",
        "input.tags[true]",
        "output[0]",
        "{due: [1 + 'a']}",
        "coalesce(1 + 'a', 0)",
        "exists(1 + 'a')",
        "NOT (1 > 'a')",
    ] {
        assert_eq!(value(source).unwrap_err().expression, source);
    }
}

#[test]
fn what_is_not_reached_cannot_fail() {
    for source in [
        "if(true, true, 1 + 'a')",
        "coalesce(true, 1 + 'a')",
        "true OR 1 + 'a'",
        "NOT (false AND 1 + 'a')",
        "exists(keys(input)) AND NOT exists(keys(input.tags))",
        "exists(compact(input.tags)) AND NOT exists(compact(input))",
    ] {
        assert_eq!(value(source), Ok(json!(true)), "{source}");
    }
}

#[test]
fn work_is_refused_before_it_is_done() {
    let names = json!({
        "text": "a".repeat(800_000),
        "plain": format!("%{}b%", "a".repeat(20_000)),
        "gaps": format!("%{}b%", "a_".repeat(10_000)),
        "many": "%a".repeat(10_000),
        "keys": vec!["text"; 10_000],
        "rows": vec![json!({}); 10_000],
    });
    let evaluate = |source: &str| Expr::parse(source).unwrap().evaluate(&names);
    assert_eq!(evaluate("[like(text, plain), like(text, many)]"), Ok(json!([false, true])));
    for source in [
        "like(text, gaps)",
        "join(keys, text)",
        "pick({text: text}, keys)",
        "pluck(rows, text)",
        "unseen([{text: text}], [], keys)",
        &["text"; 1000].join(" + "),
        &format!("[{}]", ["text"; 1000].join(", ")),
    ] {
        assert_eq!(evaluate(source).unwrap_err().reason, OutOfFuel.to_string(), "{source:.40}");
    }
    assert!(!Expr::parse("len(join(keys, text)) < 0").unwrap().is_ruled_out(&names));
}

#[test]
fn inference_refuses_only_what_can_never_make_sense() {
    let schema = json!({"type": "object", "required": ["n", "t"], "$defs": {"row": {"properties": {"n": {"type": "integer"}}}},
        "properties": {
            "n": {"type": "number"}, "t": {"type": "string"}, "any": {}, "either": {"type": ["string", "number"]},
            "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "level": {"enum": ["low", "high"]},
            "tags": {"type": "array", "items": {"type": "string"}}, "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}}}});
    let shape = Shape::of(Some(&Schema::parse(schema).unwrap()));
    let infer = |source: &str| Expr::parse(source).unwrap().infer(&|_| shape.clone()).map(drop);
    for sound in [
        "'Due: ' + text(a.n)",
        "a.any * a.either",
        "a.either + 'x'",
        "a.maybe == null",
        "a.n IN [1, 'x']",
        "a.t IN []",
        "sum(pluck(a.rows, 'n'), a.n)",
        "if(a.any, 1, 'x') + 1",
        "coalesce(a.maybe, 0) > 1",
        "exists(keys(a.tags))",
        "a.tags.0 + a.tags[-1]",
    ] {
        assert_eq!(infer(sound), Ok(()), "{sound}");
    }
    for senseless in [
        "'Due: ' + a.n",
        "'2' * a.any",
        "a.maybe - 1",
        "a.t > 5",
        "a.n == '5'",
        "a.level != 3",
        "a.n IN a.tags",
        "sum(a.tags)",
        "max(a.n, a.t)",
        "upper(a.rows[0].n)",
        "pluck(a.rows, 'n') CONTAINS 'x'",
        "a.t.first",
        "a.tags.first",
        "if(len(a.n), 1, 2)",
        "(a.n > 1) + 1",
    ] {
        assert_eq!(infer(senseless).unwrap_err().expression, senseless);
    }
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
    assert_eq!(value(&["1"; 100_000].join(" + ")), Ok(json!(100_000)));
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

#[test]
fn doubt_carries_through_every_function_until_exists_or_coalesce_settles_it() {
    let names = json!({
        "n": 5, "none": null, "text": "900", "small": [1, 2], "gaps": [1, null], "mixed": [1, "900"], "empty": [],
        "rows": [{"n": 1}, {}], "row": {"n": 1}, "holey": {"n": null}, "large": [500, null],
    });
    let is_ruled_out = |source: &str| Expr::parse(source).unwrap().is_ruled_out(&names);
    for certain in [
        "sum(small) > 100",
        "sum(empty) > 100",
        "len(gaps) > 100",
        "if(n > 1, n, absent) > 100",
        "exists(absent)",
        "exists(absent) AND sum(absent) > 100",
        "coalesce(absent, 0) > 100",
        "coalesce(sum(absent), 0) > 100",
        "sum(coalesce(absent, [])) > 100",
        "if(exists(none), none, 0) > 100",
        "n IN [1, 'a', null]",
        "small == [1, 3]",
        "row == {}",
        "like(text, '1%')",
        "text == 900 AND n > 100",
    ] {
        assert!(is_ruled_out(certain), "{certain}");
    }
    for doubtful in [
        "sum(absent) > 100",
        "sum(none) > 100",
        "sum(n, absent) > 100",
        "sum(gaps) > 100",
        "sum(mixed) > 100",
        "max(gaps) > 100",
        "min(n, absent) < 0",
        "max(empty) > 100",
        "sum(pluck(rows, 'n')) > 100",
        "len(pluck(rows, 'n')) > 100",
        "sum(compact(gaps)) > 100",
        "sum(flatten([gaps])) > 100",
        "sum(values(holey)) > 100",
        "len(absent) > 100",
        "len([absent]) > 100",
        "len({a: none}) > 100",
        "len(merge(row, absent)) > 100",
        "len(pick(row, ['m'])) > 100",
        "len(zip(['a'], small)) > 100",
        "len(unseen(rows, [], ['n'])) > 100",
        "if(absent > 100, true, false)",
        "if(absent, true, false)",
        "if(text == 900, 1, 0) > 0",
        "NOT NOT (absent > 100)",
        "(absent > 100) == true",
        "text(absent > 100) == 'true'",
        "text(none) == 'x'",
        "join(gaps, '') == 'x'",
        "like(small, '9%')",
        "like(none, '9%')",
        "n IN [absent, 1]",
        "n IN gaps",
        "900 IN mixed",
        "[text] == [900]",
        "row == {n: 1, m: 2}",
        "holey == {n: 1}",
        "number('many') > 100",
        "n / 0 > 100",
        "coalesce(sum(large), 0) > 100",
        "coalesce(text * 1, 0) > 100",
        "coalesce(text == 900, false)",
        "exists(text * 1)",
        "text > 100 AND n > 100",
    ] {
        assert!(!is_ruled_out(doubtful), "{doubtful}");
    }
}
