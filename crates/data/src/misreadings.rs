//! What a table may hold that reads well and means something else. Some of it shows only once every row is read.

use std::sync::LazyLock;

use regex::Regex;

use crate::table::Row;
use crate::{Error, Result};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// Finds `15.000` in a table whose decimals may follow a comma. Elsewhere a point marks decimals.
pub struct DecimalMarks {
    suggests_commas: bool,
    has_commas: bool,
    has_points: bool,
    first_ambiguous: Option<Error>,
}

impl DecimalMarks {
    pub fn new(suggests_commas: bool) -> Self {
        Self { suggests_commas, has_commas: false, has_points: false, first_ambiguous: None }
    }

    /// For a cell of text that was read as a number.
    pub fn add(&mut self, row: u64, field: &str, text: &str) {
        static AMBIGUOUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+\x{2212}]?[1-9][0-9]{0,2}\.[0-9]{3}$"));
        if AMBIGUOUS.is_match(text) {
            let error = || Error::AmbiguousPoint { row, field: field.to_owned(), text: text.to_owned() };
            self.first_ambiguous.get_or_insert_with(error);
            return;
        }
        let Some(last_mark) = text.chars().rfind(|it| matches!(it, '.' | ',')) else { return };
        // A mark that comes twice is between thousands, so the other one marks decimals.
        let is_repeated = text.matches(last_mark).count() > 1;
        if (last_mark == ',') == is_repeated {
            self.has_points = true;
        } else {
            self.has_commas = true;
        }
    }

    pub fn finish(self) -> Result<()> {
        let may_have_commas = self.has_commas || (self.suggests_commas && !self.has_points);
        match self.first_ambiguous {
            Some(error) if may_have_commas => Err(error),
            _ => Ok(()),
        }
    }
}

/// Finds the rows below the header that are no records: units and totals.
#[derive(Default)]
pub struct OtherRows {
    filled_in_previous: Option<usize>,
    /// The latest row, if it looks like a total. It is taken for one if it stays the last.
    total: Option<u64>,
}

fn is_total(row: &Row) -> bool {
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^((grand |sub-? ?)?totals?|sum|(zwischen|gesamt)?summe|gesamt|totale)\s*:?$"));
    let mut cells = row.cells.iter().filter(|cell| !cell.is_empty());
    let has_label = cells.next().is_some_and(|first| LABEL.is_match(first));
    has_label && row.filled() > 1 && cells.all(|cell| cell.contains(|it: char| it.is_ascii_digit()))
}

fn is_units(row: &Row) -> bool {
    static UNIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\p{Sc}%]|\([\p{Sc}%°/\p{L}]{1,4}\))$"));
    row.cells.len() > 1 && row.cells.iter().all(|cell| cell.is_empty() || UNIT.is_match(cell))
}

impl OtherRows {
    pub fn add(&mut self, row: &Row) -> Result<()> {
        self.total = None;
        match self.filled_in_previous.replace(row.filled()) {
            None if is_units(row) => return Err(Error::UnitsRow { row: row.number }),
            Some(filled) if is_total(row) && row.filled() < filled => return Err(Error::TotalRow { row: row.number }),
            Some(_) if is_total(row) => self.total = Some(row.number),
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.total.map_or(Ok(()), |row| Err(Error::TotalRow { row }))
    }
}
