//! A JSON list or JSON Lines, a record at a time.

use std::io::{BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Layout, Record, Sink};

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
        (self.take)(Record { location: format!("record {}", self.count), value: serde_json::from_str(&text)? });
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

/// Reads up to and including the first byte that is no space. A pipe may hand those over one at a time.
fn read_start(file: impl BufRead) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::new();
    for byte in file.bytes() {
        let byte = byte?;
        start.push(byte);
        if !byte.is_ascii_whitespace() {
            break;
        }
    }
    Ok(start)
}

/// A list is a list of records, unless the workflow takes a list as its input.
pub(super) fn read(mut file: impl BufRead, layout: Layout, take: Sink) -> crate::Result<()> {
    let start = read_start(&mut file)?;
    let mut values = serde_json::Deserializer::from_reader(BufReader::new(start.chain(file)));
    let mut records = Records { take, count: 0 };
    if start.ends_with(b"[") && !layout.takes("array") {
        (&mut values).deserialize_seq(&mut records)?;
        return Ok(values.end()?);
    }
    for raw in values.into_iter::<Box<RawValue>>() {
        records.add(&raw?)?;
    }
    Ok(())
}
