//! Reading a run's records: from the journal or, once the run has left it, from the ledger.

use std::time::Duration;

use futures::StreamExt;
use prost::Message as _;
use quorate_bus::Error::Unavailable;
use quorate_flow::repair::open_waits;
use quorate_flow::{Frontier, Next, frontier};
use quorate_plan::Plan;
use quorate_wire::{
    About, Admission, Answer, Body, Instance, Intent, Key, Message, Outcome, Question, RecordsQuestion, RunId, Slot,
    Unreadable, Wait, WaitId,
};

use crate::{Error, Result, Runtime, Sending, all};

/// A listener misses what is sent while it reconnects, so it also polls this often.
const POLL_EVERY: Duration = Duration::from_secs(2);

pub struct History {
    pub admission: Admission,
    /// Oldest first.
    pub records: Vec<(Key, Body)>,
}

impl History {
    pub fn frontier(&self, plan: &Plan) -> Result<Frontier> {
        Ok(frontier(plan, &self.admission, &self.records.iter().cloned().collect())?)
    }

    pub fn get(&self, key: &Key) -> Option<&Body> {
        self.records.iter().find(|(known, _)| known == key).map(|(_, body)| body)
    }

    pub fn intents(&self) -> impl Iterator<Item = (&Instance, &Slot, &Intent)> {
        self.records.iter().filter_map(|record| match record {
            (Key::Part(_, step, slot), Body::Intent(intent)) => Some((step, slot, intent)),
            _ => None,
        })
    }

    /// The waits that have no response.
    pub fn open_waits(&self) -> impl Iterator<Item = (WaitId, &Wait)> {
        open_waits(&self.records).map(|(step, slot, wait)| {
            (WaitId { run: self.admission.run.id.clone(), step: step.clone(), slot: slot.clone() }, wait)
        })
    }

    /// The name of its status, or `open`.
    pub fn state(&self) -> &'static str {
        self.outcome().map_or("open", |outcome| outcome.ending.status().name())
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match self.get(&Key::Outcome)? {
            Body::Outcome(outcome) => Some(outcome),
            _ => None,
        }
    }
}

impl Runtime {
    pub async fn ask_ledger(&self, about: About) -> Result<Answer> {
        let question = Question { about: Some(about) }.encode_to_vec();
        let answer = self.bus.broker.ask(&self.bus.subjects.ledger(), question.into()).await?;
        let answer =
            answer.ok_or_else(|| Unavailable("no ledger is running; start `quorate serve ledger`".to_owned()))?;
        let answer = Answer::decode(answer).map_err(Error::malformed)?;
        answer.error.clone().map_or(Ok(answer), |error| Err(Unavailable(error).into()))
    }

    /// The message on a subject, even if it is of a run that has left the journal.
    pub(crate) async fn recall(&self, subject: &str) -> Result<Option<Message>> {
        let stored = self.bus.broker.last(subject).await?.map(|stored| stored.message);
        let Some((run, key)) = self.bus.subjects.in_journal(subject) else { return Ok(stored) };
        // What is in the journal of a closed run may be a late write. A blob is the same whoever wrote it.
        if (stored.is_some() && key.starts_with("blob.")) || !self.is_in_ledger(&run).await? {
            return Ok(stored);
        }
        let question = RecordsQuestion { run, key: Some(key.to_owned()), after: None };
        Ok(self.ask_ledger(About::Records(question)).await?.records.pop().map(Message::from))
    }

    /// A run has a closure for as long as the ledger keeps it.
    async fn is_in_ledger(&self, run: &RunId) -> Result<bool> {
        Ok(self.closure(run).await?.is_some())
    }

    pub async fn history(&self, id: &RunId) -> Result<Option<History>> {
        let stored = self.bus.broker.scan(&self.bus.subjects.journal(id, "*")).await?;
        let mut messages: Vec<Message> = stored.into_iter().map(|stored| stored.message).collect();
        // Looked at last, since the run may have left the journal during the scan.
        if !self.holds(id, &Key::Admission).await? || self.is_in_ledger(id).await? {
            messages.clear();
            let mut question = RecordsQuestion { run: id.clone(), key: None, after: Some(0) };
            while question.after.is_some() && self.is_in_ledger(id).await? {
                let answer = self.ask_ledger(About::Records(question.clone())).await?;
                messages.extend(answer.records.into_iter().map(Message::from));
                question.after = answer.position;
            }
        }
        self.history_of(id, &messages).await
    }

    /// `None` if the admission is not among the messages.
    pub async fn history_of(&self, id: &RunId, messages: &[Message]) -> Result<Option<History>> {
        let mut records = Vec::new();
        for message in messages {
            if let Some(key) = self.bus.subjects.in_journal(&message.subject).and_then(|(_, key)| Key::parse(key)) {
                records.push((key, self.open_record(id, message).await?.1));
            }
        }
        let Some((_, admission)) = records.iter().find(|(key, _)| *key == Key::Admission) else { return Ok(None) };
        Ok(Some(History { admission: admission.clone().try_into()?, records }))
    }

    /// The run's outcome, once it has been announced.
    pub async fn outcome(&self, id: &RunId) -> Result<Option<Outcome>> {
        if !self.holds(id, &Key::Announcement).await? && self.closure(id).await?.is_none() {
            return Ok(None);
        }
        self.stored_outcome(id).await.map(Some)
    }

    async fn stored_outcome(&self, id: &RunId) -> Result<Outcome> {
        self.recollect(id, &Key::Outcome).await?.ok_or(Error::Retired)
    }

    /// A record, even of a run that has left the journal.
    pub async fn recollect<T: TryFrom<Body, Error = Unreadable>>(&self, id: &RunId, key: &Key) -> Result<Option<T>> {
        let Some(message) = self.recall(&self.bus.subjects.journal(id, key)).await? else { return Ok(None) };
        Ok(Some(self.open_record(id, &message).await?.1.try_into()?))
    }

    pub async fn wait_for(&self, id: &RunId) -> Result<Outcome> {
        let mut announced = self.bus.broker.subscribe(&self.bus.subjects.journal(id, Key::Announcement)).await?;
        loop {
            if let Some(outcome) = self.outcome(id).await? {
                return Ok(outcome);
            }
            if let Ok(Some(_)) = tokio::time::timeout(POLL_EVERY, announced.next()).await {
                return self.stored_outcome(id).await;
            }
        }
    }

    /// Sends again all that an open run waits for. It is for when its messages and barriers are known to be lost.
    pub async fn resume(&self, history: &History) -> Result<()> {
        let plan = self.plan_of(&history.admission.run).await?;
        let frontier = history.frontier(&plan)?;
        for barrier in frontier.barriers {
            self.commit(&history.admission.run, &Key::Opening(barrier.instance), barrier.opening.clone()).await?;
            self.keep_barrier(&plan, &barrier.opening, barrier.arrivals).await?;
            self.send_opening(&plan, barrier.opening, Sending::Repair).await?;
        }
        all(frontier.steps.into_iter().map(|token| self.send_step(&plan, token, Sending::Resume))).await?;
        match frontier.outcome {
            Some(outcome) => self.perform(&plan, Next::Finish(outcome)).await,
            None => Ok(()),
        }
    }
}
