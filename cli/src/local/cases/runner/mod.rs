//! Running cases, each in an engine of its own, and scoring them. They make only the writes that the user has named.

mod scoring;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use quorate_agents::Stubs;
use quorate_plan::{Plan, digest};
use quorate_scoring::{CaseTrials, Observation, Trial};
use quorate_wire::{Code, Data};
use serde_json::{Value, json};

use super::{Budget, Case, PastRun, Subject};
use crate::failure::{Failure, Result};
use crate::files;
use crate::inputs::Input;
use crate::local::doubts::{Findings, Settling};
use crate::local::engine::{root_of, worker_options};
use crate::local::prompt::{Attendant, attend};
use crate::local::session::{Session, Setup};
use crate::local::writes::Scope;
use crate::output::{note, progress_bar};

const OUT_OF_BUDGET: &str = "it was not run, since the budget is used up";

/// For the commands whose cases may write.
#[derive(clap::Args, Default)]
pub struct Live {
    /// Tools that write, and that a case without a stub for them may really call, with commas between
    #[arg(long = "live", value_delimiter = ',', value_name = "TOOL")]
    tools: Vec<String>,
    /// Start anew where a live case was interrupted or left a write in doubt, and make its writes again
    #[arg(long, requires = "tools", conflicts_with_all = ["done", "not_done"])]
    fresh: bool,
    #[command(flatten)]
    findings: Settling,
}

#[derive(Default)]
pub struct Runner {
    live: BTreeSet<String>,
    fresh: bool,
    pub findings: Findings,
    pub budget: Budget,
    /// By their contracts.
    examiners: HashMap<String, Subject>,
    /// How many runs were taken from earlier commands.
    pub reused: AtomicUsize,
    /// A fault of the set-up then ends the command, and is not counted as an error of the case.
    pub stops_at_setup_faults: bool,
}

/// One run that is wanted.
struct Request<'a> {
    name: &'a str,
    input: &'a Value,
    stubs: &'a Stubs,
    /// Names its journal, if it may write.
    digest: &'a str,
    /// Names it among the kept runs.
    key: String,
    past: Option<&'a PastRun>,
}

/// A run, with the tools that it would have written with.
type Tried = (Observation, Vec<String>);

fn would_write(tool: &str) -> String {
    format!("`{tool}` would write, and has no stub; give it one")
}

fn would_write_unless_live(tool: &str) -> String {
    format!("{}, or name it in --live", would_write(tool))
}

impl Runner {
    pub fn new<'p>(live: Live, plans: impl Iterator<Item = &'p Plan>) -> Result<Self> {
        let tools = plans.flat_map(Plan::with_inline).flat_map(|plan| plan.tools.values());
        let writers: BTreeSet<&str> = tools.filter(|tool| tool.is_write()).map(|tool| &*tool.name).collect();
        if let Some(unknown) = live.tools.iter().find(|tool| !writers.contains(tool.as_str())) {
            let hint = files::did_you_mean(unknown, writers);
            return Err(Failure::Invalid(format!("--live: `{unknown}` is no tool that writes{hint}")));
        }
        Ok(Self {
            findings: live.findings.read()?,
            live: live.tools.into_iter().collect(),
            fresh: live.fresh,
            ..Self::default()
        })
    }

    pub fn has_live_tools(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn check_fits_budget(&self, subject: &Subject) -> Result<()> {
        self.budget.most_cost.map_or(Ok(()), |_| subject.check_has_prices())
    }

    /// A real model may lead a run to any step, and finding that out midway would waste all the calls before it.
    pub fn check_writes_are_stubbed(&self, subject: &Subject, cases: &[Case], takes_live: bool) -> Result<()> {
        for case in cases {
            let stubs = subject.stubs_from(&case.stubs);
            let steps = subject.family.plans.iter().flat_map(Plan::steps);
            if let Some(tool) =
                steps.flat_map(|step| stubs.unstubbed_writes_of(step)).find(|it| !self.live.contains(&it.name))
            {
                return Err(case.failure(if takes_live {
                    would_write_unless_live(&tool.name)
                } else {
                    would_write(&tool.name)
                }));
            }
        }
        Ok(())
    }

    /// For each subject, its trials of each case. They take turns, so a budget that runs out has been spent on the same cases.
    pub async fn evaluate(
        &self,
        subjects: &[&Subject],
        cases: &[Case],
        repeats: usize,
        at_once: usize,
    ) -> Result<Vec<Vec<CaseTrials>>> {
        let mut wanted = Vec::new();
        for repeat in 0..repeats {
            for case in 0..cases.len() {
                wanted.extend((0..subjects.len()).map(|subject| (subject, case, repeat)));
            }
        }
        let bar: &ProgressBar = &progress_bar(wanted.len(), "evaluating");
        let try_one = async |(subject, case, repeat): (usize, usize, usize)| {
            let trial = Box::pin(self.try_case(subjects[subject], &cases[case], repeat)).await?;
            bar.inc(1);
            Ok::<_, Failure>(((subject, case, repeat), trial))
        };
        let mut done: Vec<_> =
            futures::stream::iter(wanted).map(try_one).buffer_unordered(at_once).try_collect().await?;
        bar.finish_and_clear();
        done.sort_by_key(|(place, _)| *place);
        let mut trials = done.into_iter().map(|(_, trial)| trial);
        let mut of_case = |case: &Case| CaseTrials::new(case.name.clone(), trials.by_ref().take(repeats).collect());
        Ok(subjects.iter().map(|_| cases.iter().map(&mut of_case).collect()).collect())
    }

    pub async fn try_case(&self, subject: &Subject, case: &Case, repeat: usize) -> Result<Trial> {
        let key = format!("{}-{repeat}", case.key);
        let request = Request {
            name: &case.name,
            input: &case.input,
            stubs: &case.stubs,
            digest: &case.digest,
            key: key.clone(),
            past: case.past.as_deref(),
        };
        let tried = self.take_or_run(subject, request).await.map_err(|failure| case.failure(failure))?;
        let Some((run, refused_writes)) = tried else { return Ok(Trial::not_run(OUT_OF_BUDGET)) };
        // After a refused write, the outcome says nothing, whatever it is.
        if let Some(tool) = refused_writes.first().filter(|_| self.stops_at_setup_faults) {
            return Err(case.failure(would_write_unless_live(tool)));
        }
        if !refused_writes.is_empty() {
            return Ok(Trial::error_of(
                &run,
                refused_writes.iter().map(|tool| would_write_unless_live(tool)).collect(),
            ));
        }
        let trial = self.score(case, &run, &key).await?;
        match run.errors().iter().find(|error| is_of_setup(error)) {
            Some(error) if self.stops_at_setup_faults && !trial.faults.is_empty() => {
                Err(Failure::Failed(format!("a case cannot be scored: {error}")))
            }
            Some(_) => Ok(Trial { is_comparable: trial.faults.is_empty(), ..trial }),
            None => Ok(trial),
        }
    }

    /// `None` if the budget is used up.
    async fn take_or_run(&self, subject: &Subject, request: Request<'_>) -> Result<Option<Tried>> {
        let data = match root_of(&subject.family.plans).accept(request.input.clone()) {
            Ok((data, _)) => data,
            Err(refusal) => {
                let differences =
                    request.past.iter().map(|_| format!("its input is refused: {}", refusal.message)).collect();
                let envelope = json!({"status": "refused", "errors": [refusal]});
                let run = Observation { input: request.input.clone(), envelope, differences, ..Observation::default() };
                return Ok(Some((run, Vec::new())));
            }
        };
        if let Some(run) = subject.kept.as_ref().and_then(|kept| kept.get(&request.key)) {
            self.reused.fetch_add(1, Ordering::Relaxed);
            return Ok(Some((run, Vec::new())));
        }
        if !self.budget.admit().await {
            return Ok(None);
        }
        let (run, refused_writes) = self.run(subject, &request, data).await?;
        self.budget.settle(&run);
        // A run that an outage has spoilt is made again next time.
        let is_telling = refused_writes.is_empty() && !run.errors().iter().any(is_of_setup);
        if let Some(kept) = subject.kept.as_ref().filter(|_| is_telling) {
            kept.add(&request.key, &run)?;
        }
        Ok(Some((run, refused_writes)))
    }

    async fn run(&self, subject: &Subject, request: &Request<'_>, data: Data) -> Result<Tried> {
        let Subject { settings, family, .. } = subject;
        let mut stubs = subject.stubs_from(request.stubs);
        if let Some(past) = request.past {
            return Ok((past.observe_trial(&past.run_again(settings, family, stubs, data).await?), Vec::new()));
        }
        let unstubbed = stubs.unstubbed_writes(&family.plans);
        stubs.refuse_writes(unstubbed.difference(&self.live).cloned());
        let of_contracts = family.plans.iter().map(|plan| &*plan.workflow.source_digest);
        let setup = Setup {
            family,
            worker: worker_options(settings, family, stubs.clone())?,
            journal_name: digest(of_contracts.chain([request.digest]).collect::<String>()),
            scope: Scope::Case(request.name),
            may_write: !unstubbed.is_disjoint(&self.live),
            fresh: self.fresh,
        };
        let input = Input { location: request.name.to_owned(), data, keyed: None };
        let session = Session::open(settings, setup, [Ok(input.clone())].into_iter()).await?;
        let runtime = &session.engine.runtime;
        let attendant = Attendant { user: settings.user(), bar: None, findings: self.findings.clone() };
        let _attending = attend(runtime, attendant).await?;
        session.resume().await?.into_iter().for_each(note);
        let id = session.begin(0, &input, false).await?;
        let outcome = runtime.journal.wait_for(&id).await?;
        // A child that is not awaited may yet get to a write.
        if !unstubbed.is_empty() {
            session.finish_others().await?;
        }
        let run = runtime.journal.history(&id).await?.ok_or(quorate_runtime::Error::Retired)?.observe();
        session.keep(0, &outcome).await?;
        session.close().await?;
        Ok((run, stubs.refused_writes()))
    }
}

/// Such an error says nothing of the workflow.
fn is_of_setup(error: &Value) -> bool {
    use Code::*;
    let code = error["code"].as_str().and_then(|code| code.parse().ok());
    matches!(
        code,
        Some(
            ModelNotConfigured
                | ModelQuotaExhausted
                | ModelRateLimited
                | ModelUnauthorised
                | ModelUnavailable
                | ToolNotConfigured
                | ToolUnavailable
                | TransformNotConfigured
                | SandboxUnavailable
                | EffectUnknown
        )
    )
}
