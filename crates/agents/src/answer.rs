//! Finding the value in what a model wrote.

use quorate_plan::{Agent, Names, Schema};
use quorate_wire::{Code, Error};
use serde_json::Value;

/// A WorkPlan that is still invalid after its re-asks fails the step, and is not retried.
pub(crate) fn answer_of(agent: &Agent, text: &str, names: &dyn Names) -> Result<Value, Error> {
    if agent.answers_in_text {
        return Ok(without_thoughts(text).trim().into());
    }
    let Some(rules) = &agent.plans_within else {
        return read_answer(text, agent.answer_schema()).map_err(|fault| Error::transient(Code::OutputInvalid, fault));
    };
    // The rules give a better reason than the schema that the planner was shown.
    let any_plan = Schema::parse(serde_json::json!({"type": "object", "required": ["subgoals"]})).ok();
    let checked = read_answer(text, any_plan.as_ref()).and_then(|plan| rules.levels(&plan, names).map(|_| plan));
    checked.map_err(|fault| Error::fatal(Code::PlanInvalid, fault))
}

/// For an answer that is a value already.
pub(crate) fn checked(agent: &Agent, answer: Value, names: &dyn Names) -> Result<Value, Error> {
    match (&agent.plans_within, agent.answer_schema()) {
        (Some(rules), _) => drop(rules.levels(&answer, names).map_err(|fault| Error::fatal(Code::PlanInvalid, fault))?),
        (None, Some(schema)) => {
            schema.check("output", &answer).map_err(|fault| Error::transient(Code::OutputInvalid, fault))?
        }
        (None, None) => {}
    }
    Ok(answer)
}

/// With a schema, the JSON may stand in a code fence or among prose. Without one, what is not JSON is text.
fn read_answer(text: &str, schema: Option<&Schema>) -> Result<Value, String> {
    let text = without_thoughts(text);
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

/// Reasoning models that are served plainly put their thoughts first.
fn without_thoughts(text: &str) -> &str {
    let thought = text.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
    thought.map_or(text, |(_, answer)| answer.trim_start())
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
