//! Server-sent events. A stream that meets a fault just ends, and its reader goes on with `Last-Event-ID`.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use quorate_bus::Since;
use quorate_runtime::{History, Runtime};
use quorate_wire::{Body, Key, Status};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::access::Reader;
use super::request::{Id, after_place, history, text_of, time};
use super::{ApiError, Result};
use crate::views::happening;

const POLL_EVERY: Duration = Duration::from_secs(5);
const LAST_EVENT_ID: &str = "last-event-id";

struct Out(mpsc::Sender<Event>);

impl Out {
    async fn send(&self, event: Event) {
        // Whoever produces is dropped once the reader has gone.
        let _ = self.0.send(event).await;
    }
}

fn stream<F: Future<Output = quorate_runtime::Result<()>> + Send + 'static>(
    caller: Reader,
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
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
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

/// An event's id is its place in the timeline, which is the same in the journal and in the ledger.
struct Teller {
    out: Out,
    run: quorate_wire::Run,
    seen: HashSet<Key>,
    told: u64,
    known_to_reader: u64,
}

impl Teller {
    /// Returns whether that was the end.
    async fn tell(&mut self, key: &Key, record: &Body) -> bool {
        if let Some(entry) = self.seen.insert(key.clone()).then(|| happening(&self.run, key, record)).flatten() {
            self.told += 1;
            if self.told > self.known_to_reader {
                self.out
                    .send(Event::default().event("timeline").id(self.told.to_string()).data(entry.to_string()))
                    .await;
            }
        }
        let Body::Outcome(outcome) = record else { return false };
        self.out.send(Event::default().event("outcome").data(outcome.envelope().to_string())).await;
        true
    }

    async fn tell_all(&mut self, history: History) -> bool {
        for (key, record) in &history.records {
            if self.tell(key, record).await {
                return true;
            }
        }
        false
    }

    async fn follow(&mut self, runtime: &Runtime) -> quorate_runtime::Result<()> {
        let bus = &runtime.bus;
        let id = self.run.id.clone();
        let mut cursor = bus.broker.cursor(&bus.subjects.journal(&id, "*"), Since::Sequence(1)).await?;
        loop {
            let Ok(batch) = tokio::time::timeout(POLL_EVERY, cursor.wait()).await else {
                // The run may have left the journal before its last records were read.
                if runtime.archive.closure(&id).await?.is_some() {
                    self.tell_all(runtime.journal.history(&id).await?.ok_or(quorate_runtime::Error::Retired)?).await;
                    return Ok(());
                }
                continue;
            };
            for stored in batch? {
                let key = bus.subjects.in_journal(&stored.message.subject).and_then(|(_, key)| Key::parse(key));
                if let Some(key) = key.filter(|key| !self.seen.contains(key))
                    && self.tell(&key, &runtime.journal.open_record(&id, &stored.message).await?.1).await
                {
                    return Ok(());
                }
            }
        }
    }
}

pub async fn of_run(caller: Reader, Id(id): Id, headers: HeaderMap) -> Result<Response> {
    let known = text_of(&headers, LAST_EVENT_ID).map_or(Ok(0), str::parse);
    let known_to_reader = known.map_err(|_| ApiError::invalid("`Last-Event-ID` is the id of an earlier event"))?;
    let history = history(&caller.runtime, &id).await?;
    Ok(stream(caller, |runtime, out| async move {
        let mut teller =
            Teller { out, run: history.admission.run.clone(), seen: HashSet::new(), told: 0, known_to_reader };
        if teller.tell_all(history).await { Ok(()) } else { teller.follow(&runtime).await }
    }))
}
