//! The settings that the fleet stores.

use std::collections::BTreeMap;

use async_trait::async_trait;
use axum::Json;
use axum::extract::Path;
use quorate_runtime::Refusable;
use quorate_wire::Code;
use serde::Deserialize;
use serde_json::json;

use super::access::{Admin, Allowed, Reader};
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result};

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

    async fn show_settings(&self) -> JsonReply {
        Ok(Json(json!({"settings": self.settings()?.list().await?})))
    }
}

pub async fn list(caller: Reader) -> JsonReply {
    caller.check_is_unbound()?;
    caller.show_settings().await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewValue {
    value: String,
}

pub async fn set(caller: Admin, Path(name): Path<String>, Given(NewValue { value }): Given<NewValue>) -> JsonReply {
    caller.settings()?.change(&name, Some(&value)).await??;
    caller.record(Did::SetSetting, name, json!({"value": value})).await?;
    caller.show_settings().await
}

pub async fn unset(caller: Admin, Path(name): Path<String>) -> JsonReply {
    caller.settings()?.change(&name, None).await??;
    caller.record(Did::UnsetSetting, name, json!({})).await?;
    caller.show_settings().await
}
