//! Rules for what an output holds, beyond its schema.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::list;
use crate::expr::{equal, text};
use crate::pattern::{is_like, steps_per_byte};
use crate::{Expr, Fuel, Names, OutOfFuel, is_truthy};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expectation {
    pub id: String,
    pub kind: String,
    /// Only `error` keeps the output from passing.
    pub severity: String,
    pub hint: Option<String>,
    /// The rule is waived unless this holds of the output.
    pub when: Option<Expr>,
    pub judged: Judged,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Judged {
    Here(Option<Selector>, Test),
    Holds(Expr),
    /// A step has left a boolean or `{passed, detail}` under this name.
    In(String),
}

/// A field, each item of `field[*]`, or the list of several fields' values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Selector {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Test {
    NotNull {},
    NoNullFields {
        #[serde(default)]
        exclude: Vec<String>,
    },
    ItemCount {
        equals: Option<usize>,
        min: Option<usize>,
        max: Option<usize>,
    },
    WordCountBetween {
        min: Option<usize>,
        max: Option<usize>,
    },
    WordCountRatio {
        max_ratio: f64,
    },
    AcceptedValues {
        values: Vec<Value>,
    },
    MatchesRegex {
        pattern: String,
        #[serde(default)]
        negate: bool,
    },
    MatchLikePattern {
        like_pattern: String,
        #[serde(default)]
        negate: bool,
    },
    NoForbiddenPhrases {
        phrases: Vec<Value>,
        #[serde(default)]
        case_sensitive: bool,
    },
    ContainsTermsFrom {
        terms: Vec<Value>,
        min_matches: Option<usize>,
    },
}

impl Selector {
    fn select(&self, output: &Value) -> Option<Vec<Value>> {
        match self {
            Self::Several(fields) => {
                Some(vec![fields.iter().map(|field| output.get(field).cloned()).collect::<Option<_>>()?])
            }
            Self::One(field) => match field.strip_suffix("[*]") {
                Some(field) => output.get(field)?.as_array().cloned(),
                None => Some(vec![output.get(field)?.clone()]),
            },
        }
    }
}

impl Test {
    fn passes_all(&self, values: &[Value], fuel: &Fuel) -> Result<bool, OutOfFuel> {
        for value in values {
            fuel.spend_on(value)?;
        }
        if let Self::MatchesRegex { pattern, negate } = self {
            return all_match(values, pattern, !negate, fuel);
        }
        for value in values {
            if !self.passes(value, fuel)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn passes(&self, value: &Value, fuel: &Fuel) -> Result<bool, OutOfFuel> {
        let words = |value: &Value| text(value).split_whitespace().count();
        let is_within = |count, min: &Option<usize>, max: &Option<usize>| {
            min.is_none_or(|it| count >= it) && max.is_none_or(|it| count <= it)
        };
        Ok(match self {
            Self::NotNull {} => is_truthy(value) || value.is_number() || value.is_boolean(),
            Self::NoNullFields { exclude } => {
                fuel.spend(exclude.len().saturating_mul(value.as_object().map_or(0, |fields| fields.len())))?;
                value.as_object().into_iter().flatten().all(|(key, it)| !it.is_null() || exclude.contains(key))
            }
            Self::ItemCount { equals, min, max } => {
                value.is_array() && is_within(list(value).len(), &equals.or(*min), &equals.or(*max))
            }
            Self::WordCountBetween { min, max } => is_within(words(value), min, max),
            Self::WordCountRatio { max_ratio } => {
                let counts = || list(value).iter().map(words);
                counts().min().zip(counts().max()).is_some_and(|(least, most)| most as f64 <= least as f64 * max_ratio)
            }
            Self::AcceptedValues { values } => is_among(value, values, fuel)?,
            Self::MatchesRegex { pattern, negate } => all_match(std::slice::from_ref(value), pattern, !negate, fuel)?,
            Self::MatchLikePattern { like_pattern, negate } => is_like(&text(value), like_pattern, fuel)? != *negate,
            Self::NoForbiddenPhrases { phrases, case_sensitive } => {
                count_in(value, phrases, *case_sensitive, fuel)? == 0
            }
            Self::ContainsTermsFrom { terms, min_matches } => {
                count_in(value, terms, false, fuel)? >= min_matches.unwrap_or(1)
            }
        })
    }
}

/// Whether the regular expression matches each of the values or, if `wanted` is false, none.
fn all_match(values: &[Value], pattern: &str, wanted: bool, fuel: &Fuel) -> Result<bool, OutOfFuel> {
    const UNITS_PER_STEP: usize = 2;
    let texts: Vec<_> = values.iter().map(text).collect();
    let bytes: usize = texts.iter().map(|text| text.len() + 1).sum();
    fuel.spend(bytes.saturating_mul(steps_per_byte(pattern)).saturating_mul(UNITS_PER_STEP))?;
    Ok(regex::Regex::new(pattern).is_ok_and(|regex| texts.iter().all(|text| regex.is_match(text) == wanted)))
}

fn is_among(value: &Value, accepted: &[Value], fuel: &Fuel) -> Result<bool, OutOfFuel> {
    for option in accepted {
        if equal(option, value, fuel)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// How many of the phrases the value's text holds.
fn count_in(value: &Value, phrases: &[Value], is_cased: bool, fuel: &Fuel) -> Result<usize, OutOfFuel> {
    let fold = |value| if is_cased { text(value).into_owned() } else { text(value).to_lowercase() };
    let whole = fold(value);
    let mut count = 0;
    for phrase in phrases {
        fuel.spend_on(phrase)?;
        fuel.spend(whole.len())?;
        count += usize::from(whole.contains(&fold(phrase)));
    }
    Ok(count)
}

impl Expectation {
    pub(super) fn judged_in(&self) -> Option<&String> {
        if let Judged::In(name) = &self.judged { Some(name) } else { None }
    }

    /// The error says why the rule is not met. One that cannot be evaluated is not.
    fn check(&self, items: &[Value], names: &dyn Names, fuel: &Fuel) -> Result<(), String> {
        let is_waived = |item: &Value| self.when.as_ref().is_some_and(|when| when.test_with(item, fuel) == Ok(false));
        let items: Vec<&Value> = items.iter().filter(|item| !is_waived(item)).collect();
        if items.is_empty() {
            return Ok(());
        }
        match &self.judged {
            Judged::Holds(condition) => {
                for item in items {
                    if !condition.test_with(item, fuel).map_err(|error| error.to_string())? {
                        return Err("its condition does not hold".to_owned());
                    }
                }
                Ok(())
            }
            Judged::In(name) => {
                let ruling = names.get(name).unwrap_or(&Value::Null);
                if ruling == true || ruling["passed"] == true {
                    return Ok(());
                }
                Err(ruling["detail"].as_str().unwrap_or("it was not accepted").to_owned())
            }
            Judged::Here(selector, test) => {
                let subject = selector.as_ref().map_or("the answer".into(), |selector| json!(selector));
                let unmet = || format!("{subject} must meet {}", json!(test));
                let mut values = Vec::new();
                for item in items {
                    match selector {
                        Some(selector) => values.extend(selector.select(item).ok_or_else(unmet)?),
                        None => values.push(item.clone()),
                    }
                }
                match test.passes_all(&values, fuel) {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(unmet()),
                    Err(error) => Err(format!("{subject} cannot be checked: {error}")),
                }
            }
        }
    }
}

/// `{verdict, feedback}`. The feedback is for the model, and is null if the output passes.
pub(super) fn verdict(rules: &[Expectation], output: &Value, names: &dyn Names, fuel: &Fuel) -> Value {
    let items = if output.is_array() { list(output) } else { std::slice::from_ref(output) };
    let judged: Vec<_> = rules.iter().map(|rule| (rule, rule.check(items, names, fuel).err())).collect();
    let failed = || {
        judged.iter().filter_map(|(rule, fault)| Some((*rule, fault.as_ref().filter(|_| rule.severity == "error")?)))
    };
    let outcomes = judged.iter().map(|(rule, fault)| {
        json!({"id": rule.id, "type": rule.kind, "severity": rule.severity, "passed": fault.is_none(), "detail": fault.as_deref().unwrap_or_default()})
    });
    let faults: String =
        failed().map(|(rule, fault)| format!("\n- {fault} {}", rule.hint.as_deref().unwrap_or_default())).collect();
    json!({
        "verdict": {"overall_pass": faults.is_empty(), "failed": failed().map(|(rule, _)| &*rule.id).collect::<Value>(),
            "skipped": [], "outcomes": outcomes.collect::<Value>()},
        "feedback": (!faults.is_empty()).then(|| format!("This earlier answer was not accepted: {output}{faults}")),
    })
}
