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
}

/// The canary of a version that was not asked for by name.
pub struct DeployedCanary {
    pub deployed: Deployed,
    pub(super) name: String,
    pub(super) percent: u8,
}

fn refuse(reason: impl std::fmt::Display) -> Result<(), Refusal> {
    Err(Refusal::fatal(Code::IncompatibleChange, format!("it cannot be a canary: {reason}")))
}

/// Whoever asks for an alias gets its version whole, even after a withdrawal.
pub(super) fn check_has_no_alias(aliases: &[String]) -> Result<(), Refusal> {
    match aliases.first() {
        Some(alias) => {
            refuse(format_args!("all who ask for `{alias}` would get it; set the alias once it is promoted"))
        }
        None => Ok(()),
    }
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
    let scoring = |plan: &Plan| plan.scoring.as_ref().map(|it| json!([it.sample_rate, it.scorers]));
    if limits.score && (scoring(new).is_none() || scoring(current) != scoring(new)) {
        return refuse("a limit on score needs the same `scoring` in both versions");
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

    /// `before` is the entry as it was before the version was added, and has another as its current.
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
        self.versions.entry(version.clone()).and_modify(|deployment| deployment.withdrawn = false);
        let goes_on = before.live_canary().filter(|it| it.terms == terms && self.versions == before.versions);
        let anew = || Canary { version: version.clone(), terms, since_ms: now_ms, withdrawal: None };
        self.canary = Some(goes_on.cloned().unwrap_or_else(anew));
        Ok(())
    }

    pub fn withdraw_canary(&mut self, reason: &str, at_ms: u64) {
        if let Some(canary) = self.canary.as_mut().filter(|canary| canary.withdrawal.is_none()) {
            canary.withdrawal = Some(Withdrawal { reason: reason.to_owned(), at_ms });
            self.versions.entry(canary.version.clone()).and_modify(|deployment| deployment.withdrawn = true);
            self.unannounced_canaries.push(canary.clone());
        }
    }

    /// It was compared with a version that is no longer current. Unless it succeeds that one, it is withdrawn.
    pub(super) fn end_canary(&mut self, successor: &Version, now_ms: u64) {
        if self.canary.as_ref().is_some_and(|canary| canary.version != *successor) {
            self.withdraw_canary(&format!("{successor} has become current"), now_ms);
        }
        self.canary = None;
    }
}

impl Deployed {
    /// The version that a new run gets. A run that takes part in the comparison gains its label.
    pub(crate) fn draw(&self, id: &RunId, input: &Data, origin: &mut Origin) -> &Self {
        let Some(canary) = self.canary.as_ref().filter(|_| origin.replay_of.is_none()) else { return self };
        let mut labels = origin.labels.clone();
        labels.insert(LABEL.to_owned(), canary.name.clone());
        // A canary never costs a caller a run that the current version would take.
        let takes_it = |plan: &Plan| {
            quorate_flow::check_input(plan, input.value()).is_ok() && labels_of(plan, input.value(), &labels).is_ok()
        };
        if !takes_it(&self.plan) || !takes_it(&canary.deployed.plan) {
            return self;
        }
        origin.labels = labels;
        let key = self.conversation_of(input.value(), origin).unwrap_or_else(|| id.to_string());
        if is_drawn(&canary.name, &key, canary.percent) { &canary.deployed } else { self }
    }
}
