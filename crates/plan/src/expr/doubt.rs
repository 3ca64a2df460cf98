//! What a gate cannot be sure of, although it has a value: results that pass over a null or an absent field, and
//! comparisons of unlike values.

use serde_json::Value;

use super::functions::text;
use super::signatures::Function;
use super::{Comparison, Failure};
use crate::{Fuel, OutOfFuel, Types};

#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub value: &'a Value,
    /// The contract spells it out, so its nulls and its mixture of types are meant.
    pub is_constant: bool,
}

/// Whether the function would leave out, or make up, something that it is not given.
pub(super) fn has_gap(function: Function, arguments: &[&Value], fuel: &Fuel) -> Result<bool, OutOfFuel> {
    if arguments.iter().any(|argument| argument.is_null()) {
        return Ok(true);
    }
    if matches!(function, Function::Len | Function::Keys | Function::Values) {
        // These take no notice of what the items are.
        return Ok(false);
    }
    for argument in arguments {
        fuel.spend_on(argument)?;
    }
    let lacks = |object: &Value, key: &Value| object[&*text(key)].is_null();
    let lacks_a_field = match (function, arguments) {
        (Function::Pluck, [list, key]) => {
            fuel.spend(items(list).len().saturating_mul(text(key).len()))?;
            items(list).iter().any(|item| lacks(item, key))
        }
        (Function::Pick, [object, keys]) => items(keys).iter().any(|key| lacks(object, key)),
        (Function::Zip, [keys, values]) => items(keys).len() != items(values).len(),
        (Function::Unseen, [list, seen, keys]) => {
            let mut lacks_one = false;
            for item in items(list).iter().chain(items(seen)) {
                fuel.spend_on(keys)?;
                lacks_one |= items(keys).iter().any(|key| lacks(item, key));
            }
            lacks_one
        }
        _ => false,
    };
    Ok(lacks_a_field || arguments.iter().any(|argument| has_null_item(argument)))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn has_null_item(list: &Value) -> bool {
    items(list).iter().any(|item| item.is_null() || has_null_item(item))
}

/// False if a null leaves the answer open. Unlike types are a failure, which not even `coalesce` settles.
pub(super) fn can_compare(left: Side, operator: Comparison, right: Side, fuel: &Fuel) -> Result<bool, Failure> {
    match operator {
        Comparison::Equal | Comparison::NotEqual => are_alike(left, right, fuel),
        Comparison::In | Comparison::NotIn => can_search(right, left, fuel),
        Comparison::Contains => can_search(left, right, fuel),
        _ => Ok(!left.value.is_null() && !right.value.is_null()),
    }
}

fn can_search(whole: Side, part: Side, fuel: &Fuel) -> Result<bool, Failure> {
    let Value::Array(items) = whole.value else { return Ok(!whole.value.is_null() && !part.value.is_null()) };
    if items.is_empty() {
        return Ok(!part.value.is_null());
    }
    let is_alike = |item| are_alike(Side { value: item, ..whole }, part, fuel);
    if !whole.is_constant {
        for item in items {
            if !is_alike(item)? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    // Of the choices that the contract lists, one has to be of the value's kind.
    let mut answer = Ok(false);
    for item in items.iter().filter(|item| item.is_null() == part.value.is_null()) {
        answer = is_alike(item);
        if matches!(answer, Ok(true)) {
            break;
        }
    }
    answer
}

fn are_alike(left: Side, right: Side, fuel: &Fuel) -> Result<bool, Failure> {
    fuel.spend_on_items(1)?;
    let asks_for_null = |side: Side| side.is_constant && side.value.is_null();
    let are_parts_alike = |one, other| are_alike(Side { value: one, ..left }, Side { value: other, ..right }, fuel);
    match (left.value, right.value) {
        (Value::Null, _) | (_, Value::Null) => Ok(asks_for_null(left) || asks_for_null(right)),
        (Value::Array(ones), Value::Array(others)) => {
            for (one, other) in ones.iter().zip(others) {
                if !are_parts_alike(one, other)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Value::Object(ones), Value::Object(others)) => {
            let asks_for_empty = (left.is_constant && ones.is_empty()) || (right.is_constant && others.is_empty());
            if ones.len() != others.len() {
                return Ok(asks_for_empty);
            }
            for (key, one) in ones {
                fuel.spend(key.len())?;
                let Some(other) = others.get(key) else { return Ok(false) };
                if !are_parts_alike(one, other)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (one, other) if Types::of(one) == Types::of(other) => Ok(true),
        (one, other) => Err(Failure::WrongType(format!("{} is compared with {}", Types::of(one), Types::of(other)))),
    }
}
