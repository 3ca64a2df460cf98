//! The caps on what tenants and workflows spend.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use quorate_flow::caps::{self, Account, Cap, Caps, EACH, Period, Spender};
use quorate_runtime::Runtime;
use quorate_wire::{Code, TENANT, check_label, from_millionths, to_millionths};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Admin, Reader};
use super::actions::Did;
use super::request::Given;
use super::{ApiError, JsonReply, Result, Routes};

type Spending = BTreeMap<Account, u64>;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list, set, unset))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cap)]
struct ShownCap {
    of: Spender,
    name: String,
    per: Period,
    cap: f64,
    spent: f64,
    action: WhenReached,
    reached: bool,
}

#[derive(Serialize, ToSchema)]
struct ShownCaps {
    /// Each cap, and each spender that a cap on `*` applies to.
    caps: Vec<ShownCap>,
}

async fn spending(runtime: &Runtime) -> Result<Spending> {
    let now_ms = runtime.now_ms();
    Ok(caps::spending(&runtime.archive.usage(caps::question(now_ms)).await?, now_ms))
}

fn shown(caps: &Caps, mut spent: Spending) -> JsonReply<ShownCaps> {
    for cap in &caps.set {
        spent.entry(cap.on.clone()).or_default();
    }
    let mut rows = Vec::new();
    for (account, cost) in &spent {
        let Some(cap) = caps.cap_on(account) else { continue };
        rows.push(ShownCap {
            of: account.of,
            name: account.name.clone(),
            per: account.per,
            cap: from_millionths(cap.cost),
            spent: from_millionths(*cost),
            action: if cap.refuses { WhenReached::Refuse } else { WhenReached::Hold },
            reached: *cost >= cap.cost,
        });
    }
    Ok(Json(ShownCaps { caps: rows }))
}

/// A change is judged at once, so that no held run slips through before a ledger has looked.
async fn replace(runtime: &Runtime, account: &Account, cap: Option<Cap>) -> JsonReply<ShownCaps> {
    let spent = spending(runtime).await?;
    let change = |caps: &mut Caps| {
        caps.set.retain(|known| known.on != *account);
        caps.set.extend(cap.clone());
        caps.judge(&spent, runtime.now_ms());
    };
    let caps = runtime.caps.change(change).await?;
    shown(&caps, spent)
}

/// The caps on cost, and what has been spent under each
#[utoipa::path(
    get, path = "/v1/caps", operation_id = "listCaps", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = inline(ShownCaps))),
)]
async fn list(caller: Reader) -> JsonReply<ShownCaps> {
    caller.check_is_unbound()?;
    shown(&caller.runtime.caps.read().await?, spending(&caller.runtime).await?)
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum WhenReached {
    #[default]
    Hold,
    Refuse,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewCap {
    of: Spender,
    /// `*` stands for each that has no cap of its own.
    name: String,
    per: Period,
    #[schema(exclusive_minimum = 0)]
    cap: f64,
    /// By default, `hold`.
    #[serde(default)]
    action: WhenReached,
}

/// Set a cap
#[utoipa::path(
    put, path = "/v1/caps", operation_id = "setCap", extensions(("x-scope" = json!("admin"))),
    request_body = inline(NewCap),
    responses((status = 200, body = inline(ShownCaps))),
)]
async fn set(caller: Admin, Given(NewCap { of, name, per, cap, action }): Given<NewCap>) -> JsonReply<ShownCaps> {
    if !(1e-6..=1e12).contains(&cap) {
        return Err(ApiError::invalid("a cap is a number above 0, such as 25 or 0.50"));
    }
    match of {
        Spender::Tenant => check_label(TENANT, &name).map_err(ApiError::invalid)?,
        Spender::Workflow if name == EACH => {}
        Spender::Workflow => drop(caller.runtime.registry.entry(&name).await??),
    }
    let refuses = action == WhenReached::Refuse;
    let on = Account { of, name, per };
    let caps = replace(&caller.runtime, &on, Some(Cap { on: on.clone(), cost: to_millionths(cap), refuses })).await?;
    caller.record(Did::SetCap, &on.name, json!({"of": of, "per": per, "cap": cap, "refuses": refuses})).await?;
    Ok(caps)
}

/// Remove a cap
#[utoipa::path(
    delete, path = "/v1/caps", operation_id = "unsetCap", extensions(("x-scope" = json!("admin"))),
    params(Account),
    responses((status = 200, body = inline(ShownCaps))),
)]
async fn unset(caller: Admin, Query(on): Query<Account>) -> JsonReply<ShownCaps> {
    if caller.runtime.caps.read().await?.set.iter().all(|cap| cap.on != on) {
        return Err(ApiError::of(Code::UnknownId, "there is no such cap; `quorate caps` lists them"));
    }
    let caps = replace(&caller.runtime, &on, None).await?;
    caller.record(Did::UnsetCap, &on.name, json!({"of": on.of, "per": on.per})).await?;
    Ok(caps)
}
