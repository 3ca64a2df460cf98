//! The journal of an embedded run on disk: a stamp, then length-delimited `Captured` messages.
//!
//! Each write reaches the operating system before it is acknowledged, so it survives the end of the process. A thread
//! syncs them in groups, so a loss of power costs only the last moments. Whoever cannot bear that syncs for itself.

use std::fs::{File, OpenOptions};
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use quorate_wire::{Captured, Message};

const STAMP: &[u8] = b"quorate journal 2\n";
/// Its subjects name no partition.
const FORMER_STAMP: &[u8] = b"quorate journal 1\n";
const BETWEEN_SYNCS: Duration = Duration::from_millis(20);

pub(super) struct JournalFile {
    file: File,
    length: u64,
    syncer: Arc<Syncer>,
    /// Wakes the thread that syncs, which ends with this.
    written: SyncSender<()>,
}

/// It has a handle of its own, which holds no lock.
pub(super) struct Syncer {
    file: File,
    /// Those that may have been made for the file. They are synced once.
    folders: Mutex<Vec<PathBuf>>,
    /// The system reports a failure once, and later syncs succeed without what was lost.
    has_failed: AtomicBool,
}

impl Syncer {
    fn of(path: &Path) -> Result<Self> {
        let folders: Vec<PathBuf> = path.canonicalize()?.ancestors().skip(1).take(3).map(Path::to_owned).collect();
        Ok(Self { file: File::open(path)?, folders: folders.into(), has_failed: false.into() })
    }

    pub fn sync(&self) -> Result<()> {
        let mut folders = self.folders.lock().expect(super::UNPOISONED);
        for folder in folders.drain(..) {
            // Not every system syncs a folder, and not every folder may be read.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        self.file.sync_data().inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))?;
        if self.has_failed.load(Ordering::Relaxed) {
            return Err(Error::other("an earlier write did not reach the disk"));
        }
        Ok(())
    }
}

/// Made apart from the write, so that no lock is held meanwhile.
pub(super) struct Encoded(Vec<u8>);

impl From<&Message> for Encoded {
    fn from(message: &Message) -> Self {
        Self(Captured::from(message.clone()).encode_length_delimited_to_vec())
    }
}

/// Readers see the old contents or the new, and only the owner can read either.
pub(super) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.persist(path).map(drop).map_err(Error::from)
}

/// Its holder may remove the file before giving up the lock. A lock on a removed file would keep nobody out.
fn open_locked(path: &Path) -> Result<File> {
    loop {
        // It holds inputs and outputs.
        let file = OpenOptions::new().mode(0o600).read(true).append(true).create(true).open(path)?;
        file.try_lock()?;
        if file.metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}

impl JournalFile {
    fn new(path: &Path, file: File, length: usize) -> Result<Self> {
        let syncer = Arc::new(Syncer::of(path)?);
        let (written, writes) = sync_channel(1);
        let shared = syncer.clone();
        std::thread::Builder::new().spawn(move || {
            for () in writes {
                std::thread::sleep(BETWEEN_SYNCS);
                // Whoever depends on it is told by its own sync.
                let _ = shared.sync();
            }
        })?;
        Ok(Self { file, length: length as u64, syncer, written })
    }

    pub fn syncer(&self) -> Arc<Syncer> {
        self.syncer.clone()
    }

    pub fn open(path: &Path) -> Result<(Self, Vec<Message>)> {
        let mut file = open_locked(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if let Some(missing) = STAMP.strip_prefix(&bytes[..]) {
            file.write_all(missing)?;
            return Ok((Self::new(path, file, STAMP.len())?, Vec::new()));
        }
        if bytes.starts_with(FORMER_STAMP) {
            OpenOptions::new().write(true).open(path)?.write_all(STAMP)?;
        } else if !bytes.starts_with(STAMP) {
            return Err(Error::new(ErrorKind::InvalidData, "it is no journal, or a newer release wrote it"));
        }
        let total = bytes.len();
        let mut rest = Bytes::from(bytes).slice(STAMP.len()..);
        let mut messages = Vec::new();
        let mut length = STAMP.len();
        while let Some(captured) = Captured::decode_length_delimited(&mut rest).ok().filter(|it| !it.subject.is_empty())
        {
            messages.push(captured.into());
            length = total - rest.len();
        }
        // What is left is a write that was cut short, and so never acknowledged.
        file.set_len(length as u64)?;
        Ok((Self::new(path, file, length)?, messages))
    }

    pub fn append(&mut self, Encoded(bytes): Encoded) -> Result<()> {
        if let Err(error) = self.file.write_all(&bytes) {
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += bytes.len() as u64;
        // If it is full, a sync is due already.
        let _ = self.written.try_send(());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_at_any_byte_opens_with_its_whole_messages_and_takes_more() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let messages = ["a", "b"].map(|name| Message::bare(name.to_owned(), "body").with_header("h", "v"));
        let mut file = JournalFile::open(&path).unwrap().0;
        let ends = messages.each_ref().map(|message| file.append(message.into()).map(|()| file.length).unwrap());
        assert_eq!(JournalFile::open(&path).err().unwrap().kind(), ErrorKind::WouldBlock);
        drop(file);
        let whole = std::fs::read(&path).unwrap();
        for cut in 0..=whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            JournalFile::open(&path).unwrap().0.append((&messages[0]).into()).unwrap();
            let kept = ends.iter().filter(|end| **end <= cut as u64).count();
            assert_eq!(
                JournalFile::open(&path).unwrap().1,
                [&messages[..kept], &messages[..1]].concat(),
                "cut at {cut}"
            );
        }
    }
}
