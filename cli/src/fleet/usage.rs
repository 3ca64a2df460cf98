//! `quorate usage`.

use std::process::ExitCode;

use quorate_wire::to_millionths;
use serde_json::Value;

use super::choosing::{LabelArguments, time};
use super::client::Client;
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{aligned, counted, items, note, print, text};

const LONGEST_BAR: u64 = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// Any of workflow, root, version, model, step, day, tenant and label:NAME, with commas between
    #[arg(long, value_delimiter = ',', default_value = "workflow")]
    by: Vec<String>,
    /// Only those of this workflow
    #[arg(long, value_name = "WORKFLOW_ID")]
    workflow: Option<String>,
    #[command(flatten)]
    labels: LabelArguments,
    /// A time, a date, or how long ago, such as 7d
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<u64>,
    /// Only what came before this. A date stands for its start, so that day is left out
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<u64>,
    /// By default, a table
    #[arg(long, conflicts_with = "json")]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Chart,
    Csv,
}

pub async fn usage(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    if arguments.since.zip(arguments.until).is_some_and(|(since, until)| until <= since) {
        let fault = "--until is not after --since; a date stands for its start, so give the day after the last";
        return Err(Failure::Invalid(fault.to_owned()));
    }
    let labels = arguments.labels.read()?;
    let client = Client::connect(&context.settings).await?;
    let call = client.get("/v1/usage").with("by", arguments.by.join(",")).with_any("workflow_id", arguments.workflow);
    let call = call.with_labels(&labels).with_times(arguments.since, arguments.until);
    let report = call.json().await?;
    match arguments.format {
        _ if context.json => items(&report["rows"]).for_each(print),
        Some(Format::Csv) => print(call.with("format", "csv").text().await?.trim_end()),
        _ if report["rows"].get(0).is_none() => note("no call to a model matches"),
        Some(Format::Chart) => chart(&report),
        Some(Format::Table) | None => table(&report),
    }
    let total = &report["total"];
    if let calls @ 1.. = count(total, "unknown_calls") {
        note(format_args!(
            "apart from these, {} lost or under way: at most {} tokens, and a cost of {}",
            counted(calls as usize, "call"),
            total["unknown_tokens_at_most"],
            money(&total["unknown_cost_at_most"])
        ));
    }
    if let calls @ 1.. = count(total, "unpriced_calls") {
        note(format_args!("the cost leaves out {} to models without prices", counted(calls as usize, "call")));
    }
    Ok(ExitCode::SUCCESS)
}

fn count(row: &Value, name: &str) -> u64 {
    row[name].as_u64().unwrap_or(0)
}

fn millionths(cost: &Value) -> u64 {
    cost.as_f64().map_or(0, to_millionths)
}

/// Small sums keep their digits.
pub fn money(cost: &Value) -> String {
    let digits = if millionths(cost).is_multiple_of(10_000) { 2 } else { 6 };
    format!("{:.digits$}", cost.as_f64().unwrap_or(0.0))
}

fn values_of(report: &Value, row: &Value) -> Vec<String> {
    items(&report["by"]).map(|dimension| row[text(dimension)].as_str().unwrap_or("-").to_owned()).collect()
}

fn header(report: &Value, sums: &[&str]) -> Vec<String> {
    let dimensions = items(&report["by"]).map(|dimension| text(dimension).to_uppercase());
    dimensions.chain(sums.iter().map(|name| name.to_string())).collect()
}

fn table(report: &Value) {
    let line = |mut cells: Vec<String>, row: &Value| {
        cells.extend(["calls", "input_tokens", "output_tokens"].map(|name| text(&row[name])));
        cells.extend([money(&row["cost"]), text(&row["unknown_calls"])]);
        cells
    };
    let mut lines = vec![header(report, &["CALLS", "TOKENS IN", "TOKENS OUT", "COST", "UNKNOWN CALLS"])];
    lines.extend(items(&report["rows"]).map(|row| line(values_of(report, row), row)));
    let mut of_total = vec![String::new(); items(&report["by"]).count()];
    of_total[0] = "(total)".to_owned();
    lines.push(line(of_total, &report["total"]));
    aligned(lines);
}

/// Of cost or, if no model has prices, of tokens.
fn chart(report: &Value) {
    let has_cost = millionths(&report["total"]["cost"]) > 0;
    let tokens = |row: &Value| count(row, "input_tokens") + count(row, "output_tokens");
    let size = |row: &Value| if has_cost { millionths(&row["cost"]) } else { tokens(row) };
    let largest = items(&report["rows"]).map(size).max().unwrap_or(0).max(1);
    let mut lines = vec![header(report, &[if has_cost { "COST" } else { "TOKENS" }, ""])];
    for row in items(&report["rows"]) {
        let figure = if has_cost { money(&row["cost"]) } else { size(row).to_string() };
        let bar = "█".repeat((size(row) * LONGEST_BAR).div_ceil(largest) as usize);
        lines.push([values_of(report, row), vec![figure, bar]].concat());
    }
    aligned(lines);
}
