//! Settling a write in doubt without a terminal: the user looks, and repeats the command with what they found.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use quorate_flow::waits::reply_schema;
use quorate_plan::{Schema, digest};
use quorate_runtime::Runtime;
use quorate_wire::{Data, Wait};
use serde_json::Value;

use crate::failure::{Failure, Result};

const ID_LENGTH: usize = 12;

#[derive(clap::Args, Default)]
pub struct Settling {
    /// Say that the write in doubt with this id was made
    #[arg(long, value_name = "ID")]
    done: Vec<String>,
    /// The reply that the tool gave to that write. By default it is null
    #[arg(long, value_name = "FILE", requires = "done")]
    output: Option<PathBuf>,
    /// Say that the write in doubt with this id was not made, so that it is sent again
    #[arg(long, value_name = "ID")]
    not_done: Vec<String>,
}

pub enum Finding {
    /// With the tool's reply.
    Done(Data),
    NotDone,
}

/// What the user found, by the ids of the writes. Each is used once.
#[derive(Clone, Default)]
pub struct Findings(Arc<Mutex<BTreeMap<String, Finding>>>);

/// A write that may or may not have been made.
pub struct Doubt {
    /// It names one try, so that an old answer never settles a later one.
    pub id: String,
    reply_schema: Option<Schema>,
}

impl Settling {
    pub fn read(&self) -> Result<Findings> {
        if self.output.is_some() && self.done.len() > 1 {
            return Err(Failure::Invalid("--output is the reply of one write, so give one --done with it".to_owned()));
        }
        if let Some(id) = self.done.iter().find(|id| self.not_done.contains(id)) {
            return Err(Failure::Invalid(format!("`{id}` is given both as --done and as --not-done")));
        }
        let reply = crate::inputs::value(self.output.as_deref())?.unwrap_or_default();
        let reply = Data::within_limits(reply).map_err(|excess| Failure::Invalid(format!("the output {excess}")))?;
        let done = self.done.iter().map(|id| (id.clone(), Finding::Done(reply.clone())));
        let not_done = self.not_done.iter().map(|id| (id.clone(), Finding::NotDone));
        Ok(Findings(Arc::new(Mutex::new(done.chain(not_done).collect()))))
    }
}

impl Findings {
    fn unused(&self) -> MutexGuard<'_, BTreeMap<String, Finding>> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    pub fn take(&self, doubt: &Doubt) -> Option<Finding> {
        self.unused().remove(&doubt.id)
    }

    /// For when the command has ended.
    pub fn check_all_used(&self) -> Result<()> {
        match self.unused().keys().next() {
            Some(id) => Err(Failure::Invalid(format!("the command met no write in doubt with the id `{id}`"))),
            None => Ok(()),
        }
    }
}

impl Doubt {
    pub async fn of(runtime: &Runtime, wait: &Wait) -> quorate_runtime::Result<Self> {
        let run = &wait.token.run;
        let history = runtime.journal.history(&run.id).await?.ok_or(quorate_runtime::Error::Retired)?;
        let key = wait.subject.value()["key"].as_str().unwrap_or_default();
        let last_try = history.intents().map(|(.., intent)| intent).filter(|intent| intent.key == key).last();
        let plan = runtime.registry.plan_of(run).await?;
        let sent_at_ms = last_try.map_or(0, |intent| intent.at_ms);
        Ok(Self {
            id: digest(format!("{key} {sent_at_ms}"))[..ID_LENGTH].to_owned(),
            reply_schema: reply_schema(&plan, wait).cloned(),
        })
    }

    /// A reply that breaks its schema would fail a run that has paid.
    pub fn check_reply(&self, reply: &Value) -> std::result::Result<(), String> {
        self.reply_schema.as_ref().map_or(Ok(()), |schema| schema.check("reply", reply))
    }
}
