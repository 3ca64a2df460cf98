//! The commands that need no server.

pub mod cases;
pub mod check;
mod doubts;
mod engine;
pub mod init;
mod journal;
mod progress;
mod prompt;
pub mod run;
mod session;
pub mod simulate;
pub mod tune;
mod writes;
