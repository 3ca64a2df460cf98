//! Claiming records. Commands do that one at a time, under a lock on the data folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_bus::Clock;
use quorate_flow::check_input;
use quorate_runtime::Runtime;
use quorate_wire::{Admission, Key};

use super::claims::{RecordClaims, Scope, has_keyed_writes};
use super::keeper::Keeper;
use super::repeat::Repeat;
use super::store::Store;
use crate::failure::{Failure, Result};
use crate::inputs::{Input, Refusals};
use crate::local::engine::{broker_options, runs_in, runtime_over};
use crate::local::journal::{Command, JournalFile, OpenError};
use crate::local::session::Setup;

/// Held while a command makes or gives up its claims.
pub struct StoreLock {
    data_dir: PathBuf,
    _file: File,
}

pub struct LockedStore {
    store: std::sync::Arc<Store>,
    lock: StoreLock,
}

/// What a journal would have claimed, for one that is older than the store.
async fn claims_in(runtime: &Runtime) -> Result<Option<RecordClaims>> {
    let mut claims: Option<RecordClaims> = None;
    for id in runs_in(runtime).await? {
        let Some(Admission { run, input, .. }) = runtime.journal.read(&id, &Key::Admission).await? else { continue };
        let plan = runtime.registry.plan_of(&run).await?;
        // A parent is admitted before its children.
        let claims = claims.get_or_insert_with(|| RecordClaims::none(run.workflow_id.clone()));
        if run.parent.is_none() {
            claims.add(&input, check_input(&plan, input.value()).ok().flatten(), id);
        } else if has_keyed_writes(&plan) && !claims.children.contains(&run.workflow_id) {
            claims.children.push(run.workflow_id);
        }
    }
    Ok(claims)
}

impl StoreLock {
    pub async fn take(data_dir: &Path) -> Result<Self> {
        let folder = data_dir.to_owned();
        let locking = tokio::task::spawn_blocking(move || {
            std::fs::create_dir_all(&folder)?;
            let file = File::create(folder.join("writes.lock"))?;
            file.lock().map(|()| file)
        });
        match locking.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(file) => Ok(Self { data_dir: data_dir.to_owned(), _file: file }),
            Err(error) => Err(Failure::Failed(format!("{}: {error}", data_dir.display()))),
        }
    }

    /// Finished runs that are older than `retention` leave it now.
    pub async fn open_store(self, retention: Duration) -> Result<LockedStore> {
        let store = Store::open(&self.data_dir.join("writes.sqlite")).await?;
        if !store.has_tables().await? {
            let mut journals = Vec::new();
            for journal in JournalFile::all_in(&self.data_dir) {
                // A journal that cannot be read is reported to the command that would resume it.
                let Some(broker) = journal.open_copy() else { continue };
                if let Ok(Some(claims)) = claims_in(&runtime_over(broker)).await {
                    journals.push((journal.name, claims));
                }
            }
            store.create_tables(&journals).await?;
        }
        let retention_ms = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
        store.expire(Clock::System.now_ms().saturating_sub(retention_ms)).await?;
        Ok(LockedStore { store: store.into(), lock: self })
    }
}

impl LockedStore {
    /// Keeps the writes of a command that died, and removes its journal. It refuses if the command still runs.
    pub async fn take_over(&self, journal: &JournalFile, fresh: bool) -> Result<()> {
        let Some(claims) = self.store.claims_of(&journal.name).await? else { return Ok(()) };
        let runtime = match journal.open(broker_options()) {
            Ok(broker) => runtime_over(broker),
            Err(OpenError::InUse(_)) => {
                return Err(Failure::Invalid(format!(
                    "another command is still running with some of the same records or keys, so nothing was started; \
                     wait for it to end, or interrupt it (its journal is {})",
                    journal.path.display()
                )));
            }
            Err(OpenError::Unreadable(_)) if fresh => {
                journal.remove()?;
                return Ok(self.store.release(&journal.name).await?);
            }
            Err(error) => return Err(error.into()),
        };
        let command = Command::of_journal(&runtime).await?;
        let keeper = Keeper::new(self.store.clone(), &self.lock.data_dir, journal.clone(), command, claims).await?;
        keeper.keep_all(&runtime).await?;
        keeper.release().await
    }

    /// Claims the command's records, and gives up the lock. If it refuses, a new journal is removed again.
    pub async fn claim(
        self,
        journal: JournalFile,
        command: &Command,
        setup: &Setup<'_>,
        inputs: impl Iterator<Item = Result<Input>>,
    ) -> Result<Keeper> {
        let claimed = self.try_to_claim(journal.clone(), command, setup, inputs).await;
        if claimed.is_err() && !command.is_resumed {
            journal.remove()?;
            self.store.release(&journal.name).await?;
        }
        claimed
    }

    async fn try_to_claim(
        &self,
        journal: JournalFile,
        command: &Command,
        setup: &Setup<'_>,
        inputs: impl Iterator<Item = Result<Input>>,
    ) -> Result<Keeper> {
        let mut claims = RecordClaims::of_workflow(&setup.family.plans, setup.scope);
        let mut locations = Vec::new();
        for (index, input) in inputs.enumerate() {
            let Input { location, data, keyed } = input?;
            let first_run = keyed.clone().unwrap_or_else(|| command.row_id(index));
            claims.add(&data, keyed, first_run);
            locations.push(location);
        }
        for rival in self.store.rivals(&journal.name, &claims).await? {
            self.take_over(&JournalFile::named(&self.lock.data_dir, &rival), setup.fresh).await?;
        }
        self.store.claim(&journal.name, &claims).await?;

        let mut keeper = Keeper::new(self.store.clone(), &self.lock.data_dir, journal, command.clone(), claims).await?;
        keeper.fresh = setup.fresh;
        keeper.keeps_only_doubts = matches!(setup.scope, Scope::Case(_));
        let mut refusals = Refusals::default();
        for (index, location) in locations.iter().enumerate() {
            if let Some((earlier, Repeat::Conflict)) = keeper.repeat_of(index) {
                refusals.add(format_args!(
                    "{location}: IDEMPOTENCY_CONFLICT: its key made the run {}, which had other input and made writes; \
                     --fresh would start anew, and make them again",
                    earlier.run
                ));
            }
        }
        refusals.into_result()?;
        Ok(keeper)
    }
}
