//! Sending again what queues may have lost in the broker's restart, as `quorate_flow::recovery` decides.

use std::collections::HashSet;

use futures::future::try_join_all;
use quorate_bus::{Cursor, Since};
use quorate_flow::recovery::{UNSYNCED_MS, queued_steps, unannounced_steps};
use quorate_plan::Plan;
use quorate_runtime::{History, Sending, stamp, unstamp};
use quorate_wire::{MESSAGE_ID, Message, RunId, Token};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use crate::sharing::Share;
use crate::{Error, Ledger, Left, Result};

const RUNS_AT_ONCE: usize = 64;
const MARK_EVERY_MS: u64 = 30_000;
/// An event is stored after its verdict, but by another clock.
const SKEW_MS: u64 = 60_000;

/// At that time, this was the broker's latest restart, and what it lost has been sent again.
#[derive(Serialize, Deserialize)]
struct Mark {
    restart: Option<String>,
    at_ms: u64,
    /// The next restart can have lost messages that are owed since then.
    owed_since_ms: u64,
    /// That stays until this time, since what was sent again may be lost in its turn.
    held_until_ms: u64,
}

/// The ids of the outcome events that the broker holds, from some time on.
struct SentEvents {
    cursor: Box<dyn Cursor>,
    ids: HashSet<Uuid>,
}

impl SentEvents {
    async fn catch_up(&mut self) -> Result<()> {
        loop {
            let batch = self.cursor.read().await?;
            if batch.is_empty() {
                return Ok(());
            }
            self.ids.extend(batch.iter().filter_map(|it| Uuid::try_parse(it.message.header(MESSAGE_ID)?).ok()));
        }
    }
}

/// One failure must not start the whole recovery again.
async fn persist<T, F: Future<Output = Result<T>>>(task: impl Fn() -> F) -> Result<T> {
    Ok(crate::persist("sending lost steps again", task).await?)
}

impl Ledger {
    pub(crate) async fn recover(&self, share: &watch::Sender<Share>) -> Result<Left> {
        if !share.borrow().is_first() {
            return Ok(Left::Nothing);
        }
        let bus = &self.runtime.bus;
        let subject = bus.subjects.of("state.recovered");
        let at_ms = self.now_ms();
        let restart = bus.broker.last_restart().await?;
        let mark: Option<Mark> = bus.broker.last(&subject).await?.map(|it| unstamp(&it.message.body)).transpose()?;
        let is_recovered = |id: &String| mark.as_ref().is_some_and(|mark| mark.restart.as_ref() == Some(id));
        let mut owed_since_ms = at_ms.saturating_sub(UNSYNCED_MS);
        let mut held_until_ms = 0;
        if let Some(restart) = restart.as_ref().filter(|restart| !is_recovered(&restart.id)) {
            owed_since_ms =
                mark.as_ref().map_or(restart.queues_made_at_ms.saturating_sub(SKEW_MS), |mark| mark.owed_since_ms);
            let count = self.send_lost_steps(owed_since_ms).await?;
            held_until_ms = self.now_ms() + UNSYNCED_MS;
            tracing::info!(count, "the broker has restarted; the steps that its queues may have lost were sent again");
        } else if mark.as_ref().is_some_and(|mark| at_ms < mark.at_ms + MARK_EVERY_MS) {
            return Ok(Left::Nothing);
        } else if let Some(mark) = mark.filter(|mark| at_ms < mark.held_until_ms) {
            owed_since_ms = mark.owed_since_ms;
            held_until_ms = mark.held_until_ms;
        }
        // Again at each mark, since a consumer tells only how far all its messages are acknowledged.
        if restart.is_some() {
            bus.broker.remove_acknowledged().await?;
        }
        let mark = Mark { restart: restart.map(|restart| restart.id), at_ms, owed_since_ms, held_until_ms };
        bus.broker.append(&Message::bare(subject, stamp(mark))).await?;
        Ok(Left::Nothing)
    }

    /// Returns how many there were.
    async fn send_lost_steps(&self, since_ms: u64) -> Result<usize> {
        let bus = &self.runtime.bus;
        for partition in &self.partitions {
            partition.proved_progress().await?;
        }
        // A run whose first step was lost may not have been copied yet.
        self.catch_up().await?;
        // The sweep restores their barriers.
        self.tables.wake_forked_runs(self.now_ms()).await?;

        let mut count = 0;
        let mut ids = self.tables.open_runs().await?;
        for page in ids.chunks(RUNS_AT_ONCE) {
            let runs = self.histories(page).await?;
            let find = |plan: &Plan, run: &History| queued_steps(plan, &run.admission, &run.records, self.now_ms());
            count += self.send_steps(&runs, find).await?;
        }

        // A worker whose message was lost may have ended a step meanwhile, and then only the step after it was sent.
        self.catch_up().await?;
        let since = Since::TimeMs(since_ms.saturating_sub(SKEW_MS));
        let cursor = bus.broker.cursor(&bus.subjects.of("outcome.*"), since).await?;
        let mut sent = SentEvents { cursor, ids: HashSet::new() };
        ids.extend(persist(|| self.tables.runs_ended_since(since_ms)).await?);
        for page in ids.chunks(RUNS_AT_ONCE) {
            let runs = self.histories(page).await?;
            sent.catch_up().await?;
            let ids = &sent.ids;
            let was_sent = |id: &str| Uuid::try_parse(id).is_ok_and(|id| ids.contains(&id));
            let find =
                |plan: &Plan, run: &History| unannounced_steps(plan, &run.admission, &run.records, since_ms, was_sent);
            count += self.send_steps(&runs, find).await?;
        }
        Ok(count)
    }

    async fn send_steps(
        &self,
        runs: &[History],
        find: impl Fn(&Plan, &History) -> std::result::Result<Vec<Token>, quorate_flow::Mismatch>,
    ) -> Result<usize> {
        let runtime = &self.runtime;
        let send = async |run: &History| {
            let plan = runtime.registry.plan_of(&run.admission.run).await?;
            if find(&plan, run)?.is_empty() {
                return Ok(0);
            }
            // The copy may be of a journal that the broker no longer has, if it came back from a backup.
            let Some(run) = runtime.journal.history(&run.admission.run.id).await? else { return Ok(0) };
            let plan = runtime.registry.plan_of(&run.admission.run).await?;
            let steps = find(&plan, &run)?;
            let sends = steps.into_iter().map(|token| runtime.messages.enqueue(&plan, token, Sending::Repair));
            Ok(quorate_runtime::all(sends).await?.len())
        };
        let sends = runs.iter().map(|run| persist(|| unless_unreadable(&run.admission.run.id, send(run))));
        Ok(try_join_all(sends).await?.into_iter().sum())
    }

    async fn histories(&self, ids: &[RunId]) -> Result<Vec<History>> {
        let histories = try_join_all(ids.iter().map(|id| persist(|| self.readable_history(id)))).await?;
        Ok(histories.into_iter().flatten().collect())
    }

    async fn readable_history(&self, id: &RunId) -> Result<Option<History>> {
        let reading = async {
            let records = self.tables.records(id, 0, usize::MAX).await?;
            let messages: Vec<Message> = records.into_iter().map(|(_, message)| message).collect();
            Ok(self.runtime.journal.history_of(id, &messages).await?)
        };
        unless_unreadable(id, reading).await
    }
}

/// One damaged run must not hold up the others.
async fn unless_unreadable<T: Default>(run: &RunId, work: impl Future<Output = Result<T>>) -> Result<T> {
    match work.await {
        Err(Error::Runtime(error @ (quorate_runtime::Error::Unreadable(_) | quorate_runtime::Error::Retired))) => {
            tracing::warn!(%run, "a run is passed over: {error}");
            Ok(T::default())
        }
        other => other,
    }
}
