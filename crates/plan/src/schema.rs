//! JSON Schemas that users wrote. They never load anything from a file or the network.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::long_ids::{has_long_id, round_long_ids};
use crate::pattern::PatternSteps;

const MAX_FAULTS: usize = 10;
/// The most steps that the patterns of one check could take. It is more than an expression gets, since it is counted
/// as if every pattern met its worst text.
const MAX_PATTERN_STEPS: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    json: Arc<Value>,
    #[serde(skip)]
    compiled: Arc<OnceLock<Result<Validator, String>>>,
    #[serde(skip)]
    patterns: Arc<OnceLock<PatternSteps>>,
}

impl Schema {
    pub fn parse(json: Value) -> Result<Self, String> {
        let schema = Self { json: Arc::new(json), compiled: Arc::default(), patterns: Arc::default() };
        schema.validator().map_err(str::to_owned)?;
        Ok(schema)
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Says where the value, called `name`, breaks the schema. It does not quote the value, which may be private.
    pub fn check(&self, name: &str, value: &Value) -> Result<(), String> {
        if self.pattern_steps(value) > MAX_PATTERN_STEPS {
            return Err(format!("{name}: its text is too long to be matched against the schema's patterns"));
        }
        let validator = self.validator()?;
        if validator.is_valid(value) {
            return Ok(());
        }
        let faults: Vec<String> = validator
            .iter_errors(&with_ids_as_numbers(validator, value))
            .take(MAX_FAULTS)
            .map(|fault| format!("{name}{}: {}", fault.instance_path().as_str().replace('/', "."), fault.masked()))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }

    /// Whether it says what an object's field of this name holds.
    pub fn declares(&self, field: &str) -> bool {
        let mut unread = vec![&*self.json];
        let mut followed = HashSet::new();
        while let Some(schema) = unread.pop() {
            if schema["properties"].get(field).is_some() || schema["additionalProperties"].is_object() {
                return true;
            }
            let reference = schema["$ref"].as_str().filter(|reference| followed.insert(*reference));
            unread.extend(reference.and_then(|it| self.json.pointer(it.strip_prefix('#')?)));
            unread.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|it| schema[it].as_array()).flatten());
        }
        false
    }

    fn pattern_steps(&self, value: &Value) -> usize {
        self.patterns.get_or_init(|| PatternSteps::of(&self.json)).for_value(value)
    }

    fn validator(&self) -> Result<&Validator, &str> {
        let compile = || {
            let options = jsonschema::options().should_validate_formats(true);
            options.build(&self.json).map_err(|error| match error.instance_path().as_str() {
                "" => error.to_string(),
                index => format!("at {index}: {error}"),
            })
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::as_str)
    }
}

/// A long id is text only so that it keeps its digits. Where it does not fit as text, it is judged as the number that it is.
fn with_ids_as_numbers<'a>(validator: &Validator, value: &'a Value) -> Cow<'a, Value> {
    let mut judged = Cow::Borrowed(value);
    if has_long_id(value) {
        for fault in validator.iter_errors(value) {
            judged.to_mut().pointer_mut(fault.instance_path().as_str()).map(round_long_ids);
        }
    }
    judged
}

/// The names in a schema's `type`. None means any type.
pub fn types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        name => name.as_str().into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fault_names_its_place_and_keeps_the_value_private() {
        let schema = Schema::parse(json!({"properties": {"card": {"type": "integer"}}, "required": ["id"]})).unwrap();
        let fault = schema.check("input", &json!({"card": "4111-secret"})).unwrap_err();
        assert!(fault.contains("input.card: ") && fault.contains("\"id\" is a required"), "{fault}");
        assert!(!fault.contains("secret"), "{fault}");
    }

    #[test]
    fn a_long_pattern_is_not_tried_on_a_long_text() {
        let schema = Schema::parse(json!({"properties": {"id": {"pattern": "[ab]{5000}c"}}})).unwrap();
        let long = "a".repeat(800_000);
        assert!(schema.check("input", &json!({"id": long})).unwrap_err().contains("too long"));
        assert_eq!(schema.check("input", &json!({"id": "a".repeat(5000) + "c", "body": long})), Ok(()));
    }

    #[test]
    fn a_long_id_fits_where_a_whole_number_or_text_is_wanted() {
        let fields = json!({"text": {"type": "string"}, "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]}});
        let schema = Schema::parse(json!({"properties": fields})).unwrap();
        let id = "89490200001234567891";
        assert_eq!(schema.check("it", &json!({"text": id, "n": id})), Ok(()));
        assert!(schema.check("it", &json!({"text": id, "n": "7"})).is_err());
    }

    #[test]
    fn a_reference_to_a_file_is_refused() {
        let file = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/../../contract.schema.json");
        assert!(Schema::parse(json!({"$ref": file})).is_err());
    }
}
