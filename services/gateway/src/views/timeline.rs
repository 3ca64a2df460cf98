//! What a run has done, and what it is waiting for.

use std::collections::HashMap;

use quorate_flow::{deadline_ms, step_at};
use quorate_plan::Plan;
use quorate_runtime::{History, Result, Runtime};
use quorate_wire::{
    Body, Envelope, Instance, Key, Labels, Priority, Run, RunId, Status, Token, Wait, WaitId, schema_of_words,
    timestamp,
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::{State, describe};

#[derive(Serialize, ToSchema)]
#[schema(as = Run)]
pub struct ShownRun {
    run_id: String,
    workflow_id: String,
    version: String,
    #[schema(value_type = State)]
    status: &'static str,
    correlation_id: String,
    started_at: String,
    initiator: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    labels: Labels,
    #[schema(inline)]
    priority: Priority,
    parent: Option<String>,
    /// For a workflow whose trigger is a callback, the run that it answers.
    answers: Option<String>,
    replay_of: Option<String>,
    input: Value,
    timeline: Vec<Happening>,
    /// How many entries the whole timeline has.
    timeline_length: usize,
    /// It is a turn of a conversation.
    is_turn: bool,
    waiting_for: Vec<Awaited>,
    #[schema(value_type = Option<Envelope>)]
    outcome: Option<Value>,
}

#[derive(Serialize, ToSchema)]
pub struct Happening {
    at: String,
    step: Option<String>,
    /// Such as `admitted`, `started`, `called_model`, `called_tool`, `retrying`, `held`, `succeeded`, `waiting`,
    /// `approved`, `answered` or `decided`.
    event: &'static str,
    detail: String,
    /// At the end of an attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    output: Option<Value>,
    /// At the end of an agent's step, its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    envelope: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct Awaited {
    step: String,
    #[schema(schema_with = awaited_states)]
    state: &'static str,
    /// In words. For an approval, a question, a turn, a batch, a callback or an effect, its id.
    detail: String,
    deadline: Option<String>,
}

fn awaited_states() -> RefOr<Schema> {
    schema_of_words(["barrier"].into_iter().chain(OPEN_STATES))
}

/// How a step has ended, or else what it waits for.
pub struct StepState;

impl StepState {
    pub fn names() -> Vec<&'static str> {
        Status::ALL.map(Status::name).into_iter().chain(OPEN_STATES).collect()
    }
}

impl PartialSchema for StepState {
    fn schema() -> RefOr<Schema> {
        schema_of_words(Self::names())
    }
}

impl ToSchema for StepState {}

/// When, of which step or barrier, what, and more about it.
fn in_brief(key: &Key, record: &Body) -> Option<(u64, String, &'static str, String)> {
    let first_error = |ending: &quorate_wire::Ending| ending.errors.first().map(describe).unwrap_or_default();
    Some(match (key, record) {
        (_, Body::Admission(it)) => (it.run.started_at_ms, String::new(), "admitted", String::new()),
        (Key::Start { step, attempt, claim }, Body::Start(it)) if it.takes_attempt() => {
            (it.at_ms, step.to_string(), if *claim == 0 { "started" } else { "resumed" }, format!("attempt {attempt}"))
        }
        (Key::Verdict { step, .. }, Body::Verdict(it)) => match &it.inherited_from {
            Some(run) => (it.at_ms, step.to_string(), "inherited", format!("from {run}")),
            None if it.is_held() => (it.at_ms, step.to_string(), "held", first_error(&it.ending)),
            None if it.retry_at_ms.is_some() => (it.at_ms, step.to_string(), "retrying", first_error(&it.ending)),
            None if it.exchanges_left_out() > 0 && it.ending.errors.is_empty() => {
                let detail =
                    format!("its memory's window left out {} of the earlier exchanges", it.exchanges_left_out());
                (it.at_ms, step.to_string(), it.ending.status().word(), detail)
            }
            None => (it.at_ms, step.to_string(), it.ending.status().word(), first_error(&it.ending)),
        },
        (Key::Call(step), Body::ChildCall(it)) => {
            (it.token.reached_at_ms, step.to_string(), "called", format!("run {}", it.child))
        }
        (Key::Opening(barrier), Body::Opening(it)) => {
            (it.token.reached_at_ms, barrier.to_string(), "opened", String::new())
        }
        (Key::Decision(barrier), Body::Decision(it)) => {
            (it.at_ms, barrier.to_string(), "decided", first_error(&it.ending))
        }
        (Key::Part(_, step, _), Body::Intent(it)) => {
            let unsent = if it.is_assumed() { "; not sent, since it may have followed the backup" } else { "" };
            (it.at_ms, step.to_string(), "calling", format!("{}, key {}{unsent}", it.tool, it.key))
        }
        (Key::Part(_, step, _), Body::Receipt(it)) => {
            let error = it.error.as_ref().map(describe).unwrap_or_default();
            (it.at_ms, step.to_string(), "called_tool", format!("{} {error}", it.state().as_str_name().to_lowercase()))
        }
        (Key::Part(_, step, _), Body::ModelReply(it)) => {
            let tokens = || match it.usage.calls_with_unknown_tokens() {
                0 => format!("{} tokens in, {} out", it.usage.input_tokens, it.usage.output_tokens),
                _ => "its tokens are unknown".to_owned(),
            };
            (it.at_ms, step.to_string(), "called_model", it.error.as_ref().map_or_else(tokens, describe))
        }
        (Key::Part(_, step, _), Body::Ruling(quorate_wire::Ruling { decision: it, at_ms, .. })) => {
            (*at_ms, step.to_string(), "ruled", format!("{}, by {}: {}", it.decision, it.by, it.reason))
        }
        (Key::Part(_, step, _), Body::Wait(it)) => {
            (it.at_ms, step.to_string(), "waiting", format!("{}: {}", it.kind().name(), it.reason))
        }
        (Key::Part(_, step, _), Body::Response(it)) => {
            let corrected = if it.replaced.is_some() { ", with a correction" } else { "" };
            let colon = if it.reason.is_empty() { "" } else { ": " };
            (it.at_ms, step.to_string(), it.word(), format!("by {}{corrected}{colon}{}", it.by, it.reason))
        }
        (_, Body::Stop(it)) => (it.at_ms, String::new(), "stopped", it.reason.clone()),
        (_, Body::Outcome(it)) => (it.at_ms, String::new(), it.ending.status().word(), first_error(&it.ending)),
        _ => return None,
    })
}

pub(crate) fn timeline_length(history: &History) -> usize {
    history.records.iter().filter(|(key, record)| in_brief(key, record).is_some()).count()
}

/// A record as an entry of the timeline, if it makes one.
pub(crate) fn happening(run: &Run, key: &Key, record: &Body) -> Option<Happening> {
    let (at_ms, step, event, detail) = in_brief(key, record)?;
    let step = Some(step).filter(|it| !it.is_empty());
    let detail = detail.trim_end().to_owned();
    let mut entry = Happening { at: timestamp(at_ms), step, event, detail, output: None, envelope: None };
    if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = (key, record) {
        entry.output = Some(json!(verdict.ending.output.as_ref().map(|output| output.value())));
        entry.envelope = Some(json!(verdict.envelope(run, step)));
    }
    Some(entry)
}

/// Those that [`Standing::of_step`] gives.
const OPEN_STATES: [&str; 11] =
    ["approval", "question", "callback", "effect", "turn", "batch", "child", "running", "timer", "paused", "queued"];

/// A run's records, and all else that it takes to say why a step has not ended.
pub(super) struct Standing {
    pub plan: std::sync::Arc<Plan>,
    pub records: HashMap<Key, Body>,
    waits: HashMap<Instance, (WaitId, Wait)>,
    is_paused: bool,
    /// The cap that holds it, in words.
    cap: Option<String>,
    now_ms: u64,
}

impl Standing {
    pub async fn of(runtime: &Runtime, history: &History) -> Result<Self> {
        let run = &history.admission.run;
        Ok(Self {
            plan: runtime.registry.plan_of(run).await?,
            records: history.records.iter().cloned().collect(),
            waits: history.open_waits().map(|(id, wait)| (id.step.clone(), (id, wait.clone()))).collect(),
            is_paused: runtime.registry.entry(&run.workflow_id).await?.is_ok_and(|entry| entry.paused),
            cap: runtime.caps.in_the_way_of(run).map(|cap| cap.describe()),
            now_ms: runtime.now_ms(),
        })
    }

    pub fn has_begun(&self, step: &Instance, attempt: u32) -> bool {
        self.records.contains_key(&Key::Start { step: step.clone(), attempt, claim: 0 })
    }

    /// The state of a step that has no verdict, what to say of it, and its deadline.
    pub fn of_step(&self, token: &Token) -> Result<(&'static str, String, Option<u64>)> {
        let (step, instance) = step_at(&self.plan, token)?;
        let run = &token.run;
        if let Some((id, wait)) = self.waits.get(&instance) {
            return Ok((wait.kind().name(), id.to_string(), wait.deadline_ms()));
        }
        let (state, detail) = match (self.records.get(&Key::Call(instance.clone())), token.not_before_ms) {
            (Some(Body::ChildCall(call)), _) => ("child", format!("the run {}", call.child)),
            _ if self.has_begun(&instance, token.attempt) => {
                ("running", format!("attempt {}, on a worker or held at its model", token.attempt))
            }
            (_, Some(time)) if time > self.now_ms => {
                ("timer", format!("attempt {} is due at {}", token.attempt, timestamp(time)))
            }
            _ if self.is_paused => ("paused", format!("`quorate resume {}` lets it go on", run.workflow_id)),
            _ if token.is_first && self.cap.is_some() => ("paused", self.cap.clone().unwrap_or_default()),
            _ if run.concurrency_key.is_some() => {
                ("queued", format!("for a worker of the queue {}, and a place under its `concurrency`", step.queue))
            }
            _ => ("queued", format!("for a worker of the queue {}", step.queue)),
        };
        Ok((state, detail, deadline_ms(step, token)))
    }
}

async fn waits(runtime: &Runtime, history: &History) -> Result<Vec<Awaited>> {
    let standing = Standing::of(runtime, history).await?;
    let mut waits = Vec::new();
    let frontier = quorate_flow::frontier(&standing.plan, &history.admission, &standing.records)?;
    let mut add = |step: &Instance, (state, detail, deadline): (&'static str, String, Option<u64>)| {
        waits.push(Awaited { step: step.to_string(), state, detail, deadline: deadline.map(timestamp) })
    };
    for barrier in &frontier.barriers {
        let detail =
            format!("{} of {} branches have ended; a coordinator decides", barrier.arrivals.len(), barrier.width);
        add(&barrier.instance, ("barrier", detail, barrier.opening.deadline_ms));
    }
    for token in &frontier.steps {
        add(&step_at(&standing.plan, token)?.1, standing.of_step(token)?);
    }
    Ok(waits)
}

/// With a `length`, the timeline has only so many entries: from `offset` on, or else its last. The list of what the run waits for
/// is cut to that length too.
pub async fn run(
    runtime: &Runtime,
    history: &History,
    length: Option<usize>,
    offset: Option<usize>,
) -> Result<ShownRun> {
    let admission = &history.admission;
    let run = &history.admission.run;
    let outcome = history.outcome();
    let most = length.unwrap_or(usize::MAX);
    let is_lost = outcome.is_none() && !runtime.journal.was_admitted(&run.id).await?;
    let mut waits = if outcome.is_none() && !is_lost { waits(runtime, history).await? } else { Vec::new() };
    waits.truncate(most);
    let entries: Vec<_> = history.records.iter().filter(|(key, record)| in_brief(key, record).is_some()).collect();
    let page = entries.iter().skip(offset.unwrap_or(entries.len().saturating_sub(most))).take(most);
    Ok(ShownRun {
        run_id: run.id.to_string(),
        workflow_id: run.workflow_id.clone(),
        version: admission.version.clone(),
        status: if is_lost { "lost" } else { history.state() },
        correlation_id: run.correlation_id.clone(),
        started_at: timestamp(run.started_at_ms),
        initiator: run.initiator.clone(),
        labels: run.labels.clone(),
        priority: if run.is_urgent() { Priority::Urgent } else { Priority::Normal },
        parent: run.parent.as_ref().map(|parent| parent.run.to_string()),
        answers: run.answers.as_ref().map(RunId::to_string),
        replay_of: run.replay_of.as_ref().map(RunId::to_string),
        input: admission.input.value().clone(),
        timeline: page.filter_map(|(key, record)| happening(run, key, record)).collect(),
        timeline_length: entries.len(),
        is_turn: run.conversation.is_some(),
        waiting_for: waits,
        outcome: outcome.map(|outcome| outcome.envelope()),
    })
}
