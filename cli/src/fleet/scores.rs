//! `quorate scores`.

use std::process::ExitCode;

use serde_json::Value;

use super::choosing::{LabelArguments, time};
use super::client::{Client, segment};
use crate::Context;
use crate::failure::Result;
use crate::output::{items, note, print, say, table, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// The workflow's id
    workflow_id: String,
    #[command(flatten)]
    labels: LabelArguments,
    /// Only the runs that began then or later: a time, a date, or how long ago, such as 7d
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<u64>,
    /// Only the runs that began before then
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<u64>,
}

fn share(rate: &Value, interval: &Value) -> String {
    let percent = |share: &Value| share.as_f64().map(|share| (100.0 * share).round());
    match [rate, &interval["low"], &interval["high"]].map(percent) {
        [Some(rate), Some(low), Some(high)] => format!("{rate}% ({low} to {high})"),
        _ => "-".to_owned(),
    }
}

fn row(version: &Value, scorer: &Value) -> [String; 9] {
    let agreement = &scorer["agreement"];
    [
        text(&version["version"]),
        text(&scorer["name"]),
        text(&scorer["passed"]),
        text(&scorer["failed"]),
        text(&scorer["unscored"]),
        share(&scorer["pass_rate"], &scorer["interval"]),
        agreement["runs"].as_u64().unwrap_or(0).to_string(),
        share(&agreement["rate"], &agreement["interval"]),
        agreement["kappa"].as_f64().map_or("-".to_owned(), |kappa| format!("{kappa:.2}")),
    ]
}

pub async fn show(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let labels = arguments.labels.read()?;
    let client = Client::connect(&context.settings).await?;
    let call = client.get(format!("/v1/workflows/{}/scores", segment(&arguments.workflow_id)));
    let report = call.with_labels(&labels).with_times(arguments.since, arguments.until).json().await?;
    let versions = || items(&report["versions"]);
    if context.json {
        versions().for_each(print);
        return Ok(ExitCode::SUCCESS);
    }
    let rows: Vec<_> = versions().flat_map(|it| items(&it["scorers"]).map(move |scorer| row(it, scorer))).collect();
    if rows.is_empty() {
        note("no run has been scored; a contract's `scoring` names the scorers");
    } else {
        table(["VERSION", "SCORER", "PASSED", "FAILED", "UNSCORED", "PASS RATE", "REVIEWED", "AGREES", "KAPPA"], rows);
    }
    for version in versions() {
        let [feedback, reviews] = [&version["feedback"], &version["reviews"]];
        say(format_args!(
            "{}: feedback is {} good and {} bad; reviews are {} good and {} bad, and {} awaited",
            text(&version["version"]),
            feedback["good"],
            feedback["bad"],
            reviews["good"],
            reviews["bad"],
            reviews["awaited"]
        ));
    }
    Ok(ExitCode::SUCCESS)
}
