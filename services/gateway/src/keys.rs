//! API keys. Only a key's digest is stored, and it names the subject, so finding one takes a single read.
//!
//! Someone who signs in gets a session, which is a key that expires and is not listed.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use quorate_plan::Plan;
use quorate_runtime::{RegistryEntry, Result, Runtime, stamp, unstamp};
use quorate_wire::{Code, Error, Message};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

const ID_LENGTH: usize = 12;
const SESSION_PREFIX: &str = "qs_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Trigger,
    Read,
    Approve,
    /// It includes the others.
    Admin,
}

impl Scope {
    pub const ALL: [Self; 4] = [Self::Trigger, Self::Read, Self::Approve, Self::Admin];

    pub fn name(self) -> &'static str {
        ["trigger", "read", "approve", "admin"][self as usize]
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ApiKey {
    /// The start of its digest.
    pub id: String,
    pub owner: String,
    pub scopes: BTreeSet<Scope>,
    /// If there are any, it is a token: it can start the releases of these, and may be shown to the public.
    pub workflows: BTreeSet<String>,
    /// The sites whose pages may use it.
    pub origins: BTreeSet<String>,
    pub requests_per_minute: Option<NonZeroU32>,
    pub created_at_ms: u64,
    /// It is kept, so that revoking the last key does not open the API.
    pub revoked: bool,
    /// Its owner counts as each of these among a gate's approvers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Only a session has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at_ms: Option<u64>,
    /// Its runs are this tenant's, and it sees no others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

impl ApiKey {
    pub fn is_token(&self) -> bool {
        !self.workflows.is_empty()
    }

    fn has_expired(&self, now_ms: u64) -> bool {
        self.expires_at_ms.is_some_and(|time| time <= now_ms)
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}

/// Whether a token may start this version.
pub fn check_is_for_the_public(entry: &RegistryEntry, plan: &Plan) -> std::result::Result<(), Error> {
    let refuse = |reason: &str| Err(Error::fatal(Code::Forbidden, format!("a token cannot start {reason}")));
    match entry.versions.get(&plan.workflow.version) {
        // Anyone could take the key of an order before its application does, or read that run's result.
        _ if plan.idempotency_key.is_some() => refuse("a workflow that makes its idempotency key of its input"),
        Some(version) if version.released && !version.withdrawn => Ok(()),
        _ => refuse("a draft, or a version that was rolled back from"),
    }
}

/// As a browser would send it, or `None` if the text is more than a scheme, a host and a port.
pub fn origin(text: &str) -> Option<String> {
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| url.origin().is_tuple() && url.path() == "/" && url.query().is_none())?;
    Some(url.origin().ascii_serialization())
}

/// A key is random and long, so a quick hash is enough.
fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn subject(runtime: &Runtime, digest: &str) -> String {
    runtime.bus.subjects.of(format_args!("state.key.{digest}"))
}

fn subject_of_secret(runtime: &Runtime, secret: &str) -> String {
    match secret.starts_with(SESSION_PREFIX) {
        true => runtime.bus.subjects.of(format_args!("state.session.{}", digest(secret))),
        false => subject(runtime, &digest(secret)),
    }
}

/// Returns the secret too. It cannot be had again.
pub async fn create(runtime: &Runtime, key: ApiKey) -> Result<(ApiKey, String)> {
    let prefix = if key.expires_at_ms.is_some() { SESSION_PREFIX } else { "qk_" };
    let secret = format!("{prefix}{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
    let key = ApiKey { id: digest(&secret)[..ID_LENGTH].to_owned(), created_at_ms: runtime.now_ms(), ..key };
    runtime.bus.broker.append(&Message::bare(subject_of_secret(runtime, &secret), stamp(&key))).await?;
    Ok((key, secret))
}

pub(crate) async fn end_session(runtime: &Runtime, secret: &str) -> Result<()> {
    if secret.starts_with(SESSION_PREFIX) {
        runtime.bus.broker.purge(&subject_of_secret(runtime, secret)).await?;
    }
    Ok(())
}

/// They are stored in the order in which they expire, unless their length has been changed.
pub(crate) async fn remove_expired_sessions(runtime: &Runtime) -> Result<()> {
    let broker = &runtime.bus.broker;
    while let Some(oldest) = broker.next(&runtime.bus.subjects.of("state.session.*"), 1).await?
        && unstamp::<ApiKey>(&oldest.message.body)?.has_expired(runtime.now_ms())
    {
        broker.delete(&oldest).await?;
    }
    Ok(())
}

async fn stored(runtime: &Runtime) -> Result<Vec<(String, ApiKey)>> {
    let all = runtime.bus.broker.scan(&subject(runtime, "*")).await?;
    all.into_iter().map(|it| Ok((it.message.subject, unstamp(&it.message.body)?))).collect()
}

pub async fn list(runtime: &Runtime) -> Result<Vec<ApiKey>> {
    Ok(stored(runtime).await?.into_iter().map(|(_, key)| key).collect())
}

pub async fn revoke(runtime: &Runtime, id: &str) -> Result<Option<ApiKey>> {
    let Some((subject, key)) = stored(runtime).await?.into_iter().find(|(_, key)| key.id == id) else {
        return Ok(None);
    };
    let key = ApiKey { revoked: true, ..key };
    runtime.bus.broker.append(&Message::bare(subject, stamp(&key))).await?;
    Ok(Some(key))
}

/// `None` if it is unknown, revoked or expired.
pub(crate) async fn find(runtime: &Runtime, secret: &str) -> Result<Option<ApiKey>> {
    let stored = runtime.shared_reads.last(&subject_of_secret(runtime, secret)).await?;
    let key = stored.map(|it| unstamp::<ApiKey>(&it.message.body)).transpose()?;
    Ok(key.filter(|key| !key.revoked && !key.has_expired(runtime.now_ms())))
}

pub async fn are_in_use(runtime: &Runtime) -> Result<bool> {
    Ok(runtime.shared_reads.last(&subject(runtime, "*")).await?.is_some())
}
