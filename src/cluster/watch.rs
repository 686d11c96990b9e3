//! Watches that outlast every failure.

use std::{borrow::Cow, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::{ObjectMeta, WatchEvent, WatchParams},
    core::{ApiResource, DynamicResourceScope},
    runtime::watcher,
};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::{Backoff, Cluster, Collection, Error, paging::paged};
use crate::model::Object;

/// A watch is opened anew this often, which bounds how long a silent one goes unnoticed.
const WATCH_SECONDS: u32 = 50;
/// As many as kubectl asks for. The server loads each object whole, whatever it sends.
const PAGE_OF_METADATA: usize = 500;
/// A page is parsed at once, and takes several times its size until it is reduced.
const PAGE_OF_WHOLE_OBJECTS: usize = 25;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A watch that has not failed for this long is working, even if it has nothing to tell.
const PROBATION: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum WatchUpdate<T> {
    /// A list begins. Whatever it does not show before `Listed` is gone.
    Listing,
    Found(T),
    Listed,
    Changed(T),
    Deleted(T),
    Failed(Error),
    Recovered,
    /// resourceVersions have gone back, so etcd was restored. A list follows.
    #[expect(dead_code, reason = "no watch detects a restore yet")]
    VersionsReset,
}

impl<T> WatchUpdate<T> {
    pub fn map<U>(self, reduce: impl FnOnce(T) -> U) -> WatchUpdate<U> {
        match self {
            WatchUpdate::Listing => WatchUpdate::Listing,
            WatchUpdate::Found(object) => WatchUpdate::Found(reduce(object)),
            WatchUpdate::Listed => WatchUpdate::Listed,
            WatchUpdate::Changed(object) => WatchUpdate::Changed(reduce(object)),
            WatchUpdate::Deleted(object) => WatchUpdate::Deleted(reduce(object)),
            WatchUpdate::Failed(error) => WatchUpdate::Failed(error),
            WatchUpdate::Recovered => WatchUpdate::Recovered,
            WatchUpdate::VersionsReset => WatchUpdate::VersionsReset,
        }
    }
}

impl Cluster {
    /// Tells of whole objects, for ever.
    pub async fn watch(&self, collection: &Collection, tell: impl AsyncFnMut(WatchUpdate<Object>)) {
        self.watch_as::<false>(collection, tell).await;
    }

    /// Tells of objects without anything but their metadata, for ever.
    pub async fn watch_metadata(&self, collection: &Collection, tell: impl AsyncFnMut(WatchUpdate<Object>)) {
        self.watch_as::<true>(collection, tell).await;
    }

    async fn watch_as<const METADATA: bool>(
        &self,
        collection: &Collection,
        mut tell: impl AsyncFnMut(WatchUpdate<Object>),
    ) {
        let client =
            paged(self.client.clone(), if METADATA { PAGE_OF_METADATA } else { PAGE_OF_WHOLE_OBJECTS });
        let api: Api<Slim<METADATA>> = match &collection.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &collection.resource),
            None => Api::all_with(client, &collection.resource),
        };
        let config = watcher::Config {
            label_selector: collection.labels.clone(),
            field_selector: collection.fields.clone(),
            // The client sets it.
            page_size: None,
            ..watcher::Config::default().timeout(WATCH_SECONDS)
        };
        let action = format!("watch {collection}");
        let start = || watcher(api.clone(), config.clone()).boxed();
        let (mut events, mut backoff, mut listing) = (start(), Backoff::default(), true);
        loop {
            let on_probation = backoff.failures > 0 && !listing;
            let event = timeout(if on_probation { PROBATION } else { PAGE_TIMEOUT }, events.next()).await;
            let (error, lost) = match event {
                Ok(Some(Ok(event))) => {
                    listing = matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
                    let live = matches!(event, watcher::Event::Apply(_) | watcher::Event::Delete(_));
                    tell(event.into()).await;
                    if live && std::mem::take(&mut backoff).failures > 0 {
                        tell(WatchUpdate::Recovered).await;
                    }
                    continue;
                }
                Err(_) if listing => {
                    (Error::failed(&action, "the list takes more than a minute for one page"), true)
                }
                Err(_) => {
                    if std::mem::take(&mut backoff).failures > 0 {
                        tell(WatchUpdate::Recovered).await;
                    }
                    continue;
                }
                Ok(None) => (Error::failed(&action, "the watch ended"), true),
                Ok(Some(Err(error))) => self.diagnose(&action, error),
            };
            let pause = backoff.fail(error.retry_after());
            // A version that has expired is routine, and the list that follows mends it.
            if error.code() != Some(410) {
                tell(WatchUpdate::Failed(error)).await;
            }
            sleep(pause).await;
            if lost {
                (events, listing) = (start(), true);
            }
        }
    }

    /// The error, and whether only a new list can show what was missed. Left to itself, the watcher
    /// would skip an object that it cannot decode, and ask for an expired version for ever.
    fn diagnose(&self, action: &str, error: watcher::Error) -> (Error, bool) {
        let error = match error {
            watcher::Error::InitialListFailed(cause)
            | watcher::Error::WatchStartFailed(cause)
            | watcher::Error::WatchFailed(cause) => Error::from_kube(action, &self.server, &cause),
            watcher::Error::WatchError(status) => Error::refused(action, &status),
            watcher::Error::NoResourceVersion => Error::undecodable(action),
        };
        let lost = matches!(error, Error::Failed { .. } | Error::Refused { code: 0 | 404 | 410 | 504, .. });
        (error, lost)
    }

    /// Tells of one Namespace, for ever, with no more than a Role in it.
    ///
    /// A Role cannot allow a watch of the collection, however it is narrowed, but it can allow the
    /// older route that names the object. Where that is refused too, this comes down to polling.
    pub async fn watch_namespace(&self, name: &str, mut tell: impl AsyncFnMut(WatchUpdate<Object>)) {
        const POLL: Duration = Duration::from_secs(20);
        let route = kube::core::Request::new(format!("/api/v1/watch/namespaces/{name}"));
        let mut backoff = Backoff::default();
        loop {
            let mut known;
            match self.get::<Object>(&Collection::namespaces(), name).await {
                Ok(namespace) => {
                    known = namespace.metadata.version;
                    tell(WatchUpdate::Found(namespace)).await;
                    tell(WatchUpdate::Listed).await;
                    if std::mem::take(&mut backoff).failures > 0 {
                        tell(WatchUpdate::Recovered).await;
                    }
                }
                Err(error) => {
                    let pause = backoff.fail(error.retry_after());
                    tell(WatchUpdate::Failed(error)).await;
                    sleep(pause).await;
                    continue;
                }
            }
            // From version 0, each watch begins with the object as the server's cache has it.
            let mut watch = async || {
                let request = route
                    .watch(&WatchParams::default().timeout(WATCH_SECONDS).disable_bookmarks(), "0")
                    .ok()?;
                let mut events = pin!(self.client.request_events::<Slim<false>>(request).await.ok()?);
                while let Some(event) = events.next().await {
                    let (WatchEvent::Added(slim) | WatchEvent::Modified(slim)) = event.ok()? else {
                        return None;
                    };
                    if slim.object.metadata.version > known {
                        known = slim.object.metadata.version;
                        tell(WatchUpdate::Changed(slim.object)).await;
                    }
                }
                Some(())
            };
            let limit = Duration::from_secs((WATCH_SECONDS + 5).into());
            while let Ok(Some(())) = timeout(limit, watch()).await {
                sleep(Backoff::default().fail(None)).await;
            }
            sleep(POLL).await;
        }
    }
}

/// An [`Object`] in the shape that kube's watcher asks for.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
struct Slim<const METADATA: bool> {
    meta: ObjectMeta,
    object: Object,
}

impl<const METADATA: bool> From<Object> for Slim<METADATA> {
    fn from(object: Object) -> Self {
        let meta = ObjectMeta {
            resource_version: Some(object.metadata.version.to_string()),
            ..ObjectMeta::default()
        };
        Slim { meta, object }
    }
}

impl<const METADATA: bool> From<watcher::Event<Slim<METADATA>>> for WatchUpdate<Object> {
    fn from(event: watcher::Event<Slim<METADATA>>) -> Self {
        match event {
            watcher::Event::Init => WatchUpdate::Listing,
            watcher::Event::InitApply(slim) => WatchUpdate::Found(slim.object),
            watcher::Event::InitDone => WatchUpdate::Listed,
            watcher::Event::Apply(slim) => WatchUpdate::Changed(slim.object),
            watcher::Event::Delete(slim) => WatchUpdate::Deleted(slim.object),
        }
    }
}

impl<const METADATA: bool> Resource for Slim<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
