//! What is sent: to other services, to the store of barriers, and to users.

mod backlog;
mod barriers;
mod events;
mod messages;
mod texts;

pub use backlog::{Backlog, Presence, Queue};
pub use barriers::{BarrierId, BarrierStore};
pub use events::{Events, MAX_EVENT_BYTES};
pub use messages::{Messages, Sending};
pub use texts::{LiveTexts, Streamed, TextWriter};
