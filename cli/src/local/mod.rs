//! The commands that need no server.

mod cases;
pub mod check;
mod doubts;
mod earlier;
pub mod engine;
pub mod eval;
pub mod init;
mod journal;
mod progress;
mod prompt;
mod reuse;
pub mod run;
mod session;
pub mod simulate;
pub mod test;
pub mod tune;
mod writes;
