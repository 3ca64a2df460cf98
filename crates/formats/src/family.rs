//! A contract together with the sub-workflows that it calls, found among the files beside it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use quorate_plan::Plan;
use serde_json::Value;

use crate::source::At;
use crate::{Fault, FaultCode, Project, Severity, Source, Strictness, agent_actions, arcflow, read_contract};

#[derive(Default)]
pub struct Family {
    /// Children come before their parents, so the contract that was asked for is last.
    pub plans: Vec<Plan>,
    pub faults: Vec<Fault>,
    pub project: Project,
}

impl Family {
    /// Of one file. Its plan is kept only if no fault is an error.
    pub(crate) fn of(plan: Option<Plan>, faults: Vec<Fault>, project: Project) -> Self {
        let mut family = Self { plans: Vec::new(), faults, project };
        family.plans.extend(plan.filter(|_| family.is_sound()).map(Plan::seal));
        family
    }

    pub fn is_sound(&self) -> bool {
        self.faults.iter().all(|fault| fault.severity == Severity::Warning)
    }
}

/// `if_absent` is how grave it is that a child is not there: a fleet may have it deployed already.
pub fn read_family(path: &Path, strictness: Strictness, if_absent: Severity) -> Family {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut reader = Reader {
        folder,
        strictness,
        if_absent,
        beside: None,
        ancestors: vec![],
        read: HashSet::new(),
        family: Family::default(),
    };
    reader.read(path);
    reader.family
}

/// The contracts in a folder, with their ids. Inputs, stubs and test cases have neither a pattern nor roles.
pub fn find_contracts(folder: &Path) -> Vec<(String, PathBuf)> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let identify = |path: PathBuf| {
        let extension = path.extension()?.to_str()?.to_lowercase();
        let source = ["yaml", "yml", "json"].contains(&extension.as_str()).then(|| Source::open(&path))?.ok()?;
        if Format::of(&source) != Format::Contract {
            return Some((String::new(), path));
        }
        let [has_id, has_pattern, has_roles] =
            ["workflow_id", "execution_pattern", "agent_roles"].map(|key| source.text().contains(key));
        // One that is misspelt or does not parse is kept, without an id, so that its fault is shown.
        let id = match (has_pattern || has_roles).then(|| source.parse::<Value>())? {
            Ok(it) if it.get("execution_pattern").or(it.get("agent_roles")).is_none() => return None,
            Ok(it) => it["workflow_id"].as_str().unwrap_or_default().to_owned(),
            Err(_) => has_id.then(String::new)?,
        };
        Some((id, path))
    };
    paths.into_iter().filter_map(identify).collect()
}

#[derive(PartialEq)]
enum Format {
    Contract,
    AgentActions,
    ArcFlow,
}

impl Format {
    /// A file that does not parse, or is a template, is told by its words. One that does must have the shape too, since
    /// inputs and stubs lie in the same folders.
    fn of(source: &Source) -> Self {
        let text = source.text();
        let has_at_top = |key: &str| {
            text.lines().any(|line| line.strip_prefix(key).is_some_and(|rest| rest.trim_start().starts_with(':')))
        };
        let is_shaped = |fits: fn(&Value) -> bool| source.parse().ok().is_none_or(|value| fits(&value));
        let has_actions = |it: &Value| {
            ["prompt", "impl", "kind", "intent", "schema"].iter().any(|key| it["actions"][0].get(key).is_some())
        };
        let has_steps = |it: &Value| {
            it.get("workflow").unwrap_or(it).get("name").is_some()
                && it.get("workflow").unwrap_or(it)["steps"].is_array()
        };
        let has_schedules = |it: &Value| it["schedules"][0].get("workflow").is_some();
        match () {
            () if has_at_top("actions") && (source.name().contains("agent_config") || is_shaped(has_actions)) => {
                Self::AgentActions
            }
            () if (text.contains("agent_id") || text.contains("execution_mode")) && is_shaped(has_steps) => {
                Self::ArcFlow
            }
            () if has_at_top("schedules") && is_shaped(has_schedules) => Self::ArcFlow,
            () => Self::Contract,
        }
    }
}

struct Reader<'a> {
    folder: &'a Path,
    strictness: Strictness,
    if_absent: Severity,
    beside: Option<HashMap<String, Vec<PathBuf>>>,
    ancestors: Vec<String>,
    read: HashSet<String>,
    family: Family,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) {
        let source = match Source::open(path) {
            Ok(source) => source,
            Err(fault) => return self.family.faults.push(*fault),
        };
        match Format::of(&source) {
            Format::Contract => {}
            Format::AgentActions => return self.family = agent_actions::read(path, source),
            Format::ArcFlow => return self.family = arcflow::read(path, &source, self.strictness, self.if_absent),
        }
        let reading = read_contract(&source, self.strictness);
        self.family.faults.extend(reading.faults);
        self.ancestors.extend(reading.plan.iter().map(|plan| plan.workflow.id.clone()));
        for (child, at) in &reading.children {
            let fault = if self.ancestors.contains(child) {
                let message = format!("these call each other without end: {} -> {child}", self.ancestors.join(" -> "));
                source.fault_at(at, FaultCode::Cycle, message, "remove one call")
            } else {
                match &self.files_of(child)[..] {
                    [path] if self.read.insert(child.clone()) => {
                        self.read(path);
                        continue;
                    }
                    [_] => continue,
                    [] => {
                        let message = format!("no readable contract beside this one has the id `{child}`");
                        let remedy = "put its file in the same folder or, for a fleet, deploy it first";
                        Fault {
                            severity: self.if_absent,
                            ..source.fault_at(at, FaultCode::UnknownWorkflow, message, remedy)
                        }
                    }
                    [one, other, ..] => {
                        let message = format!("both {} and {} have the id `{child}`", one.display(), other.display());
                        source.fault_at(at, FaultCode::Duplicate, message, "keep one of them in this folder")
                    }
                }
            };
            self.family.faults.push(fault);
        }
        if let Some(plan) = reading.plan {
            if plan.is_high_impact {
                self.check_gates_of_children(&plan, &reading.children, &source);
            }
            self.ancestors.pop();
            self.family.plans.push(plan);
        }
    }

    fn check_gates_of_children(&mut self, plan: &Plan, children: &[(String, At)], source: &Source) {
        let ungated: HashSet<&str> = plan.ungated_children().collect();
        for (child, at) in children.iter().filter(|(child, _)| ungated.contains(child.as_str())) {
            if let Some((workflow, step)) = self.ungated_write_below(child) {
                let message = format!("a run can reach the write in `{step}` of `{workflow}` past no gate");
                let remedy = format!("add `{{before: {child}}}` to `approval_requirements`, or a gate to `{workflow}`");
                self.family.faults.push(source.fault_at(at, FaultCode::ApprovalRequired, message, remedy));
            }
        }
    }

    /// The ids of a workflow and of its step, among a child and its descendants.
    fn ungated_write_below(&self, child: &str) -> Option<(String, String)> {
        let mut seen = HashSet::from([child]);
        let mut reached = vec![child];
        while let Some(id) = reached.pop() {
            let Some(plan) = self.family.plans.iter().find(|plan| plan.workflow.id == id) else { continue };
            if let Some(step) = plan.ungated_writes().first() {
                return Some((id.to_owned(), step.id.clone()));
            }
            reached.extend(plan.ungated_children().filter(|id| seen.insert(id)));
        }
        None
    }

    fn files_of(&mut self, workflow_id: &str) -> Vec<PathBuf> {
        let beside = self.beside.get_or_insert_with(|| {
            let mut by_id = HashMap::<_, Vec<_>>::new();
            find_contracts(self.folder).into_iter().for_each(|(id, path)| by_id.entry(id).or_default().push(path));
            by_id
        });
        beside.get(workflow_id).cloned().unwrap_or_default()
    }
}
