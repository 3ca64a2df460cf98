//! Keeping room in the broker's store, whose limit a client cannot ask for.
//!
//! A ledger fills a stream with padding, in two parts. Whoever finds the store full removes the first, so that open runs can end.
//! If the ledger finds it full again, it removes the second, so that it can close the runs that are to leave. Each part has a mark
//! while it is whole, and every process reads the [`Room`] off those marks.

use std::sync::Mutex;
use std::time::Duration;

use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;
use quorate_wire::Message;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::layout::description_of;
use super::{Nats, unavailable};
use crate::streams::{RESERVE, TRIGGERS};
use crate::{Error, Result, Room, Store};

const READ_EVERY: Duration = Duration::from_secs(1);
/// A try fills the store for a moment.
const REFILL_EVERY: Duration = Duration::from_secs(5);
const PIECE_BYTES: u64 = 128 << 10;
static PIECE: [u8; PIECE_BYTES as usize] = [0; _];
/// In the description of the triggers' stream, before the limit on a message's size that it had.
const CLOSED_FOR_ROOM: &str = "; closed for lack of room, from ";

struct Part {
    name: &'static str,
    /// It is this fraction of what is stored, within the bounds.
    one_in: u64,
    least_pieces: u64,
    most_pieces: u64,
}

const FOR_RUNS: Part = Part { name: "runs", one_in: 8, least_pieces: 16, most_pieces: 512 };
/// A closure has less than a sixteenth of the bytes of the smallest run.
const FOR_LEDGER: Part = Part { name: "ledger", one_in: 16, least_pieces: 1, most_pieces: 256 };

impl Part {
    fn pieces_for(&self, stored_bytes: u64) -> u64 {
        (stored_bytes / self.one_in).div_ceil(PIECE_BYTES).clamp(self.least_pieces, self.most_pieces)
    }
}

#[derive(Default)]
pub(super) struct Reserve {
    room: Mutex<Room>,
    /// Whoever changes the stream holds the lock. It has the time of this process's last change to the room.
    changing: tokio::sync::Mutex<Option<Instant>>,
}

impl Reserve {
    pub fn room(&self) -> Room {
        *self.room.lock().expect("nothing panics while it holds the lock")
    }

    fn set_room(&self, room: Room) {
        let before = std::mem::replace(&mut *self.room.lock().expect("nothing panics while it holds the lock"), room);
        match room.trouble() {
            _ if before == room => {}
            Some(trouble) => tracing::warn!("{trouble}"),
            None => tracing::info!("the broker's store has room again"),
        }
    }
}

/// The stream, as it was read.
pub(super) struct Held {
    room: Room,
    /// Nothing has ever been put into it.
    is_new: bool,
    bytes: u64,
    counts: Value,
}

pub(super) fn lacks_room(refusal: &jetstream::Error) -> bool {
    [ErrorCode::INSUFFICIENT_RESOURCES, ErrorCode::ACCOUNT_RESOURCES_EXCEEDED].contains(&refusal.error_code())
}

fn no_room() -> Error {
    Error::Unavailable("the broker's store is full".to_owned())
}

impl Nats {
    fn subject_in(&self, part: &Part, kind: &str) -> String {
        self.subjects.of(format_args!("reserve.{}.{kind}", part.name))
    }

    pub(super) async fn read_reserve(&self) -> Result<Held> {
        let call = format!("STREAM.INFO.{}", self.stream_name(RESERVE));
        let mut info: Value = self.api(&call, &json!({"subjects_filter": ">"})).await??;
        let state = &mut info["state"];
        let is_new = state["last_seq"] == 0;
        let is_whole = |part| is_new || !state["subjects"][self.subject_in(part, "whole")].is_null();
        let room = match (is_whole(&FOR_RUNS), is_whole(&FOR_LEDGER)) {
            (true, _) => Room::Plenty,
            (false, true) => Room::Short,
            (false, false) => Room::Full,
        };
        self.reserve.set_room(room);
        Ok(Held { room, is_new, bytes: state["bytes"].as_u64().unwrap_or(0), counts: state["subjects"].take() })
    }

    pub(super) async fn watch_room(self) {
        loop {
            sleep(READ_EVERY).await;
            // A broker that came back empty lacks every stream. Other faults are for the callers who meet them to tell of.
            if let Err(Error::Refused(_)) = self.read_reserve().await {
                let _ = self.create_streams(None).await;
            }
        }
    }

    /// A setting may be what shortens a retention, and its change is recorded as an action.
    fn leads_to_room(&self, message: &Message) -> bool {
        let subject = self.subjects.strip(&message.subject).unwrap_or_default();
        ["closed.", "ledger.binding.", "state.settings", "action"].iter().any(|start| subject.starts_with(start))
    }

    pub(super) fn check_room_for(&self, message: &Message) -> Result<()> {
        if self.reserve.room() == Room::Full && !self.leads_to_room(message) { Err(no_room()) } else { Ok(()) }
    }

    /// For a message that the store has refused. Returns the error after which it is to be sent again.
    pub(super) async fn make_room_for(&self, message: &Message) -> Error {
        let Ok(mut changed_at) = self.reserve.changing.try_lock() else { return no_room() };
        let releasing = async {
            match self.read_reserve().await? {
                Held { is_new: true, .. } => return Ok(()),
                Held { room: Room::Plenty, .. } => self.release_for_runs().await?,
                _ if self.leads_to_room(message) => self.release_for_ledger().await?,
                _ => return Ok(()),
            }
            *changed_at = Some(Instant::now());
            Ok(())
        };
        releasing.await.err().unwrap_or_else(no_room)
    }

    async fn remove_from_part(&self, part: &Part, kind: &str) -> Result<()> {
        self.purge_below(&self.subject_in(part, kind), None).await
    }

    async fn release_for_runs(&self) -> Result<()> {
        self.set_triggers_closed(true).await?;
        self.remove_from_part(&FOR_RUNS, "*").await?;
        self.reserve.set_room(Room::Short);
        Ok(())
    }

    async fn release_for_ledger(&self) -> Result<()> {
        self.remove_from_part(&FOR_LEDGER, "whole").await?;
        self.reserve.set_room(Room::Full);
        // Until the others have read that, they would take the room.
        sleep(2 * READ_EVERY).await;
        self.remove_from_part(&FOR_LEDGER, "*").await
    }

    /// Those who publish triggers know nothing of the room. Of a stream's limits, only that on size drops nothing that it holds.
    async fn set_triggers_closed(&self, is_closed: bool) -> Result<()> {
        let change = |config: &mut Value| {
            let description = description_of(config).to_owned();
            match description.rsplit_once(CLOSED_FOR_ROOM) {
                None if is_closed => {
                    config["description"] = format!("{description}{CLOSED_FOR_ROOM}{}", config["max_msg_size"]).into();
                    config["max_msg_size"] = 1.into();
                }
                Some((usual, limit)) if !is_closed => {
                    config["description"] = usual.into();
                    config["max_msg_size"] = limit.parse::<i64>().unwrap_or(-1).into();
                }
                _ => {}
            }
        };
        self.update_stream(&self.stream_name(TRIGGERS), change).await.map(drop)
    }

    /// `false` if the store has no room for them all.
    async fn add_to_part(&self, part: &Part, kind: &str, count: u64) -> Result<bool> {
        let body = if kind == "whole" { Bytes::new() } else { Bytes::from_static(&PIECE) };
        let message = Message::bare(self.subject_in(part, kind), body);
        for _ in 0..count {
            match self.exchange::<PublishAck>(&message).await? {
                Ok(_) => {}
                Err(refusal) if lacks_room(&refusal) => return Ok(false),
                Err(refusal) => return Err(unavailable(refusal)),
            }
        }
        Ok(true)
    }

    /// `false` if the store has no room for it.
    async fn fill(&self, part: &Part, held: &Held, stored_bytes: u64) -> Result<bool> {
        let count = |kind| held.counts[self.subject_in(part, kind)].as_u64().unwrap_or(0);
        self.add_to_part(part, "piece", part.pieces_for(stored_bytes).saturating_sub(count("piece"))).await
    }

    pub(super) async fn tend_reserve(&self) -> Result<()> {
        let mut changed_at = self.reserve.changing.lock().await;
        let held = self.read_reserve().await?;
        self.set_triggers_closed(held.room != Room::Plenty).await?;
        let account: Value = self.exchange(&Message::bare("$JS.API.INFO".to_owned(), "")).await??;
        let all_bytes = account["storage"].as_u64().unwrap_or(0) / self.options.replicas as u64;
        let stored_bytes = all_bytes.saturating_sub(held.bytes);
        if held.room == Room::Plenty {
            *changed_at = None;
            return self.grow_reserve(&held, stored_bytes).await;
        }
        if changed_at.get_or_insert_with(Instant::now).elapsed() < REFILL_EVERY {
            return Ok(());
        }
        *changed_at = Some(Instant::now());
        if held.room == Room::Full && !self.refill(&FOR_LEDGER, &held, stored_bytes).await? {
            return Ok(());
        }
        if self.refill(&FOR_RUNS, &held, stored_bytes).await? {
            self.set_triggers_closed(false).await?;
        }
        self.read_reserve().await.map(drop)
    }

    async fn grow_reserve(&self, held: &Held, stored_bytes: u64) -> Result<()> {
        // In this order, so that a new stream never reads as short.
        for part in [&FOR_RUNS, &FOR_LEDGER] {
            if held.is_new || (part.name == FOR_LEDGER.name && held.counts[self.subject_in(part, "whole")].is_null()) {
                self.add_to_part(part, "whole", 1).await?;
            }
        }
        if self.fill(&FOR_LEDGER, held, stored_bytes).await? && self.fill(&FOR_RUNS, held, stored_bytes).await? {
            return Ok(());
        }
        self.release_for_runs().await
    }

    /// It takes room for half as much again, or the next write would undo it. Returns whether there was.
    async fn refill(&self, part: &Part, held: &Held, stored_bytes: u64) -> Result<bool> {
        let has_room = self.fill(part, held, stored_bytes).await?
            && self.add_to_part(part, "trial", part.pieces_for(stored_bytes).div_ceil(2)).await?;
        self.remove_from_part(part, if has_room { "trial" } else { "*" }).await?;
        Ok(has_room && self.add_to_part(part, "whole", 1).await?)
    }
}
