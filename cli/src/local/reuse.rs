//! When `quorate run` or `eval` may take a result from an earlier command.

use std::collections::BTreeSet;
use std::path::PathBuf;

use quorate_agents::Models;
use quorate_bus::Embedded;
use quorate_formats::{Family, Source};
use quorate_knowledge::{Listed, Request};
use quorate_plan::{Plan, digest};
use quorate_runtime::Runtime;
use serde_json::{Value, json};

use super::earlier::{EarlierResults, RecordKeys};
use super::engine::{broker_options, runtime_over};
use super::session::Session;
use crate::failure::Result;
use crate::inputs::Inputs;
use crate::output::{counted, note};
use crate::settings::Settings;

/// What results depend on besides their records and the collections that are searched.
pub struct Basis(Value);

fn digests<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Value {
    files.map(|file| std::fs::read(file).ok().map(digest)).collect()
}

/// Its contracts, its models and its code.
fn parts_of(family: &Family, models: &Models) -> [Value; 3] {
    let contracts: Vec<_> = family.plans.iter().map(|plan| &plan.workflow.source_digest).collect();
    let agents = family.plans.iter().flat_map(Plan::steps_and_guards).filter_map(|step| step.agent());
    let models: Vec<_> = agents.flat_map(|it| it.models()).map(|name| Some(models.get(name)?.identity())).collect();
    [json!(contracts), json!(models), digests(family.project.functions.values().flat_map(|(_, files)| files))]
}

impl Basis {
    /// `real` are the steps that no stub answers.
    pub fn of_evaluation(settings: &Settings, family: &Family, models: &Models, real: &BTreeSet<String>) -> Self {
        // The files may also hold scorers, which are changed without a thought for the runs.
        let tools = family.plans.iter().flat_map(Plan::with_inline).flat_map(|plan| plan.tools.values());
        let mut agents = family.plans.iter().flat_map(Plan::steps_and_guards).filter_map(|step| step.agent());
        let has_functions = tools.count() > 0 || agents.any(|agent| agent.function.is_some());
        let functions = digests(settings.functions.iter().filter(|_| has_functions));
        Self(json!([parts_of(family, models), functions, real]))
    }

    pub async fn name_with_local_documents(&self, settings: &Settings, plans: &[Plan]) -> Result<String> {
        let runtime = runtime_over(Embedded::open(broker_options())?);
        let mut _librarian = None;
        if plans.iter().flat_map(Plan::steps).any(|step| step.retrievals().next().is_some()) {
            _librarian = Some(crate::knowledge::serve_local(settings, &runtime.bus).await?);
        }
        self.name(&runtime, plans).await
    }

    /// `None` if a record's result also depends on the records before it, or the records come from no file.
    pub fn of(family: &Family, input: &[PathBuf], stubs: Option<&Source>, models: &Models) -> Option<Self> {
        let remembers = family.plans.iter().any(|plan| plan.has_lasting_memory() || plan.conversation().is_some());
        if remembers || input.is_empty() || input.iter().any(|path| path.as_os_str() == "-") {
            return None;
        }
        let [contracts, models, code] = parts_of(family, models);
        let paths: Vec<_> =
            input.iter().map(|path| Some(std::path::absolute(path).ok()?.display().to_string())).collect();
        Some(Self(json!([contracts, models, code, paths, stubs.map(|file| digest(file.text()))])))
    }

    async fn name(&self, runtime: &Runtime, plans: &[Plan]) -> Result<String> {
        let mut documents = Vec::new();
        for search in plans.iter().flat_map(Plan::steps).flat_map(|step| step.retrievals()) {
            let request = Request::Documents { collection: search.collection.clone() };
            documents.push(runtime.knowledge.ask::<Vec<Listed>>(&request).await?.ok());
        }
        Ok(digest(json!([self.0, documents]).to_string()))
    }

    /// A command whose records all have results, and are all as they were, is meant to run them again.
    pub async fn open(
        &self,
        settings: &Settings,
        session: &Session,
        plans: &[Plan],
        inputs: &Inputs,
        is_fresh: bool,
    ) -> Result<Option<EarlierResults>> {
        let mut keys = RecordKeys::default();
        let keys = inputs.iter()?.map(|input| Ok(keys.next(&input?.data))).collect::<Result<_>>()?;
        let name = self.name(&session.engine.runtime, plans).await?;
        // Without the file, every record is run.
        let Ok(mut earlier) = EarlierResults::open(&settings.data_dir, &name, keys, settings.local_retention()) else {
            return Ok(None);
        };
        let starts_anew = is_fresh || (earlier.are_complete() && !session.is_resumed());
        if starts_anew && inputs.is_sample() {
            earlier.pass_over();
        } else if starts_anew && earlier.clear().is_err() {
            return Ok(None);
        }
        if earlier.count() > 0 && !session.is_resumed() {
            let records = counted(earlier.count(), "unchanged record");
            note(format_args!("the earlier results of {records} are used; --fresh would run all again"));
        }
        Ok(Some(earlier))
    }
}
