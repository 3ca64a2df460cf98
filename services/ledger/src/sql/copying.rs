//! The statements that add a batch of the journal's records to the tables.

use quorate_flow::retention::NEVER;
use quorate_wire::{Admission, Batch, RunId};
use serde_json::Value;
use sqlx::AnyConnection;

use super::packs::pack;
use super::{for_cells, for_ids, for_rows, scores, signed};
use crate::Result;
use crate::tables::{Changes, RecordRow};

pub(super) async fn apply(sql: &mut AnyConnection, pass: u64, changes: Changes) -> Result<()> {
    for_ids(sql, "DELETE FROM records WHERE run_id IN ({}) AND name NOT LIKE 'blob.%'", &changes.replaced).await?;
    for_ids(sql, "DELETE FROM runs WHERE id IN ({})", &changes.replaced).await?;
    for_ids(sql, "DELETE FROM run_labels WHERE run_id IN ({})", &changes.replaced).await?;
    scores::delete(sql, &changes.replaced).await?;

    insert_records(sql, changes.records, pass).await?;

    let upsert = "INSERT INTO journalled (id, first_sequence, last_sequence, last_at_ms, touched_at_ms) VALUES {}
        ON CONFLICT (id) DO UPDATE SET
        first_sequence = COALESCE(NULLIF(journalled.first_sequence, 0), excluded.first_sequence),
        last_sequence = excluded.last_sequence, last_at_ms = excluded.last_at_ms, touched_at_ms = excluded.touched_at_ms";
    let spans = changes.spans.iter().map(|(id, span)| (id.to_string(), *span, changes.now_ms)).collect();
    for_rows(sql, upsert, 5, spans, |statement, (id, (first, last), now_ms)| {
        statement.bind(id).bind(signed(first)).bind(signed(last.sequence)).bind(signed(last.at_ms)).bind(signed(now_ms))
    })
    .await?;

    open_runs(sql, &changes.admissions).await?;
    for_ids(sql, "UPDATE journalled SET unconfirmed = 0 WHERE id IN ({})", &changes.repeated).await?;

    let update = "UPDATE runs SET state = it.column2, ended_at_ms = it.column3 FROM (VALUES {}) AS it
        WHERE id = it.column1 AND state IN ('open', 'lost')";
    for_rows(sql, update, 3, changes.endings, |statement, (id, status, at_ms)| {
        statement.bind(id.value).bind(status.name().to_owned()).bind(signed(at_ms))
    })
    .await?;

    let update = "UPDATE runs SET sweep_at_ms = NULL, state = CASE state WHEN 'open' THEN 'lost' ELSE state END,
        ended_at_ms = COALESCE(ended_at_ms, it.column2) FROM (VALUES {}) AS it WHERE id = it.column1";
    let announced = changes.announced.iter().map(|id| (id.to_string(), changes.now_ms)).collect();
    for_rows(sql, update, 2, announced, |statement, (id, now_ms)| statement.bind(id).bind(signed(now_ms))).await?;
    let update = "UPDATE journalled SET closable_at_ms = 0 FROM (VALUES {}) AS it
        WHERE id = it.column1 AND closable_at_ms = it.column2";
    for_rows(sql, update, 2, changes.announced, |statement, id| statement.bind(id.value).bind(signed(NEVER))).await?;

    let update =
        "UPDATE runs SET sweep_at_ms = CASE WHEN rest_until_ms > it.column2 THEN rest_until_ms ELSE it.column2 END
        FROM (VALUES {}) AS it WHERE id = it.column1 AND sweep_at_ms IS NOT NULL";
    let touched = changes.spans.into_keys().map(|id| (id, changes.check_at_ms)).collect();
    for_rows(sql, update, 2, touched, |statement, (id, at_ms)| statement.bind(id.value).bind(signed(at_ms))).await?;

    scores::insert(sql, changes.scores, &changes.sampled_for_review).await?;
    for (id, batch) in &changes.batches {
        begin_batch(sql, id, batch).await?;
    }
    for (statement, rows) in changes.audit.0 {
        for_cells(sql, statement, rows).await?;
    }
    Ok(())
}

pub(super) async fn insert_records(sql: &mut AnyConnection, records: Vec<RecordRow>, pass: u64) -> Result<()> {
    let insert = "INSERT INTO records VALUES {} ON CONFLICT DO NOTHING";
    for_rows(sql, insert, 4, pack(records, pass), |statement, row| {
        statement.bind(row.run.value).bind(row.name).bind(signed(row.position)).bind(row.message)
    })
    .await
}

async fn open_runs(sql: &mut AnyConnection, admissions: &[Admission]) -> Result<()> {
    let insert =
        "INSERT INTO runs (id, workflow_id, version, state, correlation_id, parent_id, replay_of, input_digest,
        started_at_ms, kept_until_ms, sweep_at_ms) VALUES {} ON CONFLICT DO NOTHING";
    for_rows(
        sql,
        insert,
        11,
        admissions.iter().collect(),
        |statement, Admission { run, version, input_digest, .. }| {
            statement
                .bind(run.id.to_string())
                .bind(run.workflow_id.clone())
                .bind(version.clone())
                .bind("open".to_owned())
                // PostgreSQL's text cannot hold this character, and a trigger's correlation id can.
                .bind(run.correlation_id.replace('\0', "\u{fffd}"))
                .bind(run.parent.as_ref().map(|parent| parent.run.to_string()))
                .bind(run.replay_of.as_ref().map(RunId::to_string))
                .bind(input_digest.clone())
                .bind(signed(run.started_at_ms))
                .bind(signed(run.kept_until_ms))
                .bind(0i64)
        },
    )
    .await?;
    let labels = admissions.iter().flat_map(|Admission { run, .. }| run.labels.iter().map(|label| (&run.id, label)));
    let insert = "INSERT INTO run_labels VALUES {} ON CONFLICT DO NOTHING";
    for_rows(sql, insert, 3, labels.collect(), |statement, (id, (name, value))| {
        statement.bind(id.to_string()).bind(name.clone()).bind(value.clone())
    })
    .await?;
    let update = "UPDATE journalled SET closable_at_ms = it.column2, closed_at_ms = NULL, unconfirmed = 0
        FROM (VALUES {}) AS it WHERE id = it.column1";
    for_rows(sql, update, 2, admissions.iter().collect(), |statement, Admission { run, .. }| {
        statement.bind(run.id.to_string()).bind(signed(run.kept_until_ms))
    })
    .await
}

async fn begin_batch(sql: &mut AnyConnection, id: &RunId, batch: &Batch) -> Result<()> {
    let insert = sqlx::query("INSERT INTO batches VALUES ($1, $2, $3, $4, NULL) ON CONFLICT DO NOTHING");
    let insert = insert.bind(&id.value).bind(&batch.name).bind(&batch.workflow_id).bind(signed(batch.at_ms));
    if insert.execute(&mut *sql).await?.rows_affected() == 0 {
        return Ok(());
    }
    let runs = batch.runs.value().as_array().into_iter().flatten().filter_map(Value::as_str);
    let rows: Vec<(String, String)> = runs.map(|run| (id.to_string(), run.to_owned())).collect();
    let insert = "INSERT INTO batch_runs VALUES {} ON CONFLICT DO NOTHING";
    for_rows(sql, insert, 2, rows, |statement, (batch, run)| statement.bind(batch).bind(run)).await
}
