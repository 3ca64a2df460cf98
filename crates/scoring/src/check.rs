//! The scorers that need nothing but the run.

use std::sync::Arc;

use quorate_plan::{Expr, Schema, canonical};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::observation::{cost_of, duration_of};
use crate::scorer::Finding;
use crate::{Observation, Scorer};

pub(crate) const EXPRESSION_NAMES: [&str; 5] = ["input", "result", "status", "usage", "steps"];
const SHOWN_CHARACTERS: usize = 300;
/// 0.3 is within 0.1 of 0.2, though not in binary.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    /// These calls, and no others.
    Exact,
    /// Others may come between them.
    #[serde(rename = "in_order")]
    Among,
    /// Each is among the calls, as often as it is named.
    Any,
}

#[derive(Clone, Debug)]
pub(crate) enum Check {
    Equals(Value),
    IsWrittenAs(String),
    HasError(String),
    Contains(Value),
    Matches(Regex),
    Near { wanted: f64, within: f64 },
    Schema(Arc<Schema>),
    VerifierPassed,
    Graded { least: f64 },
    Expression(Expr),
    Tools { wanted: Vec<String>, order: Order },
    MaxCost(f64),
    MaxDuration(u64),
    VerdictComplete,
    Unchanged,
}

pub fn shortened(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

fn are_equal(one: &Value, other: &Value) -> bool {
    canonical(one) == canonical(other)
}

/// A text is itself. Of a list or a map, it is each text within, and of anything else its JSON.
fn any_text(value: &Value, holds: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => holds(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Value::Object(fields) => fields.values().any(|field| any_text(field, holds)),
        Value::Null => false,
        plain => holds(&plain.to_string()),
    }
}

fn contains(value: &Value, wanted: &Value) -> bool {
    match (value, wanted) {
        (_, Value::String(part)) => any_text(value, &|text| text.contains(part.as_str())),
        (Value::Array(items), _) => items.iter().any(|item| are_equal(item, wanted)),
        (Value::Object(fields), Value::Object(some)) => {
            some.iter().all(|(name, field)| fields.get(name).is_some_and(|found| are_equal(found, field)))
        }
        (Value::String(text), plain) => text.contains(&plain.to_string()),
        _ => false,
    }
}

/// As a spreadsheet saves it: `TRUE` for true, and `1,5` for 1.5.
fn is_written_as(value: &Value, cell: &str) -> bool {
    let cell = cell.trim();
    match value {
        Value::String(text) => text.trim() == cell,
        Value::Bool(truth) => cell.eq_ignore_ascii_case(&truth.to_string()),
        Value::Number(number) => {
            let spellings = [cell.replace(',', ""), cell.replace('.', "").replace(',', ".")];
            let has_thousands = |mark| {
                cell.split(mark).skip(1).all(|group| group.split(['.', ',']).next().is_some_and(|it| it.len() == 3))
            };
            let readings = spellings.iter().zip([',', '.']).filter(|(_, mark)| has_thousands(*mark));
            readings.into_iter().any(|(text, _)| text.parse().ok() == number.as_f64())
        }
        _ => serde_json::from_str(cell).is_ok_and(|written| are_equal(value, &written)),
    }
}

fn is_verified(value: &Value) -> bool {
    match value {
        Value::Array(findings) => !findings.is_empty() && findings.iter().all(is_verified),
        finding => finding["verified"] == true,
    }
}

fn were_called(wanted: &[String], order: Order, mut called: Vec<&str>) -> bool {
    match order {
        Order::Exact => called == wanted,
        Order::Among => {
            let mut later = called.into_iter();
            wanted.iter().all(|tool| later.any(|it| it == tool))
        }
        Order::Any => {
            wanted.iter().all(|tool| called.iter().position(|it| it == tool).map(|at| called.remove(at)).is_some())
        }
    }
}

pub(crate) fn graded(grade: Option<f64>, least: f64, place: &str, value: &Value) -> Finding {
    match grade.filter(|grade| (0.0..=1.0).contains(grade)) {
        Some(grade) => Finding {
            grade: Some(grade),
            ..Finding::unless(grade >= least, || format!("{place} is {grade}, below {least}"))
        },
        None => Finding::failed(format!("{place} is {}, and no number from 0 to 1", shortened(value))),
    }
}

impl Check {
    /// Otherwise it looks at the whole run or step, and takes no `path`.
    pub fn reads_value(&self) -> bool {
        !matches!(
            self,
            Self::Expression(_)
                | Self::Tools { .. }
                | Self::MaxCost(_)
                | Self::MaxDuration(_)
                | Self::VerdictComplete
                | Self::Unchanged
        )
    }

    pub fn on_value(&self, place: &str, value: &Value) -> Finding {
        let unless = |is_well, fault: &dyn std::fmt::Display| {
            Finding::unless(is_well, || format!("{place} is {}, {fault}", shortened(value)))
        };
        match self {
            Self::Equals(wanted) => unless(are_equal(value, wanted), &format_args!("not {wanted}")),
            Self::IsWrittenAs(cell) => unless(is_written_as(value, cell), &format_args!("not {cell}")),
            Self::HasError(code) => {
                let is_there = value.as_array().into_iter().flatten().any(|error| error["code"] == **code);
                Finding::unless(is_there, || format!("there is no error {code}"))
            }
            Self::Contains(wanted) => unless(contains(value, wanted), &format_args!("which lacks {wanted}")),
            Self::Matches(pattern) => {
                unless(any_text(value, &|text| pattern.is_match(text)), &format_args!("which does not match {pattern}"))
            }
            Self::Near { wanted, within } => {
                let is_near = value.as_f64().is_some_and(|found| (found - wanted).abs() <= within * (1.0 + ROUNDING));
                unless(is_near, &format_args!("not within {within} of {wanted}"))
            }
            Self::Schema(schema) => {
                let fault = schema.check(place, value).err();
                Finding::unless(fault.is_none(), || fault.unwrap_or_default())
            }
            Self::VerifierPassed => unless(is_verified(value), &"which is not verified"),
            Self::Graded { least } => graded(value.as_f64(), *least, place, value),
            _ => unreachable!("it reads no value"),
        }
    }

    /// `envelope` is the step's, if there is a step.
    pub fn on_run(&self, run: &Observation, step: Option<&str>, envelope: &Value) -> Finding {
        match self {
            Self::Expression(expression) => {
                let steps: Value = run.steps.iter().map(|(id, step)| (id.as_str(), step["result"].clone())).collect();
                let [result, status, usage] = ["result", "status", "usage"].map(|name| &envelope[name]);
                let names =
                    json!({"input": run.input, "result": result, "status": status, "usage": usage, "steps": steps});
                match expression.test(&names) {
                    Ok(holds) => Finding::unless(holds, || format!("`{expression}` does not hold")),
                    Err(error) => Finding::failed(format!("`{expression}`: {error}")),
                }
            }
            Self::Tools { wanted, order } => {
                let called = run.tools_called(step);
                let fault = format!("the tools that were called are [{}]", called.join(", "));
                Finding::unless(were_called(wanted, *order, called), || fault)
            }
            Self::MaxCost(most) => match cost_of(envelope) {
                Some(cost) => Finding::unless(cost <= *most, || format!("it cost {cost}, more than {most}")),
                None => Finding::unscored("its model has no prices".to_owned()),
            },
            Self::MaxDuration(most_ms) => {
                let took_ms = duration_of(envelope);
                Finding::unless(took_ms <= *most_ms, || format!("it took {took_ms} ms, more than {most_ms}"))
            }
            Self::VerdictComplete => match envelope["result"].get("verdict") {
                _ if envelope["status"] != "success" => Finding::failed(format!("it ended as {}", envelope["status"])),
                Some(verdict) => {
                    Finding::unless(verdict == "complete", || format!("its verdict is {}", shortened(verdict)))
                }
                None => Finding::unless(true, String::new),
            },
            Self::Unchanged => Finding::unless(run.differences.is_empty(), || Scorer::CHANGED.to_owned()),
            _ => unreachable!("it reads a value"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_read_as_a_spreadsheet_saves_the_value() {
        for (value, cell, is_equal) in [
            (json!(1.5), "1.5", true),
            (json!(1.5), "1,5", true),
            (json!(15), "1,5", false),
            (json!(15), "1.5", false),
            (json!(1234.5), "1,234.50", true),
            (json!(1234.5), "1.234,50", true),
            (json!(true), "TRUE", true),
            (json!("007"), "7", false),
            (json!([1, "a"]), "[1, \"a\"]", true),
        ] {
            assert_eq!(is_written_as(&value, cell), is_equal, "{value} {cell}");
        }
    }
}
