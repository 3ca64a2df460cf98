//! Runs that have left the journal: the closures that keep their ids taken, and their records in the ledger.

use std::sync::Arc;

use prost::Message as _;
use quorate_bus::Bus;
use quorate_bus::Error::Unavailable;
use quorate_wire::{
    About, Answer, Closure, Message, Question, Record, RecordsQuestion, RunId, RunSummary, RunsQuestion, UsageQuestion,
    UsageRow,
};

use crate::{DataKeys, Error, Result};

pub struct Archive {
    pub(crate) bus: Bus,
    pub(crate) keys: Arc<DataKeys>,
}

impl Archive {
    pub async fn ask_ledger(&self, about: About) -> Result<Answer> {
        let question = Question { about: Some(about) }.encode_to_vec();
        let answer = self.bus.broker.ask(&self.bus.subjects.ledger(), question.into()).await?;
        let answer =
            answer.ok_or_else(|| Unavailable("no ledger is running; start `quorate serve ledger`".to_owned()))?;
        let answer = Answer::decode(answer).map_err(Error::malformed)?;
        answer.error.clone().map_or(Ok(answer), |error| Err(Unavailable(error).into()))
    }

    /// All that the question leaves, whatever its `limit`.
    pub async fn runs(&self, question: RunsQuestion) -> Result<Vec<RunSummary>> {
        const PAGE: usize = 500;
        let mut question = RunsQuestion { limit: PAGE as u32, ..question };
        let mut runs = Vec::new();
        loop {
            let page = self.ask_ledger(About::Runs(question.clone())).await?;
            let has_more = page.runs.len() == PAGE || page.position.is_some();
            runs.extend(page.runs);
            if !has_more {
                return Ok(runs);
            }
            question.after = runs.last().cloned();
        }
    }

    pub async fn usage(&self, mut question: UsageQuestion) -> Result<Vec<UsageRow>> {
        let mut rows = Vec::new();
        loop {
            let answer = self.ask_ledger(About::Usage(question.clone())).await?;
            rows.extend(answer.usage);
            question.after = answer.position;
            if question.after.is_none() {
                return Ok(rows);
            }
        }
    }

    /// All but the blobs, oldest first.
    pub(crate) async fn records(&self, run: &RunId) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut question = RecordsQuestion { run: run.clone(), key: None, after: Some(0) };
        while question.after.is_some() {
            let answer = self.ask_ledger(About::Records(question.clone())).await?;
            messages.extend(answer.records.into_iter().map(Message::from));
            question.after = answer.position;
        }
        Ok(messages)
    }

    /// The message on a subject, unsealed, even if it is of a run that has left the journal.
    pub(crate) async fn last(&self, subject: &str) -> Result<Option<Message>> {
        let stored = match self.bus.broker.last(subject).await? {
            Some(stored) => self.keys.unseal_message(stored.message).await?,
            None => None,
        };
        let Some((run, key)) = self.bus.subjects.in_journal(subject) else { return Ok(stored) };
        // What is in the journal of a closed run may be a late write. A blob is the same whoever wrote it.
        let is_blob = key.starts_with("blob.");
        if stored.is_some() && is_blob {
            return Ok(stored);
        }
        let question = RecordsQuestion { run: run.clone(), key: Some(key.to_owned()), after: None };
        let from_ledger =
            async { Ok(self.ask_ledger(About::Records(question)).await?.records.pop().map(Message::from)) };
        match self.is_in_ledger(&run).await? {
            true => from_ledger.await,
            // The broker may have lost the run.
            false if is_blob => Ok(from_ledger.await.unwrap_or_default()),
            false => Ok(stored),
        }
    }

    /// A run has a closure for as long as the ledger keeps it.
    pub(crate) async fn is_in_ledger(&self, run: &RunId) -> Result<bool> {
        Ok(self.closure(run).await?.is_some())
    }

    pub async fn closure(&self, id: &RunId) -> Result<Option<Closure>> {
        match self.bus.broker.last(&self.bus.subjects.closure(id)).await? {
            Some(stored) => Ok(Some(Record::in_message(&stored.message)?)),
            None => Ok(None),
        }
    }

    /// Must be stored before any of the run's records is removed. Returns whether there was none before.
    pub async fn close(&self, id: &RunId, input_digest: String) -> Result<bool> {
        let closure = Closure { input_digest, at_ms: self.bus.now_ms() };
        Ok(self.bus.broker.create(&Record::message(self.bus.subjects.closure(id), closure)).await?)
    }
}
