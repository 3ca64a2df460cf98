//! Users' schemas, in the forms that providers take. No form rules out an answer that the schema describes: where a
//! provider has none such, the schema stays in the prompt alone. Every answer is checked against the original.

use serde_json::{Map, Value, json};

use super::json::{field, fields};

/// References are written out, and a schema that refers to itself would never end.
const MOST_NODES: usize = 5000;
const DEEPEST: usize = 32;
const ANTHROPIC_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// Changes the schema and each one inside it.
fn visit(schema: &mut Value, change: &impl Fn(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else { return };
    change(keywords);
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|it| visit(it, change))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(all)) => {
                all.iter_mut().for_each(|it| visit(it, change))
            }
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
}

/// OpenAI refuses a list without `items`, even outside its strict mode. An empty schema says the same.
pub fn with_items(schema: &Value) -> Value {
    let mut schema = schema.clone();
    visit(&mut schema, &|keywords| {
        let kind = keywords.get("type").unwrap_or(&Value::Null);
        if kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array"))) {
            keywords.entry("items").or_insert(json!({}));
        }
    });
    schema
}

/// Every provider wants a tool's parameters to say that they are an object.
pub fn parameters(schema: &Value) -> Value {
    let mut schema = with_items(schema);
    fields(&mut schema).entry("type").or_insert(json!("object"));
    fields(field(&mut schema, "properties"));
    schema
}

/// Gemini takes nothing beside a reference, and knows `enum` but not `const`.
pub fn for_gemini(schema: &Value) -> Value {
    let mut schema = schema.clone();
    visit(&mut schema, &|keywords| {
        if keywords.contains_key("$ref") {
            keywords.retain(|keyword, _| keyword.starts_with('$'));
        }
        if let Some(only) = keywords.shift_remove("const") {
            keywords.insert("enum".to_owned(), json!([only]));
        }
    });
    schema
}

/// Anthropic takes only objects that list all their keys, and no limits on numbers, lengths or counts.
pub fn for_anthropic(schema: &Value) -> Option<Value> {
    Closer { root: schema, nodes_left: MOST_NODES }.close(schema, 0)
}

struct Closer<'a> {
    root: &'a Value,
    nodes_left: usize,
}

impl Closer<'_> {
    fn close(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        self.nodes_left = self.nodes_left.checked_sub(1).filter(|_| depth < DEEPEST)?;
        let has = |keyword: &str| schema.get(keyword).is_some();
        let ways = ["$ref", "allOf", "anyOf", "oneOf", "type"].into_iter().filter(|keyword| has(keyword)).count();
        if ways > 1 || (has("properties") && !has("type")) {
            return None;
        }
        let mut closed = if let Some(reference) = schema["$ref"].as_str() {
            self.close(self.root.pointer(reference.strip_prefix('#')?)?, depth + 1)?
        } else if let Some(all) = schema["allOf"].as_array() {
            let [only] = &all[..] else { return None };
            self.close(only, depth + 1)?
        } else if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            let options: Option<Vec<Value>> = options.iter().map(|option| self.close(option, depth + 1)).collect();
            json!({"anyOf": options?})
        } else {
            self.close_typed(schema, depth)?
        };
        if has("description") {
            closed["description"] = schema["description"].clone();
        }
        Some(closed)
    }

    fn close_typed(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let mut closed = Map::new();
        for keyword in ["type", "enum", "const"] {
            closed.extend(schema.get(keyword).map(|value| (keyword.to_owned(), value.clone())));
        }
        let mut literals = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        if closed.is_empty() || literals.any(|literal| literal.is_object() || literal.is_array()) {
            return None;
        }
        let mut closed = Value::Object(closed);
        let types = quorate_plan::types(schema);
        if schema["format"].as_str().is_some_and(|format| ANTHROPIC_FORMATS.contains(&format)) {
            closed["format"] = schema["format"].clone();
        }
        if types.contains(&"array") {
            let items = schema.get("items").filter(|_| schema.get("prefixItems").is_none())?;
            closed["items"] = self.close(items, depth + 1)?;
        }
        if types.contains(&"object") {
            closed["properties"] = self.close_properties(schema, depth)?;
            closed["required"] = schema.get("required").cloned().unwrap_or(json!([]));
            closed["additionalProperties"] = false.into();
        }
        Some(closed)
    }

    fn close_properties(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let properties = schema["properties"].as_object().filter(|properties| !properties.is_empty())?;
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let wants_other_keys = schema.get("additionalProperties").is_some_and(|others| *others != false)
            || schema.get("patternProperties").is_some()
            || required.any(|name| !properties.contains_key(name));
        if wants_other_keys {
            return None;
        }
        properties.iter().map(|(name, inner)| Some((name.clone(), self.close(inner, depth + 1)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(inner: Value) -> Value {
        json!({"type": "object", "required": ["it"], "properties": {"it": inner}, "$defs": {"n": {"type": "integer"}}})
    }

    #[test]
    fn anthropic_gets_only_the_keywords_that_it_takes() {
        for (written, sent) in [
            (json!({"type": "string", "maxLength": 3, "format": "iri"}), json!({"type": "string"})),
            (json!({"$ref": "#/$defs/n", "description": "d"}), json!({"type": "integer", "description": "d"})),
            (json!({"oneOf": [{"const": 1}], "discriminator": {}}), json!({"anyOf": [{"const": 1}]})),
            (
                json!({"type": "array", "maxItems": 2, "items": {"enum": ["a"]}}),
                json!({"type": "array", "items": {"enum": ["a"]}}),
            ),
        ] {
            let closed = for_anthropic(&holding(written)).unwrap();
            assert_eq!((&closed["properties"]["it"], &closed["additionalProperties"]), (&sent, &json!(false)));
        }
    }

    #[test]
    fn a_schema_that_would_change_its_meaning_is_not_sent_to_anthropic() {
        for written in [
            json!({}),
            json!({"type": "object"}),
            json!({"type": "array"}),
            json!({"type": "object", "properties": {"a": {"type": "null"}}, "additionalProperties": true}),
            json!({"type": "object", "properties": {"a": {"type": "null"}}, "required": ["b"]}),
            json!({"enum": [[1]]}),
            json!({"$ref": "#"}),
        ] {
            assert_eq!(for_anthropic(&holding(written.clone())), None, "{written}");
        }
    }
}
