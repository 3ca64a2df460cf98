//! What the data folder remembers of real writes, so that no later command makes one of them again.
//!
//! A command that may write first claims its records. From then on its journal is the truth about them, until the runs
//! that wrote are kept in the store. If the command dies before that, it either goes on from its journal, or the next
//! command that claims one of its records keeps those runs and removes the journal. So no record has two histories.

mod claims;
mod keeper;
mod lock;
mod repeat;
mod store;
mod tree;

pub use claims::Scope;
pub use keeper::Keeper;
pub use lock::StoreLock;
