//! Every trigger that the broker accepted becomes a run or a dead letter.

use std::time::Duration;

use quorate_bus::Delivery;
use quorate_runtime::{Handled, Handler, Result, Runtime, Seat, persist};
use quorate_wire::{Code, Error, LetterKind, Message, RunId, Trigger};

const POLL_FOR_STRAYS_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Triggers {
    pub runtime: Runtime,
    pub workflow_id: String,
}

impl Triggers {
    pub async fn admit(&self, message: &Message, position: &str) -> Result<()> {
        let admitted = match Trigger::read(message) {
            Ok(trigger) => {
                self.runtime
                    .dispatcher
                    .admit_trigger(&self.workflow_id, trigger, RunId::derive("place", &self.workflow_id, position))
                    .await?
            }
            Err(cause) => Err(Error::fatal(Code::TriggerMalformed, cause)),
        };
        match admitted {
            Ok(_) => Ok(()),
            Err(cause) => {
                self.runtime.dead_letters.refuse(LetterKind::Trigger, &self.workflow_id, message, position, cause).await
            }
        }
    }
}

impl Handler for Triggers {
    async fn handle(&self, delivery: &Delivery, _: &Seat) -> Result<Handled> {
        self.admit(&delivery.message, &delivery.position).await.map(|()| Handled::Done)
    }
}

/// Each workflow has a consumer of its own, so a trigger for a name that is not deployed lies in none.
pub(crate) async fn refuse_strays(runtime: &Runtime) {
    loop {
        persist("looking for triggers of unknown workflows", || refuse_strays_once(runtime)).await;
        tokio::time::sleep(POLL_FOR_STRAYS_EVERY).await;
    }
}

async fn refuse_strays_once(runtime: &Runtime) -> Result<()> {
    let broker = &runtime.bus.broker;
    let subjects = &runtime.bus.subjects;
    for subject in broker.subjects(&subjects.trigger(">")).await? {
        let name = subject.strip_prefix(&subjects.trigger("")).unwrap_or_default();
        let mut sequence = 1;
        while let Err(cause) = runtime.registry.entry(name).await? {
            let Some(stray) = broker.next(&subject, sequence).await? else { break };
            sequence = stray.sequence + 1;
            // A subject may hold a literal `*`, which as a filter matches other workflows' triggers.
            if stray.message.subject == subject {
                let position = format!("{}:{}", stray.sequence, stray.at_ms);
                runtime.dead_letters.refuse(LetterKind::Trigger, name, &stray.message, &position, cause).await?;
                broker.delete(&stray).await?;
            }
        }
    }
    Ok(())
}
