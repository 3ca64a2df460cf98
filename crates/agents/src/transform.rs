//! The built-in transforms. Each is a pure function of the step's input and the names that it reads.

use std::collections::{HashMap, HashSet};

use quorate_data::{Document, Layout};
use quorate_plan::{
    BoundedText, EvalError, Expr, Fuel, JoinKind, Names, OutOfFuel, PREVIOUS, TextFormat, Transform, With, canonical,
    decode_text,
};
use quorate_wire::{Code, Error, MAX_VALUE_BYTES};
use serde_json::{Map, Value};

/// The most chunks of `split-text`.
const MAX_CHUNKS: usize = 1_000_000;

/// A `Publish` passes its input on. Sending it is the worker's part, and so is letting a `PassOn` through under stubs.
pub fn transform(transform: &Transform, names: &dyn Names) -> Result<Value, Error> {
    let input = names.get(PREVIOUS).unwrap_or(&Value::Null);
    // All the items share it, or a long list would multiply the limit.
    let fuel = &Fuel::full();
    let value = |expr: &Expr| expr.evaluate_with(names, fuel).map_err(expression_failed);
    let invalid = |fault| Error::fatal(Code::SchemaInvalid, fault);
    Ok(match transform {
        Transform::PassOn => {
            let message = "the step does nothing, so it passes only under stubs; give it `settings`, or name a tool in \
                `function_ref`";
            return Err(Error::fatal(Code::TransformNotConfigured, message));
        }
        Transform::Publish { .. } => input.clone(),
        Transform::Validate { schema } => schema.check(PREVIOUS, input).map(|()| input.clone()).map_err(invalid)?,
        Transform::Normalise { schema, rename } => {
            let new_names = rename.iter().map(|(old, new)| (old, new)).collect();
            let mut value = renamed(input, &new_names, fuel).map_err(too_much_work)?;
            if let Some(schema) = schema {
                schema.normalise(&mut value, fuel).map_err(too_much_work)?;
                schema.check(PREVIOUS, &value).map_err(invalid)?;
            }
            value
        }
        Transform::Convert { from, to } => {
            let value = from.map_or_else(|| Ok(input.clone()), |format| parse(format, input, fuel))?;
            if let Some(format) = to { write(*format, &value, fuel)?.into() } else { value }
        }
        Transform::Join { left, right, left_on, right_on, kind } => {
            join(list(&value(left)?, "`left`")?, list(&value(right)?, "`right`")?, left_on, right_on, *kind)?
        }
        Transform::Lookup { key, table, default, into } => {
            let found = table.get(&text_of(&value(key)?)).or(default.as_ref());
            let found =
                found.ok_or_else(|| Error::fatal(Code::LookupMissed, format!("the table has no entry for `{key}`")))?;
            match into {
                Some(field) => with_fields(input, [(field.clone(), found.clone())].into_iter().collect())?,
                None => found.clone(),
            }
        }
        Transform::Set { fields } => with_fields(input, value(fields)?.as_object().cloned().unwrap_or_default())?,
        Transform::Map { to } => bounded(items(input)?.iter().map(|item| of_item(to, item, names, fuel)))?,
        Transform::Filter { keep } => filter(items(input)?, keep, names, fuel)?,
        Transform::Split { size, overlap } => split(text(input)?, *size, *overlap)?,
        Transform::ExtractText { chunks } => extract_text(input, *chunks)?,
        Transform::Expand(rules) => {
            serde_json::json!(rules.levels(input, names).map_err(|fault| Error::fatal(Code::PlanInvalid, fault))?)
        }
        Transform::Score(scorers) => {
            let scorers = quorate_scoring::Scorers::read(scorers).map_err(|(_, fault)| failed(fault))?;
            serde_json::json!(scorers.scores(input).map_err(failed)?)
        }
        Transform::Flatten => flatten(input)?,
        Transform::Dedupe { by } => dedupe(items(input)?, by.as_ref(), names, fuel)?,
    })
}

fn of_item(expr: &Expr, item: &Value, names: &dyn Names, fuel: &Fuel) -> Result<Value, Error> {
    expr.evaluate_with(&With(Transform::ITEM, item, names), fuel).map_err(expression_failed)
}

/// What `verify` gives when too many of its voters failed. An outage must not pass for a refutation.
fn is_undecided_finding(item: &Value) -> bool {
    item.get("verified").is_some_and(Value::is_null) && item.get("finding").is_some() && item.get("votes").is_some()
}

fn filter(items: &[Value], keep: &Expr, names: &dyn Names, fuel: &Fuel) -> Result<Value, Error> {
    let mut kept = Vec::new();
    for item in items {
        let names = With(Transform::ITEM, item, names);
        let holds = keep.test_with(&names, fuel).map_err(expression_failed)?;
        if holds || (is_undecided_finding(item) && !keep.is_ruled_out(&names)) {
            kept.push(item.clone());
        }
    }
    Ok(kept.into())
}

fn dedupe(items: &[Value], by: Option<&Expr>, names: &dyn Names, fuel: &Fuel) -> Result<Value, Error> {
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for item in items {
        let is_new = match by.map(|by| of_item(by, item, names, fuel)).transpose()? {
            // Items that lack the key are not known to be the same.
            Some(Value::Null) => true,
            Some(key) => seen.insert(canonical(&key)),
            None => seen.insert(canonical(item)),
        };
        if is_new {
            kept.push(item.clone());
        }
    }
    Ok(kept.into())
}

fn flatten(input: &Value) -> Result<Value, Error> {
    // A join gives its outputs by task id, and those are as good as a list.
    let outer: Vec<&Value> = match input {
        Value::Object(outputs) => outputs.values().filter(|output| !output.is_null()).collect(),
        _ => items(input)?.iter().collect(),
    };
    Ok(outer.into_iter().flat_map(as_rows).cloned().collect())
}

fn check_chunk_count(text: &str, size: u32, overlap: u32) -> Result<(), Error> {
    let advance = size.saturating_sub(overlap).max(1) as usize;
    if text.chars().count() / advance > MAX_CHUNKS {
        return Err(too_large("the text would make more than a million chunks; use a larger `size`"));
    }
    Ok(())
}

fn split(text: &str, size: u32, overlap: u32) -> Result<Value, Error> {
    check_chunk_count(text, size, overlap)?;
    let chunks = quorate_data::split_text(text, (size, overlap)).map_err(failed)?;
    bounded(chunks.into_iter().map(|chunk| Ok(chunk.into())))
}

/// This blocks until a parser's process has ended.
pub fn extract_text(input: &Value, chunks: Option<(u32, u32)>) -> Result<Value, Error> {
    let name = input["name"].as_str();
    let unreadable = |error| match error {
        quorate_data::Error::Io(error) => Error::transient(Code::TransformFailed, format!("no parser: {error}")),
        error => Error::fatal(Code::DocumentUnreadable, format!("{}: {error}", name.unwrap_or("the document"))),
    };
    let url = input.as_str().or(input["file"].as_str());
    let url = url.ok_or_else(|| failed("the input is neither a `data:` URL nor `{name, file}`"))?;
    let document = Document::read_data_url(url, name.unwrap_or_default()).map_err(unreadable)?;
    if let Some((size, overlap)) = chunks {
        check_chunk_count(&document.text(), size, overlap)?;
    }
    let mut records = document.records(name, chunks).map_err(unreadable)?;
    if chunks.is_some() { bounded(records.into_iter().map(Ok)) } else { Ok(records.remove(0)) }
}

fn expression_failed(error: EvalError) -> Error {
    Error::fatal(Code::ExpressionFailed, error.to_string())
}

fn too_large(message: &str) -> Error {
    Error::fatal(Code::ValueTooLarge, message)
}

fn too_much_work(error: OutOfFuel) -> Error {
    too_large(&error.to_string())
}

fn output_too_large() -> Error {
    too_large("the output is larger than 32 MiB")
}

/// A value that is no list is one row.
fn as_rows(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn failed(message: impl ToString) -> Error {
    Error::fatal(Code::TransformFailed, message.to_string())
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
fn bounded(values: impl Iterator<Item = Result<Value, Error>>) -> Result<Value, Error> {
    let mut bytes = 0;
    let mut list = Vec::new();
    for value in values {
        let value = value?;
        bytes += value.to_string().len() + 1;
        if bytes > MAX_VALUE_BYTES {
            return Err(output_too_large());
        }
        list.push(value);
    }
    Ok(list.into())
}

fn with_fields(input: &Value, fields: Map<String, Value>) -> Result<Value, Error> {
    let mut object = input.as_object().ok_or_else(|| failed("the step's input is not an object"))?.clone();
    object.extend(fields);
    Ok(object.into())
}

fn renamed(value: &Value, new_names: &HashMap<&String, &String>, fuel: &Fuel) -> Result<Value, OutOfFuel> {
    match value {
        Value::Object(fields) => {
            let mut object = Map::new();
            for (old, field) in fields {
                let name = new_names.get(old).copied().unwrap_or(old);
                fuel.spend(name.len())?;
                object.insert(name.clone(), field.clone());
            }
            Ok(object.into())
        }
        Value::Array(rows) => rows.iter().map(|row| renamed(row, new_names, fuel)).collect(),
        other => Ok(other.clone()),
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
            Ok(joined)
        })
    }))
}

fn parse(format: TextFormat, input: &Value, fuel: &Fuel) -> Result<Value, Error> {
    // The text is a file's, and is read as one, since it may still begin with a byte order mark.
    let text = &*decode_text(text(input)?.as_bytes()).ok_or_else(|| failed("the step's input is not text"))?;
    match format {
        TextFormat::Json => quorate_plan::parse_json(text).map_err(failed),
        TextFormat::Jsonl => {
            let text = quorate_plan::with_long_ids_quoted(text);
            serde_json::Deserializer::from_str(&text).into_iter::<Value>().collect::<Result<_, _>>().map_err(failed)
        }
        TextFormat::Yaml => quorate_data::read_yaml(text).map_err(failed),
        TextFormat::Csv => {
            // Each row gets its own copy of the columns' names.
            fuel.spend(text.lines().count().saturating_mul(header_bytes(text))).map_err(too_much_work)?;
            let records = quorate_data::read_delimited(text, None).map_err(failed)?;
            Ok(records.into_iter().map(|record| record.value).collect())
        }
    }
}

/// The length of the names of a table's columns, as its first rows show them.
fn header_bytes(table: &str) -> usize {
    const FIRST_LINES: usize = 64;
    let head: String = table.split_inclusive('\n').filter(|line| !line.trim().is_empty()).take(FIRST_LINES).collect();
    let mut longest = 0;
    let mut measure = |record: quorate_data::Record| {
        let names = record.value.as_object().into_iter().flat_map(Map::keys);
        longest = longest.max(names.map(String::len).sum());
    };
    // The head may end within a row. What is wrong with the table is told when all of it is read.
    _ = quorate_data::read_records("head.csv", head.as_bytes(), Layout::of(None), &mut measure);
    longest
}

fn write(format: TextFormat, value: &Value, fuel: &Fuel) -> Result<String, Error> {
    match format {
        TextFormat::Json => Ok(value.to_string()),
        TextFormat::Jsonl => Ok(items(value)?.iter().map(|item| format!("{item}\n")).collect()),
        TextFormat::Yaml => {
            // Indentation can make it many times as long as its JSON.
            let mut output = BoundedText::default();
            let written = serde_saphyr::to_io_writer(&mut output, value);
            let text = output.finish().ok_or_else(output_too_large)?;
            written.map(|()| text).map_err(failed)
        }
        TextFormat::Csv => {
            // Each row gets a cell for every field of any row.
            let rows = as_rows(value);
            let columns: HashSet<&String> = rows.iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
            let row_bytes: usize = columns.iter().map(|name| name.len() + 1).sum();
            fuel.spend(rows.len().saturating_mul(row_bytes)).map_err(too_much_work)?;
            quorate_data::write_csv(rows).map_err(failed)
        }
    }
}
