//! Moving a run on: from its admission or a verdict to wherever its tokens next have to wait.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use quorate_bus::Bus;
use quorate_flow::{
    Attempt, Next, after_verdict, first_branches, fork_at, judge, later_item, relays, start, step_at, verdict_key,
};
use quorate_plan::Plan;
use quorate_wire::{Arrival, Data, ItemStart, Key, Opening, RunId, Token, Trigger, Verdict};

use super::admissions::Creation;
use crate::{
    Admissions, Admitted, BarrierStore, Committed, Conversations, Deployed, Erasures, Events, History, Inheritances,
    Journal, MemoryStore, Messages, Origin, Refusable, Registry, Result, Sending, Waits, all,
};

pub struct Dispatcher {
    pub(crate) bus: Bus,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) messages: Arc<Messages>,
    pub(crate) events: Arc<Events>,
    pub(crate) barriers: Arc<BarrierStore>,
    pub(crate) waits: Arc<Waits>,
    pub(crate) admissions: Arc<Admissions>,
    pub(crate) inheritances: Arc<Inheritances>,
    pub(crate) memories: Arc<MemoryStore>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) erasures: Arc<Erasures>,
}

impl Dispatcher {
    /// `unnamed` is the run's id if the trigger has neither a key nor an id.
    pub async fn admit_trigger(&self, workflow_id: &str, trigger: Trigger, unnamed: RunId) -> Refusable<Admitted> {
        let Trigger { input, version, identity, correlation_id, causation_id, traceparent, initiator, .. } = trigger;
        let deployed = match self.registry.resolve(workflow_id, version.as_deref()).await? {
            Ok(deployed) => deployed,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (input, keyed) = match deployed.accept(input) {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let of_event = |(source, id): (String, String)| {
            RunId::derive("event", workflow_id, &format!("{} {source} {id}", source.len()))
        };
        let id = match keyed.or_else(|| identity.map(of_event)) {
            Some(id) => self.admissions.id_within_tenant(&deployed.plan, id, &input, &trigger.labels).await?,
            None => unnamed,
        };
        let origin = Origin {
            correlation_id,
            causation_id,
            traceparent,
            initiator,
            asked_at_ms: trigger.asked_at_ms,
            was_accepted: true,
            labels: trigger.labels,
            priority: trigger.priority,
            ..Origin::default()
        };
        self.admit(&deployed, id, input, origin).await
    }

    /// Starts the run of this id, unless there has been one. The input is one that [`Deployed::accept`] has passed.
    pub async fn admit(&self, deployed: &Deployed, id: RunId, input: Data, mut origin: Origin) -> Refusable<Admitted> {
        let deployed = deployed.draw(&id, &input, &mut origin);
        // The rows of a batch were written before any question was put.
        let is_from_caller = origin.parent.is_none() && origin.replay_of.is_none() && origin.batch.is_none();
        if let Some(conversation) = deployed.conversation_of(input.value(), &origin).filter(|_| is_from_caller) {
            match Box::pin(self.conversations.take_answer(&conversation, &id, input.value(), &origin)).await? {
                Ok(None) => {}
                Ok(Some(asker)) => return Ok(Ok(Admitted { id: asker, is_new: false })),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        let Creation { answer, admission } = self.admissions.create_run(deployed, &id, input, origin).await?;
        let is_new = answer.as_ref().is_ok_and(|admitted| admitted.is_new);
        // Whoever wrote the admission may have died before emitting anything.
        if let Some(admission) = admission
            && (is_new || !self.journal.holds(&id, &Key::Announcement).await?)
        {
            // Here, and not only in its first step, so that turns are in the order of their admissions.
            if let Some(conversation) = &admission.run.conversation {
                Box::pin(self.conversations.join(conversation, &id)).await?;
            }
            let plan = self.registry.plan_of(&admission.run).await?;
            self.perform(&plan, start(&plan, &admission)?).await?;
        }
        Ok(answer)
    }

    pub fn perform<'a>(&'a self, plan: &'a Plan, next: Next) -> BoxFuture<'a, Result<()>> {
        match next {
            Next::Step(token) => self.messages.send_step(plan, token, Sending::Usual).boxed(),
            Next::Fork(opening) => self.fork(plan, opening).boxed(),
            Next::Arrive(arrival) => self.arrive(plan, arrival).boxed(),
            Next::Finish(outcome) => self.finish(outcome).boxed(),
        }
    }

    /// Commits what came of an attempt, and goes on from whichever verdict is stored. Returns that verdict.
    pub async fn end_attempt(&self, plan: &Plan, token: Token, attempt: Attempt) -> Result<Verdict> {
        let proposal = judge(plan, &token, attempt, self.bus.now_ms())?;
        let verdict = self.journal.commit(&token.run, &verdict_key(plan, &token)?, proposal).await?.record;
        self.go_on(plan, token, &verdict).await?;
        Ok(verdict)
    }

    /// Emits all that a stored verdict leads to.
    pub async fn go_on(&self, plan: &Plan, token: Token, verdict: &Verdict) -> Result<()> {
        // First, so that a subscriber sees a step's outcome before those of what follows it.
        self.events.send_event(&token.run, &step_at(plan, &token)?.1, verdict).await?;
        self.perform(plan, after_verdict(plan, token, verdict)?).await
    }

    async fn fork(&self, plan: &Plan, opening: Opening) -> Result<()> {
        let barrier = fork_at(plan, &opening.token)?.1;
        let opening = self.journal.commit(&opening.token.run.clone(), &Key::Opening(barrier), opening).await?.record;
        let starts = first_branches(plan, &opening)?;
        self.messages.send_opening(plan, opening, Sending::Usual).await?;
        all(starts.into_iter().map(|start| self.perform(plan, start))).await.map(drop)
    }

    /// The end of a branch also reaches the gathers that it feeds.
    async fn arrive(&self, plan: &Plan, arrival: Arrival) -> Result<()> {
        let relayed = relays(plan, &arrival)?;
        // Nearly every branch sends only its own arrival, which is not worth what `all` allocates.
        if relayed.is_empty() {
            return self.messages.send_arrival(plan, arrival).await;
        }
        all(relayed.into_iter().chain([arrival]).map(|it| self.messages.send_arrival(plan, it))).await.map(drop)
    }

    /// Gives one of a map's later items its slot, unless someone has. Returns where it first comes to rest.
    pub async fn give_slot(
        &self,
        plan: &Plan,
        opening: &Opening,
        index: u32,
        proposal: ItemStart,
    ) -> Result<Committed<Next>> {
        let key = Key::Item(fork_at(plan, &opening.token)?.1, index);
        let Committed { record, won } = self.journal.commit(&opening.token.run, &key, proposal).await?;
        Ok(Committed { record: later_item(plan, opening, index, &record)?, won })
    }

    /// Sends again all that an open run waits for. It is for when its messages and barriers are known to be lost.
    pub async fn resume(&self, history: &History) -> Result<()> {
        let plan = self.registry.plan_of(&history.admission.run).await?;
        let frontier = history.frontier(&plan)?;
        for barrier in frontier.barriers {
            self.journal
                .commit(&history.admission.run, &Key::Opening(barrier.instance), barrier.opening.clone())
                .await?;
            self.barriers.keep_barrier(&plan, &barrier.opening, barrier.arrivals).await?;
            self.messages.send_opening(&plan, barrier.opening, Sending::Repair).await?;
        }
        all(frontier.steps.into_iter().map(|token| self.messages.send_step(&plan, token, Sending::Resume))).await?;
        match frontier.outcome {
            Some(outcome) => self.perform(&plan, Next::Finish(outcome)).await,
            None => Ok(()),
        }
    }
}
