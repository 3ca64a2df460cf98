//! What an agent remembers: its latest exchanges, and older ones that are found by meaning.

use quorate_agents::{Exchange, Recollection, prompt};
use quorate_plan::{Agent, Names};
use quorate_runtime::{stamp, unstamp};
use quorate_wire::{Error, Message};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::job::Job;

/// Of a prompt, and of an answer.
const REMEMBERED_BYTES: usize = 16 << 10;
/// Within what embedding models take.
const EMBEDDED_BYTES: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The step that it is of. A step that is executed twice leaves two, and the later one counts.
    id: String,
    prompt: String,
    answer: String,
    /// With the model that made it, since vectors of different models cannot be compared.
    embedding: Option<(String, Vec<f32>)>,
}

/// An entry that lacks only its answer.
pub(crate) struct Pending {
    subject: String,
    entry: Entry,
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn likeness(one: &[f32], other: &[f32]) -> f32 {
    let dot = |one: &[f32], other: &[f32]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt().max(f32::MIN_POSITIVE)
}

impl Job<'_> {
    pub async fn recall(&self, agent: &Agent, names: &dyn Names) -> Result<(Option<Pending>, Recollection), Error> {
        let Some(memory) = &agent.memory else { return Ok((None, Recollection::default())) };
        let (runtime, id) = (&self.worker.runtime, format!("{}:{}", self.token.run.id, self.instance));
        let (subject, filter) = match &memory.namespace {
            None => {
                let within =
                    |last: &dyn std::fmt::Display| format!("memory.{}.{last}", quorate_plan::digest(&agent.role));
                [within(&self.instance), within(&"*")]
                    .map(|key| runtime.bus.subjects.journal(&self.token.run.id, key))
                    .into()
            }
            Some(expr) => {
                let namespace = expr.value(names);
                // Those that lack a part of it would otherwise share one memory.
                if quorate_flow::lacks_a_part(&namespace) {
                    return Err(Error::fatal(
                        "NAMESPACE_MISSING",
                        format!("the memory's namespace `{expr}` is missing or empty"),
                    ));
                }
                (runtime.memory_subject(&namespace), runtime.memory_subject(&namespace))
            }
        };
        let read =
            async { runtime.bus.broker.scan(&filter).await?.iter().map(|it| unstamp(&it.message.body)).collect() };
        let (mut entries, mut seen): (Vec<Entry>, _) =
            (self.or_interrupt(read).await, std::collections::HashSet::from([id.clone()]));
        entries.reverse();
        entries.retain(|entry| seen.insert(entry.id.clone()));
        let older = entries.split_off(entries.len().min(memory.window as usize));

        let (prompt, mut embedding, mut related) = (prompt(agent, names)?, None, Vec::new());
        if let Some((most, model)) = &memory.recall {
            let (made, usage) = self.worker.options.models.embed(model, cut(&prompt, EMBEDDED_BYTES), self).await;
            self.gathered().usage += usage;
            let (model, vector) = embedding.insert(made?);
            let score = |entry: Entry| {
                Some((likeness(vector, &entry.embedding.as_ref().filter(|it| it.0 == *model)?.1), entry))
            };
            related = older.into_iter().filter_map(score).collect();
            related.sort_by(|one: &(f32, Entry), other| other.0.total_cmp(&one.0));
            related.truncate(*most as usize);
        }
        let exchange = |entry: Entry| Exchange { prompt: entry.prompt, answer: entry.answer };
        let recollection = Recollection {
            latest: entries.into_iter().rev().map(exchange).collect(),
            related: related.into_iter().map(|(_, entry)| exchange(entry)).collect(),
        };
        let entry = Entry { id, prompt: cut(&prompt, REMEMBERED_BYTES).to_owned(), answer: String::new(), embedding };
        Ok((Some(Pending { subject, entry }), recollection))
    }

    pub async fn remember(&self, Pending { subject, entry }: Pending, output: &Value) -> quorate_runtime::Result<()> {
        let answer =
            cut(&output.as_str().map_or_else(|| output.to_string(), str::to_owned), REMEMBERED_BYTES).to_owned();
        Ok(self.worker.runtime.bus.broker.append(&Message::bare(subject, stamp(Entry { answer, ..entry }))).await?)
    }
}
