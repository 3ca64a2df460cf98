//! The protocol around a call to a tool: an intent before each try, a receipt after it, and one key for them all.

use std::sync::Arc;
use std::time::Duration;

use quorate_agents::{Reply, Sent, Stub};
use quorate_flow::verdict_key;
use quorate_plan::{Action, PREVIOUS, Tool, With, canonical};
use quorate_runtime::Result;
use quorate_runtime::{Callee, OutsideCall};
use quorate_wire::{
    Data, Decided, Error, Instance, Intent, Key, Part, Receipt, ReceiptState, RunId, Slot, Status, Terms, WaitKind,
};
use serde_json::{Value, json};

use crate::job::Job;

/// Covers committing a receipt, and the differences between hosts' clocks.
pub(crate) const GRACE_MS: u64 = 2000;
const LOOK_FOR_RECEIPT_EVERY: Duration = Duration::from_millis(200);

/// One call, with all its tries. In a compensation it may be another step's.
pub(crate) struct Call<'a> {
    pub tool: &'a Arc<Tool>,
    pub step: &'a Instance,
    pub hop: &'a str,
    pub arguments: Data,
}

pub(crate) fn would_alter(earlier: &RunId) -> Error {
    Error::fatal(
        "EFFECT_COMPLETED",
        format!("the run {earlier} made this write with other data, and a replay does not alter a write"),
    )
}

fn receipt(sent: Sent, at_ms: u64) -> Receipt {
    let failed =
        |state: ReceiptState, error| Receipt { state: state.into(), error: Some(error), at_ms, ..Receipt::default() };
    match sent {
        Sent::Done(output) => match Data::within_limits(output) {
            Ok(output) => {
                Receipt { state: ReceiptState::Done.into(), output: Some(output), at_ms, ..Receipt::default() }
            }
            Err(excess) => {
                failed(ReceiptState::Unknown, Error::fatal("VALUE_TOO_LARGE", format!("the tool's reply {excess}")))
            }
        },
        Sent::Refused { error, retry_after_ms } => Receipt { retry_after_ms, ..failed(ReceiptState::Refused, error) },
        Sent::Unknown(error) => failed(ReceiptState::Unknown, error),
    }
}

impl Job<'_> {
    /// A call that a step or an agent asks for: checked, gated, and matched with what an earlier run wrote.
    pub async fn call_tool(&self, tool: &Arc<Tool>, hop: &str, arguments: Data) -> Result<Reply> {
        if let Some(Err(fault)) = tool.input_schema.as_ref().map(|schema| schema.check("arguments", arguments.value()))
        {
            return Ok(Err(Error::fatal("ARGUMENTS_INVALID", fault)).into());
        }
        let call = Call { tool, step: &self.instance, hop, arguments };
        if !self.adopt_earlier_write(&call).await? {
            self.pass_tools_gates(tool, hop, &call.arguments).await;
        }
        let reply = self.dispatch(&call).await?;
        let check = |output: Value| match tool.output_schema.as_ref().map(|schema| schema.check("output", &output)) {
            Some(Err(fault)) => Err(Error::fatal("OUTPUT_INVALID", fault)),
            _ => Ok(output),
        };
        Ok(Reply { output: reply.output.and_then(check), ..reply })
    }

    /// Returns whether the write has been made, so that there is nothing left to approve.
    async fn adopt_earlier_write(&self, call: &Call<'_>) -> Result<bool> {
        let Some(inheritance) = &self.inheritance else { return Ok(false) };
        let is_real = |receipt: &Receipt| !(receipt.stubbed && self.token.run.released);
        let earlier =
            inheritance.effects.iter().filter(|it| it.intent.tool == call.tool.name && it.receipt.iter().all(is_real));
        let (runtime, run) = (&self.worker.runtime, &self.token.run.id);
        let mut unmatched = false;
        for effect in earlier {
            if canonical(effect.intent.arguments.value()) == canonical(call.arguments.value()) {
                runtime.adopt_effect(run, call.step, call.hop, &inheritance.from, effect).await?;
                return Ok(effect.receipt.is_some());
            }
            // An agent may go on to new writes once it has asked again for those that it made.
            let is_this =
                |(step, _, intent): (&Instance, &Slot, &Intent)| step == call.step && intent.key == effect.intent.key;
            unmatched |= !runtime.history(run).await?.is_some_and(|history| history.intents().any(is_this));
        }
        if unmatched { self.end_as(Status::Failure, would_alter(&inheritance.from)).await } else { Ok(false) }
    }

    /// Goes through the call's tries, and makes a new one only where the last one allows it.
    pub async fn dispatch(&self, call: &Call<'_>) -> Result<Reply> {
        let (runtime, run, tool) = (&self.worker.runtime, &self.token.run, call.tool);
        if tool.is_undeclared_write(&self.plan.side_effects) || tool.is_out_of(self.plan.security_scope.as_deref()) {
            let message = format!("`{}` is outside the contract's `side_effects` or `security_scope`", tool.name);
            return self.end_as(Status::Blocked, Error::fatal("UNDECLARED_SIDE_EFFECT", message)).await;
        }
        let sender = format!("{}:{}", self.instance, self.token.attempt);
        let (mut key, may_repeat) =
            (run.id.event_id(format_args!("effect:{}:{}", call.step, call.hop)), tool.is_keyed || !tool.is_write());
        for number in 0.. {
            let slot = Slot::of_try(call.hop, number);
            let (intent, mut cause) = match runtime.read::<Intent>(&run.id, &Part::Intent.key(call.step, &slot)).await?
            {
                Some(intent) => (intent, None),
                None => self.make_try(call, &slot, &key, &sender, may_repeat).await?,
            };
            key.clone_from(&intent.key);
            let receipt_key = Part::Receipt.key(call.step, &slot);
            let receipt = match runtime.read::<Receipt>(&run.id, &receipt_key).await? {
                Some(receipt) => receipt,
                None if may_repeat => {
                    let lost = Sent::Unknown(Error::transient("WORKER_LOST", "its worker was lost during the call"));
                    runtime.commit(run, &receipt_key, receipt(lost, runtime.now_ms())).await?.record
                }
                None => self.reconcile(call.step, &slot, &intent, cause.take()).await?,
            };
            self.gathered().stubbed |= receipt.stubbed;
            // A try that a crash or a person closed is no failure of the attempt.
            let is_own = intent.sender == sender && receipt.resolved_by.is_none();
            match (receipt.state(), receipt.error) {
                (ReceiptState::Done, _) => {
                    return Ok(Ok(receipt.output.map(|it| it.value().clone()).unwrap_or_default()).into());
                }
                (_, Some(error))
                    if (is_own && error.code != "WORKER_LOST")
                        || (call.step == &self.instance && !error.recoverable && self.step.agent().is_some()) =>
                {
                    return Ok(Reply { retry_after_ms: receipt.retry_after_ms, ..Err(error).into() });
                }
                _ => {}
            }
        }
        unreachable!("every try of this attempt returns")
    }

    /// Returns the stored intent and, if the result is unknown and so has no receipt, why.
    async fn make_try(
        &self,
        call: &Call<'_>,
        slot: &Slot,
        key: &str,
        sender: &str,
        may_repeat: bool,
    ) -> Result<(Intent, Option<Error>)> {
        let (runtime, run, tool) = (self.worker.runtime.clone(), self.token.run.clone(), call.tool.clone());
        let is_undoing = matches!(self.step.action, Action::Compensate);
        if !is_undoing {
            self.spend_an_invocation().await;
        }
        let lock = self.lock(call, key).await?;
        let at_ms = lock.as_ref().map_or_else(|| runtime.now_ms(), |lock| lock.taken_at_ms);
        let proposal = Intent {
            tool: tool.name.clone(),
            arguments: call.arguments.clone(),
            key: key.to_owned(),
            is_write: tool.is_write(),
            sender: sender.to_owned(),
            sent_until_ms: at_ms + tool.timeout_ms + GRACE_MS,
            at_ms,
            ..Intent::default()
        };
        let (intent_key, receipt_key) = (Part::Intent.key(call.step, slot), Part::Receipt.key(call.step, slot));
        let (verdict, tools) = (verdict_key(self.plan, self.token)?, self.worker.options.tools.clone());
        let stub: Option<Stub> =
            self.stub([&*tool.name].into_iter().chain(self.step.agent().is_none().then_some(&*self.step.id))).cloned();
        let (arguments, attempt) =
            (self.with_callback(call.arguments.value(), stub.is_some()).await, self.token.attempt);
        let stand_in = self.stand_in.clone().map(|it| (it, (call.step.clone(), call.hop.to_owned())));
        let step = self.instance.clone();
        let trying = async move {
            let committed = runtime.commit(&run, &intent_key, proposal).await?;
            let intent = committed.record;
            if !committed.won {
                return Ok((intent, None));
            }
            // Stopping writes its record and then reads intents. This is the other half, so one of the two sees the other.
            let is_stopped = intent.is_write
                && !is_undoing
                && (runtime.holds(&run.id, &Key::Stop).await? || runtime.holds(&run.id, &verdict).await?);
            let time_left = Duration::from_millis((intent.sent_until_ms - GRACE_MS).saturating_sub(runtime.now_ms()));
            let key = intent.key.clone();
            let sending = async {
                match (&stub, stand_in) {
                    (Some(stub), _) => stub
                        .give(attempt, &With(PREVIOUS, &arguments, &Value::Null))
                        .await
                        .map_or_else(Sent::from, Sent::Done),
                    (None, Some((stand_in, call))) => stand_in.send(call, &tool, &arguments, &key).await,
                    (None, None) => tools.send(&tool, &arguments, &key).await,
                }
            };
            let sent = match (is_stopped, time_left.is_zero()) {
                (true, _) => Error::fatal("CANCELLED", "the step was ended before the call was made").into(),
                (_, true) => Error::transient("TOOL_TIMEOUT", "its time had passed before the call was made").into(),
                _ => tokio::time::timeout(time_left, sending).await.unwrap_or_else(|_| {
                    Sent::Unknown(Error::transient("TOOL_TIMEOUT", "the tool did not answer within its `timeout_ms`"))
                }),
            };
            let receipt = Receipt { stubbed: stub.is_some(), ..receipt(sent, runtime.now_ms()) };
            runtime.observe(|observer| {
                let (callee, error_code) = (Callee::Tool(&tool.name), receipt.error.as_ref().map(|error| &*error.code));
                observer.called(OutsideCall {
                    run: &run,
                    step: &step,
                    attempt,
                    callee,
                    started_at_ms: at_ms,
                    error_code,
                })
            });
            let is_known = receipt.state() != ReceiptState::Unknown;
            if !is_known && !may_repeat {
                return Ok((intent, receipt.error));
            }
            runtime.commit(&run, &receipt_key, receipt).await?;
            // A write of unknown result may still be going on, so its lock runs out instead.
            if let Some(lock) = lock.filter(|_| is_known) {
                lock.release().await?;
            }
            Ok((intent, None))
        };
        match call.tool.is_write() {
            // A write is seen through to its receipt, even if its step is ended meanwhile.
            true => self.worker.writes.spawn(trying).await.map_err(quorate_runtime::Error::malformed)?,
            false => trying.await,
        }
    }

    /// A job is told where to send its reply. That is no part of its intent, since a replay has another address.
    async fn with_callback(&self, arguments: &Value, is_stubbed: bool) -> Value {
        let mut arguments = arguments.clone();
        if matches!(&self.step.action, Action::Tool(used) if used.callback.is_some()) && !is_stubbed {
            let refuse = |code, message| self.end_as(Status::Failure, Error::fatal(code, message));
            let Some(fields) = arguments.as_object_mut() else {
                return refuse("ARGUMENTS_INVALID", "a job's input must be an object").await;
            };
            let Some(base) = &self.worker.options.callback_url else {
                return refuse("TOOL_NOT_CONFIGURED", "the worker has no `callback_url`").await;
            };
            let id = self.wait_id("callback").to_string();
            fields.insert(
                "callback".to_owned(),
                json!({"id": id, "url": format!("{}/v1/callbacks/{id}", base.trim_end_matches('/'))}),
            );
        }
        arguments
    }

    /// Waits for as long as the try may still be under way on another worker.
    pub async fn late_receipt(&self, step: &Instance, slot: &Slot, intent: &Intent) -> Result<Option<Receipt>> {
        let (runtime, run) = (&self.worker.runtime, &self.token.run.id);
        let asked = Part::Wait.key(step, &Slot::new(format_args!("{step}-{slot}")));
        self.wait(async {
            loop {
                let is_over = runtime.now_ms() >= intent.sent_until_ms || runtime.holds(run, &asked).await?;
                match runtime.read(run, &Part::Receipt.key(step, slot)).await? {
                    None if !is_over => tokio::time::sleep(LOOK_FOR_RECEIPT_EVERY).await,
                    receipt => return Ok(receipt),
                }
            }
        })
        .await
    }

    /// A try of unknown result that cannot be sent again is for a person to look into. Their word is its receipt.
    pub async fn reconcile(
        &self,
        step: &Instance,
        slot: &Slot,
        intent: &Intent,
        cause: Option<Error>,
    ) -> Result<Receipt> {
        if cause.is_none()
            && let Some(receipt) = self.late_receipt(step, slot, intent).await?
        {
            return Ok(receipt);
        }
        let receipt = self.ask_whether_done(step, slot, intent, cause).await;
        Ok(self.worker.runtime.commit(&self.token.run, &Part::Receipt.key(step, slot), receipt).await?.record)
    }

    pub async fn ask_whether_done(
        &self,
        step: &Instance,
        slot: &Slot,
        intent: &Intent,
        cause: Option<Error>,
    ) -> Receipt {
        let subject = Data::new(json!({"tool": intent.tool, "arguments": intent.arguments.value(), "key": intent.key}));
        let reason =
            cause.map_or("the call was made, and its result was not recorded".to_owned(), |error| error.message);
        let response = self
            .response(WaitKind::Reconciliation, &format!("{step}-{slot}"), &reason, subject, Terms::default())
            .await;
        let sent = match response.decision() {
            Decided::Yes => Sent::Done(response.data.map(|data| data.value().clone()).unwrap_or_default()),
            Decided::No => {
                Error::transient("EFFECT_NOT_DONE", format!("{} found that it was not done", response.by)).into()
            }
            Decided::Expired => {
                return self
                    .end_as(
                        Status::Escalated,
                        Error::fatal("EFFECT_UNKNOWN", format!("{reason}; nobody could be asked")),
                    )
                    .await;
            }
        };
        Receipt { resolved_by: Some(response.by), ..receipt(sent, response.at_ms) }
    }
}
