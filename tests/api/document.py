"""Values against the OpenAPI document. Schemathesis reads no events, and lets undescribed fields pass."""

import json
from pathlib import Path

import jsonschema_rs

DOCUMENT = json.loads((Path(__file__).parents[2] / "docs/openapi.json").read_text())


def closed(schema):
    """The document lets objects gain fields, but it must describe those that they have now."""
    if not isinstance(schema, dict):
        return [closed(item) for item in schema] if isinstance(schema, list) else schema
    is_whole = "type" in schema and "properties" in schema
    return {name: closed(item) for name, item in schema.items()} | ({"additionalProperties": False} if is_whole else {})


SCHEMAS = {name: closed(it) for name, it in DOCUMENT["components"]["schemas"].items()}


def validate(schema, value):
    jsonschema_rs.Draft202012Validator(schema | {"components": {"schemas": SCHEMAS}}).validate(value)
    return value


def check(name, value):
    return validate({"$ref": f"#/components/schemas/{name}"}, value)


def check_answer(method, route, value):
    """For a route whose answer has no schema with a name."""
    answer = DOCUMENT["paths"][route][method]["responses"]["200"]
    return validate(closed(answer["content"]["application/json"]["schema"]), value)
