//! The text of a step, from its worker to a reader.
//!
//! Pieces travel unstored, so they may be lost, repeated or late. A reader takes only those that go on from what it has,
//! and the step's verdict has the last word.

use std::collections::BTreeMap;

use quorate_wire::{Instance, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Tells a step's texts apart. A later text has a greater one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Draft {
    pub attempt: u32,
    /// The claim with which its worker took the attempt.
    pub claim: u32,
    /// How often that worker has begun again.
    pub restarts: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    #[serde(flatten)]
    pub draft: Draft,
    /// In bytes, within the draft.
    pub offset: usize,
    pub text: String,
}

/// A change to a step's text. The first that a reader is told of a step is a reset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TextEvent {
    /// The step's id, then its round or item, as in `draft@2`.
    pub step: String,
    pub attempt: u32,
    #[serde(flatten)]
    #[schema(inline)]
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    /// The step's text is empty, and begins anew.
    #[schema(title = "TextReset")]
    Reset,
    /// The step's text grows by `text`.
    #[schema(title = "TextDelta")]
    Delta { text: String },
    /// The step's text is now its output, as JSON if that is no string. It is empty if the step has no result.
    #[schema(title = "TextEnd")]
    End {
        #[schema(value_type = quorate_wire::Status)]
        status: String,
    },
}

#[derive(Default)]
struct Held {
    draft: Draft,
    text: String,
    has_begun: bool,
    has_ended: bool,
    has_gap: bool,
}

/// What one reader holds of a run's steps.
#[derive(Default)]
pub struct Texts(BTreeMap<Instance, Held>);

impl Held {
    fn reset(&mut self, changes: &mut Vec<Change>) {
        if !self.has_begun || !self.text.is_empty() {
            changes.push(Change::Reset);
        }
        self.text.clear();
        self.has_begun = true;
        self.has_gap = false;
    }

    fn append(&mut self, text: &str, changes: &mut Vec<Change>) {
        if !text.is_empty() {
            self.text += text;
            changes.push(Change::Delta { text: text.to_owned() });
        }
    }

    fn end(&mut self, answer: &str, status: &'static str, changes: &mut Vec<Change>) {
        if !self.has_begun || !answer.starts_with(&self.text) {
            self.reset(changes);
        }
        self.append(&answer[self.text.len()..], changes);
        changes.push(Change::End { status: status.to_owned() });
        *self = Self { has_ended: true, ..Self::default() };
    }
}

fn events(step: &Instance, attempt: u32, changes: Vec<Change>) -> Vec<TextEvent> {
    changes.into_iter().map(|change| TextEvent { step: step.to_string(), attempt, change }).collect()
}

/// An output that is not text is given as JSON.
fn committed_text(verdict: &Verdict) -> String {
    let output = verdict.ending.output.as_ref().filter(|_| verdict.ending.status().has_result()).map(|it| it.value());
    output.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)).unwrap_or_default()
}

impl Texts {
    pub fn add_piece(&mut self, step: &Instance, piece: &Piece) -> Vec<TextEvent> {
        let held = self.0.entry(step.clone()).or_default();
        let mut changes = Vec::new();
        if held.has_ended || piece.draft < held.draft {
            return Vec::new();
        }
        if piece.draft > held.draft || !held.has_begun {
            held.draft = piece.draft;
            held.reset(&mut changes);
        }
        let known = held.text.len().checked_sub(piece.offset);
        held.has_gap = known.is_none();
        held.append(known.and_then(|known| piece.text.get(known..)).unwrap_or_default(), &mut changes);
        events(step, piece.draft.attempt, changes)
    }

    /// A reader may hold text of the step from an earlier connection, so it must hear of the step's end.
    pub fn add_start(&mut self, step: &Instance, attempt: u32) {
        let draft = Draft { attempt, ..Draft::default() };
        self.0.entry(step.clone()).or_insert_with(|| Held { draft, ..Held::default() });
    }

    pub fn add_verdict(&mut self, step: &Instance, verdict: &Verdict) -> Vec<TextEvent> {
        let held = self.0.entry(step.clone()).or_default();
        let mut changes = Vec::new();
        if verdict.retry_at_ms.is_none() && !held.has_ended {
            held.end(&committed_text(verdict), verdict.ending.status().name(), &mut changes);
            return events(step, verdict.attempt, changes);
        }
        let next = Draft { attempt: verdict.attempt + 1, ..Draft::default() };
        if !held.has_ended && held.draft < next {
            held.draft = next;
            held.reset(&mut changes);
        }
        events(step, next.attempt, changes)
    }

    /// For when the run has ended. A step that has no verdict by then has no answer.
    pub fn close(&mut self) -> Vec<TextEvent> {
        let mut all = Vec::new();
        for (step, held) in self.0.iter_mut().filter(|(_, held)| !held.has_ended) {
            let attempt = held.draft.attempt;
            let mut changes = Vec::new();
            held.end("", "cancelled", &mut changes);
            all.extend(events(step, attempt, changes));
        }
        all
    }

    /// Whether a piece is known to be missing.
    pub fn has_gap(&self) -> bool {
        self.0.values().any(|held| held.has_gap)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use quorate_wire::{Data, Ending};

    use super::*;
    use crate::fixtures::instance;

    const DRAFTS: [(u32, u32, &str); 3] = [(1, 0, "first try"), (1, 2, "after a crash"), (2, 0, "the answer")];

    #[test]
    fn a_reader_who_has_heard_only_of_a_start_is_told_to_drop_what_it_held() {
        let mut texts = Texts::default();
        texts.add_start(&instance("a"), 1);
        let changes: Vec<Change> = texts.close().into_iter().map(|event| event.change).collect();
        assert_eq!(changes, [Change::Reset, Change::End { status: "cancelled".to_owned() }]);
    }

    proptest! {
        #[test]
        fn whatever_becomes_of_the_pieces_a_reader_holds_the_start_of_one_draft_and_then_the_answer(
            pieces in proptest::collection::vec((0..3usize, 0..9usize, 0..9usize), 0..20),
            answer in "the answer|the a|other|",
        ) {
            let step = instance("a");
            let mut texts = Texts::default();
            let mut held = "left from an earlier connection".to_owned();
            let mut apply = |events: Vec<TextEvent>| {
                for event in events {
                    match event.change {
                        Change::Reset => held.clear(),
                        Change::Delta { text } => held += &text,
                        Change::End { .. } => {}
                    }
                }
                held.clone()
            };
            let piece = |(index, from, to): (usize, usize, usize)| {
                let (attempt, claim, text) = DRAFTS[index];
                let text = text[from.min(to)..to].to_owned();
                Piece { draft: Draft { attempt, claim, restarts: 0 }, offset: from.min(to), text }
            };
            let mut latest = 0;
            for it in pieces {
                latest = latest.max(it.0);
                let held = apply(texts.add_piece(&step, &piece(it)));
                prop_assert!(DRAFTS[latest].2.starts_with(&held), "{held}");
            }
            let verdict = Verdict { attempt: 2, ending: Ending::success(Data::new(answer.as_str().into())), ..Verdict::default() };
            apply(texts.add_verdict(&step, &verdict));
            prop_assert_eq!(apply(texts.add_piece(&step, &piece((2, 0, 8)))), answer);
        }
    }
}
