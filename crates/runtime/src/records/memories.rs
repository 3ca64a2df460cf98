//! Where agents' memories are kept.
//!
//! An exchange goes into its run's journal. If its memory outlasts the run, it moves on when the run ends with a result: to
//! the parent that waits for that, or else into the stream of memories. An entry may be written twice, so readers drop repeats.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use quorate_bus::{Bus, MOST_IN_A_MEMORY};
use quorate_plan::{canonical, digest};
use quorate_wire::{Instance, Key, Message, RUN_HEADER, Run, RunId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::blobs::CHUNK_BYTES;
use crate::{DataKeys, Erasures, Error, Journal, Result, stamp, unstamp};

/// On each message of an entry that does not fit one: the entry's digest, the piece's index and their number.
const PIECE: &str = "Quorate-Piece";

/// Names a memory that outlasts runs: the digest of its namespace, and that of its owner.
pub struct MemoryId {
    namespace: String,
    owner: String,
}

impl MemoryId {
    pub fn new(namespace: &Value, shared: Option<&str>, run: &Run) -> Self {
        let ancestry = run.ancestry.as_deref();
        let workflow = ancestry.and_then(|ancestry| ancestry.part_of.as_ref()).unwrap_or(&run.workflow_id);
        let is_released = run.released && !ancestry.is_some_and(|ancestry| ancestry.has_draft);
        let owner = json!([shared, shared.is_none().then_some(workflow), is_released, run.visitor]);
        Self::of_owner(namespace, owner, run.tenant())
    }

    fn of_owner(namespace: &Value, owner: Value, tenant: Option<&str>) -> Self {
        let owner = match tenant {
            Some(tenant) => json!({"tenant": tenant, "owner": owner}),
            None => owner,
        };
        Self { namespace: digest(canonical(namespace)), owner: digest(canonical(&owner)) }
    }

    /// A conversation's id is its namespace, so it is forgotten as a memory is.
    pub fn of_conversation(
        id: &str,
        workflow_id: &str,
        is_released: bool,
        visitor: Option<&str>,
        tenant: Option<&str>,
    ) -> Self {
        let owner = json!({"conversation": [workflow_id, is_released, visitor]});
        Self::of_owner(&id.into(), owner, tenant)
    }
}

impl std::fmt::Display for MemoryId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.namespace, self.owner)
    }
}

fn split(subject: &str, entry: Bytes) -> Vec<Message> {
    let count = entry.len().div_ceil(CHUNK_BYTES);
    if count == 1 {
        return vec![Message::bare(subject.to_owned(), entry)];
    }
    let digest = digest(&entry);
    let piece = |(index, bytes)| {
        Message::bare(subject.to_owned(), entry.slice_ref(bytes))
            .with_header(PIECE, format!("{digest} {index} {count}"))
    };
    entry.chunks(CHUNK_BYTES).enumerate().map(piece).collect()
}

/// The pieces of different entries may alternate. An entry that lacks some was cut off, or is being pushed out.
fn join(messages: &[Message]) -> Result<Vec<Bytes>> {
    let mut entries = Vec::new();
    let mut begun = HashMap::<&str, BTreeMap<usize, &[u8]>>::new();
    for message in messages {
        let Some(header) = message.header(PIECE) else {
            entries.push(message.body.clone());
            continue;
        };
        let [digest, index, count] = header.split(' ').collect::<Vec<_>>()[..] else {
            return Err(Error::malformed("a piece of a memory has a malformed header"));
        };
        let pieces = begun.entry(digest).or_default();
        pieces.insert(index.parse().map_err(Error::malformed)?, &message.body);
        if pieces.len() == count.parse::<usize>().map_err(Error::malformed)? {
            let whole: Vec<&[u8]> = std::mem::take(pieces).into_values().collect();
            entries.push(whole.concat().into());
        }
    }
    Ok(entries)
}

pub struct MemoryStore {
    pub(crate) bus: Bus,
    pub(crate) erasures: Arc<Erasures>,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) journal: Arc<Journal>,
}

impl MemoryStore {
    pub fn lasting(&self, memory: impl std::fmt::Display) -> String {
        self.bus.subjects.of(format_args!("memory.{memory}"))
    }

    /// What format 1 kept under the namespace. It has no owner, and nothing is added to it.
    pub fn unowned(&self, memory: &MemoryId) -> String {
        self.lasting(&memory.namespace)
    }

    /// Where an entry waits for its run's end. Each has a subject of its own, and `*` stands for all.
    pub fn pending(&self, run: &RunId, memory: impl std::fmt::Display, entry: &str) -> String {
        self.bus.subjects.journal(run, format_args!("exchange.{memory}.{entry}"))
    }

    /// For a memory that ends with its run. Each step's entry has a subject of its own, and `*` stands for all.
    pub fn of_run(&self, run: &RunId, role: &str, step: impl std::fmt::Display) -> String {
        self.bus.subjects.journal(run, format_args!("memory.{}.{step}", digest(role)))
    }

    /// Oldest first.
    pub async fn read<T: DeserializeOwned>(&self, subject: &str) -> Result<Vec<T>> {
        let mut messages = Vec::new();
        for stored in self.bus.broker.scan(subject).await? {
            messages.extend(self.keys.unseal_message(stored.message).await?);
        }
        join(&messages)?.iter().map(|entry| unstamp(entry)).collect()
    }

    /// `writer` is the run that the entry comes from, and is erased with.
    pub async fn append(&self, subject: &str, writer: &RunId, entry: impl Serialize) -> Result<()> {
        for message in split(subject, stamp(entry).into()) {
            self.store(message.with_header(RUN_HEADER, writer.to_string())).await?;
        }
        Ok(())
    }

    async fn store(&self, message: Message) -> Result<()> {
        if self.bus.subjects.in_journal(&message.subject).is_some() {
            return Ok(self.bus.broker.append(&self.keys.seal_in_journal(message).await?).await?);
        }
        self.make_room(&message.subject).await?;
        match message.header(RUN_HEADER).and_then(RunId::parse) {
            Some(writer) => self.erasures.store_in_the_clear(&writer, &message).await,
            None => Ok(self.bus.broker.append(&message).await?),
        }
    }

    /// The broker would drop the oldest itself, but leave it in its files, out of an erasure's reach.
    async fn make_room(&self, memory: &str) -> Result<()> {
        let broker = &self.bus.broker;
        if broker.leaves_traces()
            && broker.counts(memory).await?.values().sum::<u64>() >= MOST_IN_A_MEMORY as u64
            && let Some(oldest) = broker.next(memory, 1).await?
        {
            broker.shred(&oldest).await?;
        }
        Ok(())
    }

    /// Copies a run's pending exchanges into another run's journal, or else into their memories.
    async fn copy(&self, from: &RunId, to: Option<&RunId>) -> Result<()> {
        for message in self.journal.messages(from, "exchange.*.*").await? {
            let [.., "exchange", memory, entry] = message.subject.split('.').collect::<Vec<_>>()[..] else { continue };
            let subject = match to {
                Some(run) => self.pending(run, memory, entry),
                None => self.lasting(memory),
            };
            let mut copy = Message::bare(subject, self.keys.unseal(message.body.clone()).await?);
            for name in [PIECE, RUN_HEADER] {
                copy.headers.extend(message.header(name).map(|value| (name.into(), value.to_owned())));
            }
            self.store(copy).await?;
        }
        Ok(())
    }

    /// For a replay that has inherited the result of an earlier run's child.
    pub async fn inherit(&self, child: &RunId, replay: &RunId) -> Result<()> {
        self.copy(child, Some(replay)).await
    }

    /// Where the entries of a memory wait that a run can see: with those that wait for it, outermost first, and with itself.
    pub async fn pending_for(&self, run: &Run, memory: &MemoryId) -> Result<Vec<String>> {
        let mut subjects = vec![self.pending(&run.id, memory, "*")];
        let mut parent = run.awaiting_parent().map(|parent| parent.run.clone());
        while let Some(id) = parent {
            subjects.push(self.pending(&id, memory, "*"));
            let admission = self.journal.admission(&id).await?;
            parent = admission.and_then(|it| it.run.awaiting_parent().map(|parent| parent.run.clone()));
        }
        subjects.reverse();
        Ok(subjects)
    }

    /// For a run that has ended with a result.
    pub(crate) async fn pass_on(&self, run: &Run) -> Result<()> {
        // Most runs have none, and so need no more than this one read.
        if self.bus.broker.next(&self.pending(&run.id, "*", "*"), 1).await?.is_none() {
            return Ok(());
        }
        let parent = run.awaiting_parent();
        if let Some(parent) = parent {
            let step = Instance::parse(&parent.step).ok_or_else(|| Error::malformed("it names a malformed step"))?;
            let has_gone_on = self.journal.holds(&parent.run, &Key::Verdict { step, attempt: 1 }).await?;
            if has_gone_on || !self.journal.is_open(&parent.run).await? {
                return Ok(());
            }
        }
        self.copy(&run.id, parent.map(|parent| &parent.run)).await
    }

    /// Erases the namespace for every owner. Returns how many entries there were.
    pub async fn forget(&self, namespace: &Value) -> Result<usize> {
        let prefix = self.lasting(digest(canonical(namespace)));
        let mut count = 0;
        for subject in self.bus.broker.subjects(&self.lasting("*")).await? {
            if subject.starts_with(&prefix) {
                let mut messages = Vec::new();
                for stored in self.bus.broker.scan(&subject).await? {
                    self.bus.broker.shred(&stored).await?;
                    messages.push(stored.message);
                }
                count += join(&messages)?.len();
            }
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_entries_come_back_whole_though_their_pieces_alternate_and_one_that_lacks_a_piece_is_left_out() {
        let [one, other, cut] = [1, 2, 3].map(|byte| Bytes::from(vec![byte; CHUNK_BYTES + 1]));
        let [ones, others, cuts] = [&one, &other, &cut].map(|entry| split("s", entry.clone()));
        let small = split("s", "small".into());
        let stored = [&cuts[1], &ones[0], &others[0], &small[0], &others[1], &ones[1]].map(Message::clone);
        assert!(join(&stored).unwrap() == ["small".into(), other, one]);
    }
}
