//! The table of what people have done to the fleet.

use quorate_wire::{Action, ActionsQuestion};

use super::{Database, for_rows, signed};
use crate::Result;

impl Database {
    pub(super) async fn insert_actions(&self, actions: Vec<Action>) -> Result<()> {
        let mut sql = self.pool.acquire().await?;
        for_rows(&mut sql, "INSERT INTO actions VALUES {} ON CONFLICT DO NOTHING", 7, actions, |statement, action| {
            // PostgreSQL's text cannot hold this character.
            let [by, target] = [action.by, action.target].map(|text| text.replace('\0', "\u{fffd}"));
            let statement = statement.bind(action.id).bind(by).bind(action.key_id).bind(action.kind);
            statement.bind(target).bind(action.details).bind(signed(action.at_ms))
        })
        .await
    }

    pub(super) async fn select_actions(&self, question: ActionsQuestion) -> Result<Vec<Action>> {
        let select = "SELECT id, at_ms, actor, key_id, action, target, details FROM actions
            WHERE $1 IN ('', actor) AND $2 IN ('', action) AND $3 IN ('', target) AND at_ms >= $4 AND at_ms < $5 AND id < $6
            ORDER BY id DESC LIMIT $7";
        let rows: Vec<(_, i64, _, _, _, _, _)> = sqlx::query_as(select)
            .bind(question.by())
            .bind(question.kind())
            .bind(question.target())
            .bind(signed(question.since_ms()))
            .bind(signed(question.until_ms.unwrap_or(u64::MAX)))
            // An id begins with a hexadecimal digit.
            .bind(question.after.as_deref().unwrap_or("g"))
            .bind(i64::from(question.limit))
            .fetch_all(&self.pool)
            .await?;
        let action = |(id, at_ms, by, key_id, kind, target, details)| Action {
            id,
            at_ms: at_ms as u64,
            by,
            key_id,
            kind,
            target,
            details,
        };
        Ok(rows.into_iter().map(action).collect())
    }
}
