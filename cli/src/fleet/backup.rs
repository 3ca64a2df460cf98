//! `quorate backup` and `quorate restore`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use quorate_bus::Nats;
use quorate_ledger::Database;
use quorate_runtime::{Runtime, unstamp};
use quorate_wire::{Erasure, Key, Message, Record, RunId, timestamp};
use serde_json::json;
use tempfile::TempDir;

use super::archive::{DATABASE, Reader, Writer};
use super::ledger::{database_url, sqlite_url};
use super::shared::Stored;
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{counted, print, say};

const MESSAGES_AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub struct Restore {
    /// The folder that `backup` wrote
    folder: PathBuf,
    /// A later backup, or the URL of a database that has outlasted the fleet. What it knows to be erased is erased again
    #[arg(long, value_name = "FOLDER_OR_URL", env = "QUORATE_ERASURES_FROM", hide_env_values = true)]
    erasures_from: Option<String>,
}

pub async fn back_up(context: &Context, folder: &Path) -> Result<ExitCode> {
    let settings = &context.settings;
    let prefix = settings.prefix.prefix();
    let nats = &super::connect_to_broker(settings).await?;
    let runtime = &super::runtime(nats, None, None);
    Stored::read(runtime).await?.check_is_whole()?;
    let live = Database::open(&database_url(settings)?, prefix).await?;
    quorate_ledger::check_is_the_fleets(runtime, &live).await?;
    let mut writer = Writer::create(folder)?;
    let made_at = timestamp(runtime.now_ms());

    let mut sources = Vec::new();
    for entry in runtime.registry.workflows().await? {
        sources.extend(entry.sources.into_iter().map(|subject| (entry.workflow_id.clone(), subject)));
    }
    nats.export(&sources, &mut |stream, message| writer.add(stream, message)).await?;
    // Afterwards, so that it holds every run that has left the journal meanwhile.
    let copy = Database::open(&sqlite_url(&folder.join(DATABASE)), prefix).await?;
    quorate_ledger::back_up_history(runtime, &live, &copy).await?;
    copy.close().await?;

    let messages = writer.messages;
    writer.finish(prefix, made_at.clone(), nats.stream_settings().await?.event_retention.as_millis() as u64)?;
    if context.json {
        print(json!({"folder": folder, "made_at": made_at, "messages": messages}));
    } else {
        say(format_args!(
            "{} holds the fleet as of {made_at}: {} and its history.",
            folder.display(),
            counted(messages, "message")
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn restore(context: &Context, Restore { folder, erasures_from }: Restore) -> Result<ExitCode> {
    let settings = &context.settings;
    let folder = &folder;
    let backup = Reader::open(folder)?;
    let manifest = &backup.manifest;
    let prefix = settings.prefix.prefix();
    if manifest.prefix != prefix {
        return Err(Failure::Invalid(format!(
            "the backup is of the fleet `{0}`; give `--prefix {0}`",
            manifest.prefix
        )));
    }
    let later_erasures = match erasures_from {
        Some(source) => erasures_in(&source, prefix).await?,
        None => Vec::new(),
    };
    let nats = &super::connect_to_broker(settings).await?;
    let runtime = &super::runtime(nats, None, None);
    let database = Database::open(&database_url(settings)?, prefix).await?;
    begin(nats, runtime, &database, &manifest.id).await?;
    nats.set_event_retention(Duration::from_millis(manifest.event_retention_ms)).await?;

    let mut import = Import { nats, runtime, settings: Stored::default(), is_journalled: HashMap::new() };
    // The journal comes last, since the closures say which of its runs to leave out.
    let (journal, others): (Vec<&str>, Vec<&str>) = backup.streams().partition(|name| name.starts_with("JOURNAL_"));
    for stream in others.into_iter().chain(journal) {
        import.stream(backup.messages(stream)?).await?;
    }
    let (copy, _scratch) = open_copy(folder, prefix).await?;
    quorate_ledger::restore_history(runtime, &copy, &database).await?;
    for erasure in later_erasures {
        runtime.erasures.request(erasure).await?;
    }

    let workflows = runtime.registry.workflows().await?;
    let paused_before: Vec<&str> = workflows.iter().filter(|it| it.paused).map(|it| &*it.workflow_id).collect();
    runtime.registry.set_all_paused(true).await?;
    import.settings.apply(nats, runtime);
    let open_runs = import.queue_open_runs().await?;
    let restored_at_ms = runtime.now_ms();
    let finish = |stored: &mut Stored| {
        stored.values = import.settings.values.clone();
        stored.restored_at_ms = Some(restored_at_ms);
        stored.restoring = None;
    };
    Stored::change(runtime, finish).await?;

    if context.json {
        print(json!({"made_at": manifest.made_at, "open_runs": open_runs, "paused_before": paused_before}));
        return Ok(ExitCode::SUCCESS);
    }
    say(format_args!("The fleet is as it was at {}, with {}.", manifest.made_at, counted(open_runs, "open run")));
    say("Every workflow is paused. Start the services, and then run `quorate resume --all`.");
    if !paused_before.is_empty() {
        say(format_args!("These were paused already: {}.", paused_before.join(", ")));
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses servers that hold anything but an unfinished restore. From here on, no service starts until this one is finished.
async fn begin(nats: &Nats, runtime: &Runtime, database: &Database, backup_id: &str) -> Result<()> {
    let refuse = |reason: &str| Err(Failure::Failed(reason.to_owned()));
    if nats.has_services().await? {
        return refuse("services are running on this broker; stop them first");
    }
    match Stored::read(runtime).await?.restoring {
        Some(unfinished) if unfinished == backup_id => Ok(nats.undo_import().await?),
        Some(_) => refuse("the restore of another backup is unfinished here; repeat that, or empty the servers"),
        None if nats.holds_a_fleet().await? => refuse("the broker holds a fleet already; restore onto an empty one"),
        None if database.has_runs().await? => refuse("the ledger's database holds runs already; give an empty one"),
        None => Stored::change(runtime, |stored| stored.restoring = Some(backup_id.to_owned()))
            .await
            .map(drop)
            .map_err(Into::into),
    }
}

/// To open the backup's own file could migrate it, and so change it. The copy lasts as long as the folder that is returned.
async fn open_copy(folder: &Path, prefix: &str) -> Result<(Database, TempDir)> {
    let failed = |error| Failure::Failed(format!("copying the backup's database: {error}"));
    let scratch = tempfile::tempdir().map_err(failed)?;
    let file = scratch.path().join(DATABASE);
    let mut original = std::fs::File::open(folder.join(DATABASE)).map_err(failed)?;
    std::fs::File::create(&file).and_then(|mut copy| std::io::copy(&mut original, &mut copy)).map_err(failed)?;
    Ok((Database::open(&sqlite_url(&file), prefix).await?, scratch))
}

async fn erasures_in(source: &str, prefix: &str) -> Result<Vec<Erasure>> {
    if !["sqlite:", "postgres:", "postgresql:"].iter().any(|scheme| source.starts_with(scheme)) {
        let later = Reader::open(source.as_ref())?;
        if later.manifest.prefix != prefix {
            return Err(Failure::Invalid("--erasures-from is a backup of another fleet".to_owned()));
        }
        let mut erasures = Vec::new();
        for stream in later.streams().filter(|name| *name == "ERASURES") {
            for message in later.messages(stream)? {
                erasures.push(Record::in_message(&message?).map_err(quorate_runtime::Error::from)?);
            }
        }
        return Ok(erasures);
    }
    let database =
        Database::open(source, prefix).await.map_err(|it| Failure::Failed(format!("--erasures-from: {it}")))?;
    let erasures = database.select_erasures().await?;
    // A mistyped path makes a new file.
    if erasures.is_empty() && !database.has_runs().await? {
        return Err(Failure::Invalid("--erasures-from is an empty database".to_owned()));
    }
    Ok(erasures)
}

struct Import<'a> {
    nats: &'a Nats,
    runtime: &'a Runtime,
    /// The backup's. They are stored last, since the stored ones say that the restore is unfinished.
    settings: Stored,
    /// For each id in the journal, whether it has no closure. The others may have been leaving as they were read.
    is_journalled: HashMap<RunId, bool>,
}

impl Import<'_> {
    async fn stream(&mut self, messages: impl Iterator<Item = Result<Message>>) -> Result<()> {
        let mut group = Vec::new();
        for message in messages {
            group.extend(self.as_restored(message?).await?);
            if group.len() == MESSAGES_AT_ONCE {
                self.nats.import(std::mem::take(&mut group)).await?;
            }
        }
        Ok(self.nats.import(group).await?)
    }

    /// `None` if it is to be left out.
    async fn as_restored(&mut self, message: Message) -> Result<Option<Message>> {
        let subjects = &self.runtime.bus.subjects;
        if message.subject == Stored::subject(self.runtime) {
            self.settings = unstamp(&message.body)?;
            return Ok(None);
        }
        let Some((run, key)) = subjects.in_journal(&message.subject) else { return Ok(Some(message)) };
        if !self.is_journalled.contains_key(&run) {
            self.is_journalled.insert(run.clone(), self.runtime.archive.closure(&run).await?.is_none());
        }
        // This journal may have another number of partitions.
        let subject = subjects.journal(&run, key);
        Ok(self.is_journalled[&run].then_some(Message { subject, ..message }))
    }

    /// Returns how many there are. A step that waits finds its records, and lists its question again.
    async fn queue_open_runs(&self) -> Result<usize> {
        let journal = &self.runtime.journal;
        let queue = async |id: &RunId| {
            if journal.holds(id, &Key::Announcement).await? {
                return Ok(false);
            }
            let Some(history) = journal.history(id).await? else { return Ok(false) };
            self.runtime.dispatcher.resume(&history).await.map(|()| true)
        };
        let ids = self.is_journalled.iter().filter(|(_, is_there)| **is_there).map(|(id, _)| id);
        Ok(quorate_runtime::all(ids.map(queue)).await?.into_iter().filter(|is_open| *is_open).count())
    }
}
