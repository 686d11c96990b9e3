//! Works out which sources a workload tracks, links it to them, and asks for those that are unread.

use std::{collections::BTreeMap, sync::Arc};

use super::{Index, SeenVia, WorkloadEntry};
use crate::{
    decide::{RestartProgress, Rules},
    model::{
        KeyFilter, Policy, References, ResourceVersion, Scope, SourceId, SourceRef, SourceSettings, Time,
        WorkloadId, dialect::Dialect,
    },
    state::{Record, record::MAX_SOURCES},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackedSource {
    pub name: SourceRef,
    pub keys: TrackedKeys,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TrackedKeys {
    /// The keys that pass the filter count.
    Filter(KeyFilter),
    /// Some keys count only if an injected sidecar mounts a volume that the template declares.
    WithSidecars(Box<SidecarFilters>),
    /// No key counts, so the source is never read.
    Ignored,
    /// The source is in a namespace that freshen does not watch.
    OutOfScope,
    /// The workload tracks too many sources, so none is read.
    OverLimit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SidecarFilters {
    pub with_sidecars: KeyFilter,
    pub without_sidecars: KeyFilter,
}

impl TrackedKeys {
    /// Whether changes to the source's annotations or existence bear on the workload.
    fn is_linked(&self) -> bool {
        self.is_read() || *self == TrackedKeys::Ignored
    }

    pub fn is_read(&self) -> bool {
        self.filter().is_some()
    }

    /// The keys that count, if the source is read.
    pub fn filter(&self) -> Option<&KeyFilter> {
        match self {
            TrackedKeys::Filter(filter) => Some(filter),
            TrackedKeys::WithSidecars(filters) => Some(&filters.with_sidecars),
            TrackedKeys::Ignored | TrackedKeys::OutOfScope | TrackedKeys::OverLimit => None,
        }
    }
}

impl Index {
    /// Brings the workload's policy and its links to sources up to date. [`Index::facts`] relies on this.
    pub fn track(&mut self, id: &WorkloadId, rules: &Rules, now: Time) {
        let Some(policy) = self.refresh_policy(id) else { return };
        self.wants_nodes |= policy.surge_on_drain.unwrap_or(rules.surge_on_drain);

        let Some(entry) = self.entry_mut(id) else { return };
        if policy.opt_in.is_none() {
            entry.is_tracked &= entry.workload.record.record().is_some();
            // If the workload opts in again, it starts from a new baseline.
            entry.memory.record = None;
            entry.memory.tracked_at = None;
            entry.memory.restart = RestartProgress::Over;
            self.set_tracked_sources(id, Vec::new());
            return;
        }
        entry.is_tracked = true;
        let tracked_at = entry.memory.tracked_at;

        let Some(entry) = self.entry(id) else { return };
        let sources = self.sources_of(entry, &policy);
        if sources.iter().any(|source| source.name.namespace.is_some()) {
            self.cross_namespace_readers.insert(id.clone());
        }
        let read = sources.iter().filter(|source| source.keys.is_read());
        let to_read: Vec<_> = read.map(|source| source.name.resolve(&id.namespace)).collect();
        self.set_tracked_sources(id, sources);
        for source in to_read {
            self.start_history(source, tracked_at, now);
        }
        self.share_digests(id);
    }

    /// `None` if the workload does not exist, or is none of this installation's business.
    fn refresh_policy(&mut self, id: &WorkloadId) -> Option<Arc<Policy>> {
        let entry = self.workloads.get_mut(&id.namespace)?.get_mut(id)?;
        let namespace = self.namespaces.get(&id.namespace);
        // A record out of scope may be another installation's, unless this one was tracking the workload.
        if namespace.is_none() && !entry.is_tracked {
            entry.policy = None;
            return None;
        }
        if let Some(policy) = &entry.policy {
            return Some(Arc::clone(policy));
        }

        let policy = match (namespace, &self.scope) {
            (Some(namespace), Some(scope)) => scope.policy(&entry.workload, &namespace.annotations),
            (Some(namespace), None) => entry.workload.recorded_policy(&namespace.annotations),
            // The namespace has left the scope. All that remains to do is to remove the record.
            (None, _) => Policy {
                surge_on_drain: Some(false),
                scope: Scope { without: Dialect::ALL.to_vec(), ..Scope::default() },
                ..Policy::default()
            },
        };
        self.orders.update(id, policy.opt_in.is_some() && policy.order.is_set());
        if self.last_policy.as_deref() != Some(&policy) {
            self.last_policy = Some(Arc::new(policy));
        }
        entry.policy.clone_from(&self.last_policy);
        entry.policy.clone()
    }

    fn sources_of(&self, entry: &WorkloadEntry, policy: &Policy) -> Vec<TrackedSource> {
        let references = &entry.workload.references;
        let without_sidecars = self.filters(entry, policy, references);
        let with_sidecars = references.with_unmounted_volumes().map(|all| self.filters(entry, policy, &all));

        let mut sources = Vec::new();
        for (name, filter) in with_sidecars.as_ref().unwrap_or(&without_sidecars) {
            let own_filter = without_sidecars.get(name).cloned().unwrap_or(KeyFilter::NONE);
            let keys = if self.is_out_of_scope(entry, name) {
                TrackedKeys::OutOfScope
            } else if *filter == KeyFilter::NONE {
                TrackedKeys::Ignored
            } else if *filter == own_filter {
                TrackedKeys::Filter(own_filter)
            } else {
                TrackedKeys::WithSidecars(Box::new(SidecarFilters {
                    with_sidecars: filter.clone(),
                    without_sidecars: own_filter,
                }))
            };
            sources.push(TrackedSource { name: name.clone(), keys });
        }

        if sources.iter().filter(|source| source.keys.is_linked()).count() > MAX_SOURCES {
            sources.retain(|source| source.keys.is_linked());
            sources.truncate(MAX_SOURCES + 1);
            for source in &mut sources {
                source.keys = TrackedKeys::OverLimit;
            }
        }
        sources
    }

    /// The sources that `policy` tracks among `references` and by its patterns, with the keys that count.
    fn filters(
        &self,
        entry: &WorkloadEntry,
        policy: &Policy,
        references: &References,
    ) -> BTreeMap<SourceRef, KeyFilter> {
        let namespace = &entry.workload.id.namespace;
        // A source that a pattern has matched still counts after its deletion, until that has landed.
        let recorded = entry.memory.record.as_deref().map(sources_in_use).unwrap_or_default();
        let candidates = || {
            let local = recorded.iter().filter(|name| name.namespace.is_none());
            self.catalog.names(namespace).chain(local.map(|name| (name.kind, name.name.as_str())))
        };
        policy.key_filters(references, candidates, |name| self.settings_of(&name.resolve(namespace)))
    }

    pub(super) fn settings_of(&self, id: &SourceId) -> SourceSettings {
        match self.catalog.get(id) {
            Some(listing) => listing.settings,
            None => self.caches.get(id).map(|cache| cache.last_settings).unwrap_or_default(),
        }
    }

    fn is_out_of_scope(&self, entry: &WorkloadEntry, name: &SourceRef) -> bool {
        let Some(namespace) = &name.namespace else { return false };
        if self.scope.is_some() {
            return !self.namespaces.contains_key(namespace);
        }
        // A command does not know the operator's scope. The record shows what the operator left out.
        entry.memory.record.as_ref().is_some_and(|record| !record.sources.contains_key(name))
    }

    /// Replaces the workload's sources, and keeps each source's list of readers in step.
    pub(super) fn set_tracked_sources(&mut self, id: &WorkloadId, sources: Vec<TrackedSource>) {
        let Some(entry) = self.entry_mut(id) else { return };
        if *entry.sources == *sources {
            return;
        }
        let linked = |sources: &[TrackedSource]| {
            let linked = sources.iter().filter(|source| source.keys.is_linked());
            linked.map(|source| source.name.resolve(&id.namespace)).collect::<std::collections::BTreeSet<_>>()
        };
        let before = linked(&entry.sources);
        let after = linked(&sources);
        entry.sources = sources.into();

        for source in before.difference(&after) {
            let Some(cache) = self.caches.get_mut(source) else { continue };
            cache.readers.retain(|reader| reader != id);
            if cache.readers.is_empty() {
                self.caches.remove(source);
            }
        }
        for source in after {
            self.caches.entry(source).or_default().add_reader(id);
        }
    }

    /// Has a source read for the first time. If the workload was seen to begin tracking it, the history
    /// starts at that version, so that an edit made just afterwards counts as a change.
    fn start_history(&mut self, id: SourceId, tracked_at: Option<ResourceVersion>, now: Time) {
        let Some(cache) = self.caches.get_mut(&id) else { return };
        if !cache.is_unused() {
            return;
        }
        cache.announce(tracked_at, SeenVia::List, now);
        if let Some(tracked_at) = tracked_at {
            match self.catalog.get(&id) {
                Some(listing) if listing.version <= tracked_at => {}
                Some(listing) => cache.announce(Some(listing.version), SeenVia::Watch, now),
                // The source may have been deleted since.
                None => cache.announce(None, SeenVia::List, now),
            }
        }
        self.unread.insert(id);
    }
}

/// The sources of which some pod has values, according to the record.
fn sources_in_use(record: &Record) -> Vec<&SourceRef> {
    let before_restart = record.restart.iter().flat_map(|restart| &restart.from);
    let with_values = record.sources.iter().chain(before_restart).filter(|(_, entry)| !entry.is_empty());
    let pending = record.pending.iter().flat_map(|pending| &pending.sources);
    with_values.map(|(name, _)| name).chain(pending).collect()
}
