//! Asking an agent: the limits, breaker and budget before each call to its model, and the tools that it may call.

use std::time::Duration;

use async_trait::async_trait;
use quorate_agents::{Called, Estimate, Gate, Model, Pass, Reply, StandIn, Toolbox};
use quorate_plan::{Names, Schema, Step, Tool};
use quorate_runtime::{Callee, OutsideCall};
use quorate_wire::{Data, Error, Part, Turn, Usage};
use serde_json::Value;

use crate::breaker::Ticket;
use crate::budget::{Amount, Reservation};
use crate::job::Job;
use crate::limits::Place;

impl Job<'_> {
    /// `step` is this job's own, or that of a guard.
    pub async fn ask(&self, step: &Step, names: &dyn Names) -> Reply {
        let (models, agent) = (&self.worker.options.models, step.agent().expect("only agents are asked"));
        if let Some(stub) = self.stub_for(step) {
            let _place = match models.get(&agent.model) {
                Some(model) => Box::pin(self.wait(self.within_limits(model))).await,
                None => None,
            };
            self.spend_an_invocation().await;
            return stub.answer(step, self.token.attempt, names).await.into();
        }
        if let Some(function) = agent.function.as_ref().filter(|_| self.stand_in.is_none()) {
            self.spend_an_invocation().await;
            return Box::pin(self.worker.options.tools.ask_function(function, agent, names)).await.into();
        }
        let (memory, recollection) = match Box::pin(self.recall(agent, names)).await {
            Ok(recalled) => recalled,
            Err(error) => return Err(error).into(),
        };
        let reply = Box::pin(models.ask(agent, names, &recollection, self, self)).await;
        if let (Some(memory), Ok(output)) = (memory, &reply.output) {
            Box::pin(self.or_interrupt(self.remember(memory, output))).await;
        }
        reply
    }

    async fn within_limits(&self, model: &Model) -> Option<Place> {
        let (limits, name) = (&self.worker.limits, format!("model:{}", model.name));
        let place = match model.settings.max_concurrency {
            Some(places) => Some(limits.join_line(&name, places.get()).place().await),
            None => None,
        };
        if let Some(rate) = model.settings.requests_per_minute {
            limits.take_turn(&name, Duration::from_secs(60) / rate.get()).await;
        }
        place
    }
}

struct Entered<'a> {
    job: &'a Job<'a>,
    model: &'a Model,
    ticket: Option<Ticket>,
    place: Option<Place>,
    reservation: Reservation,
    at_ms: u64,
}

#[async_trait]
impl Gate for Job<'_> {
    fn stand_in(&self) -> Option<&dyn StandIn> {
        self.stand_in.as_deref()
    }

    fn needs_cap(&self) -> bool {
        self.token.run.budgets.iter().any(|budget| budget.tokens.is_some() || budget.cost.is_some())
    }

    async fn enter<'a>(&'a self, model: &'a Model, has_fallback: bool, most: Estimate) -> Option<Box<dyn Pass + 'a>> {
        let entering = async {
            let ticket = match self.worker.options.holds_outages {
                true => Some(self.worker.breakers.ticket(&model.name, &self.token.run.id, !has_fallback).await?),
                false => None,
            };
            Some((ticket, self.within_limits(model).await))
        };
        let (ticket, place) = self.wait(entering).await?;
        let reservation = self.reserve_call(model, most).await;
        Some(Box::new(Entered { job: self, model, ticket, place, reservation, at_ms: self.worker.runtime.now_ms() }))
    }
}

#[async_trait]
impl Pass for Entered<'_> {
    async fn leave(self: Box<Self>, called: Called) -> bool {
        drop(self.place);
        let (Estimate { input, output }, Job { worker, token, instance, .. }) =
            (called.tokens.unwrap_or_default(), self.job);
        let usage =
            Usage { input_tokens: input, output_tokens: output, model_calls: 1, cost: self.model.cost(input, output) };
        worker.runtime.observe(|observer| {
            observer.called(OutsideCall {
                run: &token.run,
                step: instance,
                attempt: token.attempt,
                callee: Callee::Model { name: &self.model.settings.model, embeds: called.is_embedding, usage },
                started_at_ms: self.at_ms,
                error_code: called.error_code.as_deref(),
            })
        });
        let is_held = match self.ticket {
            Some(ticket) => ticket.report(&self.job.token.run.id, called.health, called.retry_after_ms).await,
            None => false,
        };
        // An outage spends no attempts, so it must not spend the budget either.
        let spent = called
            .tokens
            .map(|tokens| Amount { invocations: u64::from(!is_held), ..Amount::of_call(self.model, tokens) });
        self.job.or_interrupt(self.reservation.settle(spent)).await;
        is_held
    }
}

#[async_trait]
impl Toolbox for Job<'_> {
    async fn describe(&self, tool: &Tool) -> Result<(String, Schema), Error> {
        match self.stand_in.is_some() || self.stub([&*tool.name]).is_some() {
            true => Ok(quorate_agents::Tools::as_declared(tool)),
            false => self.worker.options.tools.describe(tool).await,
        }
    }

    async fn recorded_turn(&self, number: u32) -> Option<Value> {
        let turn: Turn =
            self.or_interrupt(self.worker.runtime.read(&self.token.run.id, &self.key(Part::Turn, number))).await?;
        self.count(turn.usage, turn.attempt);
        Some(turn.reply.value().clone())
    }

    async fn record_turn(&self, number: u32, reply: Value, usage: Usage) -> Value {
        let (key, turn) =
            (self.key(Part::Turn, number), Turn { reply: Data::new(reply), usage, attempt: self.token.attempt });
        self.count(usage, self.token.attempt);
        self.or_interrupt(self.worker.runtime.commit(&self.token.run, &key, turn)).await.record.reply.value().clone()
    }

    async fn call(&self, tool: &std::sync::Arc<Tool>, hop: u32, arguments: Value) -> Reply {
        match Data::within_limits(arguments) {
            Ok(arguments) => self.or_interrupt(Box::pin(self.call_tool(tool, &hop.to_string(), arguments))).await,
            Err(excess) => Err(Error::fatal("ARGUMENTS_INVALID", format!("their value {excess}"))).into(),
        }
    }
}
