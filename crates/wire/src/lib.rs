//! What Quorate sends and stores: events, journal records, and the outcome envelope. Nothing here does I/O.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release. The bytes may not.

mod code;
mod data;
mod dead_letter;
mod envelope;
mod erased;
mod event;
mod ids;
mod labels;
mod partition;
mod parts;
mod record;
mod recovered;
mod subjects;
mod trigger;
mod usage;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/quorate.v1.rs"));
}

pub use code::Code;
pub use data::{Content, Data, MAX_VALUE_BYTES, MAX_VALUE_DEPTH};
pub use dead_letter::{DeadLetter, LetterKind};
pub use envelope::{Envelope, schema_of_words, time_of, timestamp};
pub use event::{Lineage, MESSAGE_ID, Message, RUN_HEADER};
pub use generated::Call as ChildCall;
pub use generated::effect::Kind as EffectKind;
pub use generated::question::About;
pub use generated::receipt::State as ReceiptState;
pub use generated::record::Body;
pub use generated::response::Decision as Decided;
pub use generated::start::Kind as ClaimKind;
pub use generated::wait::{Kind as WaitKind, Reply as ExpectedReply};
pub use generated::work::Body as WorkBody;
pub use generated::{Action, ActionsQuestion, Erasure, ErasuresQuestion};
pub use generated::{
    Admission, Announcement, Answer, Arrival, Batch, Captured, ChildOutcome, Closure, Decision, Emission, Ending,
    Error, Frame, Inheritance, Notes, Opening, Outcome, Parallelism, Parent, Question, Ready, Record, RecordsQuestion,
    Run, RunId, RunSummary, RunsQuestion, Source, Start, Status, Stop, Token, Usage, Verdict, Work,
};
pub use generated::{
    Adoption, Ancestry, Cutoff, EarlierWrite, Embedding, EqualWrites, FirstRun, ModelReply, ModelRequest,
};
pub use generated::{Budget, Effect, Intent, PolicyDecision, Receipt, Response, Ruling, Terms, Turn, Wait};
pub use generated::{Correction, Form, ItemStart, KeptStep, Pack, PackedRecord, UsageQuestion, UsageRow};
pub use generated::{Feedback, ScoreSums, ScoreSumsQuestion, ScorerSums, StoredScore};
pub use ids::{Instance, Key, Part, Slot, WaitId};
pub use labels::{Labels, Priority, TENANT, check_label, collect_labels, has_labels, parse_label, shows_labels};
pub use partition::Partition;
pub use parts::{GateDecision, Rating, from_millionths, to_millionths};
pub use record::{FORMAT, HoldsData, Unreadable};
pub use subjects::Subjects;
pub use trigger::{RESTORED_POSITION, Trigger, is_traceparent};
pub use usage::Dimension;
