//! The first request of an agent's step.

use quorate_plan::{Agent, Names, PREVIOUS, Schema, Template};
use quorate_wire::{Code, Error};
use serde_json::Value;

use crate::Memories;
use crate::attachment::Content;
use crate::model::{Message, Request};

fn render(template: &Option<Template>, names: &dyn Names) -> Result<Option<String>, Error> {
    template.as_ref().map(|it| it.render(names)).transpose().map_err(|fault| Error::fatal(Code::TemplateFailed, fault))
}

fn values_read<'a>(template: &Option<Template>, names: &'a dyn Names) -> Vec<&'a Value> {
    let mut reads = template.as_ref().map(Template::reads).unwrap_or_default();
    reads.dedup_by(|one, other| one.name == other.name);
    reads.iter().filter_map(|read| names.get(&read.name)).collect()
}

fn user_message(agent: &Agent, names: &dyn Names) -> Result<Content, Error> {
    let input = names.get(PREVIOUS).unwrap_or(&Value::Null);
    Ok(match render(&agent.prompt, names)? {
        Some(text) => Content::of(text, values_read(&agent.prompt, names)),
        None => Content::of(input.to_string(), [input]),
    })
}

/// With names in place of its attachments.
pub fn prompt(agent: &Agent, names: &dyn Names) -> Result<String, Error> {
    Ok(user_message(agent, names)?.text)
}

/// Fails where making a request would.
pub(crate) fn check_templates(agent: &Agent, names: &dyn Names) -> Result<(), Error> {
    [&agent.instructions, &agent.prompt].into_iter().try_for_each(|template| render(template, names).map(drop))
}

pub(crate) fn first_request<'a>(
    agent: &'a Agent,
    names: &dyn Names,
    memories: &Memories,
) -> Result<Request<'a>, Error> {
    let role = || match &agent.task_class {
        Some(task) => format!("Your role is {}. Your task is {task}.", agent.role),
        None => format!("Your role is {}.", agent.role),
    };
    let instructions = render(&agent.instructions, names)?.unwrap_or_else(role);
    let mut prompt = user_message(agent, names)?;
    // A system message can hold only text.
    let mut system = prompt.take_files(instructions, values_read(&agent.instructions, names));
    let schema = agent.answer_schema().map(Schema::json);
    // Some servers hold the answer to a schema without showing it to the model.
    if let Some(schema) = schema {
        system +=
            &format!("\n\nAnswer with one JSON value and nothing else. It must match this JSON Schema:\n{schema}");
    }
    // What users wrote earlier goes in as theirs, never as instructions.
    let mut messages = Vec::new();
    for earlier in memories.related.iter().rev().chain(&memories.latest) {
        messages.push(Message::User(Content::plain(&earlier.prompt)));
        messages.push(Message::Assistant(earlier.answer.clone()));
    }
    messages.push(Message::User(prompt));
    Ok(Request {
        system,
        messages,
        tools: Vec::new(),
        schema,
        is_schema_partial: agent.output_schema.is_none(),
        prefill: None,
        max_tokens: agent.max_output_tokens,
        needs_cap: false,
        temperature: agent.temperature,
        sampling: agent.sampling.clone().unwrap_or_default(),
        effort: agent.effort,
        streams: false,
    })
}
