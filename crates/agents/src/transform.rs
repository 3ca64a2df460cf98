//! The built-in transforms. Each is a pure function of the step's input and the names that it reads.

use std::collections::{HashMap, HashSet};

use quorate_plan::{Expr, JoinKind, Names, PREVIOUS, TextFormat, Transform, With, WorkRules, canonical};
use quorate_wire::{Error, MAX_VALUE_BYTES};
use serde_json::{Map, Value};

/// A `Publish` passes its input on. Sending it is the worker's part.
pub fn transform(transform: &Transform, names: &dyn Names) -> Result<Value, Error> {
    let input = names.get(PREVIOUS).unwrap_or(&Value::Null);
    let of_item = |expr: &Expr, item: &Value| expr.value(&With(Transform::ITEM, item, names));
    let invalid = |fault| Error::fatal("SCHEMA_INVALID", fault);
    Ok(match transform {
        Transform::PassOn | Transform::Publish { .. } => input.clone(),
        Transform::Validate { schema } => schema.check(PREVIOUS, input).map(|()| input.clone()).map_err(invalid)?,
        Transform::Normalise { schema, rename } => {
            let mut value = renamed(input, rename);
            if let Some(schema) = schema {
                schema.normalise(&mut value);
                schema.check(PREVIOUS, &value).map_err(invalid)?;
            }
            value
        }
        Transform::Convert { from, to } => {
            let value = from.map_or_else(|| Ok(input.clone()), |format| parse(format, input))?;
            if let Some(format) = to { write(*format, &value)?.into() } else { value }
        }
        Transform::Join { left, right, left_on, right_on, kind } => {
            join(list(&left.value(names), "`left`")?, list(&right.value(names), "`right`")?, left_on, right_on, *kind)?
        }
        Transform::Lookup { key, table, default, into } => {
            let found = table.get(&text_of(&key.value(names))).or(default.as_ref());
            let found =
                found.ok_or_else(|| Error::fatal("LOOKUP_MISSED", format!("the table has no entry for `{key}`")))?;
            match into {
                Some(field) => with_fields(input, [(field.clone(), found.clone())].into_iter().collect())?,
                None => found.clone(),
            }
        }
        Transform::Set { fields } => with_fields(input, fields.value(names).as_object().cloned().unwrap_or_default())?,
        Transform::Map { to } => bounded(items(input)?.iter().map(|item| of_item(to, item)))?,
        Transform::Filter { keep } => {
            items(input)?.iter().filter(|item| keep.holds(&With(Transform::ITEM, item, names))).cloned().collect()
        }
        Transform::Split { size, overlap } => bounded(
            quorate_data::split_text(text(input)?, (*size, *overlap)).map_err(failed)?.into_iter().map(Value::from),
        )?,
        Transform::Expand(rules) => {
            serde_json::json!(rules.levels(input, names).map_err(|fault| Error::fatal(WorkRules::INVALID, fault))?)
        }
        Transform::Flatten => {
            // A join gives its outputs by task id, and those are as good as a list.
            let outer: Vec<&Value> = match input {
                Value::Object(outputs) => outputs.values().filter(|output| !output.is_null()).collect(),
                _ => items(input)?.iter().collect(),
            };
            outer
                .into_iter()
                .flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice))
                .cloned()
                .collect()
        }
        Transform::Dedupe { by } => {
            let mut seen = HashSet::new();
            let is_new = |item: &&Value| match by.as_ref().map(|by| of_item(by, item)) {
                // Items that lack the key are not known to be the same.
                Some(Value::Null) => true,
                key => seen.insert(canonical(key.as_ref().unwrap_or(item))),
            };
            items(input)?.iter().filter(is_new).cloned().collect()
        }
    })
}

fn failed(message: impl ToString) -> Error {
    Error::fatal("TRANSFORM_FAILED", message.to_string())
}

fn list<'a>(value: &'a Value, name: &str) -> Result<&'a [Value], Error> {
    value
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| failed(format!("{name} is not a list; choose one with an expression")))
}

fn items(input: &Value) -> Result<&[Value], Error> {
    list(input, "the step's input")
}

fn text(input: &Value) -> Result<&str, Error> {
    input.as_str().ok_or_else(|| failed("the step's input is not text; choose the text with `with`"))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| canonical(value), str::to_owned)
}

/// Stops as soon as the list is too large, since a map or a join can multiply its input.
fn bounded(values: impl Iterator<Item = Value>) -> Result<Value, Error> {
    let mut bytes = 0;
    let within_limit = |value: Value| {
        bytes += value.to_string().len();
        (bytes <= MAX_VALUE_BYTES)
            .then_some(value)
            .ok_or_else(|| Error::fatal("VALUE_TOO_LARGE", "the output is larger than 32 MiB"))
    };
    values.map(within_limit).collect()
}

fn with_fields(input: &Value, fields: Map<String, Value>) -> Result<Value, Error> {
    let mut object = input.as_object().ok_or_else(|| failed("the step's input is not an object"))?.clone();
    object.extend(fields);
    Ok(object.into())
}

fn renamed(value: &Value, renames: &[(String, String)]) -> Value {
    let name = |old: &String| renames.iter().find(|(from, _)| from == old).map_or(old, |(_, to)| to).clone();
    match value {
        Value::Object(fields) => fields.iter().map(|(old, field)| (name(old), field.clone())).collect(),
        Value::Array(rows) => rows.iter().map(|row| renamed(row, renames)).collect(),
        other => other.clone(),
    }
}

/// Where both rows have a field, the left one's stands. A row without the key matches nothing.
fn join(left: &[Value], right: &[Value], left_on: &str, right_on: &str, kind: JoinKind) -> Result<Value, Error> {
    let mut by_key = HashMap::<String, Vec<&Value>>::new();
    for row in right.iter().filter(|row| !row[right_on].is_null()) {
        by_key.entry(canonical(&row[right_on])).or_default().push(row);
    }
    let unmatched: &[&Value] = if kind == JoinKind::Left { &[&Value::Null] } else { &[] };
    bounded(left.iter().flat_map(|row| {
        by_key.get(&canonical(&row[left_on])).map_or(unmatched, Vec::as_slice).iter().map(move |other| {
            let mut joined = row.clone();
            if let (Some(fields), Some(others)) = (joined.as_object_mut(), other.as_object()) {
                fields.extend(
                    others
                        .iter()
                        .filter(|(name, _)| row.get(name).is_none())
                        .map(|(name, it)| (name.clone(), it.clone())),
                );
            }
            joined
        })
    }))
}

fn parse(format: TextFormat, input: &Value) -> Result<Value, Error> {
    let text = text(input)?.trim_start_matches('\u{feff}');
    match format {
        TextFormat::Json => serde_json::from_str(text).map_err(failed),
        TextFormat::Jsonl => {
            serde_json::Deserializer::from_str(text).into_iter::<Value>().collect::<Result<_, _>>().map_err(failed)
        }
        TextFormat::Yaml => quorate_data::read_yaml(text).map_err(failed),
        TextFormat::Csv => {
            let records = quorate_data::read_delimited(text, None).map_err(failed)?;
            Ok(records.into_iter().map(|record| record.value).collect())
        }
    }
}

fn write(format: TextFormat, value: &Value) -> Result<String, Error> {
    match format {
        TextFormat::Json => Ok(value.to_string()),
        TextFormat::Jsonl => Ok(items(value)?.iter().map(|item| format!("{item}\n")).collect()),
        TextFormat::Yaml => serde_saphyr::to_string(value).map_err(failed),
        TextFormat::Csv => {
            quorate_data::write_csv(value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)).map_err(failed)
        }
    }
}
