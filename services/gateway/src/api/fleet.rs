//! The workers, and what is queued for them.

use axum::Json;
use quorate_runtime::{Presence, Queue};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::Reader;
use super::{JsonReply, Routes};
use crate::views::workers;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show))
}

#[derive(Serialize, ToSchema)]
struct Fleet {
    workers: Vec<Presence>,
    queues: Vec<Queue>,
    dead_letters: u64,
}

/// The workers that are there, and what is queued for them
#[utoipa::path(
    get, path = "/v1/fleet", operation_id = "getFleet", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = Fleet)),
)]
async fn show(caller: Reader) -> JsonReply<Fleet> {
    caller.check_is_unbound()?;
    let runtime = &caller.runtime;
    let (workers, queues, letters) =
        tokio::try_join!(workers(runtime), runtime.backlog.queues(), runtime.backlog.count_letters())?;
    Ok(Json(Fleet { workers, queues, dead_letters: letters.values().sum() }))
}
