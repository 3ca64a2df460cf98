//! Rides out a broker's restart or a change of leader. This is the only module that uses the `backoff` crate, which
//! is no longer maintained.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use crate::{Error, Result};

/// Repeats a call while it is `Unavailable`, until the timeout.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let mut pauses = None;
    loop {
        let reason = match call().await {
            Err(Error::Unavailable(reason)) => reason,
            other => return other,
        };
        let pauses = pauses.get_or_insert_with(|| {
            ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(20))
                .with_max_interval(Duration::from_secs(1))
                .with_max_elapsed_time(Some(timeout))
                .build()
        });
        match pauses.next_backoff() {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Err(Error::Unavailable(reason)),
        }
    }
}
