//! Finding runs by a filter.

use std::collections::HashMap;

use quorate_wire::{RunId, RunSummary, RunsQuestion};
use sqlx::any::AnyRow;
use sqlx::{AnyPool, AssertSqlSafe, Row};

use super::signed;
use crate::Result;

/// The time, the id and the limit come first.
const FIRST_OF_FILTER: usize = 5;

fn summary(row: &AnyRow) -> sqlx::Result<RunSummary> {
    let id = |column| row.try_get::<Option<String>, _>(column).map(|value| value.map(|value| RunId { value }));
    Ok(RunSummary {
        id: RunId { value: row.try_get("id")? },
        workflow_id: row.try_get("workflow_id")?,
        version: row.try_get("version")?,
        state: row.try_get("state")?,
        correlation_id: row.try_get("correlation_id")?,
        started_at_ms: row.try_get::<i64, _>("started_at_ms")? as u64,
        ended_at_ms: row.try_get::<Option<i64>, _>("ended_at_ms")?.map(|time| time as u64),
        replay_of: id("replay_of")?,
        parent: id("parent_id")?,
        labels: Default::default(),
    })
}

/// Stands for `runs`, with rows that have an id and a start from a table that outlasts it.
fn expired_runs(table: &str) -> String {
    format!(
        "(SELECT DISTINCT run_id AS id, started_at_ms, '' AS workflow_id, '' AS version, 'expired' AS state,
        '' AS correlation_id, CAST(NULL AS BIGINT) AS ended_at_ms, CAST(NULL AS TEXT) AS replay_of,
        CAST(NULL AS TEXT) AS parent_id FROM {table}) AS expired"
    )
}

pub(super) async fn list_runs(pool: &AnyPool, question: RunsQuestion) -> Result<Vec<RunSummary>> {
    let is_for_expired = question.is_for_expired();
    let runs = match is_for_expired {
        false => "runs".to_owned(),
        true if question.labels.is_empty() => expired_runs("workflow_outcomes"),
        true => expired_runs("expired_labels"),
    };
    let mut conditions = String::new();
    if question.awaits_review() {
        conditions += " AND id IN (SELECT run_id FROM awaited_reviews)";
    }
    let mut texts = Vec::new();
    let mut parameter = |text: String| {
        texts.push(text);
        format!("${}", FIRST_OF_FILTER + texts.len() - 1)
    };
    for (column, wanted) in [
        ("workflow_id", question.workflow_id),
        ("version", question.version),
        ("state", question.state),
        ("correlation_id", question.correlation_id),
    ] {
        if let Some(wanted) = wanted {
            conditions += &format!(" AND {column} = {}", parameter(wanted));
        }
    }
    for (name, value) in question.labels {
        let name = parameter(name);
        let value = parameter(value);
        let is_wanted = format!("name = {name} AND value = {value}");
        conditions += &match is_for_expired {
            false => format!(" AND id IN (SELECT run_id FROM run_labels WHERE {is_wanted})"),
            true => format!(
                " AND (id, started_at_ms) IN (SELECT run_id, started_at_ms FROM expired_labels WHERE {is_wanted})"
            ),
        };
    }
    let mut list_of = |ids: Vec<RunId>| ids.into_iter().map(|id| parameter(id.value)).collect::<Vec<_>>().join(",");
    if !question.ids.is_empty() {
        conditions += &format!(" AND id IN ({})", list_of(question.ids));
    }
    if !question.sources.is_empty() {
        let sources = list_of(question.sources);
        conditions += &format!(
            " AND id IN (SELECT id FROM runs WHERE parent_id IN ({sources}) UNION SELECT id FROM runs WHERE replay_of IN ({sources}))"
        );
    }
    let select = format!(
        "SELECT id, workflow_id, version, state, correlation_id, started_at_ms, ended_at_ms, replay_of, parent_id FROM {runs}
        WHERE started_at_ms >= $1 AND (started_at_ms, id) < ($2, $3){conditions}
        ORDER BY started_at_ms DESC, id DESC LIMIT $4"
    );
    let (before_ms, before_id) = match question.after {
        Some(run) => (run.started_at_ms, run.id.value),
        None => (question.until_ms.unwrap_or(u64::MAX), String::new()),
    };
    let select = sqlx::query(AssertSqlSafe(select)).bind(signed(question.since_ms.unwrap_or(0)));
    let select = select.bind(signed(before_ms)).bind(before_id).bind(i64::from(question.limit));
    let rows = texts.into_iter().fold(select, |select, text| select.bind(text)).fetch_all(pool).await?;
    let mut runs = rows.iter().map(summary).collect::<sqlx::Result<Vec<_>>>()?;
    if !is_for_expired {
        add_labels(pool, &mut runs).await?;
    }
    Ok(runs)
}

async fn add_labels(pool: &AnyPool, runs: &mut [RunSummary]) -> Result<()> {
    if runs.is_empty() {
        return Ok(());
    }
    let parameters: Vec<String> = (1..=runs.len()).map(|number| format!("${number}")).collect();
    let select = format!("SELECT run_id, name, value FROM run_labels WHERE run_id IN ({})", parameters.join(","));
    let select = sqlx::query_as(AssertSqlSafe(select)).persistent(false);
    let select = runs.iter().fold(select, |select, run| select.bind(run.id.to_string()));
    let labels: Vec<(String, String, String)> = select.fetch_all(pool).await?;
    let mut by_id: HashMap<String, &mut RunSummary> = runs.iter_mut().map(|run| (run.id.to_string(), run)).collect();
    for (id, name, value) in labels {
        if let Some(run) = by_id.get_mut(&id) {
            run.labels.insert(name, value);
        }
    }
    Ok(())
}
