//! A run's text on the terminal, as its models write it.

use std::collections::HashSet;
use std::io::Write;
use std::pin::pin;

use futures::TryStreamExt;
use quorate_flow::streaming::{Change, TextEvent};
use serde::Deserialize;

use crate::failure::{Failure, Result};
use crate::fleet::client::{Client, Event};
use crate::output::{Envelope, plain};

/// Gives each event to `show`, and returns the run's outcome.
pub async fn follow(client: &Client, run: &str, mut show: impl FnMut(TextEvent)) -> Result<Envelope> {
    let mut events = pin!(client.get(format_args!("/v1/runs/{run}/stream")).events().await?);
    while let Some(Event { kind, data }) = events.try_next().await? {
        if kind == "outcome" {
            return Ok(Envelope(data));
        }
        TextEvent::deserialize(data).into_iter().for_each(&mut show);
    }
    Err(Failure::Failed("the stream has ended before the run".to_owned()))
}

/// Writes to standard error, since standard output is for the result. What is written cannot be taken back, so a text
/// that starts again says so.
#[derive(Default)]
pub struct Screen {
    /// The step whose line is open.
    current: Option<String>,
    has_text: HashSet<String>,
}

impl Screen {
    pub fn show(&mut self, event: TextEvent) {
        let _ = write!(std::io::stderr().lock(), "{}", plain(self.text_for(event)));
    }

    fn end_line(&mut self) -> &'static str {
        if self.current.take().is_some() { "\n" } else { "" }
    }

    fn text_for(&mut self, TextEvent { step, change, .. }: TextEvent) -> String {
        let is_current = self.current.as_ref() == Some(&step);
        match change {
            Change::Delta { text } if is_current => text,
            Change::Delta { text } => {
                let start = format!("{}[{step}] ", self.end_line());
                self.has_text.insert(step.clone());
                self.current = Some(step);
                start + &text
            }
            Change::Reset if self.has_text.remove(&step) => format!("{}[{step} starts again]\n", self.end_line()),
            Change::End { .. } if is_current => self.end_line().to_owned(),
            Change::Reset | Change::End { .. } => String::new(),
        }
    }
}
