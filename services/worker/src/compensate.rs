//! Undoing the writes of a run that has failed or was cancelled, latest first.

use quorate_flow::{Attempt, effects, undo_hop};
use quorate_plan::{ARGUMENTS, COMPENSATION, OutputContract, Tool, With};
use quorate_runtime::{Error::Retired, Result};
use quorate_wire::{Data, DeadLetter, Effect, Ending, Error, Instance, Key, Slot, Status, Stop};
use serde_json::Value;

use crate::effect::Call;
use crate::job::Job;

impl Job<'_> {
    pub async fn compensate(&self) -> Result<Attempt> {
        let (runtime, run) = (&self.worker.runtime, &self.token.run);
        // From here on, a branch that is still running either is seen below or makes no write.
        runtime
            .commit(run, &Key::Stop, Stop { reason: "its writes are being undone".to_owned(), at_ms: runtime.now_ms() })
            .await?;
        let made = effects(&runtime.history(&run.id).await?.ok_or(Retired)?.records);
        let mut errors = Vec::new();
        for (step, effect) in
            made.iter().rev().filter(|(step, effect)| step.id() != COMPENSATION && !effect.intent.stands)
        {
            let Some(tool) = self.plan.tools.get(&effect.intent.tool) else { continue };
            let Some((undo, undoing)) =
                tool.compensation.as_ref().and_then(|it| Some((it, self.plan.tools.get(&it.tool)?)))
            else {
                continue;
            };
            let Some(result) = self.result_of(tool, step, effect).await? else { continue };
            let of_call = With(ARGUMENTS, effect.intent.arguments.value(), &Value::Null);
            let arguments = Data::new(undo.with.value(&With(OutputContract::RESULT, &result, &of_call)));
            let reply = match undoing.input_schema.as_ref().map(|schema| schema.check(ARGUMENTS, arguments.value())) {
                Some(Err(fault)) => Err(Error::fatal("ARGUMENTS_INVALID", fault)).into(),
                _ => {
                    self.dispatch(&Call {
                        tool: undoing,
                        step: &self.instance,
                        hop: &undo_hop(step, effect),
                        arguments,
                    })
                    .await?
                }
            };
            let Err(cause) = reply.output else { continue };
            let error = Error::fatal(
                DeadLetter::NOT_UNDONE,
                format!("`{}` of {step} is not undone: {}", tool.name, cause.message),
            );
            // The order is kept for as long as there is hope. After that, the rest is better undone than left.
            if cause.recoverable && errors.is_empty() && self.token.attempt < self.step.retry.max_attempts {
                return Ok(Attempt {
                    retry_after_ms: reply.retry_after_ms,
                    ..Attempt::failed(Error { recoverable: true, ..error })
                });
            }
            errors.push(error);
        }
        Ok(Ending::of(if errors.is_empty() { Status::Success } else { Status::Failure }, errors).into())
    }

    /// Settles a write that is in doubt. `None` means that it was not made.
    async fn result_of(&self, tool: &std::sync::Arc<Tool>, step: &Instance, effect: &Effect) -> Result<Option<Value>> {
        let (slot, intent) = (Slot::of_try(&effect.hop, effect.last_try), &effect.intent);
        let receipt = match (&effect.receipt, tool.is_keyed) {
            (Some(done), _) => done.clone(),
            (None, false) => self.reconcile(step, &slot, intent, None).await?,
            (None, true) => {
                self.late_receipt(step, &slot, intent).await?;
                let records = self.worker.runtime.history(&self.token.run.id).await?.ok_or(Retired)?.records;
                if !effects(&records).iter().any(|(_, it)| it.intent.key == intent.key) {
                    return Ok(None);
                }
                // With its key, sending it again is how to learn its result.
                match self
                    .dispatch(&Call { tool, step, hop: &effect.hop, arguments: intent.arguments.clone() })
                    .await?
                    .output
                {
                    Ok(result) => return Ok(Some(result)),
                    Err(cause) => self.ask_whether_done(step, &slot, intent, Some(cause)).await,
                }
            }
        };
        Ok(receipt.output.map(|output| output.value().clone()))
    }
}
