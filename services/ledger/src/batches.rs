//! Announcing a batch once all its runs have ended.

use quorate_wire::{Lineage, Message};
use serde_json::{Value, json};

use crate::{Ledger, Left, Result};

impl Ledger {
    pub(crate) async fn complete_batches(&self) -> Result<Left> {
        let bus = &self.runtime.bus;
        for batch in self.tables.ended_batches().await? {
            let data = json!({
                "batch_id": batch.id.value,
                "name": batch.name,
                "workflow_id": batch.workflow_id,
                "total": batch.counts.iter().map(|(_, count)| count).sum::<i64>(),
                "counts": batch.counts.into_iter().collect::<Value>(),
            });
            let subject = bus.subjects.of("batch.completed");
            let event_id = batch.id.event_id("completed");
            let lineage = Lineage::root(&batch.id);
            let event = Message::structured(subject.clone(), &subject, &event_id, &lineage, self.now_ms(), data);
            bus.broker.append(&event).await?;
            self.tables.complete_batch(&batch.id, self.now_ms()).await?;
        }
        Ok(Left::Nothing)
    }
}
