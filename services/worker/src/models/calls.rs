//! Asking an agent: a stub, a function or its model.

use std::time::Duration;

use quorate_agents::{BatchProvider, Model, Models, Reply, Stubs, ToolReply, Toolbox, Tools};
use quorate_flow::lanes::lane;
use quorate_flow::transcript::Purpose;
use quorate_flow::with_allowed_tools;
use quorate_plan::{Agent, HANDOFF, Names, PromptSearch, Step};
use quorate_runtime::ModelLimits;
use quorate_wire::Embedding;
use serde_json::{Value, json};

use super::AgentMemory;
use super::access::Access;
use super::breaker::Breakers;
use crate::batches::BatchedCalls;
use crate::budgets::Budgets;
use crate::conversation::{Turns, briefing};
use crate::limits::{Limits, Permit};
use crate::step::{Claims, Context, Stop};

/// Within what embedding models take.
const EMBEDDED_BYTES: usize = 4 << 10;
/// The id of the call that searches for a prompt. The model's own calls count from 1.
const PROMPT_SEARCH: u32 = 0;

fn search_arguments(agent: &Agent, search: &PromptSearch, names: &dyn Names) -> Result<Value, Stop> {
    let query = match &search.query {
        Some(query) => quorate_flow::evaluate(query, names),
        None => quorate_agents::prompt(agent, names).map(Value::from),
    };
    Ok(json!({"query": query.map_err(Stop::failed)?}))
}

#[derive(Clone, Copy)]
pub(crate) struct ModelCalls<'a> {
    pub context: &'a Context<'a>,
    pub claims: &'a Claims<'a>,
    pub models: &'a Models,
    pub batch_provider: &'a dyn BatchProvider,
    /// For roles that are functions.
    pub functions: &'a Tools,
    /// `None` if outages are not to be waited out.
    pub breakers: Option<&'a Breakers>,
    pub limits: &'a Limits,
    pub budgets: Budgets<'a>,
}

impl ModelCalls<'_> {
    /// `step` is the attempt's own, or that of a guard.
    pub async fn ask(&self, step: &Step, names: &dyn Names, tools: Option<&dyn Toolbox<Stop>>) -> Result<Reply, Stop> {
        let context = self.context;
        let agent = step.agent().expect("only agents are asked");
        if let Some(stub) = context.stub(Stubs::keys_of(step)) {
            self.budgets.spend_an_invocation().await?;
            let _permit = match self.models.get(&agent.model) {
                Some(model) => Box::pin(context.wait(self.within_limits(model))).await?,
                None => None,
            };
            return Ok(stub.answer(step, context.token.attempt, names).await.into());
        }
        let is_own = std::ptr::eq(step, context.step);
        let purpose = if is_own { Purpose::Agent } else { Purpose::Guard };
        let Context { runtime, token, ref instance, .. } = *context;
        let writer = || runtime.texts.writer(&token.run.id, instance, token.attempt, self.claims.number());
        if let Some(function) = agent.function.as_ref().filter(|_| context.stand_in.is_none()) {
            let writer = (is_own && agent.streams).then(writer);
            return Box::pin(self.ask_function(function, agent, names, purpose, writer)).await;
        }
        let narrowed = match with_allowed_tools(agent, names, context.run()) {
            Ok(narrowed) => narrowed,
            Err(error) => return Ok(Err(error).into()),
        };
        let agent = narrowed.as_deref().unwrap_or(agent);
        let is_batched = is_own && self.is_batched(agent);
        let batches = if is_batched { Some(Box::pin(BatchedCalls::resume(*self)).await?) } else { None };
        let mut memories = match agent.memory {
            Some(_) => Box::pin(AgentMemory::new(context).recall(self)).await?,
            None => Default::default(),
        };
        if agent.sees_history {
            memories.history = Box::pin(Turns { context }.shown_to(agent, self.models)).await?;
        }
        if step.binds.contains(HANDOFF) {
            memories.handoff_note = briefing(context.token);
        }
        if let (Some(search), Some(tools)) = (&agent.knowledge, tools) {
            match Box::pin(tools.call(&search.tool, PROMPT_SEARCH, search_arguments(agent, search, names)?)).await? {
                ToolReply::Done(passages) => memories.passages = passages.as_array().cloned(),
                failed => return Ok(failed.into()),
            }
        }
        let access =
            Access { calls: self, batches, purpose, writer: (is_own && agent.streams && !is_batched).then(writer) };
        Box::pin(self.models.ask(agent, names, &memories, &access, tools)).await
    }

    pub async fn embed(&self, purpose: Purpose, model: &str, text: &str) -> Result<Embedding, Stop> {
        let access = Access { calls: self, purpose, writer: None, batches: None };
        self.models
            .embed(model, &text[..text.floor_char_boundary(EMBEDDED_BYTES)], &access)
            .await?
            .map_err(Stop::failed)
    }

    fn is_batched(&self, agent: &Agent) -> bool {
        let is_in_a_hurry = agent.latency_budget_ms.is_some();
        agent.is_batched || (self.context.run().is_batched() && agent.may_be_batched() && !is_in_a_hurry)
    }

    /// Whether the step's first act is a call to a model, with nothing to wait for or to look up before it.
    pub fn will_call_at_once(&self) -> bool {
        let Context { step, token, .. } = *self.context;
        let Some(agent) = step.agent() else { return false };
        let Some(model) = self.models.get(&agent.model) else { return false };
        let has_other_answer = agent.function.is_some()
            || step.cache_ms.is_some()
            || self.context.find_stub(Stubs::keys_of(step)).is_some();
        let has_more_to_read =
            agent.memory.is_some() || agent.sees_history || agent.knowledge.is_some() || !agent.tools.is_empty();
        let may_wait = self.is_batched(agent)
            || !token.run.budgets.is_empty()
            || self.limits_of(model) != ModelLimits::default()
            || self.breakers.is_some_and(|breakers| breakers.is_open(&model.name));
        !has_other_answer && !has_more_to_read && !may_wait
    }

    fn limits_of(&self, model: &Model) -> ModelLimits {
        match &self.context.runtime.options.get().model_limits {
            Some(of_fleet) => of_fleet.get(&model.name).copied().unwrap_or_default(),
            None => ModelLimits {
                max_concurrency: model.settings.max_concurrency,
                requests_per_minute: model.settings.requests_per_minute,
            },
        }
    }

    pub(super) async fn within_limits(&self, model: &Model) -> Option<Permit> {
        let limits = self.limits_of(model);
        if limits == ModelLimits::default() {
            return None;
        }
        let name = format!("model:{}", model.name);
        // Only the first of each lane joins the model's line, so the lanes take turns there too.
        let own_line = self.limits.join_line(&format!("lane:{}", lane(&name, self.context.run())), 1);
        let _first = own_line.head().await;
        let permit = match limits.max_concurrency {
            Some(permits) => Some(self.limits.join_line(&name, permits.get()).permit().await),
            None => None,
        };
        if let Some(rate) = limits.requests_per_minute {
            self.limits.take_turn(&name, Duration::from_secs(60) / rate.get()).await;
        }
        permit
    }
}
