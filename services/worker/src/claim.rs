//! Deciding which of the messages for one attempt gets to execute it.

use quorate_flow::{deadline_ms, source, verdict_key};
use quorate_runtime::Result;
use quorate_wire::{Error, Key, Start, Verdict};

use crate::job::Job;

/// A step that kills every worker that takes it must not go round for ever.
const MAX_LOST: u32 = 10;
/// A claim's own message comes back if its worker dies. So another is needed only if the broker has lost that one.
const HELD_MS: u64 = 3_600_000;

pub(crate) enum Claim {
    Won,
    Settled(Box<Verdict>),
    /// Another message for the same attempt is being worked on.
    Held,
    GivenUp(Error),
}

impl Job<'_> {
    fn claim_key(&self, claim: u32) -> Key {
        Key::Start { step: self.instance.clone(), attempt: self.token.attempt, claim }
    }

    /// Lets any message for the attempt take it, as a step that waits must.
    pub async fn give_up_claim(&self, held: Option<(u32, u32)>) -> Result<()> {
        let (Some((claim, lost)), runtime) = (held, &self.worker.runtime) else { return Ok(()) };
        runtime
            .commit(
                &self.token.run,
                &self.claim_key(claim + 1),
                Start { at_ms: runtime.now_ms(), lost, ..Start::default() },
            )
            .await
            .map(drop)
    }

    pub async fn claim(&self, position: &str, resume: bool) -> Result<Claim> {
        let (runtime, run) = (&self.worker.runtime, &self.token.run);
        let key = |claim| self.claim_key(claim);
        let (mut claim, mut lost) = (0, 0);
        loop {
            let now_ms = runtime.now_ms();
            let proposal = Start {
                message: position.to_owned(),
                at_ms: now_ms,
                held_until_ms: now_ms + HELD_MS,
                lost,
                agent: source(self.plan, self.step),
                deadline_ms: deadline_ms(self.step, self.token),
            };
            let committed = runtime.commit(run, &key(claim), proposal).await?;
            if committed.won {
                self.gathered().claim = Some((claim, lost));
                return Ok(Claim::Won);
            }
            let mut latest = committed.record;
            while let Some(later) = runtime.read(&run.id, &key(claim + 1)).await? {
                (latest, claim) = (later, claim + 1);
            }
            // A worker that woke after its lease may have claimed the step for a message that another has finished with.
            let is_redelivery = latest.message == position;
            let is_held = !is_redelivery
                && !resume
                && now_ms < latest.held_until_ms
                && runtime.bus.broker.is_queued(&latest.message).await?;
            // Read last, since a message also leaves its queue when its step is done.
            if let Some(verdict) = runtime.read(&run.id, &verdict_key(self.plan, self.token)?).await? {
                return Ok(Claim::Settled(Box::new(verdict)));
            }
            if is_held {
                return Ok(Claim::Held);
            }
            (claim, lost) = (claim + 1, latest.lost + u32::from(is_redelivery));
            if lost > MAX_LOST {
                return Ok(Claim::GivenUp(Error::fatal(
                    "WORKER_LOST",
                    format!("{lost} workers took the step, and none finished it"),
                )));
            }
        }
    }
}
