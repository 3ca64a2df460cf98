//! A run's records as ArcFlow's trace events. They hold metadata only, so an error's message is its code.

use std::collections::{HashMap, HashSet};

use quorate_plan::{Action, Agent, Plan, Step, Tool, canonical, digest};
use quorate_runtime::History;
use quorate_wire::{
    Body, Code, Data, Instance, Intent, Key, ModelReply, ModelRequest, Outcome, Receipt, Response, Slot, Turn, Usage,
    Verdict, WaitKind, timestamp,
};
use serde_json::{Value, json};

use super::{Steps, code_in_run, describe_run};

const MOST_EVENTS: usize = 10_000;

/// With the names of its engine, and those of its documentation.
fn tokens(usage: Usage) -> Value {
    let Usage { input_tokens: input, output_tokens: output, .. } = usage;
    let total = input + output;
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": total, "input": input, "output": output, "total": total})
}

fn size_of(data: Option<&Data>) -> usize {
    data.map_or(0, |data| data.value().as_str().map_or(data.json().len(), str::len))
}

fn schema_hash(tool: Option<&Tool>) -> String {
    digest(tool.and_then(|tool| tool.input_schema.as_ref()).map(|schema| canonical(schema.json())).unwrap_or_default())
}

fn name_of_agent(step: &Step) -> Option<&str> {
    step.imported.as_ref().map(|imported| &*imported.agent_name).or(step.agent().map(|agent| &*agent.role))
}

fn memory_type(agent: &Agent) -> Option<&'static str> {
    let memory = agent.memory.as_ref()?;
    Some(match (&memory.namespace, &memory.shared) {
        _ if memory.window == 0 => "Vector",
        (Some(_), _) => "Persistent",
        (None, Some(_)) => "Shared",
        (None, None) => "Session",
    })
}

struct Tracer<'a> {
    plan: &'a Plan,
    history: &'a History,
    ids: Steps<'a>,
    events: Vec<Value>,
    /// As the trace lists them.
    steps: Vec<Value>,
    /// Each step's index in those, and when it began.
    begun: HashMap<&'a Instance, (usize, u64)>,
    requests: HashMap<(&'a Instance, &'a Slot), &'a ModelRequest>,
    intents: HashMap<(&'a Instance, &'a Slot), &'a Intent>,
    waits_since_ms: HashMap<&'a Instance, u64>,
    invoked: HashSet<(&'a Instance, u32)>,
    job_replies: HashMap<&'a str, u32>,
    written_memories: HashSet<&'a str>,
    /// The run that this one recovers, and how many steps had been committed by then.
    recovery: Option<(String, usize)>,
    committed: usize,
    failed_index: Option<usize>,
    usage: Usage,
}

impl<'a> Tracer<'a> {
    fn add(&mut self, kind: &str, at_ms: u64, mut event: Value) {
        let run_id = &self.history.admission.run.id.value;
        event["kind"] = kind.into();
        event["run_id"] = run_id.as_str().into();
        event["trace_id"] = run_id.as_str().into();
        event["timestamp"] = timestamp(at_ms).into();
        event["sequence"] = self.events.len().into();
        self.events.push(event);
    }

    fn add_of(&mut self, step: &'a Instance, kind: &str, at_ms: u64, mut event: Value) {
        event["step_id"] = self.ids.imported_id(step.id()).into();
        self.add(kind, at_ms, event);
    }

    fn agent(&self, step: &Instance) -> Option<&'a Agent> {
        self.ids.get(step.id())?.agent()
    }

    fn agent_name(&self, step: &Instance) -> Option<&'a str> {
        name_of_agent(self.ids.get(step.id())?)
    }

    fn list_in(&mut self, step: &Instance, list: &str, item: Value) {
        let items = self.begun.get(step).and_then(|(index, _)| self.steps[*index][list].as_array_mut());
        items.into_iter().for_each(|items| items.push(item.clone()));
    }

    fn recover(&mut self, original: String, at_ms: u64) {
        if self.recovery.is_none() {
            let inherited = super::verdicts(self.history).filter(|verdict| verdict.inherited_from.is_some()).count();
            let done = self.committed.max(inherited);
            let event = json!({"original_run_id": original, "resume_from_step": done});
            self.add("WorkflowRecoveryStarted", at_ms, event);
            self.recovery = Some((original, done));
        }
    }

    /// A step's first record may be any, since a worker that keeps a step writes no claim for it.
    fn begin(&mut self, step: &'a Instance, at_ms: u64) {
        if self.begun.contains_key(step) || !self.ids.is_step(step.id()) {
            return;
        }
        let index = self.steps.len();
        self.begun.insert(step, (index, at_ms));
        let role = self.ids.get(step.id()).and_then(|step| step.imported.as_ref()).map(|imported| &imported.agent_role);
        let event = json!({"step_index": index, "agent_name": self.agent_name(step), "agent_role": role});
        self.add_of(step, "StepStarted", at_ms, event);
        self.steps.push(json!({
            "step_index": index, "step_id": self.ids.imported_id(step.id()), "agent_name": self.agent_name(step),
            "agent_role": role, "status": "InProgress", "started_at": timestamp(at_ms), "completed_at": null,
            "duration_ms": null, "tokens": tokens(Usage::default()), "tool_calls": [], "memory_operations": [], "error": null,
        }));
    }

    /// The records show whether a read found anything only for a memory that ends with its run.
    fn use_memory(&mut self, step: &'a Instance, operation: &str, at_ms: u64) {
        let Some(agent) = self.agent(step) else { return };
        let Some((memory, memory_type)) = agent.memory.as_ref().zip(memory_type(agent)) else { return };
        let owner = memory.shared.as_deref().unwrap_or(&agent.role);
        let mut event =
            json!({"agent_name": agent.role, "memory_type": memory_type, "key": "exchanges", "duration_ms": 0});
        if operation == "Read" {
            event["hit"] = memory.namespace.is_none().then(|| self.written_memories.contains(owner)).into();
        } else {
            self.written_memories.insert(owner);
        }
        self.add_of(step, &format!("Memory{operation}"), at_ms, event.clone());
        event["operation"] = operation.into();
        self.list_in(step, "memory_operations", event);
    }

    fn model_request(&mut self, step: &'a Instance, slot: &'a Slot, request: &'a ModelRequest) {
        self.requests.insert((step, slot), request);
        let bytes = request.kept_start + size_of(Some(&request.changed)) as u64 + request.kept_end;
        if self.invoked.insert((step, request.attempt)) {
            let event = json!({"agent_name": self.agent_name(step), "input_size_bytes": bytes});
            self.add_of(step, "AgentInvoked", request.at_ms, event);
            self.use_memory(step, "Read", request.at_ms);
        }
        let (provider, model) = request.model.split_once('/').unwrap_or_default();
        let cap = self.agent(step).and_then(|agent| agent.max_output_tokens);
        let event = json!({"provider_id": provider, "model_id": model, "max_tokens": cap, "prompt_size_bytes": bytes});
        self.add_of(step, "ProviderRequestSent", request.at_ms, event);
    }

    fn model_reply(&mut self, step: &'a Instance, slot: &'a Slot, reply: &ModelReply) {
        let Some(request) = self.requests.get(&(step, slot)).copied() else { return };
        let (provider, model) = request.model.split_once('/').unwrap_or_default();
        let at_ms = reply.at_ms;
        match &reply.error {
            Some(error) if error.is(Code::ModelRateLimited) => self.add_of(
                step,
                "ProviderRateLimited",
                at_ms,
                json!({"provider_id": provider, "retry_after_seconds": null}),
            ),
            Some(error) => {
                let event =
                    json!({"provider_id": provider, "error_code": code_in_run(error), "error_message": error.code});
                self.add_of(step, "ProviderError", at_ms, event)
            }
            None => {
                let text_bytes = size_of(Some(&reply.text));
                // Pieces of a stream are not stored, so the whole text stands for them.
                if text_bytes > 0 && self.agent(step).is_some_and(|agent| agent.streams) {
                    self.add_of(step, "StreamChunkReceived", at_ms, json!({"chunk_bytes": text_bytes}));
                    let Usage { input_tokens, output_tokens, .. } = reply.usage;
                    let deltas = json!({"completion_token_delta": output_tokens, "prompt_token_delta": input_tokens});
                    self.add_of(step, "TokenEmitted", at_ms, deltas);
                }
                let latency_ms = at_ms.saturating_sub(request.at_ms);
                let event = json!({"provider_id": provider, "model_id": model, "tokens": tokens(reply.usage), "latency_ms": latency_ms});
                self.add_of(step, "ProviderResponseReceived", at_ms, event);
            }
        }
    }

    fn tool(&self, name: &str) -> Option<&'a Tool> {
        self.plan.tools.get(name).map(|tool| &**tool)
    }

    /// A call whose arguments do not fit has no record but the turn that asked for it.
    fn turn(&mut self, step: &'a Instance, turn: &Turn) {
        let at_ms = self.requests.iter().filter(|((of, _), _)| *of == step).map(|(_, it)| it.at_ms).max().unwrap_or(0);
        for call in turn.reply.value()["calls"].as_array().into_iter().flatten() {
            let schema = call["name"].as_str().and_then(|name| self.tool(name)?.input_schema.as_ref());
            if schema.is_some_and(|schema| schema.check("arguments", &call["arguments"]).is_err()) {
                let event =
                    json!({"tool_name": call["name"], "violation_description": "the arguments do not fit its schema"});
                self.add_of(step, "ToolInputValidationFailed", at_ms, event);
                self.list_in(step, "tool_calls", json!({"tool_name": call["name"], "status": "ValidationFailed"}));
            }
        }
    }

    fn is_search(&self, step: &Instance, intent: &Intent) -> bool {
        let search = self.agent(step).and_then(|agent| agent.knowledge.as_ref());
        search.is_some_and(|search| search.tool.name == intent.tool) && self.tool(&intent.tool).is_none()
    }

    fn intent(&mut self, step: &'a Instance, slot: &'a Slot, intent: &'a Intent) {
        self.intents.insert((step, slot), intent);
        if !self.is_search(step, intent) {
            let event = json!({"tool_name": intent.tool, "input_schema_hash": schema_hash(self.tool(&intent.tool))});
            self.add_of(step, "ToolCallStarted", intent.at_ms, event);
        }
    }

    fn receipt(&mut self, step: &'a Instance, slot: &'a Slot, receipt: &Receipt) {
        let Some(intent) = self.intents.get(&(step, slot)).copied() else { return };
        let at_ms = receipt.at_ms;
        if self.is_search(step, intent) {
            let Some(passages) = receipt.output.as_ref().and_then(|output| output.value().as_array()) else {
                let event =
                    json!({"memory_type": "Vector", "backend": "knowledge", "reason": "there is no such collection"});
                return self.add_of(step, "MemoryDegraded", at_ms, event);
            };
            let bytes: usize = passages.iter().filter_map(|passage| passage["text"].as_str()).map(str::len).sum();
            let event =
                json!({"agent_name": self.agent_name(step), "chunk_count": passages.len(), "total_bytes": bytes});
            return self.add_of(step, "MemoryRetrieved", at_ms, event);
        }
        let mut event = json!({"tool_name": intent.tool, "duration_ms": at_ms.saturating_sub(intent.at_ms)});
        let (kind, status) = match &receipt.error {
            None => {
                event["output_size_bytes"] = size_of(receipt.output.as_ref()).into();
                ("ToolCallCompleted", "Success")
            }
            Some(error) => {
                event["failure_reason"] = error.code.as_str().into();
                event["error_code"] = "ToolExecutionFailed".into();
                ("ToolCallFailed", if error.is(Code::ToolTimeout) { "TimedOut" } else { "Failed" })
            }
        };
        self.add_of(step, kind, at_ms, event.clone());
        event["status"] = status.into();
        event["input_schema_hash"] = schema_hash(self.tool(&intent.tool)).into();
        self.list_in(step, "tool_calls", event);
    }

    fn job_reply(&mut self, step: &'a Instance, response: &Response) {
        let at_ms = response.at_ms;
        let reply = response.data.as_ref().map_or(&Value::Null, Data::value);
        let replies = self.job_replies.entry(step.id()).or_default();
        *replies += 1;
        if reply["status"] == "success" || reply["status"] == "completed" {
            let duration_ms = self.waits_since_ms.get(step).map(|since_ms| at_ms.saturating_sub(*since_ms));
            let event = json!({"binding_id": step.id(), "duration_ms": duration_ms});
            return self.add_of(step, "ExternalBindingCompleted", at_ms, event);
        }
        let attempt_number = *replies;
        let status = reply["status"].as_str().unwrap_or("failed");
        let event = json!({"binding_id": step.id(), "error_code": reply["error_code"], "status": status});
        self.add_of(step, "ExternalBindingFailed", at_ms, event);
        // The run's next record shows what was done about it.
        let mut later =
            self.history.records.iter().skip_while(|(_, body)| !matches!(body, Body::Response(it) if it == response));
        let action = later.find_map(|(key, body)| match (key, body) {
            (Key::Start { step: next, .. } | Key::Verdict { step: next, .. }, _) if next != step => {
                let own = self
                    .ids
                    .get(next.id())
                    .filter(|_| self.ids.imported_id(next.id()) == self.ids.imported_id(step.id()))?;
                Some(match own.action {
                    Action::Review(_) => "RequestHitl",
                    _ if status == "needs_input" => "InjectToolResult",
                    _ => "RetryExternal",
                })
            }
            (_, Body::Outcome(_)) => Some("FailRun"),
            _ => None,
        });
        let Some(action) = action else { return };
        let event = json!({"binding_id": step.id(), "action": action, "attempt_number": attempt_number});
        self.add("ExternalRecoveryTriggered", at_ms, event);
    }

    fn success(&mut self, step: &'a Instance, verdict: &Verdict, mut event: Value) {
        let at_ms = verdict.at_ms;
        let bytes = size_of(verdict.ending.output.as_ref());
        if let Some(name) = self.agent_name(step) {
            self.add_of(step, "AgentResponseReceived", at_ms, json!({"agent_name": name, "output_size_bytes": bytes}));
            self.add_of(step, "TokensConsumed", at_ms, json!({"agent_name": name, "tokens": tokens(verdict.usage)}));
        }
        if let Some(memory_type) = self.agent(step).and_then(memory_type).filter(|_| verdict.exchanges_left_out() > 0) {
            let evicted =
                json!({"memory_type": memory_type, "key": "exchanges", "eviction_reason": "outside the window"});
            self.add_of(step, "MemoryEvicted", at_ms, evicted);
        }
        if verdict.model.is_some() {
            self.use_memory(step, "Write", at_ms);
        }
        event["tokens"] = tokens(verdict.usage);
        event["output_size_bytes"] = bytes.into();
        self.add_of(step, "StepCompleted", at_ms, event);
        self.committed += 1;
        self.add_of(step, "StateCommitted", at_ms, json!({"committed_step_count": self.committed}));
    }

    fn failure(&mut self, step: &'a Instance, own: &Step, verdict: &Verdict, mut event: Value) {
        let at_ms = verdict.at_ms;
        let error = verdict.ending.errors.first();
        let code = error.map(code_in_run);
        if let Some(configured_ms) = own.timeout_ms.filter(|_| error.is_some_and(|error| error.is(Code::Timeout))) {
            let timeout =
                json!({"timeout_type": "step", "configured_ms": configured_ms, "elapsed_ms": event["duration_ms"]});
            self.add_of(step, "TimeoutEnforced", at_ms, timeout);
        }
        if verdict.attempt > 1 && verdict.attempt == own.retry.max_attempts {
            self.add_of(
                step,
                "RetryExhausted",
                at_ms,
                json!({"total_attempts": verdict.attempt, "last_error_code": code}),
            );
        }
        event["error_code"] = code.into();
        event["error_message"] = error.map(|error| &*error.code).into();
        self.add_of(step, "StepFailed", at_ms, event);
        if let Some(fallback) = own.rescue.and_then(|node| self.plan.step(node)) {
            let name = name_of_agent(fallback);
            let event = json!({"primary_agent_name": self.agent_name(step), "fallback_agent_name": name});
            self.add_of(step, "StepFallbackActivated", at_ms, event);
        }
    }

    fn verdict(&mut self, step: &'a Instance, verdict: &Verdict) {
        self.usage += verdict.usage;
        let Some((&(index, began_at_ms), own)) = self.begun.get(step).zip(self.ids.get(step.id())) else { return };
        let error = verdict.ending.errors.first();
        if let Some(retry_at_ms) = verdict.retry_at_ms {
            let event = json!({
                "attempt_number": verdict.attempt, "max_attempts": own.retry.max_attempts,
                "backoff_ms": retry_at_ms.saturating_sub(verdict.at_ms), "trigger_error_code": error.map(code_in_run),
            });
            return self.add_of(step, "RetryAttempted", verdict.at_ms, event);
        }
        let duration_ms = verdict.at_ms.saturating_sub(began_at_ms);
        let has_result = verdict.ending.status().has_result();
        let listed = &mut self.steps[index];
        listed["status"] = if has_result { "Completed" } else { "Failed" }.into();
        listed["completed_at"] = timestamp(verdict.at_ms).into();
        listed["duration_ms"] = duration_ms.into();
        listed["tokens"] = tokens(verdict.usage);
        listed["attempt"] = verdict.attempt.into();
        listed["output_size_bytes"] = verdict.ending.output.as_ref().map(|output| size_of(Some(output))).into();
        listed["error_code"] = error.map(code_in_run).into();
        let event = json!({"step_index": index, "duration_ms": duration_ms});
        if has_result {
            return self.success(step, verdict, event);
        }
        listed["error"] = error.map(|error| json!({"error_code": code_in_run(error), "message": error.code})).into();
        self.failed_index = Some(index);
        self.failure(step, own, verdict, event);
    }

    fn outcome(&mut self, outcome: &Outcome) {
        let at_ms = outcome.at_ms;
        let duration_ms = at_ms.saturating_sub(outcome.run.started_at_ms);
        if let Some((original, committed)) = self.recovery.take() {
            let event =
                json!({"original_run_id": original, "steps_re_executed": self.committed.saturating_sub(committed)});
            self.add("WorkflowRecoveryCompleted", at_ms, event);
        }
        if outcome.ending.status().has_result() {
            return self.add(
                "WorkflowCompleted",
                at_ms,
                json!({"duration_ms": duration_ms, "total_tokens": tokens(self.usage)}),
            );
        }
        let error = outcome.ending.errors.first();
        let mut forks = self.plan.nodes.iter().filter_map(|node| match &node.kind {
            quorate_plan::Kind::Fork(fork) => fork.timeout_ms,
            _ => None,
        });
        if let Some(configured_ms) =
            forks.next().filter(|ms| *ms <= duration_ms && error.is_some_and(|it| it.is(Code::Timeout)))
        {
            let event = json!({"step_id": null, "timeout_type": "workflow", "configured_ms": configured_ms, "elapsed_ms": duration_ms});
            self.add("TimeoutEnforced", at_ms, event);
        }
        let event = json!({"duration_ms": duration_ms, "failed_step_index": self.failed_index, "error_code": error.map(code_in_run)});
        self.add("WorkflowFailed", at_ms, event);
    }

    fn record(&mut self, key: &'a Key, body: &'a Body) {
        let run = &self.history.admission.run;
        match (key, body) {
            (_, Body::Admission(_)) => {
                let step_count = self.ids.0.keys().map(|id| self.ids.imported_id(id)).collect::<HashSet<_>>().len();
                let event = json!({"workflow_name": run.workflow_id, "step_count": step_count});
                self.add("WorkflowStarted", run.started_at_ms, event);
                run.replay_of.iter().for_each(|original| self.recover(original.to_string(), run.started_at_ms));
            }
            (Key::Start { step, .. }, Body::Start(claim)) => {
                if claim.lost > 0 {
                    self.recover(run.id.to_string(), claim.at_ms);
                }
                self.begin(step, claim.at_ms);
            }
            (Key::Part(_, step, slot), Body::ModelRequest(request)) => {
                self.begin(step, request.at_ms);
                self.model_request(step, slot, request);
            }
            (Key::Part(_, step, slot), Body::ModelReply(reply)) => self.model_reply(step, slot, reply),
            (Key::Part(_, step, _), Body::Turn(turn)) => self.turn(step, turn),
            (Key::Part(_, step, slot), Body::Intent(intent)) => {
                self.begin(step, intent.at_ms);
                self.intent(step, slot, intent);
            }
            (Key::Part(_, step, slot), Body::Receipt(receipt)) => self.receipt(step, slot, receipt),
            (Key::Part(_, step, _), Body::Wait(wait)) if wait.kind() == WaitKind::Callback => {
                self.waits_since_ms.insert(step, wait.at_ms);
                let event = json!({"binding_id": step.id(), "mode": "async_callback"});
                self.add_of(step, "ExternalBindingStarted", wait.at_ms, event);
            }
            (Key::Part(_, step, _), Body::Wait(wait)) => self.begin(step, wait.at_ms),
            (Key::Part(_, step, _), Body::Response(response)) if response.kind() == WaitKind::Callback => {
                self.job_reply(step, response)
            }
            (Key::Verdict { step, .. }, Body::Verdict(verdict)) => {
                self.begin(step, verdict.reached_at_ms);
                self.verdict(step, verdict);
            }
            (_, Body::Outcome(outcome)) => self.outcome(outcome),
            _ => {}
        }
    }
}

pub(crate) fn trace(history: &History, plan: &Plan) -> Value {
    let mut tracer = Tracer {
        plan,
        history,
        ids: Steps::of(plan),
        events: Vec::new(),
        steps: Vec::new(),
        begun: HashMap::new(),
        requests: HashMap::new(),
        intents: HashMap::new(),
        waits_since_ms: HashMap::new(),
        invoked: HashSet::new(),
        job_replies: HashMap::new(),
        written_memories: HashSet::new(),
        recovery: None,
        committed: 0,
        failed_index: None,
        usage: Usage::default(),
    };
    history.records.iter().for_each(|(key, body)| tracer.record(key, body));
    let run = &history.admission.run;
    let outcome = history.outcome();
    let mut dropped = 0;
    if tracer.events.len() > MOST_EVENTS {
        dropped = tracer.events.split_off(MOST_EVENTS - 1).len();
        let warning = json!({"events_dropped": dropped, "capacity_limit": MOST_EVENTS});
        tracer.add("TraceStorageWarning", outcome.map_or(run.started_at_ms, |outcome| outcome.at_ms), warning);
    }
    let summary = describe_run(history, plan);
    json!({
        "run_id": run.id.value,
        "trace_id": summary.trace_id,
        "workflow_name": run.workflow_id,
        "status": summary.status,
        "started_at": summary.created_at,
        "completed_at": summary.completed_at,
        "duration_ms": outcome.map(|it| it.at_ms.saturating_sub(run.started_at_ms)),
        "total_tokens": tokens(tracer.usage),
        "steps": tracer.steps,
        "events": tracer.events,
        "is_complete": outcome.is_some(),
        "events_dropped": dropped,
    })
}
