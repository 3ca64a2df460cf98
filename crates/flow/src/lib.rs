//! What a workflow means. Each function takes a plan and something that was stored, and returns what follows from it.
//! None reads a clock, draws an id or does I/O, so whoever repeats a call gets the same answer.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod admission;
mod advance;
mod ancestry;
mod barrier;
pub mod batches;
pub mod budget;
pub mod calls;
pub mod canary;
pub mod caps;
pub mod claims;
mod clearance;
mod compensation;
pub mod conversation;
mod effects;
mod finish;
#[cfg(test)]
mod fixtures;
pub mod forms;
mod frontier;
mod gates;
pub mod holds;
pub mod inheritance;
pub mod keeping;
pub mod labels;
pub mod lanes;
pub mod recovery;
pub mod repair;
pub mod retention;
pub mod reviews;
mod step;
pub mod streaming;
pub mod transcript;
pub mod waits;

use quorate_plan::{EvalError, Expr, Names, NodeId, Plan};
use quorate_wire::{Arrival, Code, Data, Error, Instance, Key, Opening, Outcome, Token};
use serde_json::Value;

pub use admission::{budget, check_input, concurrency_key, lacks_a_part};
pub use advance::start;
pub use ancestry::{ancestry_of_child, ancestry_of_scoring, check_child, is_high_impact};
pub use barrier::each::{Slots, dependants, due_items, item_given_slot, later_item, later_items, started_items};
pub use barrier::graph::relays;
pub use barrier::quorum::vote;
pub use barrier::{
    Tally, after_decision, branch, decide, first_branches, halted_decision, is_settled, mark, needs_cutoff, width,
    width_at, with_uncounted,
};
pub use clearance::{Clearance, GateAction};
pub use compensation::{SharedChild, owned_writes, undo_arguments, writes_to_hand_over, writes_to_undo};
pub use effects::{effects, question_slot, undo_call_id};
pub use finish::scoring_of;
pub use frontier::{Frontier, OpenBarrier, Passage, frontier, passage};
pub use gates::{Judgement, doubt_terms, guard_decision, judge_at_gate, terms};
pub use step::{
    Attempt, after_verdict, deadline_ms, fingerprint, judge, ready_event_id, refusal_to_write, source,
    with_allowed_tools,
};

/// The index of a step's first call among its calls.
pub const FIRST_CALL: &str = "1";

/// Where a token comes to rest. Each of these waits for a record, except an arrival.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// A step for a worker; its verdict moves the token on.
    Step(Token),
    /// A barrier to open and branches to start; its decision moves the token on.
    Fork(Opening),
    Arrive(Arrival),
    /// The outcome to commit.
    Finish(Outcome),
}

/// A message names a node that its plan does not have, or one of another kind.
#[derive(Debug, PartialEq)]
pub struct Mismatch;

impl std::fmt::Display for Mismatch {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the message does not fit its plan")
    }
}

impl std::error::Error for Mismatch {}

/// What expressions and templates can read at a token.
pub struct Scope<'a>(pub &'a Token);

impl Names for Scope<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.scope.get(name).map(|data| data.value())
    }
}

fn null() -> Data {
    Data::new(Value::Null)
}

fn expression_failed(error: EvalError) -> Error {
    Error::fatal(Code::ExpressionFailed, error.to_string())
}

/// The expression's value, or the error that fails whatever needs it.
pub fn evaluate(expression: &Expr, names: &dyn Names) -> Result<Value, Error> {
    expression.evaluate(names).map_err(expression_failed)
}

fn holds(condition: &Expr, names: &dyn Names) -> Result<bool, Error> {
    condition.test(names).map_err(expression_failed)
}

pub fn step_at<'p>(plan: &'p Plan, token: &Token) -> Result<(&'p quorate_plan::Step, Instance), Mismatch> {
    let step = plan.step(NodeId(token.node)).ok_or(Mismatch)?;
    Ok((step, Instance::new(&step.id, &token.frames)))
}

pub fn fork_at<'p>(plan: &'p Plan, token: &Token) -> Result<(&'p quorate_plan::Fork, Instance), Mismatch> {
    let fork = plan.fork(NodeId(token.node)).ok_or(Mismatch)?;
    Ok((fork, Instance::new(&fork.id, &token.frames)))
}

/// The key that the verdict of the token's attempt is stored under.
pub fn verdict_key(plan: &Plan, token: &Token) -> Result<Key, Mismatch> {
    Ok(Key::Verdict { step: step_at(plan, token)?.1, attempt: token.attempt })
}
