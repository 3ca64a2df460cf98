//! One attempt of an agent's step: render, ask, check, ask again, and fall back.

use std::time::Duration;

use genai::chat::ChatMessage;
use quorate_plan::{Agent, Names, PREVIOUS, Schema};
use quorate_wire::{Error, Usage};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::model::{Failure, Request};
use crate::{Gate, Health, Model, Models, Reply};

impl Models {
    pub async fn ask(&self, agent: &Agent, names: &(dyn Names + Sync), gate: &dyn Gate) -> Reply {
        let prepared = self.for_agent(agent).and_then(|models| Ok((models, first_request(agent, names)?)));
        let ((first, fallback), request) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(error).into(),
        };
        let time_left = agent.latency_budget_ms.map_or(Duration::MAX, Duration::from_millis);
        let mut asking = Asking { agent, gate, usage: Usage::default(), time_left };
        let (mut model, mut answer) = (first, asking.converse(first, request.clone(), fallback.is_some()).await);
        // A refusal is an answer. Taking it to another model would be a way around it.
        let may_fall_back = |failure: &Failure| failure.error.code != Failure::REFUSED && !asking.time_left.is_zero();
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
}

pub(crate) fn over_budget() -> Error {
    Error::transient("LATENCY_BUDGET_EXCEEDED", "the attempt took longer than the role's `latency_budget_ms`")
}

fn schema_of(agent: &Agent) -> Option<&Schema> {
    agent.output_schema.as_ref().or(agent.implied_schema.as_ref())
}

pub(crate) fn first_request<'a>(agent: &'a Agent, names: &dyn Names) -> Result<Request<'a>, Error> {
    let render = |template: &Option<quorate_plan::Template>| {
        template.as_ref().map(|it| it.render(names)).transpose().map_err(|fault| Error::fatal("TEMPLATE_FAILED", fault))
    };
    let role = || match &agent.task_class {
        Some(task) => format!("Your role is {}. Your task is {task}.", agent.role),
        None => format!("Your role is {}.", agent.role),
    };
    let mut system = render(&agent.instructions)?.unwrap_or_else(role);
    let schema = schema_of(agent).map(Schema::json);
    // Some servers hold the answer to a schema without showing it to the model.
    if let Some(schema) = schema {
        system +=
            &format!("\n\nAnswer with one JSON value and nothing else. It must match this JSON Schema:\n{schema}");
    }
    let prompt = render(&agent.prompt)?.unwrap_or_else(|| names.get(PREVIOUS).unwrap_or(&Value::Null).to_string());
    let messages = vec![ChatMessage::user(prompt)];
    Ok(Request {
        system,
        messages,
        schema,
        prefill: None,
        max_tokens: agent.max_output_tokens,
        temperature: agent.temperature,
    })
}

struct Asking<'a> {
    agent: &'a Agent,
    gate: &'a dyn Gate,
    usage: Usage,
    /// Only calls use it up. Waiting at the gate is queueing.
    time_left: Duration,
}

impl Asking<'_> {
    async fn converse(
        &mut self,
        model: &Model,
        mut request: Request<'_>,
        has_fallback: bool,
    ) -> Result<Value, Failure> {
        let mut prefill = schema_of(self.agent).and_then(|schema| model.prefill_for(schema.json()));
        let mut reasks_left = self.agent.max_reasks;
        loop {
            let (failure, text) = match self.call(model, &request, has_fallback).await {
                Ok(text) => match read_answer(&text, schema_of(self.agent)) {
                    Ok(value) => return Ok(value),
                    Err(fault) => (Error::transient("OUTPUT_INVALID", fault).into(), Some(text)),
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

    async fn call(&mut self, model: &Model, request: &Request<'_>, has_fallback: bool) -> Result<String, Failure> {
        loop {
            let Some(pass) = self.gate.enter(model, has_fallback).await else {
                return Err(Error::transient("MODEL_UNAVAILABLE", "the provider is down").into());
            };
            let started = Instant::now();
            let answer = timeout(self.time_left, model.call(request, &mut self.usage)).await;
            let (answer, took) = (answer.unwrap_or_else(|_| Err(over_budget().into())), started.elapsed());
            let health = match &answer {
                Err(failure) => failure.health,
                Ok(_) => Health::Up,
            };
            if !pass.leave(health, answer.as_ref().err().and_then(|failure| failure.retry_after_ms)).await {
                self.time_left = self.time_left.saturating_sub(took);
                return answer;
            }
        }
    }
}

/// With a schema, the JSON may stand in a code fence or among prose. Without one, what is not JSON is text.
fn read_answer(text: &str, schema: Option<&Schema>) -> Result<Value, String> {
    // Reasoning models that are served plainly put their thoughts first.
    let thought = text.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
    let text = thought.map_or(text, |(_, answer)| answer.trim_start());
    let unfenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let whole = serde_json::from_str::<Value>(unfenced.map_or(text, |inside| inside.trim_start_matches("json"))).ok();
    let Some(schema) = schema else { return Ok(whole.unwrap_or_else(|| text.into())) };
    let found = match whole {
        whole if schema.json()["type"] == "string" => {
            vec![whole.filter(Value::is_string).unwrap_or_else(|| text.trim().into())]
        }
        Some(whole) => vec![whole],
        None => values_among_prose(text),
    };
    let mut fitting = found.iter().filter(|value| schema.check("output", value).is_ok());
    match (fitting.next(), found.last()) {
        (Some(value), _) if fitting.all(|other| other == value) => Ok(value.clone()),
        (Some(_), _) => Err("the answer holds several different JSON values".to_owned()),
        (None, Some(last)) => schema.check("output", last).map(|()| last.clone()),
        (None, None) => Err("the answer is not JSON".to_owned()),
    }
}

fn values_among_prose(mut text: &str) -> Vec<Value> {
    const MOST_TRIES: usize = 64;
    let mut found = Vec::new();
    for _ in 0..MOST_TRIES {
        let Some(start) = text.find(['{', '[']) else { break };
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        let value = values.next().and_then(Result::ok);
        text = &text[start + if value.is_some() { values.byte_offset() } else { 1 }..];
        found.extend(value);
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_found_where_models_put_it() {
        let schema = Schema::parse(json!({"type": "object", "required": ["a"]})).unwrap();
        for text in [
            r#"{"a": 1}"#,
            "```json\n{\"a\": 1}\n```",
            "Sure [see below], as in [1]: {\"a\": 1}. Anything else?",
            "<think>{\"a\": 0}? No.</think>{\"a\": 1}",
        ] {
            assert_eq!(read_answer(text, Some(&schema)), Ok(json!({"a": 1})), "{text}");
        }
        assert_eq!(read_answer("No.", Some(&schema)), Err("the answer is not JSON".to_owned()));
        assert!(read_answer(r#"{"a": 1} or {"a": 2}"#, Some(&schema)).unwrap_err().contains("several"));
        assert!(read_answer("{}", Some(&schema)).unwrap_err().contains("required"));
    }

    #[test]
    fn without_a_schema_prose_stays_whole() {
        let prose = "Use this:\n```json\n{\"a\": 1}\n```";
        assert_eq!(read_answer(prose, None), Ok(json!(prose)));
        assert_eq!(read_answer("```json\n{\"a\": 1}\n```", None), Ok(json!({"a": 1})));
    }
}
