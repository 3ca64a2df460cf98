//! The ports as one process sees them: the embedded ones, behind its faults.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use quorate_bus::{
    Acker, BarrierState, Barriers, Broker, Consumer, Cursor, Delivery, Limits, Queues, Restart, Result, Signal,
    Signals, Since, Store, Stored,
};
use quorate_runtime::{stamp, unstamp};
use quorate_wire::{Instance, Key, MESSAGE_ID, Message, RunId, Verdict};
use serde_json::Value;

use crate::faults::{Fault, Sabotage};
use crate::process::{LONG_MS, Process, away};
use crate::world::Event;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);

impl Process {
    fn broker(&self) -> &dyn Broker {
        &*self.world.truth.bus.broker
    }

    fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.world.simulation.sabotage == Some(sabotage)
    }

    async fn confirms(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        Ok(self.is_sabotaged(Sabotage::LedgerProof) || self.broker().holds(filter, sequence, at_ms).await?)
    }

    /// What a budget's account becomes instead, if the change would end the reservation of a step that is halted.
    async fn keeping_halted_reservation(&self, change: &Message) -> Option<Message> {
        let truth = &self.world.truth;
        let mut account: Value = unstamp(&self.broker().last(&change.subject).await.ok()??.message.body).ok()?;
        let changed: Value = unstamp(&change.body).ok()?;
        let reservations = account.get_mut("reserved")?.as_object_mut()?;
        let (holder, reservation) = reservations.iter_mut().find(|(by, _)| changed["reserved"].get(by).is_none())?;
        let (run, step) = holder.split_once(':')?;
        let key = Key::Verdict { step: Instance::parse(step)?, attempt: 1 };
        let verdict: Verdict = truth.journal.read(&RunId::parse(run)?, &key).await.ok()??;
        let until_ms = verdict.at_ms + 600_000;
        if !verdict.ending.status().is_halt() || until_ms <= truth.now_ms() {
            return None;
        }
        reservation["until_ms"] = until_ms.into();
        Some(Message::bare(change.subject.clone(), stamp(account)))
    }

    /// What the broker does with a write that reaches it.
    async fn land(&self, message: &Message, expected: Option<u64>) -> Result<bool> {
        if self.is_sabotaged(Sabotage::IntentRecord) && message.subject.contains(".intent:") {
            return Ok(true);
        }
        let is_unguarded = self.is_sabotaged(Sabotage::CreateOnlyCommit) && message.subject.contains(".verdict:");
        let is_stored = match expected.filter(|_| !is_unguarded) {
            Some(sequence) => self.broker().replace(message, sequence).await?,
            None => self.broker().append(message).await.map(|()| true)?,
        };
        if is_stored && let Some(plain) = self.world.unsealed(message).await {
            self.world.note(&self.name, Event::Stored(plain));
        }
        Ok(is_stored)
    }

    fn land_later(&self, message: Message, expected: Option<u64>) {
        let process = self.clone();
        // What is on its way to the broker does not outlast the broker's restart.
        let restarted = self.world.state().others.clone();
        tokio::spawn(restarted.run_until_cancelled_owned(async move {
            process.world.pass(0..LONG_MS.end).await;
            process.land(&message, expected).await
        }));
    }

    async fn store(&self, message: &Message, expected: Option<u64>) -> Result<bool> {
        let storing = async {
            if self.suffers(Fault::LateWrite) {
                self.land_later(message.clone(), expected);
                return Err(away());
            }
            let is_stored = self.land(message, expected).await?;
            if expected.is_none() && self.suffers(Fault::Duplicate) {
                let mut copy = message.clone();
                copy.headers.retain(|(name, _)| name != MESSAGE_ID);
                self.land_later(copy, None);
            }
            // The client sends it again, and is refused for what it stored itself.
            Ok(is_stored && !(expected.is_some() && self.suffers(Fault::LostAcknowledgement)))
        };
        self.write(storing).await
    }
}

#[async_trait]
impl Store for Process {
    async fn append(&self, message: &Message) -> Result<()> {
        self.store(message, None).await.map(drop)
    }

    async fn replace(&self, message: &Message, sequence: u64) -> Result<bool> {
        if self.is_sabotaged(Sabotage::ReleaseOfReservation)
            && let Some(kept) = self.keeping_halted_reservation(message).await
        {
            return self.store(&kept, Some(sequence)).await;
        }
        self.store(message, Some(sequence)).await
    }

    async fn last(&self, filter: &str) -> Result<Option<Stored>> {
        self.read(self.broker().last(filter)).await
    }

    async fn next(&self, filter: &str, sequence: u64) -> Result<Option<Stored>> {
        self.read(self.broker().next(filter, sequence)).await
    }

    async fn cursor(&self, filter: &str, since: Since) -> Result<Box<dyn Cursor>> {
        self.read(self.broker().cursor(filter, since)).await
    }

    async fn scan(&self, filter: &str) -> Result<Vec<Stored>> {
        self.read(self.broker().scan(filter)).await
    }

    async fn counts(&self, filter: &str) -> Result<std::collections::BTreeMap<String, u64>> {
        self.read(self.broker().counts(filter)).await
    }

    async fn purge_below(&self, filter: &str, sequence: Option<u64>) -> Result<()> {
        let purging = async {
            self.broker().purge_below(filter, sequence).await?;
            if let Some((run, _)) = self.world.truth.bus.subjects.in_journal(filter) {
                self.world.note(&self.name, Event::Retired(run));
            }
            Ok(())
        };
        self.write(purging).await
    }

    async fn trim(&self, filter: &str, sequence: u64) -> Result<()> {
        self.write(self.broker().trim(filter, sequence)).await
    }

    async fn delete(&self, stored: &Stored) -> Result<()> {
        let deleting = async {
            if self.broker().holds(&stored.message.subject, stored.sequence, stored.at_ms).await? {
                self.broker().delete(stored).await?;
            }
            Ok(())
        };
        self.write(deleting).await
    }

    fn leaves_traces(&self) -> bool {
        true
    }

    async fn incarnation(&self, filter: &str) -> Result<String> {
        self.read(self.broker().incarnation(filter)).await
    }

    async fn last_sequence(&self, filter: &str) -> Result<u64> {
        self.read(self.broker().last_sequence(filter)).await
    }

    async fn holds(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        self.read(self.confirms(filter, sequence, at_ms)).await
    }

    async fn trim_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        let trimming = async {
            let is_held = self.confirms(filter, sequence, at_ms).await?;
            if is_held {
                self.witness_removal(filter, sequence).await?;
                self.broker().trim(filter, sequence + 1).await?;
            }
            Ok(is_held)
        };
        self.write(trimming).await
    }

    async fn purge_through(&self, filter: &str, sequence: u64, at_ms: u64) -> Result<bool> {
        let purging = async {
            let is_held = self.confirms(filter, sequence, at_ms).await?;
            if is_held {
                self.witness_removal(filter, sequence).await?;
                self.broker().purge_below(filter, Some(sequence + 1)).await?;
            }
            Ok(is_held)
        };
        self.write(purging).await
    }
}

#[async_trait]
impl Queues for Process {
    async fn consumer(&self, subject: &str) -> Result<Arc<dyn Consumer>> {
        Ok(Arc::new(Faulty(self.clone(), self.read(self.broker().consumer(subject)).await?)))
    }

    async fn source(&self, name: &str, subject: &str) -> Result<Arc<dyn Consumer>> {
        Ok(Arc::new(Faulty(self.clone(), self.write(self.broker().source(name, subject)).await?)))
    }

    async fn drop_source(&self, name: &str, subject: &str) -> Result<bool> {
        self.write(self.broker().drop_source(name, subject)).await
    }

    async fn is_queued(&self, position: &str) -> Result<bool> {
        self.read(self.broker().is_queued(position)).await
    }

    async fn last_restart(&self) -> Result<Option<Restart>> {
        let restart = self.read(self.broker().last_restart()).await?;
        Ok(restart.filter(|_| !self.is_sabotaged(Sabotage::Recovery)))
    }

    fn lease(&self) -> Duration {
        self.broker().lease()
    }
}

/// A queue or a receipt, behind the faults of a process.
struct Faulty<T>(Process, T);

impl Process {
    async fn deliver(&self, delivery: Delivery) -> Option<Delivery> {
        if self.suffers(Fault::Delay) {
            delivery.acker.release(self.world.expect_after(self.world.within(1..LONG_MS.end / 4))).await;
            return None;
        }
        Some(Delivery { acker: Arc::new(Faulty(self.clone(), delivery.acker)), ..delivery })
    }

    /// For what is sent without waiting for an answer.
    async fn send_unconfirmed(&self, sending: impl Future<Output = ()>) {
        self.turn().await;
        if !self.suffers(Fault::LostSignal) {
            sending.await
        }
    }
}

#[async_trait]
impl Consumer for Faulty<Arc<dyn Consumer>> {
    async fn take(&self, most: usize) -> Result<Vec<Delivery>> {
        let mut delivered = Vec::new();
        for delivery in self.0.read(self.1.take(most)).await? {
            delivered.extend(self.0.deliver(delivery).await);
        }
        Ok(delivered)
    }

    async fn wait(&self) -> Result<Delivery> {
        loop {
            if let Some(delivery) = self.0.deliver(self.0.read(self.0.while_alive(self.1.wait())).await?).await {
                return Ok(delivery);
            }
        }
    }
}

#[async_trait]
impl Acker for Faulty<Arc<dyn Acker>> {
    async fn acknowledge(&self) {
        self.0.send_unconfirmed(self.1.acknowledge()).await
    }

    async fn release(&self, delay: Duration) {
        self.0.send_unconfirmed(self.1.release(delay)).await
    }

    async fn touch(&self) {
        self.0.send_unconfirmed(self.1.touch()).await
    }
}

#[async_trait]
impl Signals for Process {
    async fn broadcast(&self, message: &Message) -> Result<()> {
        self.send_unconfirmed(async { drop(self.broker().broadcast(message).await) }).await;
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        self.read(self.broker().flush()).await
    }

    async fn subscribe(&self, filter: &str) -> Result<BoxStream<'static, Signal>> {
        self.read(self.broker().subscribe(filter)).await
    }

    async fn ask(&self, subject: &str, question: Bytes) -> Result<Option<Bytes>> {
        let asking = self.read(self.broker().ask(subject, question));
        tokio::time::timeout(ANSWER_WITHIN, asking).await.map_err(|_| away())?
    }

    fn is_connected(&self) -> bool {
        true
    }

    fn connections(&self) -> u64 {
        self.world.state().rewinds
    }
}

#[async_trait]
impl Barriers for Process {
    async fn open(&self, id: &str, opening: Bytes, deadline_ms: Option<u64>) -> Result<BarrierState> {
        self.write(self.world.redis.open(id, opening, deadline_ms)).await
    }

    async fn arrive(&self, id: &str, branch: u32, mark: &str, arrival: Bytes, recheck_ms: u64) -> Result<BarrierState> {
        let fresh = || self.world.within(0..u32::MAX.into()) as u32;
        let branch = if self.is_sabotaged(Sabotage::BarrierDeduplication) { fresh() } else { branch };
        self.write(self.world.redis.arrive(id, branch, mark, arrival, recheck_ms)).await
    }

    async fn state(&self, id: &str) -> Result<BarrierState> {
        self.read(self.world.redis.state(id)).await
    }

    async fn contents(&self, id: &str) -> Result<(Option<Bytes>, Vec<Bytes>)> {
        self.read(self.world.redis.contents(id)).await
    }

    async fn close(&self, id: &str) -> Result<()> {
        self.write(self.world.redis.close(id)).await
    }

    /// It is asked twenty times a second, so only an answer that holds something meets faults.
    async fn lease_due(&self, now_ms: u64, until_ms: u64, most: usize) -> Result<Vec<String>> {
        self.turn().await;
        match self.world.redis.lease_due(now_ms, until_ms, most).await? {
            due if due.is_empty() => Ok(due),
            due => self.write(async { Ok(due) }).await,
        }
    }

    async fn count_open(&self) -> Result<u64> {
        self.read(self.world.redis.count_open()).await
    }

    async fn epoch(&self) -> Result<String> {
        self.read(self.world.redis.epoch()).await
    }
}

#[async_trait]
impl Limits for Process {
    async fn hold(&self, name: &str, holder: &str, permits: u32, lease: Duration) -> Result<bool> {
        self.write(self.world.redis.hold(name, holder, permits, lease)).await
    }

    async fn let_go(&self, name: &str, holder: &str) -> Result<()> {
        self.write(self.world.redis.let_go(name, holder)).await
    }

    async fn take_turn(&self, name: &str, interval: Duration) -> Result<Option<Duration>> {
        self.write(self.world.redis.take_turn(name, interval)).await
    }
}
