//! `quorate approvals`, `questions`, `effects` and `memory`.

use std::path::PathBuf;
use std::process::ExitCode;

use quorate_wire::{Decided, RunId, WaitId, WaitKind};
use serde_json::{Value, json};

use super::client::{Client, segment};
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{describe, note, print, say, text};

#[derive(clap::Subcommand)]
pub enum Approvals {
    /// List the open approvals, oldest first, each with exactly what it would approve
    List(Listing),
    /// Approve it or, if it is a step that has failed, have that tried again
    Approve {
        #[command(flatten)]
        decision: Decision,
        /// Corrections to the editable fields, a review's result, a vote's decision, or a failed step's output
        #[arg(long, value_name = "FILE")]
        data: Option<PathBuf>,
    },
    /// Reject it or, if it is a step that has failed, give that up
    Reject(Decision),
}

#[derive(clap::Subcommand)]
pub enum Questions {
    /// List the open questions, oldest first
    List(Listing),
    /// Answer one
    #[command(group = clap::ArgGroup::new("answer").required(true))]
    Answer {
        #[command(flatten)]
        decision: Decision,
        /// The answer, as you would type it
        #[arg(group = "answer", allow_negative_numbers = true)]
        text: Option<String>,
        /// The answer, in a file
        #[arg(long, value_name = "FILE", group = "answer")]
        data: Option<PathBuf>,
    },
    /// Refuse to answer one or, in a conversation that was handed to you, hand it back
    Decline(Decision),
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
    /// Erase all that agents remember under a namespace, and the conversations of that id
    Forget {
        /// Its value, as text or as JSON
        namespace: String,
    },
}

#[derive(clap::Args)]
pub struct Listing {
    /// Only those of this workflow
    #[arg(long, value_name = "WORKFLOW_ID")]
    workflow: Option<String>,
    #[command(flatten)]
    labels: super::choosing::LabelArguments,
}

#[derive(clap::Args)]
pub struct Decision {
    /// Its id, or the id of a run that has only one
    id: String,
    /// Why, for the audit
    #[arg(long, default_value = "")]
    reason: String,
    /// Refuse unless it is about the input of this digest
    #[arg(long)]
    digest: Option<String>,
    /// The groups that you decide for, with commas between
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    group: Vec<String>,
}

/// What comes with a decision.
enum Given {
    Nothing,
    File(PathBuf),
    Typed(String),
}

impl From<Option<PathBuf>> for Given {
    fn from(path: Option<PathBuf>) -> Self {
        path.map_or(Self::Nothing, Self::File)
    }
}

pub async fn approvals(context: &Context, command: Approvals) -> Result<ExitCode> {
    match command {
        Approvals::List(listing) => list(context, WaitKind::Approval, listing).await,
        Approvals::Approve { decision, data } => {
            respond(context, WaitKind::Approval, decision, Decided::Yes, data.into()).await
        }
        Approvals::Reject(decision) => {
            respond(context, WaitKind::Approval, decision, Decided::No, Given::Nothing).await
        }
    }
}

pub async fn questions(context: &Context, command: Questions) -> Result<ExitCode> {
    match command {
        Questions::List(listing) => list(context, WaitKind::Question, listing).await,
        Questions::Answer { decision, text, data } => {
            respond(context, WaitKind::Question, decision, Decided::Yes, text.map_or(data.into(), Given::Typed)).await
        }
        Questions::Decline(decision) => {
            respond(context, WaitKind::Question, decision, Decided::No, Given::Nothing).await
        }
    }
}

pub async fn effects(context: &Context, command: Effects) -> Result<ExitCode> {
    match command {
        Effects::List(listing) => list(context, WaitKind::Reconciliation, listing).await,
        Effects::Resolve { answer, done, output, .. } => {
            let decision = if done { Decided::Yes } else { Decided::No };
            respond(context, WaitKind::Reconciliation, answer, decision, output.into()).await
        }
    }
}

pub async fn memory(context: &Context, Memory::Forget { namespace }: Memory) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let mut forgotten = 0;
    for value in serde_json::from_str(&namespace).into_iter().chain([Value::from(namespace)]) {
        let answer = client.post("/v1/memory/forget", &json!({"namespace": value})).json().await?;
        forgotten += answer["forgotten"].as_u64().unwrap_or(0);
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
    let mut wait = wait.clone();
    wait["editable"] = wait["form"]["editable"].clone();
    wait["schema"] = if wait["form"]["value"].is_null() { wait["form"]["schemas"][0].clone() } else { Value::Null };
    if wait["is_hold"] == true {
        wait["held"] = "the step has failed: approve to try again, or with its output; reject to give up".into();
    }
    let terms = ["approvers", "approved_by", "excluded", "deadline", "digest", "editable", "schema", "correction"];
    for name in ["workflow_id", "labels", "reason", "held"].into_iter().chain(terms).chain(["input"]) {
        match &wait[name] {
            Value::Null if name != "input" => {}
            Value::String(plain) if name != "input" && !plain.contains('\n') => {
                text += &format!("  {name:<12} {plain}\n")
            }
            Value::Array(none) if none.is_empty() && name != "input" => {}
            value => text += &format!("  {name:<12} {value}\n"),
        }
    }
    text
}

/// The kind's part of a path, and the field that its list is in.
fn plural(kind: WaitKind) -> String {
    format!("{}s", kind.name())
}

async fn list(context: &Context, kind: WaitKind, Listing { workflow, labels }: Listing) -> Result<ExitCode> {
    let labels = labels.read()?;
    let client = Client::connect(&context.settings).await?;
    let call = client.get(format_args!("/v1/{}", plural(kind))).with_any("workflow_id", workflow).with_labels(&labels);
    let waits = call.pages(&plural(kind), usize::MAX).await?;
    if waits.is_empty() {
        note(format_args!("no {} is waiting", kind.name()));
    }
    for wait in waits {
        if context.json { print(wait) } else { say(in_words(&wait)) }
    }
    Ok(ExitCode::SUCCESS)
}

async fn find(client: &Client, kind: WaitKind, id: &str) -> Result<String> {
    if WaitId::parse(id).is_some() {
        return Ok(id.to_owned());
    }
    let unknown = || Failure::Invalid(format!("`{id}` is the id of no {} and no run", kind.name()));
    let run = RunId::parse(id).ok_or_else(unknown)?;
    let call = client.get(format_args!("/v1/{}", plural(kind))).with("run_id", &run);
    match &call.pages(&plural(kind), usize::MAX).await?[..] {
        [wait] => Ok(text(&wait["id"])),
        [] if matches!(client.get(format_args!("/v1/runs/{run}/outcome")).answer().await, Ok(Err(_))) => Err(unknown()),
        open => Err(Failure::Failed(format!("the run has {} that are open; give one's own id", open.len()))),
    }
}

async fn respond(
    context: &Context,
    kind: WaitKind,
    answer: Decision,
    decided: Decided,
    given: Given,
) -> Result<ExitCode> {
    let settings = &context.settings;
    let mut reply = json!({"reason": answer.reason, "digest": answer.digest.unwrap_or_default()});
    if let Some(name) = settings.name_to_give()? {
        reply["by"] = name.into();
    }
    match given {
        Given::Nothing => {}
        Given::File(path) => reply["data"] = json!(crate::inputs::value(Some(&path))?),
        Given::Typed(typed) => reply["text"] = typed.into(),
    }
    let [yes, no] = match kind {
        WaitKind::Question => ["answer", "decline"],
        WaitKind::Reconciliation => ["done", "not-done"],
        _ => ["approve", "reject"],
    };
    let client = Client::connect_as(settings, answer.group).await?;
    let id = find(&client, kind, &answer.id).await?;
    let path = format!("/v1/{}/{}/{}", plural(kind), segment(&id), if decided == Decided::Yes { yes } else { no });
    let decision = client.post(path, &reply).answer().await?.map_err(|refusal| Failure::Failed(describe(&refusal)))?;
    if context.json {
        print(decision)
    } else {
        say(format_args!("{id}: {} by {}", text(&decision["decision"]), text(&decision["by"])))
    }
    Ok(ExitCode::SUCCESS)
}
