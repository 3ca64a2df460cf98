//! Choosing what to erase, ending what is still open, and asking for the erasure. A ledger carries it out.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use quorate_flow::labels::labels_found;
use quorate_runtime::{Result, Runtime, all};
use quorate_wire::{DeadLetter, Erasure, Labels, LetterKind, RunId, RunSummary, RunsQuestion, Trigger, has_labels};

/// The database takes so many as parameters of one statement.
const IDS_AT_ONCE: usize = 200;
/// For cancelled runs to undo their writes.
const LONGEST_UNDOING: Duration = Duration::from_secs(30);
const OPEN: &str = "open";
const EXPIRED: &str = "expired";

/// Runs that have all the labels, or else these ids.
pub(crate) enum Choice {
    Labels(Labels),
    Ids(Vec<RunId>),
}

#[derive(Default)]
pub(crate) struct Found {
    pub runs: BTreeMap<RunId, RunSummary>,
    /// Those of runs, and those of triggers that never made one.
    pub letters: Vec<DeadLetter>,
    /// Refused triggers that hold the labels' values, and whose own labels cannot be worked out.
    pub doubtful_letters: Vec<DeadLetter>,
}

impl Choice {
    fn questions(&self) -> Vec<RunsQuestion> {
        match self {
            Self::Labels(labels) => vec![RunsQuestion { labels: labels.clone(), ..RunsQuestion::default() }],
            Self::Ids(ids) => ids
                .chunks(IDS_AT_ONCE)
                .map(|ids| RunsQuestion { ids: ids.to_vec(), ..RunsQuestion::default() })
                .collect(),
        }
    }

    fn takes(&self, letter: &DeadLetter) -> bool {
        match self {
            Self::Labels(labels) => has_labels(&letter.labels, labels),
            Self::Ids(ids) => ids.iter().any(|id| id.value == letter.id),
        }
    }

    /// With their children and their replays, which hold what they were given, and with those whose history has expired.
    pub async fn find(&self, runtime: &Runtime) -> Result<Found> {
        let mut found = Found::default();
        let mut sources = Vec::new();
        for question in self.questions() {
            sources.extend(found.add(runtime.archive.runs(question).await?));
        }
        while !sources.is_empty() {
            let some = sources.split_off(sources.len().saturating_sub(IDS_AT_ONCE));
            let question = RunsQuestion { sources: some, ..RunsQuestion::default() };
            sources.extend(found.add(runtime.archive.runs(question).await?));
        }
        for question in self.questions() {
            if question.ids.is_empty() || question.ids.iter().any(|id| !found.runs.contains_key(id)) {
                found.add(runtime.archive.runs(RunsQuestion { is_for_expired: Some(true), ..question }).await?);
            }
        }
        for letter in runtime.dead_letters.list().await? {
            let letter = letter.content;
            if self.takes(&letter) || found.runs.contains_key(&letter.run_id()?) {
                found.letters.push(letter);
            } else if let Self::Labels(labels) = self {
                found.add_if_its_trigger_matches(runtime, letter, labels).await?;
            }
        }
        Ok(found)
    }

    /// Returns what is there afterwards, since a run may have started a child meanwhile.
    pub async fn cancel_open(&self, runtime: &Runtime, mut found: Found) -> Result<Found> {
        let mut cancelled = HashSet::new();
        loop {
            let open: Vec<&RunSummary> = found.open().filter(|run| !cancelled.contains(&run.id)).collect();
            if open.is_empty() {
                return Ok(found);
            }
            cancelled.extend(open.iter().map(|run| run.id.clone()));
            // Parents go first. One whose child was cancelled before it would fail, and leave a dead letter.
            let (children, others): (Vec<&RunSummary>, Vec<_>) =
                open.iter().partition(|run| run.parent.as_ref().is_some_and(|parent| cancelled.contains(parent)));
            for runs in [others, children] {
                all(runs.iter().map(|run| runtime.halts.cancel(&run.id, "it is being erased"))).await?;
            }
            let ending = all(open.iter().map(|run| runtime.journal.wait_for(&run.id)));
            tokio::time::timeout(LONGEST_UNDOING, ending).await.ok().transpose()?;
            found = self.find(runtime).await?;
        }
    }
}

impl Found {
    /// Returns the ids that are new.
    fn add(&mut self, runs: Vec<RunSummary>) -> Vec<RunId> {
        let mut new = Vec::new();
        for run in runs {
            if !self.runs.contains_key(&run.id) {
                new.push(run.id.clone());
                self.runs.insert(run.id.clone(), run);
            }
        }
        new
    }

    /// A trigger that was refused before its workflow was deployed, or that could not be read, has a letter without labels.
    async fn add_if_its_trigger_matches(
        &mut self,
        runtime: &Runtime,
        letter: DeadLetter,
        wanted: &Labels,
    ) -> Result<()> {
        if letter.kind != LetterKind::Trigger || wanted.keys().all(|name| letter.labels.contains_key(name)) {
            return Ok(());
        }
        let Some(message) = runtime.dead_letters.refused_message(&letter).await? else { return Ok(()) };
        let mut labels = letter.labels.clone();
        if let (Ok(trigger), Ok(deployed)) =
            (Trigger::read(&message), runtime.registry.resolve(&letter.workflow_id, None).await?)
        {
            labels = labels_found(&deployed.plan, &trigger.input, labels);
        }
        let text = String::from_utf8_lossy(&message.body);
        let may_have =
            |(name, value): (&String, &String)| labels.get(name).map_or(text.contains(value), |own| own == value);
        if has_labels(&labels, wanted) {
            self.letters.push(letter);
        } else if wanted.iter().all(may_have) {
            self.doubtful_letters.push(letter);
        }
        Ok(())
    }

    pub fn holds(&self, id: &RunId) -> bool {
        self.runs.contains_key(id) || self.letters.iter().any(|letter| letter.id == id.value)
    }

    pub fn open(&self) -> impl Iterator<Item = &RunSummary> {
        self.runs.values().filter(|run| run.state == OPEN)
    }

    /// Of all but the open runs, which still need their records.
    pub async fn request_erasure(&self, runtime: &Runtime, by: &str) -> Result<()> {
        let at_ms = runtime.now_ms();
        let erasure = |run: RunId, until_ms| Erasure { run, by: by.to_owned(), at_ms, until_ms };
        let mut erasures = Vec::new();
        for run in self.runs.values().filter(|run| run.state != OPEN) {
            // Its id may be another run's by now. The clock that started a run may be ahead of this one.
            let until_ms = if run.state == EXPIRED { run.started_at_ms } else { at_ms.max(run.started_at_ms) };
            erasures.push(erasure(run.id.clone(), until_ms));
        }
        for letter in &self.letters {
            let id = letter.run_id()?;
            if !self.runs.contains_key(&id) {
                erasures.push(erasure(id, at_ms));
            }
        }
        all(erasures.into_iter().map(|erasure| runtime.erasures.request(erasure))).await?;
        all(self.runs.values().map(|run| runtime.erasures.extend_to_scoring(&run.id, run.started_at_ms))).await?;
        Ok(())
    }
}
