//! What an agent remembers: its latest exchanges, and older ones that are found by meaning.

use std::collections::HashSet;

use quorate_agents::{Exchange, Memories, prompt};
use quorate_flow::transcript::Purpose;
use quorate_flow::{Scope, evaluate, lacks_a_part};
use quorate_plan::{Agent, Memory, digest};
use quorate_runtime::MemoryId;
use quorate_wire::{Code, Embedding, Error, Key, Outcome, Verdict};
use serde::{Deserialize, Serialize};

use super::ModelCalls;
use crate::step::{Context, Stop};

/// Of all the exchanges in one request. One that no model can take would otherwise fail every later run, for good.
const SHOWN_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct MemoryEntry {
    /// The same for every copy of it, and for a replay that inherits the answer.
    id: String,
    prompt: String,
    answer: String,
    /// With the model that made it, since vectors of different models cannot be compared.
    embedding: Option<(String, Vec<f32>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
}

pub(crate) struct AgentMemory<'a> {
    context: &'a Context<'a>,
}

fn cosine(one: &[f32], other: &[f32]) -> f32 {
    let dot = |one: &[f32], other: &[f32]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt().max(f32::MIN_POSITIVE)
}

/// Of a memory that ends with its run.
fn owner_in_run(agent: &Agent) -> &str {
    agent.memory.as_ref().and_then(|memory| memory.shared.as_deref()).unwrap_or(&agent.role)
}

/// Closest first.
fn by_nearness(entries: Vec<MemoryEntry>, to: &Embedding) -> Vec<MemoryEntry> {
    let mut scored = Vec::new();
    for entry in entries {
        if let Some((_, vector)) = entry.embedding.as_ref().filter(|(model, _)| *model == to.model) {
            scored.push((cosine(&to.vector, vector), entry));
        }
    }
    scored.sort_by(|one, other| other.0.total_cmp(&one.0));
    scored.into_iter().map(|(_, entry)| entry).collect()
}

impl MemoryEntry {
    /// Takes its size from the room that is left, if it fits.
    fn fit_into(&self, room: &mut usize) -> bool {
        room.checked_sub(self.prompt.len() + self.answer.len()).map(|left| *room = left).is_some()
    }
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

    /// `None` for a memory that ends with its run.
    fn id(&self, memory: &Memory) -> Result<Option<MemoryId>, Error> {
        let Some(expression) = &memory.namespace else { return Ok(None) };
        let namespace = evaluate(expression, &Scope(self.context.token))?;
        // Those that lack a part of it would otherwise share one memory.
        if lacks_a_part(&namespace) {
            let message = format!("the memory's namespace `{expression}` is missing or empty");
            return Err(Error::fatal(Code::NamespaceMissing, message));
        }
        Ok(Some(MemoryId::new(&namespace, memory.shared.as_deref(), self.context.run())))
    }

    /// Newest first.
    async fn entries(&self, agent: &Agent, memory: &Memory) -> Result<Vec<MemoryEntry>, Stop> {
        let store = &self.context.runtime.memories;
        let run = self.context.run();
        let mut subjects = Vec::new();
        match self.id(memory).map_err(Stop::failed)? {
            None => subjects.push(store.of_run(&run.id, owner_in_run(agent), "*")),
            Some(id) => {
                if run.visitor.is_none() && run.tenant().is_none() {
                    subjects.push(store.unowned(&id));
                }
                subjects.push(store.lasting(&id));
                subjects.extend(store.pending_for(run, &id).await?);
            }
        }
        let mut entries: Vec<MemoryEntry> = Vec::new();
        for subject in subjects {
            entries.extend(store.read(&subject).await?);
        }
        let mut seen = HashSet::new();
        entries.retain(|entry| seen.insert(entry.id.clone()));
        entries.retain(|entry| entry.expires_at_ms.is_none_or(|at_ms| at_ms > self.context.runtime.now_ms()));
        entries.reverse();
        Ok(entries)
    }

    pub async fn recall(&self, calls: &ModelCalls<'_>) -> Result<Memories, Stop> {
        let Some((agent, memory)) = self.declared() else { return Ok(Memories::default()) };
        let mut entries = self.entries(agent, memory).await?;
        let count = entries.len();
        let mut room = SHOWN_BYTES;
        let in_window =
            entries.iter().take(memory.window as usize).take_while(|entry| entry.fit_into(&mut room)).count();
        let latest: Vec<MemoryEntry> = entries.drain(..in_window).collect();

        let mut related = Vec::new();
        if let Some((most, model)) = &memory.recall {
            let prompt = prompt(agent, &Scope(self.context.token)).map_err(Stop::failed)?;
            let embedding = calls.embed(Purpose::Memory, model, &prompt).await?;
            let fitting = by_nearness(entries, &embedding).into_iter().filter(|entry| entry.fit_into(&mut room));
            related = fitting.take(*most as usize).collect();
            self.context.progress().embedding = Some(embedding);
        }
        let left_out = count - latest.len() - related.len();
        self.context.progress().exchanges_left_out = (left_out > 0).then_some(left_out as u32);
        Ok(Memories {
            latest: latest.into_iter().rev().map(Exchange::from).collect(),
            related: related.into_iter().map(Exchange::from).collect(),
            ..Memories::default()
        })
    }

    /// The entry that a stored verdict makes, and its memory. Only what a model answered makes one.
    fn entry_of(&self, verdict: &Verdict) -> Option<(&'a Agent, Option<MemoryId>, MemoryEntry)> {
        let (agent, memory) = self.declared()?;
        let is_answer = verdict.model.is_some() && verdict.ending.status().has_result();
        let output = verdict.ending.output.as_ref().filter(|_| is_answer)?.value();
        let answer = output.as_str().map_or_else(|| output.to_string(), str::to_owned);
        let run = self.context.run();
        let first_run = run.first.as_ref().map_or(&run.id, |first| &first.id);
        let entry = MemoryEntry {
            id: digest(format!("{first_run} {} {answer}", self.context.instance)),
            prompt: prompt(agent, &Scope(self.context.token)).ok()?,
            answer,
            embedding: verdict.embedding.clone().map(|it| (it.model, it.vector)),
            expires_at_ms: memory.ttl_ms.map(|ttl_ms| verdict.at_ms.saturating_add(ttl_ms)),
        };
        Some((agent, self.id(memory).ok()?, entry))
    }

    /// Takes over the exchanges of an earlier run's child. It comes before the verdict, since the run can end as soon as that is stored.
    pub async fn inherit(&self, proposal: &Verdict) -> quorate_runtime::Result<()> {
        let runtime = self.context.runtime;
        let run = &self.context.run().id;
        let awaited_child = proposal.child.as_ref().filter(|child| child.status.is_some());
        if let Some(child) = awaited_child.filter(|_| proposal.inherited_from.is_some())
            && runtime.journal.is_open(run).await?
        {
            Box::pin(runtime.memories.inherit(&child.run, run)).await?;
        }
        Ok(())
    }

    /// It may be called again for the same verdict, and late, by whoever takes over from its writer.
    pub async fn remember(&self, verdict: &Verdict) -> quorate_runtime::Result<()> {
        let Context { runtime, ref instance, .. } = *self.context;
        let run = &self.context.run().id;
        match self.entry_of(verdict) {
            Some((_, Some(memory), entry)) => Box::pin(self.keep(&memory, &entry)).await,
            Some((agent, None, entry)) if runtime.journal.is_open(run).await? => {
                runtime.memories.append(&runtime.memories.of_run(run, owner_in_run(agent), instance), run, entry).await
            }
            _ => Ok(()),
        }
    }

    /// A run commits its outcome and then reads its exchanges, and this does the reverse. So if the run has ended without the
    /// entry, that is seen here, and the entry is taken on to where the others went.
    async fn keep(&self, memory: &MemoryId, entry: &MemoryEntry) -> quorate_runtime::Result<()> {
        let runtime = self.context.runtime;
        let store = &runtime.memories;
        let writer = &self.context.run().id;
        let mut holder = Some(writer.clone());
        while let Some(run) = holder {
            if runtime.journal.is_open(&run).await? {
                store.append(&store.pending(&run, memory, &entry.id), writer, entry).await?;
            }
            let outcome = runtime.journal.read_archived::<Outcome>(&run, &Key::Outcome).await?;
            let Some(outcome) = outcome.filter(|outcome| outcome.ending.status().has_result()) else { return Ok(()) };
            holder = outcome.run.awaiting_parent().map(|parent| parent.run.clone());
        }
        let subject = store.lasting(memory);
        let known: Vec<MemoryEntry> = store.read(&subject).await?;
        if known.iter().any(|known| known.id == entry.id) {
            return Ok(());
        }
        store.append(&subject, writer, entry).await
    }
}
