//! A step that submits a job, and whose output is the job's reply.

use std::sync::Arc;

use quorate_agents::{Reply, ToolReply};
use quorate_flow::inheritance::job_slot;
use quorate_plan::{Callback, Tool};
use quorate_wire::{Decided, ExpectedReply, Intent, Part, Response, Slot, WaitId};

use super::ToolCalls;
use crate::step::{Context, Stop};
use crate::waits::{Doubt, StepWaits, checked_reply};

pub(crate) struct Jobs<'a> {
    pub context: &'a Context<'a>,
    pub tools: &'a ToolCalls<'a>,
}

impl Jobs<'_> {
    /// A job that an earlier run submitted is submitted again, as the next call, only on a person's word.
    pub async fn submit(&self, tool: &Arc<Tool>, callback: &Callback) -> Result<Reply, Stop> {
        let mut submissions = 0;
        loop {
            submissions += 1;
            let call_id = submissions.to_string();
            match self.tools.call(tool, &call_id, self.context.input()).await? {
                ToolReply::Done(_) => {}
                failed => return Ok(failed.into()),
            }
            let Some((job, intent)) = self.unanswered_job(&call_id).await? else {
                return Ok(StepWaits { context: self.context }.job_reply(callback).await?.into());
            };
            let finding = self.ask_about(&job, &intent, tool, &call_id).await?;
            if finding.decision() == Decided::Yes {
                return Ok(checked_reply(callback, finding.data).into());
            }
        }
    }

    /// The earlier run's job that the call stands for, unless the call went on to submit one of its own.
    async fn unanswered_job(&self, call_id: &str) -> Result<Option<(WaitId, Intent)>, Stop> {
        let Context { runtime, token, .. } = *self.context;
        if token.run.replay_of.is_none() {
            return Ok(None);
        }
        let mut last = None;
        for number in 0.. {
            let key = self.context.key(Part::Intent, Slot::of_try(call_id, number));
            let Some(intent) = runtime.journal.read::<Intent>(&token.run.id, &key).await? else { break };
            last = Some(intent);
        }
        Ok(last.and_then(|intent| Some((WaitId::parse(intent.unanswered_job.as_ref()?)?, intent))))
    }

    async fn ask_about(&self, job: &WaitId, intent: &Intent, tool: &Tool, call_id: &str) -> Result<Response, Stop> {
        let runtime = self.context.runtime;
        let waits = StepWaits { context: self.context };
        let doubt = Doubt {
            intent,
            reason: &format!("the run {} submitted this job, and its reply has not come", job.run),
            terms: self.tools.doubt_terms(&self.context.instance, tool),
            reply: ExpectedReply::OfJob,
        };
        // If it was sent again, it was also given this run's address.
        let own = WaitId::of_callback(&self.context.run().id, &self.context.instance);
        let reply = runtime.jobs.late_reply(job).await?.or(runtime.jobs.late_reply(&own).await?);
        let finding = waits.finding(waits.id(job_slot(call_id)), doubt, reply).await;
        if let Err(Stop::Waiting(question)) = &finding {
            runtime.jobs.await_late_reply(job, question).await?;
            runtime.jobs.await_late_reply(&own, question).await?;
        }
        finding
    }
}
