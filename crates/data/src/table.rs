//! Tables as people save them: any common separator, a title above the header, empty rows and columns.

use std::collections::{HashSet, VecDeque};
use std::io::{Cursor, Read};

use calamine::{Data, Reader};
use quorate_plan::Schema;
use serde_json::{Map, Value};

use super::{Layout, NOT_UTF8, Record, Sink};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may stand.
const HEAD_ROWS: usize = 30;

struct Row {
    number: u64,
    cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Notes where the lines that are not empty begin. The CSV reader's own count lags after empty lines and with CRLF.
struct Lines<R> {
    inner: R,
    offset: u64,
    number: u64,
    is_at_start: bool,
    starts: VecDeque<(u64, u64)>,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.inner.read(buffer)?;
        for byte in &buffer[..length] {
            let is_break = b"\r\n".contains(byte);
            self.starts.extend((self.is_at_start && !is_break).then_some((self.offset, self.number)));
            (self.offset, self.number, self.is_at_start) =
                (self.offset + 1, self.number + u64::from(*byte == b'\n'), is_break);
        }
        Ok(length)
    }
}

fn rows(inner: impl Read, separator: u8) -> impl Iterator<Item = Result<Row, String>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut reader =
        builder.from_reader(Lines { inner, offset: 0, number: 1, is_at_start: true, starts: VecDeque::new() });
    std::iter::from_fn(move || {
        let start = reader.position().byte();
        let cells = reader
            .records()
            .next()?
            .map_err(|error| if error.is_io_error() { error.to_string() } else { NOT_UTF8.to_owned() });
        let starts = &mut reader.get_mut().starts;
        starts.drain(..starts.partition_point(|(offset, _)| *offset < start));
        let number = starts.front().map_or(0, |(_, number)| *number);
        Some(cells.map(|cells| Row { number, cells: cells.iter().map(str::to_owned).collect() }))
    })
}

pub(super) fn from_delimited(mut file: impl Read, layout: Layout, take: Sink) -> Result<(), String> {
    // The reader takes a quote that is never closed to run to the end. A last row that must come out alone shows that.
    const END: &str = "end";
    const HEAD_BYTES: u64 = 4 << 20;
    let (schema, mut start) = (layout.schema, Vec::new());
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut start).map_err(|error| error.to_string())?;
    // The separator is the one whose header names the most fields, and then the one that gives the most even rows.
    let fit = |separator: &u8| {
        let head: Vec<Row> = rows(&start[..], *separator).take(HEAD_ROWS).flatten().collect();
        find_header(&head, schema).map(|index| {
            let width = head[index].cells.len();
            let even_rows = head[index..].iter().filter(|row| width > 1 && row.cells.len() == width).count();
            (declared_in(&head[index], schema), even_rows, width)
        })
    };
    let (separator, end) = (SEPARATORS.into_iter().rev().max_by_key(fit).unwrap_or(b','), format!("\n{END}"));
    let mut all = rows(start.chain(file).chain(end.as_bytes()), separator).peekable();
    let before_end = std::iter::from_fn(|| match (all.next()?, all.peek()) {
        (Ok(last), None) => {
            (last.cells != [END]).then(|| Err(format!("row {}: a quote is opened and never closed", last.number)))
        }
        (row, _) => Some(row),
    });
    let is_separator_hint = |row: &Row| row.number == 1 && row.cells[0].starts_with("sep=");
    records(before_end.filter(|row| !row.as_ref().is_ok_and(is_separator_hint)), layout, take)
}

pub(super) fn from_workbook(bytes: &[u8], layout: Layout, take: Sink) -> Result<(), String> {
    let schema = layout.schema;
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|error| error.to_string())?;
    let text = |cell: &Data| match cell {
        Data::DateTime(time) => time.as_datetime().map_or_else(
            || cell.to_string(),
            |time| time.format("%Y-%m-%dT%H:%M:%S").to_string().trim_end_matches("T00:00:00").to_owned(),
        ),
        _ => cell.to_string().trim().to_owned(),
    };
    let mut sheets: Vec<(String, Vec<Row>)> = Vec::new();
    for (name, range) in workbook.worksheets().into_iter().filter(|(_, range)| !range.is_empty()) {
        let numbers = u64::from(range.start().map_or(0, |(row, _)| row)) + 1..;
        let rows =
            range.rows().zip(numbers).map(|(cells, number)| Row { number, cells: cells.iter().map(text).collect() });
        sheets.push((name, rows.collect()));
    }
    let fit = |rows: &[Row]| find_header(rows, schema).map_or(0, |index| declared_in(&rows[index], schema));
    let best = sheets.iter().map(|(_, rows)| fit(rows)).max();
    sheets.retain(|(_, rows)| Some(fit(rows)) == best);
    if let [(one, _), (other, _), ..] = &sheets[..] {
        return Err(format!("the sheets `{one}` and `{other}` could both hold the records; keep one"));
    }
    records(sheets.into_iter().flat_map(|(_, rows)| rows).map(Ok), layout, take)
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

fn declared_in(row: &Row, schema: Option<&Schema>) -> usize {
    row.cells.iter().filter(|cell| declared_field(cell, schema).is_some()).count()
}

/// The first row that names the most declared fields or, failing that, the first that is not narrow like a title.
fn find_header(rows: &[Row], schema: Option<&Schema>) -> Option<usize> {
    let head = &rows[..rows.len().min(HEAD_ROWS)];
    match head.iter().map(|row| declared_in(row, schema)).max()? {
        0 => {
            let widest = head.iter().map(Row::filled).max()?;
            head.iter().position(|row| row.filled() * 2 > widest)
        }
        most => head.iter().position(|row| declared_in(row, schema) == most),
    }
}

fn records(mut rows: impl Iterator<Item = Result<Row, String>>, layout: Layout, take: Sink) -> Result<(), String> {
    let (schema, mut head) = (layout.schema, rows.by_ref().take(HEAD_ROWS).collect::<Result<Vec<Row>, _>>()?);
    let Some(header_index) = find_header(&head, schema) else { return Ok(()) };
    let (first_rows, header) = (head.split_off(header_index + 1), &head[header_index]);
    // A table of one column, whose texts hold a separator, looks like a wider one under a title.
    let is_heading = |it: &&Row| {
        it.number + 1 == header.number
            && it.cells.len() == 1
            && it.cells[0].bytes().all(|it| it.is_ascii_lowercase() || it == b'_')
    };
    if let Some(above) = head[..header_index].last().filter(is_heading).filter(|_| declared_in(header, schema) == 0) {
        return Err(format!(
            "row {} could be a title or the header; put an empty row below a title, or quote the cells",
            above.number
        ));
    }
    let fields: Vec<&str> = header.cells.iter().map(|cell| declared_field(cell, schema).unwrap_or(cell)).collect();
    let mut seen = HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !field.is_empty() && !seen.insert(**field)) {
        return Err(format!("row {}: two columns are called `{twice}`", header.number));
    }
    for row in first_rows.into_iter().map(Ok).chain(rows) {
        let row = row?;
        if row.filled() == 0 || row.cells == header.cells {
            continue;
        }
        let blanks = fields.iter().filter(|field| layout.keeps_empty_cells && !field.is_empty());
        let mut record: Map<String, Value> = blanks.map(|field| ((*field).to_owned(), "".into())).collect();
        for (column, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let Some(field) = fields.get(column).filter(|field| !field.is_empty()) else {
                return Err(format!("row {}: column {} has a value but no heading", row.number, column + 1));
            };
            let value = schema.map_or_else(|| Ok(cell.as_str().into()), |schema| schema.read_cell(field, cell));
            record.insert((*field).to_owned(), value.map_err(|why| format!("row {}, `{field}`: {why}", row.number))?);
        }
        take(Record { place: format!("row {}", row.number), value: record.into() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Vec<Value>, String> {
        let schema =
            Schema::parse(json!({"properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}))
                .unwrap();
        Ok(crate::read_delimited(text, Some(&schema))?.into_iter().map(|record| record.value).collect())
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
