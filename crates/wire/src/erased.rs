//! What stays of a run whose content is erased: its ids, times, status and usage.

use serde_json::Value;

use crate::{Admission, Data, Ending, Erasure, Error, Notes, Outcome, PolicyDecision, Run};

const ERASED: &str = "(erased)";

impl Run {
    fn erased(self) -> Self {
        Self { concurrency_key: None, ..self }
    }
}

impl Admission {
    pub fn erased(self) -> Self {
        Self { run: self.run.erased(), input: Data::new(Value::Null), ..self }
    }
}

impl Outcome {
    /// An outcome that is erased again goes on naming whoever erased it first.
    pub fn erased(self, erasure: Erasure) -> Self {
        let without_message = |error| Error { message: ERASED.to_owned(), ..error };
        let without_reason = |decision| PolicyDecision { reason: ERASED.to_owned(), ..decision };
        let errors = self.ending.errors.into_iter().map(without_message).collect();
        let policy = self.notes.policy.into_iter().map(without_reason).collect();
        Self {
            run: self.run.erased(),
            ending: Ending { status: self.ending.status, output: None, errors },
            notes: Notes { errors: Vec::new(), policy, ..self.notes },
            emissions: Vec::new(),
            erasure: self.erasure.or(Some(erasure)),
            ..self
        }
    }
}
