//! Executing a claimed step, and the gate before its model calls.

use std::time::Duration;

use async_trait::async_trait;
use quorate_agents::{Gate, Health, Model, Pass, Reply, transform};
use quorate_flow::{Attempt, Scope, ready_event_id};
use quorate_plan::Action;
use quorate_runtime::{MAX_EVENT_BYTES, Result};
use quorate_wire::{Data, Ending, Error};

use crate::breaker::Ticket;
use crate::limits::Place;
use crate::step::Job;

impl Job<'_> {
    pub async fn execute(&self) -> Result<Attempt> {
        let (options, token, scope) = (&self.worker.options, self.token, Scope(self.token));
        let round = token.frames.iter().rfind(|frame| frame.is_loop).map_or(0, |frame| frame.index);
        let stub = options.stubs.find(self.step, round).filter(|_| !token.run.released);
        let reply: Reply = match (stub, &self.step.action) {
            (Some(stub), _) => {
                let model = self.step.agent().and_then(|agent| options.models.get(&agent.model));
                let _place = if let Some(model) = model { self.wait(self.within_limits(model)).await } else { None };
                stub.answer(self.step, token.attempt, &scope).await.into()
            }
            (None, Action::Agent(agent)) => options.models.ask(agent, &scope, self).await,
            (None, Action::Transform(kind)) => transform(kind, &scope).into(),
            (None, Action::Call(_)) => unreachable!("a call is not claimed"),
        };
        let too_large = |excess| Error::fatal("VALUE_TOO_LARGE", format!("the output {excess}"));
        let mut output = reply.output.and_then(|value| Data::within_limits(value).map_err(too_large));
        if let (Some(subject), Ok(data), None) = (self.step.published_subject(), &output, stub) {
            if data.json().len() > MAX_EVENT_BYTES {
                output = Err(too_large("is larger than the 512 KiB that an event can carry"));
            } else {
                // The id is the same on every delivery, so a subscriber can tell a repeat.
                let id = token.run.id.event_id(format_args!("published:{}", self.instance));
                self.worker
                    .runtime
                    .publish(&token.run, subject, &id, &ready_event_id(token, &self.instance), data)
                    .await?;
            }
        }
        Ok(Attempt {
            retry_after_ms: reply.retry_after_ms,
            usage: reply.usage,
            model: reply.model,
            stubbed: stub.is_some(),
            ..output.map_or_else(Attempt::failed, |output| Ending::success(output).into())
        })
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
    ticket: Option<Ticket>,
    place: Option<Place>,
}

#[async_trait]
impl Gate for Job<'_> {
    async fn enter<'a>(&'a self, model: &'a Model, has_fallback: bool) -> Option<Box<dyn Pass + 'a>> {
        let entering = async {
            let ticket = match self.worker.options.holds_outages {
                true => Some(self.worker.breakers.ticket(&model.name, &self.token.run.id, !has_fallback).await?),
                false => None,
            };
            Some(Box::new(Entered { job: self, ticket, place: self.within_limits(model).await }) as Box<dyn Pass>)
        };
        self.wait(entering).await
    }
}

#[async_trait]
impl Pass for Entered<'_> {
    async fn leave(self: Box<Self>, health: Health, retry_after_ms: Option<u64>) -> bool {
        drop(self.place);
        match self.ticket {
            Some(ticket) => ticket.report(&self.job.token.run.id, health, retry_after_ms).await,
            None => false,
        }
    }
}
