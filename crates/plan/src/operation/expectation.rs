//! Rules for what an output holds, beyond its schema.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::list;
use crate::expr::{is_like, text};
use crate::{Expr, Names, canonical, is_truthy};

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
    fn passes(&self, value: &Value) -> bool {
        let words = |value: &Value| text(value).split_whitespace().count();
        let is_within = |count, min: &Option<usize>, max: &Option<usize>| {
            min.is_none_or(|it| count >= it) && max.is_none_or(|it| count <= it)
        };
        let found = |wanted: &[Value], is_cased: bool| {
            let fold = |value| if is_cased { text(value) } else { text(value).to_lowercase() };
            let whole = fold(value);
            wanted.iter().filter(|part| whole.contains(&fold(part))).count()
        };
        match self {
            Self::NotNull {} => is_truthy(value) || value.is_number() || value.is_boolean(),
            Self::NoNullFields { exclude } => {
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
            Self::AcceptedValues { values } => values.iter().any(|it| canonical(it) == canonical(value)),
            Self::MatchesRegex { pattern, negate } => {
                regex::Regex::new(pattern).is_ok_and(|it| it.is_match(&text(value)) != *negate)
            }
            Self::MatchLikePattern { like_pattern, negate } => is_like(&text(value), like_pattern) != *negate,
            Self::NoForbiddenPhrases { phrases, case_sensitive } => found(phrases, *case_sensitive) == 0,
            Self::ContainsTermsFrom { terms, min_matches } => found(terms, false) >= min_matches.unwrap_or(1),
        }
    }
}

impl Expectation {
    pub(super) fn judged_in(&self) -> Option<&String> {
        if let Judged::In(name) = &self.judged { Some(name) } else { None }
    }

    fn fault(&self, output: &Value, names: &dyn Names) -> Option<String> {
        match &self.judged {
            _ if self.when.as_ref().is_some_and(|when| !when.holds(output)) => None,
            Judged::Holds(condition) => (!condition.holds(output)).then(|| "its condition does not hold".to_owned()),
            Judged::In(name) => {
                let ruling = names.get(name).unwrap_or(&Value::Null);
                (ruling != true && ruling["passed"] != true)
                    .then(|| ruling["detail"].as_str().unwrap_or("it was not accepted").to_owned())
            }
            Judged::Here(selector, test) => {
                let values = selector.as_ref().map_or_else(|| Some(vec![output.clone()]), |it| it.select(output));
                let is_met = values.is_some_and(|values| values.iter().all(|value| test.passes(value)));
                (!is_met).then(|| {
                    format!(
                        "{} must meet {}",
                        selector.as_ref().map_or("the answer".into(), |it| json!(it)),
                        json!(test)
                    )
                })
            }
        }
    }
}

/// `{verdict, feedback}`. The feedback is for the model, and is null if the output passes.
pub(super) fn verdict(rules: &[Expectation], output: &Value, names: &dyn Names) -> Value {
    let items = if output.is_array() { list(output) } else { std::slice::from_ref(output) };
    let judged: Vec<_> =
        rules.iter().map(|rule| (rule, items.iter().find_map(|item| rule.fault(item, names)))).collect();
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
