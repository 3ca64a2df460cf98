//! One step: judging an attempt, and what follows from its stored verdict.

use std::collections::BTreeMap;

use quorate_plan::{Action, Backoff, BackoffKind, NodeId, PREVIOUS, Plan, Request, Step, digest};
use quorate_wire::{
    ChildOutcome, Code, Data, Embedding, Ending, Error, Instance, Notes, Outcome, PolicyDecision, RunId, Source,
    Status, Token, Usage, Verdict,
};

use crate::advance::{advance, end, go_on, wake};
use crate::holds::{is_released, is_to_be_held};
use crate::{Mismatch, Next, null, step_at, verdict_key};

/// What came of trying a step once.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub ending: Ending,
    /// The least that a provider asked us to wait.
    pub retry_after_ms: Option<u64>,
    pub usage: Usage,
    pub stubbed: bool,
    pub model: Option<String>,
    pub child: Option<ChildOutcome>,
    pub inherited_from: Option<RunId>,
    pub policy: Vec<PolicyDecision>,
    pub has_child_writes: bool,
    pub embedding: Option<Embedding>,
    pub exchanges_left_out: Option<u32>,
    pub bindings: BTreeMap<String, Data>,
}

impl Attempt {
    pub fn failed(error: Error) -> Self {
        Ending::of(Status::Failure, [error]).into()
    }

    pub fn timed_out() -> Self {
        Ending::of(Status::Timeout, [Error::fatal(Code::Timeout, "the deadline passed before there was a result")])
            .into()
    }

    pub fn cancelled(reason: &str) -> Self {
        Ending::of(Status::Cancelled, [Error::fatal(Code::Cancelled, reason)]).into()
    }
}

impl From<&Outcome> for Attempt {
    /// What an awaited child's outcome is to its parent.
    fn from(child: &Outcome) -> Self {
        let status = child.ending.status();
        let workflow_id = child.run.workflow_id.clone();
        let cause =
            Error::fatal(Code::ChildFailed, format!("the sub-workflow {workflow_id} ended as `{}`", status.name()));
        let errors = [cause].into_iter().chain(child.ending.errors.iter().cloned());
        Self {
            ending: match status {
                Status::Success | Status::Partial => child.ending.clone(),
                Status::Blocked | Status::Escalated => Ending::of(status, errors),
                Status::Failure | Status::Timeout | Status::Cancelled => Ending::of(Status::Failure, errors),
            },
            usage: child.notes.usage,
            stubbed: child.notes.stubbed,
            child: Some(ChildOutcome { workflow_id, run: child.run.id.clone(), status: Some(status.into()) }),
            ..Self::default()
        }
    }
}

impl From<Ending> for Attempt {
    fn from(ending: Ending) -> Self {
        Self { ending, ..Self::default() }
    }
}

pub fn ready_event_id(token: &Token, step: &Instance) -> String {
    token.run.id.event_id(format_args!("ready:{step}:{}", token.attempt))
}

/// Those of the names that the step binds besides its output which something later reads.
pub(crate) fn live_bindings<'p>(
    plan: &'p Plan,
    step: &'p Step,
    token: &Token,
) -> impl Iterator<Item = &'p String> + use<'p> {
    let next = plan.node(NodeId(token.node)).and_then(|node| plan.node(node.next?));
    step.binds.iter().filter(move |name| next.is_some_and(|next| next.live.contains(*name)))
}

/// The step's own deadline or that of a barrier around it, whichever is earlier. Its own does not run while it is held.
pub fn deadline_ms(step: &Step, token: &Token) -> Option<u64> {
    step.timeout_ms
        .filter(|_| token.held_for.is_empty())
        .map(|timeout| token.reached_at_ms.saturating_add(timeout))
        .into_iter()
        .chain(token.deadline_ms)
        .min()
}

/// A write must not act on half a result unless its contract says so.
pub fn refusal_to_write(step: &Step, token: &Token) -> Option<Error> {
    let cause = token.notes.errors.first().map(|error| format!(" ({})", error.code)).unwrap_or_default();
    let message =
        format!("an earlier result is partial{cause}, and this step writes; `accept_partial: true` would let it");
    (step.may_write() && token.notes.partial && !step.accept_partial)
        .then(|| Error::fatal(Code::PartialBeforeWrite, message))
}

/// Equal for two steps that would be asked the very same thing.
pub fn fingerprint(step: &Step, token: &Token) -> String {
    let Request { definition, names } = step.request();
    let mut material = vec![definition.as_bytes()];
    for (name, data) in names.iter().filter_map(|name| Some((name, token.scope.get(name)?))) {
        material.extend([b"\n", name.as_bytes(), b"=", data.blob().map_or_else(|| &data.json()[..], str::as_bytes)]);
    }
    digest(material.concat())
}

/// Who a step's outcome is of, if it is an agent's.
pub fn source(plan: &Plan, step: &Step) -> Option<Source> {
    step.agent().map(|agent| Source {
        id: agent.agent_id.clone(),
        version: agent.version.clone(),
        domain: plan.workflow.domain.clone(),
    })
}

/// The verdict to propose for an attempt. Only the one that gets stored counts.
pub fn judge(plan: &Plan, token: &Token, attempt: Attempt, now_ms: u64) -> Result<Verdict, Mismatch> {
    let (step, instance) = step_at(plan, token)?;
    let mut ending = attempt.ending;
    for error in ending.errors.iter_mut().filter(|error| error.step_id.is_none()) {
        error.step_id = Some(step.id.clone());
        let policy = &plan.errors;
        error.recoverable =
            !policy.fatal.contains(&error.code) && (error.recoverable || policy.recoverable.contains(&error.code));
    }
    let may_retry = ending.status() == Status::Failure
        && ending.errors.first().is_some_and(|error| error.recoverable)
        && token.attempt < step.retry.max_attempts
        && token.held_for.is_empty();
    let is_held = !may_retry && is_to_be_held(step, token, &ending);
    let causation_id = ready_event_id(token, &instance);
    let retry_at_ms = may_retry.then(|| {
        let delay =
            backoff_ms(step.retry.backoff, token.attempt, &causation_id).max(attempt.retry_after_ms.unwrap_or(0));
        // A retry that would come too late is woken at the deadline, to be timed out.
        now_ms.saturating_add(delay).min(deadline_ms(step, token).unwrap_or(u64::MAX))
    });
    let retry_at_ms = retry_at_ms.or((is_held || is_released(token, &ending)).then_some(now_ms));
    let has_result = ending.status().has_result();
    let bound = live_bindings(plan, step, token).filter(|_| has_result);
    let bindings = bound.map(|name| (name.clone(), attempt.bindings.get(name).cloned().unwrap_or_else(null))).collect();
    // A replay is a new turn, and has to wait for its own.
    let may_be_inherited = has_result && !matches!(step.action, Action::TakeTurn(_));
    Ok(Verdict {
        step_id: step.id.clone(),
        attempt: token.attempt,
        fingerprint: may_be_inherited.then(|| fingerprint(step, token)),
        ending,
        retry_at_ms,
        reached_at_ms: token.reached_at_ms,
        due_at_ms: token.not_before_ms,
        at_ms: now_ms,
        causation_id,
        usage: attempt.usage,
        stubbed: attempt.stubbed,
        agent: source(plan, step),
        model: attempt.model,
        child: attempt.child,
        inherited_from: attempt.inherited_from,
        policy: attempt.policy,
        has_child_writes: attempt.has_child_writes.then_some(true),
        embedding: attempt.embedding,
        exchanges_left_out: attempt.exchanges_left_out,
        kept: None,
        bindings,
        is_held: is_held.then_some(true),
    })
}

/// Up to a quarter is added, by `seed`, so that steps which failed together do not return together.
fn backoff_ms(backoff: Backoff, failed_attempt: u32, seed: &str) -> u64 {
    let earlier_waits = failed_attempt.saturating_sub(1);
    let delay = match backoff.kind {
        BackoffKind::Fixed => backoff.base_ms,
        BackoffKind::Linear => {
            let increment_ms = backoff.increment_ms.unwrap_or(backoff.base_ms);
            backoff.base_ms.saturating_add(increment_ms.saturating_mul(earlier_waits.into()))
        }
        BackoffKind::Exponential => {
            let factor = backoff.multiplier.unwrap_or(2.0).powf(earlier_waits.into()).min(f64::MAX);
            saturating_ms(backoff.base_ms as f64 * factor)
        }
    };
    let share = u64::from_str_radix(&seed[..2], 16).unwrap_or_default();
    match backoff.jitter_ms {
        Some(jitter_ms) => delay.min(backoff.max_ms).saturating_add(jitter_ms.saturating_mul(share) / 256),
        None => delay.saturating_add(delay.saturating_mul(share) / 1024).min(backoff.max_ms),
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn saturating_ms(milliseconds: f64) -> u64 {
    milliseconds.round() as u64
}

pub fn after_verdict(plan: &Plan, token: Token, verdict: &Verdict) -> Result<Next, Mismatch> {
    let mut next = move_on(plan, token, verdict)?;
    if let (Next::Step(successor), Some(kept)) = (&mut next, &verdict.kept) {
        successor.first_claim = Some(kept.claim.clone().into());
    }
    Ok(next)
}

fn move_on(plan: &Plan, mut token: Token, verdict: &Verdict) -> Result<Next, Mismatch> {
    let key = verdict_key(plan, &token)?;
    let status = verdict.ending.status();
    let is_partial = status == Status::Partial;
    let was_held = !token.held_for.is_empty();
    token.notes.absorb(Notes {
        stubbed: verdict.stubbed,
        usage: verdict.usage,
        has_child_writes: verdict.has_child_writes,
        // A retry tells its step's decisions again.
        policy: if verdict.retry_at_ms.is_none() || was_held { verdict.policy.clone() } else { Vec::new() },
        sub_workflow_outcomes: verdict.child.iter().cloned().collect(),
        ..if is_partial { Notes::partial(verdict.ending.errors.clone()) } else { Notes::default() }
    });
    if let Some(retry_at_ms) = verdict.retry_at_ms {
        let attempt = token.attempt + 1;
        let reached_at_ms = if was_held { verdict.at_ms } else { token.reached_at_ms };
        wake(&mut token, &key, reached_at_ms);
        if verdict.is_held() {
            token.held_for = verdict.ending.errors.clone();
        }
        return Ok(Next::Step(Token { attempt, not_before_ms: Some(retry_at_ms), ..token }));
    }
    wake(&mut token, &key, verdict.at_ms);
    if let Some(mut failure) = token.failure.clone() {
        failure.errors.splice(0..0, verdict.ending.errors.iter().cloned());
        return end(plan, token, failure);
    }
    if let Some(rescue) =
        step_at(plan, &token)?.0.rescue.filter(|_| matches!(status, Status::Failure | Status::Timeout))
    {
        return advance(plan, Token { node: rescue.0, ..token });
    }
    if !status.has_result() {
        return end(plan, token, verdict.ending.clone());
    }
    let output = verdict.ending.output.clone().unwrap_or_else(null);
    token.scope.extend([(verdict.step_id.clone(), output.clone()), (PREVIOUS.to_owned(), output)]);
    token.scope.extend(verdict.bindings.clone());
    go_on(plan, token)
}

/// The agent with only the tools that this invocation may use. `None` if none of them has a condition.
pub fn with_allowed_tools(
    agent: &quorate_plan::Agent,
    names: &dyn quorate_plan::Names,
    run: &quorate_wire::Run,
) -> Result<Option<Box<quorate_plan::Agent>>, Error> {
    if agent.tool_conditions.is_empty() {
        return Ok(None);
    }
    let tenant = serde_json::json!(run.labels.get(quorate_wire::TENANT));
    let names = quorate_plan::With(quorate_plan::Agent::TENANT, &tenant, names);
    let mut narrowed = Box::new(agent.clone());
    for (name, condition) in &agent.tool_conditions {
        if !crate::holds(condition, &names)? {
            narrowed.tools.retain(|tool| tool.name != *name);
        }
    }
    Ok(Some(narrowed))
}

#[cfg(test)]
mod tests {
    use quorate_plan::{Action, Agent, RetryPolicy};

    use super::*;

    /// A replay compares it with one that an earlier release stored.
    #[test]
    fn a_fingerprint_is_the_digest_of_a_fixed_text() {
        let agent = Agent { role: "judge".into(), version: "1.2.3".into(), ..Agent::default() };
        let step = Step::new("a".into(), Action::Agent(agent.into()), "queue".into(), RetryPolicy::default());
        let scope = [PREVIOUS, "unread"].map(|name| (name.to_owned(), Data::new(7.into()))).into();
        let asked =
            r#"{"agent":{"role":"judge","agent_id":"","model":"","max_reasks":0,"tools":[],"max_tool_calls":0}}"#;
        assert_eq!(fingerprint(&step, &Token { scope, ..Token::default() }), digest(format!("{asked}\nprevious=7")));
    }

    #[test]
    fn delays_grow_by_their_kind_up_to_the_cap() {
        let delays = |kind, seed| {
            [1, 2, 3, 99]
                .map(|n| backoff_ms(Backoff { kind, base_ms: 100, max_ms: 1000, ..Backoff::default() }, n, seed))
        };
        assert_eq!(delays(BackoffKind::Fixed, "00"), [100, 100, 100, 100]);
        assert_eq!(delays(BackoffKind::Linear, "00"), [100, 200, 300, 1000]);
        assert_eq!(delays(BackoffKind::Exponential, "00"), [100, 200, 400, 1000]);
        assert_eq!(delays(BackoffKind::Exponential, "ff"), [124, 249, 499, 1000]);
        let plain = Backoff { base_ms: 100, max_ms: 1000, jitter_ms: Some(0), ..Backoff::default() };
        let of = |backoff| [1, 2, 3, 99].map(|n| backoff_ms(backoff, n, "80"));
        assert_eq!(of(Backoff { multiplier: Some(1.5), ..plain }), [100, 150, 225, 1000]);
        assert_eq!(of(Backoff { kind: BackoffKind::Linear, increment_ms: Some(7), ..plain }), [100, 107, 114, 786]);
        assert_eq!(of(Backoff { jitter_ms: Some(50), ..plain }), [125, 225, 425, 1025]);
    }
}
