//! One look at an open run that has gone quiet: doing for it what nobody else will.
//!
//! The history may be behind the journal. That is safe, since every repair is create-only or a repeat.

use std::collections::HashSet;

use quorate_bus::BarrierState;
use quorate_flow::{Attempt, Next, OpenBarrier, after_verdict, deadline_ms, fork_at, is_settled, step_at};
use quorate_plan::{COMPENSATION, Plan};
use quorate_runtime::{BarrierId, History, Result, Runtime, Sending};
use quorate_wire::{Body, Key, Part, Status, Token};

const LONGEST_REST_MS: u64 = 600_000;
/// For a run that only a response or a deadline can move. Either brings a look of its own.
const REST_WHILE_WAITING_MS: u64 = 3_600_000;
/// A look reads all of a run's records, so a long run is looked at less often.
const REST_PER_RECORD_MS: u64 = 50;

/// What is kept of one look at a run.
#[derive(Clone, Default)]
pub struct Look {
    pub again_at_ms: u64,
    /// New records do not bring the next look before this.
    pub rest_until_ms: u64,
    pub repaired_at_ms: u64,
}

pub struct Repairs<'a>(pub &'a Runtime);

impl Repairs<'_> {
    /// A run is looked at when it has written nothing for this long.
    pub fn quiet_ms(&self) -> u64 {
        self.0.bus.broker.lease().as_millis() as u64 / 2
    }

    /// The longer a run has been quiet, the longer until the next look, so a backlog costs little.
    pub fn begin(&self, touched_at_ms: u64, repaired_at_ms: u64) -> Look {
        let now_ms = self.0.now_ms();
        let again_at_ms = now_ms + now_ms.saturating_sub(touched_at_ms).clamp(self.quiet_ms(), LONGEST_REST_MS);
        Look { again_at_ms, rest_until_ms: now_ms, repaired_at_ms }
    }

    pub async fn repair(&self, history: &History, look: &mut Look) -> Result<()> {
        let (runtime, run, repaired_at_ms) = (self.0, &history.admission.run, look.repaired_at_ms);
        look.rest_until_ms += (history.records.len() as u64 * REST_PER_RECORD_MS).min(LONGEST_REST_MS);
        let plan = runtime.plan_of(run).await?;
        let frontier = history.frontier(&plan)?;
        // A compensation writes a stop of its own. Any before that is of a cancellation, which may have been cut short.
        let is_undoing = |(key, _): &(Key, Body)| matches!(key, Key::Start { step, .. } if step.id() == COMPENSATION);
        if let Some(Body::Stop(stop)) = history.get(&Key::Stop) {
            let awaits_compensation = frontier.steps.iter().any(|it| it.failure.is_some());
            if !awaits_compensation || !history.records.iter().any(is_undoing) {
                runtime.cancel(&run.id, &stop.reason).await?;
            }
            if !awaits_compensation {
                return Ok(());
            }
        }
        self.tell_of_overtaken_waits(history).await?;
        let is_waiting =
            |wait: &quorate_wire::Wait| wait.deadline_ms().is_none_or(|deadline| deadline > runtime.now_ms());
        let mut waiting: HashSet<_> =
            history.open_waits().filter(|(_, it)| is_waiting(it)).map(|(id, _)| id.step).collect();
        // A step may have left an earlier wait behind, unanswered. If it has not run since a response, it must be woken.
        let mut answered = HashSet::new();
        for (key, _) in &history.records {
            match key {
                Key::Part(Part::Response, step, _) => drop(answered.insert(step)),
                Key::Start { step, .. } => drop(answered.remove(step)),
                _ => {}
            }
        }
        waiting.retain(|step| !answered.contains(step));
        let mut due: Vec<u64> =
            history.open_waits().filter(|(_, it)| is_waiting(it)).filter_map(|(_, it)| it.deadline_ms()).collect();
        let mut only_waits = frontier.barriers.is_empty() && !frontier.steps.is_empty();
        if let Some(outcome) = frontier.outcome {
            runtime.perform(&plan, Next::Finish(outcome)).await?;
        }
        for barrier in frontier.barriers {
            due.extend(barrier.opening.deadline_ms.filter(|deadline| *deadline > runtime.now_ms()));
            // A chain beside the barrier must not go unrepaired while Redis is away.
            if let Err(error) = self.repair_barrier(&plan, barrier).await {
                tracing::debug!(run = %run.id, "a barrier cannot be looked at: {error}");
            }
        }
        let mut oldest = std::collections::HashMap::new();
        for token in frontier.steps {
            let (step, instance) = step_at(&plan, &token)?;
            let (deadline_ms, now_ms) = (deadline_ms(step, &token), runtime.now_ms());
            if deadline_ms.is_some_and(|deadline| deadline <= now_ms) {
                let verdict = runtime.halt_step(&plan, &token, &Attempt::timed_out()).await?;
                runtime.perform(&plan, after_verdict(&plan, token, &verdict)?).await?;
                only_waits = false;
                continue;
            }
            due.extend(deadline_ms);
            if waiting.contains(&instance) {
                continue;
            }
            only_waits = false;
            let queued_by_ms = token.not_before_ms.unwrap_or(token.reached_at_ms) + self.quiet_ms();
            due.extend(Some(queued_by_ms).filter(|time| *time > now_ms));
            let lane = runtime.bus.subjects.ready(&step.queue, token.is_first);
            if !oldest.contains_key(&lane) {
                oldest.insert(lane.clone(), runtime.bus.broker.next(&lane, 1).await?.map(|stored| stored.at_ms));
            }
            // A message stays in its lane until it is done with. If none there is as old as it would be, it is lost.
            let sent_by_ms = queued_by_ms.max(repaired_at_ms + self.quiet_ms());
            let is_lost = queued_by_ms <= now_ms && oldest[&lane].is_none_or(|at_ms| at_ms > sent_by_ms);
            if is_lost && !self.waits_for_child(history, Key::Call(instance)).await? {
                self.send_again(&plan, token).await?;
                look.repaired_at_ms = runtime.now_ms();
            }
        }
        if only_waits {
            look.again_at_ms = runtime.now_ms() + REST_WHILE_WAITING_MS;
        }
        look.again_at_ms = due.into_iter().fold(look.again_at_ms, u64::min);
        Ok(())
    }

    /// A worker that has lost its lease can still commit a result, after another has made the step wait and has given up its
    /// message. If it then dies, nobody else would send the step's event.
    async fn tell_of_overtaken_waits(&self, history: &History) -> Result<()> {
        let (bus, waiting) = (&self.0.bus, history.open_waits().map(|(id, _)| id.step).collect::<HashSet<_>>());
        for record in &history.records {
            if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = record
                && waiting.contains(step)
                && !matches!(verdict.ending.status(), Status::Cancelled | Status::Timeout)
                && let Some(event) = verdict.event(&bus.subjects, &history.admission.run, step)
            {
                bus.broker.append(&event).await?;
            }
        }
        Ok(())
    }

    async fn waits_for_child(&self, history: &History, call: Key) -> Result<bool> {
        let Some(Body::Call(call)) = history.get(&call) else { return Ok(false) };
        Ok(self.0.holds(&call.child, &Key::Admission).await? && !self.0.holds(&call.child, &Key::Announcement).await?)
    }

    async fn send_again(&self, plan: &Plan, token: Token) -> Result<()> {
        // Only the journal itself can say that the step has not just been finished.
        if !self.0.holds(&token.run.id, &quorate_flow::verdict_key(plan, &token)?).await? {
            self.0.enqueue(plan, token, Sending::Repair).await?;
        }
        Ok(())
    }

    async fn repair_barrier(
        &self,
        plan: &Plan,
        OpenBarrier { opening, arrivals, instance, width }: OpenBarrier,
    ) -> Result<()> {
        let (runtime, id) = (self.0, BarrierId::of(plan, &opening)?);
        let state = match runtime.bus.barriers.state(&id.to_string()).await? {
            BarrierState::Closed => return Ok(()),
            BarrierState::Open(tally) if tally.values().sum::<u32>() as usize >= arrivals.len() => {
                BarrierState::Open(tally)
            }
            _ => {
                runtime.commit(&opening.token.run, &Key::Opening(instance.clone()), opening.clone()).await?;
                runtime.keep_barrier(plan, &opening, arrivals).await?
            }
        };
        let fork = fork_at(plan, &opening.token)?.0;
        if matches!(&state, BarrierState::Open(tally) if is_settled(fork, width, tally))
            || runtime.holds(&id.run, &Key::Decision(instance)).await?
        {
            runtime.send_opening(plan, opening, Sending::Repair).await?;
        }
        Ok(())
    }
}
