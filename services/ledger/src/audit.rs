//! The rows that journal records add to the audit tables, and to those of usage.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use quorate_runtime::Runtime;
use quorate_wire::{Admission, Body, Data, Decided, Instance, Key, Message, Record, Run, RunId, Source};
use serde_json::Value;

use crate::sql::Cell;

const MOST_OPEN_RUNS: usize = 10_000;

/// By the statement that inserts them.
#[derive(Default)]
pub struct AuditRows(pub(crate) BTreeMap<&'static str, Vec<Vec<Cell>>>);

fn text(value: impl ToString) -> Cell {
    optional(Some(value))
}

fn optional(value: Option<impl ToString>) -> Cell {
    // PostgreSQL's text cannot hold this character.
    Cell::Text(
        value.map(|it| it.to_string()).map(|it| if it.contains('\0') { it.replace('\0', "\u{fffd}") } else { it }),
    )
}

fn json(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).expect("an envelope has only text keys")
}

fn time(ms: u64) -> Cell {
    optional_number(Some(ms))
}

fn optional_number(number: Option<u64>) -> Cell {
    Cell::Integer(number.map(crate::sql::signed))
}

/// Each signal is a field of the envelope, of a part of it, or of the result. One that is none of those is null. What
/// the run's patterns came to is always there.
fn signals(names: &[String], envelope: &Value) -> Value {
    let parts = ["", "/execution_context", "/timing", "/usage", "/result"];
    let find =
        |name: &String| parts.iter().find_map(|part| envelope.pointer(&format!("{part}/{}", name.replace('.', "/"))));
    let of_pattern = envelope["execution_context"].as_object().into_iter().flatten().filter(|(_, it)| !it.is_null());
    let named = names.iter().map(|name| (name, find(name).cloned()));
    named.chain(of_pattern.map(|(name, value)| (name, Some(value.clone())))).collect()
}

struct AuditedRun {
    run: Run,
    version: String,
}

impl AuditedRun {
    fn of(admission: &Admission) -> Arc<Self> {
        Arc::new(Self { run: admission.run.clone(), version: admission.version.clone() })
    }
}

/// The time tells apart two runs of one key. It comes first, so that new rows go to the end of the index.
fn row_id(run: &Run, name: &dyn std::fmt::Display) -> Cell {
    text(format_args!("{:012x}-{}", run.started_at_ms, run.id.event_id(format_args!("audit:{name}"))))
}

#[derive(Default)]
pub(crate) struct Audit {
    /// Those that were seen to begin and not yet to end. Any other is read from the journal, once for each write.
    open: HashMap<RunId, Arc<AuditedRun>>,
    looked_up: HashMap<RunId, Option<Arc<AuditedRun>>>,
    invoked: HashSet<(RunId, Instance)>,
    rows: AuditRows,
}

macro_rules! insert_into {
    ($table:literal) => {
        concat!("INSERT INTO ", $table, " VALUES {} ON CONFLICT DO NOTHING")
    };
}

impl Audit {
    pub async fn note(
        &mut self,
        runtime: &Runtime,
        id: &RunId,
        key: &Key,
        message: &Message,
    ) -> quorate_runtime::Result<()> {
        let body = Record::read(runtime.blobs.whole_body(message).await?)?.1;
        let claim = body.kept_claim();
        self.note_record(runtime, id, key, body).await?;
        if let Some((key, claim)) = claim {
            self.note_record(runtime, id, &key, claim).await?;
        }
        Ok(())
    }

    async fn note_record(
        &mut self,
        runtime: &Runtime,
        id: &RunId,
        key: &Key,
        body: Body,
    ) -> quorate_runtime::Result<()> {
        let is_audited = match &body {
            Body::Admission(admission) => {
                self.open.insert(id.clone(), AuditedRun::of(admission));
                false
            }
            Body::Announcement(_) => {
                self.open.remove(id);
                false
            }
            Body::Start(start) => start.agent.is_some(),
            Body::Verdict(verdict) => verdict.agent.is_some() && verdict.retry_at_ms.is_none(),
            Body::Response(response) => response.kind().is_for_a_person() && response.decision() != Decided::Withdrawn,
            Body::ModelRequest(_) => true,
            Body::ModelReply(reply) => reply.usage.calls_with_unknown_tokens() == 0,
            other => matches!(other, Body::Intent(_) | Body::Receipt(_) | Body::Ruling(_) | Body::Outcome(_)),
        };
        if !is_audited {
            return Ok(());
        }
        if !self.open.contains_key(id) && !self.looked_up.contains_key(id) {
            // Its input is of no use here, and may be large.
            let stored = runtime.bus.broker.last(&runtime.bus.subjects.journal(id, Key::Admission)).await?;
            let admission = match stored {
                Some(stored) => Some(Record::read(runtime.blobs.whole_body(&stored.message).await?)?.1.try_into()?),
                None => None,
            };
            self.looked_up.insert(id.clone(), admission.as_ref().map(AuditedRun::of));
        }
        let Some(audited) = self.open.get(id).cloned().or_else(|| self.looked_up[id].clone()) else { return Ok(()) };
        if matches!(body, Body::ModelRequest(_) | Body::ModelReply(_)) {
            self.add_usage(&audited, key, &body);
        } else {
            runtime.blobs.fill_blobs(id, &body).await?;
            self.add(audited.run.tenant().unwrap_or(runtime.bus.subjects.prefix()), &audited.run, key, &body);
        }
        Ok(())
    }

    fn add_usage(&mut self, AuditedRun { run, version }: &AuditedRun, key: &Key, body: &Body) {
        let Key::Part(_, step, slot) = key else { return };
        let mut row = vec![row_id(run, &format_args!("{step}:{slot}"))];
        let statement = match body {
            Body::ModelRequest(request) => {
                let step_id = step.id();
                let tenant = run.tenant().unwrap_or_default();
                row.extend([&*run.id.value, &run.workflow_id, run.root_workflow(), version, step_id].map(text));
                row.extend([&*request.model, tenant, &json(&run.labels)].map(text));
                row.extend([Some(request.at_ms), Some(request.most_tokens()), request.most_cost].map(optional_number));
                insert_into!("model_calls")
            }
            Body::ModelReply(quorate_wire::ModelReply { usage, .. }) => {
                row.extend(
                    [usage.input_tokens, usage.cached_input_tokens(), usage.output_tokens]
                        .map(Some)
                        .map(optional_number),
                );
                row.push(optional_number(usage.cost));
                insert_into!("model_replies")
            }
            _ => return,
        };
        self.rows.0.entry(statement).or_default().push(row);
    }

    fn add(&mut self, tenant: &str, run: &Run, key: &Key, body: &Body) {
        let id_of = |name: &dyn std::fmt::Display| row_id(run, name);
        let run_id = || text(&run.id);
        let correlation = || text(&run.correlation_id);
        let invocation = |step: &Instance, agent: &Source, at_ms, deadline_ms| {
            let key = text(format_args!("{}:{step}", run.id));
            let agent = [
                text(&agent.id),
                text(&agent.version),
                text(&run.plan_hash),
                time(at_ms),
                optional_number(deadline_ms),
            ];
            [id_of(step), key, run_id(), text(&run.workflow_id), text(step), correlation()]
                .into_iter()
                .chain(agent)
                .collect()
        };
        let mut add = |statement, cells: Vec<Cell>| {
            self.rows.0.entry(statement).or_default().push([text(tenant)].into_iter().chain(cells).collect())
        };
        let decision = |step: &Instance,
                        [decision, by, reason]: [&str; 3],
                        digest: Option<&String>,
                        at_ms,
                        values: [&Option<Data>; 2]| {
            let [given, replaced] = values.map(|data| optional(data.as_ref().map(Data::value)));
            vec![
                id_of(key),
                run_id(),
                text(step),
                correlation(),
                text(decision),
                text(by),
                text(reason),
                optional(digest),
                time(at_ms),
                given,
                replaced,
            ]
        };
        match (key, body) {
            (Key::Start { step, .. }, Body::Start(it)) => it.agent.iter().for_each(|agent| {
                self.invoked.insert((run.id.clone(), step.clone()));
                add(insert_into!("agent_invocations"), invocation(step, agent, it.at_ms, it.deadline_ms))
            }),
            (Key::Verdict { step, .. }, Body::Verdict(it)) => {
                // A step that was inherited, or ended in its queue, has no start of its own.
                it.agent.iter().filter(|_| !self.invoked.remove(&(run.id.clone(), step.clone()))).for_each(|agent| {
                    add(insert_into!("agent_invocations"), invocation(step, agent, it.reached_at_ms, None))
                });
                let row = vec![
                    id_of(step),
                    run_id(),
                    text(it.ending.status().name()),
                    Cell::Text(it.envelope(run, step).map(json)),
                    time(it.at_ms),
                ];
                add(insert_into!("agent_invocation_outcomes"), row);
            }
            (Key::Part(_, step, slot), Body::Intent(it)) => {
                let call = [
                    text(&it.tool),
                    text(it.arguments.value()),
                    text(&it.key),
                    optional(it.inherited_from.as_ref()),
                    time(it.at_ms),
                ];
                let row = [id_of(step), text(slot), run_id(), text(step), correlation()].into_iter().chain(call);
                add(insert_into!("agent_tool_call_records"), row.collect());
            }
            (Key::Part(_, step, slot), Body::Receipt(it)) => {
                let output = optional(it.output.as_ref().map(|data| data.value()));
                let error = optional(it.error.as_ref().map(|it| &it.message));
                let status = text(it.state().as_str_name().to_lowercase());
                let row = vec![
                    id_of(step),
                    text(slot),
                    run_id(),
                    status,
                    output,
                    error,
                    optional(it.resolved_by.as_ref()),
                    time(it.at_ms),
                ];
                add(insert_into!("agent_tool_call_results"), row);
            }
            (Key::Part(_, step, _), Body::Ruling(it)) => {
                let ruled = &it.decision;
                add(
                    insert_into!("policy_decisions"),
                    decision(step, [&ruled.decision, &ruled.by, &ruled.reason], None, it.at_ms, [&None, &None]),
                );
            }
            (Key::Part(_, step, _), Body::Response(it)) => {
                add(
                    insert_into!("policy_decisions"),
                    decision(
                        step,
                        [it.word(), &it.by, &it.reason],
                        Some(&it.digest),
                        it.at_ms,
                        [&it.data, &it.replaced],
                    ),
                );
            }
            (_, Body::Outcome(it)) => {
                let envelope = it.envelope();
                let outcome = [
                    text(it.ending.status().name()),
                    Cell::Text(Some(json(&envelope))),
                    text(signals(&it.signals, &envelope)),
                    time(it.at_ms),
                ];
                let row = [run_id(), time(run.started_at_ms), text(&run.workflow_id), correlation()]
                    .into_iter()
                    .chain(outcome);
                add(insert_into!("workflow_outcomes"), row.collect());
            }
            _ => {}
        }
    }

    /// The rows that were noted since the last time.
    pub fn take_rows(&mut self) -> AuditRows {
        self.looked_up.clear();
        self.invoked.clear();
        if self.open.len() > MOST_OPEN_RUNS {
            self.open.clear();
        }
        std::mem::take(&mut self.rows)
    }
}
