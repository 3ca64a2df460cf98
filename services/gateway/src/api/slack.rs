//! What people do in Slack: pressing a message's buttons, and sending a dialog.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response as HttpResponse};
use quorate_flow::waits::{Responder, check_responder};
use quorate_runtime::{Refusable, Runtime};
use quorate_wire::{Code, Data, Decided, Error, Part, Response, Wait, WaitId};
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::request::{read, text_of};
use super::signed::{is_hmac_of, recent_time, secret_in};
use super::{Api, ApiError, Result, Routes};
use crate::slack::blocks::{self, Button};
use crate::slack::{Failure, Posted, Slack};

const MAX_BODY_BYTES: usize = 1 << 20;

fn verify(slack: &Slack, headers: &HeaderMap, body: &[u8], now_ms: u64) -> Result<()> {
    let secret = secret_in(&slack.signing_secret_env)?;
    let time = recent_time(headers, "x-slack-request-timestamp", now_ms)?;
    let signature = text_of(headers, "x-slack-signature").and_then(|it| hex::decode(it.strip_prefix("v0=")?).ok());
    if is_hmac_of(&signature.unwrap_or_default(), secret.as_bytes(), &[b"v0:", time.as_bytes(), b":", body]) {
        return Ok(());
    }
    Err(ApiError::of(Code::SignatureInvalid, "x-slack-signature is not that of the time and the body"))
}

struct Interaction<'a> {
    slack: &'a Slack,
    runtime: &'a Runtime,
    payload: &'a Value,
    id: WaitId,
    wait: Wait,
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(interact))
}

/// A button that was pressed in Slack, or a dialog that was sent
///
/// This is the Slack app's request URL, and the form's `payload` is the interaction as JSON. Without `[slack]` in the
/// gateway's settings, the answer is 404.
#[utoipa::path(
    post, path = "/v1/slack", operation_id = "slackInteraction", security(()),
    params(
        ("X-Slack-Request-Timestamp" = String, Header, description = "Within five minutes of the gateway's time"),
        ("X-Slack-Signature" = String, Header, description = "`v0=` and an HMAC-SHA256 in hex"),
    ),
    request_body(content = Object, content_type = "application/x-www-form-urlencoded"),
    responses(
        (
            status = 200,
            description = "There is a body only for a dialog whose value is refused, with the errors to show",
        ),
    ),
)]
async fn interact(State(api): State<Arc<Api>>, headers: HeaderMap, body: Body) -> Result<HttpResponse> {
    let unknown = || ApiError::of(Code::UnknownRoute, "the gateway's settings have no `[slack]`");
    let slack = api.options.slack.as_ref().ok_or_else(unknown)?;
    let runtime = api.runtime()?;
    let body = read(body, MAX_BODY_BYTES).await?;
    verify(slack, &headers, &body, runtime.now_ms())?;
    let payload = url::form_urlencoded::parse(&body).find(|(name, _)| name == "payload");
    let payload: &Value = &payload.and_then(|(_, text)| serde_json::from_str(&text).ok()).unwrap_or_default();
    let is_dialog = payload["type"] == "view_submission";
    let named = if is_dialog { &payload["view"]["private_metadata"] } else { &payload["actions"][0]["value"] };
    // Slack also tells of what needs no answer.
    let Some(id) = named.as_str().and_then(WaitId::parse) else { return Ok(StatusCode::OK.into_response()) };
    let wait = runtime.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?;
    let wait = wait.filter(|wait| wait.kind().is_for_a_person() && !wait.terms.is_for_caller());
    let wait =
        wait.ok_or_else(|| ApiError::of(Code::UnknownId, "nothing waits under that id, or it is no longer kept"))?;
    let interaction = Interaction { slack, runtime, payload, id, wait };
    if is_dialog {
        return interaction.submit().await;
    }
    match interaction.press().await {
        Ok(()) => Ok(StatusCode::OK.into_response()),
        Err(Failure::Runtime(error)) => Err(error.into()),
        Err(Failure::Slack(reason, _)) => Err(ApiError::again(Code::Unavailable, format!("Slack: {reason}"))),
    }
}

impl Interaction<'_> {
    fn responder(&self) -> std::result::Result<Responder, Error> {
        let id = self.payload["user"]["id"].as_str().unwrap_or_default();
        let unknown =
            || Error::fatal(Code::NotAnApprover, format!("your id, {id}, is not among the gateway's `slack.users`"));
        let user = self.slack.users.get(id).ok_or_else(unknown)?;
        Ok(Responder { groups: user.groups.clone(), ..Responder::named(&user.name) })
    }

    async fn respond(&self, decision: Decided, data: Option<Data>) -> Refusable<()> {
        let response =
            Response { decision: decision.into(), reason: "in Slack".to_owned(), data, ..Response::default() };
        match self.responder() {
            Ok(responder) => {
                Ok(self.runtime.waits.respond(self.wait.kind(), &self.id, &responder, response).await?.map(drop))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// The event of a decision updates the message. A refusal is shown only to whoever pressed.
    async fn press(&self) -> std::result::Result<(), Failure> {
        let done = match self.payload["actions"][0]["action_id"].as_str().and_then(|id| id.parse().ok()) {
            Some(Button::Yes) => self.respond(Decided::Yes, None).await?,
            Some(Button::No) => self.respond(Decided::No, None).await?,
            Some(Button::Fill) => self.open_dialog().await?,
            None => Ok(()),
        };
        let Err(refusal) = done else { return Ok(()) };
        let text_at = |field: &str| self.payload["container"][field].as_str().unwrap_or_default().to_owned();
        let posted = Posted { channel: text_at("channel_id"), ts: text_at("message_ts") };
        let reason: Vec<Value> = blocks::sections(&refusal.message).into_iter().take(1).collect();
        let user = &self.payload["user"]["id"];
        let notice = json!({"channel": posted.channel, "user": user, "text": "That was refused.", "blocks": reason});
        let told = self.slack.call("chat.postEphemeral", notice).await;
        // A wait that its run's end has withdrawn has no event.
        self.slack.close(self.runtime, &self.id, &self.wait, posted).await?;
        told.map(drop)
    }

    async fn open_dialog(&self) -> std::result::Result<std::result::Result<(), Error>, Failure> {
        let open = self.runtime.waits.find_open(self.wait.kind(), &self.id).await?;
        let allowed = open.and_then(|wait| check_responder(&wait, &self.responder()?));
        if let (Ok(()), Some(form)) = (&allowed, &self.wait.form) {
            let view = blocks::dialog(&self.id, &self.wait, form);
            self.slack.call("views.open", json!({"trigger_id": self.payload["trigger_id"], "view": view})).await?;
        }
        Ok(allowed)
    }

    /// After a refusal, the dialog stays open with what was typed.
    async fn submit(&self) -> Result<HttpResponse> {
        let form = self.wait.form.as_deref().ok_or_else(|| ApiError::invalid("it takes no value"))?;
        let data = Data::within_limits(blocks::filled(form, &self.payload["view"]["state"]["values"]));
        let done = match data {
            Ok(data) => self.respond(Decided::Yes, Some(data)).await?,
            Err(excess) => Err(Error::fatal(Code::ValueTooLarge, format!("it {excess}"))),
        };
        let Err(refusal) = done else { return Ok(StatusCode::OK.into_response()) };
        Ok(Json(json!({"response_action": "errors", "errors": {blocks::first_block(form): refusal.message}}))
            .into_response())
    }
}
