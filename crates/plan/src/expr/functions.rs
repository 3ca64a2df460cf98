//! What the functions make of arguments whose types they take.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::{Map, Value};

use super::operators::{BYTES_SCANNED_PER_UNIT, arithmetic, as_whole_number, canonical, from_float, order};
use super::signatures::Function;
use super::{Failure, Sign};
use crate::pattern::is_like;
use crate::{Fuel, OutOfFuel, Types};

/// `None` is a missing value, which is what most functions make of a null.
pub(super) fn apply(function: Function, arguments: &[&Value], fuel: &Fuel) -> Result<Option<Value>, Failure> {
    use Value::{Array, Number, Object, String as Text};

    // The others copy or read their arguments once. One that does more pays for the rest itself.
    if !matches!(function, Function::Len | Function::Keys | Function::Pick | Function::Pluck) {
        for argument in arguments {
            fuel.spend_on(argument)?;
        }
    }
    Ok(match (function, arguments) {
        (Function::Abs, [Number(number)]) => number.as_f64().map(f64::abs).and_then(from_float),
        (Function::Chunks, [Array(items), size @ Number(_)]) => Some(chunks(items, size)?),
        (Function::Compact, [Array(items)]) => Some(items.iter().filter(|item| !item.is_null()).cloned().collect()),
        (Function::Flatten, [Array(items)]) => Some(opened(items).cloned().collect()),
        (Function::Join, [Array(items), Text(separator)]) => Some(join(items, separator, fuel)?),
        (Function::Keys, [Object(fields)]) => Some(keys(fields, fuel)?),
        (Function::Len, [Array(items)]) => Some(items.len().into()),
        (Function::Len, [Object(fields)]) => Some(fields.len().into()),
        (Function::Len, [Text(text)]) => {
            fuel.spend(text.len() / BYTES_SCANNED_PER_UNIT)?;
            Some(text.chars().count().into())
        }
        (Function::Like, [Text(text), Text(pattern)]) => Some(is_like(text, pattern, fuel)?.into()),
        (Function::Lower, [Text(text)]) => Some(text.to_lowercase().into()),
        (Function::Max, _) => extreme(&terms(function, arguments)?, Ordering::Greater, fuel)?,
        (Function::Merge, _) => Some(merge(&terms(function, arguments)?)),
        (Function::Min, _) => extreme(&terms(function, arguments)?, Ordering::Less, fuel)?,
        (Function::Number, [Number(number)]) => Some(Number(number.clone())),
        (Function::Number, [Text(text)]) if crate::long_ids::is_long_id(text.trim()) => Some(text.trim().into()),
        (Function::Number, [Text(text)]) => text.trim().parse().ok().map(Number),
        (Function::Pick, [object @ Object(_), Array(keys)]) => Some(pick(object, keys, fuel)?),
        (Function::Pluck, [Array(items), Text(key)]) => Some(pluck(items, key, fuel)?),
        (Function::Round, [number]) => round(number, &0.into()),
        (Function::Round, [number, digits]) => round(number, digits),
        (Function::Sum, _) => sum(&terms(function, arguments)?),
        (Function::Text, [value]) => Some(text(value).into()),
        (Function::Trim, [Text(text)]) => Some(text.trim().into()),
        (Function::Unseen, [Array(items), Array(seen)]) => Some(unseen(items, seen, &[], fuel)?),
        (Function::Unseen, [Array(items), Array(seen), Array(keys)]) => Some(unseen(items, seen, keys, fuel)?),
        (Function::Upper, [Text(text)]) => Some(text.to_uppercase().into()),
        (Function::Values, [Object(fields)]) => Some(fields.values().cloned().collect()),
        (Function::Zip, [Array(keys), Array(values)]) => {
            Some(keys.iter().map(text).zip(values.iter().cloned()).collect())
        }
        _ => None,
    })
}

/// Text as it is, and anything else as JSON.
pub(crate) fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        other => Cow::Owned(other.to_string()),
    }
}

/// With lists opened by one level, and nulls left out: a failed branch is null, and must not spoil a total.
fn opened<'a>(values: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = &'a Value> {
    let items = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.into_iter().flat_map(items).filter(|value| !value.is_null())
}

fn terms<'a>(function: Function, arguments: &[&'a Value]) -> Result<Vec<&'a Value>, Failure> {
    let terms: Vec<&Value> = opened(arguments.iter().copied()).collect();
    let mut types = function.term_types().unwrap_or(Types::ANY);
    for term in &terms {
        types = function.check_term(types, Types::of(term)).map_err(Failure::WrongType)?;
    }
    Ok(terms)
}

fn sum(terms: &[&Value]) -> Option<Value> {
    terms.iter().try_fold(0.into(), |total, term| arithmetic(total, Sign::Plus, Value::clone(term)))
}

fn extreme(terms: &[&Value], wanted: Ordering, fuel: &Fuel) -> Result<Option<Value>, OutOfFuel> {
    let Some((mut best, others)) = terms.split_first() else { return Ok(None) };
    for term in others {
        if order(term, best, fuel)? == Some(wanted) {
            best = term;
        }
    }
    Ok(Some(Value::clone(best)))
}

fn merge(terms: &[&Value]) -> Value {
    let fields = terms.iter().filter_map(|term| term.as_object()).flatten();
    fields.map(|(key, field)| (key, field.clone())).collect()
}

fn round(number: &Value, digits: &Value) -> Option<Value> {
    let scale = 10f64.powf(digits.as_f64()?);
    from_float((number.as_f64()? * scale).round() / scale)
}

fn chunks(items: &[Value], size: &Value) -> Result<Value, Failure> {
    match as_whole_number(size).and_then(|size| usize::try_from(size).ok()) {
        Some(size @ 1..) => Ok(items.chunks(size).collect()),
        _ => Err(Failure::WrongType("the size of `chunks` must be a whole number from 1 up".to_owned())),
    }
}

fn join(items: &[Value], separator: &str, fuel: &Fuel) -> Result<Value, OutOfFuel> {
    fuel.spend(items.len().saturating_mul(separator.len()))?;
    let parts: Vec<_> = items.iter().map(text).collect();
    Ok(parts.join(separator).into())
}

fn keys(fields: &Map<String, Value>, fuel: &Fuel) -> Result<Value, OutOfFuel> {
    fuel.spend_on_items(fields.len())?;
    fuel.spend(fields.keys().map(String::len).sum())?;
    Ok(fields.keys().cloned().collect())
}

fn pluck(items: &[Value], key: &str, fuel: &Fuel) -> Result<Value, OutOfFuel> {
    fuel.spend(items.len().saturating_mul(key.len()))?;
    items.iter().map(|item| fuel.copy(&item[key])).collect()
}

fn pick(object: &Value, keys: &[Value], fuel: &Fuel) -> Result<Value, OutOfFuel> {
    let mut picked = Map::new();
    for key in keys {
        fuel.spend_on(key)?;
        let key = text(key).into_owned();
        let field = fuel.copy(&object[&key])?;
        picked.insert(key, field);
    }
    Ok(picked.into())
}

/// The items of one list that are not in another, each once.
fn unseen(items: &[Value], seen: &[Value], keys: &[Value], fuel: &Fuel) -> Result<Value, OutOfFuel> {
    let mut known = HashSet::new();
    for item in seen {
        known.insert(identity(item, keys, fuel)?);
    }
    let mut new = Vec::new();
    for item in items.iter().filter(|item| !item.is_null()) {
        if known.insert(identity(item, keys, fuel)?) {
            new.push(item.clone());
        }
    }
    Ok(new.into())
}

/// Models repeat themselves in another letter case or with other spaces, so those do not count.
fn identity(item: &Value, keys: &[Value], fuel: &Fuel) -> Result<Vec<String>, OutOfFuel> {
    let mut parts = Vec::new();
    for key in keys {
        fuel.spend_on(key)?;
        parts.push(&item[&*text(key)]);
    }
    if parts.iter().all(|part| part.is_null()) {
        parts = vec![item];
    }
    let mut identity = Vec::new();
    for part in parts {
        fuel.spend_on(part)?;
        let plain = part.as_str().map_or_else(|| canonical(part), str::to_owned).to_lowercase();
        identity.push(plain.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    Ok(identity)
}
