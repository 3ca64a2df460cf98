//! Dead letters: what failed and why. What a replay needs is kept under the letter's id: a run's records, or the
//! refused message.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Code, Error, Labels, Lineage, Message, Outcome, RunId, Status, Subjects, Unreadable, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LetterKind {
    /// A run that failed or ran out of time.
    Failed,
    /// A run that was blocked, escalated or voted down. That is an answer, not an accident.
    Refused,
    /// A run whose writes could not all be undone.
    Compensation,
    /// A trigger that could not start a run.
    Trigger,
    /// A message between services that made no sense.
    Unreadable,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LetterSummary)]
pub struct DeadLetter {
    pub format: u32,
    /// For a run, the run's id.
    pub id: String,
    pub kind: LetterKind,
    pub workflow_id: String,
    pub version: Option<String>,
    pub status: Option<String>,
    /// The first is the cause.
    pub errors: Vec<Error>,
    pub correlation_id: String,
    pub created_at: String,
    /// Of the refused message.
    pub subject: Option<String>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
}

impl DeadLetter {
    pub const FORMAT: u32 = 1;
    /// Stands for the workflow of a message that names none, or one that cannot be in a subject.
    pub const NO_WORKFLOW: &str = "_unknown";
    /// Codes that mean a decision. A parent lists its child's errors after its own, so they show there too.
    const REFUSALS: [Code; 4] = [Code::QuorumNotAchieved, Code::VoteConflict, Code::Blocked, Code::ReviewRequired];

    /// An awaited child has no letter of its own: replaying its parent replays it.
    pub fn of_run(outcome: &Outcome) -> Option<Self> {
        let status = outcome.ending.status();
        let is_not_undone = outcome.ending.errors.first().is_some_and(|error| error.is(Code::CompensationFailed));
        let is_awaited = outcome.run.parent.as_ref().is_some_and(|parent| parent.awaited);
        if !is_not_undone && (status.has_result() || status == Status::Cancelled || is_awaited) {
            return None;
        }
        let is_refusal = |error: &Error| Self::REFUSALS.iter().any(|code| error.is(*code));
        let was_refused =
            matches!(status, Status::Blocked | Status::Escalated) || outcome.ending.errors.iter().any(is_refusal);
        Some(Self {
            format: Self::FORMAT,
            id: outcome.run.id.to_string(),
            kind: match (is_not_undone, was_refused) {
                (true, _) => LetterKind::Compensation,
                (_, true) => LetterKind::Refused,
                _ => LetterKind::Failed,
            },
            workflow_id: outcome.run.workflow_id.clone(),
            version: Some(outcome.workflow.version.clone()),
            status: Some(status.name().to_owned()),
            errors: outcome.ending.errors.clone(),
            correlation_id: outcome.run.correlation_id.clone(),
            created_at: timestamp(outcome.at_ms),
            subject: None,
            labels: outcome.run.labels.clone(),
        })
    }

    pub fn code(&self) -> &str {
        self.errors.first().map_or("", |error| &error.code)
    }

    pub fn run_id(&self) -> Result<RunId, Unreadable> {
        RunId::parse(&self.id).ok_or_else(|| Unreadable::Malformed("the dead letter has a malformed id".to_owned()))
    }

    pub fn event(&self, subjects: &Subjects, lineage: &Lineage, at_ms: u64) -> Message {
        let id = RunId { value: self.id.clone() }.event_id("dead-letter");
        let data = serde_json::to_value(self).expect("a dead letter has only text keys");
        Message::structured(subjects.dead_letter(&self.workflow_id), &subjects.of("dlq"), &id, lineage, at_ms, data)
    }

    pub fn read(message: &Message) -> Result<Self, Unreadable> {
        let malformed = |error: serde_json::Error| Unreadable::Malformed(error.to_string());
        let event: Value = serde_json::from_slice(&message.body).map_err(malformed)?;
        match event["data"]["format"].as_u64() {
            Some(newer) if newer > Self::FORMAT.into() => Err(Unreadable::Newer(newer as u32)),
            _ => Self::deserialize(&event["data"]).map_err(malformed),
        }
    }
}
