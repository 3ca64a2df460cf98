//! The replies of jobs: those that come in time, early, or after their step has stopped waiting.

use std::collections::BTreeSet;
use std::sync::Arc;

use quorate_bus::Bus;
use quorate_flow::FIRST_CALL;
use quorate_flow::waits::Responder;
use quorate_wire::{
    Code, Data, Decided, Error as Refusal, Instance, Part, Response, Run, Slot, Wait, WaitId, WaitKind,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Archive, Journal, MAX_EVENT_BYTES, Refusable, Result, SharedState, Waits};

/// Where a late reply and the replays that ask about its job find each other. The job's own run may have left the journal.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct LateJob {
    /// As JSON text, since a reply may be null.
    reply: Option<String>,
    questions: BTreeSet<String>,
}

fn response_of_job(reply: Data) -> Response {
    Response { decision: Decided::Yes.into(), by: "the job".to_owned(), data: Some(reply), ..Response::default() }
}

pub struct Jobs {
    pub(crate) bus: Bus,
    pub(crate) archive: Arc<Archive>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) waits: Arc<Waits>,
}

impl Jobs {
    /// The reply has been checked. The same one may be given again, since jobs do that when they miss the answer to it.
    pub async fn reply(&self, run: &Run, step: &Instance, reply: Data) -> Refusable<()> {
        let id = WaitId::of_callback(&run.id, step);
        let response =
            Response { kind: WaitKind::Callback.into(), at_ms: self.bus.now_ms(), ..response_of_job(reply.clone()) };
        let Err(refusal) =
            self.waits.respond(WaitKind::Callback, &id, &Responder::named(&response.by), response.clone()).await?
        else {
            return Ok(Ok(()));
        };
        let first_try = Part::Intent.key(step, &Slot::of_try(FIRST_CALL, 0));
        let is_submitted = self.archive.last(&self.bus.subjects.journal(&run.id, first_try)).await?.is_some();
        // A reply may come before the call that submitted its job has returned. The step then finds it there.
        if refusal.is(Code::UnknownId) && is_submitted && self.journal.is_open(&run.id).await? {
            self.journal.commit(run, &id.key(Part::Response), response).await?;
            if let Some(wait) = self.journal.read::<Wait>(&id.run, &id.key(Part::Wait)).await? {
                self.waits.wake(wait.token).await?;
            } else if run.replay_of.is_some() {
                // The job may be one that was sent again, and that the step is asking about.
                self.keep_late_reply(&id, reply.clone()).await?;
            }
        }
        let stored: Option<Response> = self.journal.read_archived(&id.run, &id.key(Part::Response)).await?;
        if let Some(first) = stored.and_then(|response| response.data) {
            return Ok(if first == reply { Ok(()) } else { Err(refusal) });
        }
        if is_submitted && self.keep_late_reply(&id, reply).await? {
            return Ok(Ok(()));
        }
        // A late job gets one answer, whether or not a worker has yet noticed that the time ran out.
        Ok(Err(if refusal.is(Code::Expired) {
            Refusal::fatal(Code::NoLongerWaiting, refusal.message)
        } else {
            refusal
        }))
    }

    async fn change_late<R>(&self, job: &WaitId, change: impl Fn(&mut LateJob) -> R) -> Result<R> {
        self.state.update_for(Some(&job.run), &format!("job.{}.{}", job.run, job.step), change).await
    }

    /// Returns whether it settled a replay's question.
    async fn keep_late_reply(&self, job: &WaitId, reply: Data) -> Result<bool> {
        // Escaping may double its length.
        let text = (reply.json().len() <= MAX_EVENT_BYTES / 2).then(|| reply.value().to_string());
        let keep = |late: &mut LateJob| {
            late.reply = late.reply.take().or(text.clone());
            late.questions.clone()
        };
        let mut has_settled = false;
        for question in self.change_late(job, keep).await?.iter().filter_map(|id| WaitId::parse(id)) {
            has_settled |= self.settle_by_job(&question, reply.clone()).await?;
        }
        Ok(has_settled)
    }

    async fn settle_by_job(&self, question: &WaitId, reply: Data) -> Result<bool> {
        let Ok(wait) = self.waits.find_open(WaitKind::Reconciliation, question).await? else { return Ok(false) };
        Ok(self.waits.settle(question, wait, response_of_job(reply)).await?.is_ok())
    }

    /// The response that the job's late reply makes, if that has come.
    pub async fn late_reply(&self, job: &WaitId) -> Result<Option<Response>> {
        let text = self.change_late(job, |late: &mut LateJob| late.reply.clone()).await?;
        let reply = text.and_then(|text| serde_json::from_str::<Value>(&text).ok());
        Ok(reply.map(|reply| Response { at_ms: self.bus.now_ms(), ..response_of_job(Data::new(reply)) }))
    }

    /// Has the job's late reply settle an open question, whether it has come by now or comes later.
    pub async fn await_late_reply(&self, job: &WaitId, question: &WaitId) -> Result<()> {
        self.change_late(job, |late: &mut LateJob| late.questions.insert(question.to_string())).await?;
        if let Some(reply) = self.late_reply(job).await?.and_then(|response| response.data) {
            self.settle_by_job(question, reply).await?;
        }
        Ok(())
    }
}
