//! Finding and reading the files that commands are given.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use quorate_agents::Stubs;
use quorate_formats::{Family, FaultCode, Severity, Source, Strictness, find_contracts, read_contract, read_family};
use quorate_plan::Plan;

use crate::failure::{Failure, Result};
use crate::output::{counted, note};

/// A folder stands for the contracts in it and below it.
pub fn contracts(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    fn below(folder: &Path) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let is_foreign =
            |name: &str| name.starts_with('.') || ["target", "node_modules", "agent_io", "venv"].contains(&name);
        let inner = entries.filter(|it| {
            it.file_type().is_ok_and(|kind| kind.is_dir()) && !is_foreign(&it.file_name().to_string_lossy())
        });
        let mut inner: Vec<PathBuf> = inner.map(|entry| entry.path()).collect();
        inner.sort();
        find_contracts(folder).into_iter().map(|(_, path)| path).chain(inner.iter().flat_map(|it| below(it))).collect()
    }
    let mut contracts = Vec::new();
    for path in paths {
        let found = if path.is_dir() { below(path) } else { vec![path.clone()] };
        if found.is_empty() {
            return Err(Failure::of_file(path, "it holds no contract"));
        }
        contracts.extend(found);
    }
    Ok(contracts)
}

/// The plans of several contracts and of their children, each once and children first, with all their faults.
pub fn families(paths: &[PathBuf], strictness: Strictness, if_absent: Severity) -> Result<Family> {
    let mut all = Family::default();
    let mut faults = HashSet::new();
    let mut plans = HashSet::new();
    for path in contracts(paths)? {
        let family = read_family(&path, strictness, if_absent);
        all.faults.extend(
            family.faults.into_iter().filter(|it| faults.insert(it.to_string().trim_start_matches("./").to_owned())),
        );
        all.project.absorb(family.project);
        all.plans.extend(family.plans.into_iter().filter(|plan| plans.insert(plan.workflow.source_digest.clone())));
    }
    Ok(all)
}

/// Shows the errors, and the warnings of what will have no effect. Those of what a release lacks are for `validate`.
pub fn sound(family: Family) -> Result<Family> {
    family
        .faults
        .iter()
        .filter(|fault| fault.severity == Severity::Error || fault.code == FaultCode::NoEffect)
        .for_each(note);
    let errors = family.faults.iter().filter(|fault| fault.severity == Severity::Error).count();
    if errors == 0 { Ok(family) } else { Err(Failure::Invalid(format!("{} found", counted(errors, "fault")))) }
}

/// One contract, last, after its children. A folder stands for the one contract in it that no other calls.
pub fn workflow(path: &Path, if_absent: Severity) -> Result<Family> {
    let family = sound(families(&[path.to_owned()], Strictness::Draft, if_absent)?)?;
    let plans = &family.plans;
    if plans.is_empty() {
        return Err(Failure::of_file(path, "it holds no workflow"));
    }
    let called: HashSet<&str> = plans.iter().flat_map(Plan::calls).map(|call| &*call.workflow_id).collect();
    let roots: Vec<&str> = plans.iter().map(|plan| &*plan.workflow.id).filter(|id| !called.contains(id)).collect();
    if roots.len() > 1 {
        return Err(Failure::of_file(
            path,
            format_args!("it holds several workflows ({}); name one's file", roots.join(", ")),
        ));
    }
    Ok(family)
}

/// The file of the last of the plans, where the path may be its folder.
pub fn root_file(path: &Path, plans: &[Plan]) -> PathBuf {
    let is_root = |(id, _): &(String, PathBuf)| plans.last().is_some_and(|root| root.workflow.id == *id);
    let in_folder = find_contracts(path).into_iter().find(is_root).filter(|_| path.is_dir());
    in_folder.map_or_else(|| path.to_owned(), |(_, file)| file)
}

/// A contract that is in no file, without its children.
pub fn draft(contract: &Source) -> Result<Family> {
    let mut reading = read_contract(contract, Strictness::Draft);
    reading.faults.retain(|fault| fault.severity == Severity::Error);
    sound(Family { plans: reading.plan.into_iter().collect(), faults: reading.faults, ..Family::default() })
}

/// Where a wheel or an archive has put what belongs with the binary.
pub fn beside_this_program(name: &str) -> Option<PathBuf> {
    let program = std::env::current_exe().and_then(std::fs::canonicalize).ok()?;
    Some(program.with_file_name(name)).filter(|path| path.exists())
}

pub fn stubs(path: Option<&Path>) -> Result<Stubs> {
    let Some(path) = path else { return Ok(Stubs::default()) };
    stubs_in(&Source::open(path)?)
}

pub fn stubs_in(file: &Source) -> Result<Stubs> {
    Stubs::read(file.parse()?).map_err(|fault| Failure::of_file(file.name().as_ref(), fault))
}

/// Refuses the stubs that answer nothing. What such a stub was meant to replace would be really called.
pub fn check_stubs(stubs: &Stubs, plans: &[Plan]) -> Result<()> {
    let known = Stubs::known_keys(plans);
    let mut faults = Vec::new();
    for key in stubs.keys().filter(|key| !known.contains(*key)) {
        let hint = did_you_mean(key, known.iter().map(String::as_str));
        faults.push(format!("the stub `{key}` names no step, task class, role or tool that a stub can answer{hint}"));
    }
    if faults.is_empty() { Ok(()) } else { Err(Failure::Invalid(faults.join("\n"))) }
}

/// The end of a message about a name that is unknown. It is empty if no known name is alike.
pub fn did_you_mean<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_EDITS: usize = 3;
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(unknown, name), name));
    match distances.min() {
        Some((edits, name)) if edits <= MOST_EDITS && edits < unknown.len() => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}
