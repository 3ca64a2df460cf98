//! The compiled form of a workflow. Every file format compiles to a [`Plan`], and everything that runs a workflow
//! reads only that. Nothing here does I/O.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod coerce;
mod compatibility;
mod conversation;
mod diagram;
mod expr;
mod family;
mod fork;
mod fuel;
mod governance;
mod graph;
mod liveness;
mod long_ids;
mod mermaid;
mod names;
mod operation;
mod pattern;
mod request;
mod schedule;
mod schema;
mod shape;
mod step;
mod template;
mod text;
mod tool;
mod work_plan;
mod workflow;
mod worst_case;

pub use coerce::{FieldType, Habit, Notation};
pub use compatibility::breaking_changes;
pub use conversation::{
    Asking, CONVERSATION_ID, Conversation, HANDOFF, HOLDER, Handoff, MESSAGE, Question, TURN_STEP, Takeover,
};
pub use diagram::Diagram;
pub use expr::{EvalError, Expr, ExprError, Names, Read, With, canonical, is_truthy};
pub use family::Family;
pub use fork::{
    BarrierRule, Branch, ConflictResolution, Each, Feed, Fork, Gather, Join, Needs, OnItemFailure, Quorum, VoterGroup,
    VotingFunction, WaitFor,
};
pub use fuel::{Fuel, OutOfFuel};
pub use governance::{
    ApprovalTerms, Budget, BudgetScope, Checkpoint, ESCALATION, Gate, GateRule, Memory, ORIGINAL, Review, Reviewed,
    decision_name,
};
pub use graph::{Arm, Fallback, Halt, Kind, Node, NodeId, Repeat};
pub use long_ids::{long_ids, parse_json, with_long_ids_quoted};
pub use names::{
    FINDING, INPUT, MAX_NAME_LENGTH, MOST_LABELS, OUTPUT, PREVIOUS, PlanHash, RUN, check_subject, digest, is_name,
};
pub use operation::{
    Edge, Expectation, Grouping, Judged, OnEmpty, Operation, Path, Seed, Selector, Settlement, Station, Test, View,
    Walk,
};
pub use request::{KnownRequest, Request};
pub use schedule::{Cron, Missed, Overlap, Schedule};
pub use schema::{Schema, types};
pub use shape::{Misfit, Shape, Types};
pub use step::{Action, Agent, ChildWorkflow, Effort, Imported, JoinKind, Sampling, Step, TextFormat, Transform};
pub use template::{Template, bounded_environment, render_bounded, with_python_methods};
pub use text::{BoundedText, decode_text};
pub use tool::{
    ARGUMENTS, COMPENSATION, Callback, Compensation, Convention, Effect, Language, Piece, PromptSearch, Retrieval,
    Script, Tool, ToolUse, Transport,
};
pub use work_plan::{Offer, Subgoal, WorkRules};
pub use workflow::{
    Backoff, BackoffKind, EmittedEvent, ErrorPolicy, KeyLimit, OnFailure, OutputContract, Plan, PlanError, Provenance,
    RecordFiles, RetryPolicy, Scoring, Trigger, Workflow,
};
pub use worst_case::{Assuming, most_model_calls};
