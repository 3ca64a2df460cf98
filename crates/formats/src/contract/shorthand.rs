//! Schemas as contracts write them: JSON Schema, or the shorthand `field: type`.

use quorate_plan::Schema;
use serde_json::{Map, Value, json};

use crate::FaultCode;
use crate::fault::suggest;
use crate::report::Report;
use crate::source::At;

const TYPES: [&str; 8] = ["string", "number", "integer", "boolean", "object", "array", "date", "any"];

const KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema additionalItems \
    additionalProperties allOf anyOf const contains contentEncoding contentMediaType contentSchema default definitions \
    dependencies dependentRequired dependentSchemas deprecated description discriminator else enum example examples exclusiveMaximum \
    exclusiveMinimum format if items maxContains maxItems maxLength maxProperties maximum minContains minItems \
    minLength minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties \
    propertyNames readOnly required then title type unevaluatedItems unevaluatedProperties uniqueItems writeOnly";

pub(super) fn schema(written: &Map<String, Value>, at: &At, report: &mut Report) -> Option<Schema> {
    let is_meant_as_shorthand = !written.keys().all(|key| is_keyword(key))
        && !["type", "properties"].iter().any(|key| written.contains_key(*key));
    if is_meant_as_shorthand && report_unknown_types(written, at, report) {
        return None;
    }
    let json = from_shorthand(written).unwrap_or_else(|| written.clone().into());
    check_keywords(&json, at, report);
    let remedy = "write a JSON Schema that refers to nothing outside itself, or a map of field to type";
    Schema::parse(json).map_err(|reason| report.error(at, FaultCode::InvalidSchema, reason, remedy)).ok()
}

/// A map is shorthand when all its values are types, unless its `type` key is best read as JSON Schema's.
fn from_shorthand(fields: &Map<String, Value>) -> Option<Value> {
    let describes_itself = fields.len() == 1 || fields.contains_key("properties") || fields.contains_key("items");
    if fields.is_empty()
        || fields.get("properties").is_some_and(Value::is_object)
        || (fields.contains_key("type") && describes_itself)
    {
        return None;
    }
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, written) in fields {
        let schema = match written {
            Value::String(word) => {
                let mut schema = from_word(word.trim_end_matches('?'))?;
                match (word.ends_with('?'), schema.get_mut("type")) {
                    // Models and other programs often say "none" with a null.
                    (true, Some(name)) => *name = json!([name, "null"]),
                    (true, None) => {}
                    (false, _) => required.push(name),
                }
                schema
            }
            Value::Object(inner) => {
                required.push(name);
                from_shorthand(inner)?
            }
            _ => return None,
        };
        properties.insert(name.clone(), schema);
    }
    Some(json!({"type": "object", "required": required, "properties": properties}))
}

fn from_word(word: &str) -> Option<Value> {
    let item = word.strip_suffix("[]");
    let schema = match item.unwrap_or(word).to_lowercase().as_str() {
        "any" => json!({}),
        "date" => json!({"type": "string", "format": "date"}),
        name if TYPES.contains(&name) => json!({"type": name}),
        _ => return None,
    };
    Some(if item.is_some() { json!({"type": "array", "items": schema}) } else { schema })
}

fn is_keyword(key: &str) -> bool {
    key.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == key)
}

/// Reports the words that keep a map of fields from being shorthand. Returns whether there are any.
fn report_unknown_types(fields: &Map<String, Value>, at: &At, report: &mut Report) -> bool {
    let mut found = false;
    for (name, written) in fields {
        match written {
            Value::String(word) if from_word(word.trim_end_matches('?')).is_none() => {
                report.error(
                    &at.join(name),
                    FaultCode::InvalidSchema,
                    format!("`{word}` is not a type"),
                    suggest(word, TYPES),
                );
                found = true;
            }
            Value::Object(inner) => found |= report_unknown_types(inner, &at.join(name), report),
            _ => {}
        }
    }
    found
}

/// JSON Schema ignores keywords that it does not know, so a misspelt one would silently check nothing.
fn check_keywords(schema: &Value, at: &At, report: &mut Report) {
    let Some(keywords) = schema.as_object() else { return };
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("properties" | "$defs", Value::Object(inner)) => {
                inner.iter().for_each(|(name, inner)| check_keywords(inner, &at.join(key).join(name), report));
            }
            ("items", inner) => check_keywords(inner, &at.join(key), report),
            _ if is_keyword(key) => {}
            _ => {
                let message =
                    format!("`{key}` is no JSON Schema keyword, and the shorthand cannot be mixed with JSON Schema");
                report.error(&at.join(key), FaultCode::InvalidSchema, message, suggest(key, KEYWORDS.split(' ')));
            }
        }
    }
}
