//! Which of a call's arguments a GET or a DELETE sends. Such a request has no body, so they go into its query.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ARGUMENTS, Piece, Tool, Transport};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// What a `with` names. The tool's `input_schema` names more.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    names: BTreeSet<String>,
    unnamed: Unnamed,
}

/// What becomes of an argument that the request does not use, and that nothing names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unnamed {
    #[default]
    LeftOut,
    Sent,
    Refused,
}

impl Query {
    pub fn add_names(&mut self, names: impl IntoIterator<Item = String>) {
        self.names.extend(names);
    }

    pub fn send_unnamed(&mut self) {
        self.unnamed = Unnamed::Sent;
    }

    pub fn refuse_unnamed(&mut self) {
        self.unnamed = Unnamed::Refused;
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` would not be sent; name it in `with` or in the tool's `input_schema`, or leave it out by `with`")]
pub struct UnsentArgument(String);

/// The fields that a schema names, also in the schemas that it is made of.
fn names_in(root: &Value) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    let mut followed = BTreeSet::new();
    let mut unseen = vec![root];
    while let Some(schema) = unseen.pop() {
        let properties = schema["properties"].as_object().into_iter().flatten();
        names.extend(properties.map(|(name, _)| name.as_str()));
        names.extend(schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str));
        for keyword in ["allOf", "anyOf", "oneOf"] {
            unseen.extend(schema[keyword].as_array().into_iter().flatten());
        }
        unseen.extend(["then", "else"].iter().filter_map(|keyword| schema.get(keyword)));
        if let Some(pointer) = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'))
            && followed.insert(pointer)
        {
            unseen.extend(root.pointer(pointer));
        }
    }
    names
}

impl Tool {
    pub fn takes_query(&self) -> bool {
        matches!(&self.transport, Transport::Http { method, .. } if ["GET", "DELETE"].contains(&method.as_str()))
    }

    pub fn has_fixed_url(&self) -> bool {
        matches!(&self.transport, Transport::Http { url, .. } if !url.iter().any(|it| matches!(it, Piece::Value(_))))
    }

    /// The arguments that its `input_schema` names.
    pub fn declared_arguments(&self) -> BTreeSet<&str> {
        self.input_schema.as_ref().map(|schema| names_in(schema.json())).unwrap_or_default()
    }

    /// Gives a GET or a DELETE a new rule for its query, which names nothing yet.
    pub fn reset_query(&mut self) -> Option<&mut Query> {
        let takes_query = self.takes_query();
        match &mut self.transport {
            Transport::Http { query, .. } if takes_query => Some(query.insert(Query::default())),
            _ => None,
        }
    }

    /// The arguments that go into the query, by their names.
    pub fn query<'a>(&self, arguments: &'a Value) -> Result<Vec<(&'a str, &'a Value)>, UnsentArgument> {
        let Transport::Http { url, headers, query, .. } = &self.transport else { return Ok(Vec::new()) };
        if !self.takes_query() {
            return Ok(Vec::new());
        }
        let mut used = BTreeSet::new();
        for piece in url.iter().chain(headers.iter().flat_map(|(_, pieces)| pieces)) {
            let Piece::Value(expr) = piece else { continue };
            for read in expr.reads() {
                // An expression that reads the arguments whole has used them all.
                let Some(field) = read.fields.into_iter().next() else { return Ok(Vec::new()) };
                used.insert(field);
            }
        }
        let mut named = self.declared_arguments();
        named.extend(query.iter().flat_map(|query| &query.names).map(String::as_str));
        let unnamed = match query {
            Some(query) => query.unnamed,
            // A plan of format 1 does not say what `with` named, and its runs must go on sending what they did.
            None if self.has_fixed_url() => Unnamed::Sent,
            None => Unnamed::LeftOut,
        };
        let Some(fields) = arguments.as_object() else {
            if unnamed == Unnamed::Refused && used.is_empty() && !arguments.is_null() {
                return Err(UnsentArgument(ARGUMENTS.to_owned()));
            }
            return Ok(Vec::new());
        };
        let mut sent = Vec::new();
        for (name, value) in fields {
            if value.is_null() || used.contains(name) {
                continue;
            }
            if unnamed == Unnamed::Sent || named.contains(name.as_str()) {
                sent.push((name.as_str(), value));
            } else if unnamed == Unnamed::Refused {
                return Err(UnsentArgument(format!("{ARGUMENTS}.{name}")));
            }
        }
        Ok(sent)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tool_of_format_1_sends_what_it_did_and_what_its_schema_names() {
        let fixed = json!([{"literal": "http://shop.test/orders"}]);
        let with_id = json!([{"literal": "http://shop.test/orders/"}, {"value": "arguments.id"}]);
        let schema = json!({"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"properties": {"id": {}, "force": {}}}}});
        for (url, schema, wanted) in [
            (&fixed, Value::Null, vec!["id", "force", "email"]),
            (&with_id, Value::Null, vec![]),
            (&with_id, schema, vec!["force"]),
        ] {
            let stored = json!({
                "name": "t", "transport": {"http": {"method": "DELETE", "url": url, "headers": []}}, "effect": "write",
                "is_keyed": false, "input_schema": schema, "timeout_ms": 1, "systems": [], "gates": []
            });
            let tool: Tool = serde_json::from_value(stored.clone()).unwrap();
            let arguments = json!({"id": 1, "force": true, "email": "a@shop.test"});
            let sent: Vec<&str> = tool.query(&arguments).unwrap().into_iter().map(|(name, _)| name).collect();
            assert_eq!(sent, wanted);
            assert_eq!(json!(tool)["transport"], stored["transport"]);
        }
    }
}
