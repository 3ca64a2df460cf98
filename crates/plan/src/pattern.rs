//! Matching text against patterns, for a known amount of work.

use std::collections::HashMap;

use regex_syntax::hir::{Hir, HirKind};
use serde_json::Value;

use crate::{Fuel, OutOfFuel};

/// What it costs to look at one character, as opposed to copying it.
const UNITS_PER_STEP: usize = 2;

/// As in SQL, in any letter case: `%` is any text, and `_` any character.
pub(crate) fn is_like(text: &str, pattern: &str, fuel: &Fuel) -> Result<bool, OutOfFuel> {
    fuel.spend(UNITS_PER_STEP * (text.len() + pattern.len()))?;
    let text = in_one_case(text);
    let pattern = in_one_case(pattern);
    let mut parts = pattern.split('%');
    let Some(mut rest) = after_prefix(&text, parts.next().unwrap_or_default(), fuel)? else { return Ok(false) };
    let Some(last) = parts.next_back() else { return Ok(rest.is_empty()) };
    // The earliest match of a part leaves the most room for the others, so no choice is ever taken back.
    for part in parts {
        match after_first(rest, part, fuel)? {
            Some(after) => rest = after,
            None => return Ok(false),
        }
    }
    let mut from_end = rest.chars().rev();
    Ok(last.chars().rev().all(|wanted| from_end.next().is_some_and(|found| fits(found, wanted))))
}

/// One character for each, so that `_` counts as it would in the original.
fn in_one_case(text: &str) -> String {
    fn only(mut characters: impl ExactSizeIterator<Item = char>) -> Option<char> {
        if characters.len() == 1 { characters.next() } else { None }
    }
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let fold = |character: char| {
        let upper = only(character.to_uppercase()).unwrap_or(character);
        only(upper.to_lowercase()).unwrap_or(upper)
    };
    text.chars().map(fold).collect()
}

fn fits(found: char, wanted: char) -> bool {
    wanted == '_' || wanted == found
}

fn after_prefix<'a>(text: &'a str, part: &str, fuel: &Fuel) -> Result<Option<&'a str>, OutOfFuel> {
    let mut characters = text.chars();
    for wanted in part.chars() {
        fuel.spend(UNITS_PER_STEP)?;
        if !characters.next().is_some_and(|found| fits(found, wanted)) {
            return Ok(None);
        }
    }
    Ok(Some(characters.as_str()))
}

fn after_first<'a>(text: &'a str, part: &str, fuel: &Fuel) -> Result<Option<&'a str>, OutOfFuel> {
    if !part.contains('_') {
        return Ok(text.split_once(part).map(|(_, after)| after));
    }
    for (start, _) in text.char_indices() {
        if let Some(after) = after_prefix(&text[start..], part, fuel)? {
            return Ok(Some(after));
        }
    }
    Ok(None)
}

/// The most steps that a regular expression takes for each byte of text: its length, with repetitions written out.
pub(crate) fn steps_per_byte(regex: &str) -> usize {
    fn width(part: &Hir) -> usize {
        match part.kind() {
            HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
            HirKind::Literal(literal) => literal.0.len(),
            HirKind::Capture(capture) => width(&capture.sub),
            HirKind::Repetition(repetition) => {
                let copies = repetition.max.unwrap_or(repetition.min).max(1);
                width(&repetition.sub).saturating_mul(copies as usize)
            }
            HirKind::Concat(parts) | HirKind::Alternation(parts) => {
                parts.iter().map(width).fold(0, usize::saturating_add)
            }
        }
    }
    // A schema's pattern may look around, which this parser refuses. Its engine has a limit of its own for that.
    regex_syntax::parse(regex).map_or(regex.len(), |parsed| width(&parsed))
}

/// The steps that a schema's regular expressions may take for each byte of text.
#[derive(Debug, Default)]
pub(crate) struct PatternSteps {
    anywhere: usize,
    /// Within the fields of each name.
    by_field: HashMap<String, usize>,
}

impl PatternSteps {
    pub fn of(schema: &Value) -> Self {
        let mut steps = Self::default();
        steps.collect(schema, None);
        steps
    }

    pub fn for_value(&self, value: &Value) -> usize {
        let has_no_pattern = self.anywhere == 0 && self.by_field.is_empty();
        if has_no_pattern { 0 } else { self.total(value, self.anywhere) }
    }

    /// `field` is the name of the nearest property around this part of the schema.
    fn collect(&mut self, schema: &Value, field: Option<&str>) {
        for inner in schema.as_array().into_iter().flatten() {
            self.collect(inner, field);
        }
        let Some(keywords) = schema.as_object() else { return };
        let of_keys = schema["patternProperties"].as_object().into_iter().flat_map(|patterns| patterns.keys());
        for pattern in of_keys.map(String::as_str).chain(schema["pattern"].as_str()) {
            let steps = match field {
                Some(field) => self.by_field.entry(field.to_owned()).or_default(),
                None => &mut self.anywhere,
            };
            *steps = steps.saturating_add(steps_per_byte(pattern));
        }
        for (keyword, inner) in keywords {
            match (keyword.as_str(), inner) {
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        self.collect(property, Some(name));
                    }
                }
                ("$defs" | "definitions", _) => self.collect(inner, None),
                _ => self.collect(inner, field),
            }
        }
    }

    fn total(&self, value: &Value, per_byte: usize) -> usize {
        match value {
            Value::String(text) => text.len().saturating_mul(per_byte),
            Value::Array(items) => items.iter().map(|item| self.total(item, per_byte)).fold(0, usize::saturating_add),
            Value::Object(fields) => {
                let of_field = |(name, field): (&String, &Value)| {
                    let within = per_byte.saturating_add(self.by_field.get(name).copied().unwrap_or(0));
                    self.total(field, within).saturating_add(name.len().saturating_mul(per_byte))
                };
                fields.iter().map(of_field).fold(0, usize::saturating_add)
            }
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of up to `length` of the characters.
    fn texts(characters: &str, length: usize) -> Vec<String> {
        if length == 0 {
            return vec![String::new()];
        }
        let shorter = texts(characters, length - 1);
        let longer = characters.chars().flat_map(|first| shorter.iter().map(move |rest| format!("{first}{rest}")));
        longer.chain([String::new()]).collect()
    }

    #[test]
    fn like_agrees_with_a_regular_expression() {
        for pattern in texts("aÉ%_", 4) {
            let regex = format!("(?is)^{}$", pattern.replace('%', ".*").replace('_', "."));
            let regex = regex::Regex::new(&regex).unwrap();
            for text in texts("Aé\n", 4) {
                assert_eq!(is_like(&text, &pattern, &Fuel::full()), Ok(regex.is_match(&text)), "{text:?} {pattern}");
            }
        }
    }

    #[test]
    fn repetitions_are_written_out() {
        assert_eq!(steps_per_byte(r"(ab|\w){10}x+"), 31);
    }
}
