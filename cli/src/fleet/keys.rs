//! `quorate keys`.

use std::num::NonZeroU32;
use std::process::ExitCode;

use axum::http::Method;
use quorate_gateway::keys::Scope;
use serde_json::{Value, json};

use super::client::{Client, segment};
use crate::Context;
use crate::failure::Result;
use crate::output::{items, note, print, say, table, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print it. The API takes no request without one, unless it is `keyless` and none has been made
    Create {
        /// Whose it is. Runs and approvals are recorded under this name
        owner: String,
        /// trigger, read, approve or admin, with commas between
        #[arg(long, value_delimiter = ',', value_parser = scope, required_unless_present = "workflow")]
        scope: Vec<Scope>,
        /// The groups that its owner counts as among a gate's approvers, with commas between
        #[arg(long, value_delimiter = ',', value_name = "NAME", conflicts_with = "workflow")]
        group: Vec<String>,
        /// Make a token for web pages, which can only start the releases of these workflows
        #[arg(long, value_delimiter = ',', value_name = "WORKFLOW_ID")]
        workflow: Vec<String>,
        /// The sites that may use the token, such as https://shop.example.com
        #[arg(long, value_delimiter = ',', value_name = "URL")]
        origin: Vec<String>,
        /// Make its runs this tenant's, and show it no others
        #[arg(long, value_parser = super::choosing::tenant, value_name = "NAME")]
        tenant: Option<String>,
        /// The most requests in a minute, at each gateway. For a token, 60 by default
        #[arg(long, value_name = "COUNT")]
        rate: Option<NonZeroU32>,
    },
    /// List the keys, without their secrets
    List,
    /// Make a key useless, at once
    Revoke {
        /// The key's id, as `keys list` shows it
        id: String,
    },
}

fn scope(text: &str) -> std::result::Result<Scope, &'static str> {
    let known = Scope::ALL.into_iter().find(|scope| scope.name().eq_ignore_ascii_case(text.trim()));
    known.ok_or("the scopes are trigger, read, approve and admin")
}

fn row(key: &Value) -> [String; 5] {
    let lists = ["scopes", "groups", "workflows", "origins"].into_iter().flat_map(|name| items(&key[name]));
    let tenant = key["tenant"].as_str().map(|tenant| format!("tenant={tenant}"));
    let allowed: Vec<String> = lists.map(text).chain(tenant).collect();
    let state = if key["revoked"] == true { "revoked" } else { "valid" };
    [text(&key["id"]), text(&key["owner"]), state.to_owned(), text(&key["created_at"]), allowed.join(" ")]
}

pub async fn execute(context: &Context, command: Command) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    match command {
        Command::Create { owner, scope, group, workflow, origin, tenant, rate } => {
            let wanted = json!({
                "owner": owner,
                "scopes": scope,
                "groups": group,
                "workflows": workflow,
                "origins": origin,
                "tenant": tenant,
                "requests_per_minute": rate,
            });
            let key = client.post("/v1/keys", &wanted).json().await?;
            if context.json {
                print(key);
            } else {
                note(format_args!("Its id is {}. The key is shown only this once:", text(&key["id"])));
                say(text(&key["key"]));
            }
        }
        Command::List => {
            let keys = client.get("/v1/keys").list("keys").await?;
            if context.json {
                keys.iter().for_each(print);
            } else {
                table(["ID", "OWNER", "STATE", "CREATED", "ALLOWS"], keys.iter().map(row));
            }
        }
        Command::Revoke { id } => {
            let key = client.call(Method::DELETE, format_args!("/v1/keys/{}", segment(&id))).json().await?;
            if context.json { print(key) } else { say(format_args!("{id}: revoked")) }
        }
    }
    Ok(ExitCode::SUCCESS)
}
