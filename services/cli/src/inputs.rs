//! The inputs of a command. All are checked before any runs, so that a file is taken whole or not at all. Meanwhile they
//! wait in a temporary file, so memory does not grow with their size.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use quorate_data::{DEFAULT_CHUNKS, Layout, Record, read_records};
use quorate_formats::Project;
use quorate_plan::{Schema, canonical, digest};
use quorate_runtime::Deployed;
use quorate_wire::{Data, RunId};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::output::{counted, describe, note};

const MAX_FAULTS_SHOWN: usize = 20;

#[derive(clap::Args, Default)]
pub struct InputFile {
    /// One input or many: JSON, JSON Lines, YAML, CSV, TSV, a spreadsheet, or text in chunks. `-` reads JSON from standard input
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// The most characters in a chunk of a .txt or .md file
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(2 * i64::from(DEFAULT_CHUNKS.1)..))]
    chunk_size: Option<u32>,
}

/// A record that its workflow accepts.
pub struct Input {
    pub place: String,
    pub data: Data,
    /// The id of its run, if the contract has an idempotency key.
    pub keyed: Option<RunId>,
}

pub struct Inputs {
    spool: File,
    pub count: usize,
    /// Of them all, in their order.
    pub digest: String,
}

fn spool_failed(error: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("the temporary file of inputs: {error}"))
}

fn read_file(path: &Path, layout: Layout, take: &mut dyn FnMut(Record)) -> Result<()> {
    let (name, file): (String, Box<dyn Read>) = match path == Path::new("-") {
        true => ("standard input".to_owned(), Box::new(std::io::stdin())),
        false => {
            (path.display().to_string(), Box::new(File::open(path).map_err(|error| Failure::of_file(path, error))?))
        }
    };
    read_records(&name, file, layout, take).map_err(Failure::Invalid)
}

/// The one value in a file.
pub fn value(path: Option<&Path>) -> Result<Option<Value>> {
    let Some(path) = path else { return Ok(None) };
    let (whole, mut found) = (Schema::parse(json!({"type": "array"})).expect("it is a valid schema"), Vec::new());
    read_file(path, Layout::of(Some(&whole)), &mut |record| found.push(record.value))?;
    found
        .pop()
        .filter(|_| found.is_empty())
        .map(Some)
        .ok_or_else(|| Failure::of_file(path, "it holds several records, and one is wanted"))
}

impl InputFile {
    /// Without a file they are the project's own or, failing that, one empty record.
    pub fn read(&self, deployed: &Deployed, project: &Project) -> Result<Inputs> {
        let (plan, paths) =
            (&deployed.plan, self.input.as_ref().map_or(&project.input_files[..], std::slice::from_ref));
        let mut inputs = Inputs { spool: tempfile::tempfile().map_err(spool_failed)?, count: 0, digest: String::new() };
        let (mut spool, mut written, mut faults, mut by_key) =
            (BufWriter::new(&inputs.spool), Ok(()), 0, HashMap::new());
        let mut take = |file: &str, Record { place, value }| {
            let accepted = deployed.accept(value).map_err(|refusal| describe(&refusal)).and_then(|(data, keyed)| {
                let own = (place.clone(), keyed.as_ref().map(|_| digest(canonical(data.value()))));
                match keyed.clone().map(|id| by_key.entry(id).or_insert(own.clone())).filter(|first| first.1 != own.1) {
                    Some((first, _)) => Err(format!("IDEMPOTENCY_CONFLICT: {first} has the same key and other input")),
                    None => Ok((data, keyed)),
                }
            });
            match accepted {
                Ok((data, keyed)) => {
                    let line = json!([
                        if paths.len() > 1 { format!("{file}{place}") } else { place },
                        keyed.map(|id| id.value),
                        data.value()
                    ]);
                    (inputs.count, inputs.digest) =
                        (inputs.count + 1, digest([inputs.digest.as_bytes(), data.json()].concat()));
                    written = std::mem::replace(&mut written, Ok(())).and_then(|()| writeln!(spool, "{line}"));
                }
                Err(fault) => {
                    faults += 1;
                    (faults <= MAX_FAULTS_SHOWN).then(|| note(format_args!("{file}{place}: {fault}")));
                }
            }
        };
        match (paths, &project.input) {
            ([], Some(value)) => take("", Record { place: "its `input`".to_owned(), value: value.clone() }),
            ([], None) if plan.records.is_some() => {
                return Err(Failure::Invalid("there is no file in staging; give --input".to_owned()));
            }
            ([], None) => take("", Record { place: "with no --input, the input is {}".to_owned(), value: json!({}) }),
            _ => {}
        }
        let chunks = self
            .chunk_size
            .map(|size| (size, DEFAULT_CHUNKS.1))
            .or(plan.records.map(|it| it.chunks))
            .unwrap_or(DEFAULT_CHUNKS);
        let layout = Layout { schema: plan.input.as_ref(), keeps_empty_cells: plan.records.is_some(), chunks };
        for path in paths {
            let (file, mut rows) = (format!("{}: ", path.file_name().unwrap_or_default().display()), Vec::new());
            let mut left = plan.records.and_then(|it| it.limit).map_or(u64::MAX, u64::from);
            read_file(path, layout, &mut |record| {
                match (left, plan.records.is_some_and(|it| it.is_whole)) {
                    (0, _) => return,
                    (_, true) => rows.push(record.value),
                    (_, false) => take(&file, record),
                }
                left -= 1;
            })?;
            if !rows.is_empty() {
                take(&file, Record { place: counted(rows.len(), "row"), value: rows.into() });
            }
        }
        written.and_then(|()| spool.flush()).map_err(spool_failed)?;
        drop(spool);
        match faults {
            0 => Ok(inputs),
            _ => Err(Failure::Invalid(format!("{} refused, so nothing was started", counted(faults, "record")))),
        }
    }
}

impl Inputs {
    /// From the first. One pass must be over before the next begins.
    pub fn iter(&self) -> Result<impl Iterator<Item = Result<Input>> + Send> {
        (&self.spool).rewind().map_err(spool_failed)?;
        Ok(BufReader::new(&self.spool).lines().map(|line| {
            let (place, keyed, value): (_, Option<String>, _) =
                serde_json::from_str(&line.map_err(spool_failed)?).map_err(spool_failed)?;
            Ok(Input { place, data: Data::new(value), keyed: keyed.map(|value| RunId { value }) })
        }))
    }
}
