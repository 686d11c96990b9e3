//! Deliveries that must never hold up a restart: bounded, a few at a time, and given up on in the end.

use std::{fmt::Display, time::Duration};

use futures::StreamExt;
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};

const CAPACITY: usize = 10_000;
const AT_ONCE: usize = 4;
const TRIES: u32 = 4;

pub enum Undelivered<E> {
    TryAgain(E),
    GiveUp(E),
}

pub struct Outbox<T> {
    what: &'static str,
    lost: Counter,
    queue: mpsc::Sender<T>,
    courier: JoinHandle<()>,
}

impl<T: 'static> Outbox<T> {
    pub fn new<E: Display>(
        what: &'static str,
        lost: Counter,
        deliver: impl AsyncFn(&T) -> Result<(), Undelivered<E>> + 'static,
    ) -> Outbox<T> {
        let (queue, mut queued) = mpsc::channel(CAPACITY);
        let given_up = lost.clone();
        let courier = tokio::task::spawn_local(async move {
            let attempt = async |item: T| {
                for tries in 1.. {
                    match deliver(&item).await {
                        Err(Undelivered::TryAgain(_)) if tries < TRIES => {
                            sleep(Duration::from_secs(1 << tries) / 2).await
                        }
                        Err(Undelivered::TryAgain(error) | Undelivered::GiveUp(error)) => return Some(error),
                        Ok(()) => break,
                    }
                }
                None
            };
            let items = futures::stream::poll_fn(|context| queued.poll_recv(context));
            let mut outcomes = std::pin::pin!(items.map(attempt).buffer_unordered(AT_ONCE));
            let mut failing = false;
            while let Some(outcome) = outcomes.next().await {
                if let Some(error) = outcome.as_ref().filter(|_| !failing) {
                    tracing::warn!("{what} are being lost: {error}");
                }
                failing = outcome.is_some();
                given_up.inc_by(failing.into());
            }
        });
        Outbox { what, lost, queue, courier }
    }

    pub fn post(&self, item: T) {
        if self.queue.try_send(item).is_err() {
            self.lost.inc();
        } else if self.queue.capacity() == 0 {
            tracing::warn!("{CAPACITY} {} are waiting, and further ones are being lost", self.what);
        }
    }

    /// Returns once everything posted has been dealt with.
    pub async fn close(self) {
        drop(self.queue);
        _ = self.courier.await;
    }
}
