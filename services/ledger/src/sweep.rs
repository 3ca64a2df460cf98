//! Looking at open runs that have gone quiet, and doing for them what nobody else will.
//!
//! It reads the ledger's copy, which may be behind. That is safe, since every repair is create-only or a repeat.

use std::time::Duration;

use prost::Message as _;
use quorate_bus::BarrierState;
use quorate_flow::{Attempt, Next, OpenBarrier, after_verdict, deadline_ms, fork_at, is_settled, step_at};
use quorate_plan::Plan;
use quorate_runtime::{BarrierId, Error, History, Sending};
use quorate_wire::{Body, Captured, Key, Message, RunId, Token};

use crate::database::for_rows;
use crate::{Ledger, Left, Result};

const RUNS_AT_ONCE: i64 = 32;
const LONGEST_REST_MS: u64 = 600_000;
/// A look reads all of a run's records, so a long run is looked at less often.
const REST_PER_RECORD_MS: u64 = 50;
const ASK_FOR_EPOCH_EVERY: Duration = Duration::from_secs(1);

/// What is kept of one look at a run.
struct Look {
    again_at_ms: u64,
    rest_until_ms: u64,
    repaired_at_ms: u64,
}

impl Ledger {
    /// A run is looked at when it has written nothing for this long.
    pub(crate) fn quiet_ms(&self) -> u64 {
        self.runtime.bus.broker.lease().as_millis() as u64 / 2
    }

    /// When the store of barriers has lost everything, every run that has forked is looked at at once.
    pub(crate) async fn watch_barriers(&self) -> Result<()> {
        let mut known = None;
        loop {
            // A store that is away is the coordinators' to complain of.
            if let Ok(epoch) = self.runtime.bus.barriers.epoch().await
                && known.replace(epoch.clone()).is_some_and(|earlier| earlier != epoch)
            {
                tracing::warn!("Redis has lost its data; barriers are being restored from the journal");
                let wake = "UPDATE runs SET sweep_at_ms = $1 WHERE sweep_at_ms > $1
                    AND EXISTS (SELECT 1 FROM records WHERE run_id = runs.id AND name LIKE 'opening:%')";
                sqlx::query(wake).bind(self.now_ms()).execute(&self.database.pool).await?;
            }
            tokio::time::sleep(ASK_FOR_EPOCH_EVERY).await;
        }
    }

    pub(crate) async fn sweep(&self) -> Result<Left> {
        let due = "SELECT runs.id, COALESCE(touched_at_ms, 0), repaired_at_ms FROM runs
            LEFT JOIN journalled ON journalled.id = runs.id WHERE sweep_at_ms <= $1 ORDER BY sweep_at_ms LIMIT $2";
        let due = sqlx::query_as::<_, (String, i64, i64)>(due).bind(self.now_ms()).bind(RUNS_AT_ONCE);
        let look = |(id, touched_at_ms, repaired_at_ms): (String, i64, i64)| async move {
            let (run, now_ms) = (RunId { value: id }, self.runtime.now_ms());
            // The longer a run has been quiet, the longer until the next look, so a backlog costs little.
            let again_at_ms =
                now_ms + now_ms.saturating_sub(touched_at_ms as u64).clamp(self.quiet_ms(), LONGEST_REST_MS);
            let mut look = Look { again_at_ms, rest_until_ms: now_ms, repaired_at_ms: repaired_at_ms as u64 };
            if let Err(error) = self.attend_to(&run, &mut look).await {
                tracing::warn!(%run, "an open run cannot be swept: {error}");
            }
            (run.value, look)
        };
        let looks = futures::future::join_all(due.fetch_all(&self.database.pool).await?.into_iter().map(look)).await;
        let update = "UPDATE runs SET sweep_at_ms = it.column2, rest_until_ms = it.column3, repaired_at_ms = it.column4
            FROM (VALUES {}) AS it WHERE id = it.column1 AND sweep_at_ms IS NOT NULL";
        for_rows(&mut *self.database.pool.acquire().await?, update, 4, &looks, |it, (id, look)| {
            it.bind(id.clone())
                .bind(look.again_at_ms as i64)
                .bind(look.rest_until_ms as i64)
                .bind(look.repaired_at_ms as i64)
        })
        .await?;
        Ok(if looks.len() as i64 == RUNS_AT_ONCE { Left::More } else { Left::Nothing })
    }

    async fn attend_to(&self, id: &RunId, look: &mut Look) -> Result<()> {
        let (runtime, rows) = (&self.runtime, self.records(id, 0, i64::MAX).await?);
        if !runtime.holds(id, &Key::Admission).await? {
            let lose =
                "UPDATE runs SET state = 'lost', ended_at_ms = $1, sweep_at_ms = NULL WHERE id = $2 AND state = 'open'";
            sqlx::query(lose).bind(self.now_ms()).bind(&id.value).execute(&self.database.pool).await?;
            return Ok(());
        }
        look.rest_until_ms += (rows.len() as u64 * REST_PER_RECORD_MS).min(LONGEST_REST_MS);
        let messages: Vec<Message> =
            rows.iter().filter_map(|(_, bytes)| Captured::decode(&bytes[..]).ok()).map(Message::from).collect();
        Ok(self.repair(&runtime.history_of(id, &messages).await?.ok_or(Error::Retired)?, look).await?)
    }

    async fn repair(&self, history: &History, look: &mut Look) -> quorate_runtime::Result<()> {
        let (runtime, run, repaired_at_ms) = (&self.runtime, &history.admission.run, look.repaired_at_ms);
        let plan = runtime.plan_of(run).await?;
        let frontier = history.frontier(&plan)?;
        if let Some(Body::Stop(stop)) =
            history.get(&Key::Stop).filter(|_| frontier.steps.iter().all(|it| it.failure.is_none()))
        {
            return runtime.cancel(&run.id, &stop.reason).await.map(drop);
        }
        let is_waiting =
            |wait: &quorate_wire::Wait| wait.deadline_ms().is_none_or(|deadline| deadline > runtime.now_ms());
        let waiting: std::collections::HashSet<_> =
            history.open_waits().filter(|(_, it)| is_waiting(it)).map(|(id, _)| id.step).collect();
        let mut due = Vec::new();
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
                continue;
            }
            let queued_by_ms = token.not_before_ms.unwrap_or(token.reached_at_ms) + self.quiet_ms();
            due.extend(deadline_ms.into_iter().chain(Some(queued_by_ms).filter(|time| *time > now_ms)));
            let lane = runtime.bus.subjects.ready(&step.queue, token.is_first);
            if !oldest.contains_key(&lane) {
                oldest.insert(lane.clone(), runtime.bus.broker.next(&lane, 1).await?.map(|stored| stored.at_ms));
            }
            // A message stays in its lane until it is done with. If none there is as old as it would be, it is lost.
            let sent_by_ms = queued_by_ms.max(repaired_at_ms + self.quiet_ms());
            let is_lost = queued_by_ms <= now_ms && oldest[&lane].is_none_or(|at_ms| at_ms > sent_by_ms);
            if is_lost && !waiting.contains(&instance) && !self.waits_for_child(history, Key::Call(instance)).await? {
                self.send_again(&plan, token).await?;
                look.repaired_at_ms = runtime.now_ms();
            }
        }
        look.again_at_ms = due.into_iter().fold(look.again_at_ms, u64::min);
        Ok(())
    }

    async fn waits_for_child(&self, history: &History, call: Key) -> quorate_runtime::Result<bool> {
        let Some(Body::Call(call)) = history.get(&call) else { return Ok(false) };
        Ok(self.runtime.holds(&call.child, &Key::Admission).await?
            && !self.runtime.holds(&call.child, &Key::Announcement).await?)
    }

    async fn send_again(&self, plan: &Plan, token: Token) -> quorate_runtime::Result<()> {
        // Only the journal itself can say that the step has not just been finished.
        if !self.runtime.holds(&token.run.id, &quorate_flow::verdict_key(plan, &token)?).await? {
            self.runtime.enqueue(plan, token, Sending::Repair).await?;
        }
        Ok(())
    }

    async fn repair_barrier(
        &self,
        plan: &Plan,
        OpenBarrier { opening, arrivals, instance }: OpenBarrier,
    ) -> quorate_runtime::Result<()> {
        let (runtime, id) = (&self.runtime, BarrierId::of(plan, &opening)?);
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
        if matches!(&state, BarrierState::Open(tally) if is_settled(fork, tally))
            || runtime.holds(&id.run, &Key::Decision(instance)).await?
        {
            runtime.send_opening(plan, opening, Sending::Repair).await?;
        }
        Ok(())
    }
}
