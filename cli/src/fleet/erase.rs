//! `quorate erase`.

use std::process::ExitCode;

use quorate_wire::{RunId, parse_label};
use serde_json::json;

use super::choosing::{labels, run_id};
use super::client::Client;
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{counted, items, note, print, say, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Runs, or dead letters. A run's children and replays go with it
    #[arg(value_parser = run_id, required_unless_present = "label", conflicts_with = "label")]
    ids: Vec<RunId>,
    /// A label that the runs have. It may be given several times
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Erase them, for good. Without it, they are only listed
    #[arg(long)]
    yes: bool,
}

pub async fn erase(context: &Context, Arguments { ids, label, yes }: Arguments) -> Result<ExitCode> {
    if yes {
        context.settings.name_to_give()?;
    }
    let client = Client::connect(&context.settings).await?;
    let ids: Vec<String> = ids.iter().map(RunId::to_string).collect();
    let asked = json!({"run_ids": ids, "labels": labels(&label)?, "confirm": yes});
    let found = client.post("/v1/erasures", &asked).json().await?;
    let runs: Vec<_> = items(&found["runs"]).cloned().collect();
    let letters: Vec<String> = items(&found["dead_letters"]).map(text).collect();
    if context.json {
        print(&found);
    } else if !runs.is_empty() {
        super::runs::show_table(&runs);
    }
    for letter in letters.iter().filter(|_| !context.json) {
        say(format_args!("dead letter {letter}"));
    }

    let open = runs.iter().filter(|run| run["status"] == "open").count();
    let counts = |runs| format!("{} and {}", counted(runs, "run"), counted(letters.len(), "dead letter"));
    match found["state"].as_str() {
        _ if runs.is_empty() && letters.is_empty() => note("nothing matches; `quorate runs show` tells a run's labels"),
        Some("listed") => note(format_args!("{} would be erased; repeat this with --yes", counts(runs.len()))),
        Some("erased") => note(format_args!("{} erased", counts(runs.len() - open))),
        _ => return Err(Failure::Failed("a ledger has yet to finish the erasure; it goes on by itself".to_owned())),
    }
    let doubtful: Vec<String> = items(&found["doubtful_dead_letters"]).map(text).collect();
    if !doubtful.is_empty() {
        let fault = "these dead letters lack the labels, but hold their values; read each with `quorate dlq show`, and erase it by its id";
        return Err(Failure::Failed(format!("{fault}: {}", doubtful.join(" "))));
    }
    if yes && open > 0 {
        let fault = "still undoing writes, and not erased; see `quorate effects list`, and repeat this later";
        return Err(Failure::Failed(format!("{}: {fault}", counted(open, "run"))));
    }
    Ok(ExitCode::SUCCESS)
}
