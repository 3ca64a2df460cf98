//! What scorers are shown of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub input: Value,
    /// The run's outcome. An input that was refused has only a `status` and `errors`.
    pub envelope: Value,
    /// Each in the form of an envelope. A step of a loop or a map is there as `draft@2`, and its last as `draft` too.
    pub steps: BTreeMap<String, Value>,
    /// In the order in which they were made, each once, however often it was tried.
    pub tool_calls: Vec<ToolCall>,
    /// In a trial, what it did otherwise than the past run.
    pub differences: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub step: String,
    pub tool: String,
}

/// The value at a dotted path.
pub(crate) fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(value, |inner, part| match inner {
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        _ => inner.get(part),
    })
}

pub(crate) fn errors_of(envelope: &Value) -> &[Value] {
    envelope["errors"].as_array().map_or(&[], Vec::as_slice)
}

/// `None` if it has called a model without prices, or one that did not say what it used.
pub(crate) fn cost_of(envelope: &Value) -> Option<f64> {
    let usage = &envelope["usage"];
    let has_used_nothing = tokens_of(envelope) == 0 && usage["calls_with_unknown_tokens"].as_u64().unwrap_or(0) == 0;
    usage["cost"].as_f64().or(has_used_nothing.then_some(0.0))
}

pub(crate) fn tokens_of(envelope: &Value) -> u64 {
    ["input_tokens", "output_tokens"].iter().filter_map(|name| envelope["usage"][name].as_u64()).sum()
}

pub(crate) fn duration_of(envelope: &Value) -> u64 {
    envelope["timing"]["duration_ms"].as_u64().unwrap_or(0)
}

impl Observation {
    pub fn has_result(&self) -> bool {
        self.envelope["status"] == "success" || self.envelope["status"] == "partial"
    }

    pub fn errors(&self) -> &[Value] {
        errors_of(&self.envelope)
    }

    pub fn cost(&self) -> Option<f64> {
        cost_of(&self.envelope)
    }

    pub fn tokens(&self) -> u64 {
        tokens_of(&self.envelope)
    }

    /// Why it has no result, in a line.
    pub fn cause(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match self.errors().first() {
            Some(error) => format!("{}: {}", text(&error["code"]), text(&error["message"])),
            None => format!("it ended as {}", text(&self.envelope["status"])),
        }
    }

    pub(crate) fn tools_called(&self, step: Option<&str>) -> Vec<&str> {
        let is_of_step =
            |call: &&ToolCall| step.is_none_or(|id| call.step == id || call.step.split('@').next() == step);
        self.tool_calls.iter().filter(is_of_step).map(|call| call.tool.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_call_whose_tokens_are_unknown_is_not_free() {
        let cost_of = |usage| super::cost_of(&json!({"usage": usage}));
        assert_eq!(cost_of(json!({"input_tokens": 0, "calls_with_unknown_tokens": 1})), None);
        assert_eq!(cost_of(json!({"input_tokens": 0})), Some(0.0));
    }
}
