//! Labels and priority: what a run is filed under, whose it is, and whether it may overtake others.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use quorate_plan::MOST_LABELS;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Run;

pub type Labels = BTreeMap<String, String>;

pub const TENANT: &str = "tenant";
const MOST_VALUE_BYTES: usize = 256;

pub fn check_label(name: &str, value: &str) -> Result<(), String> {
    if !quorate_plan::is_name(name) {
        return Err("a label's name is letters, digits, `-` and `_`".to_owned());
    }
    if !(1..=MOST_VALUE_BYTES).contains(&value.len()) || value.contains(char::is_control) {
        return Err(format!("the label `{name}` takes 1 to {MOST_VALUE_BYTES} bytes, on one line"));
    }
    Ok(())
}

/// Reads `NAME=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write a label as NAME=VALUE")?;
    let name = name.trim();
    let value = value.trim();
    check_label(name, value)?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn collect_labels(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Labels, String> {
    let mut labels = Labels::new();
    for (name, value) in pairs {
        if labels.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(format!("the label `{name}` is given two values"));
        }
        labels.insert(name, value);
        if labels.len() > MOST_LABELS {
            return Err(format!("a run has at most {MOST_LABELS} labels"));
        }
    }
    Ok(labels)
}

/// Reads an event's attribute: pairs with commas between, in which a comma is `%2C`.
pub(crate) fn parse_labels(text: &str) -> Result<Labels, String> {
    let mut pairs = Vec::new();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let pair = percent_decode_str(pair).decode_utf8().map_err(|_| "a label is not UTF-8")?;
        pairs.push(parse_label(&pair)?);
    }
    collect_labels(pairs)
}

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(name, value)| labels.get(name) == Some(value))
}

/// The same, for an outcome as JSON.
pub fn shows_labels(shown: &Value, wanted: &Labels) -> bool {
    wanted.iter().all(|(name, value)| shown["labels"][name] == *value)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Normal,
    Urgent,
}

impl Priority {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Urgent => "urgent",
        }
    }
}

impl std::str::FromStr for Priority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_lowercase() {
            "normal" => Ok(Self::Normal),
            "urgent" => Ok(Self::Urgent),
            _ => Err("a priority is `normal` or `urgent`".to_owned()),
        }
    }
}

impl Run {
    pub fn tenant(&self) -> Option<&str> {
        self.labels.get(TENANT).map(String::as_str)
    }

    /// The workflow that was triggered: its own, or that of its outermost ancestor.
    pub fn root_workflow(&self) -> &str {
        self.ancestry.as_ref().and_then(|ancestry| ancestry.root_workflow.as_ref()).unwrap_or(&self.workflow_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_is_read_as_people_type_it_or_names_its_fault() {
        let read = parse_labels(" tenant = acme, subject=Doe%2C J=1 ,tenant=acme,").unwrap();
        assert_eq!(read, [("subject".into(), "Doe, J=1".into()), ("tenant".into(), "acme".into())].into());
        let many: String = (0..=MOST_LABELS).map(|number| format!("l{number}=v,")).collect();
        for (text, fault) in [
            ("acme", "NAME=VALUE"),
            ("tenant=", "1 to 256"),
            ("tenant=a%00b", "one line"),
            ("a b=c", "letters"),
            ("tenant=a,tenant=b", "two values"),
            (&many, "at most 16"),
        ] {
            assert!(parse_labels(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
