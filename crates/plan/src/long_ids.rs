//! A whole number beyond 64 bits is an id. As a number it would lose its last digits, so it becomes text wherever JSON
//! comes in from outside.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// The strings and the numbers of JSON text.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|[-0-9][-+.0-9eE]*"#).expect("a valid pattern"));

pub(crate) fn is_long_id(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_whole_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_whole_number && text.parse::<u64>().is_err() && text.parse::<i64>().is_err()
}

/// Those that are written as numbers, in their order.
pub fn long_ids(json: &str) -> impl Iterator<Item = &str> {
    TOKEN.find_iter(json).map(|token| token.as_str()).filter(|token| is_long_id(token))
}

pub fn with_long_ids_quoted(json: &str) -> Cow<'_, str> {
    static LONG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]{19}").expect("a valid pattern"));
    let keep =
        |token: &Captures| if is_long_id(&token[0]) { format!("\"{}\"", &token[0]) } else { token[0].to_owned() };
    if LONG.is_match(json) { TOKEN.replace_all(json, keep) } else { json.into() }
}

pub fn parse_json(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&with_long_ids_quoted(json))
}

/// Makes a number, with its last digits lost, of each long id in the value.
pub(crate) fn round_long_ids(value: &mut Value) {
    match value {
        Value::String(text) if is_long_id(text) => *value = text.parse::<f64>().ok().into(),
        Value::Array(items) => items.iter_mut().for_each(round_long_ids),
        Value::Object(fields) => fields.values_mut().for_each(round_long_ids),
        _ => {}
    }
}

pub(crate) fn has_long_id(value: &Value) -> bool {
    match value {
        Value::String(text) => is_long_id(text),
        Value::Array(items) => items.iter().any(has_long_id),
        Value::Object(fields) => fields.values().any(has_long_id),
        _ => false,
    }
}
