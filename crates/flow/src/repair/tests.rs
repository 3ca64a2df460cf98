use quorate_formats::{Source, Strictness, read_contract};
use quorate_wire::{ChildCall, Data, Ending, Response, Run, Start, Status, Stop, Terms};
use serde_json::{Value, json};

use super::*;

const LEASE_MS: u64 = 10_000;
const STEP_TIMEOUT_MS: u64 = 9_000_000;

type Record = (Key, Body);

fn plan(pattern: Value) -> Plan {
    let contract = json!({"workflow_id": "w", "agent_roles": {"a": {}, "b": {}}, "execution_pattern": pattern});
    let reading = read_contract(&Source::new("w.json", contract.to_string()), Strictness::Draft);
    reading.plan.unwrap_or_else(|| panic!("{:?}", reading.faults))
}

fn one_step() -> Plan {
    plan(json!({"primary": "sequential", "steps": [{"agent_role": "a", "timeout_ms": STEP_TIMEOUT_MS}]}))
}

fn two_branches() -> Plan {
    plan(json!({"primary": "parallel", "tasks": [{"agent_role": "a"}, {"agent_role": "b"}]}))
}

/// The run starts at time 0, and writes nothing later.
fn check(plan: &Plan, records: &[Record], now_ms: u64, repaired_at_ms: u64) -> (Vec<Repair>, Schedule) {
    let run = Run { id: RunId::derive("test", "w", "1"), ..Run::default() };
    let admission = Admission { run, input: Data::new(json!({})), ..Admission::default() };
    let timing = Timing { now_ms, lease_ms: LEASE_MS, touched_at_ms: 0, repaired_at_ms };
    repairs(plan, &admission, records, timing).unwrap()
}

fn step() -> Instance {
    Instance::new("a", &[])
}

fn started() -> Record {
    (Key::Start { step: step(), attempt: 1, claim: 0 }, Start::default().into())
}

fn succeeded() -> Record {
    let ending = Ending { output: Some(Data::new(json!({}))), ..Ending::of(Status::Success, []) };
    (Key::Verdict { step: step(), attempt: 1 }, Verdict { attempt: 1, ending, ..Verdict::default() }.into())
}

fn waits(slot: u32, timeout_ms: Option<u64>) -> Record {
    let wait = Wait { terms: Terms { timeout_ms, ..Terms::default() }, ..Wait::default() };
    (Part::Wait.key(&step(), &Slot::new(slot)), wait.into())
}

fn answered(slot: u32) -> Record {
    (Part::Response.key(&step(), &Slot::new(slot)), Response::default().into())
}

fn name(repair: &Repair) -> &'static str {
    match repair {
        Repair::Cancel { .. } => "cancel",
        Repair::SendEvent(..) => "event",
        Repair::Finish(_) => "finish",
        Repair::CheckBarrier(_) => "barrier",
        Repair::TimeOut(_) => "time out",
        Repair::CheckQueue(step) if step.child.is_some() => "child",
        Repair::CheckQueue(_) => "queue",
    }
}

#[test]
fn quiet_runs() {
    let stop = (Key::Stop, Stop::default().into());
    let call = (Key::Call(step()), ChildCall::default().into());
    let hour = INTERVAL_WHILE_WAITING_MS;
    for (case, records, now_ms, expected, check_at_ms) in [
        ("its message may be on the way", vec![], 1000, "", 5000),
        ("its message should be queued", vec![], 8000, "queue", 16_000),
        ("it has long been quiet", vec![started()], 1_000_000, "queue", 1_000_000 + LONGEST_INTERVAL_MS),
        ("its deadline is near", vec![], STEP_TIMEOUT_MS - 1, "queue", STEP_TIMEOUT_MS),
        ("its deadline has passed", vec![], STEP_TIMEOUT_MS, "time out", STEP_TIMEOUT_MS + LONGEST_INTERVAL_MS),
        ("it has called a child", vec![call], 8000, "child", 16_000),
        ("only its outcome is missing", vec![succeeded()], 8000, "finish", 16_000),
        ("it is being cancelled", vec![stop], 8000, "cancel", 16_000),
        ("it waits for a person", vec![waits(1, None)], 8000, "", 8000 + hour),
        ("the wait has a deadline", vec![waits(1, Some(20_000))], 8000, "", 20_000),
        ("the wait has expired", vec![waits(1, Some(7000))], 8000, "queue", 16_000),
        ("the wait was answered", vec![waits(1, None), answered(1)], 8000, "queue", 16_000),
        ("one of two was answered", vec![waits(1, None), waits(2, None), answered(2)], 8000, "queue", 16_000),
        ("it has run since", vec![waits(1, None), answered(1), started(), waits(2, None)], 8000, "", 8000 + hour),
        ("a result overtook the wait", vec![waits(1, None), succeeded()], 8000, "event, finish", 16_000),
    ] {
        let (repairs, schedule) = check(&one_step(), &records, now_ms, 0);
        assert_eq!(repairs.iter().map(name).collect::<Vec<_>>().join(", "), expected, "{case}");
        assert_eq!(schedule.check_at_ms, check_at_ms, "{case}");
    }
}

#[test]
fn queues() {
    for (case, repaired_at_ms, oldest_at_ms, is_lost) in [
        ("an empty queue", 0, None, true),
        ("a message as old as its own", 0, Some(5000), false),
        ("only newer messages", 0, Some(5001), true),
        ("the message of an earlier repair", 20_000, Some(20_001), false),
    ] {
        let (repairs, _) = check(&one_step(), &[], 60_000, repaired_at_ms);
        let [Repair::CheckQueue(step)] = &repairs[..] else { panic!("{repairs:?}") };
        assert_eq!(step.is_lost(oldest_at_ms), is_lost, "{case}");
    }
}

#[test]
fn a_step_that_was_answered_is_sent_once_although_its_queue_holds_an_older_message() {
    let (key, _) = answered(1);
    let answer: Record = (key, Response { at_ms: 2000, ..Response::default() }.into());
    let claim = Start { message: "a position".to_owned(), ..Start::default() };
    let claimed: Record = (Key::Start { step: step(), attempt: 1, claim: 2 }, claim.into());
    for (case, records, repaired_at_ms, is_lost) in [
        ("nothing has followed", vec![waits(1, None), answer.clone()], 0, true),
        ("it has been sent again", vec![waits(1, None), answer.clone()], 8000, false),
        ("a worker has taken it", vec![waits(1, None), answer, claimed], 0, false),
    ] {
        let (repairs, _) = check(&one_step(), &records, 20_000, repaired_at_ms);
        let [Repair::CheckQueue(step)] = &repairs[..] else { panic!("{case}: {repairs:?}") };
        assert_eq!(step.is_lost(Some(0)), is_lost, "{case}");
    }
}

#[test]
fn barriers() {
    let plan = two_branches();
    let (repairs, _) = check(&plan, &[succeeded()], 8000, 0);
    let [Repair::CheckBarrier(barrier), Repair::CheckQueue(_)] = &repairs[..] else { panic!("{repairs:?}") };
    let mark = crate::mark(fork_at(&plan, &barrier.opening.token).unwrap().0, &barrier.arrivals[0]);
    for (case, arrivals, is_decided, expected) in [
        ("the store has lost the barrier", None, false, (true, false)),
        ("it has lost an arrival", Some(0), false, (true, false)),
        ("it has all that the journal has", Some(1), false, (false, false)),
        ("all branches have arrived", Some(2), false, (false, true)),
        ("it was decided and not closed", Some(1), true, (false, true)),
    ] {
        let tally = arrivals.map(|count| Tally::from([(mark.to_string(), count)]));
        assert_eq!(needs_restoring(barrier, tally.as_ref()), expected.0, "{case}");
        assert_eq!(needs_coordinator(&plan, barrier, tally.as_ref(), is_decided), Ok(expected.1), "{case}");
    }
}

#[test]
fn presences() {
    let open = Presence { is_admitted: true, matches_copy: true, ..Presence::default() };
    for (case, presence, expected) in [
        ("an open run", open, Triage::Repair),
        ("one that the broker has lost", Presence::default(), Triage::MarkLost),
        ("one that has just ended", Presence { is_announced: true, ..open }, Triage::AwaitCopying),
        ("one that was rewound", Presence { matches_copy: false, ..open }, Triage::AwaitCopying),
        ("one that was rewound under its closure", Presence { closed_at_ms: Some(60), ..open }, Triage::RemoveClosure),
        ("a late duplicate's admission", Presence { closed_at_ms: Some(59), ..open }, Triage::MarkLost),
    ] {
        assert_eq!(triage(presence, 60), expected, "{case}");
    }
}

#[test]
fn a_run_of_format_1_whose_expression_now_fails_is_stopped() {
    let steps = json!([{"agent_role": "a"}, {"agent_role": "b", "with": "previous + 1"}]);
    let mut plan = plan(json!({"primary": "sequential", "steps": steps}));
    for (format, wanted) in [(2, "finish"), (1, "cancel")] {
        plan.format = format;
        let (repairs, _) = check(&plan, &[succeeded()], 8000, 0);
        assert_eq!(repairs.iter().map(name).collect::<Vec<_>>(), [wanted]);
    }
}
