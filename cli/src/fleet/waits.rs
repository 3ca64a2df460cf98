//! `quorate approvals`, `effects` and `memory`.

use std::path::PathBuf;
use std::process::ExitCode;

use quorate_runtime::{Runtime, describe_wait};
use quorate_wire::{Data, Decided, Response, RunId, WaitId, WaitKind};
use serde_json::{Value, json};

use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{describe, note, print, say};

#[derive(clap::Subcommand)]
pub enum Approvals {
    /// List the open approvals, oldest first, each with exactly what it would approve
    List(Listing),
    Approve(Decision),
    Reject(Decision),
}

#[derive(clap::Subcommand)]
pub enum Effects {
    /// List the writes whose result is unknown, and which cannot be sent again
    List(Listing),
    /// Say what became of one
    #[command(group = clap::ArgGroup::new("finding").required(true))]
    Resolve {
        #[command(flatten)]
        answer: Decision,
        /// The write was made. The run goes on
        #[arg(long, group = "finding")]
        done: bool,
        /// The write was not made. It is sent again, unless the run is being undone
        #[arg(long, group = "finding")]
        not_done: bool,
        /// What the tool would have answered, which must fit its `output_schema`. By default, null
        #[arg(long, value_name = "FILE", conflicts_with = "not_done")]
        output: Option<PathBuf>,
    },
}

#[derive(clap::Subcommand)]
pub enum Memory {
    /// Erase all that agents remember under a namespace
    Forget {
        /// Its value, as text or as JSON
        namespace: String,
    },
}

#[derive(clap::Args)]
pub struct Listing {
    #[arg(long, value_name = "WORKFLOW_ID")]
    workflow: Option<String>,
}

#[derive(clap::Args)]
pub struct Decision {
    /// Its id, or the id of a run that has only one
    id: String,
    #[arg(long, default_value = "")]
    reason: String,
    /// Refuse unless it is about the input of this digest
    #[arg(long)]
    digest: Option<String>,
}

pub async fn approvals(context: &Context, command: Approvals) -> Result<ExitCode> {
    match command {
        Approvals::List(listing) => list(context, WaitKind::Approval, listing).await,
        Approvals::Approve(answer) => respond(context, WaitKind::Approval, answer, Decided::Yes, None).await,
        Approvals::Reject(answer) => respond(context, WaitKind::Approval, answer, Decided::No, None).await,
    }
}

pub async fn effects(context: &Context, command: Effects) -> Result<ExitCode> {
    match command {
        Effects::List(listing) => list(context, WaitKind::Reconciliation, listing).await,
        Effects::Resolve { answer, done, output, .. } => {
            let output = crate::inputs::value(output.as_deref())?.map(Data::within_limits).transpose();
            let output = output.map_err(|excess| Failure::Invalid(format!("the output {excess}")))?;
            respond(context, WaitKind::Reconciliation, answer, if done { Decided::Yes } else { Decided::No }, output)
                .await
        }
    }
}

pub async fn memory(context: &Context, Memory::Forget { namespace }: Memory) -> Result<ExitCode> {
    let runtime = super::connect(&context.settings).await?;
    let mut forgotten = 0;
    for value in serde_json::from_str(&namespace).into_iter().chain([Value::from(namespace)]) {
        forgotten += runtime.memories.forget(&value).await?;
    }
    if context.json {
        print(json!({"forgotten": forgotten}))
    } else {
        say(format_args!("{forgotten} forgotten"))
    }
    Ok(ExitCode::SUCCESS)
}

/// A wait, for a person who is to decide on it.
pub fn in_words(wait: &Value) -> String {
    let mut text = format!("{}\n", wait["id"].as_str().unwrap_or_default());
    for name in ["workflow_id", "reason", "approvers", "excluded", "deadline", "digest", "input"] {
        match &wait[name] {
            Value::Null if name != "input" => {}
            Value::String(plain) if name != "input" && !plain.contains('\n') => {
                text += &format!("  {name:<12} {plain}\n")
            }
            Value::Array(none) if none.is_empty() && name == "approvers" => {}
            value => text += &format!("  {name:<12} {value}\n"),
        }
    }
    text
}

async fn list(context: &Context, kind: WaitKind, Listing { workflow }: Listing) -> Result<ExitCode> {
    let mut waits = super::connect(&context.settings).await?.waits.list(kind).await?;
    waits.retain(|(_, wait)| workflow.as_ref().is_none_or(|wanted| *wanted == wait.token.run.workflow_id));
    if waits.is_empty() {
        note(format_args!("no {} is waiting", kind.name()));
    }
    for wait in waits.iter().map(|(id, wait)| describe_wait(id, wait)) {
        if context.json { print(wait) } else { say(in_words(&wait)) }
    }
    Ok(ExitCode::SUCCESS)
}

async fn find(runtime: &Runtime, kind: WaitKind, text: &str) -> Result<WaitId> {
    if let Some(id) = WaitId::parse(text) {
        return Ok(id);
    }
    let history = match RunId::parse(text) {
        Some(run) => runtime.journal.history(&run).await?,
        None => None,
    };
    let history =
        history.ok_or_else(|| Failure::Invalid(format!("`{text}` is the id of no {} and no run", kind.name())))?;
    let mut open: Vec<WaitId> =
        history.open_waits().filter(|(_, wait)| wait.kind() == kind).map(|(id, _)| id).collect();
    match open.len() {
        1 => Ok(open.remove(0)),
        count => Err(Failure::Failed(format!("the run has {count} that are open; give one's own id"))),
    }
}

async fn respond(
    context: &Context,
    kind: WaitKind,
    answer: Decision,
    decision: Decided,
    data: Option<Data>,
) -> Result<ExitCode> {
    let by = context.settings.user().ok_or_else(|| Failure::Invalid("say who you are, with --as NAME".to_owned()))?;
    let runtime = super::connect(&context.settings).await?;
    let id = find(&runtime, kind, &answer.id).await?;
    let digest = answer.digest.unwrap_or_default();
    let response =
        Response { decision: decision.into(), by, reason: answer.reason, data, digest, ..Response::default() };
    let response =
        runtime.waits.respond(kind, &id, response).await?.map_err(|refusal| Failure::Failed(describe(&refusal)))?;
    match context.json {
        true => print(quorate_gateway::views::decision(&id, &response)),
        false => say(format_args!("{id}: {} by {}", response.word(), response.by)),
    }
    Ok(ExitCode::SUCCESS)
}
