//! Gates, reviews, and waiting for a response from outside.

use quorate_flow::{Attempt, Scope, terms};
use quorate_plan::{
    ARGUMENTS, ApprovalTerms, Checkpoint, ESCALATION, Gate, GateRule, Names, PREVIOUS, Step, Tool, With, canonical,
};
use quorate_wire::{
    Data, Decided, Ending, Error, Part, PolicyDecision, Response, Ruling, Slot, Status, Terms, Wait, WaitId, WaitKind,
};
use serde_json::{Value, json};

use crate::job::{End, Job};

impl Job<'_> {
    pub fn wait_id(&self, slot: &str) -> WaitId {
        WaitId { run: self.token.run.id.clone(), step: self.instance.clone(), slot: Slot::new(slot) }
    }

    /// Returns only if there is a response. Otherwise the step stops here, and starts again when one comes.
    pub async fn response(&self, kind: WaitKind, slot: &str, reason: &str, subject: Data, terms: Terms) -> Response {
        let (runtime, id) = (&self.worker.runtime, self.wait_id(slot));
        let (digest, at_ms) = (Data::digest(canonical(subject.value()).as_bytes()), runtime.now_ms());
        let names = [self.gated_name(), "*"].map(|name| format!("{}:{name}", kind.name()));
        let mut given = None;
        if let Some(stub) = self.stub(names.iter().map(String::as_str)) {
            let output = stub.give(1, &With(PREVIOUS, subject.value(), &Value::Null)).await.unwrap_or_default();
            let decision = if kind == WaitKind::Callback || output == "approve" { Decided::Yes } else { Decided::No };
            given = Some(Response {
                decision: decision.into(),
                by: "a stub".to_owned(),
                data: (kind == WaitKind::Callback).then(|| Data::new(output)),
                at_ms,
                ..Response::default()
            });
        }
        let wait = Wait {
            kind: kind.into(),
            token: self.token.clone(),
            reason: reason.to_owned(),
            subject,
            digest: digest.clone(),
            terms,
            at_ms,
        };
        match self.or_interrupt(runtime.open_wait(&id, wait, given)).await {
            None => self.interrupt(Ok(End::Waiting(id))).await,
            Some(response) if kind == WaitKind::Approval && response.digest != digest => {
                self.end_as(
                    Status::Failure,
                    Error::fatal("DIGEST_MISMATCH", "what was approved is not what the step was to do"),
                )
                .await
            }
            Some(response) => response,
        }
    }

    fn gated_name(&self) -> &str {
        match &self.step.action {
            quorate_plan::Action::Checkpoint(checkpoint) => {
                checkpoint.gates.first().map_or(&self.step.id, |gate| &gate.before)
            }
            _ => &self.step.id,
        }
    }

    /// How the step is to end, unless it is approved.
    pub async fn approval(&self, slot: &str, reason: &str, subject: Data, terms: Terms) -> Result<(), Ending> {
        let response = self.response(WaitKind::Approval, slot, reason, subject, terms).await;
        self.gathered().policy.push(response.as_policy_decision(&self.wait_id(slot)));
        let rejected = Error::fatal("APPROVAL_REJECTED", format!("{} rejected it: {}", response.by, response.reason));
        match response.decision() {
            Decided::Yes => Ok(()),
            Decided::No => Err(Ending::of(Status::Escalated, [rejected])),
            Decided::Expired => {
                Err(Ending::of(Status::Timeout, [Error::fatal("APPROVAL_TIMEOUT", "nobody decided in time")]))
            }
        }
    }

    pub async fn ask_person(&self, text: &str, declared: &ApprovalTerms) -> Result<Value, Error> {
        let response = self.response(WaitKind::Approval, "1", text, self.input(), terms(declared)).await;
        self.gathered().policy.push(response.as_policy_decision(&self.wait_id("1")));
        if response.decision() == Decided::Expired {
            return self.end_as(Status::Timeout, Error::fatal("APPROVAL_TIMEOUT", "nobody decided in time")).await;
        }
        let (approved, at) = (response.decision() == Decided::Yes, quorate_wire::timestamp(response.at_ms));
        Ok(
            json!({"approved": approved, "by": response.by, "reason": response.reason, "at": at, "data": response.data.as_ref().map(Data::value)}),
        )
    }

    pub async fn review(&self, declared: &ApprovalTerms) -> Attempt {
        let cause = Scope(self.token).get(ESCALATION).cloned().unwrap_or_default();
        let cause =
            Error::fatal(cause["code"].as_str().unwrap_or_default(), cause["message"].as_str().unwrap_or_default());
        match self.approval("1", &format!("{}: {}", cause.code, cause.message), self.input(), terms(declared)).await {
            Ok(()) => Ending::success(self.input()),
            Err(ending) => {
                Ending { output: Some(self.input()), errors: [vec![cause], ending.errors].concat(), ..ending }
            }
        }
        .into()
    }

    pub async fn pass_checkpoint(&self, Checkpoint { gates, shows }: &Checkpoint) -> Attempt {
        let scope = Scope(self.token);
        let subject = match shows.is_empty() {
            true => self.input(),
            false => Data::new(
                shows
                    .iter()
                    .map(String::as_str)
                    .chain([PREVIOUS])
                    .map(|name| (name, scope.get(name).cloned()))
                    .collect(),
            ),
        };
        self.pass_gates(gates, "", &scope, subject).await;
        Ending::success(self.input()).into()
    }

    pub async fn pass_tools_gates(&self, tool: &Tool, hop: &str, arguments: &Data) {
        if !tool.gates.is_empty() {
            let (subject, scope) =
                (Data::new(json!({"tool": tool.name, ARGUMENTS: arguments.value()})), Scope(self.token));
            let names = With(ARGUMENTS, arguments.value(), &scope);
            self.pass_gates(&tool.gates, &format!("{hop}-"), &With(PREVIOUS, subject.value(), &names), subject.clone())
                .await;
        }
    }

    /// Returns only if every gate allows. All rule before anyone is asked, so nobody approves what is then blocked.
    async fn pass_gates(&self, gates: &[Gate], place: &str, names: &dyn Names, subject: Data) {
        let mut escalated = Vec::new();
        for (gate, number) in gates.iter().zip(1..) {
            let slot = format!("{place}{number}");
            let ruled = self.ruling(gate, &slot, names).await;
            self.gathered().policy.push(ruled.clone());
            match &*ruled.decision {
                "allow" => {}
                "escalate" => escalated.push((slot, ruled.reason, &gate.terms)),
                _ => {
                    return self
                        .end_as(
                            Status::Blocked,
                            Error::fatal("BLOCKED", format!("the gate before `{}`: {}", gate.before, ruled.reason)),
                        )
                        .await;
                }
            }
        }
        for (slot, reason, declared) in escalated {
            if let Err(ending) = self.approval(&slot, &reason, subject.clone(), terms(declared)).await {
                return self.interrupt(Ok(End::Attempted(Box::new(ending.into())))).await;
            }
        }
    }

    /// A guard is asked once. What it said is recorded, and stands when the step starts again.
    async fn ruling(&self, gate: &Gate, slot: &str, names: &dyn Names) -> PolicyDecision {
        let (runtime, key) = (&self.worker.runtime, self.key(Part::Ruling, slot));
        let ruling = match self.or_interrupt(runtime.read::<Ruling>(&self.token.run.id, &key)).await {
            Some(ruling) => ruling,
            None => {
                let condition = |holds: &str| {
                    gate.when.as_ref().map_or("it always applies".to_owned(), |when| format!("`{when}` {holds}"))
                };
                let (mut usage, applies) = (Default::default(), "holds, or cannot be ruled out");
                let (by, decision, reason) = match &gate.rule {
                    _ if gate.when.as_ref().is_some_and(|when| when.is_ruled_out(names)) => {
                        ("a rule", "allow", condition("does not hold"))
                    }
                    GateRule::Escalate => ("a rule", "escalate", condition(applies)),
                    GateRule::Block => ("a rule", "block", condition(applies)),
                    GateRule::Guard(guard) => {
                        let (decision, reason) = self.ask_guard(guard, names, &mut usage).await;
                        (&*guard.id, decision, reason)
                    }
                };
                let decision = PolicyDecision {
                    gate: gate.before.clone(),
                    decision: decision.to_owned(),
                    by: by.to_owned(),
                    reason,
                    approval_id: None,
                };
                let ruling = Ruling {
                    decision,
                    usage,
                    attempt: self.token.attempt,
                    stubbed: self.gathered().stubbed,
                    at_ms: runtime.now_ms(),
                };
                self.or_interrupt(runtime.commit(&self.token.run, &key, ruling)).await.record
            }
        };
        self.count(ruling.usage, ruling.attempt);
        self.gathered().stubbed |= ruling.stubbed;
        ruling.decision
    }

    /// A guard that fails, or gives no decision, fails the attempt. It never allows.
    async fn ask_guard(
        &self,
        guard: &Step,
        names: &dyn Names,
        usage: &mut quorate_wire::Usage,
    ) -> (&'static str, String) {
        let reply = Box::pin(self.ask(guard, names)).await;
        let decided = reply.output.and_then(|output| {
            let is_said =
                |word: &&str| output["decision"].as_str().is_some_and(|said| said.trim().eq_ignore_ascii_case(word));
            let decision = ["allow", "escalate", "block"].into_iter().find(is_said);
            let reason = output["reason"].as_str().unwrap_or("the guard gave no reason").chars().take(250).collect();
            Ok((
                decision.ok_or_else(|| {
                    Error::transient("OUTPUT_INVALID", "the guard's `decision` is not allow, escalate or block")
                })?,
                reason,
            ))
        });
        *usage = reply.usage;
        match decided {
            Ok(decided) => decided,
            Err(error) => {
                let attempt =
                    Attempt { usage: reply.usage, retry_after_ms: reply.retry_after_ms, ..Attempt::failed(error) };
                self.interrupt(Ok(End::Attempted(attempt.into()))).await
            }
        }
    }
}
