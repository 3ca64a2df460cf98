//! One attempt of an agent's step: render, ask, call tools, check, ask again, and fall back.

use std::time::Duration;

use genai::chat::{ChatMessage, Tool as Offered, ToolCall, ToolResponse};
use quorate_plan::{Agent, Names, PREVIOUS, Schema, Template};
use quorate_wire::{Error, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::answer::answer_of;
use crate::model::{Failure, Request, Said};
use crate::stand_in::counted;
use crate::{Called, Estimate, Gate, Model, Models, Recollection, Reply, Toolbox};

/// For a role that has no cap of its own, under another workflow's budget.
const BUDGETED_MAX_TOKENS: u32 = 4096;
/// A model is shown no more of a tool's output.
const SHOWN_BYTES: usize = 256 << 10;

impl Models {
    pub async fn ask(
        &self,
        agent: &Agent,
        names: &dyn Names,
        recollection: &Recollection,
        gate: &dyn Gate,
        toolbox: &dyn Toolbox,
    ) -> Reply {
        let time_left = agent.latency_budget_ms.map_or(Duration::MAX, Duration::from_millis);
        let mut asking =
            Asking { agent, names, gate, toolbox, schemas: Vec::new(), usage: Usage::default(), time_left };
        let prepared = async { Ok((self.for_agent(agent)?, asking.prepare(recollection).await?)) };
        let ((first, fallback), request) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return Err(error).into(),
        };
        let (mut model, mut answer) = (first, asking.converse(first, request.clone(), fallback.is_some()).await);
        // A refusal is an answer. Taking it to another model would be a way around it.
        let may_fall_back = |failure: &Failure| {
            failure.error.code != Failure::REFUSED
                && !failure.error.code.starts_with("TOOL_")
                && !asking.time_left.is_zero()
        };
        if let Some(fallback) = fallback.filter(|_| answer.as_ref().is_err_and(may_fall_back)) {
            (model, answer) = (fallback, asking.converse(fallback, request, false).await);
        }
        Reply {
            retry_after_ms: answer.as_ref().err().and_then(|failure| failure.retry_after_ms),
            output: answer.map_err(|failure| failure.error),
            usage: asking.usage,
            model: Some(model.settings.model.clone()),
        }
    }

    /// The text's vector, with the name of the model that made it.
    pub async fn embed(&self, name: &str, text: &str, gate: &dyn Gate) -> (Result<(String, Vec<f32>), Error>, Usage) {
        let mut usage = Usage::default();
        let embedding = async {
            let model = self.named(name, "memory")?;
            loop {
                let (most, mut used) = (Estimate { input: text.len() as u64 + 8, output: 0 }, Usage::default());
                let pass = gate.enter(model, false, most).await;
                let vector = match gate.stand_in() {
                    Some(stand_in) => Ok(counted(stand_in.embed(most).await, &mut used)),
                    None => model.embed(text, &mut used).await,
                };
                usage += Usage { cost: model.cost(used.input_tokens, 0), ..used };
                if !pass
                    .expect("without a fallback, the gate waits")
                    .leave(Called { is_embedding: true, ..Called::of(&vector, used) })
                    .await
                {
                    return vector
                        .map(|vector| (model.settings.model.clone(), vector))
                        .map_err(|failure| failure.error);
                }
            }
        };
        (embedding.await, usage)
    }
}

pub(crate) fn over_budget() -> Error {
    Error::transient("LATENCY_BUDGET_EXCEEDED", "the attempt took longer than the role's `latency_budget_ms`")
}

fn render(template: &Option<Template>, names: &dyn Names) -> Result<Option<String>, Error> {
    template.as_ref().map(|it| it.render(names)).transpose().map_err(|fault| Error::fatal("TEMPLATE_FAILED", fault))
}

pub fn prompt(agent: &Agent, names: &dyn Names) -> Result<String, Error> {
    Ok(render(&agent.prompt, names)?.unwrap_or_else(|| names.get(PREVIOUS).unwrap_or(&Value::Null).to_string()))
}

/// Fails where making a request would.
pub(crate) fn check_templates(agent: &Agent, names: &dyn Names) -> Result<(), Error> {
    [&agent.instructions, &agent.prompt].into_iter().try_for_each(|template| render(template, names).map(drop))
}

pub(crate) fn first_request<'a>(agent: &'a Agent, names: &dyn Names) -> Result<Request<'a>, Error> {
    let role = || match &agent.task_class {
        Some(task) => format!("Your role is {}. Your task is {task}.", agent.role),
        None => format!("Your role is {}.", agent.role),
    };
    let mut system = render(&agent.instructions, names)?.unwrap_or_else(role);
    let schema = agent.answer_schema().map(Schema::json);
    // Some servers hold the answer to a schema without showing it to the model.
    if let Some(schema) = schema {
        system +=
            &format!("\n\nAnswer with one JSON value and nothing else. It must match this JSON Schema:\n{schema}");
    }
    Ok(Request {
        system,
        messages: vec![ChatMessage::user(prompt(agent, names)?)],
        // A reply that is held to a schema cannot be a call to a tool.
        schema: schema.filter(|_| agent.tools.is_empty()),
        tools: Vec::new(),
        prefill: None,
        max_tokens: agent.max_output_tokens,
        temperature: agent.temperature,
        sampling: agent.sampling.clone().unwrap_or_default(),
    })
}

/// A model's request for a tool, as the journal keeps it.
#[derive(Serialize, Deserialize)]
struct Requested {
    id: String,
    name: String,
    arguments: Value,
    /// Gemini must be given these back.
    signatures: Option<Vec<String>>,
}

struct Asking<'a> {
    agent: &'a Agent,
    names: &'a dyn Names,
    gate: &'a dyn Gate,
    toolbox: &'a dyn Toolbox,
    /// Of the arguments of each of the agent's tools.
    schemas: Vec<Schema>,
    /// Since the last recorded turn.
    usage: Usage,
    /// Only calls to the model use it up. Waiting at the gate is queueing.
    time_left: Duration,
}

impl<'a> Asking<'a> {
    async fn prepare(&mut self, recollection: &Recollection) -> Result<Request<'a>, Error> {
        let mut request = first_request(self.agent, self.names)?;
        request.max_tokens = request.max_tokens.or(self.gate.needs_cap().then_some(BUDGETED_MAX_TOKENS));
        // What users wrote earlier goes in as theirs, never as instructions.
        let earlier = recollection.related.iter().rev().chain(&recollection.latest);
        request
            .messages
            .splice(0..0, earlier.flat_map(|it| [ChatMessage::user(&it.prompt), ChatMessage::assistant(&it.answer)]));
        for tool in &self.agent.tools {
            let (description, schema) = self.toolbox.describe(tool).await?;
            request
                .tools
                .push(Offered::new(&tool.name).with_description(description).with_schema(schema.json().clone()));
            self.schemas.push(schema);
        }
        Ok(request)
    }

    async fn converse(
        &mut self,
        model: &Model,
        mut request: Request<'_>,
        has_fallback: bool,
    ) -> Result<Value, Failure> {
        let mut prefill = request.schema.and_then(|schema| model.prefill_for(schema));
        let (mut reasks_left, mut turns, mut hops) = (self.agent.max_reasks, 0, 0);
        loop {
            if !self.agent.tools.is_empty()
                && let Some(turn) = self.toolbox.recorded_turn(turns + 1).await
            {
                turns += 1;
                self.take_turn(turn, &mut hops, &mut request).await?;
                continue;
            }
            let (failure, text) = match self.call(model, &request, has_fallback).await {
                Ok(Said::Calls(calls)) => {
                    let kept = |it: ToolCall| Requested {
                        id: it.call_id,
                        name: it.fn_name,
                        arguments: it.fn_arguments,
                        signatures: it.thought_signatures,
                    };
                    turns += 1;
                    let turn = json!(calls.into_iter().map(kept).collect::<Vec<_>>());
                    let turn = self.toolbox.record_turn(turns, turn, std::mem::take(&mut self.usage)).await;
                    self.take_turn(turn, &mut hops, &mut request).await?;
                    continue;
                }
                Ok(Said::Text(text)) => match answer_of(self.agent, &text, self.names) {
                    Ok(value) => return Ok(value),
                    Err(error) => (error.into(), Some(text)),
                },
                // Providers differ in the forms that they take. The schema is in the prompt too, and is checked here.
                Err(failure) if failure.error.code == Failure::REJECTED && request.loosen() => continue,
                Err(failure) if failure.error.code == Failure::TRUNCATED => (failure, None),
                Err(failure) => return Err(failure),
            };
            match (reasks_left, prefill.take(), text) {
                (0, ..) | (_, None, None) => return Err(failure),
                (_, Some(start), _) => (request.prefill, request.schema) = (Some(start), None),
                (_, None, Some(text)) => {
                    let fault = failure.error.message;
                    let correction =
                        format!("That answer cannot be used: {fault}. Answer again, with only the corrected JSON.");
                    request.messages.extend([ChatMessage::assistant(text), ChatMessage::user(correction)]);
                }
            }
            reasks_left -= 1;
        }
    }

    /// Makes the calls of a turn, one at a time. The model is told of the failures that it may be able to mend.
    async fn take_turn(&self, turn: Value, hops: &mut u32, request: &mut Request<'_>) -> Result<(), Failure> {
        let (mut calls, mut responses) = (Vec::new(), Vec::new());
        for Requested { id, name, arguments, signatures } in Vec::deserialize(turn).unwrap_or_default() {
            *hops += 1;
            if *hops > self.agent.max_tool_calls {
                return Err(Error::fatal(
                    "TOOL_LIMIT_EXCEEDED",
                    "the model asked for more than the role's `max_tool_calls`",
                )
                .into());
            }
            let reply = match self.agent.tools.iter().zip(&self.schemas).find(|(tool, _)| tool.name == name) {
                None => Err(Error::fatal("UNKNOWN_TOOL", "there is no such tool")).into(),
                Some((tool, schema)) => match schema.check("arguments", &arguments) {
                    Ok(()) => self.toolbox.call(tool, *hops, arguments.clone()).await,
                    Err(fault) => Err(Error::fatal("ARGUMENTS_INVALID", fault)).into(),
                },
            };
            let mut shown = match reply.output {
                Ok(output) => output.to_string(),
                Err(error) if error.recoverable || error.code == "TOOL_NOT_CONFIGURED" => {
                    return Err(Failure { retry_after_ms: reply.retry_after_ms, ..error.into() });
                }
                Err(error) => json!({"error": error.code, "message": error.message}).to_string(),
            };
            if shown.len() > SHOWN_BYTES {
                shown = format!("{} [cut off]", &shown[..shown.floor_char_boundary(SHOWN_BYTES)]);
            }
            let call = ToolCall { call_id: id, fn_name: name, fn_arguments: arguments, thought_signatures: signatures };
            responses.push(ToolResponse::from_tool_call(&call, shown));
            calls.push(call);
        }
        let signatures = calls.first().and_then(|call| call.thought_signatures.clone()).unwrap_or_default();
        request.messages.extend([ChatMessage::assistant_tool_calls_with_thoughts(calls, signatures), responses.into()]);
        Ok(())
    }

    async fn call(&mut self, model: &Model, request: &Request<'_>, has_fallback: bool) -> Result<Said, Failure> {
        loop {
            let Some(pass) = self.gate.enter(model, has_fallback, request.most_tokens()).await else {
                return Err(Error::transient("MODEL_UNAVAILABLE", "the provider is down").into());
            };
            let (started, mut used) = (Instant::now(), Usage::default());
            let calling = async {
                let Some(stand_in) = self.gate.stand_in() else { return model.call(request, &mut used).await };
                Ok(counted(stand_in.say(self.agent, request.most_tokens()).await, &mut used)?.into())
            };
            let answer = timeout(self.time_left, calling).await;
            let (answer, took) = (answer.unwrap_or_else(|_| Err(over_budget().into())), started.elapsed());
            self.usage += Usage { cost: model.cost(used.input_tokens, used.output_tokens), ..used };
            if !pass.leave(Called::of(&answer, used)).await {
                self.time_left = self.time_left.saturating_sub(took);
                return answer;
            }
        }
    }
}
