//! Which of the messages for one attempt gets to execute it, and what the attempt has used if nobody finishes it.

use std::collections::BTreeMap;

use quorate_wire::{Body, ClaimKind, Code, Error, Key, RunId, Start, Usage};

/// A step that kills every worker that takes it must not go round for ever.
const MAX_LOST: u32 = 10;

/// A message that finds the attempt claimed, and with no verdict.
#[derive(Clone, Copy, Debug)]
pub struct Claimant<'a> {
    pub position: &'a str,
    /// Whoever had the step has given it up.
    pub resumes: bool,
    /// The message of the latest claim is still in its queue.
    pub holder_is_queued: bool,
}

#[derive(Debug, PartialEq)]
pub enum ClaimAction {
    /// Write the next claim, with this count of lost ones.
    TakeOver {
        lost: u32,
    },
    /// Another message for the attempt is being worked on, so this one is done with.
    Leave,
    /// A halt is about to store the verdict.
    AwaitHalt,
    GiveUp(Error),
}

pub fn next_for_claim(latest: &Start, claimant: Claimant, now_ms: u64) -> ClaimAction {
    let is_held = now_ms < latest.held_until_ms;
    if latest.kind() == ClaimKind::Fence && is_held {
        return ClaimAction::AwaitHalt;
    }
    // A worker that woke after its lease may have claimed the step for a message that another has finished with.
    let is_redelivery = latest.message == claimant.position;
    if is_held && claimant.holder_is_queued && !is_redelivery && !claimant.resumes {
        return ClaimAction::Leave;
    }
    let was_lost = !latest.message.is_empty() && (is_redelivery || !claimant.resumes);
    let lost = latest.lost + u32::from(was_lost);
    if lost > MAX_LOST {
        let message = format!("{lost} workers took the step, and none finished it");
        return ClaimAction::GiveUp(Error::fatal(Code::WorkerLost, message));
    }
    ClaimAction::TakeOver { lost }
}

/// What an open run has used, and the children that it still waits for, which have used more.
pub fn usage_so_far(records: &[(Key, Body)]) -> (Usage, Vec<RunId>) {
    let mut by_attempt = BTreeMap::new();
    let mut children = BTreeMap::new();
    for record in records {
        match record {
            (Key::Start { step, attempt, .. }, Body::Start(claim)) => {
                by_attempt.insert((step, attempt), claim.usage.unwrap_or_default());
            }
            (Key::Call(step), Body::ChildCall(call)) => {
                children.insert(step, call.child.clone());
            }
            _ => {}
        }
    }
    for record in records {
        if let (Key::Verdict { step, attempt }, Body::Verdict(verdict)) = record {
            by_attempt.insert((step, attempt), verdict.usage);
            children.remove(step);
        }
    }
    let total = by_attempt.into_values().fold(Usage::default(), |total, usage| total + usage);
    (total, children.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_action_follows_from_the_latest_claim() {
        use ClaimAction::{AwaitHalt, Leave, TakeOver};
        let claim = |message: &str, held_until_ms| Start { message: message.into(), held_until_ms, ..Start::default() };
        let fence = |held_until_ms| Start { kind: Some(ClaimKind::Fence.into()), ..claim("", held_until_ms) };
        let plain = Claimant { position: "mine", resumes: false, holder_is_queued: true };
        let cases = [
            (claim("other", 9), plain, Leave),
            (claim("other", 5), plain, TakeOver { lost: 1 }),
            (claim("other", 9), Claimant { holder_is_queued: false, ..plain }, TakeOver { lost: 1 }),
            (claim("other", 9), Claimant { resumes: true, ..plain }, TakeOver { lost: 0 }),
            (claim("mine", 9), plain, TakeOver { lost: 1 }),
            (claim("", 0), plain, TakeOver { lost: 0 }),
            (fence(9), plain, AwaitHalt),
            (fence(5), plain, TakeOver { lost: 0 }),
        ];
        for (latest, claimant, wanted) in cases {
            assert_eq!(next_for_claim(&latest, claimant, 5), wanted, "{latest:?} {claimant:?}");
        }
        let doomed = Start { lost: MAX_LOST, ..claim("mine", 9) };
        assert!(matches!(next_for_claim(&doomed, plain, 5), ClaimAction::GiveUp(error) if error.is(Code::WorkerLost)));
    }
}
