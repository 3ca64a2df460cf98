//! The messages between services: steps, timers, openings and arrivals.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use prost::Message as _;
use quorate_bus::Bus;
use quorate_flow::lanes::lane;
use quorate_flow::{fork_at, ready_event_id, step_at};
use quorate_plan::{BarrierRule, NodeId, Plan};
use quorate_wire::{Arrival, FORMAT, Key, MESSAGE_ID, Message, Opening, Ready, Token, Work, WorkBody};

use crate::{Blobs, DataKeys, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sending {
    /// The broker may drop it as a repeat.
    Usual,
    /// It replaces a message that may be lost, so the broker must not take it for that one.
    Repair,
    /// A repair that also takes the step from whoever has claimed it.
    Resume,
}

pub(crate) fn encode(body: WorkBody) -> Bytes {
    Work { format: FORMAT, body: Some(body) }.encode_to_vec().into()
}

pub struct Messages {
    pub(crate) bus: Bus,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) blobs: Arc<Blobs>,
    pub(crate) used_lanes: Mutex<HashSet<String>>,
}

impl Messages {
    pub async fn send_step(&self, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        match token.not_before_ms.filter(|time| *time > self.bus.now_ms()) {
            Some(due_at_ms) => self.send_timer(plan, token, due_at_ms, sending).await,
            None => self.enqueue(plan, token, sending).await,
        }
    }

    pub async fn enqueue(&self, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        self.enqueue_on(&step_at(plan, &token)?.0.queue, plan, token, sending).await
    }

    pub async fn enqueue_on(&self, queue: &str, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        let lane = lane(queue, &token.run);
        let subject = self.bus.subjects.ready(&lane, token.is_first);
        let id = ready_event_id(&token, &step_at(plan, &token)?.1);
        let ready = Ready { token, resume: sending == Sending::Resume, due_at_ms: None };
        self.send(subject, "step.ready", &id, WorkBody::Ready(ready), sending).await?;
        let is_new =
            lane != queue && self.used_lanes.lock().expect("nothing panics while it holds the lock").insert(lane);
        if is_new {
            // It only saves time: workers also look for themselves.
            let _ = self.bus.broker.broadcast(&Message::bare(self.bus.subjects.new_lane(), "")).await;
        }
        Ok(())
    }

    /// Has the step enqueued at the given time.
    pub async fn send_timer(&self, plan: &Plan, token: Token, due_at_ms: u64, sending: Sending) -> Result<()> {
        let id =
            token.run.id.event_id(format_args!("timer:{}:{}:{due_at_ms}", step_at(plan, &token)?.1, token.attempt));
        let ready = Ready { token, resume: sending == Sending::Resume, due_at_ms: Some(due_at_ms) };
        self.send(self.bus.subjects.timer(), "step.timer", &id, WorkBody::Ready(ready), sending).await
    }

    /// Makes a coordinator look at the barrier, whether it is new, settled or already decided.
    pub async fn send_opening(&self, plan: &Plan, opening: Opening, sending: Sending) -> Result<()> {
        let kind = "barrier.opened";
        let key = Key::Opening(fork_at(plan, &opening.token)?.1);
        let id = opening.token.run.id.event_id(key);
        self.send(self.bus.subjects.of(kind), kind, &id, WorkBody::Opening(opening), sending).await
    }

    pub(crate) async fn send_arrival(&self, plan: &Plan, arrival: Arrival) -> Result<()> {
        let is_vote = plan.fork(NodeId(arrival.fork)).is_some_and(|fork| matches!(fork.rule, BarrierRule::Quorum(_)));
        let kind = if is_vote { "vote.cast" } else { "branch.arrived" };
        let id = arrival.run.id.event_id(format_args!("arrival:{}:{}", arrival.barrier, arrival.branch));
        self.send(self.bus.subjects.of(kind), kind, &id, WorkBody::Arrival(arrival), Sending::Usual).await
    }

    async fn send(&self, subject: String, kind: &str, id: &str, body: WorkBody, sending: Sending) -> Result<()> {
        let (run, cause) = match &body {
            WorkBody::Ready(Ready { token, .. }) | WorkBody::Opening(Opening { token, .. }) => {
                (&token.run, &token.causation_id)
            }
            WorkBody::Arrival(arrival) => (&arrival.run, &arrival.causation_id),
        };
        self.blobs.store_blobs(&run.id, &body).await?;
        let broker_id = match (&body, sending) {
            // A barrier counts a branch once, and the broker would hold each id in memory.
            (WorkBody::Arrival(_), _) => None,
            // The time tells this run from an earlier one of the same id, whose key has expired.
            (_, Sending::Usual) => Some(format!("{id}:{}", run.started_at_ms)),
            (_, Sending::Repair | Sending::Resume) => Some(uuid::Uuid::new_v4().to_string()),
        };
        let lineage = run.lineage(cause);
        let run = run.id.clone();
        let mut message = Message::binary(subject, &self.bus.subjects.of(kind), id, &lineage, encode(body));
        if let Some(broker_id) = broker_id {
            message = message.with_header(MESSAGE_ID, broker_id);
        }
        Ok(self.bus.broker.append(&self.blobs.pack(&run, message).await?).await?)
    }

    /// Reads a message between services, with its blobs filled.
    pub async fn receive(&self, message: &Message) -> Result<WorkBody> {
        self.open_work(self.blobs.whole_body(message).await?).await
    }

    pub async fn open_work(&self, bytes: Bytes) -> Result<WorkBody> {
        let work = Work::read(self.keys.unseal(bytes).await?)?;
        self.blobs.fill_blobs(&work.run().id, &work).await?;
        Ok(work)
    }

    /// Whether the message at this position has yet to be acknowledged.
    pub async fn is_queued(&self, position: &str) -> Result<bool> {
        Ok(self.bus.broker.is_queued(position).await?)
    }
}
