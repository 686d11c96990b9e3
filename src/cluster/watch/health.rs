//! When a watch is reported as failed, and when as recovered.

use tokio::time::sleep;

use super::WatchUpdate;
use crate::{
    cluster::{Backoff, Error},
    model::Object,
};

/// Why a watch must start over.
pub enum Interruption {
    /// A healthy cluster does this too: a version expires, or an API server shuts down in an upgrade.
    Routine(Error),
    Failure(Error),
}

/// Passes updates to the caller of a watch, and adds `Failed` and `Recovered`.
pub struct Reporter<F> {
    on_update: F,
    backoff: Backoff,
    /// True from a `Failed` until its `Recovered`.
    is_failing: bool,
}

impl<F: AsyncFnMut(WatchUpdate<Object>)> Reporter<F> {
    pub fn new(on_update: F) -> Self {
        Reporter { on_update, backoff: Backoff::default(), is_failing: false }
    }

    pub async fn send(&mut self, update: WatchUpdate<Object>) {
        (self.on_update)(update).await;
    }

    /// Notes that the server has answered the watch. A list that succeeds does not count, since it says
    /// nothing about whether changes will arrive.
    pub async fn working(&mut self) {
        self.backoff = Backoff::default();
        if self.is_failing {
            self.is_failing = false;
            self.send(WatchUpdate::Recovered).await;
        }
    }

    /// Reports an interruption, and waits until it is time to try again.
    pub async fn back_off(&mut self, interruption: Interruption) {
        let (error, is_failure) = match interruption {
            Interruption::Failure(error) => (error, true),
            // A watch that is cut off again and again before it has worked is broken after all.
            Interruption::Routine(error) => (error, self.backoff.failures > 1),
        };
        let delay = self.backoff.fail(error.retry_after());
        if is_failure {
            self.is_failing = true;
            self.send(WatchUpdate::Failed(error)).await;
        }
        sleep(delay).await;
    }
}
