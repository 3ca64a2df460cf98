//! What users see: a run or a dead letter for each trigger, and events that are all there and never contradict.

use std::collections::{HashMap, HashSet};

use quorate_plan::canonical;
use quorate_wire::{Body, DeadLetter, Decided, Key, LetterKind, Part, RunId, WaitId};
use serde_json::Value;

use super::{Checks, Promise, stored};
use crate::world::Event;

impl Checks<'_> {
    pub(super) fn triggers(&self) {
        let root = self.world.simulation.root();
        let mut refused = HashSet::new();
        let mut started = HashMap::<&str, Vec<&RunId>>::new();
        let is_letter = |subject: &str| subject.starts_with(&self.archive.bus.subjects.dead_letter(""));
        for (_, message) in stored(self.log).filter(|(_, message)| is_letter(&message.subject)) {
            let letter = DeadLetter::read(message).expect("the services wrote it");
            match letter.kind {
                LetterKind::Trigger => drop(refused.insert(letter.correlation_id)),
                LetterKind::Unreadable => {
                    let message = format!("a service could not handle a message: {}", letter.errors[0].message);
                    self.fail(Promise::Progress, &RunId { value: letter.id }, message);
                }
                _ => {}
            }
        }
        let runs = self.runs.iter().map(|(_, history)| &history.admission.run);
        for run in runs.filter(|run| run.parent.is_none() && run.replay_of.is_none()) {
            started.entry(&run.correlation_id).or_default().push(&run.id);
        }
        for entry in self.log {
            let Event::Triggered { correlation_id, input } = &entry.event else { continue };
            let runs = started.remove(&**correlation_id).unwrap_or_default();
            let is_refused = refused.contains(correlation_id);
            let is_kept = match quorate_flow::check_input(root, input) {
                Err(_) => runs.is_empty() && is_refused,
                Ok(keyed) if root.conversation().is_some() => {
                    let unkeyed = || RunId::derive("event", &root.workflow.id, &format!("1 s {correlation_id}"));
                    self.is_taken_once(&keyed.unwrap_or_else(unkeyed), is_refused)
                }
                Ok(None) => runs.len() == 1 && !is_refused,
                // Its key's run may be another trigger's. It is refused if that had other input.
                Ok(Some(id)) => {
                    let first =
                        self.by_id.get(&id).map(|position| canonical(self.runs[*position].1.admission.input.value()));
                    runs.iter().all(|run| **run == id) && first.is_some_and(|it| (it != canonical(input)) == is_refused)
                }
            };
            if !is_kept {
                let message = format!("{correlation_id} made {} runs, and a dead letter: {is_refused}", runs.len());
                self.fail(Promise::OneOutcome, runs.first().copied().unwrap_or(&RunId::default()), message);
            }
        }
    }

    /// A message is a turn or an answer. One that does not fit its question is refused, and may be taken when sent again.
    fn is_taken_once(&self, message: &RunId, is_refused: bool) -> bool {
        let run = self.by_id.get(message).map(|position| &self.runs[*position].1);
        match self.answers_by(message) {
            0 => run.is_some() || is_refused,
            1 => run.is_none_or(|run| self.turn_began(run).is_none()),
            _ => false,
        }
    }

    pub(super) fn events(&self) {
        let subjects = &self.archive.bus.subjects;
        let mut sent = HashMap::new();
        let mut outcomes = HashMap::new();
        let is_event = |rest: &str| {
            ["outcome.", "approval.", "question.", "effect.", "event.", "dlq."].iter().any(|it| rest.starts_with(it))
        };
        for (_, message) in stored(self.log).filter(|(_, it)| subjects.strip(&it.subject).is_some_and(is_event)) {
            let event: Value = serde_json::from_slice(&message.body).expect("the services wrote it");
            let id = event["id"].as_str().unwrap_or_default().to_owned();
            let data = &event["data"];
            let run = RunId { value: data["run_id"].as_str().unwrap_or_default().to_owned() };
            if data["source"]["type"] == "workflow" && outcomes.entry(run.clone()).or_insert(data.clone()) != data {
                self.fail(Promise::OneOutcome, &run, "it has two outcomes");
            }
            // Two deliveries of a refused trigger make their letters at different times.
            if sent.entry(id).or_insert(data.clone()) != data && data["kind"] != "trigger" {
                self.fail(Promise::Delivery, &run, format_args!("two events on {} share an id", message.subject));
            }
        }
        for (_, history) in self.runs.iter().filter(|(_, history)| history.get(&Key::Announcement).is_some()) {
            let run = &history.admission.run;
            let expect = |what: &dyn std::fmt::Display, id: String| {
                if !sent.contains_key(&id) {
                    self.fail(Promise::Delivery, &run.id, format_args!("the event of {what} was never sent"));
                }
            };
            for (key, body) in &history.records {
                match (key, body) {
                    (_, Body::Verdict(it)) if it.agent.is_some() && it.retry_at_ms.is_none() => {
                        expect(key, run.id.event_id(format_args!("outcome:{key}")))
                    }
                    (_, Body::Outcome(outcome)) => {
                        expect(key, outcome.id());
                        (0..outcome.emissions.len())
                            .for_each(|it| expect(&"an emission", run.id.event_id(format!("emission:{it}"))));
                        let has_letter =
                            sent.values().any(|data| data["id"] == run.id.value && data["kind"].is_string());
                        if DeadLetter::of_run(outcome).is_some() != has_letter {
                            self.fail(Promise::Delivery, &run.id, "its dead letter is missing, or is one too many");
                        }
                    }
                    (Key::Part(Part::Wait, step, slot), Body::Wait(wait)) => {
                        let id = WaitId { run: run.id.clone(), step: step.clone(), slot: slot.clone() };
                        let Some((_, word)) = wait.kind().event_words() else { continue };
                        if let Some(Body::Response(response)) = history.get(&id.key(Part::Response))
                            && response.decision() != Decided::Withdrawn
                        {
                            expect(&id.key(Part::Response), run.id.event_id(format_args!("{id}:{word}")))
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_flow::{Next, after_verdict, judge, start, step_at, verdict_key};
    use quorate_formats::{Source, Strictness, read_contract};
    use quorate_runtime::Origin;
    use quorate_wire::{Data, Ending, RunId, Slot, Status, Wait, WaitId};
    use serde_json::json;

    use crate::Simulation;

    #[test]
    fn a_verdict_that_overtakes_its_steps_wait_is_told_of_by_the_end_of_the_run() {
        let contract = json!({
            "workflow_id": "w",
            "tool_dependencies": {"ask": {"ask": {}}},
            "agent_roles": {"a": {"tools": ["ask"]}},
            "execution_pattern": {"primary": "sequential", "steps": [{"agent_role": "a"}]}});
        let reading = read_contract(&Source::new("w.json", contract.to_string()), Strictness::Draft);
        let plan = reading.plan.unwrap_or_else(|| panic!("{:?}", reading.faults));
        Simulation::of(vec![plan.clone()]).in_world(0, async |world| {
            let runtime = &world.truth;
            runtime.registry.deploy_together(std::slice::from_ref(&plan)).await.unwrap().unwrap();
            let deployed = runtime.registry.resolve("w", None).await.unwrap().unwrap();
            let id = RunId::derive("test", "w", "1");
            let input = Data::new(json!({}));
            runtime.dispatcher.admit(&deployed, id.clone(), input.clone(), Origin::default()).await.unwrap().unwrap();
            let admission = runtime.journal.admission(&id).await.unwrap().unwrap();
            let Next::Step(token) = start(&plan, &admission).unwrap() else { panic!("it begins with its step") };
            let wait_id = WaitId { run: id, step: step_at(&plan, &token).unwrap().1, slot: Slot::new(1) };
            let wait = Wait { token: token.clone(), subject: input.clone(), ..Wait::default() };
            runtime.waits.open(&wait_id, wait, None).await.unwrap();

            let ending = Ending { output: Some(input), ..Ending::of(Status::Success, []) };
            let verdict = judge(&plan, &token, ending.into(), world.now_ms()).unwrap();
            runtime.journal.commit(&token.run, &verdict_key(&plan, &token).unwrap(), verdict.clone()).await.unwrap();
            runtime.dispatcher.perform(&plan, after_verdict(&plan, token, &verdict).unwrap()).await.unwrap();

            let events = runtime.bus.broker.scan(&runtime.bus.subjects.of("outcome.*")).await.unwrap();
            let source =
                |body: &[u8]| serde_json::from_slice::<serde_json::Value>(body).unwrap()["data"]["source"].take();
            let sources: Vec<_> = events.iter().map(|event| source(&event.message.body)["type"].take()).collect();
            assert_eq!(sources, ["workflow", "agent"]);
        });
    }
}
