//! `quorate dlq`.

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use quorate_wire::{DeadLetter, Error, LetterKind, RunId, timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::again::{Again, Restarted};
use super::choosing::{Filter, labels, run_id};
use super::client::Client;
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{counted, describe, note, print, say, table, text};

const NONE: &str = "no dead letter matches";
/// The most that the API takes in one request.
const AT_ONCE: usize = 500;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open letters, oldest first, and count them by cause
    List {
        #[command(flatten)]
        choice: Choice,
        /// Print only the counts
        #[arg(long)]
        by_cause: bool,
    },
    /// Show a letter with its input
    Show {
        /// The letter's id
        #[arg(value_parser = run_id)]
        id: RunId,
    },
    /// Start each letter's run again, from the step that failed
    Replay {
        #[command(flatten)]
        choice: Choice,
        /// Also take the runs that were blocked, escalated or voted down
        #[arg(long)]
        include_refused: bool,
        #[command(flatten)]
        again: Again,
    },
    /// Close letters without running them
    Drop {
        #[command(flatten)]
        choice: Choice,
        /// Show what would be done, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Choice {
    /// The letters' ids, in place of a filter
    #[arg(value_parser = run_id, conflicts_with_all = ["code", "step", "Filter"])]
    ids: Vec<RunId>,
    /// Every letter that the filters leave
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// The cause's code, such as MODEL_UNAVAILABLE
    #[arg(long)]
    code: Option<String>,
    /// The step that failed
    #[arg(long)]
    step: Option<String>,
    #[command(flatten)]
    filter: Filter,
}

fn step_of(letter: &DeadLetter) -> &str {
    letter.errors.first().and_then(|error| error.step_id.as_deref()).unwrap_or_default()
}

impl Choice {
    /// The gateway applies the other filters.
    fn takes(&self, letter: &DeadLetter) -> bool {
        let filter = &self.filter;
        let created = &letter.created_at;
        let wanted = [
            (&filter.version, letter.version.as_deref().unwrap_or_default()),
            (&filter.correlation_id, &letter.correlation_id),
            (&self.step, step_of(letter)),
        ];
        wanted.iter().all(|(wanted, found)| wanted.as_deref().is_none_or(|wanted| wanted == *found))
            && filter.since.is_none_or(|time| *created >= timestamp(time))
            && filter.until.is_none_or(|time| *created < timestamp(time))
            && (self.ids.is_empty() || self.ids.iter().any(|id| id.value == letter.id))
    }

    async fn letters(&self, client: &Client) -> Result<Vec<DeadLetter>> {
        let call = client.get("/v1/dead-letters").with_any("workflow_id", self.filter.workflow.as_ref());
        let call = call.with_any("code", self.code.as_ref()).with_labels(&labels(&self.filter.label)?);
        let listed = call.pages("dead_letters", usize::MAX).await?;
        // One that was sent twice can be on two pages.
        let mut seen = HashSet::new();
        let letters = listed.iter().flat_map(DeadLetter::deserialize);
        Ok(letters.filter(|letter| self.takes(letter) && seen.insert(letter.id.clone())).collect())
    }

    /// For commands that change something. A letter that was replayed before is passed over, so they can be repeated.
    async fn explicit_letters(&self, client: &Client) -> Result<Vec<DeadLetter>> {
        let has_filter = self.code.is_some() || self.step.is_some() || self.filter != Filter::default();
        if self.ids.is_empty() && !self.all && !has_filter {
            return Err(Failure::Invalid("give letters' ids, a filter, or --all".to_owned()));
        }
        let letters = self.letters(client).await?;
        if letters.is_empty() && self.ids.is_empty() {
            note(NONE);
        }
        for id in self.ids.iter().filter(|id| letters.iter().all(|letter| letter.id != id.value)) {
            for closed in act(client, "close", &[id.to_string()], json!({"dry_run": true})).await? {
                note(format_args!("{id}: it was already replayed as {}", text(&closed.run?["run_id"])));
            }
        }
        Ok(letters)
    }
}

async fn act(client: &Client, action: &str, ids: &[String], mut request: Value) -> Result<Vec<Restarted>> {
    request["action"] = action.into();
    request["ids"] = ids.into();
    let read = |result: Value| {
        let id = text(&result["id"]);
        Restarted { id, run: Error::deserialize(&result["error"]).map_or(Ok(result), Err) }
    };
    Ok(client.post("/v1/dead-letter-actions", &request).list("results").await?.into_iter().map(read).collect())
}

fn ids_of(letters: Vec<DeadLetter>) -> Vec<String> {
    letters.into_iter().map(|letter| letter.id).collect()
}

pub async fn execute(context: &Context, command: Command) -> Result<ExitCode> {
    let client = &Client::connect(&context.settings).await?;
    match command {
        Command::List { choice, by_cause } => list(context, &choice.letters(client).await?, by_cause),
        Command::Show { id } => {
            let letter = client.get(format_args!("/v1/dead-letters/{id}")).json().await?;
            if context.json { print(letter) } else { print(format_args!("{letter:#}")) }
        }
        Command::Replay { choice, include_refused, again } => {
            let mut letters = choice.explicit_letters(client).await?;
            let is_left_out =
                |it: &mut DeadLetter| it.kind == LetterKind::Refused && choice.ids.is_empty() && !include_refused;
            if let left_out @ 1.. = letters.extract_if(.., is_left_out).count() {
                let runs = counted(left_out, "run");
                note(format_args!("{runs} blocked, escalated or voted down left out; see --include-refused"));
            }
            let change = again.change(letters.len())?;
            let start = async |ids: &[String]| act(client, "replay", ids, change.clone()).await;
            return again.each(context, client, (&ids_of(letters), AT_ONCE), start).await;
        }
        Command::Drop { choice, dry_run } => {
            let done = if dry_run { "would be dropped" } else { "dropped" };
            for ids in ids_of(choice.explicit_letters(client).await?).chunks(AT_ONCE) {
                act(client, "close", ids, json!({"dry_run": dry_run})).await?;
                for id in ids {
                    if context.json {
                        print(json!({"id": id, "dropped": !dry_run}))
                    } else {
                        say(format_args!("{id}: {done}"))
                    }
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(context: &Context, letters: &[DeadLetter], by_cause: bool) {
    let letters = letters.iter();
    let mut counts = BTreeMap::<[&str; 3], usize>::new();
    letters.clone().for_each(|it| *counts.entry([it.code(), &it.workflow_id, step_of(it)]).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    match (context.json, by_cause) {
        (true, false) => return letters.for_each(|letter| print(json!(letter))),
        (true, true) => {
            let line = |([code, workflow, step], count): ([&str; 3], usize)| json!({"code": code, "workflow_id": workflow, "step_id": step, "count": count});
            return counts.into_iter().map(line).for_each(print);
        }
        (false, _) if counts.is_empty() => return note(NONE),
        (false, true) => {}
        (false, false) => {
            let cause =
                |it: &DeadLetter| it.errors.first().map(describe).unwrap_or_default().chars().take(120).collect();
            table(
                ["LETTER", "WORKFLOW", "TIME", "CAUSE"],
                letters.map(|it| [it.id.clone(), it.workflow_id.clone(), it.created_at.clone(), cause(it)]),
            );
            say("");
        }
    }
    let row = |([code, workflow, step], count): ([&str; 3], usize)| {
        [&*count.to_string(), code, workflow, step].map(str::to_owned)
    };
    table(["COUNT", "CODE", "WORKFLOW", "STEP"], counts.into_iter().map(row));
}
