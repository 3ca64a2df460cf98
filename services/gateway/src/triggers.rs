//! Every trigger that the broker accepted becomes a run or a dead letter.

use std::time::Duration;

use quorate_bus::{Delivery, Room};
use quorate_flow::conversation::id_in;
use quorate_flow::labels::labels_found;
use quorate_runtime::{Handled, Handler, Result, Runtime, Seat, persist};
use quorate_wire::{Code, Error, Labels, LetterKind, Message, RESTORED_POSITION, RunId, Trigger};
use tokio::sync::Mutex;

const POLL_FOR_STRAYS_EVERY: Duration = Duration::from_millis(500);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// Then a trigger is put back, since the one that it waits for may need its seat.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// While the broker's store is short of room, triggers wait until fewer steps than this are queued.
const FEW_STEPS: u64 = 16;

pub(crate) struct Triggers {
    pub runtime: Runtime,
    pub workflow_id: String,
}

/// A trigger frees its room only once its run is stored. Side by side, many could each take half of what they need.
static WHILE_SHORT_OF_ROOM: Mutex<()> = Mutex::const_new(());

impl Triggers {
    pub async fn admit(&self, message: &Message, position: &str) -> Result<()> {
        let position = message.header(RESTORED_POSITION).unwrap_or(position);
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
                let labels = self.labels_of_refused(message).await?;
                let letters = &self.runtime.dead_letters;
                letters.refuse(LetterKind::Trigger, &self.workflow_id, message, position, cause, labels).await
            }
        }
    }

    /// Those that its run would have had, so that its letter is found with its tenant's and erased with its subject's.
    async fn labels_of_refused(&self, message: &Message) -> Result<Labels> {
        let Trigger { input, labels, .. } = Trigger::read(message).unwrap_or_default();
        Ok(match self.runtime.registry.resolve(&self.workflow_id, None).await? {
            Ok(deployed) => labels_found(&deployed.plan, &input, labels),
            Err(_) => labels,
        })
    }
}

fn conversation_in(message: &Message) -> Option<String> {
    id_in(&Trigger::read(message).ok()?.input)
}

impl Triggers {
    /// Triggers may be what fills the store, so they cannot all wait for room. But the runs that are open come first.
    async fn has_room(&self) -> Result<bool> {
        Ok(match self.runtime.bus.broker.room() {
            Room::Plenty => true,
            Room::Short => self.runtime.backlog.count_steps().await? < FEW_STEPS,
            Room::Full => false,
        })
    }

    /// Only the workflow's own subject is a queue, in which what has been admitted is no longer to be found.
    async fn conversation_of(&self, message: &Message) -> Result<Option<String>> {
        let is_queued = message.subject == self.runtime.bus.subjects.trigger(&self.workflow_id);
        let Some(id) = is_queued.then(|| conversation_in(message)).flatten() else { return Ok(None) };
        let deployed = self.runtime.registry.resolve(&self.workflow_id, None).await?;
        Ok(deployed.is_ok_and(|deployed| deployed.plan.conversation().is_some()).then_some(id))
    }

    /// Triggers are admitted side by side, also by other gateways, and a conversation's must keep their order.
    async fn wait_for_earlier(&self, conversation: &str, delivery: &Delivery) -> Result<()> {
        let broker = &self.runtime.bus.broker;
        let mut sequence = 1;
        while let Some(earlier) =
            broker.next(&delivery.message.subject, sequence).await?.filter(|it| it.sequence < delivery.sequence)
        {
            if conversation_in(&earlier.message).as_deref() == Some(conversation) {
                sequence = earlier.sequence;
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            } else {
                sequence = earlier.sequence + 1;
            }
        }
        Ok(())
    }
}

impl Handler for Triggers {
    async fn handle(&self, delivery: &Delivery, _: &Seat) -> Result<Handled> {
        if let Some(conversation) = self.conversation_of(&delivery.message).await? {
            let its_turn = tokio::time::timeout(LONGEST_WAIT, self.wait_for_earlier(&conversation, delivery)).await;
            if its_turn.ok().transpose()?.is_none() {
                return Ok(Handled::Later(LONGEST_WAIT));
            }
        }
        let is_short = self.runtime.bus.broker.room() == Room::Short;
        let alone = if is_short { Some(WHILE_SHORT_OF_ROOM.lock().await) } else { None };
        if !self.has_room().await? {
            drop(alone);
            // It keeps its seat meanwhile, or the whole backlog would be delivered again and again.
            tokio::time::sleep(LONGEST_WAIT).await;
            return Ok(Handled::Later(Duration::ZERO));
        }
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
                let labels = Trigger::read(&stray.message).unwrap_or_default().labels;
                runtime
                    .dead_letters
                    .refuse(LetterKind::Trigger, name, &stray.message, &position, cause, labels)
                    .await?;
                broker.delete(&stray).await?;
            }
        }
    }
    Ok(())
}
