//! What is stored, and how it is written once and read back. Nothing here moves a run on.

mod archive;
mod blobs;
mod cache;
mod caps;
mod data_keys;
mod dead_letters;
mod erasures;
mod history;
mod journal;
mod knowledge;
mod memories;
mod shared_reads;
mod state;

pub use archive::Archive;
pub use blobs::Blobs;
pub(crate) use blobs::blob_cache;
pub use cache::ResultCache;
pub use caps::CapStore;
pub use data_keys::{DataKeys, KEY_TRUSTED_FOR};
pub use dead_letters::{DeadLetters, Letter};
pub use erasures::{ErasedIds, Erasures};
pub use history::{EndListener, History};
pub use journal::{Committed, Journal};
pub use knowledge::Knowledge;
pub use memories::{MemoryId, MemoryStore};
pub use shared_reads::SharedReads;
pub(crate) use state::Turns;
pub use state::{SharedState, stamp, state_of_child, unstamp};
