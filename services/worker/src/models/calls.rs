//! Asking an agent, and what stands before each call to its model: the budget, the breaker, the limits and a claim.

use std::time::Duration;

use async_trait::async_trait;
use quorate_agents::{Called, Estimate, Model, ModelAccess, Models, Reply, StandIn, Stubs, Toolbox, Tools};
use quorate_flow::budget::Amount;
use quorate_plan::{Names, Step};
use quorate_runtime::{Callee, OutsideCall};
use quorate_wire::{Code, Error, Usage};

use super::AgentMemory;
use super::breaker::{Breakers, Ticket};
use crate::budgets::{Budgets, Reserved};
use crate::limits::{Limits, Permit};
use crate::step::{Claims, Context, Stop};

#[derive(Clone, Copy)]
pub(crate) struct ModelCalls<'a> {
    pub context: &'a Context<'a>,
    pub claims: &'a Claims<'a>,
    pub models: &'a Models,
    /// For roles that are functions.
    pub functions: &'a Tools,
    /// `None` if outages are not to be waited out.
    pub breakers: Option<&'a Breakers>,
    pub limits: &'a Limits,
    pub budgets: Budgets<'a>,
}

struct CallUnderWay<'a> {
    context: &'a Context<'a>,
    model: &'a Model,
    ticket: Option<Ticket>,
    permit: Option<Permit>,
    reserved: Reserved,
    started_at_ms: u64,
}

fn amount_of(model: &Model, Estimate { input, output }: Estimate) -> Amount {
    Amount { tokens: input + output, cost: model.cost(input, output).unwrap_or_default(), invocations: 1 }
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
        if let Some(function) = agent.function.as_ref().filter(|_| context.stand_in.is_none()) {
            self.budgets.spend_an_invocation().await?;
            return Ok(Box::pin(self.functions.ask_function(function, agent, names)).await.into());
        }
        let memories = match agent.memory {
            Some(_) => Box::pin(AgentMemory::new(context).recall(self)).await?,
            None => Default::default(),
        };
        Box::pin(self.models.ask(agent, names, &memories, self, tools)).await
    }

    /// Whether the step's first act is a call to a model, with nothing to wait for or to look up before it.
    pub fn will_call_at_once(&self) -> bool {
        let Context { step, token, .. } = *self.context;
        let Some(agent) = step.agent() else { return false };
        let Some(model) = self.models.get(&agent.model) else { return false };
        let has_other_answer = agent.function.is_some()
            || step.cache_ms.is_some()
            || self.context.find_stub(Stubs::keys_of(step)).is_some();
        let has_more_to_read = agent.memory.is_some() || !agent.tools.is_empty();
        let may_wait = !token.run.budgets.is_empty()
            || model.settings.max_concurrency.is_some()
            || model.settings.requests_per_minute.is_some()
            || self.breakers.is_some_and(|breakers| breakers.is_open(&model.name));
        !has_other_answer && !has_more_to_read && !may_wait
    }

    async fn within_limits(&self, model: &Model) -> Option<Permit> {
        let name = format!("model:{}", model.name);
        let permit = match model.settings.max_concurrency {
            Some(permits) => Some(self.limits.join_line(&name, permits.get()).permit().await),
            None => None,
        };
        if let Some(rate) = model.settings.requests_per_minute {
            self.limits.take_turn(&name, Duration::from_secs(60) / rate.get()).await;
        }
        permit
    }
}

#[async_trait]
impl ModelAccess<Stop> for ModelCalls<'_> {
    fn stand_in(&self) -> Option<&dyn StandIn> {
        self.context.stand_in.as_deref()
    }

    fn needs_cap(&self) -> bool {
        self.context.run().budgets.iter().any(|budget| budget.tokens.is_some() || budget.cost.is_some())
    }

    async fn permit<'a>(
        &'a self,
        model: &'a Model,
        has_fallback: bool,
        most: Estimate,
    ) -> Result<Option<Box<dyn quorate_agents::CallPermit<Stop> + 'a>>, Stop> {
        let context = self.context;
        if model.prices().is_none() && context.run().budgets.iter().any(|budget| budget.cost.is_some()) {
            let message =
                format!("under a budget of cost, [models.{}] needs `input_price` and `output_price`", model.name);
            return Err(Stop::failed(Error::fatal(Code::ModelNotConfigured, message)));
        }
        // The budget comes first, so that a run which waits for its own holds nothing that other runs need.
        let reserved = self.budgets.reserve(amount_of(model, most)).await?;
        let queueing = async {
            let ticket = match self.breakers {
                Some(breakers) => Some(breakers.ticket(&model.name, &context.run().id, !has_fallback).await?),
                None => None,
            };
            Some((ticket, self.within_limits(model).await))
        };
        let Some((ticket, permit)) = context.wait(queueing).await? else {
            reserved.settle().await?;
            return Ok(None);
        };
        self.claims.announce_call().await?;
        reserved.owe(amount_of(model, most));
        let started_at_ms = context.runtime.now_ms();
        Ok(Some(Box::new(CallUnderWay { context, model, ticket, permit, reserved, started_at_ms })))
    }
}

#[async_trait]
impl quorate_agents::CallPermit<Stop> for CallUnderWay<'_> {
    async fn report(self: Box<Self>, called: Called) -> Result<bool, Stop> {
        let Self { context, model, ticket, permit, reserved, started_at_ms } = *self;
        drop(permit);
        let usage = match called.tokens {
            Some(Estimate { input, output }) => Usage {
                input_tokens: input,
                output_tokens: output,
                model_calls: 1,
                cost: model.cost(input, output),
                calls_with_unknown_tokens: None,
            },
            None => Usage { cost: model.cost(0, 0), ..Usage::UNKNOWN_CALL },
        };
        context.progress().is_calling_model = false;
        if called.was_sent {
            context.progress().usage += usage;
        }
        context.runtime.journal.observe(|observer| {
            observer.called(OutsideCall {
                run: context.run(),
                step: &context.instance,
                attempt: context.token.attempt,
                callee: Callee::Model { name: &model.settings.model, embeds: called.is_embedding, usage },
                started_at_ms,
                error_code: called.error_code.as_deref(),
            })
        });
        let was_outage = match ticket {
            Some(ticket) => ticket.report(&context.run().id, called.health, called.retry_after_ms).await,
            None => false,
        };
        if let Some(tokens) = called.tokens {
            // An outage spends no attempts, so it must not spend the budget either.
            reserved.owe(Amount { invocations: u64::from(!was_outage), ..amount_of(model, tokens) });
        }
        reserved.settle().await?;
        Ok(was_outage)
    }
}
