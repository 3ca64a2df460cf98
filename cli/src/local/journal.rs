//! The journal of one command: a file under `runs/` in the data folder, locked for as long as the command runs.

use std::path::{Path, PathBuf};

use quorate_bus::{Embedded, EmbeddedOptions};
use quorate_runtime::Runtime;
use quorate_wire::{Batch, Data, Key, RunId};

use super::engine::broker_options;
use crate::failure::{Failure, Result};

const EXTENSION: &str = "journal";

#[derive(Clone, Debug)]
pub struct JournalFile {
    /// The digest of what makes its command the same command.
    pub name: String,
    pub path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}: another command is still running with it; wait for that to end, or interrupt it")]
    InUse(String),
    #[error("{0}; --fresh discards it")]
    Unreadable(String),
    #[error("{0}")]
    Unwritable(String),
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::InUse(_) => Self::Invalid(error.to_string()),
            OpenError::Unreadable(_) | OpenError::Unwritable(_) => Self::Failed(error.to_string()),
        }
    }
}

fn folder_in(data_dir: &Path) -> PathBuf {
    data_dir.join("runs")
}

impl JournalFile {
    pub fn named(data_dir: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), path: folder_in(data_dir).join(name).with_extension(EXTENSION) }
    }

    pub fn all_in(data_dir: &Path) -> Vec<Self> {
        let entries = std::fs::read_dir(folder_in(data_dir)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
        paths.filter_map(|path| Some(Self::named(data_dir, path.file_stem()?.to_str()?))).collect()
    }

    /// Makes the file if there is none. It stays locked until the broker is dropped.
    pub fn open(&self, options: EmbeddedOptions) -> std::result::Result<Embedded, OpenError> {
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder)
                .map_err(|error| OpenError::Unwritable(format!("{}: {error}", folder.display())))?;
        }
        let has_contents = self.path.metadata().is_ok_and(|file| file.len() > 0);
        let options = EmbeddedOptions { journal_file: Some(self.path.clone()), ..options };
        Embedded::open(options).map_err(|error| match error {
            quorate_bus::Error::Unavailable(reason) => OpenError::InUse(reason),
            quorate_bus::Error::Refused(reason) if has_contents => OpenError::Unreadable(reason),
            quorate_bus::Error::Refused(reason) => OpenError::Unwritable(reason),
        })
    }

    /// Opens a copy, so that the file itself is neither locked nor changed.
    pub fn open_copy(&self) -> Option<Embedded> {
        let copy = tempfile::NamedTempFile::new().ok()?;
        std::fs::copy(&self.path, &copy).ok()?;
        Embedded::open(EmbeddedOptions { journal_file: Some(copy.path().to_owned()), ..broker_options() }).ok()
    }

    /// Leaves the file alone if a command is running with it.
    pub fn discard(&self) -> Result<()> {
        match std::fs::File::open(&self.path) {
            Ok(file) if file.try_lock().is_ok() => self.remove(),
            _ => Ok(()),
        }
    }

    /// For whoever holds its lock.
    pub fn remove(&self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Failure::Failed(format!("{}: {error}", self.path.display())))
            }
            _ => Ok(()),
        }
    }
}

/// The first record of a journal. A resumed command finds it again, and so arrives at the same ids for its runs.
#[derive(Clone)]
pub struct Command {
    pub name: String,
    pub started_at_ms: u64,
    pub is_resumed: bool,
}

impl Command {
    pub async fn of_journal(runtime: &Runtime) -> Result<Self> {
        let proposal = Batch {
            name: uuid::Uuid::new_v4().to_string(),
            runs: Data::new(Default::default()),
            at_ms: runtime.now_ms(),
            ..Batch::default()
        };
        let stored = runtime.journal.create(&RunId::derive("batch", "", ""), &Key::Batch, proposal).await?;
        Ok(Self { name: stored.record.name, started_at_ms: stored.record.at_ms, is_resumed: !stored.won })
    }

    pub fn batch_id(&self) -> RunId {
        RunId::derive("batch", "", &self.name)
    }

    /// For a record that has no idempotency key.
    pub fn row_id(&self, index: usize) -> RunId {
        RunId::derive("row", &self.name, &index.to_string())
    }

    /// For a record whose own id an earlier run has used. A new id gives its new writes new keys.
    pub fn repeat_id(&self, record: &RunId) -> RunId {
        RunId::derive("repeat", &self.name, &record.value)
    }
}
