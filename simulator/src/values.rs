//! Making up values that fit a schema. They lean towards what the plans compare with, so that branches get taken.

use std::collections::BTreeMap;

use quorate_plan::{
    Action, BarrierRule, INPUT, Kind, OUTPUT, OutputContract, PREVIOUS, Plan, Read, Schema, Transform, WorkRules,
};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Map, Value, json};

use crate::world::{Dice, World};

const TRIES: usize = 50;
/// Below this, what is optional is left out, so that a schema which refers to itself comes to an end.
const DEPTH: usize = 6;

#[derive(Default)]
pub(crate) struct Hints {
    /// By the name of a field.
    compared: BTreeMap<String, Vec<Value>>,
    reads: Vec<Read>,
    /// What maps run over.
    lists: Vec<Read>,
    /// For steps that have no schema of their own, and may be the last.
    result: Value,
}

impl Hints {
    pub fn of(plans: &[Plan]) -> Self {
        let mut hints = Self::default();
        for plan in plans.iter().flat_map(Plan::with_inline) {
            hints.reads.extend(plan.reads());
            for (field, value) in plan.conditions().flat_map(|condition| condition.comparisons()) {
                hints.compared.entry(field).or_default().push(value);
            }
            for step in plan.steps() {
                if let Action::Transform(transform) = &step.action
                    && let Transform::Lookup { key, table, .. } = &**transform
                    && let Some(Read { name, mut fields }) = key.reads().pop()
                {
                    let keys = table.keys().map(|key| Value::from(key.as_str()));
                    hints.compared.entry(fields.pop().unwrap_or(name)).or_default().extend(keys);
                }
            }
            for node in &plan.nodes {
                if let Kind::Fork(fork) = &node.kind
                    && let BarrierRule::Each(each) = &fork.rule
                {
                    hints.lists.extend(each.over.as_path());
                }
                if let Kind::Fork(fork) = &node.kind
                    && let BarrierRule::Quorum(quorum) = &fork.rule
                {
                    let wanted = quorum.proceed_on.clone().unwrap_or_else(|| vec![json!("approve")]);
                    let votes = hints.compared.entry("vote".to_owned()).or_default();
                    votes.extend(std::iter::repeat_n(wanted, 5).flatten().chain([json!("reject"), json!("abstain")]));
                }
            }
        }
        let result = plans.last().and_then(|root| root.output.schema.as_ref());
        hints.result = result.map(|schema| schema.json().clone()).unwrap_or_default();
        hints
    }

    /// A schema with every field that is read of the name.
    fn shape_of(&self, name: &str) -> Value {
        let is_result = name != INPUT && self.result["type"] == "object";
        let mut shape = if is_result { self.result.clone() } else { json!({"type": "object"}) };
        let is_about = |read: &&Read| {
            read.name == name || name != INPUT && [PREVIOUS, OUTPUT, OutputContract::RESULT].contains(&&*read.name)
        };
        for read in self.reads.iter().filter(is_about) {
            let mut inner = &mut shape;
            for field in &read.fields {
                if !inner.is_object() {
                    *inner = json!({});
                }
                let required = inner["required"].as_array().cloned().unwrap_or_default();
                inner["required"] = [required, vec![json!(field)]].concat().into();
                inner = &mut inner["properties"][field];
            }
            if self.lists.contains(read) && !(read.fields.is_empty() && read.name != name) {
                *inner = json!({"type": "array"});
            }
        }
        shape
    }
}

impl World {
    /// Mostly valid, but now and then too long, or with an id that is taken.
    pub fn work_plan(&self, rules: &WorkRules) -> Value {
        let roles = rules.roles.iter().map(|offer| ("role", offer));
        let offers: Vec<_> = roles.chain(rules.tools.iter().map(|offer| ("tool", offer))).collect();
        let first = self.within(0..100);
        let mut subgoals = Vec::<Value>::new();
        for number in first..first + self.within(0..4) {
            let (kind, offer) = offers[self.within(0..offers.len() as u64) as usize];
            let depends_on: Vec<&Value> = subgoals.iter().map(|it| &it["id"]).filter(|_| self.chance(0.3)).collect();
            let arguments = self.value(offer.arguments.as_ref(), quorate_plan::ARGUMENTS);
            let subgoal = json!({"id": format!("s{number}"), "goal": "g", kind: offer.name, "arguments": arguments, "depends_on": depends_on});
            subgoals.push(subgoal);
        }
        json!({"status": if self.chance(0.5) { "done" } else { "continue" }, "subgoals": subgoals})
    }

    /// `name` is what expressions read it as. After many tries it gives up, with a value that does not fit.
    pub fn value(&self, schema: Option<&Schema>, name: &str) -> Value {
        let hints = &self.simulation.hints;
        let mut state = self.state();
        let mut make = |root: &Value| Maker { dice: &mut state.dice, hints, root }.value(root, name, 0);
        let Some(schema) = schema else {
            let mut made = make(&hints.shape_of(name));
            if made.is_object() {
                made["serial"] = make(&json!({"type": "string"}));
            }
            return made;
        };
        let fitting = (0..TRIES).map(|_| make(schema.json())).find(|value| schema.check(name, value).is_ok());
        fitting.unwrap_or_else(|| make(schema.json()))
    }
}

struct Maker<'a> {
    dice: &'a mut Dice,
    hints: &'a Hints,
    root: &'a Value,
}

impl Maker<'_> {
    fn one_of<'v>(&mut self, list: &'v Value) -> Option<&'v Value> {
        list.as_array()?.choose(self.dice)
    }

    fn value(&mut self, schema: &Value, field: &str, depth: usize) -> Value {
        if depth > 4 * DEPTH {
            return Value::Null;
        }
        if let Some(merged) = self.merged(schema) {
            return self.value(&merged, field, depth + 1);
        }
        let compared = self.hints.compared.get(field).and_then(|values| values.choose(self.dice));
        let compared = compared.filter(|_| self.dice.random_bool(if field == "vote" { 1.0 } else { 0.7 }));
        if let Some(listed) = schema["enum"].as_array() {
            return compared.filter(|it| listed.contains(it)).or(listed.choose(self.dice)).cloned().unwrap_or_default();
        }
        let example = self.one_of(&schema["examples"]).filter(|_| self.dice.random_bool(0.5));
        if let Some(fixed) = schema.get("const").or(example) {
            return fixed.clone();
        }
        let kinds = quorate_plan::types(schema);
        let has = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
        let kind = match kinds.iter().filter(|kind| **kind != "null").collect::<Vec<_>>().choose(self.dice) {
            _ if kinds.contains(&"null") && (kinds.len() == 1 || self.dice.random_bool(0.15)) => "null",
            _ if compared.is_some_and(Value::is_string) && kinds.contains(&"string") => "string",
            Some(kind) => kind,
            None if has(&["properties", "required"]) => "object",
            None if has(&["items"]) => "array",
            None => match compared {
                Some(Value::Number(_)) => "number",
                Some(other) => return other.clone(),
                None => ["string", "boolean", "number"][self.dice.random_range(0..3)],
            },
        };
        // A text or a list that is compared with a number is so by its length.
        let length = compared.and_then(Value::as_u64).map(|it| (it + self.dice.random_range(0..3)).saturating_sub(1));
        match kind {
            "null" => Value::Null,
            "boolean" => self.dice.random_bool(0.6).into(),
            "object" => self.object(schema, depth),
            "array" => self.array(schema, field, length, depth),
            "string" => {
                compared.filter(|it| it.is_string()).cloned().unwrap_or_else(|| self.text(schema, length).into())
            }
            _ => self.number(schema, kind == "integer", compared.and_then(Value::as_f64)),
        }
    }

    /// The schema with a reference, all of `allOf` or one alternative folded into it, if it has any of those.
    fn merged(&mut self, schema: &Value) -> Option<Value> {
        let key = ["$ref", "allOf", "anyOf", "oneOf"].into_iter().find(|key| schema.get(key).is_some())?;
        let parts: Vec<&Value> = match key {
            "$ref" => {
                schema[key].as_str().and_then(|it| self.root.pointer(it.strip_prefix('#')?)).into_iter().collect()
            }
            "allOf" => schema[key].as_array().into_iter().flatten().collect(),
            _ => self.one_of(&schema[key]).into_iter().collect(),
        };
        let mut merged = schema.as_object()?.clone();
        merged.remove(key);
        for (keyword, value) in parts.into_iter().filter_map(Value::as_object).flatten() {
            match (merged.get_mut(keyword), value) {
                (Some(Value::Object(known)), Value::Object(more)) => known.extend(more.clone()),
                (Some(Value::Array(known)), Value::Array(more)) => known.extend(more.clone()),
                _ => drop(merged.insert(keyword.clone(), value.clone())),
            }
        }
        Some(merged.into())
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let mut fields = Map::new();
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let declared = schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let optional: Vec<&str> = declared.filter(|_| depth < DEPTH && self.dice.random_bool(0.8)).collect();
        for name in required.chain(optional) {
            if !fields.contains_key(name) {
                let inner = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                fields.insert(name.to_owned(), self.value(inner, name, depth + 1));
            }
        }
        fields.into()
    }

    fn array(&mut self, schema: &Value, field: &str, wanted: Option<u64>, depth: usize) -> Value {
        let more = if depth < DEPTH { self.dice.random_range(0..4) } else { 0 };
        let length = wanted.filter(|it| *it <= 100).unwrap_or(schema["minItems"].as_u64().unwrap_or(0) + more);
        let length = length.min(schema["maxItems"].as_u64().unwrap_or(10_000));
        let item = |index| schema["prefixItems"].get(index as usize).unwrap_or(&schema["items"]);
        (0..length).map(|index| self.value(item(index), field, depth + 1)).collect()
    }

    fn text(&mut self, schema: &Value, wanted: Option<u64>) -> String {
        let pattern = schema["pattern"].as_str().map(|it| it.trim_start_matches('^').trim_end_matches('$'));
        // JSON Schema's classes are ASCII, and the library's are not.
        let pattern = pattern.map(|it| it.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]"));
        if let Some(Ok(pattern)) = pattern.map(|pattern| rand_regex::Regex::compile(&pattern, 8)) {
            return self.dice.sample(&pattern);
        }
        let serial = self.dice.random::<u32>();
        let day = self.dice.random_range(10..29);
        match schema["format"].as_str().unwrap_or_default() {
            "date" => format!("2027-01-{day}"),
            "date-time" => format!("2027-01-{day}T12:00:00Z"),
            "time" => format!("12:{day}:00Z"),
            "duration" => format!("P{day}D"),
            "email" | "idn-email" => format!("{serial}@example.com"),
            "hostname" => format!("h{serial}.example.com"),
            "uri" | "iri" => format!("https://example.com/{serial}"),
            "uuid" => format!("{serial:08x}-0000-4000-8000-000000000000"),
            "ipv4" => format!("192.0.2.{day}"),
            "ipv6" => format!("2001:db8::{day}"),
            _ => {
                let length = |key, default| schema[key].as_u64().unwrap_or(default).min(1 << 20) as usize;
                let text = format!("t{serial:x}");
                text.chars()
                    .cycle()
                    .take(text.len().max(length("minLength", wanted.unwrap_or(0))).min(length("maxLength", u64::MAX)))
                    .collect()
            }
        }
    }

    fn number(&mut self, schema: &Value, is_whole: bool, compared: Option<f64>) -> Value {
        let bound = |keys: [&str; 2]| keys.iter().find_map(|key| schema[key].as_f64());
        let least = bound(["minimum", "exclusiveMinimum"]);
        let most = bound(["maximum", "exclusiveMaximum"]);
        let least = least.unwrap_or(most.map_or(0.0, |most| (most - 100.0).min(0.0)));
        let most = most.unwrap_or(least + 100.0);
        let step = schema["multipleOf"].as_f64().unwrap_or(if is_whole { 1.0 } else { 0.01 });
        let number = match compared {
            Some(compared) => compared + step * f64::from(self.dice.random_range(-1..=1)),
            None => least + (most - least) * self.dice.random::<f64>(),
        };
        match (number / step).round() / step.recip() {
            whole if whole.fract() == 0.0 => json!(whole as i64),
            number => json!(number),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn made_values_mostly_fit_and_differ() {
        let schemas = [
            json!({"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"}),
            json!({"type": "string", "minLength": 40, "maxLength": 41}),
            json!({"type": "number", "exclusiveMinimum": 0.5, "maximum": 0.9}),
            json!({"type": "integer", "minimum": 1000, "multipleOf": 7}),
            json!({"type": "array", "minItems": 2, "items": {"type": "string", "format": "email"}}),
            json!({"oneOf": [{"type": "string", "format": "date"}, {"type": "string", "format": "uuid"}]}),
            json!({"allOf": [{"required": ["a"]}, {"required": ["b"], "properties": {"b": {"type": "integer"}}}]}),
            json!({"$ref": "#/$defs/tree", "$defs": {"tree": {"type": "object", "required": ["id"], "properties": {
                "id": {"type": "string"}, "below": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}}}),
        ];
        for root in &schemas {
            let schema = Schema::parse(root.clone()).unwrap();
            let dice = &mut Dice::seed_from_u64(1);
            let made = (0..20).map(|_| Maker { dice, hints: &Hints::default(), root }.value(root, "", 0));
            let fitting: std::collections::HashSet<Value> = made.filter(|it| schema.check("", it).is_ok()).collect();
            assert!(fitting.len() >= 10, "{root}: {fitting:?}");
        }
    }
}
