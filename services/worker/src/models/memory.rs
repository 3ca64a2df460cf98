//! What an agent remembers: its latest exchanges, and older ones that are found by meaning.

use std::collections::HashSet;

use quorate_agents::{Exchange, Memories, prompt};
use quorate_flow::transcript::Purpose;
use quorate_flow::{Scope, evaluate, lacks_a_part};
use quorate_plan::{Agent, Memory};
use quorate_wire::{Code, Embedding, Error, Verdict};
use serde::{Deserialize, Serialize};

use super::ModelCalls;
use super::access::Access;
use crate::step::{Context, Stop};

/// Of a prompt, and of an answer.
const REMEMBERED_BYTES: usize = 16 << 10;
/// Within what embedding models take.
const EMBEDDED_BYTES: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
struct MemoryEntry {
    /// The step that it is of. Two workers may both write it, and the later one counts.
    id: String,
    prompt: String,
    answer: String,
    /// With the model that made it, since vectors of different models cannot be compared.
    embedding: Option<(String, Vec<f32>)>,
}

pub(crate) struct AgentMemory<'a> {
    context: &'a Context<'a>,
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn cosine(one: &[f32], other: &[f32]) -> f32 {
    let dot = |one: &[f32], other: &[f32]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt().max(f32::MIN_POSITIVE)
}

/// Closest first.
fn nearest(entries: Vec<MemoryEntry>, to: &Embedding, most: usize) -> Vec<MemoryEntry> {
    let mut scored = Vec::new();
    for entry in entries {
        if let Some((_, vector)) = entry.embedding.as_ref().filter(|(model, _)| *model == to.model) {
            scored.push((cosine(&to.vector, vector), entry));
        }
    }
    scored.sort_by(|one, other| other.0.total_cmp(&one.0));
    scored.into_iter().take(most).map(|(_, entry)| entry).collect()
}

impl From<MemoryEntry> for Exchange {
    fn from(entry: MemoryEntry) -> Self {
        Self { prompt: entry.prompt, answer: entry.answer }
    }
}

impl<'a> AgentMemory<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context }
    }

    fn declared(&self) -> Option<(&'a Agent, &'a Memory)> {
        let agent = self.context.step.agent()?;
        Some((agent, agent.memory.as_ref()?))
    }

    pub fn outlives_run(&self) -> bool {
        self.declared().is_some_and(|(_, memory)| memory.namespace.is_some())
    }

    fn entry_id(&self) -> String {
        format!("{}:{}", self.context.run().id, self.context.instance)
    }

    fn subject(&self, agent: &Agent, memory: &Memory, step: impl std::fmt::Display) -> Result<String, Error> {
        let Context { runtime, token, .. } = *self.context;
        let Some(expression) = &memory.namespace else {
            return Ok(runtime.memories.of_run(&token.run.id, &agent.role, step));
        };
        let namespace = evaluate(expression, &Scope(token))?;
        // Those that lack a part of it would otherwise share one memory.
        if lacks_a_part(&namespace) {
            let message = format!("the memory's namespace `{expression}` is missing or empty");
            return Err(Error::fatal(Code::NamespaceMissing, message));
        }
        Ok(runtime.memories.of_namespace(&namespace))
    }

    async fn entries(&self, filter: &str) -> quorate_runtime::Result<Vec<MemoryEntry>> {
        self.context.runtime.memories.read(filter).await
    }

    pub async fn recall(&self, calls: &ModelCalls<'_>) -> Result<Memories, Stop> {
        let Some((agent, memory)) = self.declared() else { return Ok(Memories::default()) };
        let mut latest = self.entries(&self.subject(agent, memory, "*").map_err(Stop::failed)?).await?;
        let mut seen = HashSet::from([self.entry_id()]);
        latest.reverse();
        latest.retain(|entry| seen.insert(entry.id.clone()));
        let older = latest.split_off(latest.len().min(memory.window as usize));

        let mut related = Vec::new();
        if let Some((most, model)) = &memory.recall {
            let prompt = prompt(agent, &Scope(self.context.token)).map_err(Stop::failed)?;
            let access = Access { calls, purpose: Purpose::Memory, writer: None };
            let embedding =
                calls.models.embed(model, cut(&prompt, EMBEDDED_BYTES), &access).await?.map_err(Stop::failed)?;
            related = nearest(older, &embedding, *most as usize);
            self.context.progress().embedding = Some(embedding);
        }
        Ok(Memories {
            latest: latest.into_iter().rev().map(Exchange::from).collect(),
            related: related.into_iter().map(Exchange::from).collect(),
        })
    }

    /// The entry that a stored verdict makes, and its subject. Only what a model answered in this run makes one.
    fn entry_of(&self, verdict: &Verdict) -> Option<(String, MemoryEntry)> {
        let (agent, memory) = self.declared()?;
        let is_own_answer = verdict.model.is_some() && verdict.inherited_from.is_none();
        let output = verdict.ending.output.as_ref().filter(|_| is_own_answer)?.value();
        let answer = output.as_str().map_or_else(|| output.to_string(), str::to_owned);
        let entry = MemoryEntry {
            id: self.entry_id(),
            prompt: cut(&prompt(agent, &Scope(self.context.token)).ok()?, REMEMBERED_BYTES).to_owned(),
            answer: cut(&answer, REMEMBERED_BYTES).to_owned(),
            embedding: verdict.embedding.clone().map(|it| (it.model, it.vector)),
        };
        Some((self.subject(agent, memory, &self.context.instance).ok()?, entry))
    }

    pub async fn remember(&self, verdict: &Verdict) -> quorate_runtime::Result<()> {
        let Some((subject, entry)) = self.entry_of(verdict) else { return Ok(()) };
        self.context.runtime.memories.append(subject, entry).await
    }

    /// For a verdict whose writer may have died before it got to the memory.
    pub async fn remember_unless_known(&self, verdict: &Verdict) -> quorate_runtime::Result<()> {
        let Some((subject, entry)) = self.entry_of(verdict) else { return Ok(()) };
        if self.entries(&subject).await?.iter().any(|known| known.id == entry.id) {
            return Ok(());
        }
        self.remember(verdict).await
    }
}
