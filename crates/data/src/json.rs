//! A JSON list or JSON Lines, a record at a time.

use std::io::BufRead;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Layout, Record, Sink};

struct Records<'a> {
    take: Sink<'a>,
    count: u64,
}

/// A whole number beyond 64 bits is an id. As a number it would lose its last digits, so it becomes text.
pub fn with_long_ids_quoted(json: &str) -> std::borrow::Cow<'_, str> {
    static LONG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]{19}").expect("a valid pattern"));
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|[-0-9][-+.0-9eE]*"#).expect("a valid pattern"));
    let keep = |token: &Captures| match &token[0] {
        id if !id.contains(['"', '.', 'e', 'E']) && id.parse::<u64>().is_err() && id.parse::<i64>().is_err() => {
            format!("\"{id}\"")
        }
        other => other.to_owned(),
    };
    if LONG.is_match(json) { TOKEN.replace_all(json, keep) } else { json.into() }
}

impl Records<'_> {
    fn add(&mut self, raw: &RawValue) -> serde_json::Result<()> {
        let text = with_long_ids_quoted(raw.get());
        self.count += 1;
        (self.take)(Record { place: format!("record {}", self.count), value: serde_json::from_str(&text)? });
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Records<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(raw) = items.next_element::<Box<RawValue>>()? {
            self.add(&raw).map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}

/// A list is a list of records, unless the workflow takes a list as its input.
pub(super) fn read(mut file: impl BufRead, layout: Layout, take: Sink) -> Result<(), String> {
    let is_list =
        file.fill_buf().is_ok_and(|start| start.trim_ascii_start().starts_with(b"[")) && !layout.takes("array");
    let (mut values, mut records) = (serde_json::Deserializer::from_reader(file), Records { take, count: 0 });
    let read = match is_list {
        true => (&mut values).deserialize_seq(&mut records).and_then(|()| values.end()),
        false => values.into_iter::<Box<RawValue>>().try_for_each(|raw| records.add(&raw?)),
    };
    read.map_err(|error| format!("it is not JSON or JSON Lines in UTF-8: {error}"))
}
