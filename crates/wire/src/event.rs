//! CloudEvents over NATS: binary mode inside the fleet, and structured JSON for people.

use bytes::Bytes;
use chrono::DateTime;
use cloudevents::{EventBuilder, EventBuilderV10};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::{Captured, Run, RunId};

/// The broker drops a second message with the same value in this header, for a while.
pub const MESSAGE_ID: &str = "Nats-Msg-Id";
pub(crate) const CONTENT_TYPE: &str = "Content-Type";
/// The same for every replica, since `source` and `id` together identify an event.
const SOURCE: &str = "urn:quorate";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub subject: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

/// Where an event comes from.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub correlation_id: String,
    pub causation_id: String,
    pub traceparent: String,
}

impl Lineage {
    /// For something that nothing else caused.
    pub fn root(id: &RunId) -> Self {
        Self { correlation_id: id.to_string(), causation_id: id.to_string(), traceparent: id.traceparent() }
    }
}

impl Run {
    pub fn trace_id(&self) -> &str {
        self.traceparent.split('-').nth(1).unwrap_or_default()
    }

    pub fn lineage(&self, causation_id: &str) -> Lineage {
        Lineage {
            correlation_id: self.correlation_id.clone(),
            causation_id: causation_id.to_owned(),
            traceparent: self.traceparent.clone(),
        }
    }
}

impl Message {
    pub fn bare(subject: String, body: impl Into<Bytes>) -> Self {
        Self { subject, headers: Vec::new(), body: body.into() }
    }

    /// An event with a protobuf body, in the binary mode of the NATS binding's draft 1.0.3.
    pub fn binary(subject: String, kind: &str, id: &str, lineage: &Lineage, body: Bytes) -> Self {
        let attributes = [
            ("specversion", "1.0"),
            ("id", id),
            ("source", SOURCE),
            ("type", kind),
            ("datacontenttype", "application/protobuf"),
            ("correlationid", &lineage.correlation_id),
            ("causationid", &lineage.causation_id),
            ("traceparent", &lineage.traceparent),
        ];
        attributes
            .into_iter()
            .fold(Self::bare(subject, body), |message, (name, value)| message.with_attribute(name, value))
    }

    pub fn structured(subject: String, kind: &str, id: &str, lineage: &Lineage, at_ms: u64, data: Value) -> Self {
        let event = EventBuilderV10::new()
            .id(id)
            .source(SOURCE)
            .ty(kind)
            .time(DateTime::from_timestamp_millis(at_ms as i64).unwrap_or_default())
            .extension("correlationid", lineage.correlation_id.as_str())
            .extension("causationid", lineage.causation_id.as_str())
            .extension("traceparent", lineage.traceparent.as_str())
            .data("application/json", data)
            .build()
            .expect("every required attribute is set");
        Self::bare(subject, serde_json::to_vec(&event).expect("an event can be written"))
            .with_header(CONTENT_TYPE, "application/cloudevents+json")
            .with_header(MESSAGE_ID, id)
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn with_attribute(mut self, name: &str, value: &str) -> Self {
        self.headers.push((format!("ce-{name}"), utf8_percent_encode(value, ESCAPED).to_string()));
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// A binary-mode attribute: unquoted, and decoded once.
    pub fn attribute(&self, name: &str) -> Result<Option<String>, String> {
        let Some(value) = self.header(&format!("ce-{name}")).map(str::trim) else { return Ok(None) };
        let unquoted = match value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')) {
            Some(inner) => inner.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\"),
            None => value.to_owned(),
        };
        let decoded = percent_decode_str(&unquoted).decode_utf8();
        decoded.map(|text| Some(text.into_owned())).map_err(|_| format!("the header `ce-{name}` is not UTF-8"))
    }
}

impl From<Message> for Captured {
    fn from(message: Message) -> Self {
        Self { subject: message.subject, headers: message.headers.into_iter().collect(), body: message.body }
    }
}

impl From<Captured> for Message {
    fn from(captured: Captured) -> Self {
        Self { subject: captured.subject, headers: captured.headers.into_iter().collect(), body: captured.body }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_header_and_cannot_break_out_of_it() {
        let text = "é \"100%\"\r\nNats-Rollup: all";
        let message = Message::default().with_attribute("id", text);
        assert_eq!(message.headers[0].1, "%C3%A9%20%22100%25%22%0D%0ANats-Rollup:%20all");
        assert_eq!(message.attribute("id"), Ok(Some(text.to_owned())));
    }

    #[test]
    fn other_writers_headers_are_read() {
        let read = |value| Message::default().with_header("CE-ID", value).attribute("id");
        assert_eq!(read(r#""a \"b\" \\""#), Ok(Some(r#"a "b" \"#.to_owned())));
        assert_eq!(read("%2541"), Ok(Some("%41".to_owned())));
        assert!(read("%C0%A0").is_err());
    }
}
