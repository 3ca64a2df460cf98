//! Tables as people save them: a title above the header, headings in their own words, empty rows and columns.

use std::collections::HashSet;

use quorate_plan::Schema;
use serde_json::{Map, Value};

use crate::misreadings::{DecimalMarks, OtherRows};
use crate::{Error, Layout, Record, Result, Sink};

/// How far down the header may stand.
pub const HEAD_ROWS: usize = 30;

pub struct Row {
    pub number: u64,
    pub cells: Vec<String>,
    /// The cells that a spreadsheet holds as numbers, so that their point is certain to mark decimals.
    pub number_columns: Vec<usize>,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub layout: Layout<'a>,
    /// Whether to refuse the rows that look like no records.
    pub checks_rows: bool,
}

/// The declared field that a heading means, whatever its case, spaces and hyphens.
fn declared_field<'s>(heading: &str, schema: Option<&'s Schema>) -> Option<&'s str> {
    let bare = |name: &str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    let schema = schema?.json();
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let fields: Vec<&str> =
        schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str).chain(required).collect();
    fields
        .iter()
        .find(|field| **field == heading)
        .or_else(|| fields.iter().find(|field| bare(field) == bare(heading)))
        .copied()
}

pub fn declared_in(row: &Row, schema: Option<&Schema>) -> usize {
    row.cells.iter().filter(|cell| declared_field(cell, schema).is_some()).count()
}

/// The first row that names the most declared fields or, failing that, the first that is not narrow like a title.
pub fn find_header(rows: &[Row], schema: Option<&Schema>) -> Option<usize> {
    let head = &rows[..rows.len().min(HEAD_ROWS)];
    match head.iter().map(|row| declared_in(row, schema)).max()? {
        0 => {
            let widest = head.iter().map(Row::filled).max()?;
            head.iter().position(|row| row.filled() * 2 > widest)
        }
        most => head.iter().position(|row| declared_in(row, schema) == most),
    }
}

/// A table of one column, whose texts hold a separator, looks like a wider one under a title.
fn may_be_header(title: &Row, header: &Row) -> bool {
    let [only_cell] = &title.cells[..] else { return false };
    title.number + 1 == header.number && only_cell.bytes().all(|it| it.is_ascii_lowercase() || it == b'_')
}

/// The field of each column. It is empty for a column without a heading.
fn fields_of<'a>(header: &'a Row, schema: Option<&'a Schema>) -> Result<Vec<&'a str>> {
    let fields: Vec<&str> = header.cells.iter().map(|cell| declared_field(cell, schema).unwrap_or(cell)).collect();
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !field.is_empty() && !seen.insert(**field)) {
        Some(twice) => Err(Error::RepeatedHeading { row: header.number, heading: (*twice).to_owned() }),
        None => Ok(fields),
    }
}

impl Table<'_> {
    pub fn read(
        self,
        mut rows: impl Iterator<Item = Result<Row>>,
        suggests_decimal_commas: bool,
        take: Sink,
    ) -> Result<()> {
        let schema = self.layout.schema;
        let mut head = rows.by_ref().take(HEAD_ROWS).collect::<Result<Vec<Row>>>()?;
        let Some(header_index) = find_header(&head, schema) else { return Ok(()) };
        let first_rows = head.split_off(header_index + 1);
        let header = &head[header_index];
        if let Some(title) = head[..header_index].last()
            && may_be_header(title, header)
            && declared_in(header, schema) == 0
        {
            return Err(Error::TitleOrHeader { row: title.number });
        }
        let fields = fields_of(header, schema)?;
        let mut marks = DecimalMarks::new(suggests_decimal_commas);
        let mut other_rows = OtherRows::default();
        for row in first_rows.into_iter().map(Ok).chain(rows) {
            let row = row?;
            if row.filled() == 0 || row.cells == header.cells {
                continue;
            }
            if self.checks_rows {
                other_rows.add(&row)?;
            }
            take(Record { location: format!("row {}", row.number), value: self.record(&row, &fields, &mut marks)? });
        }
        other_rows.finish()?;
        marks.finish()
    }

    fn record(self, row: &Row, fields: &[&str], marks: &mut DecimalMarks) -> Result<Value> {
        let mut record = Map::new();
        if self.layout.keeps_empty_cells {
            let named = fields.iter().filter(|field| !field.is_empty());
            record.extend(named.map(|field| ((*field).to_owned(), "".into())));
        }
        for (column, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let Some(&field) = fields.get(column).filter(|field| !field.is_empty()) else {
                return Err(Error::NoHeading { row: row.number, column: column + 1 });
            };
            let read = match self.layout.schema {
                Some(schema) => schema.read_cell(field, cell),
                None => Ok(cell.as_str().into()),
            };
            let value = read.map_err(|reason| Error::Cell { row: row.number, field: field.to_owned(), reason })?;
            if value.is_number() && !row.number_columns.contains(&column) {
                marks.add(row.number, field, cell);
            }
            record.insert(field.to_owned(), value);
        }
        Ok(record.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> std::result::Result<Vec<Value>, String> {
        let schema =
            Schema::parse(json!({"properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}))
                .unwrap();
        let records = crate::read_delimited(text, Some(&schema)).map_err(|error| error.to_string())?;
        Ok(records.into_iter().map(|record| record.value).collect())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "order_id,amount\n007,1234.5",
            "Order ID;Amount\r\n007;1.234,50\r\n;\r\n",
            "Refunds, June\n\nORDER-ID\tamount\t\n 007 \t\"1,234.50\"\t\n",
            "sep=|\norder_id|amount\n\n007|1234.5\n",
        ] {
            assert_eq!(read(text), Ok(vec![json!({"order_id": "007", "amount": 1234.5})]), "{text}");
        }
    }

    #[test]
    fn one_column_is_not_taken_for_a_title() {
        assert!(read("text\nHello, world\nBye, now").unwrap_err().starts_with("row 1 could be a title"));
    }

    #[test]
    fn what_would_lose_data_is_refused_with_its_row() {
        assert_eq!(read("order_id,amount\n\"A1,1\nA2,3\n").unwrap_err(), "row 2: a quote is opened and never closed");
        assert_eq!(read("order_id,amount\nA1,1,5\n").unwrap_err(), "row 2: column 3 has a value but no heading");
    }
}
