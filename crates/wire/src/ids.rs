//! Ids are derived, never drawn: whoever repeats a piece of work arrives at the same ids.

use std::fmt;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Frame, RunId};

fn derive(parts: &[&str]) -> Uuid {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    Uuid::new_v8(hash.finalize()[..16].try_into().expect("SHA-256 has 32 bytes"))
}

impl RunId {
    /// The child that scores the run which began under this id at that time.
    pub fn of_its_scoring(&self, started_at_ms: u64) -> Self {
        Self::derive("scoring", &self.value, &started_at_ms.to_string())
    }

    /// `kind` keeps keys of different origins apart, and `scope` those of different workflows.
    pub fn derive(kind: &str, scope: &str, key: &str) -> Self {
        Self { value: derive(&[kind, scope, key]).to_string() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Uuid::try_parse(text).ok().map(|id| Self { value: id.to_string() })
    }

    /// Whether it is safe in a subject. An id that came in a message may be anything.
    pub fn is_well_formed(&self) -> bool {
        Self::parse(&self.value).as_ref() == Some(self)
    }

    /// The id of the run's event of that name.
    pub fn event_id(&self, name: impl fmt::Display) -> String {
        derive(&[&self.value, &name.to_string()]).to_string()
    }

    /// A W3C trace context for a run whose trigger had none.
    pub fn traceparent(&self) -> String {
        let trace = self.value.replace('-', "");
        format!("00-{trace}-{}-01", &trace[trace.len() / 2..])
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.value)
    }
}

/// One occurrence of a step or a barrier within a run: its id, then the round or item of each loop or map around it,
/// as in `draft@2`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Instance(String);

impl Frame {
    /// Whether the same nodes are passed once for each index.
    pub fn is_numbered(&self) -> bool {
        self.is_loop || self.width.is_some()
    }
}

impl Instance {
    /// Another step or barrier, in the same rounds and items.
    pub fn beside(&self, id: &str) -> Self {
        Self(format!("{id}{}", &self.0[self.id().len()..]))
    }

    pub fn new(id: &str, frames: &[Frame]) -> Self {
        let rounds =
            frames.iter().filter(|frame| frame.is_numbered()).map(|frame| format!("@{}", u64::from(frame.index) + 1));
        Self(std::iter::once(id.to_owned()).chain(rounds).collect())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let is_safe = !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_@".contains(&it));
        is_safe.then(|| Self(text.to_owned()))
    }

    /// How many loops and maps are around it.
    pub fn depth(&self) -> usize {
        self.0.matches('@').count()
    }

    pub fn id(&self) -> &str {
        self.0.split('@').next().unwrap_or_default()
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Tells apart a step's records of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(String);

impl Slot {
    /// For names that are put together from ids and numbers.
    pub fn new(name: impl fmt::Display) -> Self {
        Self(name.to_string())
    }

    pub fn parse(text: &str) -> Option<Self> {
        Instance::parse(text).map(|safe| Self(safe.0))
    }

    pub fn of_try(call_id: &str, number: u32) -> Self {
        Self(format!("{call_id}-{number}"))
    }

    pub fn call_and_try(&self) -> Option<(&str, u32)> {
        self.0.rsplit_once('-').and_then(|(call_id, number)| Some((call_id, number.parse().ok()?)))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Wait,
    Response,
    Ruling,
    Turn,
    Intent,
    Receipt,
    Request,
    Reply,
}

impl Part {
    pub fn key(self, step: &Instance, slot: &Slot) -> Key {
        Key::Part(self, step.clone(), slot.clone())
    }
}

/// Names an approval, a callback or a write in doubt, to whoever is to respond.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitId {
    pub run: RunId,
    pub step: Instance,
    pub slot: Slot,
}

impl WaitId {
    /// What the job of a step replies to.
    pub fn of_callback(run: &RunId, step: &Instance) -> Self {
        Self { run: run.clone(), step: step.clone(), slot: Slot::new("callback") }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [run, step, slot] = text.split(':').collect::<Vec<_>>().try_into().ok().filter(|_| text.len() <= 1024)?;
        Some(Self { run: RunId::parse(run)?, step: Instance::parse(step)?, slot: Slot::parse(slot)? })
    }

    pub fn key(&self, part: Part) -> Key {
        part.key(&self.step, &self.slot)
    }
}

impl fmt::Display for WaitId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.run, self.step, self.slot)
    }
}

/// The last token of a record's subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Admission,
    /// Each takeover of an attempt makes the next claim.
    Start {
        step: Instance,
        attempt: u32,
        claim: u32,
    },
    Verdict {
        step: Instance,
        attempt: u32,
    },
    Call(Instance),
    Opening(Instance),
    /// By its map and its index.
    Item(Instance, u32),
    Cutoff(Instance),
    Decision(Instance),
    Inheritance(Instance),
    /// By the digest of the writes' tool and arguments.
    EqualWrites(Slot),
    /// By the write's idempotency key.
    Adoption(Slot),
    /// A record that a step writes on its way to a verdict.
    Part(Part, Instance, Slot),
    Stop,
    Outcome,
    Announcement,
    Batch,
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split(':').collect();
        let instance = || Instance::parse(parts.get(1)?);
        let number = |index: usize| parts.get(index)?.parse().ok();
        Some(match parts[0] {
            "admission" => Self::Admission,
            "start" => Self::Start { step: instance()?, attempt: number(2)?, claim: number(3)? },
            "verdict" => Self::Verdict { step: instance()?, attempt: number(2)? },
            "call" => Self::Call(instance()?),
            "opening" => Self::Opening(instance()?),
            "item" => Self::Item(instance()?, number(2)?),
            "decision" => Self::Decision(instance()?),
            "inheritance" => Self::Inheritance(instance()?),
            "cutoff" => Self::Cutoff(instance()?),
            "writes" => Self::EqualWrites(Slot::parse(parts.get(1)?)?),
            "adoption" => Self::Adoption(Slot::parse(parts.get(1)?)?),
            "stop" => Self::Stop,
            "outcome" => Self::Outcome,
            "announcement" => Self::Announcement,
            "batch" => Self::Batch,
            name => Self::Part(name.parse().ok()?, instance()?, Slot::parse(parts.get(2)?)?),
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admission => out.write_str("admission"),
            Self::Start { step, attempt, claim } => write!(out, "start:{step}:{attempt}:{claim}"),
            Self::Verdict { step, attempt } => write!(out, "verdict:{step}:{attempt}"),
            Self::Call(step) => write!(out, "call:{step}"),
            Self::Opening(barrier) => write!(out, "opening:{barrier}"),
            Self::Item(barrier, index) => write!(out, "item:{barrier}:{index}"),
            Self::Decision(barrier) => write!(out, "decision:{barrier}"),
            Self::Inheritance(step) => write!(out, "inheritance:{step}"),
            Self::Cutoff(barrier) => write!(out, "cutoff:{barrier}"),
            Self::EqualWrites(digest) => write!(out, "writes:{digest}"),
            Self::Adoption(key) => write!(out, "adoption:{key}"),
            Self::Part(part, step, slot) => write!(out, "{part}:{step}:{slot}"),
            Self::Stop => out.write_str("stop"),
            Self::Outcome => out.write_str("outcome"),
            Self::Announcement => out.write_str("announcement"),
            Self::Batch => out.write_str("batch"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_an_id_do_not_run_together() {
        assert_ne!(RunId::derive("key", "ab", "c"), RunId::derive("key", "a", "bc"));
        assert!(RunId::derive("key", "a.*", "> x").is_well_formed());
    }

    #[test]
    fn keys_read_back() {
        let frames = [Frame { index: 1, is_loop: true, ..Frame::default() }, Frame { index: 4, ..Frame::default() }];
        let key = Key::Start { step: Instance::new("draft", &frames), attempt: 3, claim: 0 };
        assert_eq!(key.to_string(), "start:draft@2:3:0");
        assert_eq!(Key::parse("start:draft@2:3:0"), Some(key));
        assert_eq!(Key::parse("verdict:a.>:1"), None);
    }
}
