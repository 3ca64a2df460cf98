//! What the registry knows of one workflow, and the rules for changing it. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use quorate_plan::{Plan, PlanHash, Trigger, breaking_changes, is_name};
use quorate_wire::{Code, Error as Refusal};
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use super::canary::Canary;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegistryEntry {
    pub format: u32,
    pub workflow_id: String,
    pub revision: u64,
    pub versions: BTreeMap<Version, Deployment>,
    /// What a trigger gets unless it names a version.
    pub current: Option<Version>,
    pub current_since_ms: u64,
    pub aliases: BTreeMap<String, Version>,
    pub paused: bool,
    /// Of every version there has been, since runs in flight keep their plans.
    pub queues: BTreeSet<String>,
    /// The subjects that any version has listened to.
    pub sources: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// That of the last version which had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub legacy_id: Option<String>,
    /// Those that were withdrawn, until a ledger has sent their events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unannounced_canaries: Vec<Canary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub plan: PlanHash,
    pub source_digest: String,
    /// A release never changes. A draft may be replaced.
    pub released: bool,
    /// It was rolled back from, so ranges pass it by.
    pub withdrawn: bool,
}

impl RegistryEntry {
    pub const FORMAT: u32 = 1;
    /// The queue of definitions that come with their request. An entry of this name, with no version, makes it known.
    pub const INLINE: &str = "_inline";

    /// `wanted` is an alias, a version, or a range. A range takes a draft only if no release matches.
    pub fn resolve(&self, wanted: Option<&str>) -> Result<(&Version, &Deployment), Refusal> {
        let in_range = |range: VersionReq| {
            let is_canary = |version: &Version| self.live_canary().is_some_and(|canary| canary.version == *version);
            let matching = self
                .versions
                .iter()
                .filter(|(version, it)| range.matches(version) && !it.withdrawn && !is_canary(version));
            matching.max_by_key(|(version, it)| (it.released, *version)).map(|(version, _)| version.clone())
        };
        let version = match wanted.map(str::trim) {
            None => self.current.clone(),
            Some(alias) if self.aliases.contains_key(alias) => self.aliases.get(alias).cloned(),
            Some("latest") => self.current.clone(),
            Some(text) => Version::parse(text).ok().or_else(|| VersionReq::parse(text).ok().and_then(in_range)),
        };
        version.and_then(|version| self.versions.get_key_value(&version)).ok_or_else(|| {
            let known = self.versions.keys().rev().take(10).map(Version::to_string).chain(self.aliases.keys().cloned());
            let wanted = wanted.unwrap_or_default();
            let known = known.collect::<Vec<_>>().join(", ");
            Refusal::fatal(
                Code::UnknownVersion,
                format!("no version of {} matches `{wanted}`; it has {known}", self.workflow_id),
            )
        })
    }

    /// The release that a new one must be compatible with.
    pub(super) fn release_before(&self, version: &Version) -> Option<&Deployment> {
        self.versions.range(..version).rev().map(|(_, it)| it).find(|it| it.released && !it.withdrawn)
    }

    pub(super) fn deploy(
        &mut self,
        plan: &Plan,
        deployment: Deployment,
        before: Option<&Plan>,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        let version = &plan.workflow.version;
        let known = self.versions.get(version);
        let is_repeated =
            known.is_some_and(|it| it.released || (*it == deployment && self.current.as_ref() == Some(version)));
        // Neither a draft nor a fix to an older line takes new runs from a release.
        let stays =
            self.resolve(None).is_ok_and(|(current, it)| it.released && (current > version || !deployment.released));
        self.add_version(plan, deployment, before)?;
        if !stays && !is_repeated {
            self.end_canary(version, now_ms);
            self.current = Some(version.clone());
            self.current_since_ms = now_ms;
        }
        Ok(())
    }

    pub(super) fn add_version(
        &mut self,
        plan: &Plan,
        deployment: Deployment,
        before: Option<&Plan>,
    ) -> Result<(), Refusal> {
        let id = &plan.workflow.id;
        let version = &plan.workflow.version;
        match self.versions.get(version) {
            Some(known) if known.released && known.source_digest == deployment.source_digest => return Ok(()),
            Some(known) if known.released => {
                let message = format!("{id} {version} is released, and this file differs from it; raise `version`");
                return Err(Refusal::fatal(Code::VersionImmutable, message));
            }
            _ => {}
        }
        if let Some(before) = before.filter(|_| deployment.released) {
            let changes = breaking_changes(before, plan);
            let old = &before.workflow.version;
            let has_notes = plan.workflow.migration_notes.as_ref().is_some_and(|notes| !notes.trim().is_empty());
            if !changes.is_empty() && (version.major == old.major || !has_notes) {
                let remedy = "that needs a new MAJOR version and `migration_notes`";
                let message = format!("{id} {version} is incompatible with {old}: {}; {remedy}", changes.join("; "));
                return Err(Refusal::fatal(Code::IncompatibleChange, message));
            }
        }
        self.versions.insert(version.clone(), deployment);
        self.queues.extend(plan.queues());
        self.legacy_id = plan.legacy_id.clone().or(self.legacy_id.take());
        if let Trigger::Subject(subject) = &plan.trigger {
            self.sources.insert(subject.clone());
        }
        Ok(())
    }

    pub fn set_alias(&mut self, alias: &str, version: &Version) -> Result<(), Refusal> {
        if !is_name(alias) || alias == "latest" || VersionReq::parse(alias).is_ok() {
            let rule = "an alias is letters, digits, `-` and `_`, and is neither a range nor `latest`";
            return Err(Refusal::fatal(Code::InvalidAlias, format!("`{alias}` cannot be an alias: {rule}")));
        }
        self.aliases.insert(alias.to_owned(), version.clone());
        Ok(())
    }

    /// Points new runs at `to`. Without that, it withdraws the canary or else the current version.
    pub fn roll_back(&mut self, to: Option<&str>, now_ms: u64) -> Result<(), Refusal> {
        if to.is_none() && self.live_canary().is_some() {
            self.withdraw_canary("it was rolled back", now_ms);
            return Ok(());
        }
        // Whoever saw the canary fail may come just after it has withdrawn itself, and does not mean the current version.
        if let Some(canary) = self.canary.as_ref().filter(|_| to.is_none()) {
            let message =
                format!("the canary {} is withdrawn already; to go further back, name the version", canary.version);
            return Err(Refusal::fatal(Code::UnknownVersion, message));
        }
        let current = self.resolve(None)?.0.clone();
        let target = match to {
            Some(_) => self.resolve(to)?.0,
            None => {
                self.versions.range(..&current).rfind(|(_, it)| !it.withdrawn).map(|(version, _)| version).ok_or_else(
                    || {
                        Refusal::fatal(
                            Code::UnknownVersion,
                            format!("{} has no version before {current}", self.workflow_id),
                        )
                    },
                )?
            }
        }
        .clone();
        for (version, deployment) in self.versions.range_mut(&target..) {
            deployment.withdrawn = *version != target;
        }
        self.make_current(target, now_ms);
        Ok(())
    }

    pub fn make_current(&mut self, version: Version, now_ms: u64) {
        self.end_canary(&version, now_ms);
        self.versions.entry(version.clone()).and_modify(|deployment| deployment.withdrawn = false);
        if self.current.as_ref() != Some(&version) {
            self.current = Some(version);
            self.current_since_ms = now_ms;
        }
    }
}
