//! Reading a trigger: a structured CloudEvent, a binary-mode one, or bare JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::event::CONTENT_TYPE;
use crate::labels::parse_labels;
use crate::{Labels, Message, Priority};

const MAX_ID_BYTES: usize = 512;
/// The attributes that are read are the same in both.
const SPEC_VERSIONS: [&str; 2] = ["1.0", "0.3"];
/// The header of a trigger that was restored from a backup. It holds the position that the trigger first had, which names its run.
pub const RESTORED_POSITION: &str = "Quorate-Restored-Position";

#[derive(Debug, Default, PartialEq)]
pub struct Trigger {
    pub input: Value,
    /// The event's `source` and `id`. Bare JSON has none.
    pub identity: Option<(String, String)>,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub traceparent: Option<String>,
    /// A version, a range or an alias, from the `workflowversion` attribute.
    pub version: Option<String>,
    /// Who started it, from the `initiator` attribute.
    pub initiator: Option<String>,
    /// Set if it is known to be older than its admission. One from a backup is older than any restore.
    pub asked_at_ms: Option<u64>,
    pub labels: Labels,
    pub priority: Option<Priority>,
}

impl Trigger {
    pub fn read(message: &Message) -> Result<Self, String> {
        let content_type = message.header(CONTENT_TYPE).map(media_type).unwrap_or_default();
        let is_structured = content_type.starts_with("application/cloudevents");
        if is_structured && !["application/cloudevents", "application/cloudevents+json"].contains(&&*content_type) {
            return Err(format!("`{content_type:.100}` is not read; send one event, as JSON"));
        }
        let mut trigger = if !is_structured && message.header("ce-specversion").is_some() {
            Self::from_binary(message)?
        } else {
            let body = json(&message.body)?;
            if is_structured || body.get("specversion").is_some() {
                Self::from_structured(body)?
            } else {
                Self::from_bare(body)
            }
        };
        // Bare JSON has no place for these but headers.
        trigger.file_under(message.attribute("labels")?, message.attribute("priority")?)?;
        trigger.initiator = trigger.initiator.or(message.attribute("initiator")?);
        let id = trigger.identity.as_ref().map(|(_, id)| id.clone());
        trigger.asked_at_ms = message.header(RESTORED_POSITION).map(|_| 0);
        trigger.correlation_id.take_if(|id| id.is_empty());
        trigger.causation_id = trigger.causation_id.filter(|id| !id.is_empty()).or(id);
        trigger.traceparent = trigger.traceparent.or_else(|| message.header("traceparent").map(str::to_owned));
        // The trace context's own rule is that a malformed one is dropped, and a new trace begun.
        trigger.traceparent.take_if(|context| !is_traceparent(context));
        if trigger
            .correlation_id
            .iter()
            .chain(&trigger.causation_id)
            .chain(&trigger.initiator)
            .any(|id| id.len() > MAX_ID_BYTES)
        {
            return Err(format!("an id or the initiator is longer than {MAX_ID_BYTES} bytes"));
        }
        Ok(trigger)
    }

    fn file_under(&mut self, labels: Option<String>, priority: Option<String>) -> Result<(), String> {
        if let Some(labels) = labels {
            self.labels = parse_labels(&labels)?;
        }
        if let Some(priority) = priority {
            self.priority = Some(priority.parse()?);
        }
        Ok(())
    }

    /// The correlation id and the causation id that an input has in its own fields.
    pub fn ids_in(input: &Value) -> (Option<String>, Option<String>) {
        let field = |names: [&str; 2]| {
            names.into_iter().find_map(|name| input[name].as_str().filter(|id| !id.is_empty())).map(str::to_owned)
        };
        (field(["correlation_id", "correlationId"]), field(["causation_id", "causationId"]))
    }

    fn from_bare(input: Value) -> Self {
        let (correlation_id, causation_id) = Self::ids_in(&input);
        Self { correlation_id, causation_id, input, ..Self::default() }
    }

    fn from_binary(message: &Message) -> Result<Self, String> {
        let input = if message.body.is_empty() { serde_json::json!({}) } else { json(&message.body)? };
        Self::of_event(input, |name| message.attribute(name), |name| format!("the header `ce-{name}`"))
    }

    fn from_structured(mut event: Value) -> Result<Self, String> {
        if !event.is_object() {
            return Err("it is no valid CloudEvent: it is no JSON object".to_owned());
        }
        let input = match (event["data"].take(), event["data_base64"].take()) {
            (Value::Null, Value::Null) => serde_json::json!({}),
            (Value::String(encoded), Value::Null) if event["datacontentencoding"] == "base64" => decoded(&encoded)?,
            (data, Value::Null) => data,
            (Value::Null, Value::String(encoded)) => decoded(&encoded)?,
            _ => return Err("a CloudEvent has `data`, or else a text in `data_base64`".to_owned()),
        };
        let attribute = |name: &str| match &event[name] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            Value::Array(_) | Value::Object(_) => Err(format!("the attribute `{name}` is no plain value")),
            plain => Ok(Some(plain.to_string())),
        };
        Self::of_event(input, attribute, |name| format!("the attribute `{name}`"))
    }

    /// `in_words` names an attribute for an error.
    fn of_event(
        input: Value,
        attribute: impl Fn(&str) -> Result<Option<String>, String>,
        in_words: fn(&str) -> String,
    ) -> Result<Self, String> {
        let required = |name| {
            attribute(name)?
                .filter(|text| !text.is_empty())
                .ok_or_else(|| format!("{} is missing or empty", in_words(name)))
        };
        let version = required("specversion")?;
        if !SPEC_VERSIONS.contains(&&*version) {
            return Err(format!("{} is `{version:.20}`, and not 1.0", in_words("specversion")));
        }
        let identity = (required("source")?, required("id")?);
        required("type")?;
        let mut trigger = Self {
            input,
            identity: Some(identity),
            correlation_id: attribute("correlationid")?,
            causation_id: attribute("causationid")?,
            traceparent: attribute("traceparent")?,
            version: attribute("workflowversion")?,
            initiator: attribute("initiator")?,
            ..Self::default()
        };
        trigger.file_under(attribute("labels")?, attribute("priority")?)?;
        Ok(trigger)
    }
}

/// Without its parameters, in lower case.
fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_lowercase()
}

fn decoded(base64: &str) -> Result<Value, String> {
    json(&STANDARD.decode(base64).map_err(|error| format!("its data is not base64: {error}"))?)
}

fn json(bytes: &[u8]) -> Result<Value, String> {
    let text = quorate_plan::decode_text(bytes).ok_or("the body is not JSON: it is not UTF-8")?;
    quorate_plan::parse_json(&text).map_err(|error| format!("the body is not JSON: {error}"))
}

pub fn is_traceparent(context: &str) -> bool {
    let parts: Vec<&str> = context.split('-').collect();
    parts.iter().map(|part| part.len()).eq([2, 32, 16, 2])
        && context.bytes().all(|it| matches!(it, b'-' | b'0'..=b'9' | b'a'..=b'f'))
        && parts[0] != "ff"
        && parts[1..3].iter().all(|id| id.bytes().any(|digit| digit != b'0'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn message(body: impl ToString) -> Message {
        Message::bare(String::new(), body.to_string())
    }

    #[test]
    fn both_modes_give_the_same_trigger() {
        let attributes =
            [("specversion", "1.0"), ("source", "shop"), ("id", "e 1"), ("type", "t"), ("correlationid", "c")];
        let binary = attributes.iter().fold(message(r#"{"a":1}"#), |it, (name, value)| it.with_attribute(name, value));
        let expected = Trigger {
            input: json!({"a": 1}),
            identity: Some(("shop".into(), "e 1".into())),
            correlation_id: Some("c".into()),
            causation_id: Some("e 1".into()),
            ..Trigger::default()
        };
        assert_eq!(Trigger::read(&binary).as_ref(), Ok(&expected));
        for (key, data) in [("data", json!({"a": 1})), ("data_base64", json!("eyJhIjoxfQ=="))] {
            let mut event: Value = attributes.into_iter().collect();
            event[key] = data;
            assert_eq!(Trigger::read(&message(event)).as_ref(), Ok(&expected));
        }
    }

    #[test]
    fn data_is_read_under_any_content_type_of_json() {
        for content_type in ["application/json; charset=utf-8", "application/vnd.shop+json", "Text/JSON"] {
            let event = json!({"specversion": "1.0", "source": "s", "id": "1", "type": "t", "datacontenttype": content_type, "data": [1]});
            let sent = message(event).with_header(CONTENT_TYPE, "Application/CloudEvents+JSON; charset=utf-8");
            assert_eq!(Trigger::read(&sent).unwrap().input, json!([1]));
        }
        assert_eq!(Trigger::read(&message(json!({"correlationId": "c"}))).unwrap().correlation_id.unwrap(), "c");
    }

    #[test]
    fn a_trace_context_has_no_id_of_zeros() {
        let context = |trace: &str| format!("00-{}-b7ad6b7169203331-01", trace.repeat(32));
        assert_eq!(["a", "0", "A"].map(|digit| is_traceparent(&context(digit))), [true, false, false]);
    }

    #[test]
    fn a_malformed_trigger_names_its_cause() {
        for (message, cause) in [
            (message("{oops"), "not JSON"),
            (message(json!({"specversion": "1.0", "source": "s", "type": "t"})), "id"),
            (message("{}").with_attribute("specversion", "1.0"), "ce-source"),
            (message(json!({"specversion": "1.0", "source": "s", "id": "1"})), "`type`"),
            (message(json!({"specversion": "2.0", "source": "s", "id": "1", "type": "t"})), "`specversion` is `2.0`"),
            (message("{}").with_attribute("specversion", "2.0"), "`ce-specversion` is `2.0`"),
            (message("[]").with_header(CONTENT_TYPE, "application/cloudevents-batch+json"), "cloudevents-batch"),
            (message(json!({"correlation_id": "x".repeat(513)})), "longer than 512"),
            (message("[".repeat(100_000)), "recursion limit"),
        ] {
            assert!(Trigger::read(&message).unwrap_err().contains(cause), "{cause}");
        }
    }
}
