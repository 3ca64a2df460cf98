//! `quorate runs show`.

use std::path::Path;
use std::process::ExitCode;

use quorate_wire::RunId;
use serde_json::Value;

use super::client::Client;
use crate::Context;
use crate::failure::Result;
use crate::output::{Envelope, items, print, say, table, text};
use crate::transcript::TranscriptFile;

fn rows<'a>(list: &'a Value, fields: [&'a str; 4]) -> impl Iterator<Item = [String; 4]> {
    items(list).map(move |it| fields.map(|name| text(&it[name])))
}

fn show_heading(run: &Value) {
    let [id, workflow, version, status, correlation] =
        ["run_id", "workflow_id", "version", "status", "correlation_id"].map(|name| text(&run[name]));
    say(format_args!("{id}  {workflow} {version}  {status}\ncorrelation id: {correlation}"));
    for (name, value) in run["labels"].as_object().into_iter().flatten() {
        say(format_args!("label: {name}={}", text(value)));
    }
    for (field, words) in [("parent", "child of"), ("replay_of", "replay of")] {
        run[field].as_str().into_iter().for_each(|other| say(format_args!("{words}: {other}")));
    }
    if let Some(erased) = run["outcome"].get("erased") {
        say(format_args!("erased: at {} by {}", text(&erased["at"]), text(&erased["by"])));
    }
}

pub async fn show(context: &Context, client: &Client, id: &RunId, transcript: Option<&Path>) -> Result<ExitCode> {
    let mut run = client.get(format_args!("/v1/runs/{id}")).with("format", "quorate").json().await?;
    let calls = client.get(format_args!("/v1/runs/{id}/transcript")).pages("calls", usize::MAX).await?;
    if let Some(file) = transcript {
        TranscriptFile::create(file, &[])?.write(calls.iter())?;
    }
    if context.json {
        run["model_calls"] = calls.into();
        print(run);
        return Ok(ExitCode::SUCCESS);
    }
    show_heading(&run);
    say("");
    table(["TIME", "STEP", "EVENT", ""], rows(&run["timeline"], ["at", "step", "event", "detail"]));
    if run["waiting_for"].get(0).is_some() {
        say("");
        table(["WAITING", "STATE", "DEADLINE", ""], rows(&run["waiting_for"], ["step", "state", "deadline", "detail"]));
    }
    crate::transcript::show(&calls);
    if let Some(output) = Envelope(run["outcome"].take()).output() {
        print(format_args!("\n{output:#}"));
    }
    Ok(ExitCode::SUCCESS)
}
