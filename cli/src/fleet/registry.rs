//! `quorate deploy`, `workflows`, `pause`, `resume` and `rollback`.

use std::path::PathBuf;
use std::process::ExitCode;

use quorate_formats::{Severity, Strictness};
use quorate_plan::Plan;
use serde_json::{Value, json};

use super::client::{Client, segment};
use crate::failure::{Failure, Result};
use crate::output::{items, print, say, table, text};
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Deploy {
    /// Contracts, or folders of them. Their sub-workflows beside them go along
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Take an incomplete contract, and let it be replaced under the same version
    #[arg(long)]
    draft: bool,
    /// A name, such as `stable`, to point at each version deployed
    #[arg(long)]
    alias: Vec<String>,
    #[command(flatten)]
    canary: AsCanary,
}

#[derive(clap::Args, Default)]
pub struct AsCanary {
    /// Give the new version only this share of the runs that ask for no version
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..=99))]
    canary: Option<u8>,
    /// Withdraw it once more of its runs go wrong than the current version's, such as failures,score,cost=0.05,time=30s
    #[arg(long, value_name = "LIMITS", requires = "canary")]
    withdraw_on: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Chosen {
    /// The workflow's id
    workflow_id: Option<String>,
    /// Every workflow
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The workflow's id
    workflow_id: String,
    /// By default, it withdraws the canary, or else goes to the version before the current one
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
}

pub async fn deploy(context: &Context, Deploy { paths, draft, alias, canary }: Deploy) -> Result<ExitCode> {
    let strictness = if draft { Strictness::Draft } else { Strictness::Release };
    let plans = files::sound(files::families(&paths, strictness, Severity::Warning)?)?.plans;
    deploy_plans(context, &Client::connect(&context.settings).await?, &plans, draft, &alias, canary).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn deploy_plans(
    context: &Context,
    client: &Client,
    plans: &[Plan],
    draft: bool,
    aliases: &[String],
    AsCanary { canary, withdraw_on }: AsCanary,
) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = plans.iter().map(|plan| &plan.workflow).find(|it| !names.insert((&it.id, &it.version))) {
        return Err(Failure::Invalid(format!("two different files are both {} {}", twice.id, twice.version)));
    }
    let texts: Vec<String> = plans.iter().map(|plan| String::from_utf8_lossy(&plan.to_bytes()).into_owned()).collect();
    let deployment =
        json!({"plans": texts, "draft": draft, "aliases": aliases, "canary": canary, "withdraw_on": withdraw_on});
    for deployed in client.post("/cli/plans", &deployment).list("deployed").await? {
        if context.json { print(deployed) } else { say(in_words(&deployed)) }
    }
    Ok(())
}

fn in_words(deployed: &Value) -> String {
    let [id, version, current] = ["workflow_id", "version", "current"].map(|name| text(&deployed[name]));
    let done = if deployed["changed"] == false {
        "unchanged"
    } else if deployed["released"] == true {
        "released"
    } else {
        "deployed as a draft"
    };
    let aside = match deployed["canary_percent"].as_u64() {
        Some(percent) => format!("; it gets {percent}% of new runs, and {current} the others"),
        None if current == version => String::new(),
        None => format!("; new runs still get {current}"),
    };
    format!("{id} {version}: {done}{aside}")
}

fn row(workflow: &Value) -> [String; 4] {
    let versions = items(&workflow["versions"]).map(|it| {
        let draft = if it["released"] == true { "" } else { " (draft)" };
        let withdrawn = if it["withdrawn"] == true { " (withdrawn)" } else { "" };
        let canary = it["canary_percent"].as_u64().map(|percent| format!(" (canary, {percent}%)")).unwrap_or_default();
        format!("{}{draft}{withdrawn}{canary}", text(&it["version"]))
    });
    let aliases = workflow["aliases"].as_object().into_iter().flatten();
    let names: Vec<String> =
        versions.chain(aliases.map(|(alias, version)| format!("{alias}={}", text(version)))).collect();
    let state = if workflow["paused"] == true { "paused" } else { "active" };
    let formerly = workflow["legacy_id"].as_str().map(|id| format!(" (was {id})")).unwrap_or_default();
    [text(&workflow["workflow_id"]) + &formerly, text(&workflow["current"]), state.to_owned(), names.join(", ")]
}

fn show(context: &Context, workflows: &[Value]) -> Result<ExitCode> {
    if context.json {
        workflows.iter().for_each(print);
    } else {
        table(["WORKFLOW", "CURRENT", "STATE", "VERSIONS"], workflows.iter().map(row));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(context: &Context) -> Result<ExitCode> {
    show(context, &Client::connect(&context.settings).await?.get("/v1/workflows").list("workflows").await?)
}

pub async fn set_paused(context: &Context, chosen: Chosen, paused: bool) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let action = if paused { "pause" } else { "resume" };
    let workflows = match &chosen.workflow_id {
        Some(id) => vec![client.post(format_args!("/v1/workflows/{}/{action}", segment(id)), &json!({})).json().await?],
        None => client.post(format_args!("/v1/fleet/{action}"), &json!({})).list("workflows").await?,
    };
    show(context, &workflows)
}

pub async fn roll_back(context: &Context, Rollback { workflow_id, to }: Rollback) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let path = format!("/v1/workflows/{}/rollback", segment(&workflow_id));
    show(context, &[client.post(path, &json!({"to": to})).json().await?])
}
