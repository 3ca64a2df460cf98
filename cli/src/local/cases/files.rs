//! Reading cases. Those of `NAME.yaml` stand in `NAME.cases.yaml`, or in JSON Lines or a table.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_agents::Stubs;
use quorate_data::{Layout, Record};
use quorate_formats::Source;
use quorate_plan::{Plan, Schema, Step, canonical, digest};
use quorate_scoring::Scorer;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::past::PastRun;
use crate::failure::{Failure, Result};
use crate::{files, inputs};

/// A table's headings, in any letter case.
const NAME_COLUMN: &str = "case";
const EXPECT_COLUMN: &str = "expect.";

#[derive(clap::Args, Default)]
pub struct CaseFiles {
    /// YAML, JSON Lines or a table. By default, the cases beside the contract
    #[arg(long, value_name = "FILE")]
    pub cases: Option<PathBuf>,
    /// A list of scorers for every case
    #[arg(long, value_name = "FILE")]
    scorers: Option<PathBuf>,
    /// Stubs for every case. A case's own go before them
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenCase {
    name: Option<String>,
    input: Option<Value>,
    input_file: Option<PathBuf>,
    /// These go before the file's.
    stubs: Map<String, Value>,
    stubs_file: Option<PathBuf>,
    expect: Map<String, Value>,
    error: Option<String>,
    scorers: Vec<Value>,
    /// From a table: dotted paths, and the cells that their values are written as.
    #[serde(skip)]
    cells: Vec<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFile {
    /// For every case.
    #[serde(default)]
    scorers: Vec<Value>,
    cases: Vec<WrittenCase>,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    /// The one that holds it.
    pub file: PathBuf,
    pub input: Value,
    pub stubs: Stubs,
    /// Of its name, its input and its stubs.
    pub digest: String,
    /// What its kept runs are found by: its input, its stubs, and how many equal cases came before it.
    pub key: String,
    pub scorers: Vec<Scorer>,
    /// A run without a result is then an error, and is not scored.
    pub needs_result: bool,
    /// The run that it repeats, in a trial.
    pub past: Option<Arc<PastRun>>,
}

pub fn file_of(contract: &Path) -> Option<PathBuf> {
    let endings = ["cases.yaml", "cases.yml", "cases.json", "cases.jsonl", "cases.csv"];
    endings.into_iter().map(|ending| contract.with_extension(ending)).find(|file| file.exists())
}

impl Case {
    pub fn failure(&self, fault: impl std::fmt::Display) -> Failure {
        of_case(&self.file, &self.name, fault)
    }
}

fn of_case(file: &Path, name: &str, fault: impl std::fmt::Display) -> Failure {
    Failure::of_file(file, format_args!("the case `{name}`: {fault}"))
}

fn records_in(file: &Path, schema: Option<&Schema>) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    inputs::read_file(file, Layout::of(schema), &mut |record| records.push(record))?;
    Ok(records)
}

fn case_in_line(file: &Path, Record { location, value }: Record) -> Result<WrittenCase> {
    let written =
        WrittenCase::deserialize(value).map_err(|error| Failure::of_file(file, format_args!("{location}: {error}")))?;
    Ok(WrittenCase { name: written.name.or(Some(location)), ..written })
}

fn case_in_row(plan: &Plan, Record { location, value }: Record) -> WrittenCase {
    let as_text = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned);
    let mut case = WrittenCase { name: Some(location), ..WrittenCase::default() };
    let mut input = Map::new();
    for (heading, cell) in value.as_object().cloned().unwrap_or_default() {
        let is_field = plan.input.as_ref().is_some_and(|schema| schema.field_names().contains(&heading.as_str()));
        match heading.split_at_checked(EXPECT_COLUMN.len()) {
            Some((start, path)) if !is_field && start.eq_ignore_ascii_case(EXPECT_COLUMN) => {
                case.cells.push((path_in_heading(path), as_text(&cell)))
            }
            _ if !is_field && heading.eq_ignore_ascii_case(NAME_COLUMN) => case.name = Some(as_text(&cell)),
            _ => drop(input.insert(heading, cell)),
        }
    }
    WrittenCase { input: Some(input.into()), ..case }
}

/// An envelope's own fields are in lower case. So is all of a path that is in capitals, as a whole header may be.
fn path_in_heading(path: &str) -> String {
    let path = path.trim();
    match path.split_once('.') {
        Some((field, rest)) if path != path.to_uppercase() => format!("{}.{rest}", field.to_lowercase()),
        _ => path.to_lowercase(),
    }
}

/// It lets a table have the columns of a case besides those of the input.
fn schema_of_table(plan: &Plan) -> Option<Schema> {
    let mut schema = plan.input.as_ref()?.json().clone();
    schema.as_object_mut()?.shift_remove("additionalProperties");
    Schema::parse(schema).ok()
}

fn read_written(file: &Path, plan: &Plan) -> Result<WrittenFile> {
    let cases = match file.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "jsonl" | "ndjson" => {
            records_in(file, None)?.into_iter().map(|it| case_in_line(file, it)).collect::<Result<_>>()?
        }
        "csv" | "tsv" | "txt" | "xlsx" | "xlsm" | "xls" | "ods" => {
            records_in(file, schema_of_table(plan).as_ref())?.into_iter().map(|row| case_in_row(plan, row)).collect()
        }
        _ => {
            let source = Source::open(file)?;
            match source.parse::<Value>()? {
                Value::Null => Vec::new(),
                Value::Object(_) => return Ok(source.parse()?),
                _ => source.parse()?,
            }
        }
    };
    Ok(WrittenFile { cases, scorers: Vec::new() })
}

/// A name that is misspelt would only ever fail, and look like the model's fault.
fn read_scorer(written: Value, plan: &Plan) -> std::result::Result<Scorer, String> {
    let scorer = Scorer::read(written).map_err(|fault| format!("a scorer: {fault}"))?;
    let unknown = |kind: &str, name: &str, known: BTreeSet<&str>| match known.contains(name) {
        true => Ok(()),
        false => Err(format!("a scorer names no {kind} `{name}`{}", files::did_you_mean(name, known))),
    };
    if let Some(step) = scorer.step_id() {
        unknown("step", step, plan.steps().map(|it| &*it.id).collect())?;
    }
    for tool in scorer.tools() {
        let of_steps = plan.steps().flat_map(Step::tools).map(|it| &*it.name);
        unknown("tool", tool, plan.tools.keys().map(String::as_str).chain(of_steps).collect())?;
    }
    Ok(scorer)
}

fn read_scorers(file: &Path, written: Vec<Value>, plan: &Plan) -> Result<Vec<Scorer>> {
    written.into_iter().map(|it| read_scorer(it, plan).map_err(|fault| Failure::of_file(file, fault))).collect()
}

struct Reader<'a> {
    file: &'a Path,
    plans: &'a [Plan],
    scorers: Vec<Scorer>,
    stubs: Map<String, Value>,
    seen: HashMap<String, usize>,
}

impl Reader<'_> {
    fn case(&mut self, name: String, written: WrittenCase, root: &Plan) -> Result<Case> {
        let folder = self.file.parent().unwrap_or(Path::new("."));
        let mut scorers: Vec<Scorer> =
            written.expect.into_iter().map(|(path, it)| Scorer::expecting(&path, it)).collect();
        scorers.extend(written.error.map(Scorer::expecting_error));
        let expectations = scorers.len();
        scorers.extend(written.cells.into_iter().map(|(path, cell)| Scorer::expecting_cell(&path, cell)));
        for scorer in written.scorers {
            scorers.push(read_scorer(scorer, root).map_err(Failure::Invalid)?);
        }
        scorers.extend(self.scorers.iter().cloned());
        if scorers.is_empty() {
            return Err(Failure::Invalid("it needs `expect` or `error`, or a scorer".to_owned()));
        }
        let needs_result = scorers.len() > expectations && !scorers.iter().any(Scorer::judges_ending);

        if written.input.is_some() && written.input_file.is_some() {
            return Err(Failure::Invalid("it has both `input` and `input_file`".to_owned()));
        }
        let read = inputs::value(written.input_file.map(|file| folder.join(file)).as_deref())?;
        let input = written.input.or(read).unwrap_or_else(|| json!({}));
        let mut stubs = self.stubs.clone();
        if let Some(file) = written.stubs_file {
            stubs.extend(Source::open(&folder.join(file))?.parse::<Map<String, Value>>()?);
        }
        stubs.extend(written.stubs);

        let content = digest(canonical(&json!([input, stubs])));
        let earlier = self.seen.entry(content.clone()).and_modify(|count| *count += 1).or_default();
        let key = format!("{content}-{earlier}");
        let digest = digest(canonical(&json!([name, input, stubs])));
        let stubs = Stubs::read(stubs.into()).map_err(Failure::Invalid)?;
        files::check_stubs(&stubs, self.plans)?;
        Ok(Case { name, file: self.file.to_owned(), input, stubs, digest, key, scorers, needs_result, past: None })
    }
}

/// The last of the plans is the one that the cases are for.
pub fn read_cases(file: &Path, shared: &CaseFiles, plans: &[Plan]) -> Result<Vec<Case>> {
    let root = plans.last().expect("a sound contract has a plan");
    let written = read_written(file, root)?;
    let scorers = [read_scorers(file, written.scorers, root)?, shared.scorers(root)?].concat();
    let mut reader = Reader { file, plans, scorers, stubs: shared.stubs()?, seen: HashMap::new() };
    let mut cases = Vec::new();
    for (mut case, number) in written.cases.into_iter().zip(1..) {
        let name = case.name.take().unwrap_or_else(|| format!("case {number}"));
        cases.push(reader.case(name.clone(), case, root).map_err(|failure| of_case(file, &name, failure))?);
    }
    Ok(cases)
}

impl CaseFiles {
    pub fn scorers(&self, plan: &Plan) -> Result<Vec<Scorer>> {
        let Some(file) = &self.scorers else { return Ok(Vec::new()) };
        read_scorers(file, Source::open(file)?.parse()?, plan)
    }

    pub fn has_scorers(&self) -> bool {
        self.scorers.is_some()
    }

    pub fn stubs(&self) -> Result<Map<String, Value>> {
        let Some(file) = &self.stubs else { return Ok(Map::new()) };
        Ok(Source::open(file)?.parse()?)
    }

    /// For a command that takes one contract, and cannot do without cases.
    pub fn read(&self, contract: &Path, plans: &[Plan]) -> Result<Vec<Case>> {
        let file = self.cases.clone().or_else(|| file_of(contract));
        let file = file.ok_or_else(|| Failure::of_file(contract, "it has no cases; give --cases"))?;
        let cases = read_cases(&file, self, plans)?;
        if cases.is_empty() { Err(Failure::of_file(&file, "it holds no cases")) } else { Ok(cases) }
    }
}
