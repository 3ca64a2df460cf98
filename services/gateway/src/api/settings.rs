//! The settings that the fleet stores.

use std::collections::BTreeMap;

use async_trait::async_trait;
use axum::Json;
use axum::extract::Path;
use quorate_runtime::Refusable;
use quorate_wire::Code;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Admin, Allowed, Reader};
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result, Routes};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(set, unset))
}

#[derive(Serialize, ToSchema)]
struct Settings {
    settings: BTreeMap<String, String>,
}

/// Some are properties of the broker's streams, which the ports do not reach.
#[async_trait]
pub trait FleetSettings: Send + Sync {
    async fn list(&self) -> quorate_runtime::Result<BTreeMap<String, String>>;
    /// Without a value, it gets its default again.
    async fn change(&self, name: &str, value: Option<&str>) -> Refusable<()>;
}

impl<const ANY_OF: u8> Allowed<ANY_OF> {
    fn settings(&self) -> Result<&dyn FleetSettings> {
        let settings = self.api.options.settings.get().map(Box::as_ref);
        settings.ok_or_else(|| ApiError::again(Code::Unavailable, "the gateway is starting"))
    }

    async fn show_settings(&self) -> JsonReply<Settings> {
        Ok(Json(Settings { settings: self.settings()?.list().await? }))
    }
}

/// The settings that the fleet stores
#[utoipa::path(
    get, path = "/v1/settings", operation_id = "listSettings", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = inline(Settings))),
)]
async fn list(caller: Reader) -> JsonReply<Settings> {
    caller.check_is_unbound()?;
    caller.show_settings().await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewValue {
    value: String,
}

/// Change a setting
#[utoipa::path(
    put, path = "/v1/settings/{name}", operation_id = "setSetting", extensions(("x-scope" = json!("admin"))),
    request_body = inline(NewValue),
    responses((status = 200, body = inline(Settings))),
)]
async fn set(
    caller: Admin,
    Path(name): Path<String>,
    Given(NewValue { value }): Given<NewValue>,
) -> JsonReply<Settings> {
    caller.settings()?.change(&name, Some(&value)).await??;
    caller.record(Did::SetSetting, name, json!({"value": value})).await?;
    caller.show_settings().await
}

/// Give a setting its default again
#[utoipa::path(
    delete, path = "/v1/settings/{name}", operation_id = "unsetSetting", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = inline(Settings))),
)]
async fn unset(caller: Admin, Path(name): Path<String>) -> JsonReply<Settings> {
    caller.settings()?.change(&name, None).await??;
    caller.record(Did::UnsetSetting, name, json!({})).await?;
    caller.show_settings().await
}
