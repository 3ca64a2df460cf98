//! Rides out a broker's restart or a change of leader.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::Instant;

use crate::{Error, Result};

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(700))
    .with_factor(1.5)
    .with_jitter()
    .without_max_times();

/// Repeats a call while it is `Unavailable`, until the timeout has passed since its first failure.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(timeout: Duration, call: impl FnMut() -> F) -> Result<T> {
    let mut first_failure = None;
    let within_timeout = move |_: &Error, pause: Option<Duration>| {
        let elapsed = first_failure.get_or_insert_with(Instant::now).elapsed();
        pause.filter(|pause| elapsed + *pause <= timeout)
    };
    call.retry(PAUSES).when(|error| matches!(error, Error::Unavailable(_))).adjust(within_timeout).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_ridden_out_until_the_timeout_and_no_longer() {
        let timeout = Duration::from_secs(10);
        for (outage, is_ridden_out) in [(Duration::from_secs(7), true), (Duration::from_secs(11), false)] {
            let start = Instant::now();
            let call = async || if start.elapsed() < outage { Err(Error::Unavailable("away".into())) } else { Ok(()) };
            assert_eq!(retry(timeout, call).await.is_ok(), is_ridden_out);
            assert!(start.elapsed() <= timeout);
        }
    }
}
