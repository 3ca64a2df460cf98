//! Finding the open runs that are due for a look.

use std::time::Duration;

use prost::Message as _;
use quorate_runtime::Error;
use quorate_wire::{Captured, Key, Message, RunId};

use crate::database::for_rows;
use crate::{Ledger, Left, Look, Repairs, Result};

const RUNS_AT_ONCE: i64 = 32;
const ASK_FOR_EPOCH_EVERY: Duration = Duration::from_secs(1);

impl Ledger {
    /// When the store of barriers has lost everything, every run that has forked is looked at at once.
    pub(crate) async fn watch_barriers(&self) -> Result<()> {
        let mut known = None;
        loop {
            // A store that is away is the coordinators' to complain of.
            if let Ok(epoch) = self.runtime.bus.barriers.epoch().await
                && known.replace(epoch.clone()).is_some_and(|earlier| earlier != epoch)
            {
                tracing::warn!("Redis has lost its data; barriers are being restored from the journal");
                let wake = "UPDATE runs SET sweep_at_ms = $1 WHERE sweep_at_ms > $1
                    AND EXISTS (SELECT 1 FROM records WHERE run_id = runs.id AND name LIKE 'opening:%')";
                let mut transaction = self.database.begin().await?;
                sqlx::query(wake).bind(self.now_ms()).execute(&mut *transaction).await?;
                transaction.commit().await?;
            }
            tokio::time::sleep(ASK_FOR_EPOCH_EVERY).await;
        }
    }

    pub(crate) async fn sweep(&self) -> Result<Left> {
        let due = "SELECT runs.id, COALESCE(touched_at_ms, 0), repaired_at_ms FROM runs
            LEFT JOIN journalled ON journalled.id = runs.id WHERE sweep_at_ms <= $1 ORDER BY sweep_at_ms LIMIT $2";
        let due = sqlx::query_as::<_, (String, i64, i64)>(due).bind(self.now_ms()).bind(RUNS_AT_ONCE);
        let look = |(id, touched_at_ms, repaired_at_ms): (String, i64, i64)| async move {
            let run = RunId { value: id };
            let mut look = Repairs(&self.runtime).begin(touched_at_ms as u64, repaired_at_ms as u64);
            if let Err(error) = self.attend_to(&run, &mut look).await {
                tracing::warn!(%run, "an open run cannot be swept: {error}");
            }
            (run.value, look, touched_at_ms)
        };
        let looks = futures::future::join_all(due.fetch_all(&self.database.pool).await?.into_iter().map(look)).await;
        // A record that was copied during the look may have been missed by it.
        let update = "UPDATE runs SET rest_until_ms = it.column3, repaired_at_ms = it.column4, sweep_at_ms = CASE
            WHEN (SELECT touched_at_ms FROM journalled WHERE journalled.id = runs.id) > it.column5 THEN it.column3 ELSE it.column2 END
            FROM (VALUES {}) AS it WHERE id = it.column1 AND sweep_at_ms IS NOT NULL";
        let mut transaction = self.database.begin().await?;
        let left = if looks.len() as i64 == RUNS_AT_ONCE { Left::More } else { Left::Nothing };
        for_rows(&mut transaction, update, 5, looks, |it, (id, look, touched_at_ms)| {
            it.bind(id)
                .bind(look.again_at_ms as i64)
                .bind(look.rest_until_ms as i64)
                .bind(look.repaired_at_ms as i64)
                .bind(touched_at_ms)
        })
        .await?;
        transaction.commit().await?;
        Ok(left)
    }

    async fn attend_to(&self, id: &RunId, look: &mut Look) -> Result<()> {
        let (runtime, rows) = (&self.runtime, self.records(id, 0, i64::MAX).await?);
        if !runtime.holds(id, &Key::Admission).await? {
            let lose =
                "UPDATE runs SET state = 'lost', ended_at_ms = $1, sweep_at_ms = NULL WHERE id = $2 AND state = 'open'";
            let mut transaction = self.database.begin().await?;
            sqlx::query(lose).bind(self.now_ms()).bind(&id.value).execute(&mut *transaction).await?;
            crate::retention::note_closable(&mut transaction, &[id.to_string()]).await?;
            return Ok(transaction.commit().await?);
        }
        let messages: Vec<Message> =
            rows.iter().filter_map(|(_, bytes)| Captured::decode(&bytes[..]).ok()).map(Message::from).collect();
        Ok(Repairs(runtime).repair(&runtime.history_of(id, &messages).await?.ok_or(Error::Retired)?, look).await?)
    }
}
