//! Files of inputs: one JSON or YAML value, a list of them, JSON Lines, a delimited table, or a spreadsheet.

mod export;
mod table;

use std::path::Path;

use quorate_plan::Schema;
use serde_json::Value;

use crate::Source;
pub use export::write_csv;
pub use table::read_delimited;

pub const MAX_RECORD_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, PartialEq)]
pub struct Record {
    /// Where it stands in its file, such as `row 3`.
    pub place: String,
    pub value: Value,
}

/// The name's extension gives the format; without a known one it is JSON. The schema gives a table's cells their types.
pub fn read_records(name: &str, bytes: &[u8], schema: Option<&Schema>) -> Result<Vec<Record>, String> {
    let extension = Path::new(name).extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
    let text = || match std::str::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(error) => Err(format!("it is not UTF-8 text ({error}); save it as UTF-8")),
    };
    let records = match extension.as_str() {
        "xlsx" | "xlsm" | "xls" | "ods" => table::from_workbook(bytes, schema),
        "csv" | "tsv" => text().and_then(|text| read_delimited(text, schema)),
        "yaml" | "yml" => text()
            .and_then(|text| Source::new(name, text).parse().map_err(|fault| fault.message))
            .map(|value| spread(value, schema)),
        _ => text().and_then(|text| from_json(text, schema)),
    };
    match records {
        Ok(records) if records.is_empty() => Err(format!("{name}: it holds no record")),
        other => other.map_err(|reason| format!("{name}: {reason}")),
    }
}

fn from_json(text: &str, schema: Option<&Schema>) -> Result<Vec<Record>, String> {
    let values = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let mut values = values.map_err(|error| format!("it is not JSON or JSON Lines: {error}"))?;
    Ok(if values.len() == 1 { spread(values.remove(0), schema) } else { numbered(values) })
}

/// A list is a list of records, unless the workflow takes a list as its input.
fn spread(value: Value, schema: Option<&Schema>) -> Vec<Record> {
    match value {
        Value::Array(items) if schema.is_none_or(|schema| schema.json()["type"] != "array") => numbered(items),
        value => numbered(vec![value]),
    }
}

fn numbered(values: Vec<Value>) -> Vec<Record> {
    values.into_iter().zip(1..).map(|(value, number)| Record { place: format!("record {number}"), value }).collect()
}
