//! Making, listing and revoking keys.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use axum::Json;
use axum::extract::Path;
use quorate_wire::{Code, TENANT, check_label, timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Admin;
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result};
use crate::keys::{self, ApiKey, Scope};

const TOKEN_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const MOST_NAME_BYTES: usize = 256;
const MOST_IN_A_LIST: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewKey {
    owner: String,
    scopes: BTreeSet<Scope>,
    groups: Vec<String>,
    workflows: BTreeSet<String>,
    origins: Vec<String>,
    tenant: Option<String>,
    requests_per_minute: Option<NonZeroU32>,
}

fn name(text: &str) -> Result<String> {
    let name = Some(text.trim()).filter(|name| (1..=MOST_NAME_BYTES).contains(&name.len()));
    name.map(str::to_owned)
        .ok_or_else(|| ApiError::invalid(format!("an owner or a group has 1 to {MOST_NAME_BYTES} bytes")))
}

fn origin(text: &str) -> Result<String> {
    let origin = keys::origin(text).filter(|origin| origin.len() <= MOST_NAME_BYTES);
    origin.ok_or_else(|| ApiError::invalid("an origin is a scheme and a host, such as https://shop.example.com"))
}

impl NewKey {
    fn fault(&self) -> Option<&'static str> {
        let is_token = !self.workflows.is_empty();
        if self.tenant.is_some() && self.scopes.contains(&Scope::Admin) {
            Some("an admin changes what all tenants run, and so cannot be bound to one")
        } else if is_token && (self.scopes.iter().any(|scope| *scope != Scope::Trigger) || !self.groups.is_empty()) {
            Some("a key that names workflows is a token, whose only scope is trigger and which has no groups")
        } else if !is_token && !self.origins.is_empty() {
            Some("origins are for tokens, which name workflows")
        } else if !is_token && self.scopes.is_empty() {
            Some("give scopes, or the workflows of a token")
        } else if [self.groups.len(), self.workflows.len(), self.origins.len()]
            .iter()
            .any(|count| *count > MOST_IN_A_LIST)
        {
            Some("a key has at most 100 groups, workflows or origins")
        } else {
            None
        }
    }

    fn checked(self) -> Result<ApiKey> {
        if let Some(fault) = self.fault() {
            return Err(ApiError::invalid(fault));
        }
        if let Some(tenant) = &self.tenant {
            check_label(TENANT, tenant).map_err(ApiError::invalid)?;
        }
        let is_token = !self.workflows.is_empty();
        Ok(ApiKey {
            owner: name(&self.owner)?,
            groups: self.groups.iter().map(|group| name(group)).collect::<Result<_>>()?,
            origins: self.origins.iter().map(|text| origin(text)).collect::<Result<_>>()?,
            tenant: self.tenant,
            scopes: self.scopes.into_iter().chain(is_token.then_some(Scope::Trigger)).collect(),
            workflows: self.workflows,
            requests_per_minute: self.requests_per_minute.or(is_token.then_some(TOKEN_REQUESTS_PER_MINUTE)),
            ..ApiKey::default()
        })
    }
}

fn shown(key: &ApiKey) -> Value {
    let mut shown = json!(key);
    shown.as_object_mut().map(|fields| fields.shift_remove("created_at_ms"));
    shown["created_at"] = timestamp(key.created_at_ms).into();
    shown
}

pub async fn create(caller: Admin, Given(wanted): Given<NewKey>) -> JsonReply {
    let wanted = wanted.checked()?;
    let registry = &caller.runtime.registry;
    for id in &wanted.workflows {
        keys::check_is_for_the_public(&registry.entry(id).await??, &registry.resolve(id, None).await??.plan)?;
    }
    let (key, secret) = keys::create(&caller.runtime, wanted).await?;
    let details = json!({"owner": key.owner, "scopes": key.scopes, "groups": key.groups, "tenant": key.tenant});
    caller.record(Did::CreateKey, &key.id, details).await?;
    let mut shown = shown(&key);
    shown["key"] = secret.into();
    Ok(Json(shown))
}

pub async fn list(caller: Admin) -> JsonReply {
    Ok(Json(json!({"keys": keys::list(&caller.runtime).await?.iter().map(shown).collect::<Value>()})))
}

pub async fn revoke(caller: Admin, Path(id): Path<String>) -> JsonReply {
    let unknown = || ApiError::of(Code::UnknownId, "no key has that id; `quorate keys list` shows them");
    let key = keys::revoke(&caller.runtime, &id).await?.ok_or_else(unknown)?;
    caller.record(Did::RevokeKey, &key.id, json!({"owner": key.owner})).await?;
    Ok(Json(shown(&key)))
}
