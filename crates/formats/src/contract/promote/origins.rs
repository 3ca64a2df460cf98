//! Guessing where a model took its arguments from.

use std::collections::HashMap;

use quorate_plan::{Expr, is_name};
use serde_json::Value;

use crate::build::quoted;

/// Shorter text is too likely to be equal by chance.
const SHORTEST_TRACED: usize = 3;

/// For each value that was at hand, the expression that reads it, or `None` if several do.
#[derive(Default)]
pub(super) struct Origins(HashMap<String, Option<String>>);

impl Origins {
    /// What came earlier keeps its claim, since a tool often repeats its arguments.
    pub fn learn(&mut self, name: &str, value: &Value) {
        let mut own = HashMap::new();
        let mut unseen = vec![(name.to_owned(), value)];
        while let Some((path, value)) = unseen.pop() {
            match value {
                Value::Object(fields) => unseen.extend(fields.iter().map(|(key, it)| match is_name(key) {
                    true => (format!("{path}.{key}"), it),
                    false => (format!("{path}[{}]", quoted(key)), it),
                })),
                Value::Array(items) => {
                    unseen.extend(items.iter().enumerate().map(|(at, it)| (format!("{path}[{at}]"), it)))
                }
                Value::Null | Value::Bool(_) => {}
                Value::String(text) if text.len() < SHORTEST_TRACED => {}
                _ if value == 0 || value == 1 || Expr::parse(&path).is_err() => {}
                _ => _ = own.entry(value.to_string()).and_modify(|path| *path = None).or_insert(Some(path)),
            }
        }
        own.extend(self.0.drain());
        self.0 = own;
    }

    /// The value as a step's `with`, in which every text is an expression.
    pub fn mapping(&self, value: &Value) -> Value {
        match (value, self.0.get(&value.to_string())) {
            (_, Some(Some(path))) => path.as_str().into(),
            (Value::Object(fields), _) => fields.iter().map(|(key, it)| (key, self.mapping(it))).collect(),
            (Value::Array(items), _) => items.iter().map(|it| self.mapping(it)).collect(),
            (Value::String(text), _) => quoted(text).into(),
            (plain, _) => plain.clone(),
        }
    }
}
