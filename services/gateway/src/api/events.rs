//! Server-sent events. A stream that meets a fault just ends, and its reader goes on with `Last-Event-ID`.

use std::convert::Infallible;
use std::pin::pin;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use quorate_bus::Since;
use quorate_flow::conversation::TurnReader;
use quorate_plan::Step;
use quorate_runtime::{History, Runtime, Streamed};
use quorate_wire::{Body, Status, shows_labels};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::access::{Allowed, Reader, StarterOrReader, for_pages};
use super::conversations::is_shown;
use super::parameters::{LabelQuery, LastEventHeader, VisitorHeader};
use super::request::{Id, Labelled, history, place, text_of, time};
use super::{ApiError, Result, Routes};
use crate::keys::Scope;
use crate::views::{happening, timeline_length};

const LAST_EVENT_ID: &str = "last-event-id";

/// The id of a stream's last event. An `EventSource` comes again whenever a stream ends, until it is answered 204.
const END: &str = "end";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(outcomes)).routes(routes!(of_run)).routes(for_pages(routes!(text)))
}

pub struct Out(mpsc::Sender<Event>);

impl Out {
    pub async fn send(&self, event: Event) {
        // Whoever produces is dropped once the reader has gone.
        let _ = self.0.send(event).await;
    }
}

fn stream<const ANY_OF: u8, F: Future<Output = quorate_runtime::Result<()>> + Send + 'static>(
    caller: Allowed<ANY_OF>,
    produce: impl FnOnce(Runtime, Out) -> F,
) -> Response {
    stream_or_else(caller, None, produce)
}

/// `if_cut_short` is sent last, unless the producer comes to its end.
pub fn stream_or_else<const ANY_OF: u8, F: Future<Output = quorate_runtime::Result<()>> + Send + 'static>(
    caller: Allowed<ANY_OF>,
    if_cut_short: Option<Event>,
    produce: impl FnOnce(Runtime, Out) -> F,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(16);
    // So that the headers are sent at once, and a client knows that it is listening.
    let _ = sender.try_send(Event::default().comment("listening"));
    let producing = produce(caller.runtime.clone(), Out(sender.clone()));
    tokio::spawn(async move {
        let is_whole = tokio::select! {
            produced = producing => produced.is_ok(),
            () = sender.closed() => false,
            () = caller.until_barred() => false,
            () = caller.api.options.stop.cancelled() => false,
        };
        if let Some(event) = if_cut_short.filter(|_| !is_whole) {
            Out(sender).send(event).await;
        }
    });
    let events =
        futures::stream::poll_fn(move |task| receiver.poll_recv(task).map(|event| event.map(Ok::<_, Infallible>)));
    // Without the header, nginx holds events back until its buffer is full.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Filter {
    workflow_id: Option<String>,
    #[param(value_type = Option<Status>)]
    status: Option<String>,
    #[param(pattern = "^(agent|workflow)$")]
    source: Option<String>,
    correlation_id: Option<String>,
    /// A time, a date, or how long ago. By default, now.
    since: Option<String>,
}

impl Filter {
    fn takes(&self, data: &Value) -> bool {
        let wanted = [
            (&self.workflow_id, &data["workflow_id"]),
            (&self.status, &data["status"]),
            (&self.source, &data["source"]["type"]),
            (&self.correlation_id, &data["correlation_id"]),
        ];
        data.is_object() && wanted.iter().all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| *found == wanted))
    }
}

/// Outcomes as server-sent events
///
/// Each `outcome` event is the `data` of an event on `os.outcome.*`. One may come twice, under one `outcome_id`.
#[utoipa::path(
    get, path = "/v1/events", operation_id = "followOutcomes", extensions(("x-scope" = json!("read"))),
    params(Filter, LabelQuery, LastEventHeader),
    responses((status = 200, content_type = "text/event-stream")),
)]
async fn outcomes(
    caller: Reader,
    Labelled(labels, mut filter): Labelled<Filter>,
    headers: HeaderMap,
) -> Result<Response> {
    let labels = caller.labels_to_find(labels)?;
    filter.workflow_id = caller.runtime.registry.id_meant_by(filter.workflow_id).await?;
    if filter.status.as_deref().is_some_and(|status| !Status::ALL.map(Status::name).contains(&status))
        || filter.source.as_deref().is_some_and(|source| !["agent", "workflow"].contains(&source))
    {
        return Err(ApiError::invalid("`status` is that of an outcome, and `source` is `agent` or `workflow`"));
    }
    let bus = &caller.runtime.bus;
    let subject = caller.runtime.bus.subjects.of("outcome.*");
    let (since, position) = match (text_of(&headers, LAST_EVENT_ID), time("since", filter.since.take())?) {
        (Some(position), _) => {
            // A broker that was restored or replaced has not got as far as the reader had.
            let last = bus.broker.last_sequence(&subject).await?;
            let known = place(position)?;
            (Since::Sequence(known.min(last) + 1), (known > last).then_some(last))
        }
        (None, Some(time)) => (Since::TimeMs(time), None),
        (None, None) => {
            let last = bus.broker.last(&subject).await?.map_or(0, |stored| stored.sequence);
            (Since::Sequence(last + 1), Some(last))
        }
    };
    let mut cursor = bus.broker.cursor(&subject, since).await?;
    Ok(stream(caller, |_, out| async move {
        // A reader who is cut off before the first outcome must still miss none.
        if let Some(position) = position {
            out.send(Event::default().event("start").id(position.to_string()).data("{}")).await;
        }
        loop {
            for stored in cursor.wait().await? {
                let event: Value = serde_json::from_slice(&stored.message.body).unwrap_or_default();
                if filter.takes(&event["data"]) && shows_labels(&event["data"], &labels) {
                    out.send(
                        Event::default()
                            .event("outcome")
                            .id(stored.sequence.to_string())
                            .data(event["data"].to_string()),
                    )
                    .await;
                }
            }
        }
    }))
}

fn has_had_the_end(headers: &HeaderMap, history: &History) -> bool {
    text_of(headers, LAST_EVENT_ID) == Some(END) && history.outcome().is_some()
}

/// A run's timeline as server-sent events, from its start
///
/// Each `timeline` event is a `Happening`, and its id is its place. The last event is `outcome`, with the envelope and
/// the id `end`.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/events", operation_id = "followRun", extensions(("x-scope" = json!("read"))),
    params(LastEventHeader),
    responses(
        (status = 200, content_type = "text/event-stream"),
        (status = 204, description = "`Last-Event-ID` is `end`, so the reader has had the outcome"),
    ),
)]
async fn of_run(caller: Reader, Id(id): Id, headers: HeaderMap) -> Result<Response> {
    let history = history(&caller.runtime, &id).await?;
    if has_had_the_end(&headers, &history) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let known = text_of(&headers, LAST_EVENT_ID).filter(|id| *id != END).map_or(Ok(0), str::parse::<u64>);
    let known = known.map_err(|_| ApiError::invalid("`Last-Event-ID` is the id of an earlier event"))?;
    let known_to_reader = known.min(timeline_length(&history) as u64);
    let run = history.admission.run.clone();
    Ok(stream(caller, |runtime, out| async move {
        let mut records = pin!(runtime.journal.follow(history));
        // An event's id is its place in the timeline, which is the same in the journal and in the ledger.
        let mut place: u64 = 0;
        while let Some((key, record)) = records.try_next().await? {
            if let Some(entry) = happening(&run, &key, &record) {
                place += 1;
                if place > known_to_reader {
                    out.send(Event::default().event("timeline").id(place.to_string()).data(json!(entry).to_string()))
                        .await;
                }
            }
            if let Body::Outcome(outcome) = record {
                out.send(Event::default().event("outcome").id(END).data(outcome.envelope().to_string())).await;
            }
        }
        Ok(())
    }))
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    /// Whether the caller is shown a step's text.
    pub fn sees_text(&self) -> fn(&Step) -> bool {
        if self.has(Scope::Read) { |_| true } else { |step| step.is_public }
    }
}

/// A reader that comes again is sent each step's text from its start, so only the last event has an id.
pub async fn text_of_run<const ANY_OF: u8>(
    caller: Allowed<ANY_OF>,
    history: History,
    headers: &HeaderMap,
) -> Result<Response> {
    if has_had_the_end(headers, &history) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let run = &history.admission.run;
    let mut turn = TurnReader::new(&*caller.runtime.registry.plan_of(run).await?, &history.admission);
    let sees_calls = caller.has(Scope::Read) && run.conversation.is_some();
    let is_token = caller.token().is_some();
    let first = Event::default().event("run").data(json!({"run_id": run.id.value}).to_string());
    let streamed = caller.runtime.texts.follow(history, caller.sees_text()).await?;
    Ok(stream(caller, |_, out| async move {
        out.send(first).await;
        let mut streamed = pin!(streamed);
        while let Some(next) = streamed.try_next().await? {
            let (event, data) = match next {
                Streamed::Text(text) => (Event::default().event::<&str>((&text.change).into()), json!(text)),
                Streamed::Record(key, body) => match turn.read(&key, &body).filter(|item| is_shown(item, sees_calls)) {
                    Some(item) => (Event::default().event::<&str>(item.into()), json!(item)),
                    None => continue,
                },
                Streamed::Outcome(outcome) => {
                    (Event::default().event("outcome").id(END), super::starting::envelope_for(is_token, &outcome))
                }
            };
            out.send(event.data(data.to_string())).await;
        }
        Ok(())
    }))
}

/// The text of a run's streaming steps as server-sent events, while it is written
///
/// The first event is `run`, with `run_id`. Each `reset`, `delta` and `end` event is a `TextEvent`, and each
/// `question`, `answer` and `tool_call` event is an `Item`. The last event is `outcome`, with the envelope and the id
/// `end`. A stream that ends without it has failed, and its reader connects again.
/// No other event has an id: each connection gets all items again, and each step's text from its start, after a
/// `reset`. Only the run's own steps stream, not those of its children.
/// Without the scope `read`, a key may follow only the runs that its owner started, and a token only those of its
/// visitor. Neither gets `tool_call`, which is only for the turns of a conversation, or the text of a step that is not
/// `public`.
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/stream", operation_id = "streamRun",
    extensions(("x-scope" = json!("trigger or read"))),
    params(LastEventHeader, VisitorHeader),
    responses(
        (status = 200, content_type = "text/event-stream"),
        (status = 204, description = "`Last-Event-ID` is `end`, so the reader has had the outcome"),
    ),
)]
async fn text(caller: StarterOrReader, Id(id): Id, headers: HeaderMap) -> Result<Response> {
    let history = history(&caller.runtime, &id).await?;
    caller.check_may_follow(&history.admission.run, &headers)?;
    text_of_run(caller, history, &headers).await
}
