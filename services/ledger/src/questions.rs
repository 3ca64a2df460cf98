//! Answering questions about runs. They come over the broker, so nobody else needs the database.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message as _;
use quorate_bus::Signal;
use quorate_wire::{
    About, ActionsQuestion, Answer, Captured, Message, Question, RecordsQuestion, RunId, RunsQuestion,
    ScoreSumsQuestion, UsageQuestion,
};

use crate::{Ledger, Left, Result};

const QUESTIONS_AT_ONCE: usize = 16;
const LONGEST_CATCH_UP: Duration = Duration::from_secs(3);
const LARGEST_PAGE: u32 = 500;
/// A record is at most 512 KiB and its headers, so a page always holds one, and fits one message.
const PAGE_BYTES: usize = 768 << 10;

/// How many of the first items fit a page.
fn count_fitting(items: &[impl prost::Message]) -> usize {
    let mut bytes = 0;
    let fits = |item: &&_| {
        bytes += prost::Message::encoded_len(*item) + 8;
        bytes <= PAGE_BYTES
    };
    items.iter().take_while(fits).count()
}

impl Ledger {
    pub(crate) async fn listen(&self) -> Result<BoxStream<'static, Signal>> {
        Ok(self.runtime.bus.broker.subscribe(&self.runtime.bus.subjects.ledger()).await?)
    }

    pub(crate) async fn answer_questions(&self) -> Result<Left> {
        let bus = &self.runtime.bus;
        let reply = |Signal { message, reply_to }| async move {
            let answer = match Question::decode(message.body).unwrap_or_default().about {
                Some(About::Runs(question)) => self.runs(question).await,
                Some(About::Records(question)) => self.page_of_records(question).await,
                Some(About::Usage(question)) => self.page_of_usage(question).await,
                Some(About::Actions(question)) => self.page_of_actions(question).await,
                Some(About::Erasures(_)) => {
                    self.erased_through().await.map(|position| Answer { position, ..Answer::default() })
                }
                Some(About::ScoreSums(question)) => self.score_sums(question).await,
                Some(About::ScoredRun(run)) => self.scores_of(&run).await,
                Some(About::Feedback(feedback)) => self.tables.add_feedback(feedback).await.map(|()| Answer::default()),
                None => Ok(Answer::default()),
            };
            let answer = answer.unwrap_or_else(|error| Answer { error: Some(error.to_string()), ..Answer::default() });
            if let Some(subject) = reply_to {
                // Whoever asked finds out by waiting in vain.
                let _ = bus.broker.broadcast(&Message::bare(subject, answer.encode_to_vec())).await;
            }
        };
        let first = self.first_questions.lock().await.take();
        let questions = match first {
            Some(questions) => questions,
            None => self.listen().await?,
        };
        questions.for_each_concurrent(QUESTIONS_AT_ONCE, reply).await;
        Ok(Left::Nothing)
    }

    /// Returns once all that the journal holds now has been copied.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        for it in &self.partitions {
            let broker = &self.runtime.bus.broker;
            let Some(last) = broker.last(&it.journal()).await? else { continue };
            // A position from before a rewind has a high sequence, but an early time.
            while let position = self.tables.progress(it.partition).await?.position
                && (position.sequence < last.sequence || position.at_ms < last.at_ms)
                && broker.holds(&it.journal(), last.sequence, last.at_ms).await?
            {
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
        }
        Ok(())
    }

    async fn catch_up_briefly(&self) -> Result<()> {
        tokio::time::timeout(LONGEST_CATCH_UP, self.catch_up()).await.unwrap_or(Ok(()))
    }

    async fn score_sums(&self, question: ScoreSumsQuestion) -> Result<Answer> {
        self.catch_up_briefly().await?;
        Ok(Answer { score_sums: self.tables.score_sums(question).await?, ..Answer::default() })
    }

    async fn scores_of(&self, run: &RunId) -> Result<Answer> {
        self.catch_up_briefly().await?;
        let (scores, feedback) = self.tables.scores_of(run).await?;
        Ok(Answer { scores, feedback, ..Answer::default() })
    }

    async fn runs(&self, mut question: RunsQuestion) -> Result<Answer> {
        // So that a list holds the run that its reader has just seen end.
        if question.after.is_none() {
            self.catch_up_briefly().await?;
        }
        question.limit = question.limit.min(LARGEST_PAGE);
        let mut runs = self.tables.list_runs(question).await?;
        let fitting = count_fitting(&runs);
        let position = (fitting < runs.len()).then_some(fitting as u64);
        runs.truncate(fitting);
        Ok(Answer { runs, position, ..Answer::default() })
    }

    async fn page_of_actions(&self, mut question: ActionsQuestion) -> Result<Answer> {
        while question.after.is_none() && self.copy_actions().await? == Left::More {}
        question.limit = question.limit.min(LARGEST_PAGE);
        let mut actions = self.tables.actions(question).await?;
        let fitting = count_fitting(&actions);
        let position = (fitting < actions.len()).then_some(fitting as u64);
        actions.truncate(fitting);
        Ok(Answer { actions, position, ..Answer::default() })
    }

    async fn page_of_usage(&self, question: UsageQuestion) -> Result<Answer> {
        if question.after.is_none() {
            self.catch_up_briefly().await?;
        }
        let skipped = question.after.unwrap_or(0) as usize;
        let mut usage: Vec<_> = self.tables.usage(question).await?.into_iter().skip(skipped).collect();
        let fitting = count_fitting(&usage);
        let position = (fitting < usage.len()).then_some((skipped + fitting) as u64);
        usage.truncate(fitting);
        Ok(Answer { usage, position, ..Answer::default() })
    }

    async fn page_of_records(&self, RecordsQuestion { run, key, after }: RecordsQuestion) -> Result<Answer> {
        let rows = match key {
            Some(name) => Vec::from_iter(self.tables.record(&run, &name).await?),
            None => self.tables.records(&run, after.unwrap_or(0), LARGEST_PAGE as usize).await?,
        };
        let mut answer = Answer::default();
        let mut bytes = 0;
        for (sequence, message) in rows {
            let record = Captured::from(message);
            bytes += record.encoded_len() + 8;
            if bytes > PAGE_BYTES {
                break;
            }
            answer.records.push(record);
            answer.position = Some(sequence);
        }
        Ok(answer)
    }
}
