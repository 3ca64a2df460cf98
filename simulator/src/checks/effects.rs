//! What reached the tools and the models: judged by what they saw, not by what the journal says of it.

use std::collections::{HashMap, HashSet};

use quorate_plan::{ARGUMENTS, Action, COMPENSATION, canonical};
use quorate_wire::{Body, Decided, GateDecision, Instance, Key, Part, RunId, Slot, WaitId};
use serde_json::{Value, json};

use super::{Checks, Promise};
use crate::world::{Event, Request};

impl Checks<'_> {
    pub(super) fn writes(&self) -> impl Iterator<Item = (usize, &Request)> {
        self.log.iter().enumerate().filter_map(|(position, entry)| match &entry.event {
            Event::Sent(request) if request.tool.is_write() => Some((position, request)),
            _ => None,
        })
    }

    pub(super) fn effects(&self) {
        let mut keys = HashMap::new();
        let mut seen = HashSet::new();
        let mut made = HashSet::new();
        for (position, request) in self.writes() {
            let run = &request.site.run;
            let (step, call_id) = &request.call;
            let tool = &request.tool;
            let fail =
                |what: &str| self.fail(Promise::SafeWrites, run, format_args!("`{}` of {step} {what}", tool.name));
            if tool.is_undeclared_write(&self.run(run).0.side_effects) {
                fail("is not declared");
            }
            if *keys.entry((run, step, call_id)).or_insert(&request.key) != &request.key {
                fail("was sent with two keys");
            }
            if request.changed_something && !made.insert(&request.key) {
                fail("was carried out twice");
            }
            let subject = json!({"tool": tool.name, ARGUMENTS: without_callback(&request.arguments)});
            let is_passed = |gate| self.is_passed(run, step, format!("{call_id}-{gate}"), Some(&subject), position);
            // A replay or a compensation may send it again, but the first to send it has passed the gates.
            if seen.insert(&request.key) && step.id() != COMPENSATION && !(1..=tool.gates.len()).all(is_passed) {
                fail("was sent ahead of its gate");
            }
        }
        self.checkpoints();
    }

    /// Whether the gate had allowed it by then, or a person had approved of exactly this.
    fn is_passed(&self, run: &RunId, step: &Instance, slot: String, subject: Option<&Value>, by: usize) -> bool {
        let id = WaitId { run: run.clone(), step: step.clone(), slot: Slot::new(slot) };
        let record =
            |part| self.run(run).1.get(&id.key(part)).filter(|_| self.position_of(run, &id.key(part)) < Some(by));
        match (record(Part::Ruling), record(Part::Wait), record(Part::Response)) {
            (Some(Body::Ruling(ruling)), ..) if ruling.decision.of_gate() != Some(GateDecision::Escalate) => {
                ruling.decision.of_gate() == Some(GateDecision::Allow)
            }
            (Some(_), Some(Body::Wait(wait)), Some(Body::Response(response))) => {
                let is_approval = |event: &Event| matches!(event, Event::Answered(it, Decided::Yes) if *it == id);
                response.decision() == Decided::Yes
                    && self.log[..by].iter().any(|entry| is_approval(&entry.event))
                    && subject.is_none_or(|subject| canonical(subject) == canonical(wait.subject.value()))
            }
            _ => false,
        }
    }

    fn checkpoints(&self) {
        for (plan, history) in &self.runs {
            let run = &history.admission.run.id;
            for (key, body) in &history.records {
                if let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = (key, body)
                    && verdict.ending.status().has_result()
                    && verdict.inherited_from.is_none()
                    && let Some(Action::Checkpoint(it)) =
                        plan.steps().find(|it| it.id == step.id()).map(|it| &it.action)
                    && let Some(position) = self.position_of(run, key)
                    && !(1..=it.gates.len()).all(|gate| self.is_passed(run, step, gate.to_string(), None, position))
                {
                    self.fail(Promise::SafeWrites, run, format_args!("{step} was passed without leave"));
                }
            }
        }
    }
}

/// A job's address is added after its gates.
fn without_callback(arguments: &Value) -> Value {
    let mut arguments = arguments.clone();
    if let Some(fields) =
        arguments.as_object_mut().filter(|it| it.get("callback").is_some_and(|it| it["url"].is_string()))
    {
        fields.shift_remove("callback");
    }
    arguments
}
