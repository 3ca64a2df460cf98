//! A workflow that cases are run on, with the settings that give it its models.

use std::collections::BTreeSet;

use quorate_agents::{Models, Stubs};
use quorate_formats::Family;
use quorate_plan::{Plan, Step};
use quorate_wire::Usage;

use super::kept::KeptRuns;
use crate::failure::{Failure, Result};
use crate::local::reuse::Basis;
use crate::settings::Settings;

pub struct Subject {
    pub settings: Settings,
    pub family: Family,
    /// The ids of the steps that really call their models, whatever the cases stub.
    real: BTreeSet<String>,
    pub(super) kept: Option<KeptRuns>,
}

impl Subject {
    /// Its cases' stubs answer all that they name.
    pub fn stubbed(settings: &Settings, family: Family) -> Self {
        Self { settings: settings.clone(), family, real: BTreeSet::new(), kept: None }
    }

    /// It is refused if one of the real steps has no model.
    pub fn with_real(settings: &Settings, family: Family, is_real: impl Fn(&Step) -> bool) -> Result<Self> {
        let mut subject = Self::stubbed(settings, family);
        let models = subject.models()?;
        for step in subject.family.plans.iter().flat_map(Plan::steps_and_guards).filter(|step| is_real(step)) {
            if let Some(agent) = step.agent().filter(|agent| agent.function.is_none()) {
                models.for_agent(agent)?;
            }
            subject.real.insert(step.id.clone());
        }
        Ok(subject)
    }

    pub fn with_real_models(settings: &Settings, family: Family) -> Result<Self> {
        Self::with_real(settings, family, |step| step.agent().is_some_and(|agent| agent.function.is_none()))
    }

    pub(super) fn models(&self) -> Result<Models> {
        Ok(self.settings.embedded_worker(Stubs::default(), &self.family.project)?.models)
    }

    pub fn model_names(&self) -> impl Iterator<Item = &String> {
        let steps = self.family.plans.iter().flat_map(Plan::steps_and_guards);
        steps.filter_map(Step::agent).filter(|agent| agent.function.is_none()).flat_map(|agent| agent.models())
    }

    /// For a budget of cost.
    pub(super) fn check_has_prices(&self) -> Result<()> {
        let models = self.models()?;
        let lacks_prices =
            |name: &&String| models.get(name).is_some_and(|model| model.cost(Usage::default()).is_none());
        match self.model_names().find(lacks_prices) {
            Some(name) => Err(Failure::Invalid(format!(
                "--budget needs the prices of the model `{name}`; or give --budget-tokens"
            ))),
            None => Ok(()),
        }
    }

    /// From now on its runs are kept in the data folder, and are taken from there.
    pub async fn keep_runs(&mut self, is_fresh: bool) -> Result<()> {
        let basis = Basis::of_evaluation(&self.settings, &self.family, &self.models()?, &self.real);
        let name = basis.name_with_local_documents(&self.settings, &self.family.plans).await?;
        self.kept = Some(KeptRuns::open(&self.settings, &name, is_fresh)?);
        Ok(())
    }

    pub(super) fn stubs_from(&self, stubs: &Stubs) -> Stubs {
        let mut stubs = stubs.clone();
        stubs.real.clone_from(&self.real);
        stubs
    }
}
