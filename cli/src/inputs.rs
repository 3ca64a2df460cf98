//! The inputs of a command. All are checked before any runs, so that a file is taken whole or not at all. Meanwhile they
//! wait in a temporary file, so memory does not grow with their size.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use quorate_data::{DEFAULT_CHUNKS, Layout, Record, Sheets, has_known_format, read_records};
use quorate_flow::labels::labels_of;
use quorate_formats::Project;
use quorate_plan::{Plan, Schema, canonical, digest};
use quorate_runtime::Deployed;
use quorate_wire::{Data, Labels, RunId, TENANT};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::folders::{self, Listed};
use crate::output::{counted, describe, note, progress_bar};

const MAX_FAULTS_SHOWN: usize = 20;

#[derive(clap::Args, Default)]
pub struct InputFile {
    /// One input or many: JSON, YAML, a table, a document, or a folder or a quoted pattern of such files. `-` reads JSON
    /// from standard input
    #[arg(long, value_name = "PATH")]
    pub input: Option<PathBuf>,
    /// Split documents into chunks of at most so many characters
    #[arg(long, value_name = "COUNT", value_parser = chunk_size())]
    chunk_size: Option<u32>,
    /// The sheet of a workbook to read. It may be given several times
    #[arg(long, value_name = "NAME")]
    sheet: Vec<String>,
    /// Read every sheet that has the input's fields
    #[arg(long, conflicts_with = "sheet")]
    all_sheets: bool,
    /// Go on without the files that cannot be read, such as scans, and name them
    #[arg(long)]
    skip_unreadable: bool,
    /// Take only so many records, spread evenly over all of them
    #[arg(long, value_name = "COUNT")]
    sample: Option<NonZeroUsize>,
}

pub fn chunk_size() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(2 * i64::from(DEFAULT_CHUNKS.1)..)
}

/// A record that its workflow accepts.
#[derive(Clone)]
pub struct Input {
    pub location: String,
    pub data: Data,
    /// The id of its run, if the contract has an idempotency key.
    pub keyed: Option<RunId>,
}

pub struct Inputs {
    spool: File,
    /// How many it holds. With a sample, `count` is less.
    spooled: usize,
    pub count: usize,
    /// Those that they were read from.
    pub files: Vec<PathBuf>,
    /// Of them all, in their order.
    pub digest: String,
}

fn spool_failed(error: impl Display) -> Failure {
    Failure::Failed(format!("the temporary file of inputs: {error}"))
}

/// The records that are refused. Only the first few are shown.
#[derive(Default)]
pub struct Refusals(usize);

impl Refusals {
    pub fn add(&mut self, fault: impl Display) {
        self.0 += 1;
        if self.0 <= MAX_FAULTS_SHOWN {
            note(fault);
        }
    }

    pub fn into_result(self) -> Result<()> {
        match self.0 {
            0 => Ok(()),
            count => Err(Failure::Invalid(format!("{} refused, so nothing was started", counted(count, "record")))),
        }
    }
}

pub fn read_file(path: &Path, layout: Layout, take: &mut dyn FnMut(Record)) -> Result<()> {
    let name = path.display().to_string();
    let read = if name == "-" {
        read_records("standard input", std::io::stdin(), layout, take)
    } else {
        read_records(&name, File::open(path).map_err(|error| Failure::of_file(path, error))?, layout, take)
    };
    for notice in read.map_err(Failure::Invalid)? {
        note(format_args!("warning: {name}: {notice}"));
    }
    Ok(())
}

/// The one value in a file.
pub fn value(path: Option<&Path>) -> Result<Option<Value>> {
    let Some(path) = path else { return Ok(None) };
    let whole = Schema::parse(json!({"type": "array"})).expect("it is a valid schema");
    let mut found = Vec::new();
    read_file(path, Layout::of(Some(&whole)), &mut |record| found.push(record.value))?;
    if found.len() > 1 {
        return Err(Failure::of_file(path, "it holds several records, and one is wanted"));
    }
    Ok(found.pop())
}

/// Checks records, and writes those that pass to the temporary file.
struct Spooler<'a> {
    deployed: &'a Deployed,
    labels_on_fleet: Option<&'a Labels>,
    /// Whether a record's place includes its file.
    has_several_files: bool,
    spool: BufWriter<File>,
    write_error: Option<std::io::Error>,
    count: usize,
    digest: String,
    /// The place and the digest of the first input that had each key, with each tenant.
    by_key: HashMap<(RunId, Option<String>), (String, String)>,
    refusals: Refusals,
}

impl<'a> Spooler<'a> {
    fn new(deployed: &'a Deployed, labels_on_fleet: Option<&'a Labels>, has_several_files: bool) -> Result<Self> {
        Ok(Self {
            deployed,
            labels_on_fleet,
            has_several_files,
            spool: BufWriter::new(tempfile::tempfile().map_err(spool_failed)?),
            write_error: None,
            count: 0,
            digest: String::new(),
            by_key: HashMap::new(),
            refusals: Refusals::default(),
        })
    }

    /// `file` is what stands before the record's place in a message.
    fn add(&mut self, file: &str, Record { location, value }: Record) {
        let accepted = self.deployed.accept(value).and_then(|(data, keyed)| {
            let labels = labels_of(&self.deployed.plan, data.value(), self.labels_on_fleet.unwrap_or(&Labels::new()))?;
            Ok((data, keyed, labels))
        });
        let (data, keyed, mut labels) = match accepted {
            Ok(accepted) => accepted,
            Err(refusal) => return self.refusals.add(format_args!("{file}{location}: {}", describe(&refusal))),
        };
        if let Some(key) = &keyed {
            let own_digest = digest(canonical(data.value()));
            let tenant = labels.remove(TENANT).filter(|_| self.labels_on_fleet.is_some());
            let (first, first_digest) =
                self.by_key.entry((key.clone(), tenant)).or_insert((location.clone(), own_digest.clone()));
            if *first_digest != own_digest {
                let fault = format!("IDEMPOTENCY_CONFLICT: {first} has the same key and other input");
                return self.refusals.add(format_args!("{file}{location}: {fault}"));
            }
        }
        self.count += 1;
        self.digest = digest([self.digest.as_bytes(), data.json()].concat());
        let location = if self.has_several_files { format!("{file}{location}") } else { location };
        if let Err(error) = writeln!(self.spool, "{}", json!([location, keyed.map(|id| id.value), data.value()])) {
            self.write_error.get_or_insert(error);
        }
    }

    fn add_file(&mut self, path: &Path, layout: Layout) -> Result<()> {
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        let file = format!("{}: ", layout.name_in_folder.unwrap_or(&own_name));
        let records = self.deployed.plan.records;
        let is_one_input = records.is_some_and(|it| it.is_whole);
        let mut left = records.and_then(|it| it.limit).map_or(u64::MAX, u64::from);
        let mut rows = Vec::new();
        read_file(path, layout, &mut |record| {
            if left == 0 {
                return;
            }
            left -= 1;
            if is_one_input {
                rows.push(record.value);
            } else {
                self.add(&file, record);
            }
        })?;
        if !rows.is_empty() {
            self.add(&file, Record { location: counted(rows.len(), "row"), value: rows.into() });
        }
        Ok(())
    }

    /// Every file is tried, so that all the scans in a folder are named at once.
    fn add_files(&mut self, files: &[Listed], layout: Layout, skips_unreadable: bool) -> Result<()> {
        let mut unreadable = 0;
        let bar = progress_bar(files.len(), "reading");
        for Listed { path, name } in bar.wrap_iter(files.iter()) {
            let count_before = self.count;
            let added = match layout.schema.filter(|_| quorate_data::is_image(name)) {
                Some(schema) if !schema.required_fields().iter().all(|field| ["name", "file"].contains(field)) => {
                    Err(Failure::of_file(path, "it is a picture, which a workflow takes as `file`"))
                }
                _ => self.add_file(path, Layout { name_in_folder: Some(name), ..layout }),
            };
            let Err(failure) = added else { continue };
            // Half a table must not run.
            if self.count > count_before {
                return Err(failure);
            }
            unreadable += 1;
            bar.suspend(|| note(failure));
        }
        bar.finish_and_clear();
        let files = counted(unreadable, "file");
        match unreadable {
            0 => {}
            _ if skips_unreadable && self.count > 0 => note(format_args!("warning: {files} left out, as named above")),
            _ => {
                let message = format!("{files} unreadable, so nothing was started; --skip-unreadable runs the others");
                return Err(Failure::Invalid(message));
            }
        }
        Ok(())
    }

    fn finish(self, files: Vec<PathBuf>, sample: Option<NonZeroUsize>) -> Result<Inputs> {
        if let Some(error) = self.write_error {
            return Err(spool_failed(error));
        }
        let spool = self.spool.into_inner().map_err(spool_failed)?;
        self.refusals.into_result()?;
        let mut inputs = Inputs { spool, spooled: self.count, count: self.count, files, digest: self.digest };
        if let Some(count) = sample.map(NonZeroUsize::get).filter(|count| *count < inputs.spooled) {
            note(format_args!("a sample of {count} of the {} records", inputs.spooled));
            inputs.count = count;
            inputs.digest = digest(format!("{} {count}", inputs.digest));
        }
        Ok(inputs)
    }
}

impl InputFile {
    fn layout<'a>(&'a self, plan: &'a Plan) -> Layout<'a> {
        let sheets = match &self.sheet[..] {
            [] if self.all_sheets => Sheets::AllThatFit,
            [] => Sheets::TheOne,
            named => Sheets::Named(named),
        };
        Layout {
            keeps_empty_cells: plan.records.is_some(),
            chunks: self.chunk_size.map(|size| (size, DEFAULT_CHUNKS.1)).or(plan.records.map(|it| it.chunks)),
            sheets,
            ..Layout::of(plan.input.as_ref())
        }
    }

    /// A second command would read the first one's export.
    pub fn check_export(&self, export: Option<&Path>) -> Result<()> {
        match self.input.as_deref().zip(export) {
            Some((input, export)) if folders::stands_for_several(input) && folders::takes(input, export) => {
                Err(Failure::of_file(export, "the export would be among the inputs; put it elsewhere"))
            }
            _ => Ok(()),
        }
    }

    /// Without a file they are the project's own or, failing that, one empty record.
    ///
    /// `labels_on_fleet` are those that a trigger gives. A data folder, unlike a fleet, has one set of keys for all tenants.
    pub fn read(&self, deployed: &Deployed, project: &Project, labels_on_fleet: Option<&Labels>) -> Result<Inputs> {
        let plan = &deployed.plan;
        let layout = self.layout(plan);
        if let Some(folder) = self.input.as_deref().filter(|path| folders::stands_for_several(path)) {
            let files = folders::list(folder, has_known_format)?;
            let mut spooler = Spooler::new(deployed, labels_on_fleet, true)?;
            spooler.add_files(&files, layout, self.skip_unreadable)?;
            return spooler.finish(files.into_iter().map(|file| file.path).collect(), self.sample);
        }
        let paths = self.input.as_ref().map_or(&project.input_files[..], std::slice::from_ref);
        let mut spooler = Spooler::new(deployed, labels_on_fleet, paths.len() > 1)?;
        if paths.is_empty() {
            let record = match &project.input {
                Some(value) => Record { location: "its `input`".to_owned(), value: value.clone() },
                None if plan.records.is_some() => {
                    return Err(Failure::Invalid("there is no file in staging; give --input".to_owned()));
                }
                None => Record { location: "with no --input, the input is {}".to_owned(), value: json!({}) },
            };
            spooler.add("", record);
        }
        for path in paths {
            spooler.add_file(path, layout)?;
        }
        spooler.finish(paths.to_vec(), self.sample)
    }
}

impl Inputs {
    pub fn is_sample(&self) -> bool {
        self.count < self.spooled
    }

    /// From the first. One pass must be over before the next begins.
    pub fn iter(&self) -> Result<impl Iterator<Item = Result<Input>> + Send> {
        (&self.spool).rewind().map_err(spool_failed)?;
        let is_in_sample = |index: usize| index * self.count % self.spooled < self.count;
        let lines = BufReader::new(&self.spool).lines().enumerate().filter(move |(index, _)| is_in_sample(*index));
        Ok(lines.map(|(_, line)| {
            let (location, keyed, value): (_, Option<String>, _) =
                serde_json::from_str(&line.map_err(spool_failed)?).map_err(spool_failed)?;
            Ok(Input { location, data: Data::new(value), keyed: keyed.map(|value| RunId { value }) })
        }))
    }
}
