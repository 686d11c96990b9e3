//! The watch of a collection: kube's watcher, supervised.
//!
//! Left to itself, the watcher resumes from its last version after almost any failure. It then skips an
//! object that it cannot decode, asks for an expired version for ever, and after a restore of etcd waits
//! for a version that means something else. So every interruption here ends the watcher, and a new one
//! lists again.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use kube::{Api, runtime::watcher};
use tokio::time::{Instant, sleep_until};

use super::{
    MAX_WATCH_DURATION, MIN_WATCH_DURATION, WATCH_SECONDS, WatchUpdate,
    health::{Interruption, Reporter},
    slim::Slim,
    transport::{self, WatchRequest},
};
use crate::{
    cluster::{Cluster, Collection, Error, client::REQUEST_TIMEOUT},
    model::{Object, ResourceVersion},
};

/// kubectl asks for as many. The server loads each object whole, whatever it sends.
const MAX_METADATA_PAGE: usize = 500;
/// A page is parsed at once, and takes several times its size until it is reduced.
const MAX_OBJECT_PAGE: usize = 25;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A server may accept a watch and send an error as its first event. After this long without one, the
/// watch counts as working, even if it has nothing to report.
const PROBATION: Duration = Duration::from_secs(2);

impl Cluster {
    /// Reports whole objects, for ever.
    pub async fn watch(&self, collection: &Collection, on_update: impl AsyncFnMut(WatchUpdate<Object>)) {
        Supervisor::new(self, collection, on_update).run::<false>().await;
    }

    /// Reports the metadata of objects, for ever.
    pub async fn watch_metadata(
        &self,
        collection: &Collection,
        on_update: impl AsyncFnMut(WatchUpdate<Object>),
    ) {
        Supervisor::new(self, collection, on_update).run::<true>().await;
    }
}

/// What the watcher is waiting for. Each phase has a deadline, so that nothing hangs unnoticed.
#[derive(Clone, Copy)]
enum Phase {
    /// It waits for the next page of its list.
    Listing,
    /// It waits for the server to accept a watch request.
    Connecting,
    /// The request was accepted less than [`PROBATION`] ago.
    Accepted { sent: Instant },
    /// It receives changes until the server ends the request.
    Streaming { sent: Instant },
}

struct Supervisor<'a, F> {
    cluster: &'a Cluster,
    collection: &'a Collection,
    reporter: Reporter<F>,
    phase: Phase,
    phase_began: Instant,
    /// The highest version seen since the last restore. etcd can only be below it after another.
    highest_version: ResourceVersion,
    /// The version that the current watch request started from.
    requested_version: ResourceVersion,
    /// How many watch requests in a row have brought no new version.
    quiet_renewals: u32,
}

impl<'a, F: AsyncFnMut(WatchUpdate<Object>)> Supervisor<'a, F> {
    fn new(cluster: &'a Cluster, collection: &'a Collection, on_update: F) -> Self {
        Supervisor {
            cluster,
            collection,
            reporter: Reporter::new(on_update),
            phase: Phase::Listing,
            phase_began: Instant::now(),
            highest_version: ResourceVersion::default(),
            requested_version: ResourceVersion::default(),
            quiet_renewals: 0,
        }
    }

    async fn run<const METADATA: bool>(mut self) {
        loop {
            let Err(interruption) = self.list_and_watch::<METADATA>().await;
            self.reporter.back_off(interruption).await;
        }
    }

    /// Runs one watcher until it is interrupted.
    async fn list_and_watch<const METADATA: bool>(&mut self) -> Result<Infallible, Interruption> {
        // The caller must hear of a restore before it is given the restored objects.
        if self.was_etcd_restored().await? {
            self.highest_version = ResourceVersion::default();
            self.cluster.restore_probes.on_restore();
            self.reporter.send(WatchUpdate::VersionsReset).await;
        }

        let max_page_size = if METADATA { MAX_METADATA_PAGE } else { MAX_OBJECT_PAGE };
        let (client, mut requests) = transport::client(self.cluster, max_page_size);
        let api: Api<Slim<METADATA>> = match &self.collection.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.collection.resource),
            None => Api::all_with(client, &self.collection.resource),
        };
        let config = watcher::Config {
            label_selector: self.collection.labels.clone(),
            field_selector: self.collection.fields.clone(),
            // The transport sets the size of each page.
            page_size: None,
            ..watcher::Config::default().timeout(WATCH_SECONDS)
        };
        let mut events = watcher(api, config).boxed();
        self.enter(Phase::Listing);
        loop {
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.on_request(request).await?,
                Some(event) = events.next() => match event {
                    Ok(event) => self.on_event(event).await,
                    Err(error) => {
                        self.on_error(error).await?;
                        // The request that failed must not be taken for the next one.
                        while requests.try_recv().is_ok() {}
                    }
                },
                () = sleep_until(self.deadline()) => self.on_deadline().await?,
            }
        }
    }

    async fn on_event<const METADATA: bool>(&mut self, event: watcher::Event<Slim<METADATA>>) {
        let update = match event {
            watcher::Event::Init => WatchUpdate::Listing,
            watcher::Event::InitApply(slim) => WatchUpdate::Found(slim.object),
            watcher::Event::InitDone => WatchUpdate::Listed,
            watcher::Event::Apply(slim) => WatchUpdate::Changed(slim.object),
            watcher::Event::Delete(slim) => WatchUpdate::Deleted(slim.object),
        };
        if let WatchUpdate::Changed(object) | WatchUpdate::Deleted(object) = &update {
            self.highest_version = self.highest_version.max(object.metadata.version);
            self.reporter.send(update).await;
            self.reporter.working().await;
        } else {
            self.reporter.send(update).await;
            self.enter(Phase::Listing);
        }
    }

    async fn on_request(&mut self, request: WatchRequest) -> Result<(), Interruption> {
        match request {
            WatchRequest::Sent(version) => {
                self.highest_version = self.highest_version.max(version);
                if let Phase::Accepted { sent } | Phase::Streaming { sent } = self.phase {
                    self.check_renewal(sent.elapsed(), version).await?;
                }
                self.requested_version = version;
                self.enter(Phase::Connecting);
            }
            WatchRequest::Accepted => self.enter(Phase::Accepted { sent: self.phase_began }),
        }
        Ok(())
    }

    /// The last watch request has ended after `lasted`, and the watcher wants to resume from `version`.
    async fn check_renewal(
        &mut self,
        lasted: Duration,
        version: ResourceVersion,
    ) -> Result<(), Interruption> {
        // The API server may have been stopped for a restore. The restored etcd may have passed our
        // version by now, so no comparison can tell, and only a new list is safe.
        if lasted < MIN_WATCH_DURATION {
            return Err(Interruption::Routine(self.error("the connection was closed early")));
        }
        if lasted >= MAX_WATCH_DURATION {
            return Err(self.went_silent());
        }
        if version == self.requested_version {
            self.quiet_renewals = self.quiet_renewals.saturating_add(1);
        } else {
            self.quiet_renewals = 0;
        }
        if !self.cluster.restore_probes.is_due(version, self.quiet_renewals) {
            return Ok(());
        }
        // A probe that fails says nothing about the watch, and the next renewal probes again.
        if let Ok(true) = self.was_etcd_restored().await {
            return Err(Interruption::Routine(self.error("resourceVersions have gone back")));
        }
        Ok(())
    }

    async fn on_error(&mut self, error: watcher::Error) -> Result<(), Interruption> {
        let was_connecting = matches!(error, watcher::Error::WatchStartFailed(_));
        let error = match error {
            watcher::Error::InitialListFailed(cause)
            | watcher::Error::WatchStartFailed(cause)
            | watcher::Error::WatchFailed(cause) => {
                Error::from_kube(&self.action(), &self.cluster.server, &cause)
            }
            watcher::Error::WatchError(status) => Error::refused(&self.action(), &status, None),
            watcher::Error::NoResourceVersion => Error::undecodable(&self.action()),
        };
        let ended_early = match self.phase {
            Phase::Accepted { sent } | Phase::Streaming { sent } => sent.elapsed() < MIN_WATCH_DURATION,
            Phase::Listing | Phase::Connecting => false,
        };
        match error.code() {
            // A server that is overloaded is not helped by a new list, and no connection was lost.
            Some(429) if was_connecting && !ended_early => {
                self.reporter.back_off(Interruption::Failure(error)).await;
                self.enter(Phase::Connecting);
                Ok(())
            }
            Some(410) => Err(Interruption::Routine(error)),
            _ => Err(Interruption::Failure(error)),
        }
    }

    fn deadline(&self) -> Instant {
        match self.phase {
            Phase::Listing => self.phase_began + PAGE_TIMEOUT,
            Phase::Connecting => self.phase_began + REQUEST_TIMEOUT,
            Phase::Accepted { .. } => self.phase_began + PROBATION,
            Phase::Streaming { sent } => sent + MAX_WATCH_DURATION,
        }
    }

    async fn on_deadline(&mut self) -> Result<(), Interruption> {
        match self.phase {
            Phase::Listing => {
                Err(Interruption::Failure(self.error("the list takes more than a minute for one page")))
            }
            Phase::Connecting => {
                Err(Interruption::Failure(Error::timed_out(&self.action(), REQUEST_TIMEOUT)))
            }
            Phase::Accepted { sent } => {
                self.enter(Phase::Streaming { sent });
                self.reporter.working().await;
                Ok(())
            }
            Phase::Streaming { .. } => Err(self.went_silent()),
        }
    }

    async fn was_etcd_restored(&self) -> Result<bool, Interruption> {
        if self.highest_version == ResourceVersion::default() {
            return Ok(false);
        }
        let current = self.cluster.current_version(self.collection).await.map_err(Interruption::Failure)?;
        Ok(current < self.highest_version)
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.phase_began = Instant::now();
    }

    fn went_silent(&self) -> Interruption {
        Interruption::Failure(self.error("the connection has gone silent"))
    }

    fn error(&self, cause: &str) -> Error {
        Error::failed(&self.action(), cause)
    }

    fn action(&self) -> String {
        format!("watch {}", self.collection)
    }
}
