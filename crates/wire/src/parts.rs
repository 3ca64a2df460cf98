//! Small operations on the generated types.

use crate::{Data, Decided, Ending, Error, Notes, PolicyDecision, Response, Status, Usage, Wait, WaitId, WaitKind};

/// With this, the longest list of errors still leaves an outcome event within the broker's limit.
const MAX_MESSAGE_BYTES: usize = 2_000;
/// Lists in a token are cut here, or a long loop would make every later token longer.
const MAX_NOTED: usize = 100;

impl Status {
    pub const ALL: [Self; 7] =
        [Self::Success, Self::Partial, Self::Failure, Self::Blocked, Self::Escalated, Self::Timeout, Self::Cancelled];

    /// As in an envelope's `status`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure => "failure",
            Self::Timeout => "timeout",
            other => other.word(),
        }
    }

    /// As in `os.outcome.<word>`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Success => "succeeded",
            Self::Partial => "partial",
            Self::Failure => "failed",
            Self::Blocked => "blocked",
            Self::Escalated => "escalated",
            Self::Timeout => "timed_out",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether there is a result to go on with.
    pub fn has_result(self) -> bool {
        matches!(self, Self::Success | Self::Partial)
    }
}

impl Error {
    pub fn fatal(code: &str, message: impl AsRef<str>) -> Self {
        let message = &message.as_ref()[..message.as_ref().floor_char_boundary(MAX_MESSAGE_BYTES)];
        let message = message.replace(|it: char| it.is_control() && it != '\n', " ");
        Self { code: code.to_owned(), message, recoverable: false, step_id: None }
    }

    pub fn transient(code: &str, message: impl AsRef<str>) -> Self {
        Self { recoverable: true, ..Self::fatal(code, message) }
    }
}

impl Ending {
    pub fn success(output: Data) -> Self {
        Self { status: Status::Success.into(), output: Some(output), errors: vec![] }
    }

    pub fn of(status: Status, errors: impl IntoIterator<Item = Error>) -> Self {
        Self { status: status.into(), output: None, errors: errors.into_iter().take(MAX_NOTED).collect() }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.model_calls = self.model_calls.saturating_add(more.model_calls);
        self.cost = self.cost.into_iter().chain(more.cost).reduce(u64::saturating_add);
    }
}

pub(crate) fn from_millionths<S: serde::Serializer>(amount: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(amount.unwrap_or_default() as f64 / 1e6)
}

impl Notes {
    /// Adds what happened later. Counts add up; `iterations_used` and `quorum_achieved` are those of the latest.
    pub fn absorb(&mut self, later: Notes) {
        fn append<T>(list: &mut Vec<T>, more: Vec<T>) {
            list.extend(more.into_iter().take(MAX_NOTED.saturating_sub(list.len())));
        }
        let sum = |one: Option<u32>, other: Option<u32>| one.into_iter().chain(other).reduce(u32::saturating_add);
        self.partial |= later.partial;
        self.stubbed |= later.stubbed;
        self.usage += later.usage;
        self.parallel_task_count = sum(self.parallel_task_count, later.parallel_task_count);
        self.partial_failure_count = sum(self.partial_failure_count, later.partial_failure_count);
        self.iterations_used = later.iterations_used.or(self.iterations_used);
        self.quorum_achieved = later.quorum_achieved.or(self.quorum_achieved.take());
        append(&mut self.policy, later.policy);
        append(&mut self.errors, later.errors);
        append(&mut self.branches_taken, later.branches_taken);
        append(&mut self.sub_workflow_outcomes, later.sub_workflow_outcomes);
    }

    pub fn partial(errors: Vec<Error>) -> Self {
        Self { partial: true, errors, ..Self::default() }
    }
}

impl WaitKind {
    /// As in subjects and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Callback => "callback",
            Self::Reconciliation => "effect",
        }
    }
}

impl Wait {
    pub fn deadline_ms(&self) -> Option<u64> {
        self.terms.timeout_ms.map(|timeout| self.at_ms.saturating_add(timeout))
    }
}

impl Response {
    pub fn word(&self) -> &'static str {
        match (self.kind(), self.decision()) {
            (_, Decided::Expired) => "expired",
            (WaitKind::Approval, Decided::Yes) => "approved",
            (WaitKind::Approval, Decided::No) => "rejected",
            (WaitKind::Callback, _) => "answered",
            (WaitKind::Reconciliation, Decided::Yes) => "done",
            (WaitKind::Reconciliation, Decided::No) => "not_done",
        }
    }

    pub fn as_policy_decision(&self, id: &WaitId) -> PolicyDecision {
        PolicyDecision {
            gate: id.step.to_string(),
            decision: self.word().to_owned(),
            by: self.by.clone(),
            reason: self.reason.clone(),
            approval_id: Some(id.to_string()),
        }
    }
}
