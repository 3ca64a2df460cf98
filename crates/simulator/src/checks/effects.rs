//! What reached the tools and the models: judged by what they saw, not by what the journal says of it.

use std::collections::{HashMap, HashSet};

use quorate_plan::{ARGUMENTS, Action, COMPENSATION, With, canonical};
use quorate_wire::{Body, Code, Decided, Instance, Key, Part, RunId, Slot, WaitId};
use serde_json::{Value, json};

use super::{Checks, Promise};
use crate::world::{Event, Request};

impl Checks<'_> {
    fn writes(&self) -> impl Iterator<Item = (usize, &Request)> {
        self.log.iter().enumerate().filter_map(|(place, entry)| match &entry.event {
            Event::Sent(request) if request.tool.is_write() => Some((place, request)),
            _ => None,
        })
    }

    pub(super) fn effects(&self) {
        let (mut keys, mut seen, mut made) = (HashMap::new(), HashSet::new(), HashSet::new());
        for (place, request) in self.writes() {
            let (run, (step, hop), tool) = (&request.site.run, &request.call, &request.tool);
            let fail =
                |what: &str| self.fail(Promise::SafeWrites, run, format_args!("`{}` of {step} {what}", tool.name));
            if tool.is_undeclared_write(&self.run(run).0.side_effects) {
                fail("is not declared");
            }
            if *keys.entry((run, step, hop)).or_insert(&request.key) != &request.key {
                fail("was sent with two keys");
            }
            if request.changed_something && !made.insert(&request.key) {
                fail("was carried out twice");
            }
            let subject = json!({"tool": tool.name, ARGUMENTS: without_callback(&request.arguments)});
            let is_passed = |gate| self.is_passed(run, step, format!("{hop}-{gate}"), Some(&subject), place);
            // A replay or a compensation may send it again, but the first to send it has passed the gates.
            if seen.insert(&request.key) && step.id() != COMPENSATION && !(1..=tool.gates.len()).all(is_passed) {
                fail("was sent ahead of its gate");
            }
            if request.changed_something && self.is_left_standing(place, request) {
                fail("stands although its run failed, or was undone although it did not");
            }
        }
        self.checkpoints();
        self.locks();
        self.budgets();
    }

    /// Whether the gate had allowed it by then, or a person had approved of exactly this.
    fn is_passed(&self, run: &RunId, step: &Instance, slot: String, subject: Option<&Value>, by: usize) -> bool {
        let id = WaitId { run: run.clone(), step: step.clone(), slot: Slot::new(slot) };
        let record = |part| self.run(run).1.get(&id.key(part)).filter(|_| self.place_of(run, &id.key(part)) < Some(by));
        match (record(Part::Ruling), record(Part::Wait), record(Part::Response)) {
            (Some(Body::Ruling(ruling)), ..) if ruling.decision.decision != "escalate" => {
                ruling.decision.decision == "allow"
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
                    && let Some(place) = self.place_of(run, key)
                    && !(1..=it.gates.len()).all(|gate| self.is_passed(run, step, gate.to_string(), None, place))
                {
                    self.fail(Promise::SafeWrites, run, format_args!("{step} was passed without leave"));
                }
            }
        }
    }

    fn is_left_standing(&self, place: usize, write: &Request) -> bool {
        let (run, (step, hop)) = (&write.site.run, &write.call);
        let Some(ending) = self.run(run).1.outcome().map(|outcome| &outcome.ending) else { return false };
        if step.id() == COMPENSATION {
            return ending.status().has_result();
        }
        let is_excused = ending.status().has_result()
            || write.tool.compensation.is_none()
            || ending.errors.iter().any(|error| error.is(Code::CompensationFailed));
        let undoes = |(at, it): (usize, &Request)| {
            let is_done = !it.tool.is_write() || it.changed_something;
            at > place && it.site.run == *run && it.call.1 == format!("{step}-{hop}") && is_done
        };
        !is_excused && !self.writes().any(undoes)
    }

    fn locks(&self) {
        let mut holders = HashMap::<String, &Request>::new();
        for (place, request) in self.writes() {
            let Some(lock) = &request.tool.lock else { continue };
            let Ok(name) = lock.evaluate(&With(ARGUMENTS, &request.arguments, &Value::Null)) else {
                self.fail(Promise::Limits, &request.site.run, "a write was sent although its lock has no name");
                continue;
            };
            if holders
                .insert(canonical(&name), request)
                .is_some_and(|it| it.key != request.key && it.ends_at_ms > self.log[place].at_ms)
            {
                self.fail(Promise::Limits, &request.site.run, "two writes held one lock at once");
            }
        }
    }

    fn budgets(&self) {
        let (mut spent, mut raises) = (HashMap::<&RunId, (u64, u64)>::new(), HashSet::new());
        for entry in self.log {
            let (site, tokens) = match &entry.event {
                Event::Asked { site, tokens } => (site, *tokens),
                Event::Sent(request) if request.site.step.id() != COMPENSATION => (&request.site, 0),
                Event::Answered(id, Decided::Yes) => {
                    raises.insert(id.slot.to_string());
                    continue;
                }
                _ => continue,
            };
            for budget in &self.run(&site.run).1.admission.run.budgets {
                let grants =
                    (0..).take_while(|it| raises.contains(&format!("budget-{}-{it}", budget.owner))).count() as u64 + 1;
                let spent = spent.entry(&budget.owner).or_default();
                *spent = (spent.0 + 1, spent.1 + tokens);
                let is_over =
                    |amount: u64, limit: Option<u64>| limit.is_some_and(|it| amount > it.saturating_mul(grants));
                if is_over(spent.0, budget.invocations) || is_over(spent.1, budget.tokens) {
                    self.fail(Promise::Limits, &site.run, "it spent more than its budget");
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
