//! Moving the record of what people have done from the broker into the database.

use quorate_bus::Since;
use quorate_wire::Record;

use crate::{Ledger, Left, Result};

impl Ledger {
    pub(crate) async fn copy_actions(&self) -> Result<Left> {
        let bus = &self.runtime.bus;
        let subject = bus.subjects.actions();
        if bus.broker.next(&subject, 1).await?.is_none() {
            return Ok(Left::Nothing);
        }
        let batch = bus.broker.cursor(&subject, Since::Sequence(1)).await?.read().await?;
        let Some(last) = batch.last() else { return Ok(Left::Nothing) };
        let actions = batch.iter().map(|stored| Record::in_message(&stored.message));
        self.tables.add_actions(actions.collect::<std::result::Result<_, _>>()?).await?;
        bus.broker.trim_through(&subject, last.sequence, last.at_ms).await?;
        Ok(Left::More)
    }
}
