//! Copying the journal into SQL. A batch of records and the position after it are one transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message as _;
use quorate_bus::{Since, Stored};
use quorate_wire::{Admission, Batch, Body, Captured, Key, Record, RunId, Unreadable};
use sqlx::AnyConnection;

use crate::audit::Audit;
use crate::database::{for_ids, for_rows};
use crate::{Ledger, Result};

/// Lets records gather, so that a transaction holds many.
const GATHER: Duration = Duration::from_millis(50);
const ENOUGH: usize = 1000;
const CHECK_STREAM_EVERY: Duration = Duration::from_secs(5);

/// What a batch of records means for the tables.
#[derive(Default)]
struct Changes {
    records: Vec<(String, String, i64, Vec<u8>)>,
    /// The first and last sequence of each id.
    spans: BTreeMap<String, (i64, i64)>,
    admissions: Vec<Admission>,
    /// Ids that an earlier run had, before the broker lost it or its key expired.
    reused: Vec<String>,
    endings: Vec<(String, String, i64)>,
    announced: Vec<String>,
    batches: Vec<(String, Batch)>,
}

impl Ledger {
    pub(crate) async fn project(&self) -> Result<()> {
        let (broker, journal) = (&self.runtime.bus.broker, self.journal());
        loop {
            let incarnation = broker.incarnation(&journal).await?;
            let mut position = self.position_in(&incarnation).await?;
            self.cursor.lock().await.take();
            let mut audit = Audit::default();
            loop {
                let batch = self.records_after(position).await?;
                if broker.incarnation(&journal).await? != incarnation {
                    break;
                }
                let Some(last) = batch.last().map(|stored| stored.sequence as i64) else { continue };
                let changes = self.changes(batch, &mut audit).await?;
                let mut transaction = self.database.begin().await?;
                let advance = sqlx::query("UPDATE progress SET sequence = $1 WHERE sequence = $2 AND incarnation = $3");
                if advance
                    .bind(last)
                    .bind(position)
                    .bind(&incarnation)
                    .execute(&mut *transaction)
                    .await?
                    .rows_affected()
                    == 0
                {
                    // Another ledger has gone ahead.
                    break;
                }
                self.apply(&mut transaction, changes).await?;
                audit.write(&mut transaction).await?;
                transaction.commit().await?;
                position = last;
            }
        }
    }

    /// It may come back empty after a while.
    async fn records_after(&self, position: i64) -> Result<Vec<Stored>> {
        let (mut held, since) = (self.cursor.lock().await, Since::Sequence(position as u64 + 1));
        let cursor = match &mut *held {
            Some(cursor) => cursor,
            none => none.insert(self.runtime.bus.broker.cursor(&self.journal(), since).await?),
        };
        let mut batch = tokio::time::timeout(CHECK_STREAM_EVERY, cursor.wait()).await.unwrap_or(Ok(Vec::new()))?;
        if (1..ENOUGH).contains(&batch.len()) {
            tokio::time::sleep(GATHER).await;
            batch.extend(cursor.read().await?);
        }
        Ok(batch)
    }

    async fn position_in(&self, incarnation: &str) -> Result<i64> {
        let mut transaction = self.database.begin().await?;
        let restart =
            sqlx::query("UPDATE progress SET incarnation = $1, sequence = 0 WHERE incarnation <> $1").bind(incarnation);
        if restart.execute(&mut *transaction).await?.rows_affected() > 0 {
            sqlx::query("DELETE FROM journalled").execute(&mut *transaction).await?;
            let lose = sqlx::query(
                "UPDATE runs SET state = 'lost', ended_at_ms = $1, sweep_at_ms = NULL WHERE state = 'open'",
            );
            if let lost @ 1.. = lose.bind(self.now_ms()).execute(&mut *transaction).await?.rows_affected() {
                tracing::error!(
                    lost,
                    "the broker has a new journal, and the runs that were open in the old one are lost"
                );
            }
        }
        let position = sqlx::query_scalar("SELECT sequence FROM progress").fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(position)
    }

    async fn changes(&self, batch: Vec<Stored>, audit: &mut Audit) -> Result<Changes> {
        let mut changes = Changes::default();
        for Stored { message, sequence, .. } in batch {
            let Some((id, name)) = self.runtime.bus.subjects.in_journal(&message.subject) else { continue };
            let (name, sequence) = (name.to_owned(), sequence as i64);
            changes.spans.entry(id.to_string()).or_insert((sequence, sequence)).1 = sequence;
            if let Some(key) = Key::parse(&name) {
                let noted = async {
                    audit.note(&self.runtime, &id, &key, &message).await?;
                    self.summarise(&id, &key, &message, &mut changes).await
                };
                match noted.await {
                    Err(
                        quorate_runtime::Error::Unreadable(Unreadable::Malformed(_)) | quorate_runtime::Error::Retired,
                    ) => {
                        tracing::warn!(subject = message.subject, "a journal record cannot be read");
                    }
                    other => other?,
                }
            }
            changes.records.push((id.value, name, sequence, Captured::from(message).encode_to_vec()));
        }
        for admissions in changes.admissions.chunks(200) {
            let places: Vec<String> = (1..=admissions.len()).map(|place| format!("${place}")).collect();
            let known = sqlx::AssertSqlSafe(format!("SELECT id FROM runs WHERE id IN ({})", places.join(",")));
            let known = admissions
                .iter()
                .fold(sqlx::query_scalar(known).persistent(false), |query, it| query.bind(&it.run.id.value));
            for value in known.fetch_all(&self.database.pool).await? {
                // A late duplicate writes an admission too, until it sees the closure.
                let id = RunId { value };
                changes.reused.extend(self.runtime.closure(&id).await?.is_none().then_some(id.value));
            }
        }
        Ok(changes)
    }

    async fn summarise(
        &self,
        id: &RunId,
        key: &Key,
        message: &quorate_wire::Message,
        changes: &mut Changes,
    ) -> quorate_runtime::Result<()> {
        if !matches!(key, Key::Admission | Key::Outcome | Key::Announcement | Key::Batch) {
            return Ok(());
        }
        let body = Record::read(self.runtime.whole_body(message).await?)?.1;
        if matches!(body, Body::Batch(_)) {
            self.runtime.fill_blobs(id, &body).await?;
        }
        match body {
            Body::Admission(admission) => changes.admissions.push(admission),
            Body::Outcome(it) => {
                changes.endings.push((id.to_string(), it.ending.status().name().to_owned(), it.at_ms as i64))
            }
            Body::Announcement(_) => changes.announced.push(id.to_string()),
            Body::Batch(batch) => changes.batches.push((id.to_string(), batch)),
            _ => {}
        }
        Ok(())
    }

    async fn apply(&self, sql: &mut AnyConnection, changes: Changes) -> Result<()> {
        for_ids(sql, "DELETE FROM records WHERE run_id IN ({}) AND name NOT LIKE 'blob.%'", &changes.reused).await?;
        for_ids(sql, "DELETE FROM runs WHERE id IN ({})", &changes.reused).await?;
        for_ids(sql, "UPDATE journalled SET closed_at_ms = NULL WHERE id IN ({})", &changes.reused).await?;
        let insert = "INSERT INTO records VALUES {} ON CONFLICT DO NOTHING";
        for_rows(sql, insert, 4, changes.records, |it, row| it.bind(row.0).bind(row.1).bind(row.2).bind(row.3)).await?;

        let now_ms = self.now_ms();
        let spans: Vec<_> = changes.spans.into_iter().map(|(id, (first, last))| (id, first, last, now_ms)).collect();
        let upsert =
            "INSERT INTO journalled (id, first_sequence, last_sequence, touched_at_ms) VALUES {} ON CONFLICT (id)
            DO UPDATE SET last_sequence = excluded.last_sequence, touched_at_ms = excluded.touched_at_ms";
        for_rows(sql, upsert, 4, spans.clone(), |it, row| it.bind(row.0).bind(row.1).bind(row.2).bind(row.3)).await?;

        let insert =
            "INSERT INTO runs (id, workflow_id, version, state, correlation_id, parent_id, replay_of, input_digest,
            started_at_ms, kept_until_ms, sweep_at_ms) VALUES {} ON CONFLICT DO NOTHING";
        for_rows(
            sql,
            insert,
            11,
            changes.admissions.iter().collect(),
            |it, Admission { run, version, input_digest, .. }| {
                it.bind(run.id.to_string())
                    .bind(run.workflow_id.clone())
                    .bind(version.clone())
                    .bind("open".to_owned())
                    // PostgreSQL's text cannot hold this character, and a trigger's correlation id can.
                    .bind(run.correlation_id.replace('\0', "\u{fffd}"))
                    .bind(run.parent.as_ref().map(|parent| parent.run.to_string()))
                    .bind(run.replay_of.as_ref().map(RunId::to_string))
                    .bind(input_digest.clone())
                    .bind(run.started_at_ms as i64)
                    .bind(run.kept_until_ms as i64)
                    .bind(0i64)
            },
        )
        .await?;

        let update = "UPDATE runs SET state = it.column2, ended_at_ms = it.column3 FROM (VALUES {}) AS it
            WHERE id = it.column1 AND state = 'open'";
        for_rows(sql, update, 3, changes.endings, |it, row| it.bind(row.0).bind(row.1).bind(row.2)).await?;
        for_ids(sql, "UPDATE runs SET sweep_at_ms = NULL WHERE id IN ({})", &changes.announced).await?;
        let begun_or_ended = changes.admissions.iter().map(|it| it.run.id.to_string()).chain(changes.announced);
        crate::retention::note_closable(sql, &begun_or_ended.collect::<Vec<_>>()).await?;

        let quiet_at_ms = now_ms + crate::Repairs(&self.runtime).quiet_ms() as i64;
        let touched: Vec<(String, i64)> = spans.into_iter().map(|span| (span.0, quiet_at_ms)).collect();
        let update =
            "UPDATE runs SET sweep_at_ms = CASE WHEN rest_until_ms > it.column2 THEN rest_until_ms ELSE it.column2 END
            FROM (VALUES {}) AS it WHERE id = it.column1 AND sweep_at_ms IS NOT NULL";
        for_rows(sql, update, 2, touched, |it, row| it.bind(row.0).bind(row.1)).await?;
        for (id, batch) in &changes.batches {
            self.begin_batch(sql, id, batch).await?;
        }
        Ok(())
    }
}
