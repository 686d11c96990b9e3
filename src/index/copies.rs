//! The shield's copies that exist, and those that could not be made. Copies are not sources, so they are
//! kept out of the catalog, where a `watch` pattern would match them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Index, Read, lists::includes};
use crate::{
    decide::{CopyState, CopyStates, Rules},
    model::{CopyRef, Metadata, ResourceVersion, SourceId, SourceKind, Time},
};

#[derive(Default)]
pub struct CopyCatalog {
    listed: BTreeMap<SourceId, ListedCopy>,
    failures: BTreeMap<SourceId, Failure>,
}

#[derive(Clone)]
pub struct ListedCopy {
    pub copy: CopyRef,
    pub uid: String,
    version: ResourceVersion,
    /// Its data is known to be what its name stands for. A tenant can create an object of any name.
    is_verified: bool,
    /// A list is under way, and has not shown this copy yet.
    unlisted: bool,
}

struct Failure {
    cause: String,
    retry_at: Time,
}

impl CopyStates for CopyCatalog {
    fn state(&self, namespace: &str, copy: &CopyRef, now: Time) -> CopyState<'_> {
        let id = copy.resolve(namespace);
        if self.listed.get(&id).is_some_and(|listed| listed.is_verified) {
            return CopyState::Ready;
        }
        match self.failures.get(&id) {
            Some(Failure { cause, retry_at }) if now < *retry_at => {
                CopyState::Unavailable { cause, retry_at: *retry_at }
            }
            Some(_) | None => CopyState::Unchecked,
        }
    }
}

impl CopyCatalog {
    pub fn contains(&self, id: &SourceId) -> bool {
        self.listed.contains_key(id)
    }

    pub(super) fn put(&mut self, copy: CopyRef, metadata: Metadata) {
        let id = copy.resolve(&metadata.namespace);
        if let Some(known) = self.listed.get_mut(&id) {
            known.unlisted = false;
            // The data cannot change under one UID, and the reply to a create can overtake the watch.
            if known.uid == metadata.uid || known.version > metadata.version {
                return;
            }
        }
        let Metadata { uid, version, .. } = metadata;
        self.listed.insert(id, ListedCopy { copy, uid, version, is_verified: false, unlisted: false });
    }

    pub(super) fn begin_list(&mut self, kind: SourceKind, within: Option<&str>) {
        for (id, listed) in &mut self.listed {
            listed.unlisted |= id.kind == kind && includes(within, &id.namespace);
        }
    }

    pub(super) fn unlisted(&self, kind: SourceKind, within: Option<&str>) -> Vec<SourceId> {
        let unlisted = self.listed.iter().filter(|(_, listed)| listed.unlisted).map(|(id, _)| id);
        unlisted.filter(|id| id.kind == kind && includes(within, &id.namespace)).cloned().collect()
    }
}

impl Index {
    pub fn copies(&self) -> &CopyCatalog {
        &self.copies
    }

    /// Notes a copy that has just been created, or read and found genuine.
    pub fn put_verified_copy(&mut self, copy: &CopyRef, metadata: Metadata) {
        let id = copy.resolve(&metadata.namespace);
        let uid = metadata.uid.clone();
        self.copies.failures.remove(&id);
        self.copies.put(copy.clone(), metadata);
        if let Some(listed) = self.copies.listed.get_mut(&id) {
            listed.is_verified |= listed.uid == uid;
        }
    }

    pub fn fail_copy(&mut self, namespace: &str, copy: &CopyRef, cause: String, now: Time, retry_at: Time) {
        self.copies.failures.retain(|_, failure| now < failure.retry_at);
        self.copies.failures.insert(copy.resolve(namespace), Failure { cause, retry_at });
    }

    /// `version` is that of the deletion, if a watch showed it.
    pub fn remove_copy(&mut self, id: &SourceId, version: Option<ResourceVersion>) {
        let Some(known) = self.copies.listed.get(id) else { return };
        if version.is_some_and(|version| version < known.version) {
            return;
        }
        // A workload that still needs the copy has it made again.
        if let Some(cache) = self.caches.get(&known.copy.source.resolve(&id.namespace)) {
            self.dirty.extend(cache.readers.iter().cloned());
        }
        self.copies.listed.remove(id);
    }

    /// The copies that no workload's record needs. Pods may still read them.
    pub fn unneeded_copies(&self, rules: &Rules, within: Option<&str>) -> BTreeMap<SourceId, ListedCopy> {
        let mut needed = BTreeSet::new();
        let by_namespace = self.workloads.iter().filter(|(namespace, _)| includes(within, namespace));
        for entry in by_namespace.flat_map(|(_, entries)| entries.values()) {
            let namespace = &entry.workload.id.namespace;
            let records = entry.memory.record.iter().chain(entry.workload.record.record());
            for copy in
                records.filter_map(|record| record.shield.as_deref()).flat_map(|shield| shield.copies())
            {
                if !self.is_of_deleted_secret(namespace, &copy) {
                    needed.insert(copy.resolve(namespace));
                }
            }
            // Someone may have made a workload from the spec of a shielded pod.
            needed.extend(entry.workload.references.iter().map(|found| found.source.resolve(namespace)));
        }

        let mut unneeded = BTreeMap::new();
        for (id, listed) in self.copies.listed.iter().filter(|(id, _)| includes(within, &id.namespace)) {
            let is_ours =
                rules.shield.contains(&id.kind) && self.namespaces.contains_key(id.namespace.as_str());
            if is_ours && !needed.contains(id) && !self.has_current_values(&id.namespace, &listed.copy) {
                unneeded.insert(id.clone(), listed.clone());
            }
        }
        unneeded
    }

    pub fn is_of_deleted_secret(&self, namespace: &str, copy: &CopyRef) -> bool {
        copy.source.kind == SourceKind::Secret
            && copy.id != CopyRef::id_of_absent()
            && self.catalog.get(&copy.source.resolve(namespace)).is_none()
    }

    /// Any replica's webhook may be handing such a copy to the first pod of a deploy just now.
    fn has_current_values(&self, namespace: &str, copy: &CopyRef) -> bool {
        let Some(cache) = self.caches.get(&copy.source.resolve(namespace)) else { return false };
        let Some(latest) = cache.history.last() else { return false };
        latest.data.as_ref().map_or_else(CopyRef::id_of_absent, |data| data.copy_id) == copy.id
    }

    /// Whether any workload tracks the source's data.
    pub fn is_read(&self, source: &SourceId) -> bool {
        self.caches.get(source).is_some_and(|cache| !cache.history.is_empty())
    }

    /// The version at which a source had the values of `copy`, if its history has them.
    pub fn version_with_values_of(&self, namespace: &str, copy: &CopyRef) -> Option<ResourceVersion> {
        let history = &self.caches.get(&copy.source.resolve(namespace))?.history;
        let same =
            history.iter().rfind(|past| past.data.as_ref().is_some_and(|data| data.copy_id == copy.id))?;
        Some(same.version)
    }

    /// A read whose digests can be compared with those of the source. For a Secret, that takes its UIDs.
    pub fn read_as(&self, source: &SourceId) -> Read {
        let uids = self.caches.get(source).map(|cache| cache.uids.clone()).unwrap_or_default();
        Read { uids, ..Read::latest(source) }
    }
}
