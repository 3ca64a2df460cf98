//! Spreadsheets. The records are on the sheet whose header fits best.

use std::io::Cursor;

use calamine::{Data, Range, Reader};

use crate::table::{Row, Table, declared_in, find_header};
use crate::{Error, Result, Sink};

fn text_of(cell: &Data) -> String {
    if let Data::DateTime(time) = cell
        && let Some(time) = time.as_datetime()
    {
        return time.format("%Y-%m-%dT%H:%M:%S").to_string().trim_end_matches("T00:00:00").to_owned();
    }
    cell.to_string().trim().to_owned()
}

fn rows_of(sheet: &Range<Data>) -> Vec<Row> {
    let first_number = u64::from(sheet.start().map_or(0, |(row, _)| row)) + 1;
    let row = |(cells, number): (&[Data], u64)| Row {
        number,
        cells: cells.iter().map(text_of).collect(),
        number_columns: (0..cells.len()).filter(|column| matches!(cells[*column], Data::Float(_))).collect(),
    };
    sheet.rows().zip(first_number..).map(row).collect()
}

pub fn read(bytes: &[u8], table: Table, take: Sink) -> Result<()> {
    if bytes.is_empty() {
        return Err(Error::Empty);
    }
    let schema = table.layout.schema;
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?;
    let filled = workbook.worksheets().into_iter().filter(|(_, sheet)| !sheet.is_empty());
    let mut sheets: Vec<(String, Vec<Row>)> = filled.map(|(name, sheet)| (name, rows_of(&sheet))).collect();
    let fit = |rows: &[Row]| find_header(rows, schema).map_or(0, |index| declared_in(&rows[index], schema));
    let best = sheets.iter().map(|(_, rows)| fit(rows)).max();
    sheets.retain(|(_, rows)| Some(fit(rows)) == best);
    if let [(one, _), (other, _), ..] = &sheets[..] {
        return Err(Error::SeveralSheets(one.clone(), other.clone()));
    }
    table.read(sheets.into_iter().flat_map(|(_, rows)| rows).map(Ok), false, take)
}
