//! The OpenAPI document. The routes describe themselves, and what holds for all of them is added here.

use axum::http::StatusCode;
use quorate_flow::streaming::TextEvent;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use super::error::Refusal;

type Object = Map<String, Value>;

const DESCRIPTION: &str = "The HTTP API of a Quorate gateway. Each operation names the scope that its key needs in \
    `x-scope`; `admin` includes the others. A gateway with the setting `keyless` takes no key until the first is made, \
    and till then answers only on loopback.\nObjects may gain fields in later releases. Times are RFC 3339, in UTC.";

/// With the schemas that no route names.
#[derive(OpenApi)]
#[openapi(components(schemas(Refusal, TextEvent)))]
struct Shared;

pub fn openapi() -> Value {
    let mut document = json!(Shared::openapi().merge_from(super::all_routes().into_openapi()));
    document["info"] = json!({"title": "Quorate", "version": "1", "description": DESCRIPTION});
    document["security"] = json!([{"key": []}, {"arcflowKey": []}, {"session": []}, {}]);
    document["components"]["securitySchemes"] = json!({
        "key": {"type": "http", "scheme": "bearer"},
        "arcflowKey": {"type": "apiKey", "in": "header", "name": "X-ArcFlow-Api-Key"},
        "session": {"type": "apiKey", "in": "cookie", "name": "quorate_session"},
    });
    visit(&mut document, merge_flattened);
    visit(&mut document["components"]["schemas"], require_nullable);
    for (path, item) in fields_of(&mut document["paths"]) {
        for (_, operation) in fields_of(item) {
            complete_responses(&mut operation["responses"]);
            if let Some(body) = operation.pointer_mut("/requestBody/content/application~1json/schema") {
                never_null(body);
            }
        }
        let parameters: Vec<Value> = path.split('/').filter_map(path_parameter).collect();
        if !parameters.is_empty() {
            item["parameters"] = parameters.into();
        }
    }
    document
}

fn fields_of(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}

/// Changes each object within the value, the innermost first.
fn visit(value: &mut Value, change: fn(&mut Object)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, change)),
        Value::Object(object) => {
            object.values_mut().for_each(|field| visit(field, change));
            change(object);
        }
        _ => {}
    }
}

fn path_parameter(segment: &str) -> Option<Value> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let schema = if name == "run_id" { json!({"type": "string", "format": "uuid"}) } else { json!({"type": "string"}) };
    Some(json!({"name": name, "in": "path", "required": true, "schema": schema}))
}

/// An optional body may be left out, but may not be `null`.
fn never_null(body: &mut Value) {
    if let Some(object) = body.pointer_mut("/oneOf/0") {
        *body = object.take();
    }
}

fn complete_responses(responses: &mut Value) {
    for (status, response) in fields_of(responses) {
        if response["description"].as_str().is_none_or(str::is_empty) {
            let status = status.parse::<StatusCode>().ok();
            response["description"] = json!(status.and_then(|status| status.canonical_reason()));
        }
    }
    if responses.get("default").is_none() {
        responses["default"] = json!({
            "description": "A refusal. 429 and 503 may be sent again, after `Retry-After`",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
        });
    }
    visit(responses, require_nullable);
}

/// A reply has a field that may be null always. One that it may leave out is never null, and says `nullable = false`.
fn require_nullable(schema: &mut Object) {
    let is_nullable = |field: &Value| {
        let has_null_type = field["type"].as_array().is_some_and(|types| types.contains(&json!("null")));
        let has_null_option = field["oneOf"].as_array().is_some_and(|it| it.contains(&json!({"type": "null"})));
        has_null_type || has_null_option
    };
    let Some(Value::Object(fields)) = schema.get("properties") else { return };
    let known = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let required = fields.iter().filter(|(name, field)| known.contains(&json!(name)) || is_nullable(field));
    let names: Value = required.map(|(name, _)| name.as_str()).collect();
    schema.insert("required".to_owned(), names);
}

/// A flattened struct comes as an `allOf`, of which generators of clients make poor types.
fn merge_flattened(schema: &mut Object) {
    let Some(Value::Array(parts)) = schema.shift_remove("allOf") else { return };
    let Some(Value::Object(merged)) = parts.into_iter().reduce(merged) else { return };
    let description = schema.shift_remove("description");
    *schema = merged;
    schema.extend(description.map(|text| ("description".to_owned(), text)));
}

fn merged(mut first: Value, second: Value) -> Value {
    if let Some(Value::Array(options)) = first.get_mut("oneOf") {
        options.iter_mut().for_each(|option| *option = merged(option.take(), second.clone()));
        return first;
    }
    let parts = [&first, &second];
    let properties: Object = parts.iter().flat_map(|it| it["properties"].as_object()).flatten().map(owned).collect();
    let required: Vec<Value> = parts.iter().flat_map(|it| it["required"].as_array()).flatten().cloned().collect();
    first["properties"] = properties.into();
    first["required"] = required.into();
    first
}

fn owned((name, field): (&String, &Value)) -> (String, Value) {
    (name.clone(), field.clone())
}
