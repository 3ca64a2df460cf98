//! Schemas as contracts write them: JSON Schema, or the shorthand `field: type`.

use quorate_plan::Schema;
use serde_json::{Map, Value, json};

use super::report::Report;
use crate::Code;
use crate::fault::suggest;
use crate::source::At;

const TYPES: [&str; 8] = ["string", "number", "integer", "boolean", "object", "array", "date", "any"];

const KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema additionalItems \
    additionalProperties allOf anyOf const contains contentEncoding contentMediaType contentSchema default definitions \
    dependencies dependentRequired dependentSchemas deprecated description else enum examples exclusiveMaximum \
    exclusiveMinimum format if items maxContains maxItems maxLength maxProperties maximum minContains minItems \
    minLength minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties \
    propertyNames readOnly required then title type unevaluatedItems unevaluatedProperties uniqueItems writeOnly";

pub(super) fn schema(written: &Map<String, Value>, at: &At, report: &mut Report) -> Option<Schema> {
    let json = from_shorthand(written).unwrap_or_else(|| written.clone().into());
    check_keywords(&json, at, report);
    let remedy = "write a JSON Schema that refers to nothing outside itself, or a map of field to type";
    Schema::parse(json).map_err(|reason| report.error(at, Code::InvalidSchema, reason, remedy)).ok()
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
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, written) in fields {
        let schema = match written {
            Value::String(word) => {
                if !word.ends_with('?') {
                    required.push(name);
                }
                from_word(word.trim_end_matches('?'))?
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

/// JSON Schema ignores keywords that it does not know, so a misspelt one would silently check nothing.
fn check_keywords(schema: &Value, at: &At, report: &mut Report) {
    let Some(keywords) = schema.as_object() else { return };
    let is_keyword = |key: &str| key.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == key);
    let meant_as_shorthand = !keywords.keys().any(|key| is_keyword(key));
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("properties" | "$defs", Value::Object(inner)) => {
                inner.iter().for_each(|(name, inner)| check_keywords(inner, &at.join(key).join(name), report));
            }
            ("items", inner) => check_keywords(inner, &at.join(key), report),
            _ if is_keyword(key) => {}
            (_, Value::String(word)) if meant_as_shorthand && from_word(word.trim_end_matches('?')).is_none() => {
                report.error(
                    &at.join(key),
                    Code::InvalidSchema,
                    format!("`{word}` is not a type"),
                    suggest(word, TYPES),
                );
            }
            (_, Value::String(_))
                if meant_as_shorthand
                    && keywords.values().all(Value::is_string)
                    && from_shorthand(keywords).is_none() => {}
            _ => {
                let message =
                    format!("`{key}` is no JSON Schema keyword, and the shorthand cannot be mixed with JSON Schema");
                report.error(&at.join(key), Code::InvalidSchema, message, suggest(key, KEYWORDS.split(' ')));
            }
        }
    }
}
