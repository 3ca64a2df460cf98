//! A JSON list or JSON Lines, a record at a time.

use std::io::{BufRead, BufReader, Read};

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Layout, Record, Sink};

struct Records<'a> {
    take: Sink<'a>,
    count: u64,
}

impl Records<'_> {
    fn add(&mut self, raw: &RawValue) -> serde_json::Result<()> {
        self.count += 1;
        (self.take)(Record { location: format!("record {}", self.count), value: quorate_plan::parse_json(raw.get())? });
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
