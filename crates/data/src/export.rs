//! Writing rows as CSV that is safe to open in a spreadsheet.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::{Error, Result};

/// The columns are the rows' fields, in the order in which they first appear.
pub fn write_csv(rows: &[Value]) -> Result<String> {
    let mut columns = Map::new();
    for row in rows {
        let fields = row.as_object().ok_or(Error::RowIsNoObject)?;
        columns.extend(fields.keys().map(|name| (name.clone(), Value::Null)));
    }
    let mut bytes = Vec::new();
    write_table(&mut bytes, &columns, rows.iter().cloned().map(Ok))?;
    Ok(String::from_utf8(bytes).expect("every cell is text"))
}

/// The columns are the map's keys.
pub fn write_table(
    out: impl Write,
    columns: &Map<String, Value>,
    rows: impl Iterator<Item = io::Result<Value>>,
) -> io::Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    let mut table = csv::Writer::from_writer(out);
    table.write_record(columns.keys().map(|name| as_text(name)))?;
    for row in rows {
        let row = row?;
        table.write_record(columns.keys().map(|name| cell(&row[name])))?;
    }
    table.flush()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_text(text),
        other => other.to_string(),
    }
}

/// A spreadsheet would run text that starts like a formula.
fn as_text(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{text}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let rows = [json!({"a": "=1+1", "b": -2}), json!({"b": "-3", "@c": {"d": "x,y"}})];
        assert_eq!(write_csv(&rows).unwrap(), "a,b,'@c\n'=1+1,-2,\n,-3,\"{\"\"d\"\":\"\"x,y\"\"}\"\n");
    }
}
