//! Taking content out of the tables: that of erased runs, and the audit's rows once they are old.

use std::time::Duration;

use quorate_flow::retention::Stamp;
use quorate_wire::{Erasure, RunId};
use sqlx::{AssertSqlSafe, Executor};

use super::copying::insert_records;
use super::{Database, for_ids, for_rows, signed};
use crate::tables::ErasedRun;
use crate::{Error, Result};

/// Each table that holds content, and what takes its place.
const BLANKS: [(&str, &str); 5] = [
    ("agent_tool_call_records", "arguments = 'null'"),
    ("agent_tool_call_results", "output = NULL, error = NULL"),
    ("agent_invocation_outcomes", "outcome_envelope = 'null'"),
    ("workflow_outcomes", "outcome_envelope = 'null', signals = '{}'"),
    ("policy_decisions", "reason = '', given_value = NULL, replaced_value = NULL"),
];
const LOCK_AUDIT: &str = "DELETE FROM audit_unlocked";
const AWAIT_READERS_EVERY: Duration = Duration::from_secs(1);

impl Database {
    /// Oldest first.
    pub async fn select_erasures(&self) -> Result<Vec<Erasure>> {
        let select = sqlx::query_as("SELECT run_id, erased_by, at_ms, until_ms FROM erasures ORDER BY at_ms");
        let erasure = |(value, by, at_ms, until_ms): (_, _, i64, i64)| Erasure {
            run: RunId { value },
            by,
            at_ms: at_ms as u64,
            until_ms: until_ms as u64,
        };
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(erasure).collect())
    }

    pub(super) async fn erase_rows(&self, runs: Vec<ErasedRun>, progress: Stamp) -> Result<()> {
        let mut sql = self.begin().await?;
        let advance = sqlx::query("UPDATE erasure_progress SET sequence = $1, sequence_at_ms = $2");
        advance.bind(signed(progress.sequence)).bind(signed(progress.at_ms)).execute(&mut *sql).await?;
        let insert = "INSERT INTO erasures VALUES {} ON CONFLICT DO NOTHING";
        for_rows(&mut sql, insert, 4, runs.iter().map(|run| &run.erasure).collect(), |statement, erasure| {
            let statement = statement.bind(erasure.run.to_string()).bind(erasure.by.replace('\0', "\u{fffd}"));
            statement.bind(signed(erasure.at_ms)).bind(signed(erasure.until_ms))
        })
        .await?;

        // The audit has no index by run, so each table is read once for all of them.
        let unlock = "INSERT INTO audit_unlocked VALUES {}";
        for_rows(&mut sql, unlock, 2, runs.iter().collect(), |statement, run| {
            statement.bind(run.erasure.run.to_string()).bind(signed(run.spared_from_ms.unwrap_or(u64::MAX)))
        })
        .await?;
        for (table, blanks) in BLANKS {
            let update = format!(
                "UPDATE {table} SET {blanks} WHERE EXISTS (
                SELECT 1 FROM audit_unlocked AS erased WHERE erased.run_id = {table}.run_id AND at_ms < before_ms)"
            );
            sql.execute(AssertSqlSafe(update)).await?;
        }
        sql.execute(LOCK_AUDIT).await?;

        let whole = runs.iter().filter(|run| run.spared_from_ms.is_none());
        let ids: Vec<RunId> = whole.map(|run| run.erasure.run.clone()).collect();
        for_ids(&mut sql, "DELETE FROM records WHERE run_id IN ({})", &ids).await?;
        super::scores::erase(&mut sql, &ids).await?;
        // A restore has brought it back as it was before its end.
        let end = "UPDATE runs SET state = CASE state WHEN 'open' THEN 'lost' ELSE state END, sweep_at_ms = NULL,
            ended_at_ms = COALESCE(ended_at_ms, (SELECT MAX(at_ms) FROM erasures WHERE run_id = runs.id)) WHERE id IN ({})";
        for_ids(&mut sql, end, &ids).await?;
        // No new run can be taking up its id, so what is in the journal need not be kept for one.
        let release = "UPDATE journalled SET closable_at_ms = 0, touched_at_ms = 0, unconfirmed = 0 WHERE id IN ({})";
        for_ids(&mut sql, release, &ids).await?;
        insert_records(&mut sql, runs.into_iter().flat_map(|run| run.remains).collect(), 0).await?;
        Ok(sql.commit().await?)
    }

    /// SQLite leaves old rows in free pages, in the gaps of pages in use, and in its log. Only a new file has none.
    pub(super) async fn rewrite_file(&self) -> Result<()> {
        if self.file.is_none() {
            return Ok(());
        }
        // The copy that is made on the way would otherwise be in memory.
        let mut sql = self.pool.acquire().await?;
        let rewritten = sql.execute("PRAGMA temp_store = FILE; VACUUM").await;
        sql.execute("PRAGMA temp_store = MEMORY").await?;
        rewritten?;
        drop(sql);
        loop {
            let checkpoint = sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)");
            if checkpoint.fetch_one(&self.pool).await? == 0 {
                return Ok(());
            }
            tracing::warn!("{}", Error::Unavailable("is being read by another program, which holds up an erasure"));
            tokio::time::sleep(AWAIT_READERS_EVERY).await;
        }
    }

    pub(super) async fn delete_audit(&self, before_ms: u64) -> Result<()> {
        let mut sql = self.begin().await?;
        sql.execute("INSERT INTO audit_unlocked VALUES ('', 0)").await?;
        let timed = BLANKS.map(|(table, _)| (table, "at_ms"));
        for (table, time) in timed.into_iter().chain([("agent_invocations", "started_at_ms"), ("actions", "at_ms")]) {
            let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE {time} < $1")));
            delete.bind(signed(before_ms)).execute(&mut *sql).await?;
        }
        sql.execute(LOCK_AUDIT).await?;
        Ok(sql.commit().await?)
    }
}
