//! The runs that evaluations have made, a file each, so that none is paid for twice.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_runtime::{stamp, unstamp};
use quorate_scoring::Observation;

use crate::failure::{Failure, Result};
use crate::settings::Settings;

const FOLDER: &str = "evaluations";

/// Those of one workflow with one set of models.
pub(super) struct KeptRuns {
    folder: PathBuf,
}

fn remove_old(all: &Path, retention: Duration) -> io::Result<()> {
    for folder in all.read_dir()?.flatten() {
        if folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > retention) {
            std::fs::remove_dir_all(folder.path())?;
        }
    }
    Ok(())
}

impl KeptRuns {
    /// `name` is the digest of all but the cases that the runs depend on.
    pub fn open(settings: &Settings, name: &str, is_fresh: bool) -> Result<Self> {
        let all = settings.data_dir.join(FOLDER);
        let folder = all.join(name);
        let prepare = || {
            std::fs::create_dir_all(&all)?;
            remove_old(&all, settings.local_retention())?;
            if is_fresh && folder.exists() {
                std::fs::remove_dir_all(&folder)?;
            }
            std::fs::create_dir_all(&folder)
        };
        prepare().map_err(|error: io::Error| Failure::of_file(&folder, error))?;
        Ok(Self { folder })
    }

    /// One that cannot be read is made again.
    pub fn get(&self, key: &str) -> Option<Observation> {
        unstamp(&std::fs::read(self.folder.join(key)).ok()?).ok()
    }

    pub fn add(&self, key: &str, run: &Observation) -> Result<()> {
        let file = self.folder.join(key);
        std::fs::write(&file, stamp(run)).map_err(|error| Failure::Failed(format!("{}: {error}", file.display())))
    }
}
