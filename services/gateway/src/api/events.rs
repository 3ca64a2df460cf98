//! Server-sent events. A stream that meets a fault just ends, and its reader goes on with `Last-Event-ID`.

use std::convert::Infallible;
use std::pin::pin;

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use quorate_bus::Since;
use quorate_plan::Step;
use quorate_runtime::{Runtime, Streamed};
use quorate_wire::{Body, RunId, Status};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::access::{Allowed, Reader};
use super::request::{Id, after_place, history, text_of, time};
use super::{ApiError, Result};
use crate::keys::Scope;
use crate::views::happening;

const LAST_EVENT_ID: &str = "last-event-id";

struct Out(mpsc::Sender<Event>);

impl Out {
    async fn send(&self, event: Event) {
        // Whoever produces is dropped once the reader has gone.
        let _ = self.0.send(event).await;
    }
}

fn stream<const ANY_OF: u8, F: Future<Output = quorate_runtime::Result<()>> + Send + 'static>(
    caller: Allowed<ANY_OF>,
    produce: impl FnOnce(Runtime, Out) -> F,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(16);
    // So that the headers are sent at once, and a client knows that it is listening.
    let _ = sender.try_send(Event::default().comment("listening"));
    let producing = produce(caller.runtime.clone(), Out(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            _ = producing => {}
            () = sender.closed() => {}
            () = caller.until_barred() => {}
            () = caller.api.options.stop.cancelled() => {}
        }
    });
    let events =
        futures::stream::poll_fn(move |task| receiver.poll_recv(task).map(|event| event.map(Ok::<_, Infallible>)));
    // Without the header, nginx holds events back until its buffer is full.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    workflow_id: Option<String>,
    status: Option<String>,
    source: Option<String>,
    correlation_id: Option<String>,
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

pub async fn outcomes(caller: Reader, Query(mut filter): Query<Filter>, headers: HeaderMap) -> Result<Response> {
    if filter.status.as_deref().is_some_and(|status| !Status::ALL.map(Status::name).contains(&status))
        || filter.source.as_deref().is_some_and(|source| !["agent", "workflow"].contains(&source))
    {
        return Err(ApiError::invalid("`status` is that of an outcome, and `source` is `agent` or `workflow`"));
    }
    let bus = &caller.runtime.bus;
    let subject = caller.runtime.bus.subjects.of("outcome.*");
    let (since, position) = match (text_of(&headers, LAST_EVENT_ID), time("since", filter.since.take())?) {
        (Some(position), _) => (after_place(position)?, None),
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
                if filter.takes(&event["data"]) {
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

pub async fn of_run(caller: Reader, Id(id): Id, headers: HeaderMap) -> Result<Response> {
    let known = text_of(&headers, LAST_EVENT_ID).map_or(Ok(0), str::parse);
    let known_to_reader = known.map_err(|_| ApiError::invalid("`Last-Event-ID` is the id of an earlier event"))?;
    let history = history(&caller.runtime, &id).await?;
    let run = history.admission.run.clone();
    Ok(stream(caller, |runtime, out| async move {
        let mut records = pin!(runtime.journal.follow(history));
        // An event's id is its place in the timeline, which is the same in the journal and in the ledger.
        let mut place: u64 = 0;
        while let Some((key, record)) = records.try_next().await? {
            if let Some(entry) = happening(&run, &key, &record) {
                place += 1;
                if place > known_to_reader {
                    out.send(Event::default().event("timeline").id(place.to_string()).data(entry.to_string())).await;
                }
            }
            if let Body::Outcome(outcome) = record {
                out.send(Event::default().event("outcome").data(outcome.envelope().to_string())).await;
            }
        }
        Ok(())
    }))
}

/// A reader that comes again is sent each step's text from its start, so these events have no ids.
pub async fn text_of_run<const ANY_OF: u8>(caller: Allowed<ANY_OF>, id: &RunId) -> Result<Response> {
    let history = history(&caller.runtime, id).await?;
    let is_shown: fn(&Step) -> bool = if caller.has(Scope::Read) { |_| true } else { |step| step.is_public };
    let streamed = caller.runtime.texts.follow(history, is_shown).await?;
    let is_token = caller.token().is_some();
    let first = Event::default().event("run").data(json!({"run_id": id.value}).to_string());
    Ok(stream(caller, |_, out| async move {
        out.send(first).await;
        let mut streamed = pin!(streamed);
        while let Some(next) = streamed.try_next().await? {
            let (name, data) = match next {
                Streamed::Text(event) => ((&event.change).into(), json!(event)),
                Streamed::Outcome(outcome) => ("outcome", super::runs::envelope_for(is_token, &outcome)),
            };
            out.send(Event::default().event(name).data(data.to_string())).await;
        }
        Ok(())
    }))
}

pub async fn text(caller: Reader, Id(id): Id) -> Result<Response> {
    text_of_run(caller, &id).await
}
