//! The families of figures that a run's contract demands, each gathered from what supplies it.

use std::collections::{BTreeMap, HashSet};

use quorate_plan::{Family, Plan, Step, Transport};
use quorate_runtime::History;
use quorate_wire::{Answer, Body, Feedback, Key, Part, from_millionths};
use serde_json::{Value, json};

fn retrieval(plan: &Plan, history: &History) -> Value {
    let of_prompts = plan.steps().filter_map(Step::agent).flat_map(|agent| &agent.knowledge).map(|search| &search.tool);
    let searching =
        plan.tools.values().chain(of_prompts).filter(|tool| matches!(tool.transport, Transport::Knowledge(_)));
    let names: HashSet<&String> = searching.map(|tool| &tool.name).collect();
    let intents = history.intents().filter(|(.., intent)| names.contains(&intent.tool));
    let searches: HashSet<_> = intents.map(|(step, slot, _)| (step, slot)).collect();
    let passages_of = |record: &(Key, Body)| match record {
        (Key::Part(Part::Receipt, step, slot), Body::Receipt(receipt)) if searches.contains(&(step, slot)) => {
            Some(receipt.output.as_ref()?.value().as_array().map_or(0, Vec::len))
        }
        _ => None,
    };
    let found: Vec<usize> = history.records.iter().filter_map(passages_of).collect();
    let empty = found.iter().filter(|count| **count == 0).count();
    json!({"searches": found.len(), "empty_searches": empty, "passages": found.iter().sum::<usize>()})
}

/// Null if the run has not been scored.
fn groundedness(ledger: &Answer) -> Value {
    let score = ledger.scores.iter().find(|score| score.scorer == Family::SCORER);
    json!(score.map(|score| json!({"passed": score.passed, "grade": score.grade.map(from_millionths)})))
}

/// How often gates and people decided what. Null while the run is open.
fn risk_alignment(history: &History) -> Value {
    let Some(outcome) = history.outcome() else { return Value::Null };
    let mut counts = BTreeMap::<&str, usize>::new();
    for ruling in &outcome.notes.policy {
        *counts.entry(&ruling.decision).or_default() += 1;
    }
    json!(counts)
}

fn user_trust(ledger: &Answer) -> Value {
    let (reviews, feedback): (Vec<&Feedback>, Vec<_>) = ledger.feedback.iter().partition(|it| it.is_review());
    let good = feedback.iter().filter(|it| it.is_good).count();
    let review = reviews.first().map(|review| review.rating());
    json!({"good": good, "bad": feedback.len() - good, "review": review})
}

/// `ledger` has the run's scores and feedback.
pub fn families(plan: &Plan, history: &History, ledger: &Answer) -> Value {
    let figures = |family| match family {
        Family::Retrieval => retrieval(plan, history),
        Family::Groundedness => groundedness(ledger),
        Family::Cost => json!(history.outcome().map(|outcome| outcome.notes.usage)),
        Family::RiskAlignment => risk_alignment(history),
        Family::UserTrust => user_trust(ledger),
    };
    let name = |family| json!(family).as_str().unwrap_or_default().to_owned();
    plan.families.iter().map(|family| (name(*family), figures(*family))).collect()
}
