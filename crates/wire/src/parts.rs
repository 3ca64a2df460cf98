//! Small operations on the generated types.

use crate::{
    ClaimKind, Code, Data, Decided, Effect, Ending, Error, Feedback, Notes, Parent, PolicyDecision, Response, Run,
    Start, Status, Usage, Wait, WaitId, WaitKind,
};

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

    /// Whether a step may end so from outside, while its worker is still at it.
    pub fn is_halt(self) -> bool {
        matches!(self, Self::Cancelled | Self::Timeout)
    }

    /// Whether there is a result to go on with.
    pub fn has_result(self) -> bool {
        matches!(self, Self::Success | Self::Partial)
    }
}

impl Error {
    pub fn fatal(code: Code, message: impl AsRef<str>) -> Self {
        Self::named(code.as_ref(), message)
    }

    pub fn transient(code: Code, message: impl AsRef<str>) -> Self {
        Self { recoverable: true, ..Self::fatal(code, message) }
    }

    /// With a code that a function chose.
    pub fn custom(code: &str, message: impl AsRef<str>) -> Self {
        Self { is_custom: Some(true), ..Self::named(code, message) }
    }

    /// With a code that a plan or a stub holds as text.
    pub fn named(code: &str, message: impl AsRef<str>) -> Self {
        let message = &message.as_ref()[..message.as_ref().floor_char_boundary(MAX_MESSAGE_BYTES)];
        let message = message.replace(|it: char| it.is_control() && it != '\n', " ");
        Self { code: code.to_owned(), message, recoverable: false, step_id: None, is_custom: None }
    }

    /// `None` unless the engine itself raised it.
    pub fn code(&self) -> Option<Code> {
        if self.is_custom() { None } else { self.code.parse().ok() }
    }

    pub fn is(&self, code: Code) -> bool {
        self.code() == Some(code)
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

impl Usage {
    /// A call that was sent, and of which no more is known.
    pub const UNKNOWN_CALL: Self = Self {
        input_tokens: 0,
        output_tokens: 0,
        model_calls: 1,
        cost: None,
        calls_with_unknown_tokens: Some(1),
        cached_input_tokens: None,
        cache_write_tokens: None,
        reasoning_tokens: None,
    };
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(mut self, more: Self) -> Self {
        self += more;
        self
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.model_calls = self.model_calls.saturating_add(more.model_calls);
        let sum = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).reduce(u64::saturating_add);
        self.cost = sum(self.cost, more.cost);
        self.calls_with_unknown_tokens = sum(self.calls_with_unknown_tokens, more.calls_with_unknown_tokens);
        self.cached_input_tokens = sum(self.cached_input_tokens, more.cached_input_tokens);
        self.cache_write_tokens = sum(self.cache_write_tokens, more.cache_write_tokens);
        self.reasoning_tokens = sum(self.reasoning_tokens, more.reasoning_tokens);
    }
}

/// Costs are counted in millionths of the unit of the models' prices, so that their sums are exact.
pub fn to_millionths(cost: f64) -> u64 {
    (cost * 1e6).round() as u64
}

pub fn from_millionths(cost: u64) -> f64 {
    cost as f64 / 1e6
}

impl Feedback {
    pub fn is_review(&self) -> bool {
        self.giver.is_none()
    }

    pub fn rating(&self) -> Rating {
        if self.is_good { Rating::Good } else { Rating::Bad }
    }
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Rating {
    Good,
    Bad,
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
        self.has_losers = self.has_losers.or(later.has_losers);
        self.has_child_writes = self.has_child_writes.or(later.has_child_writes);
        self.parallel_task_count = sum(self.parallel_task_count, later.parallel_task_count);
        self.partial_failure_count = sum(self.partial_failure_count, later.partial_failure_count);
        self.iterations_used = later.iterations_used.or(self.iterations_used);
        self.quorum_achieved = later.quorum_achieved.or(self.quorum_achieved.take());
        append(&mut self.policy, later.policy);
        append(&mut self.errors, later.errors);
        append(&mut self.branches_taken, later.branches_taken);
        append(&mut self.sub_workflow_outcomes, later.sub_workflow_outcomes);
    }

    /// Takes out what a branch has spent and written. That counts whether or not its result does.
    pub fn take_spent(&mut self) -> Self {
        Self {
            usage: std::mem::take(&mut self.usage),
            stubbed: std::mem::take(&mut self.stubbed),
            has_losers: self.has_losers.take(),
            has_child_writes: self.has_child_writes.take(),
            ..Self::default()
        }
    }

    pub fn partial(errors: Vec<Error>) -> Self {
        Self { partial: true, errors, ..Self::default() }
    }
}

/// What a gate's rule or guard decides.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum GateDecision {
    Allow,
    Escalate,
    Block,
}

impl PolicyDecision {
    /// `None` for a person's answer.
    pub fn of_gate(&self) -> Option<GateDecision> {
        self.decision.parse().ok()
    }
}

impl WaitKind {
    /// As in subjects and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Callback => "callback",
            Self::Reconciliation => "effect",
            Self::Question => "question",
            Self::Turn => "turn",
            Self::Batch => "batch",
        }
    }

    /// The last words of the subjects that tell of its opening and of its response. Only waits for people have them.
    pub fn event_words(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Approval | Self::Question => Some(("requested", "decided")),
            Self::Reconciliation => Some(("unknown", "resolved")),
            Self::Callback | Self::Turn | Self::Batch => None,
        }
    }

    pub fn is_for_a_person(self) -> bool {
        self.event_words().is_some()
    }
}

impl Run {
    pub fn first_asked_at_ms(&self) -> u64 {
        self.asked_at_ms.unwrap_or(self.started_at_ms)
    }

    /// Its parent, if that waits for it.
    pub fn awaiting_parent(&self) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.awaited)
    }

    /// The run that this one scores.
    pub fn scored_run(&self) -> Option<&crate::RunId> {
        self.ancestry.as_ref()?.scored_run.as_ref()
    }
}

impl Effect {
    /// Whether a child made the write, and handed it over with its result.
    pub fn is_of_child(&self) -> bool {
        self.intent.plan_hash.is_some()
    }
}

impl Start {
    /// Whether a worker begins or resumes the attempt with this claim.
    pub fn takes_attempt(&self) -> bool {
        !self.message.is_empty() && self.kind() == ClaimKind::Plain
    }
}

impl Wait {
    pub fn deadline_ms(&self) -> Option<u64> {
        self.terms.timeout_ms.map(|timeout| self.at_ms.saturating_add(timeout))
    }

    /// Whether it asks what is to become of a step that has failed.
    pub fn is_hold(&self) -> bool {
        !self.token.held_for.is_empty()
    }
}

impl Response {
    /// Whether someone gave it, and it did not merely close the wait.
    pub fn is_answer(&self) -> bool {
        matches!(self.decision(), Decided::Yes | Decided::No)
    }

    pub fn word(&self) -> &'static str {
        match (self.kind(), self.decision()) {
            (_, Decided::Expired) => "expired",
            (_, Decided::Withdrawn) => "withdrawn",
            (WaitKind::Approval, Decided::Yes) => "approved",
            (WaitKind::Approval, Decided::No) => "rejected",
            (WaitKind::Question, Decided::No) => "declined",
            (WaitKind::Batch, Decided::No) => "not_done",
            (WaitKind::Question | WaitKind::Callback | WaitKind::Batch, _) => "answered",
            (WaitKind::Turn, _) => "reached",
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
