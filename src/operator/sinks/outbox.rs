//! A bounded queue of Events or notifications. It retries in the background, so that a slow receiver
//! never holds up a restart.

use std::{cell::Cell, pin::pin, time::Duration};

use futures::{StreamExt, stream};
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep, sleep_until},
};

use crate::cluster::Backoff;

const CAPACITY: usize = 10_000;
const MAX_CONCURRENT: usize = 4;
/// The back-off between this many tries adds up to about ten seconds.
const MAX_TRIES: u32 = 6;

#[derive(Clone, Debug)]
pub enum DeliveryError {
    /// The receiver works, and asks us to slow down. The item is retried for as long as that takes.
    RateLimited { retry_after: Option<Duration> },
    /// The item is given up on after [`MAX_TRIES`] of these.
    Transient { cause: String, retry_after: Option<Duration> },
    /// The item is given up on at once.
    Permanent(String),
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// A few items are sent at a time, as fast as the receiver takes them.
    Concurrent,
    /// Items are sent in order, with this pause between them.
    Spaced(Duration),
}

pub struct Outbox<T> {
    /// What the items are called in the log, in the plural.
    name: &'static str,
    lost: Counter,
    queue: mpsc::Sender<T>,
    worker: JoinHandle<()>,
}

impl<T: 'static> Outbox<T> {
    /// `send` makes one try. `lost` counts the items that are given up on.
    pub fn new(
        name: &'static str,
        pace: Pace,
        lost: Counter,
        send: impl AsyncFn(&T) -> Result<(), DeliveryError> + 'static,
    ) -> Outbox<T> {
        let (queue, items) = mpsc::channel(CAPACITY);
        let worker = Worker { name, lost: lost.clone(), send, condition: Cell::new(Condition::Delivering) };
        let worker = spawn_local(async move {
            match pace {
                Pace::Concurrent => worker.run_concurrently(items).await,
                Pace::Spaced(pause) => worker.run_spaced(items, pause).await,
            }
        });
        Outbox { name, lost, queue, worker }
    }

    pub fn post(&self, item: T) {
        if self.queue.try_send(item).is_err() {
            self.lost.inc();
        } else if self.queue.capacity() == 0 {
            tracing::warn!("{CAPACITY} {} are waiting, and further ones are being lost", self.name);
        }
    }

    /// Returns once every item has been delivered or given up on.
    pub async fn close(self) {
        drop(self.queue);
        _ = self.worker.await;
    }
}

/// How the last try went. Trouble is logged when it begins, and not for every item.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Delivering,
    RateLimited,
    Losing,
}

struct Worker<F> {
    name: &'static str,
    lost: Counter,
    send: F,
    condition: Cell<Condition>,
}

impl<F> Worker<F> {
    async fn run_concurrently<T>(&self, mut items: mpsc::Receiver<T>)
    where
        F: AsyncFn(&T) -> Result<(), DeliveryError>,
    {
        let items = stream::poll_fn(|context| items.poll_recv(context));
        let mut deliveries = pin!(items.map(|item| self.deliver(item)).buffer_unordered(MAX_CONCURRENT));
        while deliveries.next().await.is_some() {}
    }

    async fn run_spaced<T>(&self, mut items: mpsc::Receiver<T>, pause: Duration)
    where
        F: AsyncFn(&T) -> Result<(), DeliveryError>,
    {
        let mut next_allowed = Instant::now();
        while let Some(item) = items.recv().await {
            // A closed queue means that the process is about to exit, which leaves no time for pauses.
            if !items.is_closed() {
                sleep_until(next_allowed).await;
            }
            self.deliver(item).await;
            next_allowed = Instant::now() + pause;
        }
    }

    async fn deliver<T>(&self, item: T)
    where
        F: AsyncFn(&T) -> Result<(), DeliveryError>,
    {
        let mut backoff = Backoff::default();
        let mut failed_tries = 0;
        loop {
            let retry_after = match (self.send)(&item).await {
                Ok(()) => return self.condition.set(Condition::Delivering),
                Err(DeliveryError::Permanent(cause)) => return self.give_up(&cause),
                Err(DeliveryError::Transient { cause, retry_after }) => {
                    failed_tries += 1;
                    if failed_tries == MAX_TRIES {
                        return self.give_up(&cause);
                    }
                    retry_after
                }
                Err(DeliveryError::RateLimited { retry_after }) => {
                    if self.condition.replace(Condition::RateLimited) != Condition::RateLimited {
                        tracing::info!("{} are delayed by the receiver's rate limit", self.name);
                    }
                    retry_after
                }
            };
            sleep(backoff.fail(retry_after)).await;
        }
    }

    fn give_up(&self, cause: &str) {
        self.lost.inc();
        if self.condition.replace(Condition::Losing) != Condition::Losing {
            tracing::warn!("{} are being lost: {cause}", self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use tokio::task::LocalSet;

    use super::*;

    /// Posts `count` items to a receiver that answers by the seconds since the start. Returns the second
    /// of each try, and how many items were lost.
    async fn tries(
        pace: Pace,
        count: usize,
        answer: impl Fn(u64) -> Result<(), DeliveryError> + 'static,
    ) -> (Vec<u64>, u64) {
        let start = Instant::now();
        let seconds = Rc::new(RefCell::new(Vec::new()));
        let lost = Counter::default();
        let log = Rc::clone(&seconds);
        let send = async move |(): &()| {
            log.borrow_mut().push(start.elapsed().as_secs());
            answer(start.elapsed().as_secs())
        };
        let run = async {
            let outbox = Outbox::new("items", pace, lost.clone(), send);
            for _ in 0..count {
                outbox.post(());
            }
            sleep(Duration::from_secs(3600)).await;
            outbox.close().await;
        };
        LocalSet::new().run_until(run).await;
        (seconds.take(), lost.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_receiver_that_takes_sixty_a_minute_gets_everything() {
        for retry_after in [None, Some(Duration::from_secs(1)), Some(Duration::from_secs(60))] {
            let accepted = Rc::new(RefCell::new(Vec::new()));
            let minutes = Rc::clone(&accepted);
            let receiver = move |second| {
                let mut minutes = minutes.borrow_mut();
                if minutes.iter().filter(|minute| **minute == second / 60).count() == 60 {
                    return Err(DeliveryError::RateLimited { retry_after });
                }
                minutes.push(second / 60);
                Ok(())
            };
            let (_, lost) = tries(Pace::Concurrent, 1000, receiver).await;
            assert_eq!((accepted.borrow().len(), lost), (1000, 0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_waited_for() {
        let retry_after = Some(Duration::from_secs(40));
        let unavailable = DeliveryError::Transient { cause: String::new(), retry_after };
        for error in [DeliveryError::RateLimited { retry_after }, unavailable] {
            let receiver = move |second| if second < 50 { Err(error.clone()) } else { Ok(()) };
            assert_eq!(tries(Pace::Concurrent, 1, receiver).await, (vec![0, 40, 80], 0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn spaced_items_keep_their_distance() {
        assert_eq!(tries(Pace::Spaced(Duration::from_secs(2)), 3, |_| Ok(())).await, (vec![0, 2, 4], 0));
    }

    #[tokio::test(start_paused = true)]
    async fn what_cannot_be_delivered_or_queued_is_counted_as_lost() {
        let transient = DeliveryError::Transient { cause: String::new(), retry_after: None };
        for (error, expected_tries) in [(transient, 6), (DeliveryError::Permanent(String::new()), 1)] {
            let (seconds, lost) = tries(Pace::Concurrent, 1, move |_| Err(error.clone())).await;
            assert_eq!((seconds.len(), lost), (expected_tries, 1));
        }
        assert_eq!(tries(Pace::Concurrent, CAPACITY + 3, |_| Ok(())).await.1, 3);
    }
}
