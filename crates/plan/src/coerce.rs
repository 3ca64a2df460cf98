//! Turning text into the types that a schema asks for: cells of a table, and the `schema-normalise` transform.

use std::sync::LazyLock;

use chrono::NaiveDate;
use regex::Regex;
use serde_json::Value;

use crate::schema::types;
use crate::{Fuel, OutOfFuel, Schema};

impl Schema {
    /// Converts what has one clear reading, fills in defaults, and drops the fields that a closed object forbids.
    /// Anything else is left for [`Schema::check`] to name.
    pub fn normalise(&self, value: &mut Value, fuel: &Fuel) -> Result<(), OutOfFuel> {
        normalise(self.json(), value, fuel)
    }

    /// Converts one field of a record from the text of a cell.
    pub fn read_cell(&self, field: &str, text: &str) -> Result<Value, String> {
        from_text(&self.json()["properties"][field], text)
    }
}

fn normalise(schema: &Value, value: &mut Value, fuel: &Fuel) -> Result<(), OutOfFuel> {
    match value {
        Value::String(text) => {
            fuel.spend(schema["enum"].as_array().map_or(0, Vec::len))?;
            if let Ok(converted) = from_text(schema, text) {
                *value = converted;
            }
        }
        Value::Number(_) | Value::Bool(_) if matches!(types(schema)[..], ["string"] | ["string", "null"]) => {
            *value = value.to_string().into()
        }
        Value::Array(items) => {
            for item in items {
                normalise(&schema["items"], item, fuel)?;
            }
        }
        Value::Object(fields) => {
            let Some(declared) = schema["properties"].as_object() else { return Ok(()) };
            if schema["additionalProperties"] == false {
                fields.retain(|name, _| declared.contains_key(name));
            }
            for (name, schema) in declared {
                fuel.spend(name.len())?;
                if let Some(field) = fields.get_mut(name) {
                    normalise(schema, field, fuel)?;
                } else if let Some(default) = schema.get("default") {
                    fields.insert(name.clone(), fuel.copy(default)?);
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn from_text(schema: &Value, text: &str) -> Result<Value, String> {
    let wanted = types(schema);
    let trimmed = text.trim();
    let wants = |name| wanted.contains(&name);
    let options = schema["enum"].as_array().map_or(&[][..], Vec::as_slice);
    let mut alike = options.iter().filter(|option| option.as_str().is_some_and(|it| it.eq_ignore_ascii_case(trimmed)));
    if let (Some(only), None) = (alike.next(), alike.next()) {
        Ok(only.clone())
    } else if schema["format"] == "date" {
        date(trimmed).map(|date| date.to_string().into())
    } else if wanted.is_empty() || wants("string") {
        Ok(text.into())
    } else if wants("number") || wants("integer") {
        number(trimmed)
    } else if wants("boolean") {
        match trimmed.to_lowercase().as_str() {
            "true" | "yes" | "y" | "1" => Ok(true.into()),
            "false" | "no" | "n" | "0" => Ok(false.into()),
            _ => Err(format!("`{trimmed}` is neither true nor false")),
        }
    } else {
        crate::parse_json(trimmed).map_err(|error| format!("the cell should hold JSON: {error}"))
    }
}

/// Reads `1234.5`, `1,234.50`, `1.234,50`, `1 234` and `12,5`. A lone point is always the decimal point.
fn number(text: &str) -> Result<Value, String> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(-?[1-9][0-9]{0,2}(?:([,.' \x{a0}\x{202f}])[0-9]{3})+)(?:([.,])([0-9]+))?$")
            .expect("a valid pattern")
    });
    let text = text.trim_start_matches('+').replace('\u{2212}', "-");
    let plain = match GROUPED.captures(&text) {
        Some(parts) => {
            let is_lone = parts.get(3).is_none() && parts[1].matches(&parts[2]).count() == 1;
            match &parts[2] {
                "." if is_lone => text.clone(),
                "," if is_lone => {
                    return Err(format!("the comma in `{text}` may mark thousands or decimals; write it without one"));
                }
                separator => {
                    parts[1].replace(separator, "")
                        + &parts.get(4).map_or(String::new(), |it| format!(".{}", it.as_str()))
                }
            }
        }
        None => text.replace(',', "."),
    };
    if crate::long_ids::is_long_id(&plain) {
        return Ok(plain.into());
    }
    let whole = plain.parse::<i64>().map(Value::from).or_else(|_| plain.parse::<u64>().map(Value::from)).ok();
    let float = || plain.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number);
    whole.or_else(float).ok_or_else(|| format!("`{text}` is not a number"))
}

fn date(text: &str) -> Result<NaiveDate, String> {
    const SPELLINGS: [&str; 12] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d-%m-%Y",
        "%m-%d-%Y",
        "%d %B %Y",
        "%d-%B-%Y",
        "%B %d, %Y",
        "%B %d %Y",
        "%Y%m%d",
    ];
    let day = text.trim_end_matches("00:00:00").trim_end_matches([' ', 'T']);
    let mut readings: Vec<_> = SPELLINGS
        .iter()
        .filter_map(|spelling| NaiveDate::parse_from_str(day, spelling).ok())
        .filter(|date| chrono::Datelike::year(date) >= 1000)
        .collect();
    readings.dedup();
    match readings[..] {
        [only] => Ok(only),
        [one, other, ..] => Err(format!("`{text}` may be {one} or {other}; write it as YYYY-MM-DD")),
        [] => Err(format!("`{text}` is not a date with a four-digit year; write it as YYYY-MM-DD")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_and_dates_are_read_as_people_write_them() {
        for text in ["1234.5", "+1234.50", "1,234.50", "1.234,50", "1 234,5", "1234,5", "1.2345E3"] {
            assert_eq!(number(text), Ok(json!(1234.5)), "{text}");
        }
        assert_eq!(number("1,234,567"), Ok(json!(1_234_567)));
        for text in ["2026-03-14", "14.03.2026", "14/3/2026", "3/14/2026", "14 Mar 2026", "March 14, 2026"] {
            assert_eq!(date(text).unwrap().to_string(), "2026-03-14", "{text}");
        }
    }

    #[test]
    fn what_has_two_readings_is_refused() {
        assert!(number("1,234").unwrap_err().contains("thousands or decimals"));
        assert!(date("01/02/2026").unwrap_err().contains("2026-02-01 or 2026-01-02"));
        assert!(number("NaN").is_err() && date("1/2/26").is_err());
    }

    #[test]
    fn normalising_converts_defaults_and_drops() {
        let schema = json!({"additionalProperties": false, "properties": {
            "n": {"type": "integer"}, "id": {"type": "string"}, "tier": {"enum": ["gold"]}, "vat": {"default": 0}}});
        let mut value = json!({"n": " 7", "id": 12, "tier": "Gold ", "junk": 1});
        Schema::parse(schema).unwrap().normalise(&mut value, &Fuel::full()).unwrap();
        assert_eq!(value, json!({"n": 7, "id": "12", "tier": "gold", "vat": 0}));
    }
}
