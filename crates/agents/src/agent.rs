//! One attempt of an agent's step: render, ask, call tools, check, ask again, and fall back.

use std::time::Duration;

use genai::chat::{ChatMessage, Tool as Offered, ToolCall, ToolResponse};
use quorate_plan::{Agent, Names, PREVIOUS, Schema, Template};
use quorate_wire::{Code, Embedding, Error, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::answer::answer_of;
use crate::model::{Failure, Request, Said};
use crate::stand_in::counted;
use crate::{Called, Estimate, Memories, Model, ModelAccess, Models, Reply, ToolReply, Toolbox};

/// For a role that has no cap of its own, under another workflow's budget.
const BUDGETED_MAX_TOKENS: u32 = 4096;
/// A model is shown no more of a tool's output.
const SHOWN_BYTES: usize = 256 << 10;
/// What a model is shown in place of such a reply. Were it told of a failure, it would write again.
const DONE_WITHOUT_REPLY: &str =
    r#"{"done": true, "note": "The call was carried out, and must not be repeated. Its reply cannot be shown."}"#;

impl Models {
    /// Without a toolbox, the agent is offered no tools.
    pub async fn ask<Stop: Send>(
        &self,
        agent: &Agent,
        names: &dyn Names,
        memories: &Memories,
        access: &dyn ModelAccess<Stop>,
        toolbox: Option<&dyn Toolbox<Stop>>,
    ) -> Result<Reply, Stop> {
        let (first, fallback) = match self.for_agent(agent) {
            Ok(models) => models,
            Err(error) => return Ok(Err(error).into()),
        };
        let mut conversation = Conversation {
            agent,
            names,
            access,
            toolbox: toolbox.filter(|_| !agent.tools.is_empty()),
            schemas: Vec::new(),
            time_left: agent.latency_budget_ms.map_or(Duration::MAX, Duration::from_millis),
        };
        let request = match conversation.prepare(memories).await {
            Ok(request) => request,
            Err(error) => return Ok(Err(error).into()),
        };
        let mut model = first;
        let mut end = conversation.hold(first, request.clone(), fallback.is_some()).await?;
        // A refusal is an answer. Taking it to another model would be a way around it.
        let may_fall_back = matches!(&end, End::ModelFailed(failure) if !failure.error.is(Code::ModelRefused));
        if let Some(fallback) = fallback
            && may_fall_back
            && !conversation.time_left.is_zero()
        {
            model = fallback;
            end = conversation.hold(fallback, request, false).await?;
        }
        let reply = match end {
            End::Answered(output) => Ok(output).into(),
            End::ModelFailed(failure) => Reply { retry_after_ms: failure.retry_after_ms, ..Err(failure.error).into() },
            End::ToolFailed(reply) => reply.into(),
        };
        Ok(Reply { model: Some(model.settings.model.clone()), ..reply })
    }

    pub async fn embed<Stop: Send>(
        &self,
        name: &str,
        text: &str,
        access: &dyn ModelAccess<Stop>,
    ) -> Result<Result<Embedding, Error>, Stop> {
        let model = match self.named(name, "memory") {
            Ok(model) => model,
            Err(error) => return Ok(Err(error)),
        };
        let most = Estimate { input: text.len() as u64 + 8, output: 0 };
        loop {
            let permit = access.permit(model, false, most).await?.expect("without a fallback, it waits for one");
            let mut used = Usage::default();
            let vector = match access.stand_in() {
                Some(stand_in) => Ok(counted(stand_in.embed(most), &mut used).await),
                None => model.embed(text, &mut used).await,
            };
            let was_outage = permit.report(Called { is_embedding: true, ..Called::of(&vector, used) }).await?;
            if !was_outage {
                let embedding = vector.map(|vector| Embedding { model: model.settings.model.clone(), vector });
                return Ok(embedding.map_err(|failure| failure.error));
            }
        }
    }
}

pub(crate) fn over_budget() -> Error {
    Error::transient(Code::LatencyBudgetExceeded, "the attempt took longer than the role's `latency_budget_ms`")
}

fn render(template: &Option<Template>, names: &dyn Names) -> Result<Option<String>, Error> {
    template.as_ref().map(|it| it.render(names)).transpose().map_err(|fault| Error::fatal(Code::TemplateFailed, fault))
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

impl From<ToolCall> for Requested {
    fn from(call: ToolCall) -> Self {
        Self { id: call.call_id, name: call.fn_name, arguments: call.fn_arguments, signatures: call.thought_signatures }
    }
}

/// How a conversation with one model ended.
enum End {
    Answered(Value),
    ModelFailed(Failure),
    /// Another model would come to the same recorded call.
    ToolFailed(ToolReply),
}

struct Conversation<'a, Stop> {
    agent: &'a Agent,
    names: &'a dyn Names,
    access: &'a dyn ModelAccess<Stop>,
    toolbox: Option<&'a dyn Toolbox<Stop>>,
    /// Of the arguments of each of the agent's tools.
    schemas: Vec<Schema>,
    /// Only calls to the model use it up. Waiting for a permit is queueing.
    time_left: Duration,
}

impl<'a, Stop: Send> Conversation<'a, Stop> {
    async fn prepare(&mut self, memories: &Memories) -> Result<Request<'a>, Error> {
        let mut request = first_request(self.agent, self.names)?;
        request.max_tokens = request.max_tokens.or(self.access.needs_cap().then_some(BUDGETED_MAX_TOKENS));
        // What users wrote earlier goes in as theirs, never as instructions.
        let earlier = memories.related.iter().rev().chain(&memories.latest);
        let earlier = earlier.flat_map(|it| [ChatMessage::user(&it.prompt), ChatMessage::assistant(&it.answer)]);
        request.messages.splice(0..0, earlier);
        let Some(toolbox) = self.toolbox else { return Ok(request) };
        for tool in &self.agent.tools {
            let (description, schema) = toolbox.describe(tool).await?;
            let offered = Offered::new(&tool.name).with_description(description).with_schema(schema.json().clone());
            request.tools.push(offered);
            self.schemas.push(schema);
        }
        Ok(request)
    }

    async fn hold(&mut self, model: &Model, mut request: Request<'_>, has_fallback: bool) -> Result<End, Stop> {
        let mut prefill = request.schema.and_then(|schema| model.prefill_for(schema));
        let mut reasks_left = self.agent.max_reasks;
        let mut turn_number = 1;
        let mut call_count = 0;
        loop {
            let mut turn = None;
            if let Some(toolbox) = self.toolbox {
                turn = toolbox.recorded_turn(turn_number).await?;
            }
            let (failure, text) = match turn {
                Some(turn) => match self.take_turn(turn, &mut call_count, &mut request).await? {
                    Some(failed) => return Ok(End::ToolFailed(failed)),
                    None => {
                        turn_number += 1;
                        continue;
                    }
                },
                None => match self.call(model, &request, has_fallback).await? {
                    Ok(Said::Calls(calls)) => {
                        let mut turn = json!(calls.into_iter().map(Requested::from).collect::<Vec<_>>());
                        if let Some(toolbox) = self.toolbox {
                            turn = toolbox.record_turn(turn_number, turn).await?;
                        }
                        if let Some(failed) = self.take_turn(turn, &mut call_count, &mut request).await? {
                            return Ok(End::ToolFailed(failed));
                        }
                        turn_number += 1;
                        continue;
                    }
                    Ok(Said::Text(text)) => match answer_of(self.agent, &text, self.names) {
                        Ok(value) => return Ok(End::Answered(value)),
                        Err(error) => (error.into(), Some(text)),
                    },
                    // Providers differ in the forms that they take. The schema is in the prompt too, and is checked here.
                    Err(failure) if failure.error.is(Code::ModelRequestRejected) && request.loosen() => continue,
                    Err(failure) if failure.error.is(Code::OutputTruncated) => (failure, None),
                    Err(failure) => return Ok(End::ModelFailed(failure)),
                },
            };
            match (reasks_left, prefill.take(), text) {
                (0, ..) | (_, None, None) => return Ok(End::ModelFailed(failure)),
                (_, Some(start), _) => {
                    request.prefill = Some(start);
                    request.schema = None;
                }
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

    /// Makes the calls of a turn, one at a time. Returns the reply that ends the attempt, if one does.
    async fn take_turn(
        &self,
        turn: Value,
        call_count: &mut u32,
        request: &mut Request<'_>,
    ) -> Result<Option<ToolReply>, Stop> {
        let mut calls = Vec::new();
        let mut responses = Vec::new();
        for Requested { id, name, arguments, signatures } in Vec::deserialize(turn).unwrap_or_default() {
            *call_count += 1;
            if *call_count > self.agent.max_tool_calls {
                let message = "the model asked for more than the role's `max_tool_calls`";
                return Ok(Some(ToolReply::not_made(Error::fatal(Code::ToolLimitExceeded, message))));
            }
            let known = self.agent.tools.iter().zip(&self.schemas).find(|(tool, _)| tool.name == name);
            let reply = match known.zip(self.toolbox) {
                None => ToolReply::not_made(Error::fatal(Code::UnknownTool, "there is no such tool")),
                Some(((tool, schema), toolbox)) => match schema.check("arguments", &arguments) {
                    Ok(()) => toolbox.call(tool, *call_count, arguments.clone()).await?,
                    Err(fault) => ToolReply::not_made(Error::fatal(Code::ArgumentsInvalid, fault)),
                },
            };
            let is_write = known.is_some_and(|(tool, _)| tool.is_write());
            let Some(shown) = shown_to_model(&reply, is_write) else { return Ok(Some(reply)) };
            let call = ToolCall { call_id: id, fn_name: name, fn_arguments: arguments, thought_signatures: signatures };
            responses.push(ToolResponse::from_tool_call(&call, shown));
            calls.push(call);
        }
        let signatures = calls.first().and_then(|call| call.thought_signatures.clone()).unwrap_or_default();
        request.messages.extend([ChatMessage::assistant_tool_calls_with_thoughts(calls, signatures), responses.into()]);
        Ok(None)
    }

    async fn call(
        &mut self,
        model: &Model,
        request: &Request<'_>,
        has_fallback: bool,
    ) -> Result<Result<Said, Failure>, Stop> {
        loop {
            let Some(permit) = self.access.permit(model, has_fallback, request.most_tokens()).await? else {
                return Ok(Err(Error::transient(Code::ModelUnavailable, "the provider is down").into()));
            };
            let started = Instant::now();
            let mut used = Usage::default();
            let calling = async {
                let Some(stand_in) = self.access.stand_in() else { return model.call(request, &mut used).await };
                Ok(counted(stand_in.say(self.agent, request.most_tokens()), &mut used).await?.into())
            };
            let answer = timeout(self.time_left, calling).await.unwrap_or_else(|_| Err(over_budget().into()));
            let took = started.elapsed();
            let was_outage = permit.report(Called::of(&answer, used)).await?;
            if !was_outage {
                self.time_left = self.time_left.saturating_sub(took);
                return Ok(answer);
            }
        }
    }
}

/// A model is told of a failure only if it may be able to mend it, and of a write's only if that certainly was not made.
/// `None` means that the attempt fails instead.
fn shown_to_model(reply: &ToolReply, is_write: bool) -> Option<String> {
    let failed = |error: &Error| json!({"error": error.code, "message": error.message}).to_string();
    let shown = match reply {
        ToolReply::Done(output) => output.to_string(),
        ToolReply::Unusable(_) if is_write => DONE_WITHOUT_REPLY.to_owned(),
        ToolReply::Unusable(error) => failed(error),
        ToolReply::NotMade { error, .. } if error.recoverable || error.is(Code::ToolNotConfigured) => return None,
        ToolReply::NotMade { error, .. } => failed(error),
        ToolReply::MaybeMade { .. } => return None,
    };
    if shown.len() <= SHOWN_BYTES {
        return Some(shown);
    }
    Some(format!("{} [cut off]", &shown[..shown.floor_char_boundary(SHOWN_BYTES)]))
}
