//! Readers and writers of data files: JSON, JSON Lines, YAML, delimited tables, spreadsheets, and text in chunks.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod export;
mod json;
mod table;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use quorate_plan::Schema;
use serde_json::Value;

pub use export::{write_csv, write_table};
pub use json::with_long_ids_quoted;

/// For the formats that cannot be read as a stream.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
pub const DEFAULT_CHUNKS: (u32, u32) = (1200, 40);
const NOT_UTF8: &str = "it is not UTF-8 text; save it as UTF-8";

#[derive(Debug, PartialEq)]
pub struct Record {
    /// Where it stands in its file, such as `row 3`.
    pub place: String,
    pub value: Value,
}

/// What the workflow expects of its records.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// It gives a table's cells their types.
    pub schema: Option<&'a Schema>,
    /// An empty cell is empty text, and not an absent field.
    pub keeps_empty_cells: bool,
    /// The most characters in a chunk of text, and how many it shares with the one before.
    pub chunks: (u32, u32),
}

impl<'a> Layout<'a> {
    pub fn of(schema: Option<&'a Schema>) -> Self {
        Self { schema, keeps_empty_cells: false, chunks: DEFAULT_CHUNKS }
    }

    fn takes(&self, kind: &str) -> bool {
        self.schema.is_some_and(|schema| schema.json()["type"] == kind)
    }
}

type Sink<'a> = &'a mut dyn FnMut(Record);

/// Hands over each record as it is read. The name's extension gives the format; without a known one it is JSON.
pub fn read_records(name: &str, file: impl Read, layout: Layout, take: Sink) -> Result<(), String> {
    let extension = Path::new(name).extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
    let (mut file, mut is_empty) = (BufReader::new(file), true);
    let mut take = |record| {
        is_empty = false;
        take(record)
    };
    let mut read = || {
        match file.fill_buf().map_err(|error| error.to_string())? {
            [0xEF, 0xBB, 0xBF, ..] => file.consume(3),
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => return Err(NOT_UTF8.to_owned()),
            _ => {}
        }
        let text = |file| String::from_utf8(whole(file)?).map_err(|_| NOT_UTF8.to_owned());
        let values = match extension.as_str() {
            "xlsx" | "xlsm" | "xls" | "ods" => return table::from_workbook(&whole(&mut file)?, layout, &mut take),
            "csv" | "tsv" => return table::from_delimited(&mut file, layout, &mut take),
            "pdf" | "docx" | "html" | "xml" => {
                return Err(format!(".{extension} files are not supported; save it as text or Markdown"));
            }
            "yaml" | "yml" => match read_yaml(&text(&mut file)?)? {
                Value::Array(items) if !layout.takes("array") => items,
                value => vec![value],
            },
            "txt" | "md" | "markdown" => {
                let record = |chunk: &str| {
                    if layout.takes("string") { chunk.into() } else { serde_json::json!({"content": chunk}) }
                };
                split_text(&text(&mut file)?.replace("\r\n", "\n"), layout.chunks)?.into_iter().map(record).collect()
            }
            _ => return json::read(&mut file, layout, &mut take),
        };
        values
            .into_iter()
            .zip(1..)
            .for_each(|(value, number)| take(Record { place: format!("record {number}"), value }));
        Ok(())
    };
    match read() {
        Ok(()) if is_empty => Err(format!("{name}: it holds no record")),
        other => other.map_err(|reason| format!("{name}: {reason}")),
    }
}

fn whole(file: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match file.take(MAX_WHOLE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 {
        ..=MAX_WHOLE_BYTES => Ok(bytes),
        _ => Err("it is larger than 1 GiB; split it up, or save it as CSV or JSON Lines".to_owned()),
    }
}

/// The parser's own budgets bound nesting (64), nodes (250,000) and the expansion of aliases.
pub fn read_yaml(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::Error,
        with_snippet: false
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

pub fn read_delimited(text: &str, schema: Option<&Schema>) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    table::from_delimited(text.as_bytes(), Layout::of(schema), &mut |record| records.push(record)).map(|()| records)
}

/// At the ends of paragraphs where it can, else of sentences, else of words.
pub fn split_text(text: &str, (size, overlap): (u32, u32)) -> Result<Vec<&str>, String> {
    let config = text_splitter::ChunkConfig::new(size as usize).with_overlap(overlap as usize);
    Ok(text_splitter::TextSplitter::new(config.map_err(|error| error.to_string())?).chunks(text).collect())
}
