//! Keeping a round of work to one connection to the broker.

use std::pin::pin;
use std::task::Poll;

use quorate_runtime::Runtime;

use crate::{Left, Result};

/// Gives the round up, to be begun again, as soon as there is a new connection. A broker that comes back may be an older
/// copy, and a round that went on would write to it what it had decided about runs which that copy lacks.
pub(crate) async fn on_one_connection(runtime: &Runtime, round: impl Future<Output = Result<Left>>) -> Result<Left> {
    let broker = &runtime.bus.broker;
    let connection = broker.connections();
    let mut round = pin!(round);
    std::future::poll_fn(|task| {
        if broker.connections() == connection { round.as_mut().poll(task) } else { Poll::Ready(Ok(Left::More)) }
    })
    .await
}
