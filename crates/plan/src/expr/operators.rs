//! What the operators make of values whose types they take.

use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::{Comparison, Sign};
use crate::{Fuel, OutOfFuel};

/// Comparing or counting bytes is this much cheaper than copying them.
pub(super) const BYTES_SCANNED_PER_UNIT: usize = 16;

/// Null, false, zero and anything empty are false.
pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// JSON text that is the same for equal values: keys are sorted, and `1.0` is `1`.
pub fn canonical(value: &Value) -> String {
    fn normal(value: &Value) -> Value {
        match value {
            Value::Number(number) if number.is_f64() => number.as_f64().and_then(from_float).unwrap_or_default(),
            Value::Array(items) => items.iter().map(normal).collect(),
            Value::Object(fields) => {
                let mut fields: serde_json::Map<_, _> =
                    fields.iter().map(|(key, value)| (key.clone(), normal(value))).collect();
                fields.sort_keys();
                fields.into()
            }
            plain => plain.clone(),
        }
    }
    normal(value).to_string()
}

pub(super) fn compare(left: &Value, operator: Comparison, right: &Value, fuel: &Fuel) -> Result<bool, OutOfFuel> {
    Ok(match operator {
        Comparison::Equal => equal(left, right, fuel)?,
        Comparison::NotEqual => !equal(left, right, fuel)?,
        Comparison::Less => order(left, right, fuel)?.is_some_and(Ordering::is_lt),
        Comparison::AtMost => order(left, right, fuel)?.is_some_and(Ordering::is_le),
        Comparison::Greater => order(left, right, fuel)?.is_some_and(Ordering::is_gt),
        Comparison::AtLeast => order(left, right, fuel)?.is_some_and(Ordering::is_ge),
        Comparison::In => contains(right, left, fuel)? == Some(true),
        Comparison::NotIn => contains(right, left, fuel)? == Some(false),
        Comparison::Contains => contains(left, right, fuel)? == Some(true),
    })
}

pub(crate) fn equal(left: &Value, right: &Value, fuel: &Fuel) -> Result<bool, OutOfFuel> {
    fuel.spend(1)?;
    match (left, right) {
        (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) => {
            Ok(order(left, right, fuel)? == Some(Ordering::Equal))
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (left, right) in left.iter().zip(right) {
                if !equal(left, right, fuel)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Value::Object(left), Value::Object(right)) if left.len() == right.len() => {
            for (key, left) in left {
                fuel.spend_on_items(1)?;
                fuel.spend(key.len())?;
                let Some(right) = right.get(key) else { return Ok(false) };
                if !equal(left, right, fuel)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        _ => Ok(left.is_null() && right.is_null()),
    }
}

pub(super) fn order(left: &Value, right: &Value, fuel: &Fuel) -> Result<Option<Ordering>, OutOfFuel> {
    Ok(match (left, right) {
        // Whole numbers are compared exactly, since ids often exceed what a float can tell apart.
        (Value::Number(left), Value::Number(right)) => match left.as_i128().zip(right.as_i128()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => left.as_f64().partial_cmp(&right.as_f64()),
        },
        (Value::String(left), Value::String(right)) => {
            fuel.spend(left.len().min(right.len()) / BYTES_SCANNED_PER_UNIT)?;
            Some(left.cmp(right))
        }
        _ => None,
    })
}

/// `None` if the question has no answer, as when the whole is null.
fn contains(whole: &Value, part: &Value, fuel: &Fuel) -> Result<Option<bool>, OutOfFuel> {
    match (whole, part) {
        (Value::Array(items), _) => {
            for item in items {
                if equal(item, part, fuel)? {
                    return Ok(Some(true));
                }
            }
            Ok(Some(false))
        }
        (Value::String(text), Value::String(part)) => {
            fuel.spend((text.len() + part.len()) / 2)?;
            Ok(Some(text.contains(part)))
        }
        (Value::Object(fields), Value::String(key)) => {
            fuel.spend(key.len())?;
            Ok(Some(fields.contains_key(key)))
        }
        _ => Ok(None),
    }
}

/// Joins texts and lists, and calculates with numbers. Both sides have been paid for.
pub(super) fn arithmetic(left: Value, sign: Sign, right: Value) -> Option<Value> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some((left + &right).into()),
        (Value::Array(mut left), Value::Array(right)) => {
            left.extend(right);
            Some(left.into())
        }
        (Value::Number(left), Value::Number(right)) => calculate(&left, sign, &right),
        _ => None,
    }
}

fn calculate(left: &Number, sign: Sign, right: &Number) -> Option<Value> {
    let exact = left.as_i64().zip(right.as_i64()).and_then(|(left, right)| match sign {
        Sign::Plus => left.checked_add(right),
        Sign::Minus => left.checked_sub(right),
        Sign::Times => left.checked_mul(right),
        Sign::Remainder => left.checked_rem(right),
        Sign::Divide => None,
    });
    if let Some(exact) = exact {
        return Some(exact.into());
    }
    let left = left.as_f64()?;
    let right = right.as_f64()?;
    from_float(match sign {
        Sign::Plus => left + right,
        Sign::Minus => left - right,
        Sign::Times => left * right,
        Sign::Divide => left / right,
        Sign::Remainder => left % right,
    })
}

/// A whole result is written without a fraction. Infinity and NaN are missing.
pub(super) fn from_float(number: f64) -> Option<Value> {
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if number.fract() == 0.0 && number.abs() < EXACT_BELOW {
        Some((number as i64).into())
    } else {
        Number::from_f64(number).map(Value::Number)
    }
}

/// Also for `2.0`.
pub(super) fn as_whole_number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| from_float(value.as_f64()?)?.as_i64())
}
