//! Cases: reading them, running them and scoring them. `test`, `eval` and `tune` all go through here.

mod budget;
mod files;
mod kept;
mod past;
mod runner;
mod subject;

pub use budget::Budget;
pub use files::{Case, CaseFiles, file_of, read_cases};
pub use past::{PastRun, estimate};
pub use runner::{Live, Runner};
pub use subject::Subject;
