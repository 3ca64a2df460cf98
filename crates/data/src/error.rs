//! Why a data file cannot be read or written. Each message names the cause, and the remedy where there is one.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not text in UTF-8; save it as UTF-8")]
    NotText,
    #[error("it holds no record")]
    Empty,
    #[error("it is larger than 1 GiB; split it up, or save it as CSV or JSON Lines")]
    TooLarge,
    #[error(".{0} files are not supported; save it as text or Markdown")]
    Unsupported(String),
    #[error("a PDF is given to a model whole, in the field `file`; add `file: string` to `input_contract`")]
    PdfWithoutField,
    #[error("its content is not {0}")]
    NotOfType(&'static str),
    #[error("it is not JSON or JSON Lines in UTF-8: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{}", .0.render_with_formatter(&serde_saphyr::UserMessageFormatter))]
    Yaml(Box<serde_saphyr::Error>),
    #[error("it is no workbook that can be read: {0}")]
    Workbook(#[from] calamine::Error),
    #[error(transparent)]
    Chunks(#[from] text_splitter::ChunkConfigError),
    #[error("the sheets `{0}` and `{1}` could both hold the records; keep one")]
    SeveralSheets(String, String),
    #[error("row {row}: a quote is opened and never closed")]
    OpenQuote { row: u64 },
    #[error("row {row} could be a title or the header; put an empty row below a title, or quote the cells")]
    TitleOrHeader { row: u64 },
    #[error("row {row}: two columns are called `{heading}`")]
    RepeatedHeading { row: u64, heading: String },
    #[error("row {row}: column {column} has a value but no heading")]
    NoHeading { row: u64, column: usize },
    #[error("row {row}, `{field}`: {reason}")]
    Cell { row: u64, field: String, reason: String },
    #[error(
        "row {row}, `{field}`: the point in `{text}` may mark thousands or decimals; \
         write thousands without it, or decimals with one more 0"
    )]
    AmbiguousPoint { row: u64, field: String, text: String },
    #[error("row {row} looks like a total of other rows, and would run as a record; delete it")]
    TotalRow { row: u64 },
    #[error("row {row} looks like the units of the columns, and would run as a record; delete it")]
    UnitsRow { row: u64 },
    #[error("every row of a table must be an object")]
    RowIsNoObject,
}

pub type Result<T> = std::result::Result<T, Error>;
