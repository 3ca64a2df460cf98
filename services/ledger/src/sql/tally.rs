//! Counting the runs that a canary or its current version has drawn.

use quorate_flow::canary::{LABEL, Tally};
use sqlx::{AnyPool, Row};

use super::signed;
use crate::Result;
use crate::tables::TallyQuestion;

const SELECT: &str = "SELECT COUNT(*) AS runs, COUNT(ended_at_ms) AS ended,
    COUNT(CASE WHEN state IN ('failure', 'timeout') THEN 1 END) AS failed,
    COUNT(CASE WHEN EXISTS (SELECT 1 FROM scores WHERE scores.run_id = runs.id AND passed IS NOT NULL) THEN 1 END) AS scored,
    COUNT(CASE WHEN EXISTS (SELECT 1 FROM scores WHERE scores.run_id = runs.id AND passed = 0) THEN 1 END) AS failed_a_scorer,
    COUNT(CASE WHEN spent.cost > $6 THEN 1 END) AS over_cost,
    COUNT(CASE WHEN COALESCE(ended_at_ms, $8) - started_at_ms > $7 THEN 1 END) AS over_time,
    CAST(COALESCE(SUM(CASE WHEN ended_at_ms IS NOT NULL THEN spent.cost END), 0) AS BIGINT) AS total_cost,
    CAST(COALESCE(SUM(ended_at_ms - started_at_ms), 0) AS BIGINT) AS total_time_ms
    FROM runs LEFT JOIN (
        SELECT run_id, SUM(cost) AS cost FROM model_calls JOIN model_replies ON model_replies.call_id = model_calls.call_id
        WHERE workflow_id = $1 AND version = $2 AND at_ms >= $3 GROUP BY run_id
    ) AS spent ON spent.run_id = runs.id
    WHERE workflow_id = $1 AND version = $2 AND started_at_ms >= $3 AND replay_of IS NULL
    AND id IN (SELECT run_id FROM run_labels WHERE name = $4 AND value = $5)";

pub(super) async fn tally(pool: &AnyPool, question: TallyQuestion) -> Result<Tally> {
    let row = sqlx::query(SELECT)
        .bind(question.workflow_id)
        .bind(question.version)
        .bind(signed(question.since_ms))
        .bind(LABEL)
        .bind(question.canary_name)
        .bind(signed(question.limits.cost.unwrap_or(u64::MAX)))
        .bind(signed(question.limits.time_ms.unwrap_or(u64::MAX)))
        .bind(signed(question.now_ms))
        .fetch_one(pool)
        .await?;
    let count = |name| row.try_get::<i64, _>(name).map(|count| count.max(0) as u64);
    Ok(Tally {
        runs: count("runs")?,
        ended: count("ended")?,
        failed: count("failed")?,
        scored: count("scored")?,
        failed_a_scorer: count("failed_a_scorer")?,
        over_cost: count("over_cost")?,
        over_time: count("over_time")?,
        total_cost: count("total_cost")?,
        total_time_ms: count("total_time_ms")?,
    })
}
