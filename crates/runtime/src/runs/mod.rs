//! Starting runs, moving them on, ending them and replaying them.

mod admissions;
mod dispatcher;
mod finish;
mod halts;
mod inheritances;
mod replays;
mod scoring;

pub use admissions::{Admissions, Admitted, Origin, Refusable};
pub use dispatcher::Dispatcher;
pub use halts::Halts;
pub use inheritances::Inheritances;
pub use replays::Replays;
