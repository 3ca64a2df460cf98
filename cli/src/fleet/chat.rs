//! `quorate chat`. Each line is a message, and what the workflow says goes to standard output.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;

use futures::TryStreamExt;
use quorate_flow::conversation::{Item, TurnReader, reply_text};
use quorate_flow::streaming::{Change, TextEvent};
use quorate_gateway::views::unknown_run;
use quorate_plan::{CONVERSATION_ID, MESSAGE};
use quorate_runtime::{Deployed, Origin, Runtime, Streamed};
use quorate_wire::{Body, Key, Outcome, RunId};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::Context;
use crate::failure::{Failure, Result, exit_status};
use crate::output::{describe, note, plain, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The workflow's id
    workflow_id: String,
    /// Go on with the conversation of this id. By default, a new one begins
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// A version, a range or an alias. By default, the current version
    #[arg(long)]
    version: Option<String>,
    /// The other fields of each message's input
    #[arg(long, value_name = "FILE")]
    input: Option<std::path::PathBuf>,
}

struct Chat {
    runtime: Runtime,
    deployed: Deployed,
    origin: Origin,
    /// All but the message.
    input: Value,
    /// The records that have been shown. A run that has asked is followed again from its start.
    shown: HashSet<(RunId, Key)>,
    /// The text on the open line, and the last that was whole.
    draft: String,
    last_text: String,
    has_failed: bool,
}

pub async fn chat(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    if context.json {
        return Err(Failure::Invalid("a chat is text; `quorate trigger --json` takes a turn too".to_owned()));
    }
    let runtime = super::connect(&context.settings).await?;
    let deployed = runtime.registry.resolve(&arguments.workflow_id, arguments.version.as_deref()).await??;
    let id = arguments.conversation.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let mut input = crate::inputs::value(arguments.input.as_deref())?.unwrap_or_else(|| json!({}));
    if !input.is_object() {
        return Err(Failure::Invalid("--input holds a map of fields".to_owned()));
    }
    input[CONVERSATION_ID] = id.clone().into();
    let origin = Origin { initiator: context.settings.user(), ..Origin::default() };
    let Some(declared) = deployed.plan.conversation() else {
        return Err(Failure::Invalid("the contract has no `conversation`".to_owned()));
    };
    let Some(conversation) = deployed.conversation_of(&input, &origin) else {
        return Err(Failure::Invalid("the conversation's id is empty or too long".to_owned()));
    };
    note(format_args!("end with Ctrl-D, and go on later with --conversation {id}"));
    let turns = runtime.conversations.turns(&conversation).await?;
    let mut chat = Chat {
        runtime,
        deployed,
        origin,
        input,
        shown: HashSet::new(),
        draft: String::new(),
        last_text: String::new(),
        has_failed: false,
    };
    for turn in turns {
        if turn.status == "open" {
            turn.items.iter().take(1).for_each(show_earlier);
            let has_ended = chat.follow(&RunId { value: turn.run_id }).await?;
            if !has_ended {
                break;
            }
        } else {
            turn.items.iter().for_each(show_earlier);
            if !matches!(turn.items.last(), Some(Item::Reply { .. })) {
                note(format_args!("[{}]", turn.status));
            }
        }
    }
    // Lines from a file were all written before any answer, and interrupt none.
    let is_terminal = std::io::stdin().is_terminal();
    let mut lines = typed_lines();
    let mut interruption = None;
    loop {
        if is_terminal && interruption.is_none() {
            let _ = write!(std::io::stderr(), "> ");
        }
        let line = match interruption.take() {
            Some(line) => line,
            None if let Some(line) = lines.recv().await => line,
            None => return Ok(exit_status(!chat.has_failed)),
        };
        let Some(run) = chat.send(line).await? else { continue };
        tokio::select! {
                   followed = chat.follow(&run) => {
        followed?;
        }
                   Some(line) = lines.recv(), if is_terminal && declared.interrupts => interruption = Some(line),
               }
        chat.end_line();
    }
}

/// Those that are not blank. A thread of its own reads them, since a read cannot be cancelled.
fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(std::io::Result::ok);
        lines.filter(|line| !line.trim().is_empty()).try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}

fn show_earlier(item: &Item) {
    match item {
        Item::Message { text } => say(format_args!("> {text}")),
        Item::Answer { value, .. } => say(format_args!("> {}", reply_text(value))),
        Item::Question { text, .. } | Item::Reply { text, .. } => say(text),
        Item::ToolCall { tool, .. } => note(format_args!("[called {tool}]")),
    }
}

impl Chat {
    /// Returns the run that goes on with the message, unless that is refused.
    async fn send(&mut self, message: String) -> Result<Option<RunId>> {
        let mut input = self.input.clone();
        input[MESSAGE] = message.into();
        let admitted = match self.deployed.accept(input) {
            Ok((input, keyed)) => {
                let id = keyed.unwrap_or_else(|| RunId::derive("chat", "", &uuid::Uuid::new_v4().to_string()));
                let id = self
                    .runtime
                    .admissions
                    .id_within_tenant(&self.deployed.plan, id, &input, &self.origin.labels)
                    .await?;
                self.runtime.dispatcher.admit(&self.deployed, id, input, self.origin.clone()).await?
            }
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = &admitted {
            self.has_failed = true;
            note(format_args!("[not sent: {}]", describe(refusal)));
        }
        Ok(admitted.ok().map(|run| run.id))
    }

    /// Shows a turn until it ends or asks. Returns whether it has ended.
    async fn follow(&mut self, id: &RunId) -> Result<bool> {
        let runtime = self.runtime.clone();
        let history = runtime.journal.history(id).await?.ok_or_else(|| unknown_run(id))?;
        let mut turn = TurnReader::new(&*runtime.registry.plan_of(&history.admission.run).await?, &history.admission);
        let said_before: HashSet<String> = self.ended_steps(id);
        let mut streamed = pin!(runtime.texts.follow(history, |_| true).await?);
        loop {
            match streamed.try_next().await?.ok_or(quorate_runtime::Error::Retired)? {
                Streamed::Text(event) if said_before.contains(&event.step) => {}
                Streamed::Text(event) => self.show_text(event),
                Streamed::Outcome(outcome) => {
                    self.show_end(&outcome);
                    return Ok(true);
                }
                Streamed::Record(key, record) => {
                    let item = turn.read(&key, &record).cloned();
                    if !self.shown.insert((id.clone(), key)) {
                        continue;
                    }
                    if let Body::Wait(wait) = &*record
                        && !wait.terms.is_for_caller()
                    {
                        self.end_line();
                        let awaited = if wait.kind().is_for_a_person() { "person" } else { wait.kind().name() };
                        note(format_args!("[waiting for a {awaited}]"));
                    }
                    if let Some(item @ (Item::Question { .. } | Item::ToolCall { .. })) = &item {
                        self.end_line();
                        show_earlier(item);
                    }
                    if let Some(Item::Question { id, .. }) = &item
                        && runtime.conversations.is_open(id).await?
                    {
                        return Ok(false);
                    }
                }
            }
        }
    }

    fn ended_steps(&self, id: &RunId) -> HashSet<String> {
        let verdicts = self.shown.iter().filter(|(run, _)| run == id);
        verdicts
            .filter_map(|(_, key)| if let Key::Verdict { step, .. } = key { Some(step.to_string()) } else { None })
            .collect()
    }

    fn end_line(&mut self) {
        if !std::mem::take(&mut self.draft).is_empty() {
            say("");
        }
    }

    fn show_text(&mut self, TextEvent { change, .. }: TextEvent) {
        match change {
            Change::Delta { text } => {
                let mut out = std::io::stdout().lock();
                let _ = write!(out, "{}", plain(&text)).and_then(|()| out.flush());
                self.draft += &text;
            }
            Change::Reset if self.draft.is_empty() => {}
            Change::Reset => {
                self.end_line();
                note("[taken back]");
            }
            Change::End { .. } => {
                self.last_text.clone_from(&self.draft);
                self.end_line();
            }
        }
    }

    fn show_end(&mut self, outcome: &Outcome) {
        let streamed = std::mem::take(&mut self.last_text);
        let ending = &outcome.ending;
        match ending.output.as_ref().filter(|_| ending.status().has_result()).map(|result| reply_text(result.value())) {
            Some(reply) if reply == streamed => {}
            Some(reply) => say(reply),
            None => {
                self.has_failed = true;
                note(format_args!(
                    "[{}: {}]",
                    ending.status().name(),
                    ending.errors.first().map(describe).unwrap_or_default()
                ));
            }
        }
        self.shown.clear();
    }
}
