//! Scoring what a run did, and comparing two sets of scores. Nothing here does I/O.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod agreement;
mod check;
mod comparison;
mod examiner;
mod observation;
mod production;
mod scorer;
mod statistics;
mod trial;

pub use agreement::{Agreement, Verdicts};
pub use check::shortened;
pub use comparison::{Comparison, Conclusion, FEWEST_CASES};
pub use examiner::Examiner;
pub use observation::{Observation, ToolCall};
pub use production::{RunScores, Scorers};
pub use scorer::{Score, Scorer};
pub use statistics::Interval;
pub use trial::{CaseTrials, Summary, Trial, Verdict};
