//! Evaluation. It cannot fail: what makes no sense is missing, and a comparison with something missing is false.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::{Comparison, Names, Tree};

impl Tree {
    pub(super) fn holds(&self, names: &dyn Names) -> bool {
        self.eval(names).is_some_and(|value| is_truthy(&value))
    }

    /// Three-valued logic, in which `None` is doubt.
    pub(super) fn certainly(&self, names: &dyn Names) -> Option<bool> {
        let settled_by = |parts: &[Tree], deciding: bool| {
            let values: Vec<_> = parts.iter().map(|part| part.certainly(names)).collect();
            if values.contains(&Some(deciding)) {
                Some(deciding)
            } else {
                (!values.contains(&None)).then_some(!deciding)
            }
        };
        match self {
            Tree::Not(inner) => inner.certainly(names).map(|holds| !holds),
            Tree::All(demands) => settled_by(demands, false),
            Tree::Any(options) => settled_by(options, true),
            Tree::Compare(left_tree, operator, right_tree) => {
                let (left, right) = left_tree.eval(names).zip(right_tree.eval(names))?;
                let is_like = |one: &Value, other: &Value| std::mem::discriminant(one) == std::mem::discriminant(other);
                let may_hold = |whole: &Value, part: &Value| {
                    contains(whole, part).is_some()
                        && whole.as_array().is_none_or(|all| all.is_empty() || all.iter().any(|it| is_like(it, part)))
                };
                let asks_for_null =
                    [left_tree, right_tree].iter().any(|side| matches!(***side, Tree::Literal(Value::Null)));
                let makes_sense = match operator {
                    Comparison::Equal | Comparison::NotEqual => asks_for_null || is_like(&left, &right),
                    Comparison::In | Comparison::NotIn => may_hold(&right, &left),
                    Comparison::Contains => may_hold(&left, &right),
                    _ => order(&left, &right).is_some(),
                };
                makes_sense.then(|| compare(&left, *operator, &right))
            }
            other => other.eval(names)?.as_bool(),
        }
    }

    pub(super) fn eval<'a>(&'a self, names: &'a dyn Names) -> Option<Cow<'a, Value>> {
        let or_null = |tree: &Tree| tree.eval(names).map_or(Value::Null, Cow::into_owned);
        Some(Cow::Owned(match self {
            Tree::Literal(value) => return Some(Cow::Borrowed(value)),
            Tree::Name(name) => return names.get(name).map(Cow::Borrowed),
            Tree::Select(base, keys) => {
                return keys.iter().try_fold(base.eval(names)?, |value, key| {
                    let key = key.eval(names)?;
                    match value {
                        Cow::Borrowed(value) => select(value, &key).map(Cow::Borrowed),
                        Cow::Owned(value) => select(&value, &key).cloned().map(Cow::Owned),
                    }
                });
            }
            Tree::List(items) => items.iter().map(or_null).collect(),
            Tree::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), or_null(value))).collect(),
            Tree::Call(function, arguments) => {
                function.apply(&arguments.iter().map(|argument| argument.eval(names)).collect::<Vec<_>>())?
            }
            Tree::Not(inner) => (!inner.holds(names)).into(),
            Tree::All(demands) => demands.iter().all(|demand| demand.holds(names)).into(),
            Tree::Any(options) => options.iter().any(|option| option.holds(names)).into(),
            Tree::Compare(left, operator, right) => {
                let sides = left.eval(names).zip(right.eval(names));
                sides.is_some_and(|(left, right)| compare(&left, *operator, &right)).into()
            }
            Tree::Arithmetic(first, terms) => {
                terms.iter().try_fold(first.eval(names)?.into_owned(), |total, (sign, term)| {
                    arithmetic(total, *sign, &*term.eval(names)?)
                })?
            }
        }))
    }
}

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

fn select<'a>(value: &'a Value, key: &Value) -> Option<&'a Value> {
    let index = match (value, key) {
        (Value::Object(fields), Value::String(key)) => return fields.get(key),
        (_, Value::String(digits)) => digits.parse().ok()?,
        (_, number) => number.as_i64()?,
    };
    let items = value.as_array()?;
    items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?)
}

fn compare(left: &Value, operator: Comparison, right: &Value) -> bool {
    match operator {
        Comparison::Equal => equal(left, right),
        Comparison::NotEqual => !equal(left, right),
        Comparison::Less => order(left, right).is_some_and(Ordering::is_lt),
        Comparison::AtMost => order(left, right).is_some_and(Ordering::is_le),
        Comparison::Greater => order(left, right).is_some_and(Ordering::is_gt),
        Comparison::AtLeast => order(left, right).is_some_and(Ordering::is_ge),
        Comparison::In => contains(right, left) == Some(true),
        Comparison::NotIn => contains(right, left) == Some(false),
        Comparison::Contains => contains(left, right) == Some(true),
    }
}

fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(_), Value::Number(_)) => order(left, right) == Some(Ordering::Equal),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => {
            canonical(left) == canonical(right)
        }
        _ => left == right,
    }
}

pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        // Whole numbers are compared exactly, since ids often exceed what a float can tell apart.
        (Value::Number(left), Value::Number(right)) => match left.as_i128().zip(right.as_i128()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => left.as_f64()?.partial_cmp(&right.as_f64()?),
        },
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        _ => None,
    }
}

fn contains(whole: &Value, part: &Value) -> Option<bool> {
    match whole {
        Value::Array(items) => Some(items.iter().any(|item| equal(item, part))),
        Value::String(text) => Some(text.contains(part.as_str()?)),
        Value::Object(fields) => Some(fields.contains_key(part.as_str()?)),
        _ => None,
    }
}

pub(super) fn arithmetic(left: Value, sign: char, right: &Value) -> Option<Value> {
    match (left, sign, right) {
        (Value::String(left), '+', Value::String(right)) => Some((left + right).into()),
        (Value::Array(mut left), '+', Value::Array(right)) => {
            left.extend_from_slice(right);
            Some(left.into())
        }
        (Value::Number(left), _, Value::Number(right)) => {
            let exact = left.as_i64().zip(right.as_i64()).and_then(|(left, right)| match sign {
                '+' => left.checked_add(right),
                '-' => left.checked_sub(right),
                '*' => left.checked_mul(right),
                '%' => left.checked_rem(right),
                _ => None,
            });
            let (left, right) = (left.as_f64()?, right.as_f64()?);
            exact.map(Value::from).or_else(|| {
                from_float(match sign {
                    '+' => left + right,
                    '-' => left - right,
                    '*' => left * right,
                    '/' => left / right,
                    _ => left % right,
                })
            })
        }
        _ => None,
    }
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
