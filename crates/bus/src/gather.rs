//! Making many calls as one. Those that come while a group is on its way are the next group, so a lone call never waits.

use tokio::sync::{mpsc, oneshot};

use crate::{Error, Result};

const LARGEST_GROUP: usize = 256;

pub(crate) struct Gatherer<T, R>(mpsc::UnboundedSender<(T, oneshot::Sender<Result<R>>)>);

impl<T: Send + 'static, R: Send + 'static> Gatherer<T, R> {
    /// `send` gives an answer for each call, in their order.
    pub fn spawn<F>(send: impl Fn(Vec<T>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Vec<Result<R>>> + Send,
    {
        let (sender, mut waiting) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut group = Vec::new();
            while waiting.recv_many(&mut group, LARGEST_GROUP).await > 0 {
                let (calls, callers): (Vec<T>, Vec<oneshot::Sender<_>>) = group.drain(..).unzip();
                for (caller, answer) in callers.into_iter().zip(send(calls).await) {
                    // The caller may have given up.
                    let _ = caller.send(answer);
                }
            }
        });
        Self(sender)
    }

    pub async fn call(&self, call: T) -> Result<R> {
        let stopped = || Error::Unavailable("the process is stopping".to_owned());
        let (caller, answer) = oneshot::channel();
        self.0.send((call, caller)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}
