//! Copying all history from one database to another, of either kind.

use futures::TryStreamExt;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Cell, Database, for_cells, is_sqlite};
use crate::Result;

/// A record may have 512 KiB.
const ROWS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
enum Column {
    Text,
    Integer,
    Bytes,
}

struct Table {
    select: &'static str,
    insert: &'static str,
    /// In order, each kind with the number of columns that have it.
    columns: &'static [(Column, usize)],
}

macro_rules! table {
    ($name:literal, $($kind:ident * $count:literal),+) => {
        Table {
            select: concat!("SELECT * FROM ", $name),
            insert: concat!("INSERT INTO ", $name, " VALUES {} ON CONFLICT DO NOTHING"),
            columns: &[$((Column::$kind, $count)),+],
        }
    };
}

/// All but those that say how far each database itself has got, and `audit_unlocked`, which is empty.
const TABLES: [Table; 24] = [
    table!("records", Text * 2, Integer * 1, Bytes * 1),
    table!("runs", Text * 8, Integer * 6),
    table!("run_labels", Text * 3),
    table!("model_calls", Text * 9, Integer * 3),
    table!("model_replies", Text * 1, Integer * 4),
    table!("journalled", Text * 1, Integer * 7),
    table!("batches", Text * 3, Integer * 2),
    table!("batch_runs", Text * 2),
    table!("agent_invocations", Text * 10, Integer * 2),
    table!("agent_tool_call_records", Text * 10, Integer * 1),
    table!("agent_tool_call_results", Text * 8, Integer * 1),
    table!("agent_invocation_outcomes", Text * 5, Integer * 1),
    table!("workflow_outcomes", Text * 2, Integer * 1, Text * 5, Integer * 1),
    table!("policy_decisions", Text * 9, Integer * 1, Text * 2),
    table!("actions", Text * 6, Integer * 1),
    table!("erasures", Text * 2, Integer * 2),
    table!("expired_labels", Text * 3, Integer * 1),
    table!("scores", Text * 4, Integer * 2),
    table!("feedback", Text * 4, Integer * 2),
    table!("awaited_reviews", Text * 1),
    table!("knowledge_collections", Text * 3, Integer * 2),
    table!("knowledge_documents", Text * 4, Integer * 3, Bytes * 1),
    table!("knowledge_passages", Text * 2, Integer * 2, Bytes * 2),
    table!("knowledge_postings", Text * 2, Integer * 1, Bytes * 1),
];

impl Table {
    fn cells(&self, row: &AnyRow) -> sqlx::Result<Vec<Cell>> {
        let kinds = self.columns.iter().flat_map(|(kind, count)| std::iter::repeat_n(*kind, *count));
        let cell = |(index, kind)| match kind {
            Column::Text => row.try_get(index).map(Cell::Text),
            Column::Integer => row.try_get(index).map(Cell::Integer),
            Column::Bytes => row.try_get(index).map(Cell::Bytes),
        };
        kinds.enumerate().map(cell).collect()
    }
}

impl Database {
    pub async fn has_runs(&self) -> Result<bool> {
        Ok(sqlx::query("SELECT id FROM runs UNION ALL SELECT name FROM knowledge_collections LIMIT 1")
            .fetch_optional(&self.pool)
            .await?
            .is_some())
    }

    pub(crate) async fn highest_pass(&self) -> Result<u64> {
        Ok(sqlx::query_scalar::<_, i64>("SELECT MAX(pass) FROM progress").fetch_one(&self.pool).await? as u64)
    }

    /// All or nothing. The old database's ledgers wait meanwhile.
    pub(crate) async fn copy_history_of(&self, old: &Self) -> Result<()> {
        self.copy_from(old.begin().await?).await
    }

    /// Likewise, but they go on.
    pub(crate) async fn copy_snapshot_of(&self, live: &Self) -> Result<()> {
        let mut snapshot = live.pool.begin().await?;
        if !is_sqlite(&snapshot) {
            sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").execute(&mut *snapshot).await?;
        }
        self.copy_from(snapshot).await
    }

    async fn copy_from(&self, mut source: sqlx::Transaction<'static, sqlx::Any>) -> Result<()> {
        let mut target = self.begin().await?;
        for table in &TABLES {
            let mut rows = sqlx::query(table.select).fetch(&mut *source);
            let mut pending = Vec::new();
            while let Some(row) = rows.try_next().await? {
                pending.push(table.cells(&row)?);
                if pending.len() == ROWS_AT_ONCE {
                    for_cells(&mut target, table.insert, std::mem::take(&mut pending)).await?;
                }
            }
            for_cells(&mut target, table.insert, pending).await?;
        }
        Ok(target.commit().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_table_and_column_is_copied() {
        let database = Database::open("sqlite::memory:?", "os").await.unwrap();
        let tables = "SELECT name, (SELECT COUNT(*) FROM pragma_table_info(tables.name)) FROM sqlite_schema AS tables
            WHERE type = 'table' AND name NOT IN ('progress', 'erasure_progress', 'audit_unlocked', '_sqlx_migrations')";
        let tables: Vec<(String, i64)> = sqlx::query_as(tables).fetch_all(&database.pool).await.unwrap();
        assert_eq!(tables.len(), TABLES.len());
        for (name, width) in tables {
            let table = TABLES.iter().find(|table| table.select == format!("SELECT * FROM {name}")).expect(&name);
            assert_eq!(table.columns.iter().map(|(_, count)| count).sum::<usize>(), width as usize, "{name}");
        }
    }
}
