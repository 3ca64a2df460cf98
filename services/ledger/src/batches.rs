//! Announcing a batch once all its runs have ended.

use quorate_wire::{Batch, Lineage, Message, RunId};
use serde_json::{Value, json};
use sqlx::AnyConnection;

use crate::database::for_rows;
use crate::{Ledger, Left, Result};

impl Ledger {
    pub(crate) async fn begin_batch(&self, sql: &mut AnyConnection, id: &str, batch: &Batch) -> Result<()> {
        let insert = sqlx::query("INSERT INTO batches VALUES ($1, $2, $3, $4, NULL) ON CONFLICT DO NOTHING");
        let insert = insert.bind(id).bind(&batch.name).bind(&batch.workflow_id).bind(batch.at_ms as i64);
        if insert.execute(&mut *sql).await?.rows_affected() == 0 {
            return Ok(());
        }
        let runs = batch.runs.value().as_array().into_iter().flatten().filter_map(Value::as_str);
        let rows: Vec<(String, String)> = runs.map(|run| (id.to_owned(), run.to_owned())).collect();
        let insert = "INSERT INTO batch_runs VALUES {} ON CONFLICT DO NOTHING";
        for_rows(sql, insert, 2, rows, |it, row| it.bind(row.0).bind(row.1)).await
    }

    pub(crate) async fn complete_batches(&self) -> Result<Left> {
        let (pool, bus) = (&self.database.pool, &self.runtime.bus);
        let ended = "SELECT id, name, workflow_id FROM batches WHERE completed_at_ms IS NULL AND NOT EXISTS (
            SELECT 1 FROM batch_runs LEFT JOIN runs ON runs.id = run_id
            WHERE batch_id = batches.id AND (runs.id IS NULL OR runs.sweep_at_ms IS NOT NULL))";
        for (id, name, workflow_id) in sqlx::query_as::<_, (String, String, String)>(ended).fetch_all(pool).await? {
            let count =
                "SELECT state, COUNT(*) FROM batch_runs JOIN runs ON id = run_id WHERE batch_id = $1 GROUP BY state";
            let counts: Vec<(String, i64)> = sqlx::query_as(count).bind(&id).fetch_all(pool).await?;
            let data = json!({
                "batch_id": id,
                "name": name,
                "workflow_id": workflow_id,
                "total": counts.iter().map(|(_, count)| count).sum::<i64>(),
                "counts": counts.into_iter().collect::<Value>(),
            });
            let (batch, subject) = (RunId { value: id }, bus.subjects.of("batch.completed"));
            let (event_id, lineage) = (batch.event_id("completed"), Lineage::root(&batch));
            bus.broker
                .append(&Message::structured(
                    subject.clone(),
                    &subject,
                    &event_id,
                    &lineage,
                    self.runtime.now_ms(),
                    data,
                ))
                .await?;
            let mut transaction = self.database.begin().await?;
            let complete = sqlx::query("UPDATE batches SET completed_at_ms = $1 WHERE id = $2");
            complete.bind(self.now_ms()).bind(&batch.value).execute(&mut *transaction).await?;
            sqlx::query("DELETE FROM batch_runs WHERE batch_id = $1")
                .bind(&batch.value)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
        }
        Ok(Left::Nothing)
    }
}
