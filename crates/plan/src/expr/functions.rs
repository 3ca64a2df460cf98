//! The functions that expressions can call.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::eval::{arithmetic, canonical, from_float, is_truthy, order};

type Arguments<'a> = [Option<Cow<'a, Value>>];

#[derive(Clone, Copy, Debug)]
pub(super) struct Function(fn(&Arguments) -> Option<Value>);

const MANY: usize = usize::MAX;

const FUNCTIONS: &[(&str, RangeInclusive<usize>, Function)] = &[
    ("abs", 1..=1, Function(|given| from_float(nth(given, 0)?.as_f64()?.abs()))),
    ("chunks", 2..=2, Function(chunks)),
    ("coalesce", 1..=MANY, Function(|given| present(given).next().cloned())),
    ("compact", 1..=1, Function(|given| Some(list(given, 0)?.iter().filter(|it| !it.is_null()).cloned().collect()))),
    ("exists", 1..=1, Function(|given| Some(present(given).next().is_some().into()))),
    ("flatten", 1..=1, Function(flatten)),
    ("if", 3..=3, Function(|given| nth(given, if nth(given, 0).is_some_and(is_truthy) { 1 } else { 2 }).cloned())),
    ("join", 2..=2, Function(join)),
    ("keys", 1..=1, Function(|given| Some(nth(given, 0)?.as_object()?.keys().cloned().collect()))),
    ("len", 1..=1, Function(length)),
    ("like", 2..=2, Function(|given| Some(is_like(&text(nth(given, 0)?), nth(given, 1)?.as_str()?).into()))),
    ("lower", 1..=1, Function(|given| Some(nth(given, 0)?.as_str()?.to_lowercase().into()))),
    ("max", 1..=MANY, Function(|given| extreme(given, Ordering::Greater))),
    ("merge", 1..=MANY, Function(merge)),
    ("min", 1..=MANY, Function(|given| extreme(given, Ordering::Less))),
    ("number", 1..=1, Function(number)),
    ("pick", 2..=2, Function(pick)),
    ("pluck", 2..=2, Function(pluck)),
    ("round", 1..=2, Function(round)),
    ("sum", 1..=MANY, Function(|given| spread(given).try_fold(0.into(), |sum, term| arithmetic(sum, '+', term)))),
    ("text", 1..=1, Function(|given| Some(text(nth(given, 0)?).into()))),
    ("trim", 1..=1, Function(|given| Some(nth(given, 0)?.as_str()?.trim().into()))),
    ("unseen", 2..=3, Function(unseen)),
    ("upper", 1..=1, Function(|given| Some(nth(given, 0)?.as_str()?.to_uppercase().into()))),
    ("values", 1..=1, Function(|given| Some(nth(given, 0)?.as_object()?.values().cloned().collect()))),
    (
        "zip",
        2..=2,
        Function(|given| Some(list(given, 0)?.iter().map(text).zip(list(given, 1)?.iter().cloned()).collect())),
    ),
];

impl Function {
    pub(super) fn find(name: &str, arguments: usize) -> Result<Self, String> {
        match FUNCTIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some((_, takes, function)) if takes.contains(&arguments) => Ok(*function),
            Some(_) => Err(format!("`{name}` does not take {arguments} argument(s)")),
            None => {
                let known: Vec<_> = FUNCTIONS.iter().map(|(name, ..)| *name).collect();
                Err(format!("there is no function `{name}` (there are {})", known.join(", ")))
            }
        }
    }

    pub(super) fn apply(self, arguments: &Arguments) -> Option<Value> {
        self.0(arguments)
    }
}

fn nth<'a>(given: &'a Arguments, index: usize) -> Option<&'a Value> {
    given.get(index)?.as_deref()
}

fn present<'a>(given: &'a Arguments) -> impl Iterator<Item = &'a Value> {
    given.iter().filter_map(Option::as_deref).filter(|value| !value.is_null())
}

/// The arguments, with lists opened and nulls left out: a failed branch is null, and must not spoil a total.
fn spread<'a>(given: &'a Arguments) -> impl Iterator<Item = &'a Value> {
    present(given)
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .filter(|value| !value.is_null())
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn join(given: &Arguments) -> Option<Value> {
    let parts: Vec<_> = nth(given, 0)?.as_array()?.iter().map(text).collect();
    Some(parts.join(nth(given, 1)?.as_str()?).into())
}

fn length(given: &Arguments) -> Option<Value> {
    match nth(given, 0)? {
        Value::String(text) => Some(text.chars().count().into()),
        Value::Array(items) => Some(items.len().into()),
        Value::Object(fields) => Some(fields.len().into()),
        _ => None,
    }
}

fn extreme(given: &Arguments, wanted: Ordering) -> Option<Value> {
    let mut values = spread(given);
    let first = values.next()?;
    values.try_fold(first, |best, value| Some(if order(value, best)? == wanted { value } else { best })).cloned()
}

fn merge(given: &Arguments) -> Option<Value> {
    let mut merged = Map::new();
    for part in spread(given) {
        merged.extend(part.as_object()?.clone());
    }
    Some(merged.into())
}

fn number(given: &Arguments) -> Option<Value> {
    match nth(given, 0)? {
        Value::String(text) => text.trim().parse().ok().map(Value::Number),
        other => other.as_number().cloned().map(Value::Number),
    }
}

fn pluck(given: &Arguments) -> Option<Value> {
    let field = nth(given, 1)?.as_str()?;
    Some(nth(given, 0)?.as_array()?.iter().map(|item| item[field].clone()).collect())
}

fn round(given: &Arguments) -> Option<Value> {
    let scale = 10f64.powf(if given.len() == 2 { nth(given, 1)?.as_f64()? } else { 0.0 });
    from_float((nth(given, 0)?.as_f64()? * scale).round() / scale)
}

fn list<'a>(given: &'a Arguments, index: usize) -> Option<&'a Vec<Value>> {
    nth(given, index)?.as_array()
}

fn chunks(given: &Arguments) -> Option<Value> {
    let size = nth(given, 1)?.as_u64().filter(|size| *size > 0)?;
    Some(list(given, 0)?.chunks(usize::try_from(size).ok()?).collect())
}

/// By one level, without the nulls that failed items leave.
fn flatten(given: &Arguments) -> Option<Value> {
    let items =
        list(given, 0)?.iter().flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice));
    Some(items.filter(|item| !item.is_null()).cloned().collect())
}

fn pick(given: &Arguments) -> Option<Value> {
    let object = nth(given, 0)?.as_object()?;
    Some(list(given, 1)?.iter().map(text).map(|key| (key.clone(), object.get(&key).cloned())).collect())
}

/// The items of one list that are not in another, each once. Models repeat themselves in another letter case or with
/// other spaces, so those do not count.
fn unseen(given: &Arguments) -> Option<Value> {
    let fields = if given.len() == 3 { list(given, 2)?.as_slice() } else { &[] };
    let identity = |item: &Value| {
        let parts: Vec<&Value> = fields.iter().map(|field| &item[text(field)]).collect();
        let parts = if parts.iter().all(|part| part.is_null()) { vec![item] } else { parts };
        let plain = |part: &Value| part.as_str().map_or_else(|| canonical(part), str::to_owned).to_lowercase();
        parts.into_iter().map(|part| plain(part).split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let mut seen: std::collections::HashSet<_> = list(given, 1)?.iter().map(identity).collect();
    Some(list(given, 0)?.iter().filter(|item| !item.is_null() && seen.insert(identity(item))).cloned().collect())
}

/// As in SQL, in any letter case: `%` is any text, and `_` any character.
pub(crate) fn is_like(text: &str, pattern: &str) -> bool {
    let pattern = regex::escape(pattern).replace('%', ".*").replace('_', ".");
    regex::Regex::new(&format!("(?is)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}
