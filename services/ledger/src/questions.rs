//! Answering questions about runs. They come over the broker, so nobody else needs the database.

use std::time::Duration;

use futures::StreamExt;
use prost::Message as _;
use quorate_bus::Signal;
use quorate_wire::{About, Answer, Captured, Message, Question, RecordsQuestion, RunId, RunSummary, RunsQuestion};
use sqlx::AssertSqlSafe;

use crate::{Ledger, Result};

const QUESTIONS_AT_ONCE: usize = 16;
const LARGEST_PAGE: u32 = 500;
/// A record is at most 512 KiB and its headers, so a page always holds one, and fits one message.
const PAGE_BYTES: usize = 768 << 10;

type RunRow = (String, String, String, String, String, i64, Option<i64>, Option<String>);

impl Ledger {
    pub(crate) async fn answer_questions(&self) -> Result<()> {
        let bus = &self.runtime.bus;
        let reply = |Signal { message, reply_to }| async move {
            let answer = match Question::decode(message.body).unwrap_or_default().about {
                Some(About::Runs(question)) => self.runs(question).await,
                Some(About::Records(question)) => self.page_of_records(question).await,
                None => Ok(Answer::default()),
            };
            let answer = answer.unwrap_or_else(|error| Answer { error: Some(error.to_string()), ..Answer::default() });
            if let Some(subject) = reply_to {
                // Whoever asked finds out by waiting in vain.
                let _ = bus.broker.broadcast(&Message::bare(subject, answer.encode_to_vec())).await;
            }
        };
        bus.broker.subscribe(&bus.subjects.ledger()).await?.for_each_concurrent(QUESTIONS_AT_ONCE, reply).await;
        Ok(())
    }

    /// Gives the copying a moment, so that a list holds the run that its reader has just seen end.
    async fn catch_up(&self) -> Result<()> {
        let last = self.runtime.bus.broker.last(&self.journal()).await?.map_or(0, |stored| stored.sequence as i64);
        for _ in 0..100 {
            if sqlx::query_scalar::<_, i64>("SELECT sequence FROM progress").fetch_one(&self.database.pool).await?
                >= last
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        Ok(())
    }

    async fn runs(&self, question: RunsQuestion) -> Result<Answer> {
        if question.after.is_none() {
            self.catch_up().await?;
        }
        let texts = [
            ("workflow_id", question.workflow_id),
            ("version", question.version),
            ("state", question.state),
            ("correlation_id", question.correlation_id),
        ];
        let texts: Vec<(&str, String)> = texts.into_iter().filter_map(|(column, text)| Some((column, text?))).collect();
        let equalities: String =
            texts.iter().zip(5..).map(|((column, _), place)| format!(" AND {column} = ${place}")).collect();
        let sql = format!(
            "SELECT id, workflow_id, version, state, correlation_id, started_at_ms, ended_at_ms, replay_of FROM runs
            WHERE started_at_ms >= $1 AND (started_at_ms, id) < ($2, $3){equalities}
            ORDER BY started_at_ms DESC, id DESC LIMIT $4"
        );
        let until = (question.until_ms.map_or(i64::MAX, |time| time as i64), String::new());
        let before = question.after.map_or(until, |run| (run.started_at_ms as i64, run.id.value));
        let query = sqlx::query_as::<_, RunRow>(AssertSqlSafe(sql)).bind(question.since_ms.unwrap_or(0) as i64);
        let query = query.bind(before.0).bind(before.1).bind(i64::from(question.limit.min(LARGEST_PAGE)));
        let rows =
            texts.into_iter().fold(query, |query, (_, text)| query.bind(text)).fetch_all(&self.database.pool).await?;
        let summary =
            |(id, workflow_id, version, state, correlation_id, started, ended, replay_of): RunRow| RunSummary {
                id: RunId { value: id },
                workflow_id,
                version,
                state,
                correlation_id,
                started_at_ms: started as u64,
                ended_at_ms: ended.map(|time| time as u64),
                replay_of: replay_of.map(|value| RunId { value }),
            };
        Ok(Answer { runs: rows.into_iter().map(summary).collect(), ..Answer::default() })
    }

    async fn page_of_records(&self, RecordsQuestion { run, key, after }: RecordsQuestion) -> Result<Answer> {
        let rows: Vec<(i64, Vec<u8>)> = match key {
            Some(name) => {
                let query = sqlx::query_as("SELECT position, message FROM records WHERE run_id = $1 AND name = $2");
                query.bind(&run.value).bind(name).fetch_all(&self.database.pool).await?
            }
            None => self.records(&run, after.unwrap_or(0) as i64, LARGEST_PAGE.into()).await?,
        };
        let (mut answer, mut bytes) = (Answer::default(), 0);
        for (position, message) in rows {
            bytes += message.len() + 8;
            if bytes > PAGE_BYTES {
                break;
            }
            answer.records.extend(Captured::decode(&message[..]));
            answer.position = Some(position as u64);
        }
        Ok(answer)
    }

    /// A run's records without its blobs, oldest first.
    pub(crate) async fn records(&self, run: &RunId, after: i64, most: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "SELECT position, message FROM records WHERE run_id = $1 AND position > $2 AND name NOT LIKE 'blob.%'
            ORDER BY position LIMIT $3";
        Ok(sqlx::query_as(sql).bind(&run.value).bind(after).bind(most).fetch_all(&self.database.pool).await?)
    }
}
