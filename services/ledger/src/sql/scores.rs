//! The tables of scores, feedback and awaited reviews.

use std::collections::BTreeMap;

use quorate_wire::{Feedback, RunId, ScoreSums, ScoreSumsQuestion, ScorerSums, StoredScore};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::{Database, for_ids, for_rows, signed};
use crate::Result;

/// These many fit an answer.
const MOST_SUMS: usize = 2000;
const MOST_FEEDBACK: usize = 50;

/// `CHOSEN` stands for the condition on `runs`.
const SUM_SCORES: &str = "SELECT version, scorer,
    COUNT(CASE WHEN passed = 1 THEN 1 END) AS passes, COUNT(CASE WHEN passed = 0 THEN 1 END) AS failures,
    COUNT(CASE WHEN passed IS NULL THEN 1 END) AS unscored,
    COUNT(grade) AS graded, CAST(COALESCE(SUM(grade), 0) AS BIGINT) AS total_grade,
    COUNT(CASE WHEN passed = 1 AND is_good = 1 THEN 1 END) AS passed_and_good,
    COUNT(CASE WHEN passed = 1 AND is_good = 0 THEN 1 END) AS passed_but_bad,
    COUNT(CASE WHEN passed = 0 AND is_good = 1 THEN 1 END) AS failed_but_good,
    COUNT(CASE WHEN passed = 0 AND is_good = 0 THEN 1 END) AS failed_and_bad
    FROM scores JOIN runs ON runs.id = scores.run_id LEFT JOIN feedback ON feedback.run_id = runs.id AND giver = ''
    WHERE CHOSEN GROUP BY version, scorer ORDER BY MAX(started_at_ms) DESC";
const SUM_FEEDBACK: &str = "SELECT version,
    COUNT(CASE WHEN giver <> '' AND is_good = 1 THEN 1 END) AS good_feedback,
    COUNT(CASE WHEN giver <> '' AND is_good = 0 THEN 1 END) AS bad_feedback,
    COUNT(CASE WHEN giver = '' AND is_good = 1 THEN 1 END) AS good_reviews,
    COUNT(CASE WHEN giver = '' AND is_good = 0 THEN 1 END) AS bad_reviews
    FROM feedback JOIN runs ON runs.id = feedback.run_id WHERE CHOSEN GROUP BY version ORDER BY MAX(started_at_ms) DESC";
const SUM_AWAITED: &str = "SELECT version, COUNT(*) AS awaited FROM awaited_reviews
    JOIN runs ON runs.id = awaited_reviews.run_id WHERE CHOSEN GROUP BY version ORDER BY MAX(started_at_ms) DESC";

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub(super) async fn insert(sql: &mut AnyConnection, scores: Vec<StoredScore>, sampled: &[RunId]) -> Result<()> {
    for_rows(sql, "INSERT INTO scores VALUES {} ON CONFLICT DO NOTHING", 6, scores, |statement, score| {
        let statement = statement.bind(score.run.value).bind(score.scorer).bind(score.scoring.value);
        statement.bind(storable(&score.reason)).bind(score.passed.map(i64::from)).bind(score.grade.map(signed))
    })
    .await?;
    for_ids(sql, "INSERT INTO awaited_reviews VALUES {} ON CONFLICT DO NOTHING", sampled).await?;
    // A review may have come before the outcome was copied, or copied again.
    let reviewed =
        "DELETE FROM awaited_reviews WHERE run_id IN (SELECT run_id FROM feedback WHERE giver = '' AND run_id IN ({}))";
    for_ids(sql, reviewed, sampled).await
}

/// For those of the ids that have no run any more.
pub(super) async fn delete(sql: &mut AnyConnection, ids: &[RunId]) -> Result<()> {
    for delete in [
        "DELETE FROM scores WHERE run_id IN ({}) AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)",
        "DELETE FROM scores WHERE scoring_id IN ({}) AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)",
        "DELETE FROM feedback WHERE run_id IN ({}) AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)",
        "DELETE FROM awaited_reviews WHERE run_id IN ({}) AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)",
    ] {
        for_ids(sql, delete, ids).await?;
    }
    Ok(())
}

/// The verdicts stay, as statuses do.
pub(super) async fn erase(sql: &mut AnyConnection, ids: &[RunId]) -> Result<()> {
    for statement in [
        "UPDATE scores SET reason = '' WHERE run_id IN ({})",
        "UPDATE scores SET reason = '' WHERE scoring_id IN ({})",
        "UPDATE feedback SET comment = '' WHERE run_id IN ({})",
        "DELETE FROM awaited_reviews WHERE run_id IN ({})",
    ] {
        for_ids(sql, statement, ids).await?;
    }
    Ok(())
}

fn count(row: &AnyRow, name: &str) -> sqlx::Result<u64> {
    Ok(row.try_get::<i64, _>(name)? as u64)
}

fn of_version<'a>(all: &'a mut BTreeMap<String, ScoreSums>, row: &AnyRow) -> sqlx::Result<&'a mut ScoreSums> {
    let version: String = row.try_get("version")?;
    Ok(all.entry(version.clone()).or_insert_with(|| ScoreSums { version, ..ScoreSums::default() }))
}

impl Database {
    /// It does nothing for a run that has been erased.
    pub(super) async fn insert_feedback(&self, feedback: Feedback) -> Result<()> {
        let mut sql = self.begin().await?;
        let run = &feedback.run.value;
        let upsert = "INSERT INTO feedback SELECT $1, $2, $3, $4, $5, $6
            WHERE NOT EXISTS (SELECT 1 FROM erasures WHERE run_id = $1 AND until_ms >= $7)
            ON CONFLICT (run_id, giver) DO UPDATE SET
            given_by = excluded.given_by, comment = excluded.comment, is_good = excluded.is_good, at_ms = excluded.at_ms";
        let upsert = sqlx::query(upsert).bind(run).bind(storable(feedback.giver())).bind(storable(&feedback.by));
        let upsert = upsert.bind(storable(&feedback.comment)).bind(i64::from(feedback.is_good));
        upsert.bind(signed(feedback.at_ms)).bind(signed(feedback.run_started_at_ms)).execute(&mut *sql).await?;
        if feedback.giver.is_none() {
            sqlx::query("DELETE FROM awaited_reviews WHERE run_id = $1").bind(run).execute(&mut *sql).await?;
        }
        Ok(sql.commit().await?)
    }

    pub(super) async fn select_scores(&self, run: &RunId) -> Result<(Vec<StoredScore>, Vec<Feedback>)> {
        let select = "SELECT scorer, scoring_id, reason, passed, grade FROM scores WHERE run_id = $1 ORDER BY scorer";
        let scores = sqlx::query_as(select).bind(&run.value).fetch_all(&self.pool).await?;
        let score = |(scorer, value, reason, passed, grade): (_, _, _, Option<i64>, Option<i64>)| StoredScore {
            run: run.clone(),
            scoring: RunId { value },
            scorer,
            passed: passed.map(|passed| passed == 1),
            grade: grade.map(|grade| grade as u64),
            reason,
        };
        let select = "SELECT giver, given_by, comment, is_good, at_ms FROM feedback WHERE run_id = $1
            ORDER BY giver <> '', at_ms DESC LIMIT $2";
        let given = sqlx::query_as(select).bind(&run.value).bind(signed(MOST_FEEDBACK)).fetch_all(&self.pool).await?;
        let feedback = |(giver, by, comment, is_good, at_ms): (String, _, _, i64, i64)| Feedback {
            run: run.clone(),
            giver: Some(giver).filter(|giver| !giver.is_empty()),
            by,
            is_good: is_good == 1,
            comment,
            at_ms: at_ms as u64,
            ..Feedback::default()
        };
        Ok((scores.into_iter().map(score).collect(), given.into_iter().map(feedback).collect()))
    }

    async fn rows_of_chosen_runs(&self, template: &str, question: &ScoreSumsQuestion) -> Result<Vec<AnyRow>> {
        let mut chosen = "workflow_id = $1 AND started_at_ms >= $2 AND started_at_ms < $3".to_owned();
        for name in (4..).step_by(2).take(question.labels.len()) {
            let value = name + 1;
            chosen +=
                &format!(" AND runs.id IN (SELECT run_id FROM run_labels WHERE name = ${name} AND value = ${value})");
        }
        let select = format!("{} LIMIT {MOST_SUMS}", template.replace("CHOSEN", &chosen));
        let mut select = sqlx::query(AssertSqlSafe(select)).bind(&question.workflow_id);
        select = select.bind(signed(question.since_ms())).bind(signed(question.until_ms.unwrap_or(u64::MAX)));
        for (name, value) in &question.labels {
            select = select.bind(name).bind(value);
        }
        Ok(select.fetch_all(&self.pool).await?)
    }

    pub(super) async fn sum_scores(&self, question: &ScoreSumsQuestion) -> Result<Vec<ScoreSums>> {
        let mut all = BTreeMap::new();
        for row in &self.rows_of_chosen_runs(SUM_SCORES, question).await? {
            of_version(&mut all, row)?.scorers.push(ScorerSums {
                scorer: row.try_get("scorer")?,
                passed: count(row, "passes")?,
                failed: count(row, "failures")?,
                unscored: count(row, "unscored")?,
                graded: count(row, "graded")?,
                total_grade: count(row, "total_grade")?,
                passed_and_good: count(row, "passed_and_good")?,
                passed_but_bad: count(row, "passed_but_bad")?,
                failed_but_good: count(row, "failed_but_good")?,
                failed_and_bad: count(row, "failed_and_bad")?,
            });
        }
        for row in &self.rows_of_chosen_runs(SUM_FEEDBACK, question).await? {
            let sums = of_version(&mut all, row)?;
            sums.good_feedback = count(row, "good_feedback")?;
            sums.bad_feedback = count(row, "bad_feedback")?;
            sums.good_reviews = count(row, "good_reviews")?;
            sums.bad_reviews = count(row, "bad_reviews")?;
        }
        for row in &self.rows_of_chosen_runs(SUM_AWAITED, question).await? {
            of_version(&mut all, row)?.awaited_reviews = count(row, "awaited")?;
        }
        Ok(all.into_values().collect())
    }
}
