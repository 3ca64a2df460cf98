//! Results that other runs may take, when a step that writes nothing is asked the very same thing again.

use quorate_flow::{Attempt, fingerprint};
use quorate_runtime::{MAX_EVENT_BYTES, Result, stamp, unstamp};
use quorate_wire::{Data, Ending, Message, RunId, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::job::Job;

#[derive(Serialize, Deserialize)]
struct Entry {
    run: String,
    at_ms: u64,
    model: Option<String>,
    output: Value,
}

impl Job<'_> {
    pub async fn execute_or_reuse(&self) -> Result<Attempt> {
        let tools = self.step.tools().iter().map(|tool| &*tool.name);
        let Some(lasts_ms) = self
            .step
            .cache_ms
            .filter(|_| self.find_stub(quorate_agents::Stubs::keys_of(self.step).chain(tools)).is_none())
        else {
            return Box::pin(self.execute()).await;
        };
        let (runtime, subject) = (&self.worker.runtime, self.cache_subject());
        let entry = runtime.bus.broker.last(&subject).await?.and_then(|it| unstamp::<Entry>(&it.message.body).ok());
        if let Some(Entry { run, model, output, .. }) =
            entry.filter(|it| runtime.now_ms() < it.at_ms.saturating_add(lasts_ms))
        {
            return Ok(Attempt {
                inherited_from: Some(RunId { value: run }),
                model,
                ..Ending::success(Data::new(output)).into()
            });
        }
        let attempt = Box::pin(self.execute()).await?;
        let output = attempt.ending.output.as_ref().filter(|_| attempt.ending.status() == Status::Success);
        if let Some(output) = output.filter(|output| output.json().len() <= MAX_EVENT_BYTES) {
            let (run, output) = (self.token.run.id.to_string(), output.value().clone());
            let entry = Entry { run, at_ms: runtime.now_ms(), model: attempt.model.clone(), output };
            // A result that has been paid for is not given up for the cache's sake.
            if let Err(error) = runtime.bus.broker.append(&Message::bare(subject, stamp(entry))).await {
                tracing::warn!("a result is not cached: {error}");
            }
        }
        Ok(attempt)
    }

    /// A draft's results never reach a release, and one step's never reach another: voters who are asked the same
    /// thing must each answer.
    fn cache_subject(&self) -> String {
        let models = self.step.agent().into_iter().flat_map(|agent| agent.models());
        let models = models.filter_map(|name| self.worker.options.models.get(name));
        let served: Vec<_> = models.map(|model| (&model.settings.model, &model.settings.base_url)).collect();
        let key = json!([
            self.token.run.workflow_id,
            self.step.id,
            self.token.run.released,
            served,
            fingerprint(self.step, self.token)
        ]);
        self.worker.runtime.bus.subjects.of(format_args!("cache.{}", quorate_plan::digest(key.to_string())))
    }
}
