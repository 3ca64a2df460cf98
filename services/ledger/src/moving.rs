//! Binding a fleet to another database, on purpose.

use quorate_flow::retention::{Binding, start_again};
use quorate_runtime::Runtime;

use crate::binding::{binding_message, read_binding};
use crate::tables::Tables;
use crate::{Database, Error, Result};

/// What a fleet is bound to while its history is being copied. No ledger serves it meanwhile.
const NO_DATABASE: &str = "none";

/// Ledgers on the old database stop. With `old`, its history and audit are copied first, and it is left as it is.
/// A move that is cut short can be repeated.
pub async fn move_fleet(runtime: &Runtime, old: Option<&Database>, new: &Database) -> Result<()> {
    let broker = &runtime.bus.broker;
    let progress = new.progress().await?;
    let current = read_binding(runtime).await?.map(|(binding, _)| binding.database_id);
    let binding_to = |database_id: &str| Binding { database_id: database_id.to_owned(), ..Binding::default() };
    let refuse = |reason: &str| Err(Error::Unfit(reason.to_owned()));

    if current.as_ref() == Some(&progress.database_id) {
        return refuse("it is the fleet's already");
    }
    if let Some(old) = old {
        let old_progress = old.progress().await?;
        let is_the_fleets = current.is_none_or(|id| id == old_progress.database_id || id == NO_DATABASE);
        if !is_the_fleets || old_progress.incarnation.is_empty() {
            return refuse("the one to move from is not this fleet's");
        }
        if new.has_runs().await? {
            return refuse("it holds runs already; give an empty one, or take it as it is with --without-history");
        }
        broker.append(&binding_message(runtime, binding_to(NO_DATABASE))).await?;
        new.copy_history_of(old).await?;
    }
    let binding = binding_to(&progress.database_id);
    let incarnation = broker.incarnation(&runtime.bus.subjects.of("journal.>")).await?;
    new.start_again(progress.pass, &start_again(&progress, &binding, incarnation), false).await?;
    Ok(broker.append(&binding_message(runtime, binding)).await?)
}
