//! Results that other runs may take, when a step that writes nothing is asked the very same thing again.

use quorate_agents::{Models, Stubs};
use quorate_flow::{Attempt, fingerprint};
use quorate_runtime::{MAX_EVENT_BYTES, Result};
use quorate_wire::{Data, Ending, RunId, Status, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::step::Context;

#[derive(Serialize, Deserialize)]
struct CachedResult {
    run: String,
    at_ms: u64,
    model: Option<String>,
    output: Value,
}

pub(crate) struct Cache<'a> {
    context: &'a Context<'a>,
    models: &'a Models,
}

impl<'a> Cache<'a> {
    pub fn new(context: &'a Context<'a>, models: &'a Models) -> Self {
        Self { context, models }
    }

    /// How long a result may be taken. A step that has a stub, or whose tools have, uses no cache.
    fn lasts_ms(&self) -> Option<u64> {
        let step = self.context.step;
        let lasts_ms = step.cache_ms?;
        let keys = Stubs::keys_of(step).chain(step.tools().iter().map(|tool| &*tool.name));
        self.context.find_stub(keys).is_none().then_some(lasts_ms)
    }

    pub async fn find(&self) -> Result<Option<Attempt>> {
        let runtime = self.context.runtime;
        let Some(lasts_ms) = self.lasts_ms() else { return Ok(None) };
        let Some(CachedResult { run, at_ms, model, output }) = runtime.cache.get(&self.key()).await? else {
            return Ok(None);
        };
        if at_ms.saturating_add(lasts_ms) <= runtime.now_ms() {
            return Ok(None);
        }
        let inherited_from = Some(RunId { value: run });
        Ok(Some(Attempt { inherited_from, model, ..Ending::success(Data::new(output)).into() }))
    }

    pub async fn store(&self, verdict: &Verdict) {
        let is_new = verdict.ending.status() == Status::Success && verdict.inherited_from.is_none() && !verdict.stubbed;
        // What a person supplied for one run is no result of the step's.
        let is_own = self.context.token.held_for.is_empty();
        let Some(output) = verdict.ending.output.as_ref().filter(|_| is_new && is_own && self.lasts_ms().is_some())
        else {
            return;
        };
        if output.json().len() > MAX_EVENT_BYTES {
            return;
        }
        let result = CachedResult {
            run: self.context.run().id.to_string(),
            at_ms: verdict.at_ms,
            model: verdict.model.clone(),
            output: output.value().clone(),
        };
        // The run is not held up for the cache's sake.
        if let Err(error) = self.context.runtime.cache.put(&self.key(), &self.context.run().id, result).await {
            tracing::warn!("a result is not cached: {error}");
        }
    }

    /// A draft's results never reach a release, and one step's never reach another: voters who are asked the same
    /// thing must each answer.
    fn key(&self) -> Value {
        let Context { token, step, .. } = *self.context;
        let models = step.agent().into_iter().flat_map(|agent| agent.models()).filter_map(|name| self.models.get(name));
        let served: Vec<_> = models.map(|model| model.identity()).collect();
        let key = json!([token.run.workflow_id, step.id, token.run.released, served, fingerprint(step, token)]);
        match token.run.tenant() {
            Some(tenant) => json!([tenant, key]),
            None => key,
        }
    }
}
