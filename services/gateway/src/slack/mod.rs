//! Approvals and questions as messages in Slack, which are kept up to date.
//!
//! An event only says which wait to look at. The message is made from the journal, so events may repeat or overtake each other.

pub(crate) mod blocks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_bus::Delivery;
use quorate_runtime::{Handled, Handler, Intake, Runtime, Seat, persist};
use quorate_wire::{Part, Response, Wait, WaitId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

const SUBJECTS: [&str; 4] = ["approval.requested", "approval.decided", "question.requested", "question.decided"];
/// Slack takes about one message a second for a channel.
const AT_ONCE: usize = 2;
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
const FINAL_FOR_AN_UPDATE: [&str; 6] = [
    "message_not_found",
    "cant_update_message",
    "edit_window_closed",
    "channel_not_found",
    "is_inactive",
    "is_archived",
];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    pub token_env: String,
    pub signing_secret_env: String,
    channel: String,
    /// By approver, for those who have a channel of their own.
    #[serde(default)]
    channels: BTreeMap<String, String>,
    /// By their ids in Slack. Nobody else can decide there.
    pub(crate) users: BTreeMap<String, User>,
    console_url: Option<url::Url>,
    api_url: Option<url::Url>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct User {
    pub name: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

/// Where a message is.
#[derive(Serialize, Deserialize)]
pub(crate) struct Posted {
    pub channel: String,
    pub ts: String,
}

pub(crate) enum Failure {
    Runtime(quorate_runtime::Error),
    /// With how long to wait before trying again.
    Slack(String, Duration),
}

impl From<quorate_runtime::Error> for Failure {
    fn from(error: quorate_runtime::Error) -> Self {
        Self::Runtime(error)
    }
}

impl Slack {
    pub(crate) async fn call(&self, method: &str, arguments: Value) -> Result<Value, Failure> {
        let failed = |reason: String| Failure::Slack(reason, AFTER_A_FAILURE);
        let token = std::env::var(&self.token_env)
            .map_err(|_| Failure::Slack(format!("{} is not set", self.token_env), AFTER_A_REFUSAL))?;
        let base = self.api_url.as_ref().map_or("https://slack.com/api", url::Url::as_str).trim_end_matches('/');
        let request = crate::http_client().map_err(|error| failed(error.to_string()))?.post(format!("{base}/{method}"));
        let request = request.bearer_auth(token).header("content-type", "application/json; charset=utf-8");
        let answer = request.body(arguments.to_string()).send().await.map_err(|error| failed(error.to_string()))?;
        let status = answer.status();
        if !status.is_success() {
            let seconds = answer.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
            return Err(Failure::Slack(
                format!("{method}: {status}"),
                seconds.map_or(AFTER_A_FAILURE, Duration::from_secs),
            ));
        }
        let body = answer.bytes().await.map_err(|error| failed(error.to_string()))?;
        let answer: Value = serde_json::from_slice(&body).map_err(|error| failed(error.to_string()))?;
        if answer["ok"] != true {
            return Err(Failure::Slack(format!("{method}: {}", answer["error"]), AFTER_A_REFUSAL));
        }
        Ok(answer)
    }

    fn channel_for(&self, wait: &Wait) -> &str {
        let own = |approver: &String| self.channels.iter().find(|(name, _)| name.eq_ignore_ascii_case(approver));
        wait.terms.approvers.iter().find_map(own).map_or(&self.channel, |(_, channel)| channel)
    }

    /// `None` while it is open.
    async fn ending(runtime: &Runtime, id: &WaitId, wait: &Wait) -> quorate_runtime::Result<Option<String>> {
        let Err(refusal) = runtime.waits.find_open(wait.kind(), id).await? else { return Ok(None) };
        let response = runtime.journal.read_archived::<Response>(&id.run, &id.key(Part::Response)).await?;
        Ok(Some(response.filter(Response::is_answer).map_or(format!("Closed: {}", refusal.message), |it| {
            blocks::decided(wait, &it, runtime.options.get().metadata_only)
        })))
    }

    fn message(&self, runtime: &Runtime, id: &WaitId, wait: &Wait, ending: Option<&str>) -> Value {
        blocks::message(id, wait, ending, self.console_url.as_ref(), runtime.options.get().metadata_only)
    }

    /// Takes the buttons from a message whose wait is over, and says what became of that.
    pub(crate) async fn close(
        &self,
        runtime: &Runtime,
        id: &WaitId,
        wait: &Wait,
        posted: Posted,
    ) -> Result<(), Failure> {
        let Some(ending) = Self::ending(runtime, id, wait).await? else { return Ok(()) };
        let mut message = self.message(runtime, id, wait, Some(&ending));
        message["channel"] = posted.channel.into();
        message["ts"] = posted.ts.into();
        match self.call("chat.update", message).await {
            Err(Failure::Slack(reason, _)) if FINAL_FOR_AN_UPDATE.iter().any(|error| reason.contains(error)) => {
                tracing::warn!("Slack: {reason}; the message stays as it is");
                Ok(())
            }
            updated => updated.map(drop),
        }
    }

    /// A message's place is stored before its wait is read again. A decision is stored before that place is read. So one of
    /// the two updates the message.
    async fn bring_up_to_date(&self, runtime: &Runtime, id: &WaitId) -> Result<(), Failure> {
        let wait = runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
        let Some(wait) = wait.filter(|wait| !wait.terms.is_for_caller()) else { return Ok(()) };
        let key = json!({"slack": id.to_string(), "at_ms": wait.at_ms});
        let posted = match runtime.cache.get::<Posted>(&key).await? {
            Some(posted) => posted,
            None if Self::ending(runtime, id, &wait).await?.is_some() => return Ok(()),
            None => {
                let mut message = self.message(runtime, id, &wait, None);
                message["channel"] = self.channel_for(&wait).into();
                let answer = self.call("chat.postMessage", message).await?;
                let posted =
                    Posted::deserialize(answer).map_err(|error| Failure::Slack(error.to_string(), AFTER_A_REFUSAL))?;
                runtime.cache.put(&key, &id.run, &posted).await?;
                posted
            }
        };
        self.close(runtime, id, &wait, posted).await
    }

    /// Returns after `stop`.
    pub async fn serve(self, runtime: Runtime, stop: CancellationToken) {
        let intake = Intake::new(&runtime, AT_ONCE);
        let notifier = Arc::new(Notifier { slack: self, runtime: runtime.clone() });
        let subscribing = async {
            for subject in SUBJECTS.map(|subject| runtime.bus.subjects.of(subject)) {
                let events =
                    persist("following waits for Slack", || runtime.bus.broker.source("slack", &subject)).await;
                intake.serve(vec![events], notifier.clone(), stop.clone());
            }
        };
        stop.run_until_cancelled(subscribing).await;
        intake.drained().await;
    }
}

struct Notifier {
    slack: Slack,
    runtime: Runtime,
}

impl Handler for Notifier {
    async fn handle(&self, delivery: &Delivery, _: &Seat) -> quorate_runtime::Result<Handled> {
        let event: Value = serde_json::from_slice(&delivery.message.body).unwrap_or_default();
        let Some(id) = event["data"]["id"].as_str().and_then(WaitId::parse) else { return Ok(Handled::Done) };
        match self.slack.bring_up_to_date(&self.runtime, &id).await {
            Ok(()) => Ok(Handled::Done),
            Err(Failure::Runtime(error)) => Err(error),
            Err(Failure::Slack(reason, pause)) => {
                tracing::warn!("Slack: {reason}; trying again");
                Ok(Handled::Later(pause))
            }
        }
    }
}
