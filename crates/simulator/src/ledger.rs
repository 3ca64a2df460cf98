//! The ledger, with maps in place of SQL: SQLite works on a thread of its own, which virtual time cannot wait for.
//! What a look at a run repairs, and when the next is due, is the real ledger's code.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use prost::Message as _;
use quorate_bus::Since;
use quorate_ledger::{Look, Repairs};
use quorate_runtime::{Error, Result, Runtime, persist};
use quorate_wire::{About, Answer, Key, Message, Question, RunId};

const ROUND: Duration = Duration::from_millis(500);

/// It outlasts the ledger's processes.
#[derive(Clone, Default)]
pub(crate) struct Database(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    position: u64,
    epoch: Option<String>,
    /// The first message of each subject.
    records: HashMap<RunId, Vec<Message>>,
    /// The runs that have records in the journal.
    journalled: BTreeMap<String, Journalled>,
}

#[derive(Clone, Default)]
struct Journalled {
    touched_at_ms: u64,
    look: Look,
}

impl Database {
    pub async fn serve(&self, runtime: Runtime) {
        tokio::join!(persist("", || self.tend(&runtime)), persist("", || self.answer_questions(&runtime)));
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    async fn tend(&self, runtime: &Runtime) -> Result<()> {
        loop {
            self.copy(runtime).await?;
            let (epoch, now_ms) = (runtime.bus.barriers.epoch().await?, runtime.now_ms());
            let due: Vec<(String, Journalled)> = {
                let mut tables = self.tables();
                let has_flushed = tables.epoch.replace(epoch.clone()).is_some_and(|earlier| earlier != epoch);
                let due = tables.journalled.iter().filter(|(_, it)| has_flushed || it.look.again_at_ms <= now_ms);
                due.map(|(id, it)| (id.clone(), it.clone())).collect()
            };
            // The copy may be behind by the time that it is read.
            tokio::time::sleep(ROUND).await;
            futures::future::join_all(due.into_iter().map(|(value, it)| self.attend_to(runtime, RunId { value }, it)))
                .await;
        }
    }

    async fn copy(&self, runtime: &Runtime) -> Result<()> {
        let (bus, since) = (&runtime.bus, Since::Sequence(self.tables().position + 1));
        let batch = bus.broker.cursor(&bus.subjects.of("journal.>"), since).await?.read().await?;
        let (mut tables, now_ms) = (self.tables(), runtime.now_ms());
        for stored in batch {
            tables.position = stored.sequence;
            let Some((id, _)) = bus.subjects.in_journal(&stored.message.subject) else { continue };
            let run = tables.journalled.entry(id.value.clone()).or_default();
            run.touched_at_ms = now_ms;
            run.look.again_at_ms = run.look.rest_until_ms.max(now_ms + Repairs(runtime).quiet_ms());
            let records = tables.records.entry(id).or_default();
            if records.iter().all(|known| known.subject != stored.message.subject) {
                records.push(stored.message);
            }
        }
        Ok(())
    }

    async fn attend_to(&self, runtime: &Runtime, id: RunId, run: Journalled) -> Result<()> {
        let messages = self.tables().records[&id].clone();
        // A replay's first records come before its admission.
        let history = runtime.history_of(&id, &messages).await?.ok_or(Error::Retired)?;
        if history.get(&Key::Announcement).is_none() {
            let mut look = Repairs(runtime).begin(run.touched_at_ms, run.look.repaired_at_ms);
            let repaired = Repairs(runtime).repair(&history, &mut look).await;
            self.tables().journalled.insert(id.value, Journalled { look, ..run });
            return repaired;
        }
        if history.admission.run.kept_until_ms <= runtime.now_ms() {
            runtime.close(&id, history.admission.input_digest).await?;
            let uncopied = self.tables().position + 1;
            runtime.bus.broker.purge_below(&runtime.bus.subjects.journal(&id, ">"), Some(uncopied)).await?;
            self.tables().journalled.remove(&id.value);
        }
        Ok(())
    }

    async fn answer_questions(&self, runtime: &Runtime) -> Result<()> {
        let bus = &runtime.bus;
        let mut questions = bus.broker.subscribe(&bus.subjects.ledger()).await?;
        while let Some(signal) = questions.next().await {
            let about = Question::decode(signal.message.body).unwrap_or_default().about;
            let (Some(About::Records(question)), Some(reply_to)) = (about, signal.reply_to) else { continue };
            let mut records = self.tables().records.get(&question.run).cloned().unwrap_or_default();
            let subject = question.key.map(|key| bus.subjects.journal(&question.run, key));
            records.retain(|record| subject.iter().all(|subject| *subject == record.subject));
            let answer = Answer { records: records.into_iter().map(Into::into).collect(), ..Answer::default() };
            bus.broker.broadcast(&Message::bare(reply_to, answer.encode_to_vec())).await?;
        }
        Ok(())
    }
}
