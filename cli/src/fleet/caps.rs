//! `quorate caps`.

use std::process::ExitCode;

use axum::http::Method;
use quorate_flow::caps::{Account, Period, Spender};
use serde_json::{Value, json};

use super::client::Client;
use super::usage::money;
use crate::Context;
use crate::failure::Result;
use crate::output::{note, print, table, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set one. Once it is reached, new runs are held until the day or the month is over
    Set {
        #[command(flatten)]
        on: On,
        /// In the unit of the models' prices
        #[arg(value_parser = cost)]
        cost: f64,
        /// Refuse new runs, and do not hold them
        #[arg(long)]
        refuse: bool,
    },
    /// Remove one
    Unset(On),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("spender").required(true))]
pub struct On {
    /// '*' stands for each tenant that has no cap of its own
    #[arg(long, group = "spender", value_parser = super::choosing::tenant, value_name = "NAME")]
    tenant: Option<String>,
    /// With the children of its runs. '*' stands for each that has no cap of its own
    #[arg(long, group = "spender", value_name = "WORKFLOW_ID")]
    workflow: Option<String>,
    /// day or month, in UTC
    #[arg(long, value_parser = |text: &str| text.parse::<Period>().map_err(|_| "give day or month"))]
    per: Period,
}

impl From<On> for Account {
    fn from(On { tenant, workflow, per }: On) -> Self {
        let of = if tenant.is_some() { Spender::Tenant } else { Spender::Workflow };
        Self { of, name: tenant.or(workflow).unwrap_or_default(), per }
    }
}

fn cost(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|cost: &f64| cost.is_finite() && *cost > 0.0)
        .ok_or("give a number above 0, such as 25 or 0.50")
}

fn row(cap: &Value) -> [String; 6] {
    let on = format!("{} {}", text(&cap["of"]), text(&cap["name"]));
    let state = if cap["reached"] == true { "reached" } else { "" };
    [on, text(&cap["per"]), money(&cap["cap"]), money(&cap["spent"]), text(&cap["action"]), state.to_owned()]
}

pub async fn execute(context: &Context, command: Option<Command>) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let call = match command {
        None => client.get("/v1/caps"),
        Some(Command::Set { on, cost, refuse }) => {
            let mut cap = json!(Account::from(on));
            cap["cap"] = cost.into();
            cap["action"] = if refuse { "refuse" } else { "hold" }.into();
            client.call(Method::PUT, "/v1/caps").body(cap.to_string())
        }
        Some(Command::Unset(on)) => {
            let Account { of, name, per } = on.into();
            client.call(Method::DELETE, "/v1/caps").with("of", of).with("name", name).with("per", per)
        }
    };
    let caps = call.list("caps").await?;
    if caps.is_empty() {
        note("no cap is set");
    } else if context.json {
        caps.iter().for_each(print);
    } else {
        table(["ON", "PER", "CAP", "SPENT", "ACTION", ""], caps.iter().map(row));
    }
    Ok(ExitCode::SUCCESS)
}
