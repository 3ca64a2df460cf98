//! AG-UI. One of its runs is a stretch of one of ours: from the start or from an answer, to the end or to the next thing that
//! the caller must answer.

mod transcript;

use std::collections::HashSet;
use std::pin::pin;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::response::sse::Event;
use futures::TryStreamExt;
use quorate_flow::conversation::{Item, TurnReader};
use quorate_flow::waits::{Responder, check_responder};
use quorate_plan::{CONVERSATION_ID, MESSAGE};
use quorate_runtime::{Deployed, History, Runtime, Streamed};
use quorate_wire::{Body as Record, Code, Decided, Key, Part, RunId, Wait, WaitId, WaitKind};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use self::transcript::{Transcript, interrupt, run_error};
use super::access::{Starter, for_pages};
use super::events::{Out, stream_or_else};
use super::parameters::VisitorHeader;
use super::request::{fields, history};
use super::starting::{NewRun, envelope_for};
use super::visitors::with_new_id;
use super::waits::Reply;
use super::workflows::Version;
use super::{ApiError, Result, Routes};
use crate::keys::Scope;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RunAgentInput {
    /// For a conversation, its id.
    thread_id: String,
    /// With `threadId`, it is the idempotency key.
    run_id: String,
    /// The last is the input's `message`, if it is the user's.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    messages: Vec<Value>,
    /// Its `input` holds the input's other fields.
    #[serde(default)]
    forwarded_props: Value,
    #[schema(inline, max_items = 1)]
    resume: Option<Vec<Resumption>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Resumption {
    interrupt_id: String,
    #[schema(inline)]
    status: Resolution,
    /// A question's answer or, for an approval, `{approved, reason, data}`.
    #[serde(default)]
    payload: Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Resolution {
    Resolved,
    Cancelled,
}

impl RunAgentInput {
    fn user_spoke_last(&self) -> bool {
        self.messages.last().is_some_and(|message| message["role"] == "user")
    }

    /// How many of the messages come up to the user's last. Any after it are what an earlier try of this request left.
    fn asked(&self) -> usize {
        self.messages
            .iter()
            .rposition(|message| message["role"] == "user")
            .map_or(self.messages.len(), |index| index + 1)
    }

    /// The history is the one that the engine keeps, so of the client's only the user's last message counts.
    fn input_for(&self, deployed: &Deployed) -> Result<Value> {
        let mut input: Map<String, Value> = self.forwarded_props["input"].as_object().cloned().unwrap_or_default();
        if let Some(message) = self.messages.iter().rfind(|message| message["role"] == "user") {
            input.insert(MESSAGE.to_owned(), text_of(&message["content"])?.into());
        }
        if deployed.plan.conversation().is_some() {
            input.insert(CONVERSATION_ID.to_owned(), self.thread_id.clone().into());
        }
        Ok(input.into())
    }
}

fn text_of(content: &Value) -> Result<String> {
    let texts: Option<Vec<&str>> = match content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        text => text.as_str().map(|text| vec![text]),
    };
    let refusal = || ApiError::invalid("a message is text; give files in `forwardedProps.input`");
    Ok(texts.ok_or_else(refusal)?.join("\n"))
}

impl Resumption {
    fn as_reply(&self, kind: WaitKind) -> Result<(Decided, Reply)> {
        if self.status == Resolution::Cancelled {
            return Ok((Decided::No, Reply::default()));
        }
        if kind == WaitKind::Question {
            return Ok((Decided::Yes, Reply { data: Some(self.payload.clone()), ..Reply::default() }));
        }
        let approved = self.payload["approved"].as_bool();
        let approved =
            approved.ok_or_else(|| ApiError::invalid("the payload of an approval has `approved`, true or false"))?;
        let reply = Reply {
            reason: self.payload["reason"].as_str().unwrap_or_default().to_owned(),
            data: self.payload.get("data").cloned(),
            ..Reply::default()
        };
        Ok((if approved { Decided::Yes } else { Decided::No }, reply))
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(for_pages(routes!(run)))
}

/// Start or resume a run over AG-UI
///
/// The body is the protocol's `RunAgentInput`, and the events are its own. They end with one `RUN_FINISHED` or
/// `RUN_ERROR`. A question to the caller, or an approval that the caller may decide, ends them as an interrupt.
#[utoipa::path(
    post, path = "/v1/workflows/{workflow_id}/ag-ui", operation_id = "runAgUi",
    extensions(("x-scope" = json!("trigger"))),
    params(Version, VisitorHeader),
    request_body = inline(RunAgentInput),
    responses((status = 200, content_type = "text/event-stream")),
)]
async fn run(
    caller: Starter,
    Path(workflow_id): Path<String>,
    Query(Version { version }): Query<Version>,
    mut headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let deployed = caller.find(&workflow_id, version.as_deref()).await?;
    let request: RunAgentInput = fields(caller.body(body).await?)?;
    let runtime = caller.runtime.clone();
    match request.resume.as_deref().unwrap_or_default() {
        [] => {}
        [resumption] => {
            let (id, kind) = resume(&caller, &workflow_id, resumption, &headers).await?;
            // A question is the client's last message, so one of the user's after it is new, and is to be taken too.
            let has_moved_on = resumption.status == Resolution::Cancelled
                && kind == WaitKind::Question
                && deployed.plan.conversation().is_some()
                && request.user_spoke_last();
            if !has_moved_on {
                let history = history(&runtime, &id.run).await?;
                return follow(caller, request, history, Some(id.key(Part::Wait)), &headers).await;
            }
        }
        _ => return Err(ApiError::invalid("a run ends with one interrupt, so `resume` has one entry")),
    }
    let key = quorate_plan::digest(json!([request.thread_id, request.run_id]).to_string());
    headers.insert("idempotency-key", key.parse().expect("a digest is ASCII"));
    let NewRun { id, input, origin, visitor } =
        caller.new_run(&deployed, request.input_for(&deployed)?, &headers, Default::default()).await?;
    let run = runtime.dispatcher.admit(&deployed, id.clone(), input, origin).await??;
    let history = history(&runtime, &run.id).await?;
    let answered = question_answered_by(&history, &id);
    Ok(with_new_id(follow(caller, request, history, answered, &headers).await?, &run, visitor))
}

fn question_answered_by(history: &History, message: &RunId) -> Option<Key> {
    history.records.iter().find_map(|record| match record {
        (Key::Part(_, step, slot), Record::Response(it)) if it.message.as_ref() == Some(message) => {
            Some(Part::Wait.key(step, slot))
        }
        _ => None,
    })
}

/// If the wait is over already, the caller is still to see how the run went on.
async fn resume(
    caller: &Starter,
    workflow_id: &str,
    resumption: &Resumption,
    headers: &HeaderMap,
) -> Result<(WaitId, WaitKind)> {
    let unknown = || ApiError::of(Code::UnknownId, "this workflow has no such interrupt");
    let id = WaitId::parse(&resumption.interrupt_id).ok_or_else(unknown)?;
    let wait = caller.runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
    let is_interrupt = |wait: &Wait| wait.kind() == WaitKind::Approval || wait.terms.is_for_caller();
    let wait =
        wait.filter(|wait| wait.token.run.workflow_id == workflow_id && is_interrupt(wait)).ok_or_else(unknown)?;
    caller.check_may_follow(&wait.token.run, headers)?;
    let (decision, reply) = resumption.as_reply(wait.kind())?;
    let is_over = |error: &ApiError| {
        matches!(error.cause().code(), Some(Code::AlreadyDecided | Code::Expired | Code::NoLongerWaiting))
    };
    match caller.respond(wait.kind(), &id, decision, reply, headers).await {
        Err(error) if !is_over(&error) => Err(error),
        _ => Ok((id, wait.kind())),
    }
}

/// Turns what a run does after some record into events.
struct Follower {
    transcript: Transcript,
    turn: TurnReader,
    run: RunId,
    /// The records, and the steps, that an earlier stretch has told of.
    told: HashSet<Key>,
    ended_steps: HashSet<String>,
    sees_calls: bool,
    is_token: bool,
    /// Set for a caller who may approve.
    approver: Option<Responder>,
}

async fn follow(
    caller: Starter,
    request: RunAgentInput,
    history: History,
    after: Option<Key>,
    headers: &HeaderMap,
) -> Result<Response> {
    let place = after.and_then(|after| history.records.iter().position(|(key, _)| *key == after));
    let told = &history.records[..place.map_or(0, |place| place + 1)];
    let ended_steps = told.iter().filter_map(|record| match record {
        (Key::Verdict { step, .. }, Record::Verdict(verdict)) if verdict.retry_at_ms.is_none() => {
            Some(step.to_string())
        }
        _ => None,
    });
    let run = &history.admission.run;
    let kept = if request.resume.iter().flatten().next().is_some() { request.messages.len() } else { request.asked() };
    let mut transcript = Transcript::new(request.thread_id, request.run_id, request.messages);
    transcript.keep_only_first(kept);
    let follower = Follower {
        transcript,
        turn: TurnReader::new(&*caller.runtime.registry.plan_of(run).await?, &history.admission),
        run: run.id.clone(),
        told: told.iter().map(|(key, _)| key.clone()).collect(),
        ended_steps: ended_steps.collect(),
        sees_calls: caller.has(Scope::Read),
        is_token: caller.token().is_some(),
        approver: caller.has(Scope::Approve).then_some(caller.responder(headers)?),
    };
    let streamed = caller.runtime.texts.follow(history, caller.sees_text()).await?;
    let cut_short = run_error("the gateway could not go on; send the same request again", Code::Unavailable.as_ref());
    Ok(stream_or_else(caller, Some(event(&cut_short)), |runtime, out| follower.send_all(runtime, streamed, out)))
}

fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}

impl Follower {
    async fn send_all(
        mut self,
        runtime: Runtime,
        streamed: impl futures::Stream<Item = quorate_runtime::Result<Streamed>>,
        out: Out,
    ) -> quorate_runtime::Result<()> {
        let mut streamed = pin!(streamed);
        loop {
            for data in self.transcript.take_events() {
                out.send(event(&data)).await;
            }
            if self.transcript.is_finished() {
                return Ok(());
            }
            match streamed.try_next().await?.ok_or(quorate_runtime::Error::Retired)? {
                Streamed::Text(text) if self.ended_steps.contains(&text.step) => {}
                Streamed::Text(text) => self.transcript.add_text(text),
                Streamed::Record(key, record) => self.read(&runtime, &key, &record).await?,
                Streamed::Outcome(outcome) => {
                    self.transcript.end(&envelope_for(self.is_token, &outcome), outcome.ending.status())
                }
            }
        }
    }

    async fn read(&mut self, runtime: &Runtime, key: &Key, record: &Record) -> quorate_runtime::Result<()> {
        let item = self.turn.read(key, record);
        if self.told.contains(key) {
            return Ok(());
        }
        if let Some(Item::ToolCall { id, tool, arguments, result }) = item.filter(|_| self.sees_calls) {
            self.transcript.add_call(&format!("{}:{id}", self.run), tool, arguments, result);
        }
        let (Key::Part(_, step, slot), Record::Wait(wait)) = (key, record) else { return Ok(()) };
        let id = WaitId { run: self.run.clone(), step: step.clone(), slot: slot.clone() };
        let may_approve = wait.kind() == WaitKind::Approval
            && self.approver.as_ref().is_some_and(|it| check_responder(wait, it).is_ok());
        if (wait.terms.is_for_caller() || may_approve) && runtime.waits.find_open(wait.kind(), &id).await?.is_ok() {
            self.transcript.interrupt(interrupt(&id, wait), wait.terms.is_for_caller().then_some(&*wait.reason));
        }
        Ok(())
    }
}
