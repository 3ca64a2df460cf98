//! Removing what has been kept long enough: ended runs from the journal, and old history from SQL.

use std::collections::HashSet;

use quorate_runtime::all;
use quorate_wire::RunId;

use crate::database::{for_ids, for_rows};
use crate::{Ledger, Left, Result};

const AT_ONCE: i64 = 1000;
/// The journal is not copied meanwhile.
const PURGES_AT_ONCE: i64 = 256;
/// Records can come before their run's admission. If that has not followed by then, it never will.
const ORPHAN_MS: i64 = 3_600_000;

/// For ids whose runs have just begun or ended.
pub(crate) async fn note_closable(sql: &mut sqlx::AnyConnection, ids: &[String]) -> Result<()> {
    let update = "UPDATE journalled SET closable_at_ms = COALESCE((
        SELECT CASE WHEN sweep_at_ms IS NULL THEN kept_until_ms ELSE 9223372036854775807 END
        FROM runs WHERE runs.id = journalled.id), 0) WHERE id IN ({})";
    for_ids(sql, update, ids).await
}

impl Ledger {
    pub(crate) async fn retire(&self) -> Result<Left> {
        let (pool, bus, now_ms) = (&self.database.pool, &self.runtime.bus, self.now_ms());
        let (incarnation, uncopied): (String, i64) =
            sqlx::query_as("SELECT incarnation, sequence + 1 FROM progress").fetch_one(pool).await?;
        if incarnation != bus.broker.incarnation(&self.journal()).await? {
            return Ok(Left::Nothing);
        }
        let closed = self.close_ended(now_ms).await?;

        // Trimming the front is far cheaper than purging by subject, and takes nearly everything.
        let first_kept = sqlx::query_scalar("SELECT MIN(first_sequence) FROM journalled WHERE closed_at_ms IS NULL");
        let first_kept: Option<i64> = first_kept.fetch_one(pool).await?;
        let floor = first_kept.unwrap_or(i64::MAX).min(uncopied);
        let behind = sqlx::query_scalar::<_, i64>(
            "SELECT COUNT(*) FROM journalled WHERE closed_at_ms > 0 AND last_sequence < $1",
        );
        if behind.bind(floor).fetch_one(pool).await? > 0 {
            bus.broker.trim(&self.journal(), floor as u64).await?;
            let mut transaction = self.database.begin().await?;
            let forget = sqlx::query("DELETE FROM journalled WHERE closed_at_ms > 0 AND last_sequence < $1");
            forget.bind(floor).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }

        let purged = self.purge_behind_open_runs(uncopied as u64).await?;
        Ok(if closed as i64 >= AT_ONCE { Left::More } else { purged })
    }

    /// For ended runs that no trim has reached in a whole `journal_retention`. What has not been copied is spared: it may
    /// be a straggling step's verdict, and a later write under the same key would then be copied in its place.
    async fn purge_behind_open_runs(&self, uncopied: u64) -> Result<Left> {
        let (bus, pool) = (&self.runtime.bus, &self.database.pool);
        let waited_since = self.now_ms() - self.runtime.options.journal_retention.as_millis() as i64;
        let stuck = "SELECT id FROM journalled WHERE closed_at_ms < $1 AND last_sequence < $2 LIMIT $3";
        let stuck = sqlx::query_scalar(stuck).bind(waited_since).bind(uncopied as i64);
        let stuck: Vec<String> = stuck.bind(PURGES_AT_ONCE).fetch_all(pool).await?;
        if stuck.is_empty() {
            return Ok(Left::Nothing);
        }
        // After each purge the server counts anew what every reader has yet to read, which takes far longer than the purge.
        let mut cursor = self.cursor.lock().await;
        cursor.take();
        let filters = stuck.iter().map(|id| bus.subjects.journal(&RunId { value: id.clone() }, ">"));
        let filters: Vec<String> = filters.collect();
        let purge = |filter: String| async move { Ok(bus.broker.purge_below(&filter, Some(uncopied)).await?) };
        all(filters.into_iter().map(purge)).await?;
        let mut transaction = self.database.begin().await?;
        // A run of which more has been copied meanwhile is purged again.
        let forget = "DELETE FROM journalled WHERE id IN (
            SELECT id FROM journalled AS run JOIN (VALUES {}) AS it ON run.id = it.column1 AND run.last_sequence < it.column2)";
        let purged = stuck.iter().map(|id| (id.clone(), uncopied as i64)).collect();
        for_rows(&mut transaction, forget, 2, purged, |it, row: (String, i64)| it.bind(row.0).bind(row.1)).await?;
        transaction.commit().await?;
        Ok(if stuck.len() as i64 >= PURGES_AT_ONCE { Left::More } else { Left::Nothing })
    }

    async fn close_ended(&self, now_ms: i64) -> Result<usize> {
        let ended = "SELECT journalled.id, input_digest, batches.id FROM journalled
            LEFT JOIN runs ON runs.id = journalled.id LEFT JOIN batches ON batches.id = journalled.id
            WHERE closed_at_ms IS NULL AND closable_at_ms <= $1 AND (sweep_at_ms IS NULL AND kept_until_ms <= $1
                OR batches.completed_at_ms IS NOT NULL OR runs.id IS NULL AND touched_at_ms < $2) LIMIT $3";
        let ended = sqlx::query_as(ended).bind(now_ms).bind(now_ms - ORPHAN_MS).bind(AT_ONCE);
        let ended: Vec<(String, Option<String>, Option<String>)> = ended.fetch_all(&self.database.pool).await?;
        let runs = ended.iter().filter_map(|(id, digest, _)| Some((RunId { value: id.clone() }, digest.clone()?)));
        let runs: Vec<(RunId, String)> = runs.collect();
        all(runs.iter().map(|(id, digest)| self.runtime.close(id, digest.clone()))).await?;

        let mut sql = self.database.begin().await?;
        let not_runs: Vec<String> =
            ended.iter().filter(|(_, digest, _)| digest.is_none()).map(|(id, ..)| id.clone()).collect();
        for_ids(&mut sql, "DELETE FROM records WHERE run_id IN ({})", &not_runs).await?;
        let closed: Vec<(String, i64)> = ended.into_iter().map(|(id, ..)| (id, now_ms)).collect();
        let update = "UPDATE journalled SET closed_at_ms = it.column2 FROM (VALUES {}) AS it WHERE id = it.column1";
        for_rows(&mut sql, update, 2, closed.iter().collect(), |it, row| it.bind(row.0.clone()).bind(row.1)).await?;
        sql.commit().await?;
        Ok(closed.len())
    }

    pub(crate) async fn expire(&self) -> Result<Left> {
        let pool = &self.database.pool;
        let cutoff_ms = (self.now_ms() - self.history_retention.as_millis() as i64).max(0);
        let (mut pinned, mut after) = (None, (0, String::new()));
        loop {
            // A child goes after its parent, and a run that a replay may yet read goes after that.
            let old = "SELECT started_at_ms, id FROM runs WHERE started_at_ms < $1 AND ended_at_ms < $1
                AND (started_at_ms, id) > ($2, $3) AND NOT EXISTS (SELECT 1 FROM journalled WHERE journalled.id = runs.id)
                AND NOT EXISTS (SELECT 1 FROM runs AS parent WHERE parent.id = runs.parent_id)
                AND id NOT IN (SELECT replay_of FROM runs WHERE sweep_at_ms IS NOT NULL AND replay_of IS NOT NULL)
                ORDER BY started_at_ms, id LIMIT $4";
            let old = sqlx::query_as(old).bind(cutoff_ms).bind(after.0).bind(after.1).bind(AT_ONCE);
            let old: Vec<(i64, String)> = old.fetch_all(pool).await?;
            let Some(last) = old.last() else { break };
            after = last.clone();
            if pinned.is_none() {
                pinned = Some(
                    self.runtime.dead_letters().await?.into_iter().map(|it| it.content.id).collect::<HashSet<_>>(),
                );
            }
            let ids: Vec<String> =
                old.into_iter().map(|(_, id)| id).filter(|id| pinned.iter().all(|it| !it.contains(id))).collect();
            let mut transaction = self.database.begin().await?;
            for_ids(&mut transaction, "DELETE FROM records WHERE run_id IN ({})", &ids).await?;
            for_ids(&mut transaction, "DELETE FROM runs WHERE id IN ({})", &ids).await?;
            // Inside the transaction: a crash leaves no closure without rows, and a new run's rows wait for the commit.
            self.forget_keys(&ids).await?;
            transaction.commit().await?;
        }
        let stale = "FROM batches WHERE COALESCE(completed_at_ms, started_at_ms) < $1";
        let batches =
            sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT id {stale} AND completed_at_ms IS NOT NULL")));
        self.forget_keys(&batches.bind(cutoff_ms).fetch_all(pool).await?).await?;
        for sql in [format!("DELETE FROM batch_runs WHERE batch_id IN (SELECT id {stale})"), format!("DELETE {stale}")]
        {
            sqlx::query(sqlx::AssertSqlSafe(sql)).bind(cutoff_ms).execute(pool).await?;
        }
        Ok(Left::Nothing)
    }

    async fn forget_keys(&self, ids: &[String]) -> Result<()> {
        let bus = &self.runtime.bus;
        let forget = |subject: String| async move {
            match bus.broker.last(&subject).await? {
                Some(stored) => Ok(bus.broker.delete(&stored).await?),
                None => Ok(()),
            }
        };
        let kept_for = |id: &String| {
            [bus.subjects.closure(&RunId { value: id.clone() }), bus.subjects.of(format_args!("state.budget.{id}"))]
        };
        Ok(all(ids.iter().flat_map(kept_for).map(forget)).await.map(drop)?)
    }
}
