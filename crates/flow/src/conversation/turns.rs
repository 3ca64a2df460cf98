//! A turn as the history keeps it, made from its run's records.

use std::collections::{HashMap, HashSet};

use quorate_plan::{Action, COMPENSATION, HANDOFF, HOLDER, Plan, Step};
use quorate_wire::{
    Admission, Body, Decided, Instance, Intent, Key, Receipt, ReceiptState, Response, Slot, Status, Verdict, Wait,
    WaitId,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::message_in;

/// A longer value of a tool's is cut, so that one call cannot crowd all else out of the window.
const MOST_TOOL_BYTES: usize = 8 << 10;

/// Something that was said or done in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Item {
    /// The caller's message, which began the turn.
    #[schema(title = "MessageItem")]
    Message { text: String },
    /// An agent's call to a tool, once it has ended. A value of more than 8 KiB is `{cut_off}`, with the start of its JSON.
    #[schema(title = "ToolCallItem")]
    ToolCall {
        id: String,
        tool: String,
        arguments: Value,
        /// What the tool gave, or else `{error}` with a code, or `{undone: true}`.
        result: Value,
    },
    /// A question to the run's caller.
    #[schema(title = "QuestionItem")]
    Question {
        /// What its answer names.
        id: String,
        text: String,
        /// The JSON Schema that the answer must fit.
        #[schema(value_type = Object)]
        schema: Value,
    },
    /// The end of a question to the run's caller.
    #[schema(title = "AnswerItem")]
    Answer {
        /// The question's.
        id: String,
        /// Null if the caller declined, or did not answer in time.
        value: Value,
    },
    /// The run's result as text. That is the result itself, or else its `reply`, or else its JSON.
    #[schema(title = "ReplyItem")]
    Reply { text: String, by_person: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub run_id: String,
    /// The same for a run and its replays.
    pub first_run_id: String,
    pub started_at_ms: u64,
    /// That of its outcome, or `open`.
    pub status: String,
    /// Whom the conversation has been handed to, by its end.
    pub holder: Option<String>,
    /// The runs before it that were still open when it ended, as when it was cancelled in the line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<String>,
    pub items: Vec<Item>,
}

/// What a caller is shown of a result: its `reply`, or else all of it.
pub fn reply_text(result: &Value) -> String {
    result.as_str().or(result["reply"].as_str()).map_or_else(|| result.to_string(), str::to_owned)
}

fn cut(value: &Value) -> Value {
    let text = value.to_string();
    if text.len() <= MOST_TOOL_BYTES {
        return value.clone();
    }
    json!({"cut_off": text[..text.floor_char_boundary(MOST_TOOL_BYTES)]})
}

/// Follows a run's records, oldest first.
pub struct TurnReader {
    /// The ids of the steps in which an agent answers, and of those in which a person does.
    agents: HashSet<String>,
    takeovers: HashSet<String>,
    run: quorate_wire::RunId,
    turn: Turn,
    /// By the id of their call.
    intents: HashMap<String, Intent>,
    questions: HashSet<String>,
    is_with_person: bool,
}

impl TurnReader {
    pub fn new(plan: &Plan, admission: &Admission) -> Self {
        let run = &admission.run;
        let turn = Turn {
            run_id: run.id.to_string(),
            first_run_id: run.first.as_ref().map_or(&run.id, |first| &first.id).to_string(),
            started_at_ms: run.started_at_ms,
            status: "open".to_owned(),
            holder: None,
            ahead: Vec::new(),
            items: vec![Item::Message { text: message_in(admission.input.value()).to_owned() }],
        };
        let ids = |is_so: fn(&&Step) -> bool| plan.own_steps().filter(is_so).map(|step| step.id.clone()).collect();
        Self {
            agents: ids(|step| step.agent().is_some()),
            takeovers: ids(|step| matches!(step.action, Action::Takeover(_))),
            run: run.id.clone(),
            turn,
            intents: HashMap::new(),
            questions: HashSet::new(),
            is_with_person: false,
        }
    }

    pub fn read_all(mut self, records: &[(Key, Body)]) -> Turn {
        for (key, body) in records {
            self.read(key, body);
        }
        self.turn
    }

    /// Returns the item that the record adds, if any.
    pub fn read(&mut self, key: &Key, body: &Body) -> Option<&Item> {
        let item = match (key, body) {
            (Key::Part(_, step, slot), Body::Intent(intent)) => {
                self.intents.insert(call_id(step, slot)?, intent.clone());
                None
            }
            (Key::Part(_, step, slot), Body::Receipt(receipt)) => self.read_receipt(step, slot, receipt),
            (Key::Part(_, step, slot), Body::Wait(wait)) => self.read_wait(step, slot, wait),
            (Key::Part(_, step, slot), Body::Response(response)) => self.read_response(step, slot, response),
            (Key::Verdict { step, .. }, Body::Verdict(verdict)) => {
                self.read_verdict(step, verdict);
                None
            }
            (_, Body::Outcome(outcome)) => {
                let status = outcome.ending.status();
                self.turn.status = status.name().to_owned();
                let result = outcome.ending.output.as_ref().filter(|_| status.has_result());
                result.map(|result| Item::Reply { text: reply_text(result.value()), by_person: self.is_with_person })
            }
            _ => None,
        }?;
        Some(self.turn.items.push_mut(item))
    }

    fn read_receipt(&mut self, step: &Instance, slot: &Slot, receipt: &Receipt) -> Option<Item> {
        let is_done = receipt.state() == ReceiptState::Done;
        if step.id() == COMPENSATION {
            let undone = slot.call_and_try().filter(|_| is_done)?.0;
            for item in &mut self.turn.items {
                if let Item::ToolCall { id, result, .. } = item
                    && id == undone
                {
                    *result = json!({"undone": true});
                }
            }
            return None;
        }
        self.agents.get(step.id())?;
        let error = receipt.error.as_ref();
        // The call is tried again, or its step fails.
        if receipt.state() == ReceiptState::Unknown || error.is_some_and(|error| error.recoverable) {
            return None;
        }
        let id = call_id(step, slot)?;
        let intent = self.intents.remove(&id)?;
        let result = match &receipt.output {
            Some(output) => cut(output.value()),
            None => json!({"error": error.map(|error| &error.code)}),
        };
        Some(Item::ToolCall { id, tool: intent.tool, arguments: cut(intent.arguments.value()), result })
    }

    fn wait_id(&self, step: &Instance, slot: &Slot) -> String {
        WaitId { run: self.run.clone(), step: step.clone(), slot: slot.clone() }.to_string()
    }

    fn read_wait(&mut self, step: &Instance, slot: &Slot, wait: &Wait) -> Option<Item> {
        let schema = wait.form.as_ref().filter(|_| wait.terms.is_for_caller())?.schemas.first()?.value().clone();
        let id = self.wait_id(step, slot);
        self.questions.insert(id.clone());
        Some(Item::Question { id, text: wait.reason.clone(), schema })
    }

    fn read_response(&mut self, step: &Instance, slot: &Slot, response: &Response) -> Option<Item> {
        let id =
            self.questions.take(&self.wait_id(step, slot)).filter(|_| response.decision() != Decided::Withdrawn)?;
        Some(Item::Answer { id, value: response.data.as_ref().map(|data| data.value().clone()).unwrap_or_default() })
    }

    fn read_verdict(&mut self, step: &Instance, verdict: &Verdict) {
        let handed_to = verdict.bindings.get(HANDOFF).and_then(|handoff| handoff.value()["to"].as_str());
        let held_by = verdict.bindings.get(HOLDER).and_then(|holder| holder.value().as_str());
        if let Some(holder) = handed_to.or(held_by) {
            self.turn.holder = Some(holder.to_owned());
        }
        if self.takeovers.contains(step.id()) {
            self.is_with_person = handed_to.is_none();
        }
    }
}

/// It is also the id of the call that undoes this one.
fn call_id(step: &Instance, slot: &Slot) -> Option<String> {
    Some(format!("{step}-{}", slot.call_and_try()?.0))
}

/// The turns in the order of their line, less their repeats and those that a replay has replaced. Clocks do not tell that order.
pub fn in_order(stored: Vec<Turn>) -> Vec<Turn> {
    let mut seen = HashSet::new();
    let mut turns: Vec<Turn> = Vec::new();
    for turn in stored.into_iter().filter(|turn| seen.insert(turn.run_id.clone())) {
        let overtaker = turns.iter().position(|other| other.ahead.contains(&turn.run_id));
        turns.insert(overtaker.unwrap_or(turns.len()), turn);
    }
    let mut seen = HashSet::new();
    turns.reverse();
    turns.retain(|turn| seen.insert(turn.first_run_id.clone()));
    turns.reverse();
    turns
}

/// A turn that ended before it began knows of no holder.
pub fn holder(turns: &[Turn]) -> Option<&str> {
    turns.iter().rev().filter(|turn| !is_blocked(turn)).find_map(|turn| turn.holder.as_deref())
}

fn is_blocked(turn: &Turn) -> bool {
    turn.status == Status::Blocked.name()
}

/// The latest whole turns that fit both limits, oldest first, and how many are left out. What a gate blocked is no part of it.
pub fn window(mut turns: Vec<Turn>, most_turns: u32, most_bytes: usize) -> (Vec<Turn>, usize) {
    turns.retain(|turn| !is_blocked(turn));
    let mut bytes = 0;
    let fits = |turn: &&Turn| {
        bytes += json!(turn.items).to_string().len();
        bytes <= most_bytes
    };
    let left_out = turns.len() - turns.iter().rev().take(most_turns as usize).take_while(fits).count();
    (turns.split_off(left_out), left_out)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(run: &str, first: &str, status: &str, bytes: usize) -> Turn {
        let items = vec![Item::Message { text: "x".repeat(bytes) }];
        Turn { run_id: run.into(), first_run_id: first.into(), status: status.into(), items, ..Turn::default() }
    }

    fn ids(turns: &[Turn]) -> String {
        turns.iter().map(|turn| &*turn.run_id).collect()
    }

    #[test]
    fn turns_are_in_the_order_of_their_messages_and_a_replay_replaces_its_run() {
        // Each word is a turn as it was stored, and then those that were still ahead of it. `r` replays `b`.
        for (stored, wanted) in [("a b c", "abc"), ("cab ba a d", "abcd"), ("cab a b", "abc"), ("ba a c a r", "acr")] {
            let read = |word: &str| {
                let (run, ahead) = word.split_at(1);
                let ahead = ahead.chars().map(String::from).collect();
                Turn { ahead, ..turn(run, &run.replace('r', "b"), "success", 0) }
            };
            assert_eq!(ids(&in_order(stored.split(' ').map(read).collect())), wanted, "{stored}");
        }
    }

    #[test]
    fn the_window_holds_the_latest_whole_turns_that_fit() {
        let turns = [("a", "success", 10), ("b", "failure", 900), ("c", "blocked", 10), ("d", "cancelled", 10)]
            .map(|(run, status, bytes)| turn(run, run, status, bytes));
        for (most_turns, most_bytes, wanted, left_out) in [(9, 2000, "abd", 0), (2, 2000, "bd", 1), (9, 500, "d", 2)] {
            let found = window(turns.to_vec(), most_turns, most_bytes);
            assert_eq!((&*ids(&found.0), found.1), (wanted, left_out));
        }
    }
}
