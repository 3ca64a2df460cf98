//! Comparing each canary with its current version, and withdrawing one that is worse.

use quorate_flow::canary::Standing;
use quorate_runtime::{Canary, Catalog, RegistryEntry};
use quorate_wire::{Lineage, Message, RunId};
use serde_json::json;

use crate::tables::TallyQuestion;
use crate::{Ledger, Left, Result};

impl Ledger {
    pub(crate) async fn judge_canaries(&self, catalog: &Catalog) -> Result<Left> {
        let began_ms = self.now_ms();
        let has_work = |entry: &&RegistryEntry| entry.live_canary().is_some() || !entry.unannounced_canaries.is_empty();
        let entries: Vec<RegistryEntry> = catalog.borrow().values().filter(has_work).cloned().collect();
        for entry in &entries {
            for canary in &entry.unannounced_canaries {
                self.announce(entry, canary).await?;
            }
            if let Some(canary) = entry.live_canary() {
                self.judge_canary(entry, canary).await?;
            }
        }
        self.rest_after_long_query(began_ms).await;
        Ok(Left::Nothing)
    }

    async fn judge_canary(&self, entry: &RegistryEntry, canary: &Canary) -> Result<()> {
        let now_ms = self.now_ms();
        let question = |version: String| TallyQuestion {
            workflow_id: entry.workflow_id.clone(),
            version,
            canary_name: entry.canary_name(canary),
            since_ms: canary.since_ms,
            now_ms,
            limits: canary.terms.limits,
        };
        // In this order, whatever is copied between the two can only speak for the canary.
        let own = self.tables.tally(question(canary.version.to_string())).await?;
        let current = self.tables.tally(question(entry.current.iter().map(ToString::to_string).collect())).await?;
        let standing = Standing { since_ms: canary.since_ms, canary: own, current };
        self.runtime.state.update(&entry.standing_name(), |stored: &mut Standing| stored.clone_from(&standing)).await?;
        let Some(reason) = standing.verdict(canary.terms.percent, canary.terms.limits) else { return Ok(()) };
        // A person may have promoted or replaced the canary since it was read.
        let withdraw = |entry: &mut RegistryEntry| {
            if entry.canary.as_ref() == Some(canary) {
                entry.withdraw_canary(&reason, now_ms);
            }
        };
        self.amend(entry, withdraw).await
    }

    async fn announce(&self, entry: &RegistryEntry, canary: &Canary) -> Result<()> {
        let Some(withdrawal) = &canary.withdrawal else { return Ok(()) };
        let bus = &self.runtime.bus;
        let subject = bus.subjects.of("canary.withdrawn");
        let id = RunId::derive("canary", &entry.canary_name(canary), &canary.since_ms.to_string());
        let data = json!({
            "workflow_id": entry.workflow_id,
            "version": canary.version,
            "current": entry.current,
            "reason": withdrawal.reason,
        });
        let event_id = id.event_id("withdrawn");
        let event =
            Message::structured(subject.clone(), &subject, &event_id, &Lineage::root(&id), withdrawal.at_ms, data);
        bus.broker.append(&event).await?;
        self.amend(entry, |entry| entry.unannounced_canaries.retain(|other| other != canary)).await
    }

    async fn amend(&self, seen: &RegistryEntry, change: impl Fn(&mut RegistryEntry)) -> Result<()> {
        let amend = |entry: &mut RegistryEntry| {
            change(entry);
            Ok(())
        };
        // It is refused only if the workflow is gone, with the broker's store.
        let _ = self.runtime.registry.amend(&seen.workflow_id, amend).await?;
        Ok(())
    }
}
