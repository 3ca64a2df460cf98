//! Reading and building JSON whose shape nobody has promised.

use serde_json::{Map, Value};

use crate::model::request::Finish;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn owned(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn count(value: &Value) -> u64 {
    // No call has so many tokens, and sums of these cannot overflow.
    value.as_u64().unwrap_or_default().min(u32::MAX.into())
}

pub fn count_if_any(value: &Value) -> Option<u64> {
    Some(count(value)).filter(|count| *count > 0)
}

/// Without the fields that are null or an empty list.
pub fn compact(mut object: Value) -> Value {
    fields(&mut object).retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    object
}

pub fn unknown_ending(reason: &Value) -> Finish {
    Finish::Broken(reason.as_str().unwrap_or("no reason").to_owned())
}

/// Whatever is no object is replaced by an empty one.
pub fn fields(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Map::new().into();
    }
    value.as_object_mut().expect("it was made one")
}

pub fn field<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    fields(value).entry(name).or_insert(Value::Null)
}

pub fn items(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it was made one")
}

pub fn first(value: &mut Value) -> &mut Value {
    let items = items(value);
    items.resize(1, Value::Null);
    &mut items[0]
}

/// Objects are merged at every depth, and any other value but null replaces what is there.
pub fn overlay(base: &mut Value, more: Value) {
    merge(base, more, &[])
}

/// The same, but text under the `growing` names is appended, and empty text replaces nothing.
pub fn merge(base: &mut Value, more: Value, growing: &[&str]) {
    match more {
        Value::Null => {}
        Value::Object(more) => {
            fields(base);
            for (name, value) in more {
                match (field(base, &name), value) {
                    (Value::String(text), Value::String(piece)) if piece.is_empty() || growing.contains(&&*name) => {
                        text.push_str(&piece)
                    }
                    (known, value) => merge(known, value, growing),
                }
            }
        }
        value => *base = value,
    }
}
