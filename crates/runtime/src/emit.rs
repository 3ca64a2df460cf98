//! Sends a token on to where it has to wait.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use prost::Message as _;
use quorate_flow::{
    Attempt, Next, after_verdict, first_branches, fork_at, judge, next_in_lane, ready_event_id, relays, step_at,
    successor, verdict_key,
};
use quorate_plan::{BarrierRule, NodeId, Plan};
use quorate_wire::{
    Arrival, FORMAT, Instance, Key, MESSAGE_ID, Message, Opening, Ready, Run, Token, Verdict, Work, WorkBody,
};

use crate::{BarrierId, Result, Runtime, all};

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

impl Runtime {
    pub fn perform<'a>(&'a self, plan: &'a Plan, next: Next) -> BoxFuture<'a, Result<()>> {
        match next {
            Next::Step(token) => self.send_step(plan, token, Sending::Usual).boxed(),
            Next::Fork(opening) => self.fork(plan, opening).boxed(),
            Next::Arrive(arrival) => self.arrive(plan, arrival).boxed(),
            Next::Finish(outcome) => self.finish(outcome).boxed(),
        }
    }

    /// Commits what came of an attempt, and goes on from whichever verdict is stored. Returns that verdict.
    pub async fn conclude(&self, plan: &Plan, token: Token, attempt: Attempt) -> Result<Verdict> {
        let verdict = self.commit_verdict(plan, &token, attempt, self.now_ms()).await?;
        self.go_on(plan, token, &verdict).await?;
        Ok(verdict)
    }

    /// Returns the verdict that is stored, which may be another's.
    pub async fn commit_verdict(&self, plan: &Plan, token: &Token, attempt: Attempt, at_ms: u64) -> Result<Verdict> {
        let proposal = judge(plan, token, attempt, at_ms)?;
        Ok(self.commit(&token.run, &verdict_key(plan, token)?, proposal).await?.record)
    }

    /// Emits all that a stored verdict leads to.
    pub async fn go_on(&self, plan: &Plan, token: Token, verdict: &Verdict) -> Result<()> {
        // First, so that a subscriber sees a step's outcome before those of what follows it.
        self.send_event(&token.run, &step_at(plan, &token)?.1, verdict).await?;
        self.perform(plan, after_verdict(plan, token, verdict)?).await
    }

    /// Sends the outcome event of a verdict, if it is an agent's last.
    pub async fn send_event(&self, run: &Run, step: &Instance, verdict: &Verdict) -> Result<()> {
        if let Some(event) = verdict.event(&self.bus.subjects, run, step) {
            self.bus.broker.append(&event).await?;
        }
        Ok(())
    }

    pub async fn send_step(&self, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        match token.not_before_ms.filter(|time| *time > self.now_ms()) {
            Some(due_at_ms) => self.send_timer(plan, token, due_at_ms, sending).await,
            None => self.enqueue(plan, token, sending).await,
        }
    }

    pub async fn enqueue(&self, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        self.enqueue_on(&step_at(plan, &token)?.0.queue, plan, token, sending).await
    }

    pub async fn enqueue_on(&self, queue: &str, plan: &Plan, token: Token, sending: Sending) -> Result<()> {
        let subject = self.bus.subjects.ready(queue, token.is_first);
        let id = ready_event_id(&token, &step_at(plan, &token)?.1);
        let ready = Ready { token, resume: sending == Sending::Resume, due_at_ms: None };
        self.send(subject, "step.ready", &id, WorkBody::Ready(ready), sending).await
    }

    /// Has the step enqueued at the given time.
    pub async fn send_timer(&self, plan: &Plan, token: Token, due_at_ms: u64, sending: Sending) -> Result<()> {
        let id =
            token.run.id.event_id(format_args!("timer:{}:{}:{due_at_ms}", step_at(plan, &token)?.1, token.attempt));
        let ready = Ready { token, resume: sending == Sending::Resume, due_at_ms: Some(due_at_ms) };
        self.send(self.bus.subjects.timer(), "step.timer", &id, WorkBody::Ready(ready), sending).await
    }

    async fn fork(&self, plan: &Plan, opening: Opening) -> Result<()> {
        let barrier = fork_at(plan, &opening.token)?.1;
        let opening = self.commit(&opening.token.run.clone(), &Key::Opening(barrier), opening).await?.record;
        let starts = first_branches(plan, &opening)?;
        self.send_opening(plan, opening, Sending::Usual).await?;
        all(starts.into_iter().map(|start| self.perform(plan, start))).await.map(drop)
    }

    /// Makes a coordinator look at the barrier, whether it is new, settled or already decided.
    pub async fn send_opening(&self, plan: &Plan, opening: Opening, sending: Sending) -> Result<()> {
        let (kind, key) = ("barrier.opened", Key::Opening(fork_at(plan, &opening.token)?.1));
        let id = opening.token.run.id.event_id(key);
        self.send(self.bus.subjects.of(kind), kind, &id, WorkBody::Opening(opening), sending).await
    }

    /// The end of a branch also reaches the gathers that it feeds, and starts the next item of its lane.
    async fn arrive(&self, plan: &Plan, mut arrival: Arrival) -> Result<()> {
        let (fork, mut opening) = (plan.fork(NodeId(arrival.fork)).ok_or(quorate_flow::Mismatch)?, None);
        if successor(fork, &arrival).is_some() {
            // If a repair sent the item ahead of its opening, the sweep commits that and starts the next.
            opening = self.read(&arrival.run.id, &Key::Opening(BarrierId::of_arrival(&arrival)?.instance)).await?;
        }
        loop {
            let next = opening.as_ref().map(|opening| next_in_lane(plan, opening, &arrival)).transpose()?.flatten();
            // Nearly every branch sends only its own arrival, which is not worth what `all` allocates.
            match relays(plan, &arrival)? {
                relayed if relayed.is_empty() => self.send_arrival(plan, arrival).await?,
                relayed => drop(all(relayed.into_iter().chain([arrival]).map(|it| self.send_arrival(plan, it))).await?),
            }
            match next {
                Some(Next::Arrive(stepless)) => arrival = stepless,
                Some(next) => return self.perform(plan, next).await,
                None => return Ok(()),
            }
        }
    }

    async fn send_arrival(&self, plan: &Plan, arrival: Arrival) -> Result<()> {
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
        self.store_blobs(&run.id, &body).await?;
        // The time tells this run from an earlier one of the same id, whose key has expired.
        let broker_id = match sending {
            Sending::Usual => format!("{id}:{}", run.started_at_ms),
            Sending::Repair | Sending::Resume => uuid::Uuid::new_v4().to_string(),
        };
        let (run, lineage) = (run.id.clone(), run.lineage(cause));
        let message = Message::binary(subject, &self.bus.subjects.of(kind), id, &lineage, encode(body));
        Ok(self.bus.broker.append(&self.shrink(&run, message.with_header(MESSAGE_ID, broker_id)).await?).await?)
    }

    /// Reads a message between services, with its blobs filled.
    pub async fn receive(&self, message: &Message) -> Result<WorkBody> {
        self.open_work(self.whole_body(message).await?).await
    }

    pub async fn open_work(&self, bytes: Bytes) -> Result<WorkBody> {
        let work = Work::read(bytes)?;
        self.fill_blobs(&work.run().id, &work).await?;
        Ok(work)
    }
}
