//! The broker inside one process. With a file, its journal outlives the process.

mod file;
mod lanes;
mod signals;
mod state;
mod store;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use quorate_wire::Subjects;
use tokio::sync::Notify;

use crate::streams::stream_of;
use crate::{Clock, Error, Result, Stored};
use file::JournalFile;
pub use state::EmbeddedState;

pub struct EmbeddedOptions {
    pub subjects: Subjects,
    pub clock: Clock,
    pub lease: Duration,
    /// Without it, outcomes and dead letters reach listeners but take no memory.
    pub keeps_events: bool,
    /// Gets every write to the journal, to budgets and of a plan, and is read back on opening. Removals are not written.
    pub journal_file: Option<PathBuf>,
    /// Likewise for agents' memory, which outlasts any one journal.
    pub memory_file: Option<PathBuf>,
    /// Holds the cached results of steps, a file for each, so that processes can share them.
    pub cache_folder: Option<PathBuf>,
}

impl Default for EmbeddedOptions {
    fn default() -> Self {
        let lease = Duration::from_secs(10);
        Self {
            subjects: Subjects::default(),
            clock: Clock::System,
            lease,
            keeps_events: true,
            journal_file: None,
            memory_file: None,
            cache_folder: None,
        }
    }
}

#[derive(Clone)]
pub struct Embedded(Arc<Shared>);

struct Shared {
    options: EmbeddedOptions,
    incarnation: String,
    held: Mutex<Held>,
    /// Wakes cursors.
    appended: Notify,
}

#[derive(Default)]
struct Held {
    streams: HashMap<&'static str, Log>,
    lanes: HashMap<String, lanes::Waiting>,
    /// For each subject of the user's own, the lanes that take from it.
    sources: HashMap<String, HashSet<String>>,
    listeners: signals::Listeners,
    recent_ids: HashSet<String>,
    recent_order: VecDeque<String>,
    journal_file: Option<JournalFile>,
    memory_file: Option<JournalFile>,
}

#[derive(Default)]
struct Log {
    last_sequence: u64,
    messages: BTreeMap<u64, Stored>,
    /// Ordered by subject, so that a run's records lie together.
    by_subject: std::collections::BTreeSet<(String, u64)>,
}

impl Embedded {
    /// `Unavailable` means that another process has the file.
    pub fn open(options: EmbeddedOptions) -> Result<Self> {
        let mut held = Held::default();
        let mut load = |path: &PathBuf| {
            let (file, messages) = JournalFile::open(path).map_err(|error| match error.kind() {
                std::io::ErrorKind::WouldBlock => Error::Unavailable(format!("{} is in use", path.display())),
                _ => Error::Refused(format!("{}: {error}", path.display())),
            })?;
            for message in messages {
                let (stream, subject) = (stream_of(&options.subjects, &message.subject)?, message.subject.clone());
                let log = held.streams.entry(stream.name).or_default();
                log.push(message, options.clock.now_ms());
                log.keep_latest(stream, &subject);
            }
            Result::Ok(file)
        };
        let journal_file = options.journal_file.as_ref().map(&mut load).transpose()?;
        (held.memory_file, held.journal_file) = (options.memory_file.as_ref().map(load).transpose()?, journal_file);
        let incarnation = uuid::Uuid::new_v4().to_string();
        Ok(Self(Arc::new(Shared { options, incarnation, held: held.into(), appended: Notify::new() })))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().expect("nothing panics while it holds the lock")
    }
}
