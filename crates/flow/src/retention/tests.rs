use super::*;

const NOW_MS: u64 = 10_000_000;

fn stamp(sequence: u64) -> Stamp {
    Stamp { sequence, at_ms: sequence * 10 }
}

fn progress() -> CopyProgress {
    CopyProgress { database_id: "ours".into(), incarnation: "first".into(), pass: 2, position: stamp(100), revision: 7 }
}

fn binding(database_id: &str, revision: u64, copied: (u64, u64)) -> Binding {
    Binding { database_id: database_id.into(), revision, copied }
}

#[test]
fn bindings() {
    use BindingState::*;
    for (case, binding, expected) in [
        ("a new fleet", None, Unbound),
        ("in step", Some(binding("ours", 7, (2, 100))), Bound),
        ("copied further since", Some(binding("ours", 7, (2, 40))), Bound),
        ("a revision whose acknowledgement was lost", Some(binding("ours", 8, (2, 100))), Bound),
        ("revised in an earlier pass", Some(binding("ours", 7, (1, 900))), Bound),
        ("another database", Some(binding("theirs", 7, (2, 100))), OtherDatabase),
        ("a restored database", Some(binding("ours", 9, (2, 101))), DatabaseIsOlder),
        ("a database from an earlier pass", Some(binding("ours", 9, (3, 1))), DatabaseIsOlder),
        ("a restored broker", Some(binding("ours", 6, (2, 100))), BrokerIsOlder),
    ] {
        assert_eq!(check_binding(&progress(), binding.as_ref()), expected, "{case}");
    }
}

#[test]
fn starting_again_puts_the_database_in_step_with_the_binding() {
    for binding in [binding("ours", 9, (5, 300)), binding("ours", 0, (0, 0))] {
        let fresh = start_again(&progress(), &binding, "first".into());
        assert!(fresh.pass > progress().pass && fresh.position == Stamp::default());
        assert_eq!(check_binding(&fresh, Some(&binding)), BindingState::Bound);
        assert_eq!(check_binding(&fresh, Some(&binding.revised(&progress()))), BindingState::Bound);
    }
}

#[test]
fn unbound_fleets() {
    for (case, incarnation, has_closed_runs, expected) in [
        ("a fleet without history", "other", false, true),
        ("the database that has been copying it", "first", true, true),
        ("a fleet whose history is elsewhere", "other", true, false),
    ] {
        assert_eq!(may_bind(&progress(), incarnation, has_closed_runs), expected, "{case}");
    }
}

#[test]
fn journals() {
    use JournalState::*;
    for (case, incarnation, last_sequence, first_unproved, expected) in [
        ("emptied by the ledger", "first", 100, None, Continues),
        ("grown since", "first", 130, Some(101), Continues),
        ("made anew", "second", 130, Some(101), Replaced),
        ("rewound, and empty", "first", 0, None, Rewound),
        ("rewound, with new runs", "first", 99, Some(1), Rewound),
        ("rewound, and grown to the position", "first", 100, Some(100), Unproved),
        ("rewound, and grown past it", "first", 500, Some(3), Unproved),
    ] {
        let journal = JournalFacts { incarnation: incarnation.into(), last_sequence, first_unproved };
        assert_eq!(check_journal(&progress(), &journal), expected, "{case}");
    }
}

#[test]
fn admissions_under_a_known_id() {
    use Closed::*;
    use RunState::*;
    for (case, state, is_unconfirmed, started_at_ms, closed, expected) in [
        ("a late duplicate", Ended, false, 2, BeforeAdmission, false),
        ("a late duplicate while copying starts again", Ended, true, 2, BeforeAdmission, false),
        ("a closed run that is copied again", Ended, true, 1, AfterAdmission, false),
        ("a key that has expired", Ended, false, 2, Never, true),
        ("a run that a rewind has opened again", Ended, true, 1, Never, true),
        ("a run that came before a restored closure", Ended, true, 2, AfterAdmission, true),
        ("the key of a lost run", Lost, false, 2, Never, true),
        ("a run that ended after the database was copied", Open, true, 1, AfterAdmission, true),
    ] {
        let held = HeldRun { id: RunId::default(), state, started_at_ms: 1, is_unconfirmed };
        assert_eq!(replaces(&held, started_at_ms, closed), expected, "{case}");
    }
}

#[test]
fn closings() {
    use Closing::*;
    let entry = |owner, quiet_ms| JournalEntry {
        id: RunId::default(),
        owner,
        last: stamp(5),
        touched_at_ms: NOW_MS - quiet_ms,
        is_unconfirmed: false,
    };
    let run = |state, kept_until_ms| entry(Owner::Run { state, kept_until_ms, input_digest: "d".into() }, 0);
    let batch = |is_completed, quiet_ms| entry(Owner::Batch { is_completed }, quiet_ms);
    let soon = WaitUntil(NOW_MS + RECHECK_MS);
    for (case, entry, awaits_copying, expected) in [
        ("an open run", run(RunState::Open, 0), false, WaitUntil(NEVER)),
        ("a young run", run(RunState::Ended, NOW_MS + 1), false, WaitUntil(NOW_MS + 1)),
        ("an ended run", run(RunState::Ended, NOW_MS), false, Close { input_digest: "d".into() }),
        ("one that may be open again", run(RunState::Ended, 0), true, soon.clone()),
        ("a lost run with records", run(RunState::Lost, 0), false, WaitUntil(NOW_MS + ORPHAN_MS)),
        ("a lost run without", JournalEntry { last: Stamp::default(), ..run(RunState::Lost, 0) }, false, Release),
        ("an open batch", batch(false, 0), false, soon),
        ("an abandoned batch", batch(false, ORPHAN_MS), false, Discard),
        ("a completed batch", batch(true, 0), false, Discard),
        ("records before their admission", entry(Owner::Unknown, 1), false, WaitUntil(NOW_MS - 1 + ORPHAN_MS)),
        ("records that none followed", entry(Owner::Unknown, ORPHAN_MS), false, Discard),
    ] {
        assert_eq!(closing(&entry, awaits_copying, NOW_MS), expected, "{case}");
    }
}

#[test]
fn removals_from_the_journal() {
    let closed = |last, age_ms| ClosedEntry { id: RunId::default(), last: stamp(last), closed_at_ms: NOW_MS - age_ms };
    for (case, first_kept, entries, trimmed, purged) in [
        ("nothing is closed", None, vec![], None, vec![]),
        ("all is closed", None, vec![closed(4, 0), closed(9, 0)], Some(9), vec![]),
        ("an open run overlaps the second", Some(7), vec![closed(4, 0), closed(9, 0)], Some(4), vec![]),
        ("it has held the second up for too long", Some(7), vec![closed(4, 61), closed(9, 61)], Some(4), vec![9]),
        ("an open run is at the front", Some(1), vec![closed(4, 61), closed(9, 60)], None, vec![4]),
    ] {
        let found = removals(first_kept, entries, 60, NOW_MS);
        assert_eq!(found.trim.last().map(|entry| entry.last), trimmed.map(stamp), "{case}");
        assert_eq!(found.purge.iter().map(|entry| entry.last.sequence).collect::<Vec<u64>>(), purged, "{case}");
    }
}

#[test]
fn expiries() {
    let old = || OldRun { ended_at_ms: NOW_MS - 61, ..OldRun::default() };
    for (case, run, has_dead_letter, expected) in [
        ("an old run", old(), false, true),
        ("a recent one", OldRun { ended_at_ms: NOW_MS - 60, ..old() }, false, false),
        ("one with a dead letter", old(), true, false),
        ("one that is still in the journal", OldRun { is_in_journal: true, ..old() }, false, false),
        ("a child", OldRun { has_kept_parent: true, ..old() }, false, false),
        ("one that is being replayed", OldRun { has_kept_replay: true, ..old() }, false, false),
    ] {
        assert_eq!(expires(&run, has_dead_letter, 60, NOW_MS), expected, "{case}");
    }
}
