//! Finding and reading the files that commands are given.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use quorate_agents::Stubs;
use quorate_formats::{
    Code, Family, MAX_RECORD_FILE_BYTES, Record, Severity, Source, Strictness, find_contracts, read_family,
    read_records,
};
use quorate_plan::{Plan, Schema, canonical};
use quorate_runtime::Deployed;
use quorate_wire::{Data, RunId};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::{counted, describe, note};

const MAX_FAULTS_SHOWN: usize = 20;

/// A folder stands for the contracts in it and below it.
pub fn contracts(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    fn below(folder: &Path) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let is_foreign = |name: &str| name.starts_with('.') || ["target", "node_modules"].contains(&name);
        let inner = entries.filter(|it| {
            it.file_type().is_ok_and(|kind| kind.is_dir()) && !is_foreign(&it.file_name().to_string_lossy())
        });
        let mut inner: Vec<PathBuf> = inner.map(|entry| entry.path()).collect();
        inner.sort();
        find_contracts(folder).into_iter().map(|(_, path)| path).chain(inner.iter().flat_map(|it| below(it))).collect()
    }
    let of_one = |path: &PathBuf| match path.is_dir() {
        true => Some(below(path))
            .filter(|found| !found.is_empty())
            .ok_or_else(|| Failure::of_file(path, "it holds no contract")),
        false => Ok(vec![path.clone()]),
    };
    Ok(paths.iter().map(of_one).collect::<Result<Vec<_>>>()?.concat())
}

/// The plans of several contracts and of their children, each once and children first, with all their faults.
pub fn families(paths: &[PathBuf], strictness: Strictness, if_absent: Severity) -> Result<Family> {
    let (mut all, mut faults, mut plans) = (Family::default(), HashSet::new(), HashSet::new());
    for path in contracts(paths)? {
        let family = read_family(&path, strictness, if_absent);
        all.faults.extend(
            family.faults.into_iter().filter(|it| faults.insert(it.to_string().trim_start_matches("./").to_owned())),
        );
        all.plans.extend(family.plans.into_iter().filter(|plan| plans.insert(plan.workflow.source_digest.clone())));
    }
    Ok(all)
}

/// Shows the errors, and the warnings of what will have no effect. Those of what a release lacks are for `validate`.
pub fn sound(family: Family) -> Result<Vec<Plan>> {
    family
        .faults
        .iter()
        .filter(|fault| fault.severity == Severity::Error || fault.code == Code::NoEffect)
        .for_each(note);
    let errors = family.faults.iter().filter(|fault| fault.severity == Severity::Error).count();
    if errors == 0 { Ok(family.plans) } else { Err(Failure::Invalid(format!("{} found", counted(errors, "fault")))) }
}

/// One contract, last, after its children. A folder stands for the one contract in it that no other calls.
pub fn workflow(path: &Path, if_absent: Severity) -> Result<Vec<Plan>> {
    let plans = sound(families(&[path.to_owned()], Strictness::Draft, if_absent)?)?;
    let called: HashSet<&str> = plans.iter().flat_map(Plan::calls).map(|call| &*call.workflow_id).collect();
    let roots: Vec<&str> = plans.iter().map(|plan| &*plan.workflow.id).filter(|id| !called.contains(id)).collect();
    if roots.len() > 1 {
        return Err(Failure::of_file(
            path,
            format_args!("it holds several workflows ({}); name one's file", roots.join(", ")),
        ));
    }
    Ok(plans)
}

pub fn stubs(path: Option<&Path>) -> Result<Stubs> {
    let Some(path) = path else { return Ok(Stubs::default()) };
    Stubs::read(Source::open(path)?.parse()?).map_err(|fault| Failure::of_file(path, fault))
}

/// Without a file there is one record, which is empty. `-` is standard input.
pub fn records(path: Option<&Path>, schema: Option<&Schema>) -> Result<Vec<Record>> {
    let Some(path) = path else {
        return Ok(vec![Record { place: "with no --input, the input is {}".to_owned(), value: json!({}) }]);
    };
    let (mut bytes, unreadable) = (Vec::new(), |error| Failure::of_file(path, error));
    let (name, reader): (String, Box<dyn Read>) = match path == Path::new("-") {
        true => ("standard input".to_owned(), Box::new(std::io::stdin())),
        false => (path.display().to_string(), Box::new(std::fs::File::open(path).map_err(unreadable)?)),
    };
    if reader.take(MAX_RECORD_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64
        > MAX_RECORD_FILE_BYTES
    {
        return Err(Failure::of_file(path, "it is larger than 1 GiB; split it up"));
    }
    read_records(&name, &bytes, schema).map_err(Failure::Invalid)
}

/// The one value in a file.
pub fn value(path: Option<&Path>) -> Result<Option<serde_json::Value>> {
    let Some(path) = path else { return Ok(None) };
    let whole = Schema::parse(json!({"type": "array"})).expect("it is a valid schema");
    let mut found = records(Some(path), Some(&whole))?;
    match found.pop() {
        Some(record) if found.is_empty() => Ok(Some(record.value)),
        _ => Err(Failure::of_file(path, "it holds several records, and one is wanted")),
    }
}

/// A record that its workflow accepts.
pub struct Input {
    pub place: String,
    pub data: Data,
    /// The id of its run, if the contract has an idempotency key.
    pub keyed: Option<RunId>,
}

/// Checks every record before any runs, so that a file is taken whole or not at all.
pub fn inputs(path: Option<&Path>, deployed: &Deployed) -> Result<Vec<Input>> {
    let (mut inputs, mut faults, mut by_key) = (Vec::<Input>::new(), Vec::new(), HashMap::new());
    for Record { place, value } in records(path, deployed.plan.input.as_ref())? {
        match deployed.accept(value) {
            Err(refusal) => faults.push(format!("{place}: {}", describe(&refusal))),
            Ok((data, keyed)) => {
                let first = keyed
                    .clone()
                    .map(|id| *by_key.entry(id).or_insert(inputs.len()))
                    .and_then(|index| inputs.get(index));
                if let Some(first) = first.filter(|first| canonical(first.data.value()) != canonical(data.value())) {
                    faults.push(format!(
                        "{place}: IDEMPOTENCY_CONFLICT: {} has the same key and other input",
                        first.place
                    ));
                }
                inputs.push(Input { place, data, keyed });
            }
        }
    }
    if faults.is_empty() {
        return Ok(inputs);
    }
    let file = path.map(|path| format!("{}: ", path.display())).unwrap_or_default();
    faults.iter().take(MAX_FAULTS_SHOWN).for_each(|fault| note(format_args!("{file}{fault}")));
    Err(Failure::Invalid(format!("{} refused, so nothing was started", counted(faults.len(), "record"))))
}
