//! Holds a source's digests once, however many records name them.

use std::sync::Arc;

use super::Index;
use crate::{
    model::WorkloadId,
    state::{Record, SourceEntries, Stored, Values},
};

impl Index {
    /// A record that was parsed from its annotation has digests of its own. This replaces them with the
    /// source's, where the two are equal.
    pub(super) fn share_digests(&mut self, id: &WorkloadId) {
        let Some(parsed) = self.workload(id).and_then(|workload| workload.record.record()).cloned() else {
            return;
        };
        let sources = self.with_shared_digests(&id.namespace, &parsed.sources);
        let old_sources = parsed
            .restart
            .as_ref()
            .and_then(|restart| self.with_shared_digests(&id.namespace, &restart.from));
        if sources.is_none() && old_sources.is_none() {
            return;
        }

        let mut record = Record::clone(&parsed);
        if let Some(sources) = sources {
            record.sources = sources;
        }
        if let (Some(restart), Some(old_sources)) = (&mut record.restart, old_sources) {
            Arc::make_mut(restart).from = old_sources;
        }
        let record = Arc::new(record);
        let Some(entry) = self.entry_mut(id) else { return };
        if entry.memory.record.as_ref().is_some_and(|known| Arc::ptr_eq(known, &parsed)) {
            entry.memory.record = Some(Arc::clone(&record));
        }
        Arc::make_mut(&mut entry.workload).record = Stored::Present(record);
    }

    /// `None` if there is nothing more to share.
    fn with_shared_digests(&self, namespace: &str, entries: &SourceEntries) -> Option<SourceEntries> {
        let mut shared: Option<SourceEntries> = None;
        for (name, entry) in entries {
            let Values::Keys { filter, digests } = &entry.values else { continue };
            let Some(cache) = self.caches.get(&name.resolve(namespace)) else { continue };
            let history = || cache.history.iter().filter_map(|snapshot| snapshot.data.as_ref());
            if history().any(|data| data.digests.is_same_allocation(digests)) {
                continue;
            }
            let mut candidates = history().map(|data| Values::of(Some(data), filter));
            if let Some(equal) = candidates.rfind(|values| *values == entry.values)
                && let Some(own) = shared.get_or_insert_with(|| entries.clone()).get_mut(name)
            {
                own.values = equal;
            }
        }
        shared
    }
}
