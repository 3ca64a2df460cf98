//! Passing the gates before a step or a tool.

use quorate_flow::{Attempt, GateAction, Judgement, Scope, guard_decision, judge_at_gate, next_for_gates, terms};
use quorate_plan::{ARGUMENTS, Checkpoint, Gate, Names, PREVIOUS, Tool, With};
use quorate_wire::{Data, Part, PolicyDecision, Ruling};
use serde_json::{Value, json};

use crate::models::ModelCalls;
use crate::step::{Context, Stop};
use crate::waits::StepWaits;

#[derive(Clone, Copy)]
pub(crate) struct Gates<'a> {
    pub context: &'a Context<'a>,
    pub guards: ModelCalls<'a>,
}

/// What is to pass some gates.
struct Passer<'a> {
    /// Before a gate's number, in the slots of its ruling and its approval.
    slot_prefix: &'a str,
    /// What the gates read as `arguments`, and as `previous`.
    arguments: &'a Value,
    previous: &'a Value,
    /// What an approver is shown.
    subject: &'a Data,
}

impl Gates<'_> {
    pub async fn pass_checkpoint(&self, Checkpoint { gates, shows }: &Checkpoint) -> Result<(), Stop> {
        let input = self.context.input();
        let mut subject = input.clone();
        if !shows.is_empty() {
            let scope = Scope(self.context.token);
            let names = shows.iter().map(String::as_str).chain([PREVIOUS]);
            subject = Data::new(names.map(|name| (name, scope.get(name).cloned())).collect());
        }
        // A step of that name keeps it.
        let arguments = self.context.token.scope.get(ARGUMENTS).unwrap_or(&input).value();
        self.pass(gates, Passer { slot_prefix: "", arguments, previous: input.value(), subject: &subject }).await
    }

    pub async fn pass_before_tool(&self, tool: &Tool, call_id: &str, arguments: &Data) -> Result<(), Stop> {
        let Some(first) = tool.gates.first() else { return Ok(()) };
        let arguments = arguments.value();
        let subject = Data::new(json!({"tool": tool.name, ARGUMENTS: arguments}));
        let previous = if first.is_shared { arguments } else { subject.value() };
        self.pass(&tool.gates, Passer { slot_prefix: &format!("{call_id}-"), arguments, previous, subject: &subject })
            .await
    }

    /// Returns only if every gate allows.
    async fn pass(&self, gates: &[Gate], passer: Passer<'_>) -> Result<(), Stop> {
        let scope = Scope(self.context.token);
        let with_arguments = With(ARGUMENTS, passer.arguments, &scope);
        let names = With(PREVIOUS, passer.previous, &with_arguments);
        let slot = |index: usize| format!("{}{}", passer.slot_prefix, index + 1);
        let mut rulings = Vec::new();
        let mut approvals = 0;
        loop {
            match next_for_gates(gates, &rulings, approvals) {
                GateAction::Rule(index) => {
                    let ruling = self.ruling(&gates[index], &slot(index), &names).await?;
                    self.context.progress().policy.push(ruling.clone());
                    rulings.push(ruling);
                }
                GateAction::Ask(index) => {
                    let waits = StepWaits { context: self.context };
                    let terms = terms(&gates[index].terms);
                    match waits.refusal(&slot(index), &rulings[index].reason, passer.subject.clone(), terms).await? {
                        Some(ending) => return Err(ending.into()),
                        None => approvals += 1,
                    }
                }
                GateAction::Block(ending) => return Err(ending.into()),
                GateAction::Pass => return Ok(()),
            }
        }
    }

    /// A guard is asked once. What it said is recorded, and stands when the step starts again.
    async fn ruling(&self, gate: &Gate, slot: &str, names: &dyn Names) -> Result<PolicyDecision, Stop> {
        let Context { runtime, token, .. } = *self.context;
        let key = self.context.key(Part::Ruling, slot);
        if let Some(ruling) = runtime.journal.read::<Ruling>(&token.run.id, &key).await? {
            self.context.learn_usage(ruling.attempt, ruling.usage, ruling.is_total());
            self.context.progress().stubbed |= ruling.stubbed;
            return Ok(ruling.decision);
        }
        let decision = match judge_at_gate(gate, names) {
            Judgement::Decided(decision) => decision,
            Judgement::AskGuard(guard) => {
                let reply = Box::pin(self.guards.ask(guard, names, None)).await?;
                let failed = |error| Attempt { retry_after_ms: reply.retry_after_ms, ..Attempt::failed(error) };
                let decision = reply.output.and_then(|answer| guard_decision(gate, guard, &answer));
                decision.map_err(|error| Stop::Ended(failed(error).into()))?
            }
        };
        let usage = self.context.progress().usage;
        let stubbed = self.context.progress().stubbed;
        let at_ms = runtime.now_ms();
        let proposal = Ruling { decision, usage, is_total: Some(true), attempt: token.attempt, stubbed, at_ms };
        let ruling = runtime.journal.commit(&token.run, &key, proposal).await?.record;
        self.context.progress().stubbed |= ruling.stubbed;
        Ok(ruling.decision)
    }
}
