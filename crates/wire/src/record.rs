//! Reading records and work, and finding the values inside them.

use bytes::Bytes;
use prost::Message;

use crate::*;

/// The version of records and work. It rises when an older reader would misread a newer message. Format 2 only adds
/// kinds of record and optional fields, so format 1 is read as it stands.
pub const FORMAT: u32 = 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    /// Leave the message for an upgraded service.
    #[error("it has format {0}, which a newer release wrote")]
    Newer(u32),
    #[error("{0}")]
    Malformed(String),
}

fn stamped<T>(format: u32, body: Option<T>) -> Result<T, Unreadable> {
    match format {
        1..=FORMAT => body.ok_or_else(|| Unreadable::Malformed("it has no body".to_owned())),
        0 => Err(Unreadable::Malformed("it has no format stamp".to_owned())),
        newer => Err(Unreadable::Newer(newer)),
    }
}

impl Record {
    /// For a record whose writer need not be told from others.
    pub fn message(subject: String, body: impl Into<Body>) -> crate::Message {
        let record = Self { format: FORMAT, body: Some(body.into()), ..Self::default() };
        crate::Message::bare(subject, record.encode_to_vec())
    }

    /// The body of such a message.
    pub fn in_message<T: TryFrom<Body, Error = Unreadable>>(message: &crate::Message) -> Result<T, Unreadable> {
        Self::read(message.body.clone())?.1.try_into()
    }

    /// Returns the writer's nonce and the body.
    pub fn read(bytes: Bytes) -> Result<(Bytes, Body), Unreadable> {
        let record = Self::decode(bytes).map_err(|error| Unreadable::Malformed(error.to_string()))?;
        Ok((record.nonce, stamped(record.format, record.body)?))
    }
}

impl Body {
    /// The claim that a verdict makes on the next step, as the record that it stands for.
    pub fn kept_claim(&self) -> Option<(Key, Self)> {
        let Self::Verdict(Verdict { kept: Some(kept), .. }) = self else { return None };
        let key = Key::Start { step: Instance::parse(&kept.step)?, attempt: 1, claim: 0 };
        Some((key, kept.claim.clone().into()))
    }
}

impl Work {
    pub fn read(bytes: Bytes) -> Result<WorkBody, Unreadable> {
        let work = Self::decode(bytes).map_err(|error| Unreadable::Malformed(error.to_string()))?;
        let body = stamped(work.format, work.body)?;
        let is_safe = body.run().id.is_well_formed()
            && body
                .run()
                .parent
                .iter()
                .all(|parent| parent.run.is_well_formed() && Instance::parse(&parent.step).is_some())
            && !matches!(&body, WorkBody::Arrival(arrival) if Instance::parse(&arrival.barrier).is_none());
        if is_safe { Ok(body) } else { Err(Unreadable::Malformed("it has a malformed id".to_owned())) }
    }
}

impl WorkBody {
    pub fn run(&self) -> &Run {
        match self {
            Self::Ready(Ready { token, .. }) | Self::Opening(Opening { token, .. }) => &token.run,
            Self::Arrival(arrival) => &arrival.run,
        }
    }
}

/// Lists the values inside a message, so that its blobs can be stored before it and filled after it.
pub trait HoldsData {
    fn data(&self) -> Vec<&Data>;
}

impl HoldsData for Token {
    fn data(&self) -> Vec<&Data> {
        self.scope.values().chain(self.failure.iter().flat_map(|ending| &ending.output)).collect()
    }
}

impl HoldsData for WorkBody {
    fn data(&self) -> Vec<&Data> {
        match self {
            Self::Ready(Ready { token, .. }) | Self::Opening(Opening { token, .. }) => token.data(),
            Self::Arrival(arrival) => arrival.exports.values().chain(&arrival.ending.output).collect(),
        }
    }
}

impl HoldsData for Effect {
    fn data(&self) -> Vec<&Data> {
        let output = self.receipt.iter().flat_map(|receipt| &receipt.output);
        output.chain(&self.job_reply).chain(self.intent.data()).collect()
    }
}

impl HoldsData for Intent {
    fn data(&self) -> Vec<&Data> {
        self.uncorrected.iter().chain([&self.arguments]).collect()
    }
}

impl HoldsData for Correction {
    fn data(&self) -> Vec<&Data> {
        vec![&self.original, &self.value]
    }
}

impl HoldsData for Verdict {
    fn data(&self) -> Vec<&Data> {
        self.bindings.values().chain(&self.ending.output).collect()
    }
}

impl HoldsData for Wait {
    fn data(&self) -> Vec<&Data> {
        let mut data = self.token.data();
        data.push(&self.subject);
        data.extend(self.form.iter().flat_map(|form| form.schemas.iter().chain(&form.value)));
        data.extend(self.correction.iter().flat_map(|correction| correction.data()));
        data
    }
}

impl HoldsData for Body {
    fn data(&self) -> Vec<&Data> {
        match self {
            Self::Admission(admission) => vec![&admission.input],
            Self::Verdict(verdict) => verdict.data(),
            Self::Inheritance(Inheritance { verdict, effects, corrections, .. }) => {
                let of_effects = effects.iter().flat_map(Effect::data);
                of_effects.chain(corrections.iter().flat_map(Correction::data)).chain(verdict.data()).collect()
            }
            Self::EqualWrites(equal) => equal.writes.iter().flat_map(|write| write.effect.data()).collect(),
            Self::Wait(wait) => wait.data(),
            Self::Response(response) => response.data.iter().chain(&response.replaced).collect(),
            Self::Receipt(receipt) => receipt.output.iter().collect(),
            Self::Turn(turn) => vec![&turn.reply],
            Self::Intent(intent) => intent.data(),
            Self::ChildCall(ChildCall { token, .. }) | Self::Opening(Opening { token, .. }) => token.data(),
            Self::Decision(decision) | Self::Cutoff(Cutoff { decision }) => {
                decision.exports.values().chain(&decision.ending.output).collect()
            }
            Self::Outcome(outcome) => {
                outcome.emissions.iter().map(|it| &it.data).chain(&outcome.ending.output).collect()
            }
            Self::ModelRequest(request) => vec![&request.changed],
            Self::ModelReply(reply) => vec![&reply.body, &reply.text],
            Self::Batch(batch) => vec![&batch.runs],
            Self::ItemStart(start) => start.inputs.values().collect(),
            Self::Start(_)
            | Self::Stop(_)
            | Self::Announcement(_)
            | Self::Closure(_)
            | Self::Erasure(_)
            | Self::Action(_)
            | Self::Ruling(_)
            | Self::Adoption(_) => vec![],
        }
    }
}

macro_rules! record_bodies {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Body {
            fn from(body: $kind) -> Self {
                Self::$kind(body)
            }
        }

        impl TryFrom<Body> for $kind {
            type Error = Unreadable;

            fn try_from(body: Body) -> Result<Self, Unreadable> {
                match body {
                    Body::$kind(body) => Ok(body),
                    _ => Err(Unreadable::Malformed(concat!("it is no record of the kind ", stringify!($kind)).to_owned())),
                }
            }
        }
    )*};
}

record_bodies!(
    Admission,
    Start,
    Verdict,
    ChildCall,
    Opening,
    Decision,
    Stop,
    Outcome,
    Inheritance,
    Announcement,
    Batch,
    Closure
);
record_bodies!(Wait, Response, Ruling, Turn, Intent, Receipt, Cutoff, EqualWrites, Adoption);
record_bodies!(ModelRequest, ModelReply, ItemStart, Erasure, Action);
