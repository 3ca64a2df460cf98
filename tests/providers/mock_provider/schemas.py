"""The providers' rules on JSON Schema."""

import re
from collections.abc import Iterator

from .strict import Json, require

ANNOTATIONS = {"title", "description", "default"}
ANTHROPIC_KEYWORDS = ANNOTATIONS | {"type", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "definitions", "format"}
ANTHROPIC_KEYWORDS |= {"properties", "required", "additionalProperties", "items", "minItems", "pattern"}
ANTHROPIC_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}


def children(schema: Json) -> list[Json]:
    named = [it for name in ("properties", "$defs", "definitions") for it in schema.get(name, {}).values()]
    listed = [it for name in ("anyOf", "oneOf", "allOf", "prefixItems") for it in schema.get(name, [])]
    single = [schema.get(name) for name in ("items", "additionalProperties", "not")]
    return [it for it in named + listed + single if isinstance(it, dict)]


def nodes(schema: Json) -> Iterator[Json]:
    yield schema
    for child in children(schema):
        yield from nodes(child)


def has_type(schema: Json, name: str) -> bool:
    types = schema.get("type", [])
    return name in (types if isinstance(types, list) else [types])


def loops(root: Json, schema: Json, only_required: bool, passed: tuple[str, ...] = ()) -> bool:
    if reference := schema.get("$ref"):
        target = root
        for step in reference.split("/")[1:]:
            require(step in target, f"{reference} leads nowhere")
            target = target[step]
        return reference in passed or loops(root, target, only_required, (*passed, reference))
    properties = schema.get("properties", {})
    followed = {name: it for name, it in properties.items() if not only_required or name in schema.get("required", [])}
    inner = children(schema | {"properties": followed, "$defs": {}, "definitions": {}})
    return any(loops(root, child, only_required, passed) for child in inner)


def check_tool(name: str, parameters: Json) -> None:
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "a tool's name is malformed")
    require(parameters.get("type") == "object", "a tool's parameters must be an object")


def check_for_openai(schema: Json, is_strict: bool) -> None:
    require(schema.get("type") == "object", "the root must be an object")
    for node in nodes(schema):
        require("items" in node or not has_type(node, "array"), "array schema missing items")
        if is_strict and has_type(node, "object"):
            requires_all = set(node.get("required", [])) == set(node.get("properties", {}))
            require(requires_all and node.get("additionalProperties") is False, "strict objects must be closed")


def check_for_anthropic(schema: Json) -> None:
    require(not loops(schema, schema, only_required=False), "recursive schemas are not supported")
    for node in nodes(schema):
        require(set(node) <= ANTHROPIC_KEYWORDS, f"{sorted(set(node) - ANTHROPIC_KEYWORDS)} not supported")
        require(set(node) & {"type", "enum", "const", "anyOf", "allOf", "$ref"}, "a schema must have a type")
        require(node.get("additionalProperties") is False or not has_type(node, "object"), "objects must be closed")
        require(node.get("minItems", 0) <= 1, "minItems must be 0 or 1")
        require(node.get("format", "date") in ANTHROPIC_FORMATS, "the format is not supported")
        require("anyOf" not in node or set(node) <= ANNOTATIONS | {"anyOf", "$defs"}, "anyOf must stand alone")
        require(not any(isinstance(it, dict | list) for it in node.get("enum", [])), "enums must be of simple values")


def check_for_gemini(schema: Json) -> None:
    require(not loops(schema, schema, only_required=True), "a reference loops through required properties")
    for node in nodes(schema):
        require("$ref" not in node or all(name.startswith("$") for name in node), "$ref must have no siblings")
