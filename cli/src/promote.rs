//! `quorate promote`, and `run --promote`.

use std::process::ExitCode;

use quorate_formats::{Severity, Source, Strictness, read_contract};
use quorate_wire::RunId;
use serde_json::json;

use crate::Context;
use crate::failure::{Failure, Result};
use crate::fleet::choosing::run_id;
use crate::fleet::client::Client;
use crate::output::{items, note, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's id
    #[arg(value_parser = run_id)]
    id: RunId,
    /// The new contract's id. By default, the old one with `-promoted`
    #[arg(long)]
    workflow_id: Option<String>,
}

pub async fn promote(context: &Context, Arguments { id, workflow_id }: Arguments) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    print(contract(&client, &id, workflow_id.as_deref(), context.json).await?.trim_end());
    Ok(ExitCode::SUCCESS)
}

/// It is given even with faults, such as a prompt that reads a step which is gone. Those are shown.
pub async fn contract(client: &Client, id: &RunId, workflow_id: Option<&str>, as_json: bool) -> Result<String> {
    let promoted =
        client.post(format_args!("/v1/runs/{id}/promote"), &json!({"workflow_id": workflow_id})).json().await?;
    items(&promoted["notes"]).for_each(|it| note(format_args!("note: {}", crate::output::text(it))));
    let contract = &promoted["contract"];
    let yaml = serde_saphyr::to_string(&contract).map_err(|error| Failure::Failed(error.to_string()))?;
    let text = if as_json {
        contract.to_string()
    } else {
        format!("# Promoted from the run {id}. Check each `with` before you rely on it.\n{yaml}")
    };
    let faults = read_contract(&Source::new("the promoted contract", &text), Strictness::Draft).faults;
    faults.iter().filter(|fault| fault.severity == Severity::Error).for_each(note);
    Ok(text)
}
