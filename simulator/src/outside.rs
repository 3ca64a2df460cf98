//! Models and tools. Each answer is made anew, so a step that is run twice does not give the same one twice.

use std::sync::Arc;

use async_trait::async_trait;
use quorate_agents::{Estimate, Saying, Sent, StandIn};
use quorate_flow::{deadline_ms, step_at};
use quorate_plan::{Action, Agent, Plan, Step, Tool};
use quorate_wire::{Code, Error, Instance, Token};
use serde_json::Value;

use crate::people;
use crate::process::Process;
use crate::world::{Event, Request, Site};

pub(crate) const LONGEST_CALL_MS: u64 = 60_000;

pub(crate) struct Outside {
    process: Process,
    site: Site,
    plan: Arc<Plan>,
    token: Token,
}

impl Outside {
    pub fn at(process: &Process, plan: &Arc<Plan>, token: &Token) -> Self {
        let step = step_at(plan, token).expect("the worker has found it").1;
        let taken_at = process.world.state().log.len();
        let site = Site { run: token.run.id.clone(), step, attempt: token.attempt, taken_at };
        Self { process: process.clone(), site, plan: plan.clone(), token: token.clone() }
    }

    fn step(&self) -> &Step {
        step_at(&self.plan, &self.token).expect("the worker has found it").0
    }

    async fn think(&self, most: Estimate, models: Vec<&String>) -> Estimate {
        let world = &self.process.world;
        self.process.risk().await;
        let used = Estimate { input: most.input / 4 + 1, output: world.within(0..most.output + 1) };
        let cost_at = |model: &String| {
            let (input, output) = world.simulation.prices.get(model).copied().unwrap_or_default();
            (used.input as f64 * input + used.output as f64 * output) as u64
        };
        let cost = models.into_iter().map(cost_at).min().unwrap_or_default();
        world
            .note(&self.process.name, Event::Asked { site: self.site.clone(), tokens: used.input + used.output, cost });
        // Now and then it ends close to its deadline, on either side.
        let left_ms = deadline_ms(self.step(), &self.token).map(|deadline| deadline.saturating_sub(world.now_ms()));
        match left_ms.filter(|left| *left + 20 < LONGEST_CALL_MS && world.chance(0.03)) {
            Some(left_ms) => world.pass(left_ms.saturating_sub(20)..left_ms + 20).await,
            None if world.chance(0.01) => world.pass(0..LONGEST_CALL_MS / 2).await,
            None => world.pass(0..200).await,
        }
        self.process.risk().await;
        used
    }
}

#[async_trait]
impl StandIn for Outside {
    async fn say(&self, agent: &Agent, most: Estimate) -> (Result<Saying, Error>, Estimate) {
        let world = &self.process.world;
        let used = self.think(most, agent.models().collect()).await;
        let saying = match world.within(0..100) {
            0..5 => Err(Error::transient(Code::ModelUnavailable, "a simulated failure")),
            5 => Err(Error::fatal(Code::ModelRefused, "a simulated refusal")),
            6..9 if agent.answer_schema().is_some() => Ok(Saying::Text("{ this is no JSON".to_owned())),
            9..60 if !agent.tools.is_empty() => {
                let tool = &agent.tools[world.within(0..agent.tools.len() as u64) as usize];
                let arguments = world.value(tool.input_schema.as_ref(), quorate_plan::ARGUMENTS);
                Ok(Saying::Call { tool: tool.name.clone(), arguments })
            }
            _ if let Some(rules) = &agent.plans_within => Ok(Saying::Text(world.work_plan(rules).to_string())),
            _ => Ok(Saying::Text(world.value(agent.answer_schema(), &self.step().id).to_string())),
        };
        (saying, used)
    }

    async fn embed(&self, most: Estimate) -> (Vec<f32>, Estimate) {
        let used = self.think(most, Vec::new()).await;
        (vec![1.0, self.process.world.within(0..100) as f32], used)
    }

    async fn send(&self, call: (Instance, String), tool: &Arc<Tool>, arguments: &Value, key: &str) -> Sent {
        let world = &self.process.world;
        let unknown = || Sent::Unknown(Error::transient(Code::ToolFailed, "a simulated failure"));
        self.process.risk().await;
        let earlier = world.state().done.get(key).filter(|_| tool.is_keyed).cloned();
        let reply = earlier.clone().unwrap_or_else(|| world.value(tool.output_schema.as_ref(), &self.step().id));
        let (is_done, sent) = match world.within(0..100) {
            0..5 => (false, Some(Error::transient(Code::ToolUnavailable, "a simulated refusal").into())),
            5..7 => (false, Some(Error::fatal(Code::ToolRefused, "a simulated refusal").into())),
            7..10 => (false, Some(unknown())),
            10..14 => (true, Some(unknown())),
            14 if tool.timeout_ms <= LONGEST_CALL_MS => (true, None),
            _ => (true, Some(Sent::Done(reply.clone()))),
        };
        let changed_something = is_done && tool.is_write() && earlier.is_none();
        let lasts_ms = world.within(0..100);
        if changed_something {
            world.state().done.insert(key.to_owned(), reply);
        }
        let request = Request {
            site: self.site.clone(),
            call,
            tool: tool.clone(),
            arguments: arguments.clone(),
            key: key.to_owned(),
            changed_something,
            ends_at_ms: world.now_ms() + lasts_ms,
        };
        world.note(&self.process.name, Event::Sent(request));
        if let Action::Tool(used) = &self.step().action
            && let Some(callback) = used.callback.as_ref().filter(|_| is_done)
        {
            people::do_job(world, &self.token.run, &self.site.step, callback);
        }
        tokio::time::sleep(world.expect_after(if sent.is_some() { lasts_ms } else { tool.timeout_ms + 1 })).await;
        self.process.risk().await;
        sent.unwrap_or_else(unknown)
    }
}
