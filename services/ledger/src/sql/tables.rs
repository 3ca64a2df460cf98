//! The ledger's tables, in SQL.

use async_trait::async_trait;
use futures::TryStreamExt;
use quorate_flow::repair::Schedule;
use quorate_flow::retention::{
    ClosedEntry, Closing, CopyProgress, HeldRun, JournalEntry, OldRun, Owner, RunState, Stamp,
};
use quorate_wire::{
    Action, ActionsQuestion, Erasure, Feedback, Message, Partition, RunId, RunSummary, RunsQuestion, ScoreSums,
    ScoreSumsQuestion, StoredScore, UsageQuestion, UsageRow,
};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::packs::unpack;
use super::{Database, Statement, copying, for_ids, for_rows, listing, signed, usage, within};
use crate::Result;
use crate::tables::{Changes, DueRun, EndedBatch, ErasedRun, Tables};

const IDS_AT_ONCE: usize = 200;

/// Reads the columns that many statements share. One that an outer join has left null reads as 0.
struct Columns(AnyRow);

impl Columns {
    fn optional(&self, name: &str) -> sqlx::Result<Option<u64>> {
        Ok(self.0.try_get::<Option<i64>, _>(name)?.map(|number| number as u64))
    }

    fn number(&self, name: &str) -> sqlx::Result<u64> {
        Ok(self.optional(name)?.unwrap_or(0))
    }

    fn flag(&self, name: &str) -> sqlx::Result<bool> {
        Ok(self.number(name)? > 0)
    }

    fn id(&self) -> sqlx::Result<RunId> {
        Ok(RunId { value: self.0.try_get("id")? })
    }

    fn last(&self) -> sqlx::Result<Stamp> {
        Ok(Stamp { sequence: self.number("last_sequence")?, at_ms: self.number("last_at_ms")? })
    }

    fn run_state(&self) -> sqlx::Result<RunState> {
        if self.optional("sweep_at_ms")?.is_some() {
            return Ok(RunState::Open);
        }
        Ok(if self.flag("is_lost")? { RunState::Lost } else { RunState::Ended })
    }

    fn owner(&self) -> sqlx::Result<Owner> {
        if let Some(input_digest) = self.0.try_get("input_digest")? {
            let kept_until_ms = self.number("kept_until_ms")?;
            return Ok(Owner::Run { state: self.run_state()?, kept_until_ms, input_digest });
        }
        if self.optional("batch_at_ms")?.is_some() {
            return Ok(Owner::Batch { is_completed: self.optional("completed_at_ms")?.is_some() });
        }
        Ok(Owner::Unknown)
    }

    fn records(&self) -> sqlx::Result<Vec<(u64, Message)>> {
        let name: String = self.0.try_get("name")?;
        let records = unpack(&name, self.number("position")?, self.0.try_get("message")?);
        records.map_err(|error| sqlx::Error::Decode(error.into()))
    }
}

fn read_all<T>(rows: Vec<AnyRow>, read: impl Fn(&Columns) -> sqlx::Result<T>) -> Result<Vec<T>> {
    Ok(rows.into_iter().map(|row| read(&Columns(row))).collect::<sqlx::Result<_>>()?)
}

async fn is_in_pass(sql: &mut AnyConnection, partition: Partition, pass: u64) -> Result<bool> {
    let current: i64 = within(partition, "SELECT pass FROM progress WHERE OWN_ROW").fetch_one(sql).await?.try_get(0)?;
    Ok(current == signed(pass))
}

/// An entry as it was read, and a time to give it.
fn bind_entry(statement: Statement, (entry, time_ms): (JournalEntry, u64)) -> Statement {
    let statement = statement.bind(entry.id.value).bind(signed(entry.last.sequence));
    statement.bind(signed(entry.touched_at_ms)).bind(signed(time_ms))
}

#[async_trait]
impl Tables for Database {
    fn keeps_audit(&self) -> bool {
        true
    }

    async fn divide(&self, partitions: u32) -> Result<()> {
        let insert = "INSERT INTO progress (prefix, incarnation, sequence, database_id, revision, journal)
            SELECT prefix, '', 0, database_id, revision, $1 FROM progress WHERE journal = 0 ON CONFLICT DO NOTHING";
        for index in 1..partitions {
            sqlx::query(insert).bind(i64::from(index)).execute(&self.pool).await?;
        }
        Ok(())
    }

    async fn progress(&self, partition: Partition) -> Result<CopyProgress> {
        let select =
            "SELECT database_id, incarnation, pass, sequence, sequence_at_ms, revision FROM progress WHERE OWN_ROW";
        let row = Columns(within(partition, select).fetch_one(&self.pool).await?);
        Ok(CopyProgress {
            database_id: row.0.try_get("database_id")?,
            incarnation: row.0.try_get("incarnation")?,
            pass: row.number("pass")?,
            position: Stamp { sequence: row.number("sequence")?, at_ms: row.number("sequence_at_ms")? },
            revision: row.number("revision")?,
        })
    }

    async fn note_revision(&self, partition: Partition, pass: u64, revision: u64) -> Result<()> {
        let update =
            within(partition, "UPDATE progress SET revision = $1 WHERE pass = $2 AND revision < $1 AND OWN_ROW");
        update.bind(signed(revision)).bind(signed(pass)).execute(&self.pool).await?;
        Ok(())
    }

    async fn start_again(
        &self,
        partition: Partition,
        pass: u64,
        fresh: &CopyProgress,
        closes_again: bool,
    ) -> Result<()> {
        let mut sql = self.begin_in(partition).await?;
        let update = "UPDATE progress SET incarnation = $1, pass = $2, revision = $3, sequence = 0, sequence_at_ms = 0
            WHERE pass = $4 AND OWN_ROW";
        let update =
            within(partition, update).bind(&fresh.incarnation).bind(signed(fresh.pass)).bind(signed(fresh.revision));
        if update.bind(signed(pass)).execute(&mut *sql).await?.rows_affected() == 0 {
            return Ok(());
        }
        let reset = "UPDATE journalled SET unconfirmed = 1, first_sequence = 0, last_sequence = 0, last_at_ms = 0,
            closed_at_ms = NULL, closable_at_ms = 0 WHERE SUBSTR(id, 1, 1) IN OWN_DIGITS";
        within(partition, reset).execute(&mut *sql).await?;
        let delete = "DELETE FROM records WHERE name <> 'batch' AND name NOT LIKE 'blob.%'
            AND run_id IN (SELECT id FROM journalled WHERE SUBSTR(id, 1, 1) IN OWN_DIGITS
            AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = journalled.id))";
        within(partition, delete).execute(&mut *sql).await?;
        let wake = "UPDATE runs SET sweep_at_ms = 0 WHERE sweep_at_ms IS NOT NULL AND SUBSTR(id, 1, 1) IN OWN_DIGITS";
        within(partition, wake).execute(&mut *sql).await?;
        if closes_again {
            let insert = "INSERT INTO journalled (id, first_sequence, last_sequence, touched_at_ms, unconfirmed)
                SELECT id, 0, 0, 0, 1 FROM runs WHERE state <> 'lost' AND SUBSTR(id, 1, 1) IN OWN_DIGITS ON CONFLICT DO NOTHING";
            within(partition, insert).execute(&mut *sql).await?;
        }
        Ok(sql.commit().await?)
    }

    async fn newest_stamps(&self, partition: Partition) -> Result<Vec<Stamp>> {
        let select = "SELECT last_sequence, last_at_ms FROM journalled WHERE last_sequence > 0
            AND SUBSTR(id, 1, 1) IN OWN_DIGITS AND last_sequence IN (
            (SELECT MAX(last_sequence) FROM journalled WHERE SUBSTR(id, 1, 1) IN OWN_DIGITS),
            (SELECT MAX(last_sequence) FROM journalled WHERE closed_at_ms IS NULL AND SUBSTR(id, 1, 1) IN OWN_DIGITS))
            ORDER BY last_sequence DESC";
        read_all(within(partition, select).fetch_all(&self.pool).await?, Columns::last)
    }

    async fn held_runs(&self, ids: &[RunId]) -> Result<Vec<HeldRun>> {
        let mut rows = Vec::new();
        for ids in ids.chunks(IDS_AT_ONCE) {
            let parameters: Vec<String> = (1..=ids.len()).map(|number| format!("${number}")).collect();
            let select = AssertSqlSafe(format!(
                "SELECT runs.id AS id, started_at_ms, sweep_at_ms, unconfirmed,
                CAST(CASE state WHEN 'lost' THEN 1 ELSE 0 END AS BIGINT) AS is_lost
                FROM runs LEFT JOIN journalled ON journalled.id = runs.id WHERE runs.id IN ({})",
                parameters.join(",")
            ));
            let select = ids.iter().fold(sqlx::query(select).persistent(false), |query, id| query.bind(&id.value));
            rows.extend(select.fetch_all(&self.pool).await?);
        }
        read_all(rows, |row| {
            Ok(HeldRun {
                id: row.id()?,
                state: row.run_state()?,
                started_at_ms: row.number("started_at_ms")?,
                is_unconfirmed: row.flag("unconfirmed")?,
            })
        })
    }

    async fn copy(&self, partition: Partition, from: &CopyProgress, changes: Changes) -> Result<bool> {
        self.check_room().await?;
        let mut sql = self.begin_in(partition).await?;
        let advance =
            "UPDATE progress SET sequence = $1, sequence_at_ms = $2 WHERE pass = $3 AND sequence = $4 AND OWN_ROW";
        let advance =
            within(partition, advance).bind(signed(changes.position.sequence)).bind(signed(changes.position.at_ms));
        let advance = advance.bind(signed(from.pass)).bind(signed(from.position.sequence));
        if advance.execute(&mut *sql).await?.rows_affected() == 0 {
            return Ok(false);
        }
        copying::apply(&mut sql, from.pass, changes).await?;
        sql.commit().await?;
        Ok(true)
    }

    async fn records(&self, run: &RunId, after: u64, most: usize) -> Result<Vec<(u64, Message)>> {
        let select = "SELECT name, position, message FROM records WHERE run_id = $1 AND position > $2
            AND name NOT LIKE 'blob.%' ORDER BY position LIMIT $3";
        let mut rows = sqlx::query(select).bind(&run.value).bind(signed(after)).bind(signed(most)).fetch(&self.pool);
        let mut records = Vec::new();
        while records.len() < most
            && let Some(row) = rows.try_next().await?
        {
            records.extend(Columns(row).records()?.into_iter().filter(|(position, _)| *position > after));
        }
        records.truncate(most);
        Ok(records)
    }

    async fn record(&self, run: &RunId, name: &str) -> Result<Option<(u64, Message)>> {
        let select = sqlx::query("SELECT name, position, message FROM records WHERE run_id = $1 AND name = $2");
        if let Some(row) = select.bind(&run.value).bind(name).fetch_optional(&self.pool).await? {
            return Ok(Columns(row).records()?.pop());
        }
        let select =
            "SELECT name, position, message FROM records WHERE run_id = $1 AND name LIKE '% %' ORDER BY position";
        let mut packs = sqlx::query(select).bind(&run.value).fetch(&self.pool);
        let ending = format!(".{run}.{name}");
        while let Some(pack) = packs.try_next().await? {
            if let Some(found) = Columns(pack).records()?.into_iter().find(|(_, it)| it.subject.ends_with(&ending)) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn open_runs(&self) -> Result<Vec<RunId>> {
        // The sum keeps the database from reading all of history in the order of another index.
        let select = "SELECT id FROM runs WHERE sweep_at_ms IS NOT NULL ORDER BY started_at_ms + 0 DESC";
        read_all(sqlx::query(select).fetch_all(&self.pool).await?, Columns::id)
    }

    async fn runs_ended_since(&self, since_ms: u64) -> Result<Vec<RunId>> {
        let select = sqlx::query("SELECT id FROM runs WHERE ended_at_ms >= $1").bind(signed(since_ms));
        read_all(select.fetch_all(&self.pool).await?, Columns::id)
    }

    async fn list_runs(&self, question: RunsQuestion) -> Result<Vec<RunSummary>> {
        listing::list_runs(&self.pool, question).await
    }

    async fn usage(&self, question: UsageQuestion) -> Result<Vec<UsageRow>> {
        usage::sum(&self.pool, &question).await
    }

    async fn tally(&self, question: crate::tables::TallyQuestion) -> Result<quorate_flow::canary::Tally> {
        super::tally::tally(&self.pool, question).await
    }

    async fn score_sums(&self, question: ScoreSumsQuestion) -> Result<Vec<ScoreSums>> {
        self.sum_scores(&question).await
    }

    async fn scores_of(&self, run: &RunId) -> Result<(Vec<StoredScore>, Vec<Feedback>)> {
        self.select_scores(run).await
    }

    async fn add_feedback(&self, feedback: Feedback) -> Result<()> {
        self.insert_feedback(feedback).await
    }

    async fn due_runs(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<DueRun>> {
        let select = "SELECT runs.id AS id, kept_until_ms, last_sequence, last_at_ms, unconfirmed, touched_at_ms,
            repaired_at_ms FROM runs LEFT JOIN journalled ON journalled.id = runs.id
            WHERE sweep_at_ms <= $1 AND SUBSTR(runs.id, 1, 1) IN OWN_DIGITS ORDER BY sweep_at_ms LIMIT $2";
        read_all(
            within(partition, select).bind(signed(now_ms)).bind(signed(most)).fetch_all(&self.pool).await?,
            |row| {
                Ok(DueRun {
                    id: row.id()?,
                    kept_until_ms: row.number("kept_until_ms")?,
                    last: row.last()?,
                    is_unconfirmed: row.flag("unconfirmed")?,
                    touched_at_ms: row.number("touched_at_ms")?,
                    repaired_at_ms: row.number("repaired_at_ms")?,
                })
            },
        )
    }

    async fn reschedule(&self, partition: Partition, checked: Vec<(DueRun, Schedule)>) -> Result<()> {
        let update = "UPDATE runs SET rest_until_ms = it.column3, repaired_at_ms = it.column4, sweep_at_ms = CASE
            WHEN (SELECT last_sequence FROM journalled WHERE journalled.id = runs.id) <> it.column5
            THEN it.column3 ELSE it.column2 END
            FROM (VALUES {}) AS it WHERE id = it.column1 AND sweep_at_ms IS NOT NULL";
        let mut sql = self.begin_in(partition).await?;
        for_rows(&mut sql, update, 5, checked, |statement, (run, schedule)| {
            statement
                .bind(run.id.value)
                .bind(signed(schedule.check_at_ms))
                .bind(signed(schedule.not_before_ms))
                .bind(signed(run.repaired_at_ms))
                .bind(signed(run.last.sequence))
        })
        .await?;
        Ok(sql.commit().await?)
    }

    async fn mark_lost(&self, partition: Partition, run: &DueRun, now_ms: u64) -> Result<bool> {
        let mut sql = self.begin_in(partition).await?;
        // A run whose outcome was copied keeps it.
        let update = "UPDATE runs SET state = CASE state WHEN 'open' THEN 'lost' ELSE state END,
            ended_at_ms = COALESCE(ended_at_ms, $1), sweep_at_ms = NULL WHERE id = $2 AND sweep_at_ms IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM journalled WHERE journalled.id = runs.id AND last_sequence <> $3)";
        let update = sqlx::query(update).bind(signed(now_ms)).bind(&run.id.value).bind(signed(run.last.sequence));
        if update.execute(&mut *sql).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let touch = sqlx::query("UPDATE journalled SET closable_at_ms = 0, touched_at_ms = $1 WHERE id = $2");
        touch.bind(signed(now_ms)).bind(&run.id.value).execute(&mut *sql).await?;
        sql.commit().await?;
        Ok(true)
    }

    async fn wake_forked_runs(&self, now_ms: u64) -> Result<()> {
        let update = "UPDATE runs SET sweep_at_ms = $1 WHERE sweep_at_ms > $1
            AND EXISTS (SELECT 1 FROM records WHERE run_id = runs.id AND name LIKE 'opening:%')";
        let mut sql = self.begin().await?;
        sqlx::query(update).bind(signed(now_ms)).execute(&mut *sql).await?;
        Ok(sql.commit().await?)
    }

    async fn closable_entries(&self, partition: Partition, now_ms: u64, most: usize) -> Result<Vec<JournalEntry>> {
        let select = "SELECT journalled.id AS id, last_sequence, last_at_ms, touched_at_ms, unconfirmed, input_digest,
            kept_until_ms, sweep_at_ms, CAST(CASE state WHEN 'lost' THEN 1 ELSE 0 END AS BIGINT) AS is_lost,
            batches.started_at_ms AS batch_at_ms, completed_at_ms FROM journalled
            LEFT JOIN runs ON runs.id = journalled.id LEFT JOIN batches ON batches.id = journalled.id
            WHERE closed_at_ms IS NULL AND closable_at_ms <= $1 AND SUBSTR(journalled.id, 1, 1) IN OWN_DIGITS
            ORDER BY closable_at_ms LIMIT $2";
        read_all(
            within(partition, select).bind(signed(now_ms)).bind(signed(most)).fetch_all(&self.pool).await?,
            |row| {
                Ok(JournalEntry {
                    id: row.id()?,
                    owner: row.owner()?,
                    last: row.last()?,
                    touched_at_ms: row.number("touched_at_ms")?,
                    is_unconfirmed: row.flag("unconfirmed")?,
                })
            },
        )
    }

    async fn settle_entries(
        &self,
        partition: Partition,
        pass: u64,
        closings: Vec<(JournalEntry, Closing)>,
        now_ms: u64,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        let mut closed = Vec::new();
        let mut discarded = Vec::new();
        for (entry, closing) in closings {
            match closing {
                Closing::WaitUntil(time_ms) => waiting.push((entry, time_ms)),
                Closing::Close { .. } | Closing::Release => closed.push((entry, now_ms)),
                Closing::Discard => {
                    discarded.push(entry.id.clone());
                    closed.push((entry, now_ms));
                }
            }
        }
        let mut sql = self.begin_in(partition).await?;
        if !is_in_pass(&mut sql, partition, pass).await? {
            return Ok(());
        }
        let wait = "UPDATE journalled SET closable_at_ms = it.column4 FROM (VALUES {}) AS it
            WHERE id = it.column1 AND last_sequence = it.column2 AND touched_at_ms = it.column3";
        for_rows(&mut sql, wait, 4, waiting, bind_entry).await?;
        let has_empty = closed.iter().any(|(entry, _)| entry.last == Stamp::default());
        let close = "UPDATE journalled SET closed_at_ms = it.column4 FROM (VALUES {}) AS it
            WHERE id = it.column1 AND last_sequence = it.column2 AND touched_at_ms = it.column3";
        for_rows(&mut sql, close, 4, closed, bind_entry).await?;
        let discard = "DELETE FROM records WHERE run_id IN (
            SELECT id FROM journalled WHERE id IN ({}) AND closed_at_ms IS NOT NULL)";
        for_ids(&mut sql, discard, &discarded).await?;
        if has_empty {
            let forget = "DELETE FROM journalled WHERE closed_at_ms > 0 AND last_sequence = 0 AND SUBSTR(id, 1, 1) IN OWN_DIGITS";
            within(partition, forget).execute(&mut *sql).await?;
        }
        Ok(sql.commit().await?)
    }

    async fn closed_entries(&self, partition: Partition, most: usize) -> Result<(Option<u64>, Vec<ClosedEntry>)> {
        let mut sql = self.begin_in(partition).await?;
        let select = "SELECT id, last_sequence, last_at_ms, closed_at_ms FROM journalled WHERE closed_at_ms > 0
            AND SUBSTR(id, 1, 1) IN OWN_DIGITS ORDER BY last_sequence LIMIT $1";
        let closed = read_all(within(partition, select).bind(signed(most)).fetch_all(&mut *sql).await?, |row| {
            Ok(ClosedEntry { id: row.id()?, last: row.last()?, closed_at_ms: row.number("closed_at_ms")? })
        })?;
        let select = "SELECT MIN(first_sequence) FROM journalled WHERE closed_at_ms IS NULL AND first_sequence > 0
            AND SUBSTR(id, 1, 1) IN OWN_DIGITS";
        let first_kept: Option<i64> = within(partition, select).fetch_one(&mut *sql).await?.try_get(0)?;
        sql.commit().await?;
        Ok((first_kept.map(|sequence| sequence as u64), closed))
    }

    async fn forget_entries(&self, partition: Partition, pass: u64, entries: Vec<ClosedEntry>) -> Result<()> {
        let mut sql = self.begin_in(partition).await?;
        if !is_in_pass(&mut sql, partition, pass).await? {
            return Ok(());
        }
        let delete = "DELETE FROM journalled WHERE id IN (SELECT id FROM journalled AS entry
            JOIN (VALUES {}) AS it ON entry.id = it.column1 AND entry.last_sequence = it.column2)";
        let bind =
            |statement: Statement, entry: ClosedEntry| statement.bind(entry.id.value).bind(signed(entry.last.sequence));
        for_rows(&mut sql, delete, 2, entries, bind).await?;
        Ok(sql.commit().await?)
    }

    async fn old_runs(&self, before_ms: u64, after: &OldRun, most: usize) -> Result<Vec<OldRun>> {
        let select = "SELECT id, started_at_ms, ended_at_ms,
            (SELECT COUNT(*) FROM journalled WHERE journalled.id = runs.id) AS entries,
            (SELECT COUNT(*) FROM runs AS parent WHERE parent.id = runs.parent_id) AS parents,
            (SELECT COUNT(*) FROM runs AS replay WHERE replay.replay_of = runs.id) AS replays
            FROM runs WHERE started_at_ms < $1 AND ended_at_ms < $1 AND (started_at_ms, id) > ($2, $3)
            ORDER BY started_at_ms, id LIMIT $4";
        let select = sqlx::query(select).bind(signed(before_ms)).bind(signed(after.started_at_ms));
        read_all(select.bind(&after.id.value).bind(signed(most)).fetch_all(&self.pool).await?, |row| {
            Ok(OldRun {
                id: row.id()?,
                started_at_ms: row.number("started_at_ms")?,
                ended_at_ms: row.number("ended_at_ms")?,
                is_in_journal: row.flag("entries")?,
                has_kept_parent: row.flag("parents")?,
                has_kept_replay: row.flag("replays")?,
            })
        })
    }

    async fn delete_runs(&self, ids: Vec<RunId>) -> Result<()> {
        let mut sql = self.begin().await?;
        let delete = "DELETE FROM records WHERE run_id IN ({})
            AND NOT EXISTS (SELECT 1 FROM journalled WHERE journalled.id = records.run_id)";
        for_ids(&mut sql, delete, &ids).await?;
        let keep = "INSERT INTO expired_labels SELECT run_id, name, value, started_at_ms FROM run_labels JOIN runs ON id = run_id
            WHERE run_id IN ({}) ON CONFLICT DO NOTHING";
        for_ids(&mut sql, keep, &ids).await?;
        let delete =
            "DELETE FROM runs WHERE id IN ({}) AND NOT EXISTS (SELECT 1 FROM journalled WHERE journalled.id = runs.id)";
        for_ids(&mut sql, delete, &ids).await?;
        let delete =
            "DELETE FROM run_labels WHERE run_id IN ({}) AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run_id)";
        for_ids(&mut sql, delete, &ids).await?;
        super::scores::delete(&mut sql, &ids).await?;
        Ok(sql.commit().await?)
    }

    async fn erasure_progress(&self) -> Result<Stamp> {
        let select = "SELECT sequence AS last_sequence, sequence_at_ms AS last_at_ms FROM erasure_progress";
        Ok(Columns(sqlx::query(select).fetch_one(&self.pool).await?).last()?)
    }

    async fn erasures(&self) -> Result<Vec<Erasure>> {
        self.select_erasures().await
    }

    async fn erase(&self, runs: Vec<ErasedRun>, progress: Stamp) -> Result<()> {
        self.erase_rows(runs, progress).await
    }

    async fn shred_deleted(&self) -> Result<()> {
        self.rewrite_file().await
    }

    async fn add_actions(&self, actions: Vec<Action>) -> Result<()> {
        self.insert_actions(actions).await
    }

    async fn actions(&self, question: ActionsQuestion) -> Result<Vec<Action>> {
        self.select_actions(question).await
    }

    async fn expire_audit(&self, before_ms: u64) -> Result<()> {
        self.delete_audit(before_ms).await
    }

    async fn ended_batches(&self) -> Result<Vec<EndedBatch>> {
        let select = "SELECT id, name, workflow_id FROM batches WHERE completed_at_ms IS NULL AND NOT EXISTS (
            SELECT 1 FROM batch_runs LEFT JOIN runs ON runs.id = run_id
            WHERE batch_id = batches.id AND (runs.id IS NULL OR runs.sweep_at_ms IS NOT NULL))";
        let rows: Vec<(String, String, String)> = sqlx::query_as(select).fetch_all(&self.pool).await?;
        let mut batches = Vec::new();
        for (id, name, workflow_id) in rows {
            let count =
                "SELECT state, COUNT(*) FROM batch_runs JOIN runs ON id = run_id WHERE batch_id = $1 GROUP BY state";
            let counts = sqlx::query_as(count).bind(&id).fetch_all(&self.pool).await?;
            batches.push(EndedBatch { id: RunId { value: id }, name, workflow_id, counts });
        }
        Ok(batches)
    }

    async fn complete_batch(&self, id: &RunId, now_ms: u64) -> Result<()> {
        let mut sql = self.begin().await?;
        let complete = sqlx::query("UPDATE batches SET completed_at_ms = $1 WHERE id = $2");
        complete.bind(signed(now_ms)).bind(&id.value).execute(&mut *sql).await?;
        sqlx::query("DELETE FROM batch_runs WHERE batch_id = $1").bind(&id.value).execute(&mut *sql).await?;
        Ok(sql.commit().await?)
    }

    async fn batches_completed_before(&self, before_ms: u64) -> Result<Vec<RunId>> {
        let select = sqlx::query("SELECT id FROM batches WHERE completed_at_ms < $1").bind(signed(before_ms));
        read_all(select.fetch_all(&self.pool).await?, Columns::id)
    }

    async fn delete_batches(&self, before_ms: u64) -> Result<()> {
        let mut sql = self.begin().await?;
        for delete in [
            "DELETE FROM batch_runs WHERE batch_id IN (
                SELECT id FROM batches WHERE COALESCE(completed_at_ms, started_at_ms) < $1)",
            "DELETE FROM batches WHERE COALESCE(completed_at_ms, started_at_ms) < $1",
        ] {
            sqlx::query(delete).bind(signed(before_ms)).execute(&mut *sql).await?;
        }
        Ok(sql.commit().await?)
    }
}
