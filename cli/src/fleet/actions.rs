//! `quorate actions`.

use std::process::ExitCode;

use super::choosing::time;
use super::client::Client;
use crate::Context;
use crate::failure::Result;
use crate::output::{print, table, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Who did it
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Such as deploy, cancel, replay, erase or create-key
    #[arg(long)]
    action: Option<String>,
    /// What it was done to: a workflow, a run, a letter, a key or a setting
    #[arg(long)]
    target: Option<String>,
    /// A time, a date, or how long ago, such as 7d
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<u64>,
    /// Only what came before this time. A date stands for its start
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<u64>,
    /// The most to show
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

pub async fn list(
    context: &Context,
    Arguments { by, action, target, since, until, limit }: Arguments,
) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let call = client.get("/v1/actions").with_any("by", by).with_any("action", action).with_any("target", target);
    let actions = call.with_times(since, until).pages("actions", limit).await?;
    if context.json {
        actions.iter().for_each(print);
    } else {
        let rows =
            actions.iter().map(|it| ["at", "by", "key_id", "action", "target", "details"].map(|name| text(&it[name])));
        table(["TIME", "BY", "KEY", "ACTION", "TARGET", "DETAILS"], rows);
    }
    Ok(ExitCode::SUCCESS)
}
