//! The watch of one Namespace, with no more than a Role in it.
//!
//! kube's watcher needs to list and watch the collection, which a Role cannot allow however the request
//! is narrowed. A Role can allow a GET, and the older watch route that names the object.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    MAX_WATCH_DURATION, MIN_WATCH_DURATION, WATCH_SECONDS, WatchUpdate,
    health::{Interruption, Reporter},
    transport,
};
use crate::{
    cluster::{Cluster, Collection, Error, client::REQUEST_TIMEOUT},
    model::{Object, ResourceVersion},
};

/// Where the watch route is refused, the Namespace is read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(20);

impl Cluster {
    /// Reports one Namespace, for ever.
    pub async fn watch_namespace(&self, name: &str, on_update: impl AsyncFnMut(WatchUpdate<Object>)) {
        let mut watch = NamespaceWatch {
            cluster: self,
            name,
            reporter: Reporter::new(on_update),
            version: ResourceVersion::default(),
        };
        loop {
            let Err(interruption) = watch.get_and_watch().await;
            watch.reporter.back_off(interruption).await;
        }
    }
}

struct NamespaceWatch<'a, F> {
    cluster: &'a Cluster,
    name: &'a str,
    reporter: Reporter<F>,
    /// The version of the Namespace that was last reported.
    version: ResourceVersion,
}

impl<F: AsyncFnMut(WatchUpdate<Object>)> NamespaceWatch<'_, F> {
    async fn get_and_watch(&mut self) -> Result<Infallible, Interruption> {
        self.get().await?;
        loop {
            match self.watch_once().await {
                Ok(()) => {}
                // The Role allows only `get`. Polling is then the way that this watch works.
                Err(Interruption::Failure(error)) if error.is_permanent() => {
                    self.reporter.working().await;
                    sleep(POLL_INTERVAL).await;
                    self.get().await?;
                }
                Err(interruption) => return Err(interruption),
            }
        }
    }

    async fn get(&mut self) -> Result<(), Interruption> {
        let namespace: Object =
            self.cluster.get(&Collection::namespaces(), self.name).await.map_err(Interruption::Failure)?;
        // A GET is never served from a cache, so only a restore of etcd makes it go back.
        if namespace.metadata.version < self.version {
            self.cluster.restore_probes.on_restore();
            self.reporter.send(WatchUpdate::VersionsReset).await;
        }
        self.version = namespace.metadata.version;
        self.reporter.send(WatchUpdate::Found(namespace)).await;
        self.reporter.send(WatchUpdate::Listed).await;
        Ok(())
    }

    /// Makes one watch request, and returns `Ok` when the server ends it on time.
    async fn watch_once(&mut self) -> Result<(), Interruption> {
        let cluster = self.cluster;
        let action = format!("watch {}", Collection::namespaces().describe(self.name));
        let failure = |error| Interruption::Failure(Error::from_kube(&action, &cluster.server, &error));
        let routine = |cause| Interruption::Routine(Error::failed(&action, cause));

        // From version 0, a watch begins with the object as the server's cache has it.
        let request = kube::core::Request::new(format!("/api/v1/watch/namespaces/{}", self.name))
            .watch(&WatchParams::default().timeout(WATCH_SECONDS).disable_bookmarks(), "0")
            .map_err(|error| failure(kube::Error::BuildRequest(error)))?;
        let (client, _) = transport::client(cluster, 1);
        let sent = Instant::now();
        let events = timeout(REQUEST_TIMEOUT, client.request_events::<Object>(request))
            .await
            .map_err(|_| Interruption::Failure(Error::timed_out(&action, REQUEST_TIMEOUT)))?
            .map_err(failure)?;
        let mut events = pin!(events);

        while let Some(event) = timeout_at(sent + MAX_WATCH_DURATION, events.next())
            .await
            .map_err(|_| Interruption::Failure(Error::failed(&action, "the connection has gone silent")))?
        {
            match event.map_err(failure)? {
                WatchEvent::Added(namespace) | WatchEvent::Modified(namespace) => {
                    self.on_change(namespace).await?
                }
                WatchEvent::Deleted(_) => return Err(routine("the Namespace was deleted")),
                WatchEvent::Error(status) => return Err(failure(kube::Error::Api(status))),
                WatchEvent::Bookmark(_) => {}
            }
            self.reporter.working().await;
        }
        if sent.elapsed() < MIN_WATCH_DURATION {
            return Err(routine("the connection was closed early"));
        }
        self.reporter.working().await;
        Ok(())
    }

    async fn on_change(&mut self, namespace: Object) -> Result<(), Interruption> {
        let version = namespace.metadata.version;
        if version > self.version {
            self.version = version;
            self.reporter.send(WatchUpdate::Changed(namespace)).await;
        } else if version < self.version {
            // Either the server's cache lags or etcd was restored, and a GET tells which.
            self.get().await?;
        }
        Ok(())
    }
}
