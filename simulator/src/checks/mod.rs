//! Holding the log of a simulation to the promises.

mod answers;
mod conversations;
mod effects;
mod events;
mod gates;
mod limits;
mod memory;
mod scoring;
mod steps;
mod story;
mod transcripts;
mod undoing;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use quorate_bus::{Bus, Embedded, EmbeddedOptions};
use quorate_plan::Plan;
use quorate_runtime::{History, Result, Runtime};
use quorate_wire::{Key, Message, RunId};

use crate::Fault;
use crate::world::{Event, Happening, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    /// Every accepted trigger ends in one outcome or a dead letter, and a key makes one run.
    OneOutcome,
    /// A step has one result, all its readers see that one, and it does not run again.
    OneResult,
    /// A barrier has one decision, and a wait one response.
    OneDecision,
    /// No write is undeclared, ahead of its gate, made twice or left standing after a failure.
    SafeWrites,
    /// Budgets, locks and turns hold, and every call to a model is counted.
    Limits,
    /// Every run ends once the faults stop.
    Progress,
    /// Every event is sent, and always under one id.
    Delivery,
    /// The ledger removes only what it holds, and all that it should.
    History,
}

impl Promise {
    pub fn name(self) -> &'static str {
        match self {
            Self::OneOutcome => "one_outcome",
            Self::OneResult => "one_result",
            Self::OneDecision => "one_decision",
            Self::SafeWrites => "safe_writes",
            Self::Limits => "limits",
            Self::Progress => "progress",
            Self::Delivery => "delivery",
            Self::History => "history",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub seed: u64,
    pub promise: Promise,
    pub message: String,
    /// What happened to the run, and the faults around it.
    pub story: Vec<String>,
}

pub struct Played {
    pub seed: u64,
    /// As first written, in the order of their admissions.
    pub runs: Vec<History>,
    pub violations: Vec<Violation>,
    pub faults: BTreeMap<Fault, u64>,
    pub model_calls: HashMap<RunId, u64>,
    /// Of who did what, and when.
    pub digest: u64,
    pub(crate) branches_taken: HashSet<(String, String)>,
}

struct Checks<'a> {
    world: &'a World,
    log: &'a [Happening],
    /// Over the first message of each subject of the journal, with nothing ever removed.
    archive: Runtime,
    /// Where in the log each of those is.
    positions: HashMap<&'a str, usize>,
    runs: Vec<(Arc<Plan>, History)>,
    by_id: HashMap<RunId, usize>,
    found: std::cell::RefCell<Vec<Violation>>,
}

/// Holds the log until now to every promise, and empties it.
pub(crate) async fn check(world: &World, stalled: &BTreeSet<RunId>) -> Played {
    let log = std::mem::take(&mut world.state().log);
    let mut model_calls = HashMap::new();
    for entry in &log {
        if let Event::Asked { site, .. } = &entry.event {
            *model_calls.entry(site.run.clone()).or_default() += 1;
        }
    }
    let checking = async {
        let checks = Checks::of(world, &log).await?;
        checks.effects();
        checks.checkpoints();
        checks.answers();
        checks.conversations().await?;
        checks.undoing();
        checks.locks();
        checks.budgets();
        checks.usage();
        checks.batches();
        checks.transcripts();
        checks.scoring();
        checks.memories().await?;
        let branches_taken = checks.steps().await?;
        checks.triggers();
        checks.events();
        Result::Ok((checks, branches_taken))
    };
    let (checks, branches_taken) = checking.await.expect("what the services wrote can be read");
    let mut played = Played {
        seed: world.seed,
        runs: checks.runs.into_iter().map(|(_, history)| history).collect(),
        violations: checks.found.into_inner(),
        digest: 0,
        faults: BTreeMap::new(),
        model_calls,
        branches_taken,
    };
    add_log(world, &log, stalled, &mut played);
    played
}

/// Holds what was logged after [`check`] to the promises that outlast a rewind and the expiry of history.
pub(crate) fn check_aftermath(world: &World, stalled: &BTreeSet<RunId>, played: &mut Played) {
    let log = std::mem::take(&mut world.state().log);
    add_log(world, &log, stalled, played);
}

fn add_log(world: &World, log: &[Happening], stalled: &BTreeSet<RunId>, played: &mut Played) {
    let mut digest = DefaultHasher::new();
    played.digest.hash(&mut digest);
    for entry in log {
        (entry.at_ms, &entry.by, entry.event.to_string()).hash(&mut digest);
        match &entry.event {
            Event::Fault(fault) => *played.faults.entry(*fault).or_default() += 1,
            Event::Breach(id, what) => add_violation(world, log, &mut played.violations, Promise::History, id, what),
            _ => {}
        }
    }
    played.digest = digest.finish();
    if let Some(id) = stalled.first() {
        add_violation(world, log, &mut played.violations, Promise::Progress, id, "it never ended");
    }
}

/// One breach leads to others, so only the first of each promise is kept.
fn add_violation(
    world: &World,
    log: &[Happening],
    found: &mut Vec<Violation>,
    promise: Promise,
    id: &RunId,
    message: impl std::fmt::Display,
) {
    if found.iter().all(|known| known.promise != promise) {
        let story = story::story(log, &world.truth.bus.subjects, id);
        found.push(Violation { seed: world.seed, promise, message: format!("run {id}: {message}"), story });
    }
}

fn stored(log: &[Happening]) -> impl Iterator<Item = (usize, &Message)> {
    log.iter().enumerate().filter_map(|(position, entry)| match &entry.event {
        Event::Stored(message) => Some((position, message)),
        _ => None,
    })
}

impl<'a> Checks<'a> {
    async fn of(world: &'a World, log: &'a [Happening]) -> Result<Self> {
        let truth = &world.truth;
        let broker =
            Arc::new(Embedded::open(EmbeddedOptions { subjects: truth.bus.subjects.clone(), ..Default::default() })?);
        let bus = Bus::in_one_process(truth.bus.subjects.clone(), broker, truth.bus.clock);
        let archive = Runtime::new(bus, (*truth.options.get()).clone());
        let mut positions = HashMap::new();
        let mut admitted = Vec::new();
        let mut ended = HashSet::new();
        for (position, entry) in log.iter().enumerate() {
            match &entry.event {
                Event::Retired(id) => drop(ended.insert(id)),
                Event::Stored(message) => {
                    let Some((id, key)) = truth.bus.subjects.in_journal(&message.subject) else { continue };
                    // A late write into a run that has left the journal is no record of it.
                    if (!ended.contains(&id) || key.starts_with("blob.")) && archive.bus.broker.create(message).await? {
                        positions.insert(&*message.subject, position);
                        admitted.extend((Key::parse(key) == Some(Key::Admission)).then_some(id));
                    }
                }
                _ => {}
            }
        }
        let mut runs = Vec::new();
        for id in &admitted {
            let history = archive.journal.history(id).await?.expect("its admission is there");
            runs.push((truth.registry.plan_of(&history.admission.run).await?, history));
        }
        let by_id = admitted.into_iter().zip(0..).collect();
        Ok(Self { world, log, archive, positions, runs, by_id, found: Default::default() })
    }

    fn run(&self, id: &RunId) -> &(Arc<Plan>, History) {
        &self.runs[self.by_id[id]]
    }

    fn position_of(&self, id: &RunId, key: &Key) -> Option<usize> {
        self.positions.get(&*self.archive.bus.subjects.journal(id, key)).copied()
    }

    fn fail(&self, promise: Promise, id: &RunId, message: impl std::fmt::Display) {
        add_violation(self.world, self.log, &mut self.found.borrow_mut(), promise, id, message);
    }
}
