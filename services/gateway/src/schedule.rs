//! Schedules. Every gateway keeps every schedule, and a create-only record settles what each slot does.

use quorate_plan::{Missed, Overlap, Schedule};
use quorate_runtime::{Deployed, Error, Origin, Result, Runtime};
use quorate_wire::{Key, LetterKind, Message, RunId, Unreadable};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// A slot that is attended to later than this was missed.
const ON_TIME_MS: u64 = 30_000;
/// Old records are of use only to a gateway that has been stalled for so long.
const KEEP_SLOTS_MS: u64 = 3_600_000;

#[derive(Clone, Serialize, Deserialize)]
struct Occurrence {
    format: u32,
    at_ms: u64,
    /// The latest slot that started a run, which may be this one.
    started_ms: Option<u64>,
}

impl Occurrence {
    fn message(&self, subject: String) -> Message {
        Message::bare(subject, serde_json::to_vec(self).expect("a slot is plain numbers"))
    }
}

/// The slot to attend to once `next_ms` has come, and whether it is to start a run.
fn choose(schedule: &Schedule, next_ms: u64, now_ms: u64) -> (u64, bool) {
    let latest_ms = schedule.cron.slot_up_to(now_ms).unwrap_or(next_ms).max(next_ms);
    match schedule.missed {
        Missed::All => (next_ms, true),
        Missed::Latest => (latest_ms, true),
        Missed::Skip => (latest_ms, now_ms.saturating_sub(latest_ms) <= ON_TIME_MS),
    }
}

/// Returns only when the schedule has no further slot. Slots before `since_ms` are not this version's.
pub(crate) async fn keep(runtime: &Runtime, deployed: &Deployed, schedule: &Schedule, since_ms: u64) -> Result<()> {
    let broker = &runtime.bus.broker;
    let workflow_id = &deployed.plan.workflow.id;
    let subject =
        |slot: &dyn std::fmt::Display| runtime.bus.subjects.of(format_args!("registry.slot.{workflow_id}.{slot}"));
    let every_slot = subject(&"*");
    let run_of = |slot_ms: u64| RunId::derive("slot", workflow_id, &slot_ms.to_string());
    let started = runtime.bus.subjects.of(format_args!("state.schedule.{workflow_id}"));
    // Any slot before a restore may have had its run after the backup.
    let restored_at_ms = runtime.options.get().restored_at_ms.unwrap_or(0);
    let since_ms = since_ms.max(restored_at_ms);
    loop {
        let last = broker.last(&every_slot).await?.map(|stored| read(&stored.message)).transpose()?;
        // Whoever wrote the record may have died before it started the run. The run's key cannot tell, since it
        // may expire before the next slot.
        if let Some(slot) =
            last.as_ref().filter(|slot| slot.started_ms == Some(slot.at_ms) && slot.at_ms > restored_at_ms)
            && broker
                .last(&started)
                .await?
                .map(|stored| read(&stored.message))
                .transpose()?
                .is_none_or(|it| it.at_ms < slot.at_ms)
        {
            start(runtime, deployed, schedule, run_of(slot.at_ms)).await?;
            broker.append(&slot.message(started.clone())).await?;
        }
        let Some(next_ms) = schedule.cron.slot_after(last.as_ref().map_or(0, |slot| slot.at_ms).max(since_ms)) else {
            return Ok(());
        };
        runtime.bus.clock.sleep_until(next_ms).await;
        let mut started_ms = last.and_then(|slot| slot.started_ms);
        let mut overlaps = false;
        if let Some(earlier) = started_ms.map(run_of).filter(|_| schedule.overlap != Overlap::Allow) {
            overlaps = runtime.journal.holds(&earlier, &Key::Admission).await?
                && !runtime.journal.holds(&earlier, &Key::Outcome).await?;
            if overlaps && schedule.overlap == Overlap::Wait {
                overlaps = runtime.journal.wait_for(&earlier).await.map(|_| false)?;
            }
        }
        let (at_ms, is_wanted) = choose(schedule, next_ms, runtime.now_ms());
        if is_wanted && !overlaps {
            started_ms = Some(at_ms);
        }

        let oldest = broker.next(&every_slot, 1).await?.filter(|it| it.at_ms + KEEP_SLOTS_MS < runtime.now_ms());
        if broker.create(&Occurrence { format: FORMAT, at_ms, started_ms }.message(subject(&at_ms))).await?
            && let Some(oldest) = oldest
        {
            broker.delete(&oldest).await?;
        }
    }
}

fn read(message: &Message) -> Result<Occurrence> {
    let slot: Occurrence = serde_json::from_slice(&message.body).map_err(Error::malformed)?;
    if slot.format > FORMAT { Err(Unreadable::Newer(slot.format).into()) } else { Ok(slot) }
}

/// The slot is the run's key. The contract's own key would be the same for every slot, since the input is.
async fn start(runtime: &Runtime, deployed: &Deployed, schedule: &Schedule, id: RunId) -> Result<()> {
    let admitted = match deployed.accept(schedule.input.clone()) {
        Ok((input, _)) => runtime.dispatcher.admit(deployed, id.clone(), input, Origin::default()).await?,
        Err(cause) => Err(cause),
    };
    match admitted {
        Ok(_) => Ok(()),
        // An earlier version, with another input, has had the slot.
        Err(cause) if cause.is(quorate_wire::Code::IdempotencyConflict) => Ok(()),
        Err(cause) => {
            let workflow_id = &deployed.plan.workflow.id;
            let trigger = Message::bare(runtime.bus.subjects.trigger(workflow_id), schedule.input.to_string());
            runtime
                .dead_letters
                .refuse(LetterKind::Trigger, workflow_id, &trigger, &id.value, cause, Default::default())
                .await
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_plan::Cron;

    use super::*;

    #[test]
    fn missed_slots_follow_their_policy() {
        const HOUR: u64 = 3_600_000;
        let chosen = |missed, now_ms| {
            let cron = Cron::parse("0 * * * *").unwrap();
            choose(&Schedule { cron, input: Default::default(), overlap: Overlap::Allow, missed }, HOUR, now_ms)
        };
        assert_eq!(chosen(Missed::Skip, HOUR + 1000), (HOUR, true));
        assert_eq!(chosen(Missed::Skip, 3 * HOUR + 60_000), (3 * HOUR, false));
        assert_eq!(chosen(Missed::Latest, 3 * HOUR + 60_000), (3 * HOUR, true));
        assert_eq!(chosen(Missed::All, 3 * HOUR + 60_000), (HOUR, true));
    }
}
