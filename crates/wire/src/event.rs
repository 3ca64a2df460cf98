//! CloudEvents over NATS: binary mode inside the fleet, and structured JSON for people.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use crate::{Captured, Key, Run, RunId, timestamp};

/// The broker drops a second message with the same value in this header, for a while.
pub const MESSAGE_ID: &str = "Nats-Msg-Id";
/// Names the run whose content a message holds, where neither its subject nor its data does. An erasure finds it by that.
pub const RUN_HEADER: &str = "Quorate-Run";
pub(crate) const CONTENT_TYPE: &str = "Content-Type";
/// The same for every replica, since `source` and `id` together identify an event.
const SOURCE: &str = "urn:quorate";
const SPEC_VERSION: &str = "1.0";
const USUAL_EVENT_BYTES: usize = 1024;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub subject: String,
    pub headers: Vec<(Cow<'static, str>, String)>,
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

    /// The id, in hexadecimal, of the span that the record under the key begins or ends.
    pub fn span_id(&self, key: &Key) -> String {
        let id = self.id.event_id(format_args!("span:{key}")).replace('-', "");
        id[id.len() / 2..].to_owned()
    }

    /// For whatever is called within that span.
    pub fn traceparent_within(&self, key: &Key) -> String {
        let flags = self.traceparent.rsplit('-').next().unwrap_or_default();
        format!("00-{}-{}-{flags}", self.trace_id(), self.span_id(key))
    }

    pub fn lineage(&self, causation_id: &str) -> Lineage {
        Lineage {
            correlation_id: self.correlation_id.clone(),
            causation_id: causation_id.to_owned(),
            traceparent: self.traceparent.clone(),
        }
    }
}

/// The SDK's own type would take the data only as a tree of values, and every agent's step sends an event.
#[derive(Serialize)]
struct Structured<'a, T> {
    specversion: &'a str,
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    source: &'a str,
    datacontenttype: &'a str,
    time: String,
    data: T,
    correlationid: &'a str,
    causationid: &'a str,
    traceparent: &'a str,
}

fn escaped(value: &str) -> String {
    Cow::from(utf8_percent_encode(value, ESCAPED)).into_owned()
}

impl Message {
    pub fn bare(subject: String, body: impl Into<Bytes>) -> Self {
        Self { subject, headers: Vec::new(), body: body.into() }
    }

    /// An event with a protobuf body, in the binary mode of the NATS binding's draft 1.0.3.
    pub fn binary(subject: String, kind: &str, id: &str, lineage: &Lineage, body: Bytes) -> Self {
        let attributes = [
            ("ce-specversion", SPEC_VERSION),
            ("ce-id", id),
            ("ce-source", SOURCE),
            ("ce-type", kind),
            ("ce-datacontenttype", "application/protobuf"),
            ("ce-correlationid", &lineage.correlation_id),
            ("ce-causationid", &lineage.causation_id),
            ("ce-traceparent", &lineage.traceparent),
        ];
        let headers = attributes.map(|(name, value)| (name.into(), escaped(value)));
        Self { subject, headers: headers.into(), body }
    }

    pub fn structured(
        subject: String,
        kind: &str,
        id: &str,
        lineage: &Lineage,
        at_ms: u64,
        data: impl Serialize,
    ) -> Self {
        let event = Structured {
            specversion: SPEC_VERSION,
            id,
            kind,
            source: SOURCE,
            datacontenttype: "application/json",
            time: timestamp(at_ms),
            data,
            correlationid: &lineage.correlation_id,
            causationid: &lineage.causation_id,
            traceparent: &lineage.traceparent,
        };
        let mut body = Vec::with_capacity(USUAL_EVENT_BYTES);
        serde_json::to_writer(&mut body, &event).expect("an event can be written");
        Self::bare(subject, body).with_header(CONTENT_TYPE, "application/cloudevents+json").with_header(MESSAGE_ID, id)
    }

    pub fn with_header(mut self, name: impl Into<Cow<'static, str>>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn with_attribute(self, name: &str, value: &str) -> Self {
        self.with_header(format!("ce-{name}"), escaped(value))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// A binary-mode attribute: unquoted, and decoded once.
    pub fn attribute(&self, name: &str) -> Result<Option<String>, String> {
        let Some(value) = self.header(&["ce-", name].concat()).map(str::trim) else { return Ok(None) };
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
        let headers = message.headers.into_iter().map(|(name, value)| (name.into_owned(), value)).collect();
        Self { subject: message.subject, headers, body: message.body }
    }
}

impl From<Captured> for Message {
    fn from(captured: Captured) -> Self {
        let headers = captured.headers.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { subject: captured.subject, headers, body: captured.body }
    }
}

#[cfg(test)]
mod tests {
    use cloudevents::{Event, EventBuilder, EventBuilderV10};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_sdk_reads_a_structured_event_as_the_one_it_would_build() {
        let lineage = Lineage { correlation_id: "é\"".into(), causation_id: "cause".into(), traceparent: "00".into() };
        let message = Message::structured("subject".into(), "kind", "id", &lineage, 1500, json!({"a": [1]}));
        let built = EventBuilderV10::new()
            .id("id")
            .source("urn:quorate")
            .ty("kind")
            .time("1970-01-01T00:00:01.5Z")
            .extension("correlationid", "é\"")
            .extension("causationid", "cause")
            .extension("traceparent", "00")
            .data("application/json", json!({"a": [1]}));
        assert_eq!(serde_json::from_slice::<Event>(&message.body).unwrap(), built.build().unwrap());
    }

    #[test]
    fn any_text_survives_a_header_and_cannot_break_out_of_it() {
        let text = "é \"100%\"\r\nNats-Rollup: all";
        let message = Message::default().with_attribute("id", text);
        assert_eq!(message.headers[0].1, "%C3%A9%20%22100%25%22%0D%0ANats-Rollup:%20all");
        assert_eq!(message.attribute("id"), Ok(Some(text.to_owned())));
    }

    #[test]
    fn other_writers_headers_are_read() {
        let read = |value: &str| Message::default().with_header("CE-ID", value).attribute("id");
        assert_eq!(read(r#""a \"b\" \\""#), Ok(Some(r#"a "b" \"#.to_owned())));
        assert_eq!(read("%2541"), Ok(Some("%41".to_owned())));
        assert!(read("%C0%A0").is_err());
    }
}
