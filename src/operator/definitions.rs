//! Notices when the cluster begins or ceases to serve a custom kind.

use std::{cell::Cell, time::Duration};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    cluster::{Backoff, Cluster, Collection, WatchUpdate},
    model::{Kinds, Object},
};

/// Without the right to watch definitions, discovery is asked this often.
const POLL: Duration = Duration::from_secs(45);
/// Discovery lags behind a definition, so it is asked again after this long.
const LAG: Duration = Duration::from_secs(5);

/// Tells which of `kinds` are served, for ever.
pub async fn follow(cluster: &Cluster, kinds: &Kinds, tell: impl AsyncFn(WatchUpdate<Kinds>)) {
    let (wake, changed, polling) = (Notify::new(), Cell::new(false), Cell::new(false));
    let concerns = |definition: &Object| {
        kinds.iter().any(|kind| definition.metadata.name == format!("{}.{}", kind.plural, kind.group))
    };
    let definitions = Collection::new(
        "apiextensions.k8s.io",
        "v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    let watch = cluster.watch_metadata(&definitions, async |event| match event {
        WatchUpdate::Changed(definition) | WatchUpdate::Deleted(definition) if concerns(&definition) => {
            changed.set(true);
            wake.notify_one();
        }
        WatchUpdate::Failed(error) if error.code() == Some(403) => {
            tracing::info!(
                "definitions may not be watched, so custom kinds are looked for every {} seconds",
                POLL.as_secs()
            );
            polling.set(true);
            wake.notify_one();
            std::future::pending().await
        }
        WatchUpdate::Listed | WatchUpdate::Failed(_) => wake.notify_one(),
        _ => {}
    });
    let discover = async {
        let mut backoff = Backoff::default();
        wake.notified().await;
        loop {
            match cluster.served(kinds).await {
                Ok(served) => {
                    backoff = Backoff::default();
                    for event in [WatchUpdate::Changed(served), WatchUpdate::Listed, WatchUpdate::Recovered] {
                        tell(event).await;
                    }
                    let pause = if changed.take() {
                        LAG
                    } else if polling.get() {
                        POLL
                    } else {
                        Duration::MAX
                    };
                    _ = timeout(pause, wake.notified()).await;
                }
                Err(error) => {
                    let pause = backoff.fail(error.retry_after());
                    tell(WatchUpdate::Failed(error)).await;
                    sleep(pause).await;
                }
            }
        }
    };
    futures::future::join(watch, discover).await;
}
