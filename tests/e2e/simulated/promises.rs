//! The promises, under simulated faults. `SEEDS=0..1000` plays those seeds of the generated contracts, and
//! `TRIGGERS=100` gives each seed that many.

use std::collections::BTreeMap;

use quorate_formats::{Severity, Source, Strictness, find_contracts, read_contract, read_family};
use quorate_plan::{Assuming, Plan, most_model_calls};
use quorate_runtime::History;
use quorate_simulator::{Fault, Played, Promise, Sabotage, Simulation, Violation};
use quorate_wire::{Body, Key, Response, Status, WaitKind};
use serde_json::{Value, json};

use super::contracts::{Workflow, family};
use super::reference::{End, possible_ends, without_votes};
use crate::support::*;

fn plan(contract: &Value) -> Plan {
    let reading = read_contract(&Source::new("w.json", format!("{contract:#}")), Strictness::Draft);
    let errors = reading.faults.iter().filter(|it| it.severity == Severity::Error).map(ToString::to_string);
    reading.plan.unwrap_or_else(|| panic!("{}", errors.collect::<Vec<_>>().join("\n")))
}

#[track_caller]
fn assert_kept(played: &Played, of: &str) {
    let told =
        |it: &Violation| format!("seed {}: {}: {}\n{}", it.seed, it.promise.name(), it.message, it.story.join("\n"));
    // A parent's fault is often its child's.
    let first_few: Vec<String> = played.violations.iter().take(4).map(told).collect();
    assert!(first_few.is_empty(), "{of}, {}", first_few.join("\n"));
}

/// Returns whether the run is one that the reference knows about.
fn assert_as_reference(workflow: &Workflow, history: &History, seed: u64) -> bool {
    let ending = &history.outcome().unwrap().ending;
    let run = &history.admission.run;
    let was_halted = ending.status() == Status::Cancelled && history.get(&Key::Stop).is_some();
    if was_halted || run.undoes.is_some() {
        return false;
    }
    let result = ending.output.as_ref().map(|output| without_votes(output.value()));
    let is_it = |end: &End| match end {
        Ok(it) => {
            ending.status() == if it.is_partial { Status::Partial } else { Status::Success }
                && result.as_ref() == Some(&it.previous)
        }
        Err(status) => *status == ending.status(),
    };
    let ends = possible_ends(&workflow.root, history);
    assert!(
        ends.iter().any(is_it),
        "seed {seed}: run {} ended as {ending:?} {result:?}, and not as one of {ends:?}\n{}",
        run.id,
        workflow.contract
    );
    true
}

/// These broke a promise only with a hundred triggers.
const BUSY_SEEDS: [u64; 3] = [2364, 4022, 4161];

/// By default, the first few and those that once broke a promise.
fn seeds() -> Vec<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return (0..12)
            .chain([131, 488, 701, 828, 1133, 1334, 1380, 1883, 2435, 2667, 2763, 4185, 4444, 4700])
            .chain(BUSY_SEEDS)
            .collect();
    };
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..1000");
    (first.parse().unwrap()..end.parse().unwrap()).collect()
}

#[test]
fn generated_contracts_keep_every_promise_and_match_the_reference() {
    let counts = std::sync::Mutex::new(BTreeMap::<&str, u64>::new());
    let play = |seed| {
        let workflows = family(seed);
        let mut simulation = Simulation::of(workflows.iter().map(|it| plan(&it.contract)).collect());
        simulation.prices.insert("default".to_owned(), (1.0, 5.0));
        if let Ok(triggers) = std::env::var("TRIGGERS") {
            simulation.runs = triggers.parse().expect("TRIGGERS is a number");
        } else if BUSY_SEEDS.contains(&seed) {
            simulation.runs = 100;
        }
        let played = simulation.play(seed);
        assert_kept(&played, &workflows.last().unwrap().contract.to_string());
        let mut counts = counts.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        for history in &played.runs {
            let workflow = workflows.iter().find(|it| it.id == history.admission.run.workflow_id).unwrap();
            *counts.entry("compared").or_default() += u64::from(assert_as_reference(workflow, history, seed));
            *counts.entry(history.outcome().unwrap().ending.status().name()).or_default() += 1;
        }
        *counts.entry("runs").or_default() += played.runs.len() as u64;
        *counts.entry("faults").or_default() += played.faults.values().sum::<u64>();
    };
    let play = &play;
    let cores = std::thread::available_parallelism().unwrap().get();
    // Each on a thread of its own, so that one failure does not hide the seeds after it.
    let fails = move |seed: &u64| std::thread::scope(|threads| threads.spawn(|| play(*seed)).join().is_err());
    let failed: Vec<u64> = std::thread::scope(|threads| {
        let share = |core| {
            threads.spawn(move || seeds().into_iter().skip(core).step_by(cores).filter(fails).collect::<Vec<_>>())
        };
        (0..cores).map(share).collect::<Vec<_>>().into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(failed, [0; 0], "these seeds failed");
    let counts = counts.into_inner().unwrap();
    println!("{} seeds: {counts:?}", seeds().len());
    assert!(counts["compared"] * 2 > counts["runs"], "{counts:?}");
}

#[test]
fn memories_hold_the_answers_that_were_delivered_and_no_others() {
    let schema = json!({"text": "string", "score": "number"});
    let roles = json!({"agent_roles": {"a": {"output_schema": schema, "memory": {"namespace": "'all'"}}, "b": {}}});
    let gate = |before: &str| json!({"approval_requirements": [{"before": before}]});
    let child = merged(chain("child", &["a", "b"]), roles.clone());
    let call = json!({"step_id": "call", "execution_pattern": {"primary": "hierarchical", "sub_workflows": [{"workflow_id": "child"}]}});
    let parent = merged(draft("w", pattern("sequential", json!([call, agent("a"), agent("b")]))), roles);
    let plans = vec![plan(&child), plan(&merged(parent, gate("b")))];
    let is_chosen = std::env::var("SEEDS").is_ok();
    let seeds: Vec<u64> =
        if is_chosen { seeds().into_iter().take(500).collect() } else { (0..8).chain([39, 189, 217]).collect() };
    let simulation = Simulation::of(plans);
    let mut statuses = std::collections::HashSet::new();
    for played in seeds.into_iter().map(|seed| simulation.play(seed)) {
        assert_kept(&played, "memory");
        statuses.extend(played.runs.iter().map(|run| run.outcome().unwrap().ending.status()));
    }
    assert!(statuses.contains(&Status::Success) && statuses.contains(&Status::Escalated), "{statuses:?}");
}

/// Plays the usual few seeds, or up to 500 of those in `SEEDS`, and returns their runs.
fn runs_of(contract: Value) -> Vec<History> {
    runs_until(contract, |_| true)
}

/// Goes on to further seeds until the runs have what a test is about. Which seeds have it shifts with any change to a plan.
fn runs_until(contract: Value, are_enough: impl Fn(&[History]) -> bool) -> Vec<History> {
    let is_chosen = std::env::var("SEEDS").is_ok();
    let seeds: Vec<u64> = if is_chosen { seeds().into_iter().take(500).collect() } else { (0..3).collect() };
    let simulation = Simulation::of(vec![plan(&contract)]);
    let play = |seed| {
        let played = simulation.play(seed);
        assert_kept(&played, &contract.to_string());
        played.runs
    };
    let mut runs: Vec<History> = seeds.into_iter().flat_map(play).collect();
    for seed in 3..40 {
        if are_enough(&runs) {
            return runs;
        }
        runs.extend(play(seed));
    }
    panic!("no seed led to what the test is about: {contract}")
}

fn responses(runs: &[History]) -> impl Iterator<Item = &Response> {
    runs.iter().flat_map(|run| &run.records).filter_map(|(_, body)| match body {
        Body::Response(response) => Some(response),
        _ => None,
    })
}

#[test]
fn only_what_people_approved_last_is_paid_whoever_corrects_it_and_races() {
    let amount = json!({"amount": {"type": "integer", "minimum": 1, "maximum": 100}});
    let schema = json!({"type": "object", "required": ["amount"], "properties": amount});
    let pay =
        json!({"http": {"url": "http://127.0.0.1:1/"}, "effect": "write", "timeout_ms": 5000, "input_schema": schema});
    let gates = |before: &str, value: &str| {
        json!([
            {"before": before, "when": format!("{value}.amount > 80"), "decision": "block"},
            {"before": before, "when": format!("{value}.amount > 20"), "editable": ["amount"], "required_approvals": 2,
                "timeout_ms": 20_000, "on_timeout": {"approvers": ["others"]}, "on_reject": "skip"}])
    };
    let send = merged(calls("pay"), json!({"step_id": "send", "on_failure": "hold"}));
    let by_a_step = with_tools(json!([send, agent("a")]), json!({"pay": pay}));
    let by_an_agent = with_agent(json!({"pay": pay}), json!({"tools": ["pay"]}));
    for (contract, gates) in [(by_a_step, gates("send", "previous")), (by_an_agent, gates("pay", "arguments"))] {
        let runs = runs_of(merged(contract, json!({"input_contract": schema, "approval_requirements": gates})));
        for (.., intent) in runs.iter().flat_map(History::intents) {
            assert!(intent.arguments.value()["amount"].as_u64().is_some_and(|amount| amount <= 80), "{intent:?}");
        }
        assert!(responses(&runs).any(|response| response.replaced.is_some()), "nobody corrected anything");
    }
}

#[test]
fn turns_come_one_at_a_time_and_a_message_is_a_turn_or_an_answer() {
    let tools = json!({
        "ask": {"ask": {"timeout_ms": 30_000}},
        "to-b": {"handoff": {"role": "b"}},
        "to-staff": {"handoff": {"reviewers": ["staff"], "timeout_ms": 30_000}}});
    let roles = json!({"a": {"tools": ["ask", "to-b"]}, "b": {"tools": ["ask", "to-staff"]}});
    for on_message in ["queue", "interrupt"] {
        let keys =
            json!({"conversation": {"on_message": on_message}, "tool_dependencies": tools, "agent_roles": roles});
        let has_waited = |run: &History| {
            run.records.iter().any(|(_, body)| matches!(body, Body::Wait(wait) if wait.kind() == WaitKind::Turn))
        };
        let was_interrupted = |run: &History| run.outcome().unwrap().envelope().to_string().contains("interrupted");
        runs_until(merged(chain("w", &["a"]), keys), |runs| {
            let has_answer = responses(runs).any(|response| response.message.is_some());
            has_answer && runs.iter().any(if on_message == "queue" { has_waited } else { was_interrupted })
        });
    }
}

#[test]
fn a_call_in_a_batch_is_paid_for_once_and_never_forgotten() {
    let tools = json!({"pay": {"http": {"url": "http://127.0.0.1:1/"}, "effect": "write"}});
    let roles = json!({
        "a": {"batch": true, "tools": ["pay"], "max_output_tokens": 50},
        "b": {"batch": true, "output_schema": {"n": "integer"}, "max_output_tokens": 50}});
    let keys =
        json!({"tool_dependencies": tools, "side_effects": ["pay"], "agent_roles": roles, "budget": {"tokens": 4000}});
    let runs = runs_of(merged(chain("w", &["a", "b"]), keys));
    let replies = responses(&runs).filter(|response| response.kind() == WaitKind::Batch);
    let words: std::collections::BTreeSet<&str> = replies.map(Response::word).collect();
    assert_eq!(words, ["answered", "not_done"].into());
}

#[test]
fn runs_that_a_cap_holds_go_on_when_it_is_lifted() {
    let mut simulation = Simulation::of(vec![plan(&vote("w", &["a", "b", "c"], 2))]);
    simulation.prices.insert("default".to_owned(), (1.0, 5.0));
    simulation.cap_on_cost = Some(1);
    let is_chosen = std::env::var("SEEDS").is_ok();
    let seeds: Vec<u64> = if is_chosen { seeds().into_iter().take(500).collect() } else { (0..4).collect() };
    seeds.into_iter().for_each(|seed| assert_kept(&simulation.play(seed), "a cap"));

    // Without faults, only the cap can keep a run from its first step.
    simulation.has_faults = false;
    let wait_ms = |run: &History| {
        let first_claim = run.records.iter().find_map(|(_, body)| match body {
            Body::Start(start) => Some(start.at_ms),
            _ => None,
        });
        first_claim.map_or(0, |at_ms| at_ms - run.admission.run.started_at_ms)
    };
    let holds_a_run =
        |simulation: &Simulation| (0..3).any(|seed| simulation.play(seed).runs.iter().any(|run| wait_ms(run) > 10_000));
    assert!(holds_a_run(&simulation));
    simulation.cap_on_cost = None;
    assert!(!holds_a_run(&simulation));
}

#[test]
fn every_example_keeps_every_promise() {
    for folder in std::fs::read_dir(repository().join("examples")).unwrap() {
        for (id, path) in find_contracts(&folder.unwrap().path()) {
            let plans = read_family(&path, Strictness::Draft, Severity::Error).plans;
            let summary = Simulation::of(plans).survey(0..2, |played| assert_kept(played, &id));
            assert!(summary.runs >= 26, "{id}: most of its made-up inputs were refused");
        }
    }
}

#[test]
fn a_seed_plays_the_same_every_time_and_seeds_meet_every_kind_of_fault() {
    let simulation = Simulation::of(vec![plan(&vote("w", &["a", "b", "c"], 2))]);
    let digests = [1, 1, 2].map(|seed| simulation.play(seed).digest);
    assert!(digests[0] == digests[1] && digests[1] != digests[2], "{digests:?}");
    let summary = simulation.survey(0..8, |played| assert_kept(played, "a vote"));
    assert_eq!(summary.faults.into_keys().collect::<Vec<_>>(), Fault::ALL);
}

#[test]
fn the_checks_catch_the_loss_of_each_safeguard() {
    let tasks = json!([{"agent_role": "a"}, {"agent_role": "b"}, {"agent_role": "c"}]);
    let pay = json!({"pay": {"http": {"url": "http://127.0.0.1:1/"}, "effect": "write"}});
    for (sabotage, contract, promise) in [
        (Sabotage::CreateOnlyCommit, chain("w", &["a", "b"]), Promise::OneResult),
        (
            Sabotage::BarrierDeduplication,
            draft("w", json!({"primary": "parallel", "tasks": tasks})),
            Promise::OneDecision,
        ),
        (Sabotage::IntentRecord, with_tools(json!([calls("pay")]), pay), Promise::SafeWrites),
        (Sabotage::LedgerProof, chain("w", &["a", "b"]), Promise::History),
        (Sabotage::Recovery, chain("w", &["a", "b"]), Promise::Delivery),
        (Sabotage::ReleaseOfReservation, votes_under_a_budget(3000), Promise::Progress),
    ] {
        let mut simulation = Simulation::of(vec![plan(&contract)]);
        simulation.sabotage = Some(sabotage);
        let seed = (0..200).find(|seed| simulation.play(*seed).violations.iter().any(|it| it.promise == promise));
        let seed = seed.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        println!("{sabotage:?} breaks {} under seed {seed}", promise.name());
        simulation.sabotage = None;
        assert_kept(&simulation.play(seed), "the same seed with the safeguard");
    }
}

#[test]
fn no_run_makes_more_model_calls_than_its_worst_case() {
    for seed in 0..12 {
        let plans: Vec<Plan> = family(seed).iter().map(|it| plan(&it.contract)).collect();
        let bound = most_model_calls(&plans, Assuming::EverythingFails);
        let mut simulation = Simulation::of(plans);
        simulation.has_faults = false;
        assert!(simulation.survey(seed..seed + 1, |_| ()).most_model_calls <= bound, "seed {seed}");
    }
}

#[tokio::test]
async fn simulate_reports_outcomes_dead_branches_and_the_worst_case() {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 9}}});
    let branches = json!([{"condition": true, "next_step": "rare"}, {"condition": false, "next_step": "usual"}]);
    let route = json!({"primary": "conditional", "condition_source": "a.n > 100", "branches": branches});
    let contract = draft("w", json!({"primary": "sequential", "steps": [agent("a"), {"execution_pattern": route}]}));
    let roles = json!({"agent_roles": {"a": {"output_schema": schema, "max_reasks": 1}, "rare": {}, "usual": {}}});
    let place = Place::new();
    place.write("w.yaml", merged(contract, roles));

    let report = place.quorate("simulate w.yaml --seeds 3 --json").await.exits(0).value();
    expect(
        &report,
        json!({"seeds": 3, "outcomes.0.status": "success", "violations": [],
            "branches_never_taken": [{"workflow_id": "w", "condition_source": "a.n > 100", "condition": "true"}],
            "steps_never_run": [{"workflow_id": "w", "step_id": "rare"}],
            "model_calls.most_if_none_fails": 2, "model_calls.worst_case": 3 * 2 + 3}),
    );
    place.quorate("simulate w.yaml --seed 1").await.exits(0).says("the step `rare`").says("No promise was broken.");
}

#[test]
fn each_sampled_run_is_scored_once() {
    let scorers = json!([{"contains": "a"}, {"judge": "It is kind.", "votes": 2}]);
    let contract = merged(chain("w", &["a"]), json!({"scoring": {"sample_rate": 0.5, "scorers": scorers}}));
    let has_scores = |run: &History| run.admission.run.scored_run().is_some() && run.state() == "success";
    runs_until(contract, |runs| runs.iter().any(has_scores));
}

#[test]
fn subgoals_that_depend_on_each_other_keep_every_promise() {
    let subgoal = |id: &str, after: &[&str]| json!({"id": id, "goal": id, "role": "a", "depends_on": after});
    let subgoals =
        [subgoal("p", &[]), subgoal("q", &[]), subgoal("r", &["q"]), subgoal("s", &["p", "r"]), subgoal("t", &["q"])];
    let work_plan = json!({"status": "done", "subgoals": subgoals});
    let settings = json!({"key": "'plan'", "table": {"plan": work_plan}});
    let planned = json!({"step_type": "deterministic", "transform": "lookup", "settings": settings});
    for at_once in [2, 64] {
        let expand = json!({"primary": "expand", "roles": ["a"], "max_concurrency": at_once, "timeout_ms": 3000});
        let steps = json!([planned, {"execution_pattern": expand}]);
        let contract = merged(draft("w", pattern("sequential", steps)), json!({"agent_roles": {"a": {}}}));
        let has_all = |run: &History| {
            let result = run.outcome().and_then(|outcome| outcome.ending.output.as_ref());
            result.is_some_and(|result| !result.value()["s"].is_null())
        };
        runs_until(contract, |runs| runs.iter().any(has_all));
    }
}
