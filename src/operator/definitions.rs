//! Notices when the cluster begins or ceases to serve a custom kind.
//!
//! Discovery says which kinds are served, but cannot be watched. So a watch of the
//! CustomResourceDefinitions says when to ask it again.

use std::{cell::Cell, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    cluster::{Backoff, Cluster, Collection, WatchUpdate},
    model::{Kinds, Object},
};

/// Without the right to watch definitions, discovery is asked this often.
const POLL_INTERVAL: Duration = Duration::from_secs(45);
/// Discovery lags behind a definition that has changed, so it is asked once more after this long.
const DISCOVERY_LAG: Duration = Duration::from_secs(5);

/// What the watch of definitions tells the discovery loop.
#[derive(Default)]
struct Signals {
    /// Discovery should be asked now.
    wake: Notify,
    /// From when discovery shows the last change to a definition.
    caught_up_at: Cell<Option<Instant>>,
    /// True once the watch has been refused, as it is with only Roles.
    is_forbidden: Cell<bool>,
}

impl Signals {
    fn allow_for_lag(&self) {
        self.caught_up_at.set(Some(Instant::now() + DISCOVERY_LAG));
    }

    fn on_changed_definition(&self) {
        self.allow_for_lag();
        self.wake.notify_one();
    }
}

/// Reports which of `kinds` are served, for ever.
pub async fn follow(cluster: &Cluster, kinds: &Kinds, on_update: impl AsyncFn(WatchUpdate<Kinds>)) {
    let signals = Signals::default();
    tokio::join!(watch_definitions(cluster, kinds, &signals), discover(cluster, kinds, &signals, on_update));
}

async fn watch_definitions(cluster: &Cluster, kinds: &Kinds, signals: &Signals) {
    let is_of_a_known_kind = |definition: &Object| {
        kinds.iter().any(|kind| definition.metadata.name == format!("{}.{}", kind.plural, kind.group))
    };
    let on_update = async |update| match update {
        WatchUpdate::Changed(definition) | WatchUpdate::Deleted(definition) => {
            if is_of_a_known_kind(&definition) {
                signals.on_changed_definition();
            }
        }
        // The definition may have been made just before the list, and discovery may not show it yet.
        WatchUpdate::Found(definition) => {
            if is_of_a_known_kind(&definition) {
                signals.allow_for_lag();
            }
        }
        WatchUpdate::Failed(error) if error.code() == Some(403) => {
            let seconds = POLL_INTERVAL.as_secs();
            tracing::info!(
                "definitions may not be watched, so custom kinds are looked for every {seconds} seconds"
            );
            signals.is_forbidden.set(true);
            signals.wake.notify_one();
            // Never returning stops the watch, which would otherwise be refused again and again.
            std::future::pending().await
        }
        // A definition may have changed unseen, before the list or while the watch is down.
        WatchUpdate::Listed | WatchUpdate::Failed(_) => signals.wake.notify_one(),
        WatchUpdate::Listing | WatchUpdate::Recovered | WatchUpdate::VersionsReset => {}
    };
    cluster.watch_metadata(&Collection::definitions(), on_update).await;
}

async fn discover(
    cluster: &Cluster,
    kinds: &Kinds,
    signals: &Signals,
    on_update: impl AsyncFn(WatchUpdate<Kinds>),
) {
    // Asking before the watch has listed would miss a definition that is created between the two.
    signals.wake.notified().await;
    let mut backoff = Backoff::default();
    loop {
        let asked_at = Instant::now();
        let served = match cluster.served(kinds).await {
            Ok(served) => served,
            Err(error) => {
                let delay = backoff.fail(error.retry_after());
                on_update(WatchUpdate::Failed(error)).await;
                sleep(delay).await;
                continue;
            }
        };
        backoff = Backoff::default();
        on_update(WatchUpdate::Changed(served)).await;
        on_update(WatchUpdate::Listed).await;
        on_update(WatchUpdate::Recovered).await;

        let woken = signals.wake.notified();
        if let Some(caught_up_at) = signals.caught_up_at.get()
            && asked_at < caught_up_at
        {
            _ = timeout_at(caught_up_at, woken).await;
        } else if signals.is_forbidden.get() {
            _ = timeout(POLL_INTERVAL, woken).await;
        } else {
            woken.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use http::{Request, Response};
    use kube::client::Body;

    use super::*;
    use crate::{cluster::Clock, model::Time};

    #[tokio::test(start_paused = true)]
    async fn a_definition_that_changes_while_discovery_is_asked_gets_its_later_look_too() {
        let began = Instant::now();
        let server = tower::service_fn(async |_: Request<Body>| {
            Response::builder().body(Body::from(br#"{"groups": []}"#.to_vec()))
        });
        let clock = Clock::Simulated { time: Time::default(), instant: began };
        let cluster = Cluster::with_client(kube::Client::new(server, "default"), "test".into(), clock);

        let signals = Signals::default();
        let seconds = RefCell::new(Vec::new());
        let on_update = async |update| {
            if let WatchUpdate::Changed(_) = update {
                if seconds.borrow().is_empty() {
                    signals.on_changed_definition();
                }
                seconds.borrow_mut().push(began.elapsed().as_secs());
            }
        };
        signals.wake.notify_one();
        _ = timeout(POLL_INTERVAL, discover(&cluster, &Kinds(Vec::new()), &signals, on_update)).await;
        assert_eq!(seconds.take(), [0, 0, DISCOVERY_LAG.as_secs()]);
    }
}
