//! The dead letters that are open, and making one of a message that was refused.

use std::sync::Arc;

use prost::Message as _;
use quorate_bus::{Bus, Stored};
use quorate_plan::is_name;
use quorate_wire::{
    Captured, DeadLetter, Error as Refusal, Labels, LetterKind, Lineage, Message, RunId, Trigger, Unreadable, timestamp,
};

use crate::{Blobs, Error, Result};

pub struct Letter {
    pub content: DeadLetter,
    /// It may have been sent more than once.
    copies: Vec<Stored>,
}

pub struct DeadLetters {
    pub(crate) bus: Bus,
    pub(crate) blobs: Arc<Blobs>,
}

impl DeadLetters {
    /// `position` tells the message from all others, so that a second delivery makes the same letter.
    pub async fn refuse(
        &self,
        kind: LetterKind,
        workflow_id: &str,
        message: &Message,
        position: &str,
        cause: Refusal,
        labels: Labels,
    ) -> Result<()> {
        let id = RunId::derive("letter", &message.subject, position);
        let now_ms = self.bus.now_ms();
        self.blobs
            .store_chunks(&self.refused_subject(&id), &Captured::from(message.clone()).encode_to_vec().into())
            .await?;
        let sent = Trigger::read(message).unwrap_or_default();
        let own = Lineage::root(&id);
        let lineage = Lineage {
            correlation_id: sent.correlation_id.unwrap_or(own.correlation_id),
            causation_id: sent.causation_id.unwrap_or(own.causation_id),
            traceparent: sent.traceparent.unwrap_or(own.traceparent),
        };
        tracing::warn!(letter = %id, code = cause.code, correlation_id = lineage.correlation_id, "a message became a dead letter");
        let letter = DeadLetter {
            format: DeadLetter::FORMAT,
            id: id.to_string(),
            kind,
            workflow_id: if is_name(workflow_id) { workflow_id } else { DeadLetter::NO_WORKFLOW }.to_owned(),
            version: None,
            status: None,
            errors: vec![cause],
            correlation_id: lineage.correlation_id.clone(),
            created_at: timestamp(now_ms),
            subject: Some(message.subject.clone()),
            labels,
        };
        Ok(self.bus.broker.append(&letter.event(&self.bus.subjects, &lineage, now_ms)).await?)
    }

    fn refused_subject(&self, letter: &RunId) -> String {
        self.bus.subjects.of(format_args!("refused.{letter}"))
    }

    /// The message that a letter is about, unless it is about a run.
    pub async fn refused_message(&self, letter: &DeadLetter) -> Result<Option<Message>> {
        let bytes = self.blobs.load_chunks(&self.refused_subject(&letter.run_id()?)).await?;
        bytes.map(|bytes| Captured::decode(bytes).map(Message::from).map_err(Error::malformed)).transpose()
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Letter>> {
        let mut letters = Vec::<Letter>::new();
        let mut positions = std::collections::HashMap::new();
        for stored in self.bus.broker.scan(&self.bus.subjects.dead_letter(">")).await? {
            let content = match DeadLetter::read(&stored.message) {
                Ok(content) => content,
                Err(Unreadable::Malformed(_)) => {
                    tracing::warn!(sequence = stored.sequence, "a message among the dead letters is none");
                    continue;
                }
                Err(newer) => return Err(newer.into()),
            };
            let position = *positions.entry(content.id.clone()).or_insert(letters.len());
            if position == letters.len() {
                letters.push(Letter { content, copies: Vec::new() });
            }
            letters[position].copies.push(stored);
        }
        Ok(letters)
    }

    /// It is shredded, since a later erasure could not reach what a quick removal leaves behind.
    pub async fn remove(&self, letter: &Letter) -> Result<()> {
        let broker = &self.bus.broker;
        for copy in &letter.copies {
            broker.shred(copy).await?;
        }
        if letter.content.subject.is_some() {
            let chunks = format!("{}.*", self.refused_subject(&letter.content.run_id()?));
            while let Some(chunk) = broker.next(&chunks, 1).await? {
                broker.shred(&chunk).await?;
            }
        }
        Ok(())
    }
}
