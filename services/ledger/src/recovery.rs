//! Sending again what queues may have lost in the broker's restart, as `quorate_flow::recovery` decides.

use std::collections::HashSet;

use futures::future::try_join_all;
use quorate_bus::{Cursor, Since};
use quorate_flow::recovery::{UNSYNCED_MS, queued_steps, unannounced_steps};
use quorate_flow::retention::NEVER;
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

/// The runs that were open at some time or have begun since, newest first.
struct Pages<'a> {
    ledger: &'a Ledger,
    since_ms: u64,
    before: (u64, RunId),
}

impl<'a> Pages<'a> {
    fn new(ledger: &'a Ledger, since_ms: u64) -> Self {
        Self { ledger, since_ms, before: (NEVER, RunId::default()) }
    }

    async fn next(&mut self) -> Result<Option<Vec<History>>> {
        let ledger = self.ledger;
        let runs = persist(|| ledger.tables.runs_open_since(self.since_ms, &self.before, RUNS_AT_ONCE)).await?;
        let Some(last) = runs.last() else { return Ok(None) };
        self.before = last.clone();
        let histories = try_join_all(runs.iter().map(|(_, id)| persist(|| ledger.readable_history(id)))).await?;
        Ok(Some(histories.into_iter().flatten().collect()))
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
        if let Some(restart) = restart.as_ref().filter(|restart| !is_recovered(&restart.id)) {
            let since_ms = mark.as_ref().map_or(restart.queues_made_at_ms, |mark| mark.at_ms);
            let count = self.send_lost_steps(since_ms.saturating_sub(UNSYNCED_MS)).await?;
            tracing::info!(count, "the broker has restarted; the steps that its queues may have lost were sent again");
        } else if mark.is_some_and(|mark| at_ms < mark.at_ms + MARK_EVERY_MS) {
            return Ok(Left::Nothing);
        }
        // Again at each mark, since a consumer tells only how far all its messages are acknowledged.
        if restart.is_some() {
            bus.broker.remove_acknowledged().await?;
        }
        let mark = Mark { restart: restart.map(|restart| restart.id), at_ms };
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
        let mut open = Pages::new(self, NEVER);
        while let Some(runs) = open.next().await? {
            let find = |plan: &Plan, run: &History| queued_steps(plan, &run.admission, &run.records, self.now_ms());
            count += self.send_steps(&runs, find).await?;
        }

        let since = Since::TimeMs(since_ms.saturating_sub(SKEW_MS));
        let cursor = bus.broker.cursor(&bus.subjects.of("outcome.*"), since).await?;
        let mut sent = SentEvents { cursor, ids: HashSet::new() };
        let mut recent = Pages::new(self, since_ms);
        while let Some(runs) = recent.next().await? {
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
