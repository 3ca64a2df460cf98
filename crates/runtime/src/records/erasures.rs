//! The broker's side of erasure: its log, and the removal of what the broker holds of a run. A ledger carries it out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_bus::{Bus, Since, Stored};
use quorate_wire::{About, Erasure, ErasuresQuestion, Key, Message, RUN_HEADER, Record, RunId, time_of};
use serde::Deserialize;

use crate::{Archive, DataKeys, DeadLetters, Result, all};

/// What users read, or what other runs do. It cannot be sealed under one run's key.
const IN_THE_CLEAR: [&str; 8] =
    ["outcome.*", "event.>", "approval.*", "effect.*", "response.*", "question.*", "memory.*", "cache.*"];
const ASK_EVERY: Duration = Duration::from_millis(250);

/// The ids that are being erased. For one that another run has taken since, it has the time from which all is that run's.
pub type ErasedIds = HashMap<RunId, Option<u64>>;

#[derive(Deserialize)]
struct Event {
    data: EventData,
}

#[derive(Deserialize)]
struct EventData {
    run_id: String,
    source: Option<EventSource>,
}

#[derive(Deserialize)]
struct EventSource {
    r#type: String,
}

/// The run whose content the message holds. An agent's outcome holds none.
fn owner_of(message: &Message) -> Option<RunId> {
    if let Some(id) = message.header(RUN_HEADER) {
        return RunId::parse(id);
    }
    let Event { data } = serde_json::from_slice(&message.body).ok()?;
    let is_of_agent = data.source.is_some_and(|source| source.r#type == "agent");
    RunId::parse(&data.run_id).filter(|_| !is_of_agent)
}

fn covers(ids: &ErasedIds, run: &RunId, at_ms: u64) -> bool {
    ids.get(run).is_some_and(|spared_from_ms| spared_from_ms.is_none_or(|spared| at_ms < spared))
}

pub struct Erasures {
    pub(crate) bus: Bus,
    pub(crate) archive: Arc<Archive>,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) dead_letters: Arc<DeadLetters>,
}

impl Erasures {
    /// The filter for the whole log.
    pub fn log(&self) -> String {
        self.bus.subjects.erasure("*")
    }

    /// Adds an erasure to the log, unless that has it already. Its run must have ended.
    pub async fn request(&self, erasure: Erasure) -> Result<()> {
        if self.latest(&erasure.run).await?.is_none_or(|known| known.at_ms < erasure.at_ms) {
            self.bus.broker.append(&Record::message(self.bus.subjects.erasure(&erasure.run), erasure)).await?;
        }
        Ok(())
    }

    /// A run may start its scoring just as its erasure is requested. Both sides call this afterwards, so one of them
    /// finds what the other has done.
    pub async fn extend_to_scoring(&self, run: &RunId, started_at_ms: u64) -> Result<()> {
        let scoring = run.of_its_scoring(started_at_ms);
        if self.bus.broker.last(&self.bus.subjects.journal(&scoring, Key::Admission)).await?.is_none() {
            return Ok(());
        }
        match self.latest(run).await?.filter(|erasure| erasure.until_ms >= started_at_ms) {
            // No other run can take this id.
            Some(erasure) => self.request(Erasure { run: scoring, until_ms: i64::MAX as u64, ..erasure }).await,
            None => Ok(()),
        }
    }

    pub async fn latest(&self, run: &RunId) -> Result<Option<Erasure>> {
        let stored = self.bus.broker.last(&self.bus.subjects.erasure(run)).await?;
        Ok(stored.map(|stored| Record::in_message(&stored.message)).transpose()?)
    }

    /// Stores a message that holds a run's content and cannot be sealed. An erasure destroys the key, waits until nobody
    /// trusts it, and then looks for such messages. This does the reverse, so one that comes late has the erasure repeated.
    pub(crate) async fn store_in_the_clear(&self, run: &RunId, message: &Message) -> Result<()> {
        self.bus.broker.append(message).await?;
        if self.keys.is_destroyed(run).await?
            && let Some(erasure) = Box::pin(self.latest(run)).await?
        {
            self.bus.broker.append(&Record::message(self.bus.subjects.erasure(run), erasure)).await?;
        }
        Ok(())
    }

    /// Returns once a ledger has carried out all that has been requested by now.
    pub async fn carried_out(&self) -> Result<()> {
        let last = self.bus.broker.last_sequence(&self.log()).await?;
        loop {
            // A ledger does not answer while it rewrites its database.
            let answer = self.archive.ask_ledger(About::Erasures(ErasuresQuestion {})).await;
            if answer.is_ok_and(|answer| answer.position() >= last) {
                return Ok(());
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Without a closure, the id is free, and its key may be that of a run which is just beginning.
    pub async fn destroy_key(&self, run: &RunId) -> Result<()> {
        if self.archive.is_in_ledger(run).await? { self.keys.destroy(run).await } else { Ok(()) }
    }

    /// Shreds the runs' events, letters, memories and cached results.
    pub async fn shred_messages(&self, ids: &ErasedIds) -> Result<()> {
        for subjects in IN_THE_CLEAR {
            let mut cursor = self.bus.broker.cursor(&self.bus.subjects.of(subjects), Since::Sequence(1)).await?;
            let is_covered = |it: &&Stored| owner_of(&it.message).is_some_and(|run| covers(ids, &run, it.at_ms));
            let mut found = Vec::new();
            while let batch = cursor.read().await?
                && !batch.is_empty()
            {
                found.extend(batch.iter().filter(is_covered).map(without_body));
            }
            // One at a time, since each holds up its stream.
            for stored in found {
                self.bus.broker.shred(&stored).await?;
            }
        }
        for letter in self.dead_letters.list().await? {
            if covers(ids, &letter.content.run_id()?, time_of(&letter.content.created_at).unwrap_or(0)) {
                self.dead_letters.remove(&letter).await?;
            }
        }
        let whole = ids.iter().filter(|(_, spared_from_ms)| spared_from_ms.is_none());
        all(whole.map(|(run, _)| self.remove_state(run))).await.map(drop)
    }

    /// Jobs' late replies, which can no longer be unsealed, and the listings of waits.
    async fn remove_state(&self, run: &RunId) -> Result<()> {
        for kind in ["job", "wait"] {
            let filter = self.bus.subjects.of(format_args!("state.{kind}.{run}.>"));
            while let Some(stored) = self.bus.broker.next(&filter, 1).await? {
                self.bus.broker.shred(&stored).await?;
            }
        }
        Ok(())
    }
}

fn without_body(stored: &Stored) -> Stored {
    Stored { message: Message::bare(stored.message.subject.clone(), ""), ..*stored }
}
