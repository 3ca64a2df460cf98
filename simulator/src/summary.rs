//! What many seeds came to. It does not depend on the order in which they are added.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use quorate_plan::{Action, Kind, Plan};
use quorate_wire::{Body, Key, Status};

use crate::{Fault, Played, Violation};

/// One way in which runs of the workflow ended.
#[derive(Clone, Copy, Debug)]
pub struct Reached {
    pub runs: u64,
    pub first_seed: u64,
}

#[derive(Default)]
pub struct Summary {
    pub seeds: u64,
    /// Children and replays included.
    pub runs: u64,
    pub faults: BTreeMap<Fault, u64>,
    /// By status, and the code of the first error.
    pub outcomes: BTreeMap<(Status, Option<String>), Reached>,
    /// By workflow and step.
    pub steps_never_run: BTreeSet<(String, String)>,
    /// By workflow and the mark of an arm: what its route looks at, and the value that selects it.
    pub branches_never_taken: BTreeMap<(String, String), (String, String)>,
    /// Of one run with its children.
    pub most_model_calls: u64,
    /// In the order of their seeds.
    pub violations: Vec<Violation>,
}

impl Summary {
    pub(crate) fn of(plans: &[Plan]) -> Self {
        let mut summary = Self::default();
        for plan in plans.iter().flat_map(Plan::with_inline) {
            let id = &plan.workflow.id;
            let steps = plan.own_steps().filter(|step| !matches!(step.action, Action::Compensate));
            summary.steps_never_run.extend(steps.map(|step| (id.clone(), step.id.clone())));
            for node in &plan.nodes {
                let Kind::Route { title, arms } = &node.kind else { continue };
                for mark in arms.iter().flat_map(|arm| &arm.label) {
                    let label = mark.split_once(' ').unwrap_or_default().1.to_owned();
                    summary.branches_never_taken.insert((id.clone(), mark.clone()), (title.clone(), label));
                }
            }
        }
        summary
    }

    pub(crate) fn add(&mut self, played: Played) {
        self.seeds += 1;
        self.runs += played.runs.len() as u64;
        played.faults.iter().for_each(|(fault, count)| *self.faults.entry(*fault).or_default() += count);
        played.branches_taken.iter().for_each(|branch| drop(self.branches_never_taken.remove(branch)));
        // A parent is admitted before its children.
        let mut roots = HashMap::new();
        let mut calls = HashMap::<_, u64>::new();
        for history in played.runs.iter().filter(|history| history.admission.run.scored_run().is_none()) {
            let run = &history.admission.run;
            let root = run.parent.as_ref().and_then(|parent| roots.get(&parent.run).copied()).unwrap_or(&run.id);
            roots.insert(&run.id, root);
            *calls.entry(root).or_default() += played.model_calls.get(&run.id).unwrap_or(&0);
            for (key, body) in &history.records {
                let step = match (key, body) {
                    (Key::Start { step, .. }, Body::Start(start)) if !start.message.is_empty() => step,
                    (Key::Call(step), _) => step,
                    _ => continue,
                };
                self.steps_never_run.remove(&(run.workflow_id.clone(), step.id().to_owned()));
            }
            if let Some(outcome) = history.outcome().filter(|_| run.parent.is_none() && run.replay_of.is_none()) {
                let way = (outcome.ending.status(), outcome.ending.errors.first().map(|error| error.code.clone()));
                let reached = self.outcomes.entry(way).or_insert(Reached { runs: 0, first_seed: played.seed });
                *reached = Reached { runs: reached.runs + 1, first_seed: reached.first_seed.min(played.seed) };
            }
        }
        self.most_model_calls = calls.into_values().fold(self.most_model_calls, u64::max);
        self.violations.extend(played.violations);
        self.violations.sort_by_key(|violation| violation.seed);
    }
}
