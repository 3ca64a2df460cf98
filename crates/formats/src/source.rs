//! A YAML or JSON file, and the way from a place in its value back to a line of its text.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::path::Path;

use quorate_plan::decode_text;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, Location, Spanned, UserMessageFormatter};

use crate::{Fault, FaultCode, Severity};

const MAX_BYTES: u64 = 4 << 20;
const QUOTED_CHARACTERS: usize = 120;

pub struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
    /// Only a file with faults is parsed a second time, for its positions.
    outline: OnceCell<Outline>,
    is_lenient: bool,
}

/// A JSON pointer into a source's value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct At(pub(crate) String);

impl At {
    pub(crate) fn join(&self, key: impl fmt::Display) -> Self {
        Self(format!("{}/{}", self.0, key.to_string().replace('~', "~0").replace('/', "~1")))
    }

    pub(crate) fn below(&self, path: &[String]) -> Self {
        path.iter().fold(self.clone(), |at, key| at.join(key))
    }

    pub(crate) fn split_last(&self) -> Option<(At, String)> {
        self.0.rsplit_once('/').map(|(parent, key)| (At(parent.to_owned()), unescape(key)))
    }
}

fn unescape(key: &str) -> String {
    key.replace("~1", "/").replace("~0", "~")
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into();
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.into(), text, line_starts, outline: OnceCell::new(), is_lenient: false }
    }

    pub fn open(path: &Path) -> Result<Self, Box<Fault>> {
        let name = path.display().to_string();
        let refuse =
            |code, message: String, remedy: &str| Box::new(Source::new(&name, "").fault(1, 1, code, message, remedy));
        let unreadable = |message: String| refuse(FaultCode::UnreadableFile, message, "name a file of UTF-8 text");
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(error.to_string()))? as u64 > MAX_BYTES {
            return Err(refuse(FaultCode::LimitExceeded, "the file is larger than 4 MiB".into(), "split it up"));
        }
        let text = decode_text(&bytes).ok_or_else(|| unreadable("the file is not UTF-8 text".into()))?;
        Ok(Self::new(&name, text))
    }

    /// Reads it as Python's YAML does: `yes` and `False` are booleans, and of a repeated key the last counts.
    pub(crate) fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The parser's own budgets bound nesting (64), nodes (250,000) and the expansion of aliases.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Box<Fault>> {
        let duplicates = if self.is_lenient { DuplicateKeyPolicy::LastWins } else { DuplicateKeyPolicy::Error };
        let options = serde_saphyr::options! { strict_booleans: !self.is_lenient, duplicate_keys: duplicates, with_snippet: false };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let (line, column) = error.location().map_or((1, 1), |position| (position.line(), position.column()));
            let (code, remedy) = match error.budget_breach() {
                Some(_) => (FaultCode::LimitExceeded, "make the file smaller or flatter"),
                None => {
                    (FaultCode::Syntax, "correct the file here; quote any text that holds `: ` or starts with `{{`")
                }
            };
            self.fault(line, column, code, error.render_with_formatter(&UserMessageFormatter), remedy).into()
        })
    }

    /// A fault at the given place or, if the file has no such key, at the nearest one around it.
    pub(crate) fn fault_at(
        &self,
        at: &At,
        code: FaultCode,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Fault {
        let (line, column) = self.position_of(at);
        self.fault(line, column, code, message, remedy)
    }

    fn position_of(&self, at: &At) -> (u64, u64) {
        let mut outline = self.outline.get_or_init(|| self.parse().unwrap_or_default());
        let mut position = (1, 1);
        for key in at.0.split('/').skip(1) {
            let Some((location, inner)) = outline.0.get(&unescape(key)) else { break };
            position = (location.line(), location.column());
            outline = inner;
        }
        position
    }

    /// Where the key begins, in bytes.
    pub(crate) fn offset_of(&self, at: &At) -> Option<usize> {
        let (line, column) = self.position_of(at);
        let start = *self.line_starts.get((line as usize).checked_sub(1)?)?;
        Some(start + self.text[start..].char_indices().nth((column as usize).checked_sub(1)?)?.0)
    }

    fn fault(
        &self,
        line: u64,
        column: u64,
        code: FaultCode,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Fault {
        let start = self.line_starts.get((line as usize).saturating_sub(1)).copied().unwrap_or(self.text.len());
        let skipped = if column as usize > QUOTED_CHARACTERS / 2 { column as usize - 1 } else { 0 };
        let quoted = self.text[start..].chars().skip(skipped).take_while(|it| *it != '\n').take(QUOTED_CHARACTERS);
        let text: String = quoted.filter(|it| !it.is_control()).collect();
        Fault {
            severity: Severity::Error,
            code,
            file: self.name.clone(),
            line,
            column,
            text: text.trim().to_owned(),
            message: message.into(),
            remedy: remedy.into(),
        }
    }
}

/// Where each key or list item of a value begins.
#[derive(Default)]
struct Outline(HashMap<String, (Location, Outline)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! ignore_scalars {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    ignore_scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced, item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, Outline>()? {
            self.0.insert(key.value, (key.referenced, inner));
        }
        Ok(self)
    }
}
