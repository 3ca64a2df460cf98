//! Taking work from consumers: only as much as there is room for, in turn between consumers, and with heartbeats.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use quorate_bus::{Consumer, Delivery};
use quorate_wire::{Code, DeadLetter, Error as Refusal, LetterKind, Unreadable};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{Error, Result, Runtime};

const LARGEST_PULL: usize = 128;
/// A wait that is shorter than this is not worth giving up a message or a seat for.
const MOMENT: Duration = Duration::from_millis(20);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub enum Handled {
    Done,
    /// The message is to be delivered again after this long.
    Later(Duration),
}

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, delivery: &Delivery, seat: &Seat) -> impl Future<Output = Result<Handled>> + Send;
}

/// A place among the messages that a service handles at once.
pub struct Seat {
    seats: Arc<Semaphore>,
    held: Mutex<Option<OwnedSemaphorePermit>>,
    returning: tokio::sync::Mutex<()>,
    _room: OwnedSemaphorePermit,
}

impl Seat {
    /// Lends the seat to other queues while this message waits for something that they may not need.
    pub async fn lend_while<T>(&self, waiting: impl Future<Output = T>) -> T {
        let mut waiting = std::pin::pin!(waiting);
        if let Ok(value) = timeout(MOMENT, &mut waiting).await {
            return value;
        }
        self.hold(None);
        let value = waiting.await;
        // Of several waits at once, only the first to end takes a seat. The others would wait for the one that it took.
        let _returning = self.returning.lock().await;
        if self.held.lock().expect("nothing panics while it holds the lock").is_none() {
            self.hold(Some(acquire(&self.seats).await));
        }
        value
    }

    fn hold(&self, permit: Option<OwnedSemaphorePermit>) {
        *self.held.lock().expect("nothing panics while it holds the lock") = permit;
    }
}

async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("it is never closed")
}

#[derive(Clone)]
pub struct Intake {
    runtime: Runtime,
    size: usize,
    /// It is fair, so queues that have work take turns.
    seats: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl Intake {
    pub fn new(runtime: &Runtime, size: usize) -> Self {
        Self { runtime: runtime.clone(), size, seats: Semaphore::new(size).into(), tasks: TaskTracker::new() }
    }

    /// Serves one queue until `stop`. Each consumer is taken from only when those before it are empty.
    pub fn serve<H: Handler>(&self, consumers: Vec<Arc<dyn Consumer>>, handler: Arc<H>, stop: CancellationToken) {
        // Bounds what the queue holds here, the messages that have lent their seats included.
        let room = Arc::new(Semaphore::new(self.size));
        for last in 0..consumers.len() {
            let taker = Taker {
                intake: self.clone(),
                consumers: consumers[..=last].to_vec(),
                room: room.clone(),
                handler: handler.clone(),
            };
            let stop = stop.clone();
            self.tasks.spawn(async move {
                while !stop.is_cancelled() {
                    if let Err(error) = taker.take_until_empty_then_wait(&stop).await {
                        tracing::warn!("{error}; trying again");
                        stop.run_until_cancelled(sleep(AFTER_FAILURE)).await;
                    }
                }
            });
        }
    }

    pub fn busy(&self) -> usize {
        self.size - self.seats.available_permits()
    }

    /// Returns when every queue has been stopped, and every message that was taken has been handled.
    pub async fn drained(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

struct Taker<H> {
    intake: Intake,
    consumers: Vec<Arc<dyn Consumer>>,
    room: Arc<Semaphore>,
    handler: Arc<H>,
}

impl<H: Handler> Taker<H> {
    async fn take_until_empty_then_wait(&self, stop: &CancellationToken) -> Result<()> {
        loop {
            let Some(first) = stop.run_until_cancelled(self.seat()).await else { return Ok(()) };
            let mut seats: Vec<Seat> =
                [first].into_iter().chain(std::iter::from_fn(|| self.free_seat())).take(LARGEST_PULL).collect();
            // A pull is not given up halfway, or its messages would wait out their lease.
            for consumer in &self.consumers {
                if !seats.is_empty() {
                    let taken = consumer.take(seats.len()).await?;
                    seats.drain(..taken.len()).zip(taken).for_each(|(seat, delivery)| self.spawn(delivery, seat));
                }
            }
            if !seats.is_empty() {
                break;
            }
        }
        // No seat is kept during the wait, or idle queues would use them all up.
        let own = self.consumers.last().expect("a taker has a lane");
        while let Some(delivery) = stop.run_until_cancelled(own.wait()).await.transpose()? {
            let was_last = delivery.was_last;
            match timeout(MOMENT, self.seat()).await {
                Ok(seat) => self.spawn(delivery, seat),
                Err(_) => delivery.acker.release(Duration::ZERO).await,
            }
            // Waiting again at once spares a pull that would find nothing. It must not pass over another consumer.
            if !was_last || self.consumers.len() > 1 || self.free_seat().is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn seat(&self) -> Seat {
        let room = acquire(&self.room).await;
        let seats = self.intake.seats.clone();
        Seat { held: Some(acquire(&seats).await).into(), seats, returning: Default::default(), _room: room }
    }

    fn free_seat(&self) -> Option<Seat> {
        let room = self.room.clone().try_acquire_owned().ok()?;
        let seats = self.intake.seats.clone();
        Some(Seat {
            held: Some(seats.clone().try_acquire_owned().ok()?).into(),
            seats,
            returning: Default::default(),
            _room: room,
        })
    }

    fn spawn(&self, delivery: Delivery, seat: Seat) {
        let runtime = self.intake.runtime.clone();
        let handler = self.handler.clone();
        self.intake.tasks.spawn(async move {
            // A task of their own, so that a step which computes does not hold them up.
            let heartbeats =
                AbortOnDropHandle::new(tokio::spawn(send_heartbeats(delivery.acker.clone(), runtime.clone())));
            let handling = AssertUnwindSafe(handler.handle(&delivery, &seat)).catch_unwind();
            let handled = handling.await.unwrap_or_else(|_| Err(Error::malformed("handling it ended in a panic")));
            drop(heartbeats);
            match dispose(&runtime, &delivery, handled).await {
                Ok(Handled::Done) => delivery.acker.acknowledge().await,
                Ok(Handled::Later(delay)) => delivery.acker.release(delay).await,
                Err(error) => {
                    let correlation_id = delivery.message.attribute("correlationid").ok().flatten();
                    tracing::warn!(position = delivery.position, correlation_id, "a message is put back: {error}");
                    delivery.acker.release(AFTER_FAILURE).await;
                }
            }
        });
    }
}

async fn send_heartbeats(acker: Arc<dyn quorate_bus::Acker>, runtime: Runtime) {
    loop {
        sleep(runtime.bus.lease() / 4).await;
        acker.touch().await;
    }
}

async fn dispose(runtime: &Runtime, delivery: &Delivery, handled: Result<Handled>) -> Result<Handled> {
    match handled {
        Err(Error::Retired) => Ok(Handled::Done),
        Err(Error::Unreadable(Unreadable::Malformed(reason))) => {
            let cause = Refusal::fatal(Code::MessageUnreadable, reason);
            let kind = LetterKind::Unreadable;
            let Delivery { message, position, .. } = delivery;
            Box::pin(runtime.dead_letters.refuse(
                kind,
                DeadLetter::NO_WORKFLOW,
                message,
                position,
                cause,
                Default::default(),
            ))
            .await?;
            Ok(Handled::Done)
        }
        other => other,
    }
}
