//! One try of a call: all that it must wait for, then its intent, the call itself, and its receipt.

use std::sync::Arc;
use std::time::Duration;

use quorate_agents::{CallContext, PreparedCall, Sent, StandIn, Stub};
use quorate_flow::calls::{Try, may_repeat};
use quorate_flow::verdict_key;
use quorate_plan::{Action, PREVIOUS, Tool, With};
use quorate_runtime::{Callee, OutsideCall, Runtime};
use quorate_wire::{Code, Data, Error, Instance, Intent, Key, Part, Receipt, ReceiptState, Run, WaitId};
use serde_json::{Value, json};

use super::calls::{ToolCall, ToolCalls};
use super::knowledge::Searches;
use super::locks::{Lock, Locks};
use crate::step::{Context, Stop};

/// Covers committing a receipt, and the differences between hosts' clocks.
pub(super) const GRACE_MS: u64 = 2000;

/// What takes the call.
enum Receiver {
    Tool(Result<PreparedCall, Error>),
    Stub(Box<Stub>),
    /// A search, which has waited for a ledger and is over.
    Found(Value),
    /// With the step that the call is of, and its id within that step.
    StandIn(Arc<dyn StandIn>, (Instance, String)),
}

/// A try that has nothing left to wait for. It owns all that it needs, since a write is seen through to its receipt even
/// if its step is ended meanwhile.
struct ReadyTry {
    runtime: Runtime,
    run: Run,
    step: Instance,
    attempt: u32,
    tool: Arc<Tool>,
    intent: Intent,
    intent_key: Key,
    receipt_key: Key,
    /// If the journal has any of these after the intent, the call is not made.
    barred_by: Vec<Key>,
    arguments: Value,
    lock: Option<Lock>,
}

pub(super) fn receipt_of(sent: Sent, at_ms: u64) -> Receipt {
    let failed =
        |state: ReceiptState, error| Receipt { state: state.into(), error: Some(error), at_ms, ..Receipt::default() };
    match sent {
        Sent::Done(output) => match Data::within_limits(output) {
            Ok(output) => {
                Receipt { state: ReceiptState::Done.into(), output: Some(output), at_ms, ..Receipt::default() }
            }
            Err(excess) => {
                failed(ReceiptState::Unknown, Error::fatal(Code::ValueTooLarge, format!("the tool's reply {excess}")))
            }
        },
        Sent::Refused { error, retry_after_ms } => Receipt { retry_after_ms, ..failed(ReceiptState::Refused, error) },
        Sent::Unknown(error) => failed(ReceiptState::Unknown, error),
        Sent::Busy { error, retry_after_ms } => {
            Receipt { retry_after_ms: Some(retry_after_ms), ..failed(ReceiptState::Unknown, error) }
        }
    }
}

impl ToolCalls<'_> {
    /// Returns the try as it is stored and, if its result is unknown and so has no receipt, why.
    pub(super) async fn send(
        &self,
        call: &ToolCall<'_>,
        tries: &[Try],
        sender: &str,
    ) -> Result<(Try, Option<Error>), Stop> {
        let context = self.context;
        let Context { runtime, plan, token, step, .. } = *context;
        let tool = call.tool;
        if let Some(queue) = call.queue.filter(|queue| !self.queues.is_empty() && !self.queues.contains(*queue)) {
            return Err(Stop::HandedOver(Some(queue.to_owned())));
        }
        if tool.is_write() {
            context.refuse_stubbed_write(&tool.name)?;
        }
        let is_undoing = matches!(step.action, Action::Compensate);
        if !is_undoing {
            self.budgets.spend_an_invocation().await?;
        }
        let intent = self.intent(call, tries, sender);
        // The tool's time runs from the lock on, so whatever else the call must queue for comes before that.
        let receiver = self.receiver(call).await?;
        let arguments = match receiver {
            Receiver::Stub(_) => call.arguments.value().clone(),
            _ => self.with_callback(call.arguments.value()).map_err(Stop::failed)?,
        };
        let lock = Locks { context, limits: self.limits }.take(tool, &call.arguments, &intent.key).await?;
        let at_ms = lock.as_ref().map_or_else(|| runtime.now_ms(), |lock| lock.taken_at_ms);
        // Stopping writes its record and then reads intents. This is the other half, so one of the two sees the other.
        let barred_by =
            if tool.is_write() && !is_undoing { vec![Key::Stop, verdict_key(plan, token)?] } else { vec![] };
        let ready = ReadyTry {
            runtime: runtime.clone(),
            run: token.run.clone(),
            step: context.instance.clone(),
            attempt: token.attempt,
            tool: tool.clone(),
            intent: Intent { at_ms, sent_until_ms: at_ms + tool.timeout_ms + GRACE_MS, ..intent },
            intent_key: call.key(Part::Intent, tries.len()),
            receipt_key: call.key(Part::Receipt, tries.len()),
            barred_by,
            arguments,
            lock,
        };
        if !tool.is_write() {
            return Ok(ready.make(receiver).await?);
        }
        Ok(self.writes.spawn(ready.make(receiver)).await.map_err(quorate_runtime::Error::malformed)??)
    }

    /// That of the next try, without its times.
    pub(super) fn intent(&self, call: &ToolCall<'_>, tries: &[Try], sender: &str) -> Intent {
        let mut intent = Intent {
            tool: call.tool.name.clone(),
            arguments: call.arguments.clone(),
            uncorrected: call.uncorrected.clone(),
            key: self.context.run().id.event_id(format_args!("effect:{}:{}", call.step, call.call_id)),
            is_write: call.tool.is_write(),
            sender: sender.to_owned(),
            ..Intent::default()
        };
        let Some(first) = tries.first() else { return intent };
        intent.key = first.intent.key.clone();
        // A write that a child has handed over stays the child's.
        intent.uncorrected = first.intent.uncorrected.clone();
        intent.plan_hash = first.intent.plan_hash.clone();
        intent.doubt_terms = first.intent.doubt_terms.clone();
        intent.keyed_runs = first.intent.keyed_runs.clone();
        // A job that is sent again under its key may still reply to where it was first told to.
        if first.receipt.as_ref().is_none_or(|receipt| receipt.state() != ReceiptState::Refused) {
            intent.unanswered_job = first.intent.unanswered_job.clone();
        }
        intent
    }

    async fn receiver(&self, call: &ToolCall<'_>) -> Result<Receiver, Stop> {
        let context = self.context;
        let own_id = context.step.agent().is_none().then_some(&*context.step.id);
        let recorded = context.stubs.recorded_reply(&call.tool.name, call.arguments.value());
        if let Some(stub) = recorded.or_else(|| context.stub([&*call.tool.name].into_iter().chain(own_id))) {
            return Ok(Receiver::Stub(stub.clone().into()));
        }
        match &context.stand_in {
            Some(stand_in) => Ok(Receiver::StandIn(stand_in.clone(), (call.step.clone(), call.call_id.to_owned()))),
            None if let Some(retrieval) = call.tool.retrieval() => {
                let query = call.arguments.value()["query"].as_str().unwrap_or_default();
                Ok(Receiver::Found(Box::pin(Searches { calls: self.gates.guards }.search(retrieval, query)).await?))
            }
            None => Ok(Receiver::Tool(context.wait(self.tools.prepare(call.tool)).await?)),
        }
    }

    /// A job is told where to send its reply. That is no part of its intent, since a replay has another address.
    fn with_callback(&self, arguments: &Value) -> Result<Value, Error> {
        let mut arguments = arguments.clone();
        if self.context.step.callback().is_none() {
            return Ok(arguments);
        }
        let Some(fields) = arguments.as_object_mut() else {
            return Err(Error::fatal(Code::ArgumentsInvalid, "a job's input must be an object"));
        };
        let Some(base) = self.callback_url else {
            return Err(Error::fatal(Code::ToolNotConfigured, "the worker has no `callback_url`"));
        };
        let id = WaitId::of_callback(&self.context.run().id, &self.context.instance).to_string();
        let url = format!("{}/v1/callbacks/{id}", base.trim_end_matches('/'));
        fields.insert("callback".to_owned(), json!({"id": id, "url": url}));
        Ok(arguments)
    }
}

impl ReadyTry {
    async fn make(self, receiver: Receiver) -> quorate_runtime::Result<(Try, Option<Error>)> {
        let runtime = &self.runtime;
        let committed = runtime.journal.commit(&self.run, &self.intent_key, self.intent.clone()).await?;
        let intent = committed.record;
        if !committed.won {
            let receipt = runtime.journal.read(&self.run.id, &self.receipt_key).await?;
            return Ok((Try { intent, receipt, is_over: false }, None));
        }
        let stubbed = matches!(receiver, Receiver::Stub(_));
        if self.tool.is_write() && !stubbed {
            runtime.journal.sync().await?;
        }
        let sent = self.call_unless_barred(receiver).await?;
        let receipt = Receipt { stubbed, ..receipt_of(sent, runtime.now_ms()) };
        runtime.journal.observe(|observer| {
            observer.called(OutsideCall {
                run: &self.run,
                step: &self.step,
                attempt: self.attempt,
                callee: Callee::Tool(&self.tool.name, &self.intent_key),
                started_at_ms: intent.at_ms,
                error_code: receipt.error.as_ref().map(|error| &*error.code),
            })
        });
        let is_known = receipt.state() != ReceiptState::Unknown;
        if !is_known && !may_repeat(&self.tool) {
            return Ok((Try { intent, receipt: None, is_over: true }, receipt.error));
        }
        let receipt = runtime.journal.commit(&self.run, &self.receipt_key, receipt).await?.record;
        // A write of unknown result may still be going on, so its lock runs out instead.
        if let Some(lock) = self.lock.filter(|_| is_known) {
            lock.release(receipt.state() == ReceiptState::Done).await?;
        }
        Ok((Try { intent, receipt: Some(receipt), is_over: true }, None))
    }

    async fn call_unless_barred(&self, receiver: Receiver) -> quorate_runtime::Result<Sent> {
        for key in &self.barred_by {
            if self.runtime.journal.holds(&self.run.id, key).await? {
                return Ok(Error::fatal(Code::Cancelled, "the step was ended before the call was made").into());
            }
        }
        let left_ms = (self.intent.sent_until_ms - GRACE_MS).saturating_sub(self.runtime.now_ms());
        if left_ms == 0 {
            return Ok(Error::transient(Code::ToolTimeout, "its time had passed before the call was made").into());
        }
        let calling = async {
            match receiver {
                Receiver::Tool(Ok(prepared)) => {
                    let context = CallContext {
                        key: Some(self.intent.key.clone()),
                        correlation_id: self.run.correlation_id.clone(),
                        traceparent: self.run.traceparent_within(&self.intent_key),
                    };
                    prepared.send(&self.arguments, context).await
                }
                Receiver::Tool(Err(error)) => error.into(),
                Receiver::Found(passages) => Sent::Done(passages),
                Receiver::Stub(stub) => {
                    let output = stub.give(self.attempt, &With(PREVIOUS, &self.arguments, &Value::Null)).await;
                    output.map_or_else(Sent::from, Sent::Done)
                }
                Receiver::StandIn(stand_in, call) => {
                    stand_in.send(call, &self.tool, &self.arguments, &self.intent.key).await
                }
            }
        };
        let late =
            |_| Sent::Unknown(Error::transient(Code::ToolTimeout, "the tool did not answer within its `timeout_ms`"));
        Ok(tokio::time::timeout(Duration::from_millis(left_ms), calling).await.unwrap_or_else(late))
    }
}
