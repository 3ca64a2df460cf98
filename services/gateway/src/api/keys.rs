//! Making, listing and revoking keys.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use axum::Json;
use axum::extract::Path;
use quorate_wire::{Code, TENANT, check_label, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::Admin;
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result, Routes};
use crate::keys::{self, ApiKey, Scope};

const TOKEN_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const MOST_NAME_BYTES: usize = 256;
const MOST_IN_A_LIST: usize = 100;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list, create)).routes(routes!(revoke))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    #[schema(min_length = 1, max_length = 256)]
    owner: String,
    #[serde(default)]
    scopes: BTreeSet<Scope>,
    #[serde(default)]
    #[schema(max_items = 100)]
    groups: Vec<String>,
    /// With any, it is a token for web pages.
    #[serde(default)]
    #[schema(value_type = Vec<String>, max_items = 100)]
    workflows: BTreeSet<String>,
    /// The sites that may use a token.
    #[serde(default)]
    #[schema(max_items = 100)]
    origins: Vec<String>,
    tenant: Option<String>,
    #[schema(value_type = Option<u32>, minimum = 1)]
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

#[derive(Serialize, ToSchema)]
struct Key {
    id: String,
    owner: String,
    scopes: BTreeSet<Scope>,
    workflows: BTreeSet<String>,
    origins: BTreeSet<String>,
    requests_per_minute: Option<u32>,
    revoked: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    tenant: Option<String>,
    created_at: String,
    /// The secret, when the key is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    key: Option<String>,
}

fn shown(key: ApiKey) -> Key {
    Key {
        id: key.id,
        owner: key.owner,
        scopes: key.scopes,
        workflows: key.workflows,
        origins: key.origins,
        requests_per_minute: key.requests_per_minute.map(NonZeroU32::get),
        revoked: key.revoked,
        groups: key.groups,
        tenant: key.tenant,
        created_at: timestamp(key.created_at_ms),
        key: None,
    }
}

/// Make a key. Only this answer has its secret, in `key`
#[utoipa::path(
    post, path = "/v1/keys", operation_id = "createKey", extensions(("x-scope" = json!("admin"))),
    request_body = inline(NewKey),
    responses((status = 200, body = Key)),
)]
async fn create(caller: Admin, Given(wanted): Given<NewKey>) -> JsonReply<Key> {
    let wanted = wanted.checked()?;
    let registry = &caller.runtime.registry;
    for id in &wanted.workflows {
        keys::check_is_for_the_public(&registry.entry(id).await??, &registry.resolve(id, None).await??.plan)?;
    }
    let (key, secret) = keys::create(&caller.runtime, wanted).await?;
    let details = json!({"owner": key.owner, "scopes": key.scopes, "groups": key.groups, "tenant": key.tenant});
    caller.record(Did::CreateKey, &key.id, details).await?;
    Ok(Json(Key { key: Some(secret), ..shown(key) }))
}

#[derive(Serialize, ToSchema)]
struct Keys {
    keys: Vec<Key>,
}

/// List the keys, without their secrets
#[utoipa::path(
    get, path = "/v1/keys", operation_id = "listKeys", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = inline(Keys))),
)]
async fn list(caller: Admin) -> JsonReply<Keys> {
    Ok(Json(Keys { keys: keys::list(&caller.runtime).await?.into_iter().map(shown).collect() }))
}

/// Make a key useless
#[utoipa::path(
    delete, path = "/v1/keys/{id}", operation_id = "revokeKey", extensions(("x-scope" = json!("admin"))),
    responses((status = 200, body = Key)),
)]
async fn revoke(caller: Admin, Path(id): Path<String>) -> JsonReply<Key> {
    let unknown = || ApiError::of(Code::UnknownId, "no key has that id; `quorate keys list` shows them");
    let key = keys::revoke(&caller.runtime, &id).await?.ok_or_else(unknown)?;
    caller.record(Did::RevokeKey, &key.id, json!({"owner": key.owner})).await?;
    Ok(Json(shown(key)))
}
