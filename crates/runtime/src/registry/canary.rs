//! A version that gets a share of a workflow's runs, beside the current one. Nothing here does I/O.

use quorate_flow::canary::{LABEL, Limits, is_drawn};
use quorate_flow::labels::labels_of;
use quorate_plan::{Plan, breaking_changes};
use quorate_wire::{Code, Data, Error as Refusal, RunId};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Deployed, RegistryEntry};
use crate::Origin;

/// What a deployment asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CanaryTerms {
    pub percent: u8,
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub version: Version,
    pub terms: CanaryTerms,
    pub since_ms: u64,
    /// Once it has one, it gets no more runs. It stays, to be shown, until the next change of versions.
    pub withdrawal: Option<Withdrawal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    pub reason: String,
    pub at_ms: u64,
    pub is_announced: bool,
}

/// The canary of a version that was not asked for by name.
pub struct Rival {
    pub deployed: Deployed,
    pub(super) name: String,
    pub(super) percent: u8,
}

fn refuse(reason: impl std::fmt::Display) -> Result<(), Refusal> {
    Err(Refusal::fatal(Code::IncompatibleChange, format!("it cannot be a canary: {reason}")))
}

/// Callers do not know which of the two they get.
pub(super) fn check_can_share_runs(current: &Plan, new: &Plan, limits: Limits) -> Result<(), Refusal> {
    if let changes @ [_, ..] = &breaking_changes(current, new)[..] {
        return refuse(changes.join("; "));
    }
    let ways_in = |plan: &Plan| json!([plan.trigger, plan.idempotency_key, plan.conversation().is_some()]);
    if ways_in(current) != ways_in(new) {
        return refuse("its trigger, its idempotency key or its conversation differs");
    }
    if new.conversation().is_some() && limits != Limits::default() {
        return refuse(
            "a conversation's turns go wrong together, so they cannot be judged as runs; leave out the limits",
        );
    }
    if limits.cost.is_some() && current.calls().chain(new.calls()).next().is_some() {
        return refuse("a limit on cost would not see its children's");
    }
    Ok(())
}

impl RegistryEntry {
    pub fn live_canary(&self) -> Option<&Canary> {
        self.canary.as_ref().filter(|canary| canary.withdrawal.is_none())
    }

    /// The value of the label of its runs.
    pub fn canary_name(&self, canary: &Canary) -> String {
        format!("{:.160}@{:.90}", self.workflow_id, canary.version.to_string())
    }

    /// The name of the shared value that holds the canary's standing.
    pub fn standing_name(&self) -> String {
        format!("canary.{}", self.workflow_id)
    }

    /// `before` is the entry as it was before the version was deployed, and has another as its current.
    pub(super) fn start_canary(
        &mut self,
        before: &Self,
        version: &Version,
        terms: CanaryTerms,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        let (current, deployment) = before.resolve(None)?;
        if version <= current {
            return refuse(format_args!("{version} is not above the current version, {current}"));
        }
        if self.versions[version].released != deployment.released {
            return refuse("one of the two is a draft, and the other a release");
        }
        if let Some(other) = before.live_canary().filter(|other| other.version != *version) {
            return refuse(format_args!("{} is one already; promote that, or roll it back", other.version));
        }
        self.current = before.current.clone();
        self.current_since_ms = before.current_since_ms;
        self.versions.entry(version.clone()).and_modify(|deployment| deployment.withdrawn = false);
        let goes_on = before.live_canary().filter(|it| it.terms == terms && self.versions == before.versions);
        let anew = || Canary { version: version.clone(), terms, since_ms: now_ms, withdrawal: None };
        self.canary = Some(goes_on.cloned().unwrap_or_else(anew));
        Ok(())
    }

    pub fn withdraw_canary(&mut self, withdrawal: Withdrawal) {
        if let Some(canary) = self.canary.as_mut().filter(|canary| canary.withdrawal.is_none()) {
            canary.withdrawal = Some(withdrawal);
            self.versions.entry(canary.version.clone()).and_modify(|deployment| deployment.withdrawn = true);
        }
    }
}

impl Deployed {
    /// The version that a new run gets. A run that takes part in the comparison gains its label.
    pub(crate) fn draw(&self, id: &RunId, input: &Data, origin: &mut Origin) -> &Self {
        let Some(rival) = self.rival.as_ref().filter(|_| origin.replay_of.is_none()) else { return self };
        let mut labels = origin.labels.clone();
        labels.insert(LABEL.to_owned(), rival.name.clone());
        // A canary never costs a caller a run that the current version would take.
        let takes_it = |plan: &Plan| {
            quorate_flow::check_input(plan, input.value()).is_ok() && labels_of(plan, input.value(), &labels).is_ok()
        };
        if !takes_it(&self.plan) || !takes_it(&rival.deployed.plan) {
            return self;
        }
        origin.labels = labels;
        let key = self.conversation_of(input.value(), origin).unwrap_or_else(|| id.to_string());
        if is_drawn(&rival.name, &key, rival.percent) { &rival.deployed } else { self }
    }
}
