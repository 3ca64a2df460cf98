//! The four forms of a schema, as JSON Schema.

use serde_json::{Map, Value, json};

const TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];
/// What a field may carry that is no JSON Schema.
const NOT_SCHEMA: [&str; 5] = ["id", "name", "optional", "expectations", "required_by_default"];

fn from_word(word: &str) -> Result<Value, String> {
    let word = word.trim().trim_end_matches('!');
    match word.strip_prefix("array[").and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if let Some(fields) = inner.strip_prefix("object:") => {
            let fields = serde_json::from_str(&fields.replace('\'', "\""))
                .map_err(|_| format!("`{word}` does not list fields"))?;
            Ok(json!({"type": "array", "items": from_fields(&fields, &[], false)?}))
        }
        Some(inner) => Ok(json!({"type": "array", "items": from_word(inner)?})),
        None if TYPES.contains(&&*word.to_lowercase()) => Ok(json!({"type": word.to_lowercase()})),
        None => Err(format!("`{word}` is not a type")),
    }
}

fn from_field(written: &Value) -> Result<Value, String> {
    let Some(keys) = written.as_object() else {
        return from_word(written.as_str().ok_or("a field's type is a word or a map")?);
    };
    let mut schema = keys.get("type").and_then(Value::as_str).map_or(Ok(json!({})), from_word)?;
    for (key, value) in keys {
        match (key.as_str(), value) {
            ("items", items) => schema[key] = from_field(items)?,
            ("properties", Value::Object(fields)) => {
                let inner = from_fields(
                    fields,
                    keys.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice),
                    false,
                )?;
                schema[key] = inner["properties"].clone();
                schema["required"] = inner["required"].clone();
            }
            ("type", Value::String(_)) | ("required", Value::Bool(_)) => {}
            ("required", _) if keys.contains_key("properties") => {}
            _ if NOT_SCHEMA.contains(&key.as_str()) => {}
            _ => schema[key] = value.clone(),
        }
    }
    Ok(schema)
}

fn from_fields(fields: &Map<String, Value>, listed: &[Value], by_default: bool) -> Result<Value, String> {
    let is_required = |(name, field): &(&String, &Value)| {
        let is_marked = field.as_str().or(field["type"].as_str()).is_some_and(|word| word.ends_with('!'));
        let otherwise = is_marked
            || listed.iter().any(|it| it == *name)
            || field["optional"].as_bool().map_or(by_default, |it| !it);
        field["required"].as_bool().unwrap_or(otherwise)
    };
    let properties =
        fields.iter().map(|(name, field)| Ok((name, from_field(field).map_err(|fault| format!("{name}: {fault}"))?)));
    Ok(json!({
        "type": "object",
        "properties": properties.collect::<Result<Value, String>>()?,
        "required": fields.iter().filter(is_required).map(|(name, _)| name).collect::<Vec<_>>(),
    }))
}

pub fn json_schema(written: &Value, required_by_default: bool) -> Result<Value, String> {
    let keys = written.as_object().ok_or("a schema is a name or a map")?;
    let mut schema = match (&written["fields"], written["type"].as_str()) {
        (Value::Array(fields), _) => {
            let named =
                |field: &Value| Some((field["id"].as_str().or(field["name"].as_str())?.to_owned(), field.clone()));
            let fields = fields.iter().map(named).collect::<Option<_>>().ok_or("a field lacks its `id`")?;
            let by_default = written["required_by_default"].as_bool().unwrap_or(required_by_default);
            let mut schema =
                from_fields(&fields, written["required"].as_array().map_or(&[], Vec::as_slice), by_default)?;
            keys.get("additionalProperties").into_iter().for_each(|it| schema["additionalProperties"] = it.clone());
            schema
        }
        (_, Some("object")) if written["properties"].is_object() => from_field(written)?,
        (_, Some("array")) if keys.contains_key("items") => return from_field(written),
        _ => from_fields(keys, &[], false)?,
    };
    if schema["additionalProperties"].is_null() {
        schema["additionalProperties"] = false.into();
    }
    Ok(schema)
}

/// Of one of a tool's outputs, in which `None` stands for a field that it has no value for.
pub fn of_tool_output(schema: &Value) -> Value {
    let mut item = schema.get("items").unwrap_or(schema).clone();
    let required = item["required"].as_array().cloned().unwrap_or_default();
    for (name, field) in item.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        if !required.iter().any(|it| it == name) {
            *field = json!({"if": {"type": "null"}, "else": field.take()});
        }
    }
    let output =
        json!({"if": {"required": ["source_index", "data"]}, "then": {"properties": {"data": item}}, "else": item});
    json!({"if": {"type": ["array", "null"]}, "then": {"items": output}, "else": item})
}

/// The rules that a schema file holds, for the whole output and for its fields.
pub fn rules(written: &Value) -> Value {
    let own = |holder: &Value| holder["expectations"].as_array().cloned().unwrap_or_default();
    let of_field = |field: &Value| {
        let id = field["id"].clone();
        own(field).into_iter().filter(Value::is_object).map(move |mut rule| {
            rule["field"] = rule.get("field").unwrap_or(&id).clone();
            rule
        })
    };
    written["fields"].as_array().into_iter().flatten().flat_map(of_field).chain(own(written)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_agree() {
        let list = json!({"type": "array", "items": {"type": "string"}});
        let wanted = json!({"type": "object", "properties": {"a": {"type": "number"}, "b": list}, "required": ["a"], "additionalProperties": false});
        for written in [
            json!({"a": "number!", "b": "array[string]"}),
            json!({"a": {"type": "number", "required": true}, "b": {"type": "array", "items": "string"}}),
            json!({"name": "s", "fields": [{"id": "a", "type": "number"}, {"id": "b", "type": "array[string]"}], "required": ["a"]}),
            json!({"required_by_default": true, "fields": [{"id": "a", "type": "number"}, {"id": "b", "type": "array[string]", "optional": true}]}),
            json!({"type": "object", "properties": {"a": {"type": "number"}, "b": list}, "required": ["a"]}),
        ] {
            assert_eq!(json_schema(&written, false).as_ref(), Ok(&wanted), "{written}");
        }
        let nested = json_schema(&json!({"type": "array[object:{'k': 'string!'}]"}), false).unwrap();
        assert_eq!(nested["properties"]["type"]["items"]["required"], json!(["k"]));
        assert_eq!(json_schema(&json!({"a": "strng"}), false), Err("a: `strng` is not a type".to_owned()));
    }
}
