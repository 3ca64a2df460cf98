//! Starting the child that scores a run. The run's announcement comes after it, so the sweep sees to it that it starts.

use std::collections::HashSet;

use quorate_flow::ancestry_of_scoring;
use quorate_plan::Scoring;
use quorate_scoring::{Observation, Scorers, ToolCall};
use quorate_wire::{Body, Key, Outcome, Parent};
use serde_json::json;

use crate::{Dispatcher, Error, History, Origin, Result};

impl History {
    /// What scorers are shown of a run that has ended.
    pub fn observe(&self) -> Observation {
        let mut run = Observation {
            input: self.admission.input.value().clone(),
            envelope: self.outcome().map(|outcome| outcome.envelope()).unwrap_or_default(),
            ..Observation::default()
        };
        for record in &self.records {
            let (Key::Verdict { step, .. }, Body::Verdict(verdict)) = record else { continue };
            let seen = json!({
                "status": verdict.ending.status().name(),
                "result": verdict.ending.output.as_ref().map(|output| output.value()),
                "errors": verdict.ending.errors,
                "usage": verdict.usage,
                "timing": {"duration_ms": verdict.at_ms.saturating_sub(verdict.reached_at_ms)},
            });
            run.steps.insert(step.id().to_owned(), seen.clone());
            run.steps.insert(step.to_string(), seen);
        }
        // Every try of a call has the same key.
        let mut keys = HashSet::new();
        for (step, _, intent) in self.intents().filter(|(.., intent)| keys.insert(&intent.key)) {
            run.tool_calls.push(ToolCall { step: step.to_string(), tool: intent.tool.clone() });
        }
        run
    }
}

impl Dispatcher {
    pub(super) async fn start_scoring(&self, outcome: &Outcome, scoring: &Scoring) -> Result<()> {
        let run = &outcome.run;
        let scorers = Scorers::read(&scoring.scorers).map_err(|(_, fault)| Error::malformed(fault))?;
        let history = self.journal.history(&run.id).await?.ok_or(Error::Retired)?;
        let deployed = self.registry.store_unnamed(&scoring.plan, run.released).await?;
        let parent = Parent {
            run: run.id.clone(),
            step: "scoring".to_owned(),
            awaited: false,
            depth: run.parent.as_ref().map_or(1, |parent| parent.depth + 1),
            omits_transcripts: run.parent.as_ref().and_then(|parent| parent.omits_transcripts),
            ..Parent::default()
        };
        let origin = Origin {
            parent: Some(parent),
            ancestry: Some(ancestry_of_scoring(run).into()),
            visitor: None,
            priority: None,
            ..Origin::caused_by(run, outcome.id())
        };
        let id = run.id.of_its_scoring(run.started_at_ms);
        let admitted = match deployed.accept(scorers.input(history.observe())) {
            Ok((input, _)) => self.admit(&deployed, id, input, origin).await?,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = admitted {
            tracing::warn!(run_id = run.id.value, code = refusal.code, "a sampled run cannot be scored");
        }
        self.erasures.extend_to_scoring(&run.id, run.started_at_ms).await
    }
}
