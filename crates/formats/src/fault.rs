//! What is wrong with a file, where, and what to do about it.

use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

/// Programs may match on these, so a code is never renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FaultCode {
    UnreadableFile,
    Syntax,
    LimitExceeded,
    UnknownKey,
    MissingKey,
    InvalidValue,
    InvalidName,
    InvalidSchema,
    InvalidExpression,
    InvalidTemplate,
    TypeMismatch,
    UnknownRole,
    UnknownStep,
    UnknownName,
    UnknownField,
    UnknownTransform,
    UnknownFunction,
    UnknownWorkflow,
    UnknownTool,
    OutOfScope,
    Duplicate,
    Cycle,
    UnreachableQuorum,
    UnboundedLoop,
    StepTypeMissing,
    RoleOnDeterministicStep,
    DeterministicNotAllowed,
    UndeclaredSideEffect,
    FreeFormOutput,
    ApprovalRequired,
    ClassMismatch,
    IncompleteContract,
    NoEffect,
    AnchorBypassed,
    FakeEdge,
    NeedlessBarrier,
    UncorrectedSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Fault {
    pub severity: Severity,
    #[schema(value_type = String)]
    pub code: FaultCode,
    pub file: String,
    /// Counted from 1. A fault of the whole file is at line 1.
    pub line: u64,
    pub column: u64,
    /// The offending line, or the part of it around the column.
    pub text: String,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for FaultCode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}: ", self.file, self.line, self.column)?;
        self.severity.serialize(&mut *out)?;
        writeln!(out, "[{}]: {}", self.code, self.message)?;
        if !self.text.is_empty() {
            writeln!(out, "    | {}", self.text)?;
        }
        write!(out, "    = {}", self.remedy)
    }
}

impl std::error::Error for Fault {}

/// A remedy for a word that is none of the known ones.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let known: Vec<&str> = known.into_iter().collect();
    let word: String = word.to_lowercase().chars().take(200).collect();
    let likeness = |candidate: &str| strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase());
    match known.iter().map(|it| (likeness(it), it)).max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((likeness, nearest)) if likeness >= 0.6 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", known[..known.len().min(LISTED)].join(", ")),
        None => "none is declared; declare it first".to_owned(),
    }
}
