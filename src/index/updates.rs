//! Takes in what a watch or a list shows of namespaces, sources and nodes.

use std::collections::BTreeMap;

use super::{Index, Mount, Namespace, SeenVia, catalog::Listing};
use crate::model::{CopyRef, Metadata, Node, ResourceVersion, SourceId, SourceKind, Time, dialect};

impl Index {
    pub fn put_namespace(&mut self, metadata: Metadata) {
        let known = self.namespaces.get(&metadata.name);
        let has_changed = known.is_none_or(|known| known.annotations != metadata.annotations);
        if known.is_none() {
            // The namespace may only now have come into scope, and tracking begins no earlier than that.
            for entry in self.workloads.get_mut(&metadata.name).into_iter().flat_map(BTreeMap::values_mut) {
                entry.memory.tracked_at =
                    entry.memory.tracked_at.map(|version| version.max(metadata.version));
            }
        }
        if has_changed {
            self.invalidate_namespace(&metadata.name);
        }
        self.namespaces
            .insert(metadata.name, Namespace { annotations: metadata.annotations, unlisted: false });
    }

    /// Takes the namespace's workloads out of scope.
    pub fn remove_namespace(&mut self, name: &str) {
        self.namespaces.remove(name);
        self.invalidate_namespace(name);
    }

    /// Has the policy of each workload in the namespace worked out again.
    pub(super) fn invalidate_namespace(&mut self, namespace: &str) {
        self.dirty.extend(self.cross_namespace_readers.iter().cloned());
        for (id, entry) in self.workloads.get_mut(namespace).into_iter().flatten() {
            entry.policy = None;
            self.dirty.insert(id.clone());
        }
    }

    pub fn put_source(&mut self, kind: SourceKind, metadata: Metadata, seen_via: SeenVia, now: Time) {
        if let Some(copy) = CopyRef::of_object(kind, &metadata) {
            self.copies.put(copy, metadata);
            return;
        }
        let (settings, problems) = dialect::source_settings(&metadata.annotations);
        let version = metadata.version;
        let id = SourceId { kind, namespace: metadata.namespace.into(), name: metadata.name.into() };
        // Someone may have taken the label off a copy, and so made it an object of their own.
        self.remove_copy(&id, Some(version));
        if kind == SourceKind::ProviderClass {
            self.csi.put_class(&id, metadata.uid);
        }
        let before = self.catalog.insert(&id, Listing { version, settings, unlisted: false }, problems);

        let was_restored = before.as_ref().is_some_and(|before| before.version > version);
        if was_restored && let Some(cache) = self.caches.get_mut(&id) {
            cache.forget_versions();
        }
        if was_restored || before.as_ref().is_none_or(|before| before.settings != settings) {
            self.mark_possible_readers_dirty(&id);
        }
        if before.is_none_or(|before| before.version != version) {
            match seen_via {
                SeenVia::Watch => self.announce(&id, Some(version), seen_via, now),
                SeenVia::List => self.announce(&id, None, seen_via, now),
            }
        }
    }

    /// `version` is that of the deletion, if a watch showed it.
    pub fn remove_source(&mut self, id: &SourceId, version: Option<ResourceVersion>, now: Time) {
        self.remove_copy(id, version);
        self.csi.remove_class(id);
        if let Some(removed) = self.catalog.remove(id)
            && let Some(cache) = self.caches.get_mut(id)
        {
            cache.last_settings = removed.settings;
        }
        self.mark_possible_readers_dirty(id);
        let seen_via = if version.is_some() { SeenVia::Watch } else { SeenVia::List };
        self.announce(id, version, seen_via, now);
    }

    pub fn put_node(&mut self, node: Node) {
        for namespace in self.drains.put(node) {
            self.invalidate_namespace(&namespace);
        }
    }

    pub fn put_mount(&mut self, mount: Mount, seen_via: SeenVia, now: Time) {
        let class = mount.class.clone();
        if self.csi.put(mount, seen_via) {
            self.announce(&class, None, seen_via, now);
        }
    }

    pub fn remove_mount(&mut self, mount: &Mount) {
        self.csi.remove(mount);
    }

    /// Has a new version of a source read, if any workload needs its data.
    fn announce(&mut self, id: &SourceId, version: Option<ResourceVersion>, seen_via: SeenVia, now: Time) {
        if let Some(cache) = self.caches.get_mut(id)
            && !cache.is_unused()
        {
            cache.announce(version, seen_via, now);
            self.unread.insert(id.clone());
        }
    }

    /// Marks the workloads for which it matters that the source exists, or what its annotations say.
    fn mark_possible_readers_dirty(&mut self, source: &SourceId) {
        let name = source.seen_from(&source.namespace);
        for (id, entry) in self.workloads.get(source.namespace.as_str()).into_iter().flatten() {
            let Some(policy) = &entry.policy else { continue };
            let references = &entry.workload.references;
            let is_referenced = references.get(&name).is_some() || references.has_unmounted_volume(&name);
            if policy.opt_in.is_some() && (is_referenced || policy.matches_pattern(&name)) {
                self.dirty.insert(id.clone());
            }
        }
        if let Some(cache) = self.caches.get(source) {
            self.dirty.extend(cache.readers.iter().cloned());
        }
    }
}
