//! What must hold of any input. The files in `inputs/<target>` start a fuzzer off, and are played again by the tests.

use prost::Message as _;
use quorate_plan::{Expr, Shape, Types, canonical};
use quorate_wire::{Body, DeadLetter, HoldsData, Instance, Message, Record, Run, Subjects, Trigger, Work};
use serde_json::{Value, json};

type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 2] = [("expression", expression), ("envelope", envelope)];

fn expression(bytes: &[u8]) {
    let Ok(source) = std::str::from_utf8(bytes) else { return };
    let expr = match Expr::parse(source) {
        Ok(expr) => expr,
        Err(error) => return assert!(error.offset <= source.chars().count()),
    };
    let names =
        json!({"a": [1, -2.5, null, "é", [], {"b": 1}], "b": {"a": i64::MIN, "b": u64::MAX}, "s": "ß", "t": true});
    let value = expr.evaluate(&names);
    if expr.is_ruled_out(&names) {
        assert_eq!(expr.test(&names), Ok(false), "a gate would let pass what it applies to");
    }
    if let Ok(value) = &value {
        canonical(value);
        if let Ok(shape) = expr.infer(&|_| Shape::Unknown) {
            assert!(shape.stored().types().overlaps(Types::of(value)), "inference ruled out what came of it");
        }
    }
    expr.comparisons();

    // A token carries only the names that are read.
    let read: Value =
        expr.reads().into_iter().filter_map(|it| Some((it.name.clone(), names.get(&it.name)?.clone()))).collect();
    assert_eq!(expr.evaluate(&read), value);
}

/// Lines up to the first empty one are headers, if there is one.
fn message(bytes: &[u8]) -> Message {
    let Some(end) = bytes.windows(2).position(|pair| pair == b"\n\n") else {
        return Message::bare(String::new(), bytes.to_vec());
    };
    let head = String::from_utf8_lossy(&bytes[..end]);
    let headers = head.lines().filter_map(|line| line.split_once(':'));
    headers.fold(Message::bare(String::new(), bytes[end + 2..].to_vec()), |it, (name, value)| {
        it.with_header(name.to_owned(), value)
    })
}

fn envelope(bytes: &[u8]) {
    let message = message(bytes);
    let subjects = Subjects::default();
    if let Ok(trigger) = Trigger::read(&message) {
        let correlation_id = trigger.correlation_id.unwrap_or_default();
        let run = Run { correlation_id, traceparent: trigger.traceparent.unwrap_or_default(), ..Run::default() };
        let sent = Message::binary(String::new(), "t", "1", &run.lineage("c"), Default::default());
        assert!(sent.headers.iter().all(|(_, value)| !value.contains(['\r', '\n'])));
        assert_eq!(sent.attribute("correlationid"), Ok(Some(run.correlation_id)));
    }
    if let Ok(letter) = DeadLetter::read(&message) {
        assert!(letter.run_id().iter().all(|id| id.is_well_formed()));
    }
    if let Ok(work) = Work::read(bytes.to_vec().into()) {
        assert!(work.run().id.is_well_formed());
        let again = Work { format: 1, body: Some(work.clone()) }.encode_to_vec();
        assert_eq!(Work::read(again.into()), Ok(work));
    }
    let Ok((_, body)) = Record::read(bytes.to_vec().into()) else { return };
    // As the runtime does, before anything reads them.
    body.data().into_iter().for_each(|data| data.fill(quorate_wire::Content::new("null".into())));
    match body {
        Body::Outcome(outcome) => {
            drop((outcome.envelope(), outcome.event(&subjects, false), DeadLetter::of_run(&outcome)))
        }
        Body::Verdict(verdict) => drop(verdict.envelope(&Run::default(), &Instance::new("step", &[]))),
        _ => {}
    }
}

#[test]
fn the_kept_inputs_pass() {
    for (name, target) in TARGETS {
        let files = std::fs::read_dir(format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(files.map(|file| target(&std::fs::read(file.unwrap().path()).unwrap())).count() > 0);
    }
}
