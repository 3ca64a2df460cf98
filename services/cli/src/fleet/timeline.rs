//! What a run has done, and what it is waiting for.

use std::process::ExitCode;

use quorate_flow::{deadline_ms, step_at};
use quorate_runtime::{History, Runtime};
use quorate_wire::{Body, Key, RunId, timestamp};
use serde_json::{Value, json};

use crate::Context;
use crate::failure::Result;
use crate::output::{describe, print, say, table};

/// When, of which step or barrier, what, and more about it.
fn happening(key: &Key, record: &Body) -> Option<(u64, String, &'static str, String)> {
    let first_error = |ending: &quorate_wire::Ending| ending.errors.first().map(describe).unwrap_or_default();
    Some(match (key, record) {
        (_, Body::Admission(it)) => (it.run.started_at_ms, String::new(), "admitted", String::new()),
        (Key::Start { step, attempt, claim }, Body::Start(it)) if !it.message.is_empty() => {
            (it.at_ms, step.to_string(), if *claim == 0 { "started" } else { "resumed" }, format!("attempt {attempt}"))
        }
        (Key::Verdict { step, .. }, Body::Verdict(it)) => match &it.inherited_from {
            Some(run) => (it.at_ms, step.to_string(), "inherited", format!("from {run}")),
            None if it.retry_at_ms.is_some() => (it.at_ms, step.to_string(), "retrying", first_error(&it.ending)),
            None => (it.at_ms, step.to_string(), it.ending.status().word(), first_error(&it.ending)),
        },
        (Key::Call(step), Body::Call(it)) => {
            (it.token.reached_at_ms, step.to_string(), "called", format!("run {}", it.child))
        }
        (Key::Opening(barrier), Body::Opening(it)) => {
            (it.token.reached_at_ms, barrier.to_string(), "opened", String::new())
        }
        (Key::Decision(barrier), Body::Decision(it)) => {
            (it.at_ms, barrier.to_string(), "decided", first_error(&it.ending))
        }
        (Key::Part(_, step, _), Body::Intent(it)) => {
            (it.at_ms, step.to_string(), "calling", format!("{}, key {}", it.tool, it.key))
        }
        (Key::Part(_, step, _), Body::Receipt(it)) => {
            let error = it.error.as_ref().map(describe).unwrap_or_default();
            (it.at_ms, step.to_string(), "called_tool", format!("{} {error}", it.state().as_str_name().to_lowercase()))
        }
        (Key::Part(_, step, _), Body::Ruling(quorate_wire::Ruling { decision: it, at_ms, .. })) => {
            (*at_ms, step.to_string(), "ruled", format!("{}, by {}: {}", it.decision, it.by, it.reason))
        }
        (Key::Part(_, step, _), Body::Wait(it)) => {
            (it.at_ms, step.to_string(), "waiting", format!("{}: {}", it.kind().name(), it.reason))
        }
        (Key::Part(_, step, _), Body::Response(it)) => {
            (it.at_ms, step.to_string(), it.word(), format!("by {} {}", it.by, it.reason))
        }
        (_, Body::Stop(it)) => (it.at_ms, String::new(), "stopped", it.reason.clone()),
        (_, Body::Outcome(it)) => (it.at_ms, String::new(), it.ending.status().word(), first_error(&it.ending)),
        _ => return None,
    })
}

async fn waits(runtime: &Runtime, history: &History) -> quorate_runtime::Result<Vec<Value>> {
    let run = &history.admission.run;
    let (plan, mut waits) = (runtime.plan_of(run).await?, Vec::new());
    let (frontier, is_paused) =
        (history.frontier(&plan)?, runtime.entry(&run.workflow_id).await?.is_ok_and(|entry| entry.paused));
    let records: std::collections::HashMap<&Key, &Body> =
        history.records.iter().map(|(key, record)| (key, record)).collect();
    for barrier in &frontier.barriers {
        let (arrived, width) = (barrier.arrivals.len(), barrier.width);
        let detail = format!("{arrived} of {width} branches have ended; a coordinator decides");
        let deadline = barrier.opening.deadline_ms.map(timestamp);
        waits.push(
            json!({"step": barrier.instance.to_string(), "state": "barrier", "detail": detail, "deadline": deadline}),
        );
    }
    for token in &frontier.steps {
        let (step, instance) = step_at(&plan, token)?;
        if let Some((id, wait)) = history.open_waits().find(|(id, _)| id.step == instance) {
            let deadline = wait.deadline_ms().map(timestamp);
            waits.push(json!({"step": instance.to_string(), "state": wait.kind().name(), "detail": id.to_string(), "deadline": deadline}));
            continue;
        }
        let start = Key::Start { step: instance.clone(), attempt: token.attempt, claim: 0 };
        let (state, detail) = match (records.get(&Key::Call(instance.clone())), token.not_before_ms) {
            (Some(Body::Call(call)), _) => ("child", format!("the run {}", call.child)),
            _ if records.contains_key(&start) => {
                ("running", format!("attempt {}, on a worker or held at its model", token.attempt))
            }
            (_, Some(time)) if time > runtime.now_ms() => {
                ("timer", format!("attempt {} is due at {}", token.attempt, timestamp(time)))
            }
            _ if is_paused => ("paused", format!("`quorate resume {}` lets it go on", run.workflow_id)),
            _ if run.concurrency_key.is_some() => {
                ("queued", format!("for a worker of the queue {}, and a place under its `concurrency`", step.queue))
            }
            _ => ("queued", format!("for a worker of the queue {}", step.queue)),
        };
        let deadline = deadline_ms(step, token).map(timestamp);
        waits.push(json!({"step": instance.to_string(), "state": state, "detail": detail, "deadline": deadline}));
    }
    Ok(waits)
}

pub async fn show(context: &Context, runtime: &Runtime, history: &History) -> Result<ExitCode> {
    let (admission, run, outcome) = (&history.admission, &history.admission.run, history.outcome());
    let status = outcome.map_or("open", |outcome| outcome.ending.status().name());
    let waits = if outcome.is_none() { waits(runtime, history).await? } else { Vec::new() };
    let happenings = history.records.iter().filter_map(|(key, record)| Some((happening(key, record)?, key, record)));
    if context.json {
        let timeline = happenings.map(|((at_ms, step, event, detail), key, record)| {
            let mut entry = json!({"at": timestamp(at_ms), "step": Some(step).filter(|it| !it.is_empty()), "event": event, "detail": detail});
            if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = (key, record) {
                entry["output"] = json!(verdict.ending.output.as_ref().map(|output| output.value()));
                entry["envelope"] = json!(verdict.envelope(run, step));
            }
            entry
        });
        print(json!({
            "run_id": run.id.value,
            "workflow_id": run.workflow_id,
            "version": admission.version,
            "status": status,
            "correlation_id": run.correlation_id,
            "parent": run.parent.as_ref().map(|parent| &parent.run.value),
            "replay_of": run.replay_of.as_ref().map(RunId::to_string),
            "input": admission.input.value(),
            "timeline": timeline.collect::<Vec<_>>(),
            "waiting_for": waits,
            "outcome": outcome.map(|outcome| outcome.envelope()),
        }));
        return Ok(ExitCode::SUCCESS);
    }
    say(format_args!(
        "{}  {} {}  {status}\ncorrelation id: {}",
        run.id, run.workflow_id, admission.version, run.correlation_id
    ));
    run.parent.iter().for_each(|parent| say(format_args!("child of: {}", parent.run)));
    run.replay_of.iter().for_each(|earlier| say(format_args!("replay of: {earlier}")));
    say("");
    table(
        ["TIME", "STEP", "EVENT", ""],
        happenings.map(|((at_ms, step, event, detail), ..)| [timestamp(at_ms), step, event.to_owned(), detail]),
    );
    if !waits.is_empty() {
        say("");
        let row = |wait: &Value| {
            ["step", "state", "deadline", "detail"].map(|name| wait[name].as_str().unwrap_or_default().to_owned())
        };
        table(["WAITING", "STATE", "DEADLINE", ""], waits.iter().map(row));
    }
    if let Some(result) = outcome.and_then(|outcome| outcome.ending.output.as_ref()) {
        print(format_args!("\n{:#}", result.value()));
    }
    Ok(ExitCode::SUCCESS)
}
