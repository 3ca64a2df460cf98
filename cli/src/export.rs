//! Results as a file of rows, and the counts that a command ends with.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use quorate_plan::Plan;
use quorate_wire::{Data, Error};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Result};
use crate::output::{Envelope, counted, describe, note};

/// How the inputs of one command ended.
pub struct Results {
    /// The workflow's results are sets of records, and it is those that are counted and exported.
    has_records: bool,
    counts: BTreeMap<&'static str, u64>,
    pub went_well: bool,
    export: Option<Export>,
}

struct Export {
    path: PathBuf,
    /// For a table. Its columns are known only when all its rows are.
    columns: Option<Map<String, Value>>,
    rows: BufWriter<File>,
}

impl Results {
    /// Finds out before anything runs whether the file can be written. What it holds stays until there is something new.
    pub fn new(plan: &Plan, export: Option<&Path>, inputs: &[PathBuf]) -> Result<Self> {
        let has_records = plan.records.is_some();
        let counts = ["done", "failed", "filtered"].into_iter().filter(|_| has_records).map(|word| (word, 0)).collect();
        Ok(Self {
            has_records,
            counts,
            went_well: true,
            export: export.map(|path| Export::open(path, inputs)).transpose()?,
        })
    }

    pub fn add(&mut self, input: &Data, ended: std::result::Result<&Envelope, &Error>) -> Result<()> {
        let outcome = ended.ok();
        let status = outcome.map_or("refused", |outcome| outcome.status().name());
        let has_result = outcome.is_some_and(|outcome| outcome.status().has_result());
        let result = outcome.and_then(Envelope::output);
        self.went_well &= has_result;
        match (self.has_records, result.filter(|_| has_result)) {
            (false, _) => *self.counts.entry(status).or_default() += 1,
            (true, Some(tally)) => {
                if tally.get("exhausted").is_some() {
                    self.counts.entry("exhausted").or_default();
                }
                self.counts.iter_mut().for_each(|(word, count)| *count += tally[word].as_u64().unwrap_or(0))
            }
            (true, None) => {
                *self.counts.entry("failed").or_default() += input.value().as_array().map_or(1, Vec::len) as u64
            }
        }
        let Some(export) = &mut self.export else { return Ok(()) };
        let error = outcome.and_then(|outcome| outcome.errors().next()).or(ended.err().map(describe));
        let row = json!({"run_id": outcome.map(|it| &it.0["run_id"]), "status": status, "error": error, "input": input.value(), "result": result});
        let rows = if self.has_records {
            result.and_then(|it| it["records"].as_array()).map_or(&[][..], Vec::as_slice)
        } else {
            std::slice::from_ref(&row)
        };
        rows.iter().try_for_each(|row| export.add(row)).map_err(|error| export.failed(error))
    }

    pub fn finish(self, inputs: usize) -> Result<bool> {
        if inputs > 1 || self.has_records {
            note(self.counts.iter().map(|(word, count)| format!("{count} {word}")).collect::<Vec<_>>().join(", "));
        }
        if let Some(mut export) = self.export {
            export.write().map_err(|error| export.failed(error))?;
        }
        Ok(self.went_well)
    }
}

impl Export {
    fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        if path.exists() && inputs.iter().any(|input| input.canonicalize().ok() == path.canonicalize().ok()) {
            return Err(Failure::of_file(path, "the export would replace the input"));
        }
        let columns = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("csv" | "xlsx") => Some(Map::new()),
            Some("jsonl") => None,
            _ => return Err(Failure::of_file(path, "an export's name ends in .csv, .xlsx or .jsonl")),
        };
        File::options().append(true).create(true).open(path).map_err(|error| Failure::of_file(path, error))?;
        let rows = tempfile::tempfile().map_err(|error| Failure::of_file(path, error))?;
        Ok(Self { path: path.to_owned(), columns, rows: BufWriter::new(rows) })
    }

    fn failed(&self, error: std::io::Error) -> Failure {
        Failure::Failed(format!("{}: {error}", self.path.display()))
    }

    fn add(&mut self, row: &Value) -> std::io::Result<()> {
        let Some(columns) = &mut self.columns else { return writeln!(self.rows, "{row}") };
        let mut cells = Map::new();
        for (name, value) in row.as_object().into_iter().flatten() {
            match value {
                Value::Object(fields) => {
                    cells.extend(fields.iter().map(|(field, it)| (format!("{name}.{field}"), it.clone())))
                }
                Value::Null if name != "error" && name != "run_id" => {}
                plain => drop(cells.insert(name.clone(), plain.clone())),
            }
        }
        columns.extend(cells.keys().map(|name| (name.clone(), Value::Null)));
        writeln!(self.rows, "{}", Value::from(cells))
    }

    fn write(&mut self) -> std::io::Result<()> {
        self.rows.rewind()?;
        let mut rows = BufReader::new(self.rows.get_ref());
        let mut file = File::create(&self.path)?;
        let Some(columns) = &self.columns else { return std::io::copy(&mut rows, &mut file).map(drop) };
        let rows = rows.lines().map(|line| Ok(serde_json::from_str(&line?)?));
        if self.path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv")) {
            return quorate_data::write_table(file, columns, rows);
        }
        let cut_off = quorate_data::write_workbook(file, columns, rows).map_err(std::io::Error::other)?;
        if cut_off > 0 {
            let cells = counted(cut_off, "cell");
            note(format_args!("warning: {cells} cut off at Excel's limit of 32,767 characters; .jsonl keeps all"));
        }
        Ok(())
    }
}
