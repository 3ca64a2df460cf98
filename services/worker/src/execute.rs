//! Executing a claimed step, by its kind.

use quorate_agents::{Reply, Stub, transform};
use quorate_flow::{Attempt, Scope, ready_event_id};
use quorate_plan::{Action, Callback, PREVIOUS, Step, ToolUse};
use quorate_runtime::{MAX_EVENT_BYTES, Result};
use quorate_wire::{Data, Decided, Ending, Error, Status, Terms, WaitKind};

use crate::job::Job;

impl Job<'_> {
    pub async fn execute(&self) -> Result<Attempt> {
        let (token, scope) = (self.token, Scope(self.token));
        let reply: Reply = match &self.step.action {
            Action::Agent(_) => self.ask(self.step, &scope).await,
            Action::Tool(used) => Box::pin(self.use_tool(used)).await?,
            Action::Checkpoint(checkpoint) => return Ok(Box::pin(self.pass_checkpoint(checkpoint)).await),
            Action::Review(terms) => return Ok(Box::pin(self.review(terms)).await),
            Action::Question { text, terms } => Box::pin(self.ask_person(text, terms)).await.into(),
            Action::Await(callback) => Box::pin(self.reply(callback)).await,
            Action::Scripted { output, failing_attempts } => {
                self.gathered().stubbed = true;
                let failure =
                    || Error::transient("STUB_FAILURE", format!("attempt {} fails, as scripted", token.attempt));
                Some(output.clone()).filter(|_| token.attempt > *failing_attempts).ok_or_else(failure).into()
            }
            Action::Compensate => return Box::pin(self.compensate()).await,
            Action::Call(_) => unreachable!("a call is not claimed"),
            Action::Transform(kind) => match self.stub_for(self.step) {
                Some(stub) => stub.answer(self.step, token.attempt, &scope).await.into(),
                None => transform(kind, &scope).into(),
            },
        };
        let too_large = |excess| Error::fatal("VALUE_TOO_LARGE", format!("the output {excess}"));
        let mut output = reply.output.and_then(|value| Data::within_limits(value).map_err(too_large));
        if let (Some(subject), Ok(data)) = (self.step.published_subject().filter(|_| !self.gathered().stubbed), &output)
        {
            if data.json().len() > MAX_EVENT_BYTES {
                output = Err(too_large("is larger than the 512 KiB that an event can carry"));
            } else {
                // The id is the same on every delivery, so a subscriber can tell a repeat.
                let id = token.run.id.event_id(format_args!("published:{}", self.instance));
                let cause = ready_event_id(token, &self.instance);
                Box::pin(self.worker.runtime.publish(&token.run, subject, &id, &cause, data)).await?;
            }
        }
        Ok(Attempt {
            retry_after_ms: reply.retry_after_ms,
            usage: reply.usage,
            model: reply.model,
            ..output.map_or_else(Attempt::failed, |output| Ending::success(output).into())
        })
    }

    pub fn input(&self) -> Data {
        self.token.scope.get(PREVIOUS).cloned().unwrap_or_else(|| Data::new(Default::default()))
    }

    pub fn stub_for(&self, step: &Step) -> Option<&Stub> {
        self.stub(quorate_agents::Stubs::keys_of(step))
    }

    /// The stub of the first key that has one. Finding one marks the attempt as stubbed.
    pub fn stub<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Option<&Stub> {
        self.find_stub(keys).inspect(|_| self.gathered().stubbed = true)
    }

    pub fn find_stub<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Option<&Stub> {
        let round = self.token.frames.iter().rfind(|frame| frame.is_numbered()).map_or(0, |frame| frame.index);
        self.worker.options.stubs.answering(self.step, keys, round).filter(|_| !self.token.run.released)
    }

    async fn use_tool(&self, ToolUse { tool, callback }: &ToolUse) -> Result<Reply> {
        let reply = self.call_tool(tool, "1", self.input()).await?;
        Ok(match callback.as_ref().filter(|_| reply.output.is_ok()) {
            Some(callback) => Box::pin(self.reply(callback)).await,
            None => reply,
        })
    }

    async fn reply(&self, callback: &Callback) -> Reply {
        let terms = Terms { timeout_ms: Some(callback.timeout_ms), ..Terms::default() };
        let response = self.response(WaitKind::Callback, "callback", "the job's reply", self.input(), terms).await;
        if response.decision() == Decided::Expired {
            return self.end_as(Status::Timeout, Error::fatal("CALLBACK_TIMEOUT", "no reply came in time")).await;
        }
        let output = response.data.map(|data| data.value().clone()).unwrap_or_default();
        // The gateway has checked a real reply, but not a stub's.
        let checked = callback.schema.as_ref().map_or(Ok(()), |schema| schema.check("reply", &output));
        checked.map(|()| output).map_err(|fault| Error::fatal("OUTPUT_INVALID", fault)).into()
    }
}
