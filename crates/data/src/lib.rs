//! Readers and writers of data files: JSON, JSON Lines, YAML, delimited tables, spreadsheets, and text in chunks.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod delimited;
mod error;
mod export;
mod json;
mod misreadings;
mod table;
mod workbook;
mod yaml;

use std::io::{BufReader, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use quorate_plan::Schema;
use serde_json::{Value, json};

pub use error::{Error, Result};
pub use export::{write_csv, write_table};
use table::Table;
pub use yaml::read_yaml;

/// For the formats that cannot be read as a stream.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
pub const DEFAULT_CHUNKS: (u32, u32) = (1200, 40);

#[derive(Debug, PartialEq)]
pub struct Record {
    /// Where it stands in its file, such as `row 3`.
    pub location: String,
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

enum Format {
    Json,
    Yaml,
    Delimited,
    Workbook,
    Text,
    /// With its media type.
    ForModels(&'static str),
}

impl Format {
    fn of_file(name: &str, layout: Layout) -> Result<Self> {
        let extension = Path::new(name).extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
        match extension.as_str() {
            "yaml" | "yml" => Ok(Self::Yaml),
            "csv" | "tsv" => Ok(Self::Delimited),
            "xlsx" | "xlsm" | "xls" | "ods" => Ok(Self::Workbook),
            "txt" | "md" | "markdown" => Ok(Self::Text),
            "png" => Ok(Self::ForModels("image/png")),
            "jpg" | "jpeg" => Ok(Self::ForModels("image/jpeg")),
            "gif" => Ok(Self::ForModels("image/gif")),
            "webp" => Ok(Self::ForModels("image/webp")),
            "pdf" if layout.schema.is_some_and(|schema| schema.declares("file")) => {
                Ok(Self::ForModels("application/pdf"))
            }
            "pdf" => Err(Error::PdfWithoutField),
            "docx" | "html" | "xml" => Err(Error::Unsupported(extension)),
            _ => Ok(Self::Json),
        }
    }
}

/// Hands over each record as it is read, so the caller must not act on any before this returns. The name's extension
/// gives the format; without a known one it is JSON. The error is a message that begins with the name.
pub fn read_records(name: &str, file: impl Read, layout: Layout, take: Sink) -> std::result::Result<(), String> {
    read_at_least_one(name, file, layout, take).map_err(|error| format!("{name}: {error}"))
}

fn read_at_least_one(name: &str, file: impl Read, layout: Layout, take: Sink) -> Result<()> {
    let mut is_empty = true;
    let take = &mut |record| {
        is_empty = false;
        take(record)
    };
    // The tables of Agent Actions keep their empty cells, and every row of them is a record, as it is for that tool.
    let table = Table { layout, checks_rows: !layout.keeps_empty_cells };
    match Format::of_file(name, layout)? {
        Format::Json => json::read(BufReader::new(decoded(file)), layout, take)?,
        Format::Yaml => hand_over(yaml_records(&whole_text(file)?, layout)?, take),
        Format::Delimited => delimited::read(decoded(file), table, take)?,
        Format::Workbook => workbook::read(&whole(file)?, table, take)?,
        Format::Text => hand_over(text_records(&whole_text(file)?, layout)?, take),
        Format::ForModels(media_type) => hand_over(vec![file_record(name, media_type, &whole(file)?)?], take),
    }
    if is_empty { Err(Error::Empty) } else { Ok(()) }
}

/// UTF-8 passes through unchanged, so that its reader refuses the bytes that are not valid.
fn decoded(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

fn whole(file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_WHOLE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_WHOLE_BYTES { Err(Error::TooLarge) } else { Ok(bytes) }
}

fn whole_text(file: impl Read) -> Result<String> {
    String::from_utf8(whole(decoded(file))?).map_err(|_| Error::NotText)
}

fn hand_over(values: Vec<Value>, take: Sink) {
    for (value, number) in values.into_iter().zip(1..) {
        take(Record { location: format!("record {number}"), value });
    }
}

/// A picture is often saved under another format's extension, and providers refuse a type that its bytes belie.
fn file_record(path: &str, named_type: &'static str, bytes: &[u8]) -> Result<Value> {
    let found = infer::get(bytes).map(|kind| kind.mime_type());
    let is_taken =
        |found: &&str| *found == named_type || ["image/png", "image/jpeg", "image/gif", "image/webp"].contains(found);
    let media_type = found.filter(is_taken).ok_or(Error::NotOfType(named_type))?;
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    Ok(json!({"name": name, "file": format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes))}))
}

fn yaml_records(text: &str, layout: Layout) -> Result<Vec<Value>> {
    Ok(match read_yaml(text)? {
        Value::Array(items) if !layout.takes("array") => items,
        // That is what a file with nothing but comments holds.
        Value::Null => Vec::new(),
        value => vec![value],
    })
}

fn text_records(text: &str, layout: Layout) -> Result<Vec<Value>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let record = |chunk: &str| if layout.takes("string") { json!(chunk) } else { json!({"content": chunk}) };
    Ok(split_text(&text, layout.chunks)?.into_iter().map(record).collect())
}

/// Every row below the header, since no run is made of them.
pub fn read_delimited(text: &str, schema: Option<&Schema>) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let table = Table { layout: Layout::of(schema), checks_rows: false };
    delimited::read(text.as_bytes(), table, &mut |record| records.push(record))?;
    Ok(records)
}

/// At the ends of paragraphs where it can, else of sentences, else of words.
pub fn split_text(text: &str, (size, overlap): (u32, u32)) -> Result<Vec<&str>> {
    let config = text_splitter::ChunkConfig::new(size as usize).with_overlap(overlap as usize)?;
    Ok(text_splitter::TextSplitter::new(config).chunks(text).collect())
}
