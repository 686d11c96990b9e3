//! What the watches tell.

use std::collections::BTreeSet;

use crate::operator::{
    reach::{Item, Subject, Watch},
    sinks::report::Transition,
};
use crate::{
    cluster::WatchUpdate,
    index::SeenVia,
    model::{Node, SourceId, Time, dialect},
    state::Workload,
};

use super::{Engine, Mode};

impl Engine {
    pub fn set_feeds(&mut self, feeds: BTreeSet<Watch>, now: Time) {
        for ended in self.feeds.set(feeds) {
            self.take(&ended, WatchUpdate::Listing, now);
            self.take(&ended, WatchUpdate::Listed, now);
        }
    }

    pub fn watched(&mut self, feed: &Watch, event: WatchUpdate<Item>, now: Time) {
        if self.feeds.has(feed) {
            self.take(feed, event, now);
        }
    }

    fn take(&mut self, feed: &Watch, event: WatchUpdate<Item>, now: Time) {
        let namespace = feed.namespace.as_deref();
        let may_complete = matches!(event, WatchUpdate::Listed | WatchUpdate::Failed(_));
        let incomplete = may_complete && !(self.ready && self.feeds.cover(namespace.unwrap_or_default()));
        match event {
            WatchUpdate::Listing => match feed.subject {
                Subject::Home | Subject::Definitions => {}
                Subject::Mounts => self.index.rotations.doubt(namespace),
                Subject::Nodes => self.index.drains.doubt(),
                Subject::Namespaces => self.index.doubt_namespaces(),
                Subject::Sources(kind) => self.index.doubt_sources(kind, namespace),
                Subject::Workloads(kind) => self.index.doubt_workloads(kind, namespace),
            },
            WatchUpdate::Listed => {
                match feed.subject {
                    Subject::Home | Subject::Definitions => {}
                    Subject::Mounts => self.index.rotations.sweep(namespace),
                    Subject::Nodes => {
                        self.index.drains.gone().into_iter().for_each(|node| self.index.put_node(node))
                    }
                    Subject::Namespaces => self.index.sweep_namespaces(),
                    Subject::Sources(kind) => self.index.sweep_sources(kind, namespace, now),
                    Subject::Workloads(kind) => self.index.sweep_workloads(kind, namespace, now),
                }
                self.feeds.listed(feed);
            }
            WatchUpdate::Found(item) => self.put(item, SeenVia::List, now),
            WatchUpdate::Changed(item) => self.put(item, SeenVia::Watch, now),
            WatchUpdate::Deleted(Item::Served(_)) => {}
            WatchUpdate::Deleted(Item::Mount(mount)) => self.index.rotations.remove(&mount),
            WatchUpdate::Deleted(Item::Node(node)) => self.index.put_node(Node { draining: None, ..node }),
            WatchUpdate::Deleted(Item::Home(_)) => self.stop(None),
            WatchUpdate::Deleted(Item::Namespace(metadata)) => self.index.remove_namespace(&metadata.name),
            WatchUpdate::Deleted(Item::Source(kind, metadata)) => {
                let id = SourceId { kind, namespace: metadata.namespace, name: metadata.name };
                self.index.remove_source(&id, Some(metadata.version), now);
            }
            WatchUpdate::Deleted(Item::Workload(gone)) => {
                // A reply may already have brought its successor.
                if self.index.workload(&gone.id).is_some_and(|known| known.uid == gone.uid) {
                    self.index.remove_workload(&gone.id, now);
                }
            }
            WatchUpdate::Failed(error) => self.feeds.failed(feed, error),
            WatchUpdate::VersionsReset => {}
            WatchUpdate::Recovered => self.feeds.recovered(feed),
        }
        if incomplete && self.feeds.are_ready() {
            if !std::mem::replace(&mut self.ready, true) {
                tracing::info!("ready: every list is complete");
            }
            self.index.touch_all();
        }
    }

    fn put(&mut self, item: Item, sight: SeenVia, now: Time) {
        match item {
            Item::Namespace(metadata) => self.index.put_namespace(metadata),
            Item::Home(metadata) => {
                self.stop(dialect::of_namespace(&metadata.annotations).paused.map(|_| metadata.name))
            }
            Item::Served(_) => {}
            Item::Mount(mount) => self.index.put_mount(mount, sight, now),
            Item::Node(node) => self.index.put_node(node),
            Item::Source(kind, metadata) => self.index.put_source(kind, metadata, sight, now),
            Item::Workload(workload) => self.put_workload(*workload, sight, now),
        }
    }

    fn stop(&mut self, by: Option<String>) {
        if self.stopped_by != by {
            tracing::warn!(
                "all restarts are {}",
                by.as_ref().map_or("resumed".into(), |name| format!("paused by the Namespace {name}"))
            );
            self.stopped_by = by;
            self.index.touch_all();
        }
    }

    pub(super) fn put_workload(&mut self, workload: Workload, sight: SeenVia, now: Time) {
        let id = workload.id.clone();
        let restarted =
            workload.record.record().and_then(|record| record.restart.as_ref()).map(|restart| restart.at);
        if let Some(course) = self.courses.get_mut(&id)
            && let Some((_, news)) = course.expected.take_if(|(at, _)| restarted == Some(*at))
        {
            course.succeeded();
            self.reports.push(news.about(&workload));
        }
        let warning = self.index.put_workload(workload, sight, now);
        let about = warning.filter(|_| self.mode != Mode::Follow).zip(self.index.workload(&id));
        self.reports.extend(about.map(|(warning, workload)| Transition::Warning(warning).about(workload)));
    }
}
